"""Atomic writes, and the file types that a run folder holds."""

import hashlib
import json
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gmagen.errors import GmagenError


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


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    write_bytes(path, "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows).encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path) from error


def read_jsonl(path: Path) -> list[Any]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except ValueError as error:
        raise damaged(path) from error


def read_text(path: Path) -> str:
    """A file that a user wrote."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GmagenError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise GmagenError(f"Cannot read {path}: {error.strerror}.") from error


def damaged(path: Path) -> GmagenError:
    return GmagenError(f"{path} is damaged. Remove it and run the command that made it again.")


def digest(value: Any) -> str:
    """A short hash of bytes or of anything that JSON holds."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def derive_seed(*parts: int | str) -> int:
    """An independent seed for each purpose, so that no draw depends on what ran before."""
    return int(digest(parts)[:8], 16)
