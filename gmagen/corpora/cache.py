"""Clips that lie inside another file are written out once, so that every clip is a file."""

import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from gmagen.errors import GmagenError
from gmagen.files import digest

MAX_UNPACKED_BYTES = 500 * 10**9
MAX_GROWTH = 100  # Speech shrinks by half at best, and labels to a twentieth.
FREE_BYTES = 100 * 10**6  # A small file may grow more than that.
MAX_MEMBERS = 2_000_000


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "gmagen"
    return Path(os.environ.get("GMAGEN_CACHE") or default).expanduser().resolve()


def folder_for(source: Path) -> Path:
    """A source that is changed gets a new folder."""
    status = source.stat()
    return cache_root() / digest([str(source.resolve()), status.st_size, status.st_mtime_ns])


def filled(source: Path, fill: Callable[[Path], None]) -> Path:
    """The source's folder, which appears whole or not at all."""
    folder = folder_for(source)
    if not folder.exists():
        partial = folder.with_name(f".{uuid.uuid4().hex}.partial")
        partial.mkdir(parents=True)
        try:
            fill(partial)
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another command got there first.
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


class Budget:
    """How much one file may unpack to, with everything nested in it."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._limit = min(FREE_BYTES + MAX_GROWTH * source.stat().st_size, MAX_UNPACKED_BYTES)
        self._bytes = self._members = 0

    def spend(self, size_bytes: int, members: int = 1) -> None:
        self._bytes += size_bytes
        self._members += members
        if self._bytes > self._limit:
            raise GmagenError(
                f"{self._source} unpacks to more than {self._limit:,} bytes, the limit for a file "
                "of its size."
            )
        if self._members > MAX_MEMBERS:
            raise GmagenError(f"{self._source} holds more than the limit of {MAX_MEMBERS:,} files.")


def lasting_path(source: Path, name: str, folder: Path) -> tuple[str, bool]:
    """How a manifest in `folder` names a clip, and whether the clip must be copied there.

    Clips in the cache are, under `name`, so that the manifest outlives it.
    """
    source, home = source.parent.resolve() / source.name, folder.resolve()
    if source.is_relative_to(cache_root()):
        return f"audio/{name}{source.suffix}", True
    path = os.path.relpath(source, home) if source.drive == home.drive else source
    return Path(path).as_posix(), False
