"""The small records that every part shares."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

CARRIER = -1  # The slot index of speech that belongs to no slot.


class Slot(NamedTuple):
    type: str
    value: str

    @property
    def words(self) -> list[str]:
        return split_words(self.value)


@dataclass(frozen=True, slots=True)
class Label:
    intent: str
    slots: tuple[Slot, ...] = ()

    def __str__(self) -> str:
        return "; ".join([self.intent, *(f"{slot.type}={slot.value}" for slot in self.slots)])

    def sorted(self) -> Label:
        """The same label whatever the order of its slots, for comparing and counting."""
        return Label(self.intent, tuple(sorted(self.slots)))

    def to_json(self) -> dict[str, Any]:
        return {"intent": self.intent, "slots": [slot._asdict() for slot in self.slots]}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Label:
        return cls(row["intent"], tuple(Slot(s["type"], s["value"]) for s in row["slots"]))


@dataclass(frozen=True)
class Utterance:
    id: str
    audio: Path
    label: Label
    speaker: str | None = None
    place: str = field(default="", compare=False)  # "file:line", for messages
    text: str | None = None  # the transcript, where a corpus has one
    split: str | None = None  # where a corpus has splits of its own
    language: str | None = None
    columns: tuple[tuple[str, str], ...] = ()  # any others that its row has, such as accent


class Span(NamedTuple):
    """Where one word of a slot, or a stretch of carrier speech, lies in a clip."""

    slot: int  # index into the label's slots, or CARRIER
    word: str  # empty for a carrier
    start_s: float
    end_s: float
    clarity: float = 0.0  # how well a word matches its other recordings and its spelling


@dataclass(frozen=True, eq=False)
class Clip:
    """A tokenized clip. Its tensors are views of a file, and cost no memory until read."""

    utterance: Utterance
    split: str  # "train", "dev", or "extra" for labelled audio that is not real
    audio_digest: str
    seconds: float  # after trimming
    spans: list[Span]  # empty if the clip is too short to say its label
    semantic: Tensor  # [semantic frames]
    acoustic: Tensor  # [acoustic frames, codebooks]
    features: Tensor  # [encoder frames, width]
    fingerprint: Tensor
    samples: Tensor | None = None  # as the models heard them; older runs did not keep them

    @property
    def label(self) -> Label:
        return self.utterance.label

    @property
    def spoken_label(self) -> Label:
        """The label with its slots in the order that they are said."""
        order = dict.fromkeys(span.slot for span in self.spans if span.word)
        return Label(self.label.intent, tuple(self.label.slots[index] for index in order))


def is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) == "W"


def split_words(text: str) -> list[str]:
    """Lower-case words. Each character of a script without spaces, such as Chinese, is one."""
    return "".join(f" {c} " if is_wide(c) else c for c in text.lower()).split()
