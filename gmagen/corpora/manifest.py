"""The native manifest: JSON Lines, one clip a row. Other layouts are read into the same rows."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gmagen.errors import GmagenError
from gmagen.files import read_lines, read_text
from gmagen.records import Label, Slot, Utterance

Row = dict[str, Any]

MAX_SLOTS = 32
MAX_TEXT_CHARS = 1000

OWN_FIELDS = {"id", "audio", "intent", "slots", "speaker", "text", "split", "language", "duration"}

_NOT_TEXT = re.compile("[\0\x1b\ud800-\udfff]")  # An escape would command the terminal.
# Numbers stay as written, so that a value of 7.50 is not turned into 7.5.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def parse_each[Raw, T](
    rows: Iterable[tuple[str, Raw]], parse: Callable[[Raw, str], T], problems: list[str]
) -> list[T]:
    """Parse each row with its place ("file:line"). Bad rows are added to `problems`."""
    parsed = []
    for place, row in rows:
        try:
            parsed.append(parse(row, place))
        except GmagenError as error:
            problems.append(f"{place}: {error}")
    return parsed


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its place."""
    for number, line in enumerate(read_lines(path), 1):
        # Joining files leaves a BOM at the start of each.
        if line := line.strip().lstrip("\ufeff"):
            yield f"{path}:{number}", line


def parse_json(text: str, expected: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if error.lineno > 1 else ""
        raise GmagenError(f"not {expected} ({error.msg}{line})") from error
    except RecursionError as error:
        raise GmagenError("nested too deeply") from error


def parse_row(line: str) -> Row:
    row = parse_json(line, "a JSON object on one line")
    if not isinstance(row, dict):
        raise GmagenError("a row must be a JSON object")
    return row


def read_document(path: Path) -> Row:
    """A file that is one JSON object."""
    text = read_text(path)
    try:
        document = parse_json(text, "valid JSON")
    except GmagenError as error:
        raise GmagenError(f"{path}: {error}") from error
    if not isinstance(document, dict):
        raise GmagenError(f"{path} must hold a JSON object.")
    return document


def read_rows[T](path: Path, parse: Callable[[Row, str], T], problems: list[str]) -> list[T]:
    before = len(problems)
    rows = parse_each(numbered_lines(path), lambda x, place: parse(parse_row(x), place), problems)
    if not rows and len(problems) == before:
        problems.append(f"{path}: has no rows")
    return rows


def read_manifest(path: Path, problems: list[str]) -> list[Utterance]:
    folder = path.parent

    def parse(row: Row, place: str) -> Utterance:
        return utterance_of(row, below(folder, path_field(row, "audio")), place)

    return read_rows(path, parse, problems)


def utterance_of(row: Row, audio: Path, place: str) -> Utterance:
    text = row.get("text")
    return Utterance(
        text_field(row, "id"),
        audio,
        parse_label(row),
        _optional(row, "speaker"),
        place,
        _plain(text) or None if isinstance(text, str) else None,
        _optional(row, "split"),
        _optional(row, "language"),
        tuple(
            (_plain(name), _plain(cell) if isinstance(cell, str) else json.dumps(cell))
            for name, cell in row.items()
            if name not in OWN_FIELDS and isinstance(cell, str | int | float) and cell == cell
        ),
    )


def _plain(text: str) -> str:
    return " ".join(_NOT_TEXT.sub("", text).split())


def manifest_row(utterance: Utterance, audio: str) -> Row:
    optional = {name: getattr(utterance, name) for name in ("speaker", "text", "language")}
    row = {"id": utterance.id, "audio": audio, **utterance.label.to_json()}
    return row | {name: value for name, value in optional.items() if value}


def parse_label(row: Row) -> Label:
    slots = row.get("slots")
    if not isinstance(slots, list) or not all(isinstance(slot, dict) for slot in slots):
        raise GmagenError('"slots" must be a list of {"type": ..., "value": ...}, or [] for none')
    if len(slots) > MAX_SLOTS:
        raise GmagenError(f"has {len(slots)} slots; the limit is {MAX_SLOTS}")
    return Label(
        text_field(row, "intent"),
        tuple(Slot(text_field(slot, "type"), text_field(slot, "value")) for slot in slots),
    )


def slot_rows(pairs: Iterable[tuple[Any, Any]]) -> list[Row]:
    """Types and values as a manifest holds them. An empty value is no slot."""
    return [{"type": kind, "value": value} for kind, value in pairs if not is_blank(value)]


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def text_field(row: Row, name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(_checked_text(row, name).split()))


def path_field(row: Row, name: str) -> str:
    """Inner spaces and Unicode forms are kept, as the file system may tell them apart."""
    return _checked_text(row, name).strip().replace("\\", "/")


def below(folder: Path, written: str) -> Path:
    """macOS stores accents apart from their letters, so a name may be on disk in another form."""
    if written.isascii():
        return folder / written
    forms = [written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))]
    return folder / next((form for form in forms if exists(folder / form)), written)


def exists(path: Path) -> bool:
    """False, too, for a name that the file system cannot hold."""
    try:
        return path.exists()
    except OSError:
        return False


def _optional(row: Row, name: str) -> str | None:
    return None if is_blank(row.get(name)) else text_field(row, name)


def _checked_text(row: Row, name: str) -> str:
    value = row.get(name)
    if value is None:
        raise GmagenError(f'"{name}" is missing')
    if not isinstance(value, str) or not value.strip():
        shown = json.dumps(value, default=str)
        raise GmagenError(f'"{name}" must be text that is not empty, not {shown:.60}')
    if len(value) > MAX_TEXT_CHARS:
        raise GmagenError(f'"{name}" is longer than {MAX_TEXT_CHARS} characters')
    if _NOT_TEXT.search(value):
        raise GmagenError(f'"{name}" holds a character that is not text')
    return value
