"""New training examples for a listener, cut and joined in the features that it hears."""

import itertools
import math
import random
from collections import defaultdict

import torch
from torch import Tensor

from gmagen.models.labels import ValuePools
from gmagen.records import CARRIER, Clip, Label, Slot, Span
from gmagen.tokens.streams import frames_between

_SWAP_SHARE, _DROP_SHARE = 0.6, 0.1
_WORD_BY_WORD_SHARE = 0.3

Take = list[tuple[Tensor, int]]  # runs of frames, each with its word's number, or 0
Layout = list[tuple[Slot | None, Take]]


class Remixer:
    """Swaps and drops slots, or a few hundred clips would be learnt by heart.

    Values come up as often as they are synthesized, so that rare ones are not judged more harshly.
    """

    def __init__(
        self, clips: list[Clip], rate_hz: float, numbers: dict[str, int], rng: random.Random
    ) -> None:
        self._rng = rng
        self._layouts: list[tuple[str, Layout]] = []
        self._takes: dict[Slot | str, list[Take]] = defaultdict(list)  # of values and of words

        def run_of(clip: Clip, first: Span, last: Span) -> tuple[Tensor, int]:
            frames = frames_between(clip.features, rate_hz, first.start_s, last.end_s)
            return frames, numbers.get(first.word, 0)

        for clip in clips:
            layout: Layout = []
            for index, group in itertools.groupby(clip.spans, lambda span: span.slot):
                spans = list(group)
                if index == CARRIER:
                    layout.append((None, [run_of(clip, spans[0], spans[-1])]))
                    continue
                take = [run_of(clip, span, span) for span in spans]
                layout.append((clip.label.slots[index], take))
                self._takes[clip.label.slots[index]].append(take)
                for span, run in zip(spans, take, strict=True):
                    self._takes[span.word].append([run])
            self._layouts.append((clip.label.intent, layout))
        self._pools = ValuePools([clip.label for clip in clips])
        self._values = {
            key: (list(counts), list(itertools.accumulate(map(math.sqrt, counts.values()))))
            for key, counts in self._pools.counts.items()
        }

    def draw(self) -> tuple[Tensor, Label, Tensor]:
        """Features, their label, and the number of the word in each frame."""
        intent, layout = self._rng.choice(self._layouts)
        parts: Layout = []
        for slot, take in layout:
            luck = self._rng.random() if slot else 1
            if slot and luck < _SWAP_SHARE:
                parts.append(self._other_value(intent, slot.type))
            elif luck >= _SWAP_SHARE + _DROP_SHARE or len(layout) == 1:
                parts.append((slot, take))
        parts = parts or layout
        runs = [run for _, take in parts for run in take]
        words = torch.tensor([word for frames, word in runs for _ in range(len(frames))])
        label = Label(intent, tuple(slot for slot, _ in parts if slot))
        return torch.cat([frames for frames, _ in runs]), label, words

    def _other_value(self, intent: str, kind: str) -> tuple[Slot, Take]:
        rng = self._rng
        values, weights = self._values[self._pools.choose(intent, kind, rng)]
        (slot,) = rng.choices(values, cum_weights=weights)
        if slot in self._takes and rng.random() > _WORD_BY_WORD_SHARE:
            return slot, rng.choice(self._takes[slot])
        return slot, [run for word in slot.words for run in rng.choice(self._takes[word])]
