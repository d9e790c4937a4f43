"""The filter's ensemble, its verdicts, and `filter --input`."""

import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

from gmagen import audio
from gmagen.files import read_json, read_jsonl, write_json, write_jsonl
from gmagen.models.fusion import learn_weights, select_members
from gmagen.opening import open_run
from gmagen.quality.calibration import Forger, threshold_for
from gmagen.quality.verdicts import Limits, verdict
from gmagen.records import CARRIER, Label, Slot
from gmagen.stages.corpus import load_corpus
from gmagen.stages.train_listener import filter_limits

LIMITS = Limits(0.5, 0.4, 0.95, 10.0, frozenset("12345"), frozenset("5"))


def label(*pairs, intent="x"):
    return Label(intent, tuple(Slot(*pair) for pair in pairs))


def judged(meant, heard, confidence, clarity=0.9, limits=LIMITS, **fields):
    places = [
        slot._asdict() | {"start_s": at, "end_s": at + 0.5, "clarity": clarity}
        for at, slot in enumerate([*meant.slots, *(s for s in heard.slots if s not in meant.slots)])
    ]
    scores = {"confidence": confidence, "heard": heard.to_json(), "places": places}
    scores |= {"seconds": 1, "copy_similarity": 0.1, "nearest_real": "r"}
    return verdict(meant.to_json() | fields, scores, limits)


def test_each_slot_gets_its_own_verdict_and_time():
    found = judged(label("a1", "b2", "c4"), label("a3", "c4", "d2", intent="z"), 0.01)
    assert [(s["value"], s["verdict"], s["start_s"]) for s in found["slots"]] == [
        ("1", "wrong", 3),
        ("2", "missing", None),
        ("4", "right", 2),
        ("2", "extra", 4),
    ]
    assert found["reasons"] == [
        "wrong intent: heard z",
        "wrong slot: a 1 heard as 3",
        "missing slot: b 2",
        "extra slot: d 2",
    ]


def test_a_badly_said_value_is_told_from_a_wrong_one_and_rare_ones_are_spared():
    meant = label("a1", "b5")
    assert judged(meant, meant, 0.9)["passed"]
    assert judged(meant, meant, 0.9, clarity=0.2)["reasons"] == ["mispronounced: a 1"]
    assert judged(meant, meant, 0.4)["reasons"] == ["unclear: confidence is below 0.5000"]
    assert judged(label("a9"), label("a1"), 0.0)["reasons"] == [
        "unknown word: no training clip has all the words of a 9"
    ]


def test_only_own_clips_can_be_copies_or_get_the_benefit_of_doubt():
    go, stop, own = label(intent="go"), label(intent="stop"), {"misread_pieces": 0}
    assert judged(go, stop, 0.05, largest_share=0.5, **own)["passed"]
    assert judged(go, stop, 0.001, largest_share=0.5, **own)["reasons"] == [
        "wrong intent: heard stop"
    ]
    assert not judged(go, stop, 0.05, largest_share=0.0, **own)["passed"]
    assert not judged(go, stop, 0.05)["passed"]
    strict = replace(LIMITS, max_copy_similarity=0.05)
    assert judged(go, go, 1, limits=strict)["passed"]
    assert judged(go, go, 1, limits=strict, largest_share=0.01, **own)["reasons"] == [
        "near-copy: of r"
    ]


@pytest.mark.parametrize("precision", [0.8, 0.9, 0.99])
def test_the_threshold_gives_the_asked_precision_on_new_clips(precision):
    rng = np.random.default_rng(0)
    (true, new_true), (altered, new_altered) = rng.beta(4, 2, (2, 4000)), rng.beta(2, 4, (2, 4000))
    threshold = threshold_for(precision, list(true), list(altered))
    right, wrong = (new_true >= threshold).sum(), (new_altered >= threshold).sum()
    assert right / (right + wrong) == pytest.approx(precision, abs=0.015)


def test_an_altered_label_is_never_the_true_one():
    labels = [label("a1", "b2"), label("a3"), label(intent="y"), label("c1", "c1", intent="z")]
    forger = Forger(labels, random.Random(0))
    for true in labels:
        assert true.sorted() not in {forger.alter(true).sorted() for _ in range(50)}
    assert forger.other_value(labels[0]) == label("a3", "b2")
    assert Forger(labels[2:3], random.Random(0)).alter(labels[2]) is None


def test_members_are_weighed_and_chosen_by_what_they_add():
    torch.manual_seed(0)
    truth = torch.randint(6, (600,))

    def member(skill):
        logits = skill * torch.nn.functional.one_hot(truth) + torch.randn(600, 6)
        return torch.stack([logits.log_softmax(-1), torch.zeros(600, 6)], -1)

    good, fair = member(2.0), member(1.5)
    scores = torch.stack([member(0.0), fair, good, good], 2)
    weights, loss = learn_weights(scores[:, :, :3], truth)
    assert weights[0, 0] < 0.3 < weights[1, 0] < weights[2, 0]
    assert loss < 0.7 * learn_weights(scores[:, :, 2:3], truth)[1]
    assert select_members(scores, truth, [1, 1, 1, 1], budget=9) == [2, 1]
    assert select_members(scores, truth, [1, 1, 5, 5], budget=3) == [1]
    assert select_members(scores, truth, [9, 4, 5, 5], budget=1) == [1]


