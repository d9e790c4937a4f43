import itertools
from types import SimpleNamespace

import pytest

from gmagen.models.labels import implied_values, sample_labels
from gmagen.records import Label, Slot
from gmagen.stages.plan import plan_labels

DATES = ["next week", "this week", "next month", "this month", "next year", "last year"]


@pytest.mark.parametrize(
    ("seen", "implied"),
    [
        (DATES, ["this year"]),
        (DATES[:-1], []),  # "year" has only ever followed "next"
        (DATES[2:], []),  # one shared ending may be chance
        (["下周", "这周", "下月", "这月", "下年", "去年"], ["这年"]),
        (["a bit of jam", "a little bit of jam", "a bit of tea", "a little bit of tea"], []),
    ],
)
def test_values_are_implied_only_by_analogy(seen, implied):
    assert implied_values(seen) == implied


def test_implied_values_are_sampled_within_their_intent():
    seen = [Label("plan", (Slot("date", value),)) for value in DATES]
    seen.append(Label("ask", (Slot("date", "next year"),)))
    drawn = set(itertools.islice(sample_labels(seen, 0), 40))
    assert drawn == {*seen, Label("plan", (Slot("date", "this year"),))}


@pytest.mark.parametrize(("real_clips", "planned"), [(6, 768), (300, 1200)])
def test_without_a_count_the_plan_grows_with_the_corpus(real_clips, planned):
    clips = [SimpleNamespace(spoken_label=Label("go"))] * real_clips
    labels, _ = plan_labels(SimpleNamespace(train=clips, material=clips), 0, None, None)
    assert len(labels) == planned
