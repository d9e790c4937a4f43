"""New training examples for a listener, cut and joined in the encoder's features."""

import itertools
import math
import random
from collections import defaultdict

import torch
from torch import Tensor

from gmagen.models.labels import value_counts
from gmagen.records import CARRIER, Clip, Label, Slot
from gmagen.tokens.streams import frames_between

_SWAP_SHARE, _DROP_SHARE = 0.6, 0.1
_WORD_BY_WORD_SHARE = 0.3

Layout = list[tuple[Slot | None, Tensor]]


class Remixer:
    """Swaps and drops slots, or a few hundred clips would be learnt by heart.

    Values come up as often as they are synthesized, so that rare ones are not judged more harshly.
    """

    def __init__(self, clips: list[Clip], rate_hz: float, rng: random.Random) -> None:
        self._rng = rng
        self._layouts: list[tuple[str, Layout]] = []
        self._takes: dict[Slot | str, list[Tensor]] = defaultdict(list)  # of values and of words
        for clip in clips:
            layout: Layout = []
            for index, group in itertools.groupby(clip.spans, lambda span: span.slot):
                spans = list(group)
                frames = frames_between(clip.features, rate_hz, spans[0].start_s, spans[-1].end_s)
                layout.append((None if index == CARRIER else clip.label.slots[index], frames))
                if index != CARRIER:
                    self._takes[clip.label.slots[index]].append(frames)
                    for span in spans:
                        word = frames_between(clip.features, rate_hz, span.start_s, span.end_s)
                        self._takes[span.word].append(word)
            self._layouts.append((clip.label.intent, layout))
        self._values = {
            key: (list(counts), list(itertools.accumulate(map(math.sqrt, counts.values()))))
            for key, counts in value_counts([clip.label for clip in clips]).items()
        }

    def draw(self) -> tuple[Tensor, Label]:
        intent, layout = self._rng.choice(self._layouts)
        parts: Layout = []
        for slot, frames in layout:
            luck = self._rng.random() if slot else 1
            if slot and luck < _SWAP_SHARE:
                parts.append(self._other_value(intent, slot.type))
            elif luck >= _SWAP_SHARE + _DROP_SHARE or len(layout) == 1:
                parts.append((slot, frames))
        parts = parts or layout
        slots = tuple(slot for slot, _ in parts if slot)
        return torch.cat([frames for _, frames in parts]), Label(intent, slots)

    def _other_value(self, intent: str, kind: str) -> tuple[Slot, Tensor]:
        rng, (values, weights) = self._rng, self._values[intent, kind]
        (slot,) = rng.choices(values, cum_weights=weights)
        if slot in self._takes and rng.random() > _WORD_BY_WORD_SHARE:
            return slot, rng.choice(self._takes[slot])
        return slot, torch.cat([rng.choice(self._takes[word]) for word in slot.words])
