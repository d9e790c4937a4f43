"""A clip as both LMs see it: semantic tokens, cut into slot words and the carriers around them."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gmagen.records import Clip, Label, Slot
from gmagen.tokens.streams import frames_between, reduce_repeats

Piece = list[int]  # the semantic tokens of one span


class Part(NamedTuple):
    """A place in an utterance: one word of a slot, or the carrier before a slot or the end."""

    word: str  # empty for a carrier
    slot_type: str  # for a carrier, of the slot that follows


def parts_of(label: Label) -> list[Part]:
    parts = [Part(word, slot.type) for slot in label.slots for word in ["", *slot.words]]
    return [*parts, Part("", "")]


def carrier_places(label: Label) -> list[tuple[str, ...]]:
    """Of each carrier: the intent, and the slot types before and after it, or "" at either end."""
    types = ["", *(slot.type for slot in label.slots), ""]
    return [(label.intent, *pair) for pair in itertools.pairwise(types)]


def meaning(intent: str, word: str) -> str:
    """What a piece says. Words are shared between intents, and carriers are not."""
    return f"word:{word}" if word else f"carrier:{intent}"


def is_word(name: str) -> bool:
    return name.startswith("word:")


@dataclass(frozen=True)
class Script:
    label: Label  # slots in spoken order
    pieces: list[list[Piece]]  # for each part: one for a word, any number for a carrier
    is_quoted: bool = False  # whether its carriers are recorded ones, to be kept as they are

    def flat(self) -> list[Piece]:
        return [piece for part in self.pieces for piece in part]

    def carriers(self) -> list[list[Piece]]:
        parts = zip(parts_of(self.label), self.pieces, strict=True)
        return [pieces for part, pieces in parts if not part.word]

    def meanings(self) -> list[str]:
        return [
            meaning(self.label.intent, part.word)
            for part, pieces in zip(parts_of(self.label), self.pieces, strict=True)
            for _ in pieces
        ]


def plain_script(label: Label, pieces: list[Piece]) -> Script:
    """With no spans, the whole utterance is the first carrier."""
    return Script(label, [pieces, *([] for _ in parts_of(label)[1:])])


def script_of(clip: Clip, rate_hz: float, reduced: bool) -> Script:
    pieces: list[list[Piece]] = [[]]
    words_left = 0
    for span in clip.spans:
        tokens = frames_between(clip.semantic, rate_hz, span.start_s, span.end_s)
        piece = (reduce_repeats(tokens) if reduced else tokens).tolist()
        if not span.word:
            pieces[-1].append(piece)
            continue
        pieces.append([piece])
        words_left = (words_left or len(clip.label.slots[span.slot].words)) - 1
        if not words_left:
            pieces.append([])
    return Script(clip.spoken_label, pieces)


class Splicer:
    """More training scripts, by swapping in other recordings of a slot or of its words.

    Without them a model predicts each word from the ones before it, and ignores the label.
    """

    def __init__(self, scripts: list[Script], rng: random.Random) -> None:
        self._rng = rng
        self._takes: dict[str, list[list[Piece]]] = defaultdict(list)
        self._slots: dict[tuple[str, str], dict[Slot, None]] = defaultdict(dict)
        for script in scripts:
            for part, pieces in zip(parts_of(script.label), script.pieces, strict=True):
                if part.word:
                    self._takes[part.word].append(pieces)
            for slot in script.label.slots:
                self._slots[script.label.intent, slot.type][slot] = None

    def other_takes(self, script: Script) -> Script:
        """The same label and carriers, with each word as someone said it somewhere."""
        return self._voice(script.label, script)

    def other_values(self, script: Script) -> Script:
        intent = script.label.intent
        slots = (self._rng.choice(list(self._slots[intent, s.type])) for s in script.label.slots)
        return self._voice(Label(intent, tuple(slots)), script)

    def _voice(self, label: Label, frame: Script) -> Script:
        carriers = iter(frame.carriers())
        return Script(
            label,
            [
                self._rng.choice(self._takes[part.word]) if part.word else next(carriers)
                for part in parts_of(label)
            ],
        )
