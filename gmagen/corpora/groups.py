"""Clips grouped by a column of their manifest, such as speaker or accent."""

from pathlib import Path

from gmagen import ui
from gmagen.corpora.tables import key_of
from gmagen.errors import GmagenError
from gmagen.records import Utterance


def _columns(utterance: Utterance) -> dict[str, str]:
    own = {name: getattr(utterance, name) for name in ("speaker", "language", "split", "text")}
    named = dict(utterance.columns) | own | {"intent": utterance.label.intent}
    return {key_of(name): value for name, value in named.items() if value}


def group_by(utterances: list[Utterance], column: str, path: Path) -> dict[str, list[int]]:
    """The places of the clips with each value. Those that have none are under ""."""
    groups: dict[str, list[int]] = {}
    spellings: dict[str, str] = {}  # Scottish and scottish are one accent.
    for at, utterance in enumerate(utterances):
        value = _columns(utterance).get(key_of(column), "")
        groups.setdefault(spellings.setdefault(value.casefold(), value), []).append(at)
    if not any(groups):
        known = sorted({name for utterance in utterances for name in _columns(utterance)})
        raise GmagenError(f"No row of {path} has a column {column!r}. They have {ui.some(known)}.")
    return groups
