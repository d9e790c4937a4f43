"""Which labels to voice: new combinations of the recorded values, and of their words."""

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
_OPEN_ONE_OFFS, _OPEN_SHARE = 8, 0.1  # values said only once, and their share of a type's mentions

Pool = tuple[str | None, str]  # an intent, or None for all of them, and a slot type


def _deck[T: Hashable](
    counts: Counter[T], rng: random.Random, least: Counter[T] | None = None
) -> Iterator[T]:
    """Deals every item before any comes again, then in proportion to the root of its count.

    An item has no fewer cards than in `least`.
    """
    yield from rng.sample(list(counts), len(counts))
    roots = Counter({item: round(math.sqrt(count)) for item, count in counts.items()})
    cards = list((roots | (least or Counter())).elements())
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


def _one_offs(counts: Counter[Slot]) -> int:
    return sum(count == 1 for count in counts.values())


class ValuePools:
    """The values that may fill a slot: its intent's own or, for an open type, any intent's.

    Names and dates are open: new ones keep turning up, so no intent's own list is complete. A type
    whose values all recur is closed, and a value that an intent never had may not suit it.
    """

    def __init__(self, labels: list[Label]) -> None:
        own: dict[Pool, Counter[Slot]] = defaultdict(Counter)
        shared: dict[Pool, Counter[Slot]] = defaultdict(Counter)
        for label in labels:
            for slot in label.slots:
                own[label.intent, slot.type][slot] += 1
                shared[None, slot.type][slot] += 1
        open_types = {
            pool: counts
            for pool, counts in shared.items()
            if _one_offs(counts) >= max(_OPEN_ONE_OFFS, _OPEN_SHARE * counts.total())
        }
        # Good and Turing's estimate of the chance that the intent's next value is a new one.
        self._borrowing = {
            (intent, kind): _one_offs(counts) / (counts.total() + 1)
            for (intent, kind), counts in own.items()
            if open_types.get((None, kind), counts) != counts
        }
        self.counts = own | open_types  # how often each value was seen; implied ones count once
        for (_, kind), counts in self.counts.items():
            common = [slot.value for slot, _ in counts.most_common(_MAX_VALUES_COMPARED)]
            counts.update(Slot(kind, value) for value in implied_values(common))

    def choose(self, intent: str, kind: str, rng: random.Random) -> Pool:
        share = self._borrowing.get((intent, kind))
        return (None if share and rng.random() < share else intent), kind


def sample_labels(spoken: list[Label], seed: int) -> Iterator[Label]:
    """An endless stream with slots in spoken order. Asking for more never changes its start."""
    rng, order = random.Random(seed), SlotOrder(spoken)
    shapes: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for label in spoken:
        shapes[label.intent][tuple(slot.type for slot in label.slots)] += 1
    shape_decks = {intent: _deck(counts, rng) for intent, counts in shapes.items()}
    pools = ValuePools(spoken)
    value_decks = {pool: _deck(counts, rng) for pool, counts in pools.counts.items()}

    def deal(intent: str, kind: str, dealt: list[Slot]) -> Slot:
        """A repeated type gets another value, where it has one."""
        deck = value_decks[pools.choose(intent, kind, rng)]
        return next((s for s in itertools.islice(deck, 8) if s not in dealt), None) or next(deck)

    # Each sentence with a slot has new things to say, so it earns its intent a card.
    with_slots = Counter(label.intent for label in spoken if label.slots)
    for intent in _deck(Counter(label.intent for label in spoken), rng, with_slots):
        slots: list[Slot] = []
        for kind in next(shape_decks[intent]):
            slots.append(deal(intent, kind, slots))
        yield order.arrange(Label(intent, tuple(slots)), rng)
