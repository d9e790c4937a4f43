"""A label as the one string that a trainer's decoder learns to write."""

import re
from collections.abc import Callable, Sequence

from gmagen.errors import GmagenError
from gmagen.records import Label

Target = Callable[[Label, Sequence[str]], str]  # also given every slot type, in order

# SpeechBrain's loader takes `$name` in any cell for a variable.
VARIABLE = re.compile(r"\$(?=[\w.])")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_CONTROL = r"[\x00-\x1f\x7f-\x9f]|[^\S ]"
_NOT_IN_FSC = re.compile(rf'["|]|\$[\w.]+|{_CONTROL}')
_NOT_IN_KALDI = re.compile(rf"(?<!\S)(SEP|FILL)|(?<!\w)(</?s>|#0)(?!\w)|{_CONTROL}")


def _slurp_literal(label: Label, case: Callable[[str], str]) -> str:
    scenario, _, action = case(label.intent).partition("_")
    entities = [{"type": case(kind), "filler": case(value)} for kind, value in label.slots]
    literal = repr({"scenario": scenario, "action": action, "entities": entities})
    # Both toolkits turn every `|` into a comma before they parse the literal.
    return literal.replace("|", r"\x7c")


def _hide_variables(literal: str) -> str:
    return VARIABLE.sub(r"\\x24", literal)


def nemo(label: Label, types: Sequence[str]) -> str:
    return _slurp_literal(label, str.lower)


def slurp(label: Label, types: Sequence[str]) -> str:
    return _hide_variables(_slurp_literal(label, str).replace(",", "|"))


def timers(label: Label, types: Sequence[str]) -> str:
    slots = {kind: _number_or_text(value) for kind, value in _one_value_each(label).items()}
    return _hide_variables(repr({"intent": label.intent, "slots": slots}))


def fsc(label: Label, types: Sequence[str]) -> str:
    values = _one_value_each(label)
    if "none" in values.values():
        raise GmagenError("'none' stands for an empty slot")
    _refuse(_NOT_IN_FSC, " ".join([label.intent, *values, *values.values()]))
    slots = "".join(f'| "{kind}": "{values.get(kind, "none")}"' for kind in types)
    # The misplaced colon is in the recipe's own labels.
    return f'{{"action:" "{label.intent}"{slots}}}'


def kaldi(label: Label, types: Sequence[str]) -> str:
    # ESPnet's scorer takes one word for the intent, and drops what follows the last SEP.
    intent = label.intent.replace(" ", "_")
    slots = [
        (kind.replace(" ", "_"), value.lower())
        for kind, value in sorted(label.slots, key=lambda slot: slot.type.lower())
    ]
    _refuse(_NOT_IN_KALDI, " ".join([intent, *map(" ".join, slots)]))
    return " SEP ".join([intent, *map(" FILL ".join, slots)]) + " SEP"


def _refuse(pattern: re.Pattern[str], text: str) -> None:
    if found := pattern.search(text):
        raise GmagenError(f"there is no way to write {found[0]!r}")


def _one_value_each(label: Label) -> dict[str, str]:
    values = dict(label.slots)
    if len(values) < len(label.slots):
        raise GmagenError("a slot type may come only once")
    return values


def _number_or_text(value: str) -> str | float:
    """A number only if it is written the same way as one, so `007` and `7.50` stay text."""
    if _NUMBER.fullmatch(value):
        number = float(value) if "." in value else int(value)
        if repr(number) == value:
            return number
    return value
