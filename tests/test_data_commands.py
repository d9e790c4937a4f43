"""`inspect` and `split`."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from gmagen.corpora.checks import Checked, check_manifest
from gmagen.corpora.partition import partition
from gmagen.errors import GmagenError
from gmagen.files import read_jsonl, write_jsonl
from gmagen.records import Label, Utterance

SHARES = {"train": 0.3, "dev": 0.2, "test": 0.5}


@pytest.fixture
def rows(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = read_jsonl(corpus / "train.jsonl")
    return [row | {"audio": str(corpus / row["audio"])} for row in rows]


def test_inspect_counts_warns_and_lists_problems_in_order(gmagen, rows, capsys):
    Path("empty.wav").touch()
    twin = rows[0] | {"id": "twin", "intent": "Paint"}
    bad = [rows[0] | {"id": "e", "audio": "empty.wav"}, {}, rows[0] | {"id": "g", "audio": "gone"}]
    write_jsonl(Path("m.jsonl"), [*rows, twin, *bad])
    assert "Found 3 problem(s)" in gmagen("inspect", "m.jsonl", "--json")
    facts = json.loads(capsys.readouterr().out)
    assert (facts["clips"], facts["speakers"], facts["rare_intents"]) == (31, 2, ["Paint"])
    assert facts["intents"] == Counter(row["intent"] for row in [*rows, twin])
    rooms = [s["value"] for row in [*rows, twin] for s in row["slots"] if s["type"] == "room"]
    assert facts["slots"]["room"] == Counter(rooms)
    lengths_s = [soundfile.info(row["audio"]).duration for row in [*rows, twin]]
    assert facts["seconds"] == pytest.approx(sum(lengths_s), abs=0.001)
    assert facts["duplicates"] == [
        {"rows": ["m.jsonl:1 (train0)", "m.jsonl:31 (twin)"], "same_label": False}
    ]
    assert facts["lookalikes"] == [["paint", "Paint"]]
    assert [problem[:10] for problem in facts["problems"]] == [f"m.jsonl:{n}" for n in (32, 33, 34)]
    assert gmagen("inspect", "m.jsonl", "--skip-bad") is None
    assert "same audio under different labels" in capsys.readouterr().out


def test_skipping_every_row_is_still_a_failure(gmagen, rows):
    write_jsonl(Path("m.jsonl"), [rows[0] | {"audio": "gone"}])
    assert "gone does not exist" in gmagen("inspect", "m.jsonl", "--skip-bad")


def test_neither_command_imports_torch(corpus, tmp_path):
    commands = [
        ["inspect", corpus],
        ["split", corpus / "train.jsonl", "--by", "clip", "--out", "."],
    ]
    calls = "".join(f"app({list(map(str, c))}, standalone_mode=False); " for c in commands)
    code = f"import sys; from gmagen.cli import app; {calls}assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    assert (tmp_path / "test.jsonl").exists()


def test_split_is_seeded_and_overwrites_nothing(gmagen, rows):
    write_jsonl(Path("m.jsonl"), [row | {"speaker": None} for row in rows])
    command = ("split", "m.jsonl", "--ratios", "30,20,50", "--out")
    assert (
        gmagen(*command, "a") is gmagen(*command, "a") is gmagen(*command, "b", "--seed", 1) is None
    )
    assert "another split" in gmagen(*command, "a", "--seed", 1)
    a, b = ([check_manifest(Path(f"{x}/{side}.jsonl"), []) for side in SHARES] for x in "ab")
    assert [len(side) for side in a] == [len(side) for side in b] == [9, 6, 15]
    ids = [[clip.utterance.id for side in sides for clip in side] for sides in (a, b)]
    assert ids[0] != ids[1]
    assert sorted(ids[0]) == sorted(row["id"] for row in rows)


def test_a_split_of_an_archive_stands_without_the_cache(gmagen, rows, corpus, monkeypatch):
    monkeypatch.setenv("GMAGEN_CACHE", "cache")
    command = ("split", shutil.make_archive("all", "zip", corpus), "--ratios", "1,1", "--out", "a")
    assert "has its own splits" in gmagen(*command)
    assert gmagen(*command, "--resplit") is None
    shutil.rmtree("cache")
    train, test = (check_manifest(Path("a"), [], role=role) for role in ("data", "test"))
    assert len(train) + len(test) == 44
    assert [len({clip.utterance.speaker for clip in side}) for side in (train, test)] == [1, 1]


@pytest.mark.parametrize("ratios", ["1", "1,2,3,4", "a,b", "0,0", "-1,2", "nan,1", "inf,1"])
def test_bad_ratios_are_refused(gmagen, rows, ratios):
    assert "--ratios takes" in gmagen("split", "m.jsonl", f"--ratios={ratios}", "--out", "a")


def clips_of(*described):
    """From each clip's intent, speaker and sentence."""
    return [
        Checked(Utterance(str(n), Path(), Label(str(intent)), speaker, text=text), 1, str(n))
        for n, (intent, speaker, text) in enumerate(described)
    ]


def spread(sides, key):
    """On how many sides each value of a key is."""
    return Counter(x for side in sides.values() for x in {key(clip.utterance) for clip in side})


@given(st.lists(st.integers(1, 40), min_size=3, max_size=20), st.integers(0, 99))
def test_each_intent_is_divided_in_proportion_and_trained_on(sizes, seed):
    sizes = [10, *sizes]
    clips = clips_of(*((i, None, None) for i, size in enumerate(sizes) for _ in range(size)))
    sides = partition(clips, SHARES, [], seed)
    for name, side in sides.items():
        counts = Counter(int(clip.utterance.label.intent) for clip in side)
        assert all(abs(counts[i] - SHARES[name] * size) < 2 for i, size in enumerate(sizes))
        assert name != "train" or len(counts) == len(sizes)


@given(st.lists(st.tuples(*[st.sampled_from("abcdefg")] * 3), min_size=1), st.integers(0, 99))
def test_no_clip_is_lost_and_no_speaker_is_shared(described, seed):
    clips = clips_of(*described)
    if len({speaker for _, speaker, _ in described}) < 3:
        with pytest.raises(GmagenError, match="too few speakers"):
            partition(clips, SHARES, ["speaker", "sentence"], seed)
        return
    sides = partition(clips, SHARES, ["speaker", "sentence"], seed)
    assert all(sides.values())
    assert Counter(clip for side in sides.values() for clip in side) == Counter(clips)
    assert max(spread(sides, lambda u: u.speaker).values()) == 1


def test_sentences_stay_together_too_where_speakers_allow():
    wordings = [("Go, {}!", "s"), ("go {}", "t")]
    clips = clips_of(*(("a", f"{s}{n}", w.format(n)) for n in range(20) for w, s in wordings))
    sides = partition(clips, SHARES, ["speaker", "sentence"], 0)
    assert max(spread(sides, lambda u: u.speaker[1:]).values()) == 1
    assert [len(side) for side in sides.values()] == [12, 8, 20]


def test_fixed_phrases_reach_every_side():
    clips = clips_of(*((word, None, word) for word in ("yes", "no", "go") for _ in range(10)))
    assert {*spread(partition(clips, SHARES, ["sentence"], 0), lambda u: u.text).values()} == {3}


def test_copies_of_a_recording_stay_together():
    clips = [
        Checked(c.utterance, 1, str(n // 2))
        for n, c in enumerate(clips_of(*[("a", None, None)] * 40))
    ]
    assert max(spread(partition(clips, SHARES, [], 0), lambda u: int(u.id) // 2).values()) == 1
