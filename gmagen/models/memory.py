"""What the token-to-audio LM can copy: runs of real acoustic frames, and what is known of each."""

import random
from collections import Counter
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gmagen.audio import RATE_HZ
from gmagen.files import read_json, read_jsonl, write_json, write_jsonl
from gmagen.models.script import Script, is_word, meaning
from gmagen.records import Clip, Label, Span
from gmagen.speech import voice
from gmagen.tensors import read_tensors, write_tensors

# More takes of one word than this add search time and no variety.
_MAX_WORD_TAKES, _MAX_CARRIER_TAKES = 128, 1024
NOTHING = -1  # the meaning before a clip's first run and after its last
_SKETCH_PARTS, _SKETCH_DIMENSIONS = 3, 32
_EDGE_FRAMES = 3
_MIN_TAKES_TO_JUDGE = 4


@dataclass(frozen=True)
class Recording:
    """A clip, with what the codec and the encoder make of it."""

    clip: Clip
    script: Script
    decoded: np.ndarray  # its acoustic tokens, through the codec's decoder
    latents: Tensor  # [acoustic frames, dimensions]
    phones: Tensor  # [encoder frames, dimensions]

    @cached_property
    def measured_voice(self) -> np.ndarray:
        return voice.measure(self.decoded)

    @cached_property
    def runs(self) -> list[dict[str, Tensor]]:
        """What is known of each span by itself. Kept, as a clip can be in several memories."""
        bands = torch.from_numpy(voice.spectrogram_db(self.decoded))
        pitch = float(self.measured_voice[-1])
        return [_describe(self, span, bands, pitch) for span in self.clip.spans]


@dataclass(frozen=True)
class Memory:
    """A run is the frames of one span. Runs are in clip order, and in spoken order within it."""

    meanings: list[str]
    clip_ids: list[str]
    scripts: list[Script]  # Their pieces, end to end, are the runs.
    # One row a clip:
    voice: Tensor  # see speech.voice.measure
    timbre: Tensor  # the mean latent of its acoustic tokens
    sample_offset: Tensor  # into `decoded`, with one more row for the end
    frame_offset: Tensor  # into `acoustic`, likewise
    phone_offset: Tensor  # into `phones`, likewise
    # One row a run:
    clip: Tensor
    meaning: Tensor
    neighbours: Tensor  # [2]: the meanings before and after
    times_s: Tensor  # [2]: start and end
    place: Tensor  # how far through its clip it lies, from 0 to 1
    clarity: Tensor  # rank among the takes of its word, from 0 to 1
    log_pitch: Tensor
    sketch: Tensor  # how it is pronounced, start to end
    latent: Tensor
    edge_phones: Tensor  # [4, dimensions]: just before, at its start, at its end, just after
    edge_bands: Tensor  # [2, bands]: the spectrum at its start and end
    # All clips, end to end:
    decoded: Tensor
    acoustic: Tensor
    phones: Tensor

    @cached_property
    def seconds(self) -> Tensor:
        return self.times_s[:, 1] - self.times_s[:, 0]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.meanings)}

    def clip_seconds(self) -> Tensor:
        return self.sample_offset.diff() / RATE_HZ

    def phones_of(self, clip: int) -> Tensor:
        return self.phones[self.phone_offset[clip] : self.phone_offset[clip + 1]]

    def takes(self, doubtful_share: float) -> list[Tensor]:
        """The usable runs of each meaning."""
        runs = (self.clarity > doubtful_share).nonzero()[:, 0]
        counts = torch.bincount(self.meaning[runs], minlength=len(self.meanings))
        return list(runs[self.meaning[runs].argsort(stable=True)].split(counts.tolist()))

    def save(self, folder: Path) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        names = {name: values.pop(name) for name in ("meanings", "clip_ids")}
        write_json(folder / "memory.json", names)
        rows = ({**s.label.to_json(), "pieces": s.pieces} for s in values.pop("scripts"))
        write_jsonl(folder / "scripts.jsonl", rows)
        write_tensors(folder / "memory.safetensors", values)

    @classmethod
    def load(cls, folder: Path) -> Memory:
        values = read_json(folder / "memory.json") | read_tensors(folder / "memory.safetensors")
        rows = read_jsonl(folder / "scripts.jsonl") if (folder / "scripts.jsonl").exists() else []
        return cls(scripts=[Script(Label.from_json(row), row["pieces"]) for row in rows], **values)


