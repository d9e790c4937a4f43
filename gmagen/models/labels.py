"""Which labels to voice: new combinations of the values, and of their words, in each intent."""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from gmagen.models.script import carrier_places
from gmagen.records import Label, Slot, is_wide

_ORDERS_TRIED = 120
_UNSEEN_PAIR_WEIGHT = 0.002
_LEAST_SHARED_ENDINGS = 2
_MAX_VALUES_COMPARED = 500


def _deck[T: Hashable](counts: Counter[T], rng: random.Random) -> Iterator[T]:
    """Deals every item before any comes again, then in proportion to the root of its count."""
    yield from rng.sample(list(counts), len(counts))
    cards = [item for item, count in counts.items() for _ in range(round(math.sqrt(count)))]
    while True:
        yield from rng.sample(cards, len(cards))


class SlotOrder:
    """Orders a label's slots as speakers might, from which type follows which in its intent."""

    def __init__(self, spoken: list[Label]) -> None:
        self._pairs = Counter(pair for label in spoken for pair in carrier_places(label))

    def arrange(self, label: Label, rng: random.Random) -> Label:
        slots = label.slots
        if math.factorial(len(slots)) <= _ORDERS_TRIED:
            orders = list(itertools.permutations(slots))
        else:
            orders = [slots, *(tuple(rng.sample(slots, len(slots))) for _ in range(_ORDERS_TRIED))]
        labels = [Label(label.intent, order) for order in orders]
        weights = [
            math.prod(self._pairs[pair] + _UNSEEN_PAIR_WEIGHT for pair in carrier_places(option))
            for option in labels
        ]
        return rng.choices(labels, weights)[0]


def implied_values(seen: list[str]) -> list[str]:
    """Values that nobody said, but that the seen ones imply. No more than there are seen ones.

    If "next" and "this" both come before "week" and "month", then "next year" implies "this year",
    provided that "year" has followed something else too, and so is a phrase of its own.
    """
    starts_of: dict[str, set[str]] = defaultdict(set)
    for value in seen:
        for at in range(1, len(value)):
            if value[at] == " " or is_wide(value[at]):
                starts_of[value[at:]].add(value[:at])
    shared = Counter(
        pair for starts in starts_of.values() for pair in itertools.permutations(starts, 2)
    )
    alike: dict[str, list[str]] = defaultdict(list)
    for (start, other), count in shared.items():
        if count >= _LEAST_SHARED_ENDINGS:
            alike[start].append(other)
    support = Counter(
        other + ending
        for ending, starts in starts_of.items()
        if len(starts) > 1
        for start in starts
        for other in alike[start]
        if other not in starts
    )
    return sorted(support, key=lambda value: (-support[value], value))[: len(seen)]


def value_counts(labels: list[Label]) -> dict[tuple[str, str], Counter[Slot]]:
    """For each intent and slot type, how often each value was seen. Implied ones count once."""
    values: dict[tuple[str, str], Counter[Slot]] = defaultdict(Counter)
    for label in labels:
        for slot in label.slots:
            values[label.intent, slot.type][slot] += 1
    for (_, kind), counts in values.items():
        common = [slot.value for slot, _ in counts.most_common(_MAX_VALUES_COMPARED)]
        counts.update(Slot(kind, value) for value in implied_values(common))
    return values


def sample_labels(spoken: list[Label], seed: int) -> Iterator[Label]:
    """An endless stream with slots in spoken order. Asking for more never changes its start."""
    rng, order = random.Random(seed), SlotOrder(spoken)
    shapes: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for label in spoken:
        shapes[label.intent][tuple(slot.type for slot in label.slots)] += 1
    shape_decks = {intent: _deck(counts, rng) for intent, counts in shapes.items()}
    value_decks = {key: _deck(counts, rng) for key, counts in value_counts(spoken).items()}

    def deal(intent: str, kind: str, dealt: list[Slot]) -> Slot:
        """A repeated type gets another value, where it has one."""
        deck = value_decks[intent, kind]
        return next((s for s in itertools.islice(deck, 8) if s not in dealt), None) or next(deck)

    for intent in _deck(Counter(label.intent for label in spoken), rng):
        slots: list[Slot] = []
        for kind in next(shape_decks[intent]):
            slots.append(deal(intent, kind, slots))
        yield order.arrange(Label(intent, tuple(slots)), rng)
