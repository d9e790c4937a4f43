"""The tokenized corpus, as later stages read it from the run folder."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from gmagen import audio, seals
from gmagen.errors import GmagenError
from gmagen.files import stream_jsonl
from gmagen.records import Clip, Label, Span, Utterance
from gmagen.shards import TOKEN_SHARD_CLIPS, Shard, plan_shards
from gmagen.stages.data import require_tokens
from gmagen.store import TOKENS, Run
from gmagen.tensors import read_tensors

SHARDS = "shards"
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

    @cached_property
    def word_takes(self) -> Counter[str]:
        return Counter(span.word for clip in self.material for span in clip.spans if span.word)

    def aligned_dev(self, limit: int) -> list[Clip]:
        return at_most([clip for clip in self.dev if clip.spans], limit)


def samples_of(clip: Clip) -> np.ndarray:
    if clip.samples is None:
        return audio.read_speech(clip.utterance.audio)
    return clip.samples.float().numpy()


def at_most[T](items: list[T], limit: int) -> list[T]:
    """Evenly spaced, as a manifest is often sorted by intent or speaker."""
    return items[:: len(items) // limit + 1]


def token_shards(run: Run, key: str, clips: int) -> list[Shard]:
    return plan_shards(run.path(TOKENS) / SHARDS, ".safetensors", key, clips, TOKEN_SHARD_CLIPS)


def damaged_tokens(run: Run) -> Iterator[Path]:
    """The files of a finished stage that are missing, or are not as they were written."""
    folder, key, clips = run.path(TOKENS), run.key(TOKENS), run.require(TOKENS).get("clips")
    if clips is None:  # made before files were sealed
        return
    try:
        is_listed = sum(1 for _ in stream_jsonl(folder / "clips.jsonl")) == clips
    except GmagenError, FileNotFoundError:
        is_listed = False
    if not is_listed:
        yield folder / "clips.jsonl"
    sealed = [folder / "corpus.safetensors", *(s.path for s in token_shards(run, key, clips))]
    yield from (path for path in sealed if not seals.is_intact(path, key))


def load_corpus(run: Run) -> Corpus:
    with run.lock.shared():
        damaged = next(damaged_tokens(run), None)
    if damaged:
        raise GmagenError(f"{damaged} is missing or damaged. Run `gmagen tokenize` to remake it.")
    require_tokens(run)
    return read_corpus(run)


def read_corpus(run: Run) -> Corpus:
    """Unchecked, for a worker whose command has loaded it already."""
    summary, shard = run.require(TOKENS), dict[str, Tensor]()
    paths = iter(sorted((run.path(TOKENS) / SHARDS).glob("*.safetensors")))
    splits: dict[str, list[Clip]] = {"train": [], "dev": [], "extra": []}
    for index, row in enumerate(stream_jsonl(run.path(TOKENS) / "clips.jsonl")):
        if f"{index}.features" not in shard:
            shard = read_tensors(next(paths))
        utterance = Utterance(row["id"], Path(row["audio"]), Label.from_json(row), row["speaker"])
        spans = [Span(*span) for span in row["spans"]]
        streams: list[Any] = [shard[f"{index}.{stream}"] for stream in STREAMS]
        streams.append(shard.get(f"{index}.samples"))
        splits[row["split"]].append(
            Clip(utterance, row["split"], row["audio_digest"], row["seconds"], spans, *streams)
        )
    parts: dict[str, Any] = {**splits, **read_tensors(run.path(TOKENS) / "corpus.safetensors")}
    return Corpus(
        **parts,
        semantic_rate_hz=summary["semantic_rate_hz"],
        encoder_rate_hz=summary["encoder_rate_hz"],
    )
