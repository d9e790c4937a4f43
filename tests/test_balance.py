from collections import Counter

import numpy as np
import pytest
import soundfile

from gmagen.files import read_jsonl, write_jsonl


@pytest.fixture
def accents(corpus, tmp_path, configure):
    """One clip in five has a hum, which is its accent. A third of the rows do not say."""
    rows, truth = read_jsonl(corpus / "train.jsonl"), {}
    for number, row in enumerate(rows):
        samples, rate_hz = soundfile.read(corpus / row["audio"])
        truth[row["id"]] = accent = "plain" if number % 5 else "hum"
        hum = 0.03 * np.sin(2 * np.pi * 90 * np.arange(len(samples)) / rate_hz)
        soundfile.write(tmp_path / row["audio"], samples + hum * (accent == "hum"), rate_hz)
        row |= {"speaker": None, "accent": accent if number % 3 else None}
    write_jsonl(tmp_path / "train.jsonl", rows)
    configure(data=str(tmp_path / "train.jsonl"))
    return truth


def test_voices_are_shared_evenly_and_missing_values_predicted(accents, gmagen, tmp_path):
    assert "accent" in gmagen("run", "--balance", "acent")
    for command in (["tokenize"], ["train-l2t"], ["synthesize", "--n", 80, "--balance", "Accent"]):
        assert gmagen(*command) is None
    folder = tmp_path / "gmagen-run/synthetic"
    groups = read_jsonl(folder / "groups.jsonl")
    assert {row["id"]: row["group"] for row in groups} == accents
    assert sum(row["is_predicted"] for row in groups) == 10
    made = Counter(accents[row["sources"][0]] for row in read_jsonl(folder / "manifest.jsonl"))
    assert 30 <= made["hum"] <= 50


def test_split_keeps_other_columns(accents, gmagen, tmp_path):
    assert gmagen("split", "train.jsonl", "--out", "sides", "--by", "clip") is None
    rows = [row for path in (tmp_path / "sides").glob("*.jsonl") for row in read_jsonl(path)]
    assert Counter(row.get("accent") for row in rows) == {"plain": 16, "hum": 4, None: 10}
