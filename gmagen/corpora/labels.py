"""Gold labels and predictions to score, in the native format or in SLURP's."""

from pathlib import Path
from typing import Any

from gmagen.corpora.manifest import parse_label, read_rows, text_field
from gmagen.errors import GmagenError
from gmagen.records import Label, Slot

# In the order that a prediction is matched by them.
KEYS = ("id", "file", "slurp_id", "audio")

Keyed = tuple[str, dict[str, list[str]], Label]  # place, the names it goes by under each key, label


def read_labels(path: Path, problems: list[str]) -> list[Keyed]:
    return read_rows(path, _parse, problems)


def _parse(row: dict[str, Any], place: str) -> Keyed:
    names = {key: [text_field(row, key)] for key in KEYS if key in row}
    if not names:
        raise GmagenError(f"needs one of {', '.join(KEYS)}")
    if "scenario" not in row or "slots" in row:
        return place, names, parse_label(row)
    try:
        if "recordings" in row:
            names["file"] = [recording["file"].strip() for recording in row["recordings"]]
        slots = tuple(
            Slot(entity["type"].strip(), _filler(entity, row)) for entity in row["entities"]
        )
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise GmagenError(f"not a SLURP row ({type(error).__name__}: {error})") from error
    return place, names, Label(f"{text_field(row, 'scenario')}_{text_field(row, 'action')}", slots)


def _filler(entity: dict[str, Any], row: dict[str, Any]) -> str:
    """As SLURP's scorer has it: gold is lower-cased, and a prediction is taken as it is."""
    if "tokens" in row and "span" in entity:
        return " ".join(row["tokens"][int(index)]["surface"].lower() for index in entity["span"])
    if not isinstance(entity["filler"], str):
        raise TypeError("a filler must be text")
    return entity["filler"]
