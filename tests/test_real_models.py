"""The default models through the whole chain, judged by Whisper's transcripts."""

import re
from pathlib import Path

import pytest
import torch

from gmagen import audio
from gmagen.files import read_jsonl
from gmagen.tokens.text import Recogniser

HOME = Path(__file__).parents[1] / "examples" / "home"
JUDGE = "openai/whisper-base"
DIGITS = {"2": "two", "5": "five", "10": "ten", "20": "twenty"}


def transcribe(paths):
    """With the cascade's recogniser, which is thereby tested too."""
    texts = Recogniser(JUDGE, "en", torch.device("cpu")).transcribe([*map(audio.read, paths)])
    return [" ".join(DIGITS.get(w, w) for w in re.findall(r"\w+", t.lower())) for t in texts]


@pytest.mark.real_models
def test_new_clips_say_their_labels(gmagen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert gmagen("run", HOME / "train.jsonl", "--n", 48) is None
    folder = tmp_path / "gmagen-run"
    assert len(read_jsonl(folder / "filtered/manifest.jsonl")) >= 20

    values = {slot["value"] for row in read_jsonl(HOME / "train.jsonl") for slot in row["slots"]}
    # Unfiltered clips, so that the filter cannot hide a generator that ignores its label.
    rows = [row for row in read_jsonl(folder / "synthetic/manifest.jsonl") if row["slots"]][:24]
    texts = transcribe([folder / "synthetic" / row["audio"] for row in rows])
    right = [
        {value for value in values if value in text} == {slot["value"] for slot in row["slots"]}
        for row, text in zip(rows, texts, strict=True)
    ]
    assert sum(right) >= 0.6 * len(rows), texts
