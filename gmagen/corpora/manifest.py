"""The native manifest: JSON Lines, one clip a row."""

import json
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gmagen.errors import GmagenError
from gmagen.files import read_text
from gmagen.records import Label, Slot, Utterance

T = TypeVar("T")

MAX_SLOTS = 32
MAX_TEXT_CHARS = 1000


def read_rows(
    path: Path, parse: Callable[[dict[str, Any], str], T], problems: list[str]
) -> list[T]:
    """Parse each row with its place ("file:line"). Bad rows are added to `problems`."""
    rows = []
    lines = [(n, line) for n, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
    if not lines:
        problems.append(f"{path}: has no rows")
    for number, line in lines:
        place = f"{path}:{number}"
        try:
            # Numbers stay as written, so that a value of 7.50 is not turned into 7.5.
            row = json.loads(line.strip(), parse_int=str, parse_float=str)
            if not isinstance(row, dict):
                raise GmagenError("a row must be a JSON object")
            rows.append(parse(row, place))
        except json.JSONDecodeError as error:
            problems.append(f"{place}: not a JSON object on one line ({error.msg})")
        except RecursionError:
            problems.append(f"{place}: nested too deeply")
        except GmagenError as error:
            problems.append(f"{place}: {error}")
    return rows


def read_manifest(path: Path, problems: list[str]) -> list[Utterance]:
    first_place: dict[str, str] = {}

    def parse(row: dict[str, Any], place: str) -> Utterance:
        clip_id = text_field(row, "id")
        if first_place.setdefault(clip_id, place) != place:
            raise GmagenError(f"id {clip_id!r} is already used at {first_place[clip_id]}")
        # A file name is kept as written: the file system may tell its Unicode forms apart.
        text_field(row, "audio")
        audio = path.parent / row["audio"].strip().replace("\\", "/")
        speaker = text_field(row, "speaker") if row.get("speaker") not in (None, "") else None
        return Utterance(clip_id, audio, parse_label(row), speaker, place)

    return read_rows(path, parse, problems)


def parse_label(row: dict[str, Any]) -> Label:
    slots = row.get("slots")
    if not isinstance(slots, list) or not all(isinstance(slot, dict) for slot in slots):
        raise GmagenError('"slots" must be a list of {"type": ..., "value": ...}, or [] for none')
    if len(slots) > MAX_SLOTS:
        raise GmagenError(f"has {len(slots)} slots; the limit is {MAX_SLOTS}")
    return Label(
        text_field(row, "intent"),
        tuple(Slot(text_field(slot, "type"), text_field(slot, "value")) for slot in slots),
    )


def text_field(row: dict[str, Any], name: str) -> str:
    value = row.get(name)
    if value is None:
        raise GmagenError(f'"{name}" is missing')
    if not isinstance(value, str) or not value.strip():
        raise GmagenError(f'"{name}" must be text that is not empty, not {json.dumps(value):.60}')
    if len(value) > MAX_TEXT_CHARS:
        raise GmagenError(f'"{name}" is longer than {MAX_TEXT_CHARS} characters')
    if any(c == "\0" or unicodedata.category(c) == "Cs" for c in value):
        raise GmagenError(f'"{name}" holds a character that is not text')
    return unicodedata.normalize("NFC", " ".join(value.split()))
