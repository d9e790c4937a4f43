"""The default models through the whole chain, judged by Whisper's transcripts."""

import re
from pathlib import Path

import pytest
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from gmagen import audio
from gmagen.files import read_jsonl

HOME = Path(__file__).parents[1] / "examples" / "home"
JUDGE = "openai/whisper-base"
DIGITS = {"2": "two", "5": "five", "10": "ten", "20": "twenty"}


@torch.inference_mode()
def transcribe(paths):
    processor = WhisperProcessor.from_pretrained(JUDGE)
    clips = processor([audio.read(p) for p in paths], sampling_rate=16_000, return_tensors="pt")
    model = WhisperForConditionalGeneration.from_pretrained(JUDGE)
    tokens = model.generate(clips.input_features, language="en", max_new_tokens=32)
    texts = processor.batch_decode(tokens, skip_special_tokens=True)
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
