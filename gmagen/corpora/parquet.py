"""Parquet as Hugging Face writes it: audio in a column, and class names in the metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from gmagen import audio
from gmagen.corpora.cache import Budget, filled, folder_for
from gmagen.corpora.source import expecting
from gmagen.errors import GmagenError

_AUDIO_BATCH_ROWS = 32


class Embedded(NamedTuple):
    file: Path  # in the cache
    name: str  # what the table calls it


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        with file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            Budget(path).spend(sum(g.total_byte_size for g in groups), file.metadata.num_rows)
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise GmagenError(f"Cannot read {path} as parquet: {error}") from error


def columns(path: Path) -> tuple[list[str], list[str]]:
    """All columns, and those that can hold audio files."""
    with _opened(path) as file:
        schema = file.schema_arrow
    return schema.names, [
        column.name
        for column in schema
        if str(column.type).endswith("binary") or "bytes" in _fields(column.type)
    ]


def rows(path: Path, holder: str | None, with_audio: bool) -> Iterator[tuple[str, list[Any]]]:
    """Cells as text, or as lists and dicts of it. The audio in column `holder` is written out."""
    with _opened(path) as file:
        schema, features = file.schema_arrow, _features(path, file.schema_arrow)
        wanted = [name for name in schema.names if name != holder]
        if holder:
            wanted += [f"{holder}.path"] * ("path" in _fields(schema.field(holder).type))
            extract = partial(_extract, path, file, holder)
            folder = filled(path, extract) if with_audio else folder_for(path)
        batches = file.iter_batches(1024, columns=wanted, use_threads=False)
        for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
            cells = {name: _as_text(row.get(name), features.get(name)) for name in schema.names}
            if holder:
                name, clip = _name_in(row.get(holder)), folder / _file_name(number, row.get(holder))
                # A row may hold only the path of a file outside.
                is_outside = name and not clip.exists()
                cells[holder] = (
                    name if is_outside else Embedded(clip, name or f"{path.stem}-{number}")
                )
            yield f"{path}:{number}", [cells[name] for name in schema.names]


def _extract(path: Path, file: Any, holder: str, folder: Path) -> None:
    budget = Budget(path)
    batches = file.iter_batches(_AUDIO_BATCH_ROWS, columns=[holder], use_threads=False)
    for number, cell in enumerate((cell for b in batches for cell in b[holder].to_pylist()), 1):
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if isinstance(content, bytes):
            budget.spend(len(content))
            (folder / _file_name(number, cell)).write_bytes(content)


def _fields(kind: Any) -> list[str]:
    return [kind.field(index).name for index in range(kind.num_fields)]


def _name_in(cell: Any) -> str:
    return str(cell.get("path") or "") if isinstance(cell, dict) else ""


def _file_name(number: int, cell: Any) -> str:
    suffix = PureWindowsPath(_name_in(cell)).suffix.lower()
    return f"{number}{suffix if suffix in audio.SUFFIXES else '.audio'}"


def _features(path: Path, schema: Any) -> dict[str, list[str]]:
    """The names that a column's numbers, or lists of numbers, stand for."""
    with expecting(f"Hugging Face's metadata in {path}"):
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features") or {}
        inner = {n: f.get("feature", f) for n, f in features.items() if isinstance(f, dict)}
        return {n: list(f["names"]) for n, f in inner.items() if "names" in f}


def _as_text(value: Any, names: list[str] | None = None) -> Any:
    if isinstance(value, list | tuple):
        return [_as_text(item, names) for item in value]
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if names is not None and isinstance(value, int):
        return names[value] if 0 <= value < len(names) else None
    if value is None or isinstance(value, bytes) or value != value:  # pandas writes NaN for none
        return None
    return str(value)
