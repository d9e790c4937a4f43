"""Set the filter's threshold from how it scores dev clips under true and under altered labels."""

import math
import random
from collections import defaultdict

import numpy as np

from gmagen.records import Label, Slot

# Past these, the threshold would rest on a dev set that was too small or too easy.
_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD = 0.02, 0.999
_THRESHOLD_IF_UNTESTED = 0.5
_CHANGE_SHARE = 0.7  # of altered labels that have a slot: the others lose one, or gain one


class Forger:
    """Labels that are wrong by one value, one slot or, where there is neither, the intent."""

    def __init__(self, labels: list[Label], rng: random.Random) -> None:
        self._rng, self._intents = rng, sorted({label.intent for label in labels})
        self._slots: dict[tuple[str, str | None], list[Slot]] = defaultdict(list)
        for label in labels:
            for slot in label.slots:
                self._slots[label.intent, slot.type].append(slot)
                self._slots[label.intent, None].append(slot)

    def other_value(self, label: Label) -> Label | None:
        """None if no slot's type has another value."""
        for at in self._rng.sample(range(len(label.slots)), len(label.slots)):
            slot = label.slots[at]
            if others := sorted(set(self._slots[label.intent, slot.type]) - {slot}):
                slots = (*label.slots[:at], self._rng.choice(others), *label.slots[at + 1 :])
                return Label(label.intent, slots)
        return None

    def alter(self, label: Label) -> Label | None:
        rng, slots = self._rng, label.slots
        if rng.random() < _CHANGE_SHARE and (changed := self.other_value(label)):
            return changed
        options = [Label(intent, slots) for intent in self._intents if intent != label.intent]
        options = [rng.choice(options)] if options else []
        if slots:
            options.append(Label(label.intent, tuple(rng.sample(slots, len(slots) - 1))))
        if known := self._slots[label.intent, None]:
            options.append(Label(label.intent, (*slots, rng.choice(known))))
        return rng.choice(options) if options else None


def threshold_for(precision: float, true: list[float], altered: list[float]) -> float:
    """The lowest confidence at which that share of passes is right, if half the labels are wrong.

    It lies midway, in ratio, between the last true label that passes and the next altered one.
    """
    if not true or not altered:
        return _THRESHOLD_IF_UNTESTED
    rights, wrongs = np.sort(true), np.sort(altered)
    passing = [1 - np.searchsorted(scores, rights) / len(scores) for scores in (rights, wrongs)]
    enough = rights[passing[0] >= precision * (passing[0] + passing[1])]
    if not len(enough):
        return _HIGHEST_THRESHOLD
    below = wrongs[wrongs < enough[0]].max(initial=0)
    return min(max(math.sqrt(enough[0] * below), _LOWEST_THRESHOLD), _HIGHEST_THRESHOLD)
