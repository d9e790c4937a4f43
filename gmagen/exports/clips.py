"""A clip as it is exported: its id, its speaker and the order of its slots."""

from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from gmagen.audio import RATE_HZ
from gmagen.records import Label

# Tools that guess a split from its name put all three `train_` parts in train: the first stage.
SYNTHETIC, EXTRA, REAL, DEV = "train_synthetic", "train_extra", "train_real", "dev"
STAGE_1 = "stage1"


@dataclass(slots=True)
class ExportClip:
    id: str  # its speaker's code, a dash, and the rest
    split: str
    label: Label
    speaker: str | None
    samples: int
    original_id: str
    folder: str = ""  # of its WAV, which a real clip has once it is decoded
    sources: tuple[str, ...] = ()  # the original ids of the recordings that it draws on
    target: str = ""  # the label as one string, in formats that have one

    @property
    def wav(self) -> str:
        """A 16 kHz mono 16-bit file. Its path is not kept, as those would fill most memory."""
        return f"{self.folder}/{self.original_id if self.split == SYNTHETIC else self.id}.wav"

    @property
    def duration(self) -> float:
        return self.samples / RATE_HZ

    @property
    def speaker_code(self) -> str:
        """Safe wherever an id is. A clip whose speaker is unknown is its own speaker."""
        return self.id.partition("-")[0] if self.speaker else self.id

    def fields(self) -> dict[str, Any]:
        return {
            "id": self.id,
            **self.label.to_json(),
            "speaker": self.speaker,
            "duration": self.duration,
            "synthetic": self.split in (SYNTHETIC, EXTRA),
        }


Splits = dict[str, list[ExportClip]]


def speaker_codes(speakers: Iterable[str | None]) -> dict[str | None, str]:
    """Codes of one width, so that ids sort by speaker. Zero stands for an unknown one."""
    names = [None, *sorted({speaker for speaker in speakers if speaker})]
    width = max(len(str(len(names))), 2)
    return {name: f"s{number:0{width}d}" for number, name in enumerate(names)}


def slot_ranks(labels: list[Label]) -> dict[str, int]:
    """Each type's place, if all the labels list their slots in one order. Otherwise empty."""
    order: TopologicalSorter[str] = TopologicalSorter()
    for label in labels:
        for before, after in pairwise(dict.fromkeys(slot.type for slot in label.slots)):
            order.add(after, before)
    try:
        return {kind: rank for rank, kind in enumerate(order.static_order())}
    except CycleError:
        return {}
