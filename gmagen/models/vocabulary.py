"""Labels as token sequences: the intent, then each slot's type and value, then an end token."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from gmagen.records import Label, Slot, is_wide

END, UNKNOWN = 0, 1
_INTENT, _TYPE, _TEXT = "i:", "s:", "t:"


def _chunks(value: str) -> list[str]:
    """Words with their leading space, so that joining them gives the value back exactly."""
    marked = "".join(f"\0{c}\0" if is_wide(c) else c for c in value)
    return [chunk for chunk in f" {marked}".replace(" ", "\0 ").split("\0") if chunk]


def _word_counts(labels: Sequence[Label]) -> Counter[str]:
    return Counter(word for label in labels for slot in label.slots for word in _chunks(slot.value))


class Vocabulary:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self._numbers = {token: number for number, token in enumerate(tokens)}
        self._kinds = torch.tensor(
            [[token.startswith(kind) for token in tokens] for kind in (_INTENT, _TYPE, _TEXT)]
        )

    @classmethod
    def of(
        cls, labels: list[Label], spelling: bool = True, added: Sequence[Label] = ()
    ) -> Vocabulary:
        """With `spelling`, a word seen once is spelt out, which teaches spelling unseen ones.

        `added` labels count only for words of their own, or copies would leave nothing to spell.
        """
        every = [*labels, *added]
        tokens = {_INTENT + label.intent for label in every}
        tokens |= {_TYPE + slot.type for label in every for slot in label.slots}
        for word, count in {**_word_counts(added), **_word_counts(labels)}.items():
            tokens |= {_TEXT + text for text in (word if spelling and count == 1 else [word])}
        return cls(["end", "unknown", *sorted(tokens)])

    def words(self) -> list[str]:
        """For each token, its text as `Slot.words` would give it, or "" if it is not text."""
        texts = (token.partition(_TEXT) for token in self.tokens)
        return ["" if before else text.strip().lower() for before, _, text in texts]

    def texts(self) -> list[str]:
        """Each token as a text model would read it in a written label."""
        forms = {_INTENT: "{}.", _TYPE: " {}:", _TEXT: "{}"}
        return [forms.get(token[:2], "\n").format(token[2:]) for token in self.tokens]

    def encode(self, label: Label) -> list[int]:
        """Slots are sorted, as a manifest's order need not be the spoken one."""
        tokens = [_INTENT + label.intent]
        for slot in label.sorted().slots:
            tokens += [_TYPE + slot.type, *self._spelt(slot.value)]
        return [*(self._numbers.get(token, UNKNOWN) for token in tokens), END]

    def spoken(self, label: Label) -> list[int]:
        """The values' tokens, in the label's own order. With no slots, the intent's."""
        tokens = [token for slot in label.slots for token in self._spelt(slot.value)]
        return [self._numbers.get(token, UNKNOWN) for token in tokens or [_INTENT + label.intent]]

    def _spelt(self, value: str) -> list[str]:
        pieces = ([chunk] if _TEXT + chunk in self._numbers else chunk for chunk in _chunks(value))
        return [_TEXT + text for texts in pieces for text in texts]

    def decode(self, numbers: list[int]) -> Label:
        intent, *rest = (self.tokens[number] for number in numbers if number != END)
        slots: list[list[str]] = []
        for token in rest:
            if token.startswith(_TYPE):
                slots.append([token.removeprefix(_TYPE), ""])
            else:
                slots[-1][1] += token.removeprefix(_TEXT)
        found = (Slot(kind, " ".join(value.split())) for kind, value in slots if value.strip())
        return Label(intent.removeprefix(_INTENT), tuple(found))

    def allowed_next(self, previous: Tensor, first: bool) -> Tensor:
        """[rows, tokens]: what may follow, so that every sequence is a label."""
        intents, types, texts = self._kinds.to(previous.device)
        if first:
            return intents.expand(len(previous), -1)
        ends = torch.arange(len(self.tokens), device=previous.device) == END
        closing = (intents | texts)[previous, None] & (types | ends)
        return closing | (types | texts)[previous, None] & texts | ends[previous, None] & ends
