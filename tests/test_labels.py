import itertools
from collections import Counter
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


def mentions(intent, kind, values):
    return [Label(intent, (Slot(kind, value),)) for value in values]


def test_only_an_open_type_lends_its_values_to_other_intents():
    names = [f"name{number}" for number in range(12)]
    seen = mentions("call", "who", names) + mentions("mail", "who", ["ana", "bo"])
    seen += mentions("alert", "who", ["nurse"] * 3)  # Its own list is closed.
    seen += mentions("raise", "what", ["heat", "volume"] * 9) + mentions("bring", "what", ["tea"])
    drawn = set(itertools.islice(sample_labels(seen, 0), 600))
    new = drawn - set(seen)
    assert set(seen) <= drawn
    assert {label.intent for label in new} == {"call", "mail"}
    assert {label.slots[0].type for label in new} == {"who"}


def test_intents_are_dealt_by_their_sentences_with_slots_and_the_rest_by_the_root():
    seen = mentions("play", "song", map(str, range(100))) + mentions("skip", "song", "abcd")
    seen += [Label("stop")] * 100
    after_the_first_round = itertools.islice(sample_labels(seen, 0), 3, 3 + 114)
    counts = Counter(label.intent for label in after_the_first_round)
    assert counts == {"play": 100, "skip": 4, "stop": 10}
