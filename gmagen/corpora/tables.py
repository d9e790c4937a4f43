"""Rows with named columns, from CSV, TSV, JSON Lines or parquet."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gmagen import audio
from gmagen.config import CorpusSettings
from gmagen.corpora import parquet
from gmagen.corpora.manifest import Row, numbered_lines, parse_row, read_rows
from gmagen.corpora.source import Reading
from gmagen.errors import GmagenError
from gmagen.files import read_lines

DELIMITED = (".csv", ".tsv")
AUDIO_COLUMNS = (
    *("audio", "file_name", "audio_path", "audio_filepath", "audio_file", "wav", "wav_path"),
    *("wav_file", "path", "filepath", "file_path", "file", "filename", "recording", "file_id"),
)

_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
_FORMULA_GUARD = re.compile(r"^'(?='*[=+\-@])")
_AUDIO_NAME = re.compile(rf"\w({'|'.join(map(re.escape, audio.SUFFIXES))})\b", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    path: Path
    titles: dict[str, str]  # each column's name as written, by its key in a row
    audio: str  # the key of the audio column
    rows: Iterable[tuple[str, Row]]


def key_of(title: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", title).strip().casefold())


def open_table(path: Path, reading: Reading) -> Table:
    named = reading.settings.audio_column
    wanted = [key_of(named)] if named else []
    wanted += [] if named and reading.strict else AUDIO_COLUMNS
    rows: Iterable[tuple[str, list]]
    if path.suffix.lower() == ".parquet":
        titles, embedded = parquet.columns(path)
        # Audio in the file comes before a path to where it once was.
        wanted = sorted(wanted, key=lambda key: key not in map(key_of, embedded))
        wanted += [] if named and reading.strict else map(key_of, embedded)
        holder = next((t for key in wanted for t in embedded if key_of(t) == key), None)
        wanted = [key_of(holder)] if holder else wanted
        rows = parquet.rows(path, holder, reading.with_audio)
    elif path.suffix.lower() == ".jsonl":
        objects = read_rows(path, lambda row, place: (place, row), reading.problems)
        titles = list({title: None for _, row in objects for title in row})
        rows = ((place, [row.get(title) for title in titles]) for place, row in objects)
    else:
        titles, rows = _open_delimited(path, wanted, reading.problems)
    keys = _keys(titles)
    audio_key = next((key for key in wanted if key in keys), None)
    if audio_key is None:
        raise _no_audio_column(path, wanted)
    keyed = ((place, dict(itertools.zip_longest(keys, cells))) for place, cells in rows)
    return Table(path, dict(zip(keys, titles, strict=True)), audio_key, keyed)


def has_columns(path: Path, *keys: str) -> bool:
    """For telling layouts apart. What is wrong with a file is said when it is read."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".jsonl", ".json"):
            titles = list(parse_row(next(numbered_lines(path), ("", ""))[1]))
        elif suffix in (*DELIMITED, ".parquet"):
            titles = list(open_table(path, Reading(CorpusSettings())).titles)
        else:
            return False
    except GmagenError:
        return False
    return {*keys} <= {*map(key_of, titles)}


def _keys(titles: list[str]) -> list[str]:
    """A name that is used again is numbered, as a slot type may fill several columns."""
    seen: Counter[str] = Counter()
    keys = []
    for key in map(key_of, titles):
        seen[key] += 1
        keys.append(key if seen[key] == 1 else f"{key}#{seen[key]}")
    return keys


def _no_audio_column(path: Path, wanted: list[str]) -> GmagenError:
    return GmagenError(
        f"{path} has no header with a column named {' or '.join(wanted[:2])}. "
        "Name the column of audio files with `corpus.audio_column` in gmagen.yaml."
    )


def _open_delimited(
    path: Path, wanted: list[str], problems: list[str]
) -> tuple[list[str], Iterator[tuple[str, list[str]]]]:
    """The header is the first line that names the audio column and another."""
    headers: list[tuple[bool, int, int, str, list[str]]] = []  # the likeliest sorts first
    for number, line in enumerate(itertools.islice(read_lines(path), _TITLE_LINES), 1):
        if headers and _AUDIO_NAME.search(line):
            break
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            titles = [_unguarded(cell) for cell in cells]
            keys = {*map(key_of, titles)} - {""}
            if len(keys) > 1 and keys.intersection(wanted):
                # A title such as "Audio, March" gives way to a line with a label column.
                has_label = not keys.isdisjoint(("intent", "label"))
                headers.append((not has_label, number, -len(keys), delimiter, titles))
    if not headers:
        raise _no_audio_column(path, wanted)
    _, number, _, delimiter, titles = min(headers)
    return titles, _delimited_rows(path, number, delimiter, titles, problems)


def _delimited_rows(
    path: Path, header_line: int, delimiter: str, titles: list[str], problems: list[str]
) -> Iterator[tuple[str, list[str]]]:
    lines = itertools.islice(read_lines(path), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    width = max(index for index, title in enumerate(titles, 1) if title)
    first = header_line + 1
    try:
        for raw in reader:
            place, cells = f"{path}:{first}", [_unguarded(cell) for cell in raw]
            first = header_line + reader.line_num + 1
            if any(_AUDIO_NAME.search(cell.partition("\n")[2]) for cell in raw if "\n" in cell):
                raise GmagenError(f"{place}: a quote is not closed, and takes in the next rows.")
            if any(cells[width:]):
                problems.append(
                    f"{place}: has more cells than the header's {width}. "
                    f"Put quotes around a value that holds {delimiter!r}"
                )
            elif any(cells) and cells != titles:  # Joining files repeats the header.
                yield place, cells[:width]
    except csv.Error as error:
        raise GmagenError(f"{path}:{first}: a quote is not closed ({error}).") from error


def _unguarded(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell, and is no part of its text."""
    cell = cell.strip().lstrip("\ufeff")
    return _FORMULA_GUARD.sub("", cell) if cell[:1] == "'" else cell
