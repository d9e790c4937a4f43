"""Atomic writes, and the file types that a run folder holds."""

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from gmagen.errors import GmagenError

MAX_ROW_CHARS = 100_000
MAX_DOCUMENT_BYTES = 250_000_000  # of a file that is parsed whole


def write_bytes(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, ensure_ascii=False, indent=1) + "\n").encode())


def jsonl_bytes(rows: Iterable[Any]) -> bytes:
    return "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows).encode()


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    write_bytes(path, jsonl_bytes(rows))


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


def derive_seed(*parts: int | str) -> int:
    """An independent seed for each purpose, so that no draw depends on what ran before."""
    return int(digest(parts)[:8], 16)