def rows_of(folder):
    return read_jsonl(folder / "manifest.jsonl"), read_jsonl(folder / "rejected.jsonl")


@pytest.fixture
def true_spans(run, word_times):
    """The tiny run's encoder is random, so half of the spans that it found are wrong."""
    rows = read_jsonl(run / "tokens/clips.jsonl")
    for row in (row for row in rows if row["slots"]):
        trimmed_s = audio.speech_span(audio.read(Path(row["audio"]))).start / audio.RATE_HZ
        cuts = [0, *(word_times[row["id"]][1:] - trimmed_s), row["seconds"]]
        words = [(at, w) for at, slot in enumerate(row["slots"]) for w in slot["value"].split()]
        parts = zip([(CARRIER, ""), *words, (CARRIER, "")], itertools.pairwise(cuts), strict=True)
        row["spans"] = [[*word, *times] for word, times in parts]
    write_jsonl(run / "tokens/clips.jsonl", rows)


@pytest.mark.usefixtures("true_spans")
@pytest.mark.parametrize("fusion", ["late", "mid", "early"])
def test_a_trained_filter_catches_changed_values_in_any_audio(run, gmagen, corpus, fusion):
    settings = {"steps": 160, "members": ["mel", "mfcc"], "fusion": fusion, "input_reject_share": 0}
    (run.parent / "more.yaml").write_text(yaml.safe_dump({"filter": settings}))
    rows = [
        r | {"audio": str(corpus / r["audio"]), "take": 2}
        for r in read_jsonl(corpus / "test.jsonl")
    ]
    rooms = {"hall": "shed", "shed": "loft", "loft": "hall"}
    changed = [
        row
        | {
            "id": f"bad {row['id']}",
            "slots": [s | {"value": rooms.get(s["value"], s["value"])} for s in row["slots"]],
        }
        for row in rows
        if {slot["type"] for slot in row["slots"]} == {"colour", "room"}
    ]
    write_jsonl(run.parent / "in.jsonl", rows + changed)
    assert gmagen("filter", "--input", "in.jsonl", "--out", "out", "--config", "more.yaml") is None
    kept, rejected = rows_of(run.parent / "out")
    assert len(changed) >= 3 and len(kept) >= len(rows) - 3
    assert {row["id"] for row in changed} <= {row["id"] for row in rejected}
    assert sorted(row["id"] for row in kept + rejected) == sorted(r["id"] for r in rows + changed)
    assert any(
        "wrong slot: room" in reason for row in rejected for reason in row["filter"]["reasons"]
    )
    chosen = read_json(run / "listener/ensemble.json")["members"]
    for row in kept:
        assert row["take"] == 2 and row["filter"]["votes"].keys() == chosen.keys()
        seconds = soundfile.info(run.parent / "out" / row["audio"]).duration
        # The corpus lists slots as they are said, after a pause and one word.
        times = [time for s in row["filter"]["slots"] for time in (s["start_s"], s["end_s"])]
        if len({slot["value"] for slot in row["slots"]}) == 2:
            assert [0.25, *times, seconds] == sorted([0.25, *times, seconds])


def test_input_may_hold_real_clips_and_broken_files_and_is_never_overwritten(run, gmagen, corpus):
    folder = run.parent
    (folder / "broken.wav").write_bytes(b"RIFF")
    rows = [r | {"audio": str(corpus / r["audio"])} for r in read_jsonl(corpus / "train.jsonl")[:3]]
    write_jsonl(folder / "manifest.jsonl", [*rows, rows[0] | {"id": 7, "audio": "broken.wav"}])
    before = (folder / "manifest.jsonl").read_bytes()
    assert "go together" in gmagen("filter", "--input", "manifest.jsonl")
    for out in (".", run / "filtered"):
        assert "Choose another --out" in gmagen("filter", "--input", "manifest.jsonl", "--out", out)
    assert (folder / "manifest.jsonl").read_bytes() == before
    for _ in range(2):
        assert gmagen("filter", "--input", "manifest.jsonl", "--out", "out") is None
    kept, rejected = rows_of(folder / "out")
    assert "near-copy" not in json.dumps(kept + rejected)
    assert (rejected[-1]["id"], rejected[-1]["filter"]["reasons"][0][:8]) == (7, "unusable")
    assert "other clips" in gmagen("filter", "--input", corpus / "test.jsonl", "--out", "out")


def test_a_member_that_is_no_view_is_refused(run, gmagen, configure):
    configure(filter={"members": ["mel", "plp"]})
    assert "'plp' is neither MODEL@LAYER" in gmagen("filter")


@pytest.mark.parametrize(("fooled_at", "clarity"), [(0.3, 0.25), (0.6, 0)])
def test_a_weak_ensemble_spares_own_clips_but_keeps_its_precision_for_others(
    run, fooled_at, clarity
):
    true = np.linspace(0, 1, 101).tolist()
    scores = {"true": true, "altered": [0.1, fooled_at], "clarity": [0, 1]}
    write_json(run / "listener/calibration.json", scores)
    with open_run(None, {}) as opened:
        own, others = (filter_limits(opened, load_corpus(opened), x) for x in (True, False))
    assert (own.min_confidence, own.min_clarity) == pytest.approx((0.1, clarity))
    assert fooled_at < others.min_confidence < fooled_at + 0.01
    assert others.min_clarity == pytest.approx(0.03)
