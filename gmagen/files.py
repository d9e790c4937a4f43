"""Atomic writes, and the file types that a run folder holds."""

import hashlib
import itertools
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from gmagen.errors import GmagenError

MAX_ROW_CHARS = 100_000
MAX_DOCUMENT_BYTES = 250_000_000  # of a file that is parsed whole

_PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """What killed processes left half written."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(".") and name.endswith(_PARTIAL):
                with suppress(OSError):
                    Path(parent, name).unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, ensure_ascii=False, indent=1) + "\n").encode())


def jsonl_bytes(rows: Iterable[Any]) -> bytes:
    return "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows).encode()


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    with writing(path) as file:
        file.writelines(jsonl_bytes([row]) for row in rows)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path) from error


def stream_jsonl(path: Path) -> Iterator[Any]:
    with path.open("rb") as lines:
        try:
            yield from map(json.loads, lines)
        except ValueError as error:
            raise damaged(path) from error


def read_jsonl(path: Path) -> list[Any]:
    return list(stream_jsonl(path))


class JsonlPages:
    """A JSON Lines file in pages of `size` rows, which are read only when they are asked for."""

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size
        with path.open("rb") as lines:
            starts = itertools.accumulate(map(len, lines), initial=0)
            self._starts = list(itertools.islice(starts, 0, None, size))

    def __getitem__(self, number: int) -> list[Any]:
        with self._path.open("rb") as lines:
            lines.seek(self._starts[number])
            return [json.loads(line) for line in itertools.islice(lines, self._size)]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A file that a user wrote."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise GmagenError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise GmagenError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise GmagenError(f"{path} is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes.")
        return file.read()


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARS:
                raise GmagenError(
                    f"{path}:{number}: longer than the limit of {MAX_ROW_CHARS:,} characters a row."
                )
            yield line


def damaged(path: Path) -> GmagenError:
    return GmagenError(f"{path} is damaged. Remove it and run the command that made it again.")


def digest(value: Any) -> str:
    """A short hash of bytes or of anything that JSON holds."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The `digest` of a file's bytes, or "" if there is no such file."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except FileNotFoundError:
        return ""


def derive_seed(*parts: int | str) -> int:
    """An independent seed for each purpose, so that no draw depends on what ran before."""
    return int(digest(parts)[:8], 16)
