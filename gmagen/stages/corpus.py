"""The tokenized corpus, as later stages read it from the run folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from gmagen.files import read_jsonl
from gmagen.records import Clip, Label, Span, Utterance
from gmagen.stages.data import require_tokens
from gmagen.store import TOKENS, Run
from gmagen.tensors import read_tensors

T = TypeVar("T")

SHARDS = "shards"
SHARD_CLIPS = 128
STREAMS = ("semantic", "acoustic", "features", "fingerprint")


@dataclass(frozen=True)
class Corpus:
    train: list[Clip]
    dev: list[Clip]
    extra: list[Clip]
    basis: Tensor  # [encoder width, dimensions]
    semantic_vectors: Tensor  # [vocabulary, dimensions]
    voices: Tensor  # [recordings, bands + 1]: of the unlabelled recordings
    semantic_rate_hz: float
    encoder_rate_hz: float

    @property
    def material(self) -> list[Clip]:
        """What new clips may be made of. Never dev."""
        return [clip for clip in self.train + self.extra if clip.spans]

    @cached_property
    def has_slots(self) -> bool:
        return any(clip.label.slots for clip in self.train + self.extra)

    def aligned_dev(self, limit: int) -> list[Clip]:
        return at_most([clip for clip in self.dev if clip.spans], limit)


def at_most(items: list[T], limit: int) -> list[T]:
    """Evenly spaced, as a manifest is often sorted by intent or speaker."""
    return items[:: len(items) // limit + 1]


def shard_path(folder: Path, clip_index: int) -> Path:
    return folder / f"{clip_index // SHARD_CLIPS:05d}.safetensors"


def load_corpus(run: Run) -> Corpus:
    summary = require_tokens(run)
    splits: dict[str, list[Clip]] = {"train": [], "dev": [], "extra": []}
    for index, row in enumerate(read_jsonl(run.path(TOKENS) / "clips.jsonl")):
        if index % SHARD_CLIPS == 0:
            shard = read_tensors(shard_path(run.path(TOKENS) / SHARDS, index))
        utterance = Utterance(row["id"], Path(row["audio"]), Label.from_json(row), row["speaker"])
        spans = [Span(*span) for span in row["spans"]]
        streams = (shard[f"{index}.{stream}"] for stream in STREAMS)
        splits[row["split"]].append(
            Clip(utterance, row["split"], row["audio_digest"], row["seconds"], spans, *streams)
        )
    parts: dict[str, Any] = {**splits, **read_tensors(run.path(TOKENS) / "corpus.safetensors")}
    return Corpus(
        **parts,
        semantic_rate_hz=summary["semantic_rate_hz"],
        encoder_rate_hz=summary["encoder_rate_hz"],
    )