def meanings_of(clip: Clip) -> list[str]:
    return [meaning(clip.label.intent, span.word) for span in clip.spans]


def worth_remembering(clips: list[Clip], rng: random.Random) -> list[Clip]:
    """Enough clips to hold every word and carrier, so that memory grows with the vocabulary."""
    held: Counter[str] = Counter()
    chosen = []
    for clip in rng.sample(clips, len(clips)):
        names = meanings_of(clip)
        if any(held[n] < (_MAX_WORD_TAKES if is_word(n) else _MAX_CARRIER_TAKES) for n in names):
            held.update(names)
            chosen.append(clip)
    return chosen


def build_memory(recordings: list[Recording], meanings: list[str]) -> Memory:
    numbers = {name: number for number, name in enumerate(meanings)}
    rows: list[dict[str, Tensor]] = []
    for index, recording in enumerate(recordings):
        said = [NOTHING, *(numbers[name] for name in meanings_of(recording.clip)), NOTHING]
        for at, described in enumerate(recording.runs):
            context = {
                "clip": index,
                "meaning": said[at + 1],
                "neighbours": [said[at], said[at + 2]],
            }
            rows.append({name: torch.tensor(value) for name, value in context.items()} | described)
    runs = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    runs["clarity"] = _ranks(runs["clarity"], runs["meaning"])
    return Memory(
        meanings=meanings,
        clip_ids=[recording.clip.utterance.id for recording in recordings],
        scripts=[recording.script for recording in recordings],
        voice=torch.from_numpy(np.stack([recording.measured_voice for recording in recordings])),
        timbre=torch.stack([recording.latents.mean(0) for recording in recordings]),
        sample_offset=torch.tensor([0, *(len(r.decoded) for r in recordings)]).cumsum(0),
        frame_offset=torch.tensor([0, *(len(r.clip.acoustic) for r in recordings)]).cumsum(0),
        phone_offset=torch.tensor([0, *(len(r.phones) for r in recordings)]).cumsum(0),
        phones=torch.cat([recording.phones.half() for recording in recordings]),
        decoded=torch.cat([torch.from_numpy(r.decoded).half() for r in recordings]),
        acoustic=torch.cat([recording.clip.acoustic for recording in recordings]),
        **runs,
    )


def _describe(
    recording: Recording, span: Span, bands: Tensor, clip_pitch: float
) -> dict[str, Tensor]:
    def bounds(stream: Tensor) -> tuple[int, int]:
        per_second = len(stream) / recording.clip.seconds
        start = min(round(span.start_s * per_second), len(stream) - 1)
        return start, min(max(round(span.end_s * per_second), start + 1), len(stream))

    start, end = bounds(recording.phones)
    # Repeating the end frames makes what lies beyond a clip sound like the silence at its edge.
    around = torch.tensor([start - _EDGE_FRAMES, start, end - _EDGE_FRAMES, end])
    edges = (around[:, None] + torch.arange(_EDGE_FRAMES)).clamp(0, len(recording.phones) - 1)
    leading = recording.phones[start:end, -_SKETCH_DIMENSIONS:].T
    band_start, band_end = bounds(bands)
    samples = recording.decoded[int(span.start_s * RATE_HZ) : int(span.end_s * RATE_HZ) + 1]
    return {
        "times_s": torch.tensor([span.start_s, span.end_s]),
        "place": torch.tensor((span.start_s + span.end_s) / 2 / recording.clip.seconds),
        "clarity": torch.tensor(span.clarity),
        "log_pitch": torch.tensor(voice.log_pitch(samples, otherwise=clip_pitch)),
        "sketch": torch.nn.functional.adaptive_avg_pool1d(leading, _SKETCH_PARTS).flatten(),
        "latent": recording.latents[slice(*bounds(recording.latents))].mean(0),
        "edge_phones": recording.phones[edges].mean(1),
        "edge_bands": bands[[band_start, band_end - 1]],
    }


def _ranks(clarity: Tensor, meanings: Tensor) -> Tensor:
    """The share of a meaning's takes that are no clearer. A rare word cannot spare any."""
    ranks = torch.ones(len(clarity))
    for number in meanings.unique():
        takes = meanings == number
        if takes.sum() >= _MIN_TAKES_TO_JUDGE:
            ordered = clarity[takes].sort().values
            ranks[takes] = torch.searchsorted(ordered, clarity[takes], right=True) / len(ordered)
    return ranks
