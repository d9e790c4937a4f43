"""Recorded tokens that the label-to-token LM may quote, where it cannot have learnt to write them.

An LM learns a word that it has heard often. It cannot learn one that it heard twice, nor how to
word a sentence, and its tokens for those would be voiced as other words or as a jumble of pieces.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection

import torch

from gmagen.models.memory import Memory
from gmagen.models.script import Piece, Script, carrier_places, parts_of
from gmagen.models.t2a import voice_distances
from gmagen.records import Label

_OFFERS = 3
_CLIPS_TRIED = 12
_COMMON_TAKES, _COMMON_SHARE = 8, 0.01  # of the clips
_RECURRING_TAKES, _FORMULAIC_SHARE = 3, 0.4

# For each part of a label, its pieces, or None where the LM writes its own.
Quote = list[list[Piece] | None]
Group = Collection[int]  # the clips whose voice is wanted, if it matters
_Take = tuple[int, list[Piece]]  # a clip's number in the memory, and a part of it


def _within(takes: list[_Take], group: Group) -> list[_Take]:
    return [take for take in takes if take[0] in group] or takes if group else takes


def _shape(label: Label) -> tuple[str, ...]:
    return (label.intent, *(slot.type for slot in label.slots))


def _formulaic_intents(scripts: list[Script]) -> set[str]:
    """Those whose speech is largely slot words that recur, with little but glue between them.

    Their carriers are better chosen piece by piece, as ones that were said beside the same words.
    """
    lengths: dict[tuple[str, str], list[int]] = defaultdict(list)
    for script in scripts:
        for part, pieces in zip(parts_of(script.label), script.pieces, strict=True):
            lengths[script.label.intent, part.word].append(sum(map(len, pieces)))
    spoken, recurring = Counter[str](), Counter[str]()
    for (intent, word), takes in lengths.items():
        spoken[intent] += sum(takes)
        recurring[intent] += sum(takes) if word and len(takes) >= _RECURRING_TAKES else 0
    return {intent for intent in spoken if recurring[intent] > _FORMULAIC_SHARE * spoken[intent]}


class Phrasebook:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._scripts = memory, memory.scripts
        self._sentences: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._carriers: dict[tuple[str, ...], list[_Take]] = defaultdict(list)
        words: dict[str, list[_Take]] = defaultdict(list)
        for clip, script in enumerate(self._scripts):
            self._sentences[_shape(script.label)].append(clip)
            for place, pieces in zip(carrier_places(script.label), script.carriers(), strict=True):
                self._carriers[place].append((clip, pieces))
            for part, pieces in zip(parts_of(script.label), script.pieces, strict=True):
                if part.word:
                    words[part.word].append((clip, pieces))
        self._formulaic = _formulaic_intents(self._scripts)
        common = max(_COMMON_TAKES, _COMMON_SHARE * len(self._scripts))
        self._rare = {word: takes for word, takes in words.items() if len(takes) < common}

    def offer(self, label: Label, rng: random.Random, group: Group = ()) -> list[Quote]:
        """A few ways to say a label, for the LM to choose from. All leave it the same parts."""
        return [self._quote(label, rng, group) for _ in range(_OFFERS)] if self._scripts else []

    def _quote(self, label: Label, rng: random.Random, group: Group) -> Quote:
        parts = parts_of(label)
        words = {
            part.word: rng.choice(_within(self._rare[part.word], group))
            for part in parts
            if part.word in self._rare
        }
        # A rare word comes in few voices, so the sentence around it is chosen to suit them.
        voices = [clip for clip, _ in words.values()]
        carriers = iter(self._wording(label, voices, rng, group))
        return [
            next(carriers) if not part.word else words[part.word][1] if part.word in words else None
            for part in parts
        ]

    def _wording(self, label: Label, voices: list[int], rng: random.Random, group: Group) -> Quote:
        """The carriers of one recorded sentence or, for a new order of slots, of several."""
        if label.slots and label.intent in self._formulaic:
            return [None] * (len(label.slots) + 1)
        if sentences := self._sentences.get(_shape(label)):
            if group:
                sentences = [clip for clip in sentences if clip in group] or sentences
            if not label.slots:
                return [self._crossed(sentences, rng)]
            others = [clip for clip in sentences if self._scripts[clip].label != label] or sentences
            return list(self._scripts[others[self._nearest(others, voices, rng)]].carriers())
        carriers: Quote = []
        for place in carrier_places(label):
            if takes := _within(self._carriers.get(place, []), group):
                clip, pieces = takes[self._nearest([clip for clip, _ in takes], voices, rng)]
                voices = [*voices, clip]
            carriers.append(pieces if takes else None)
        return carriers

    def _crossed(self, sentences: list[int], rng: random.Random) -> list[Piece]:
        """Most of one sentence, then most of another, so that the telling words seldom drop out."""
        first = rng.choice(sentences)
        others = [clip for clip in sentences if clip != first] or sentences
        start, end = (self._scripts[clip].flat() for clip in (first, rng.choice(others)))
        kept = len(start) - rng.randint(1, max(len(start) // 2, 1))
        return start[:kept] + end[rng.randint(min(len(end) - 1, 1), len(end) // 2) :]

    def _nearest(self, clips: list[int], voices: list[int], rng: random.Random) -> int:
        """Which of `clips` is nearest to `voices`, among a few drawn at random."""
        tried = rng.sample(range(len(clips)), min(_CLIPS_TRIED, len(clips) // 2 + 1))
        if not voices or len(tried) == 1:
            return tried[0]
        candidates = torch.tensor([clips[at] for at in tried])[:, None]
        distances = voice_distances(self._memory, candidates, torch.tensor(voices))
        return tried[int(torch.stack(distances).sum((0, 2)).argmin())]
