"""Files that carry a hash of themselves, so that damage of any kind is noticed.

The hash also covers the file's name and a key for what it was made from. A whole file in the wrong
place, or from a worker that outlived its command, therefore counts as damaged too.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from gmagen.files import writing

_DIGITS = 16
_FIELD = b'"seal":"'
_HEAD_BYTES = 1 << 16

BLANK = {"seal": "0" * _DIGITS}


def write_sealed(path: Path, content: bytes, key: str) -> None:
    """`content` has `BLANK` near its start, as JSON with no spaces."""
    at, view = content.index(_FIELD) + len(_FIELD), memoryview(content)
    hashed = _start(path, key, content[:at])
    hashed.update(view[at + _DIGITS :])
    with writing(path) as file:
        file.writelines([view[:at], hashed.hexdigest()[:_DIGITS].encode(), view[at + _DIGITS :]])


def is_intact(path: Path, key: str) -> bool:
    try:
        with path.open("rb") as file:
            before, field, after = file.read(_HEAD_BYTES).partition(_FIELD)
            hashed = _start(path, key, before + field + after[_DIGITS:])
            hashlib.file_digest(file, lambda: hashed)
    except FileNotFoundError:
        return False
    return hashed.hexdigest()[:_DIGITS].encode() == after[:_DIGITS]


def write_sealed_json(path: Path, value: Any, key: str) -> None:
    text = json.dumps(BLANK | {"content": value}, ensure_ascii=False, separators=(",", ":"))
    write_sealed(path, text.encode(), key)


def read_sealed_json(path: Path, key: str) -> Any:
    """None if the file is missing or damaged."""
    return json.loads(path.read_bytes())["content"] if is_intact(path, key) else None


def _start(path: Path, key: str, head: bytes) -> Any:
    return hashlib.sha256(f"{key}/{path.name}/".encode() + head)
