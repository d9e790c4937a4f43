import json

import numpy as np
import pytest

from gmagen.files import write_jsonl
from gmagen.quality.metrics import gains, scores, tally
from gmagen.records import Label, Slot


def label(*values, intent="a"):
    return Label(intent, tuple(Slot(*value.split("=")) for value in values))


@pytest.mark.parametrize(
    ("gold", "predicted", "expected"),
    [("ten to", "ten to", 1), ("ten", "tin", 0.6), ("ten", "", 0.5), ("two", "x y z", 1 / 3)],
)
def test_slu_f1_gives_partial_credit(gold, predicted, expected):
    counts = tally([label(f"t={gold}")], [label(f"t={predicted}")])
    assert scores(counts)["slu_f1"] == pytest.approx(expected)


def test_slot_order_is_ignored_and_repeats_count():
    gold = [label("t=1", "t=2"), label("t=1", "t=1")]
    figures = scores(tally(gold, [label("t=2", "t=1"), label("t=1")]))
    assert (figures["exact_match"], figures["span_f1"]) == (0.5, pytest.approx(6 / 7))


@pytest.mark.parametrize(("right", "significant"), [(52, False), (80, True)])
def test_only_a_clear_gain_is_significant(right, significant):
    def arm(count):
        predicted = [label()] * count + [label(intent="b")] * (100 - count)
        return np.stack([tally([label()] * 100, predicted)] * 3)

    gain = gains(arm(right), arm(50))["exact_match"]
    assert gain["gain"] == pytest.approx(right / 100 - 0.5)
    assert gain["significant"] == significant


def test_score_reads_slurp_rows_and_counts_strays(gmagen, tmp_path, capsys):
    meaning = {"scenario": "oven", "action": "pre_heat"}
    gold = meaning | {
        "slurp_id": 7,
        "tokens": [{"surface": word} for word in ("for", "Noon", "today")],
        "entities": [{"type": "time", "span": [1, 2]}],
        "recordings": [{"file": "a.flac"}, {"file": "b.flac"}],
    }
    guess = meaning | {"entities": [{"type": "time", "filler": "noon today"}]}
    write_jsonl(tmp_path / "gold", [gold])
    write_jsonl(tmp_path / "guess", [guess | {"file": name} for name in ("a.flac", "z.flac")])
    assert gmagen("score", tmp_path / "gold", tmp_path / "guess", "--json") is None
    figures = json.loads(capsys.readouterr().out)
    assert (figures["slu_f1"], figures["coverage"], figures["unmatched_predictions"]) == (1, 0.5, 1)
