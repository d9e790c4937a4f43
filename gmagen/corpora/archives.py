"""Zip and tar archives, unpacked into the cache."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from gmagen import ui
from gmagen.corpora.cache import Budget, cache_root, filled
from gmagen.corpora.source import is_hidden
from gmagen.errors import GmagenError

MAX_NESTING = 3

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password or an unknown method.
_UNREADABLE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, RuntimeError, ValueError),
)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpack(archive: Path) -> Path:
    def fill(folder: Path) -> None:
        ui.note(f"Unpacking {archive} into {cache_root()}.")
        try:
            _extract(archive, folder, Budget(archive), 1, str(archive))
        except _UNREADABLE as error:
            raise GmagenError(
                f"Cannot unpack {archive}: {error}. Download it again, or unpack it yourself."
            ) from error

    return filled(archive, fill)


def _extract(archive: Path, folder: Path, budget: Budget, depth: int, title: str) -> None:
    if depth > MAX_NESTING:
        raise GmagenError(f"{title} is nested past the limit of {MAX_NESTING} archives.")
    members = _zip_members if archive.name.lower().endswith(".zip") else _tar_members
    inner = []
    for name, content in members(archive, budget):
        # Read as on Windows, where both slashes divide a path and a drive anchors it.
        member = PureWindowsPath(name)
        target = folder.joinpath(*member.parts)
        if member.anchor or ".." in member.parts or not target.is_relative_to(folder):
            raise GmagenError(f"{title} holds {name!r}, which would lie outside its folder.")
        if content is None:
            raise GmagenError(f"{title} holds {name!r}, a link or a device. Unpack it yourself.")
        if not any(map(is_hidden, member.parts)):
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                shutil.copyfileobj(content, file)
            if is_archive(target):
                inner.append(target)
    for path in inner:
        stem = next(path.name[: -len(end)] for end in _SUFFIXES if path.name.lower().endswith(end))
        if not (path.parent / stem).exists():
            _extract(path, path.parent / stem, budget, depth + 1, f"{title}/{path.name}")
            path.unlink()


def _zip_members(path: Path, budget: Budget) -> Iterator[tuple[str, IO[bytes] | None]]:
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        members = [member for member in archive.infolist() if member.filename[-1:] not in "/\\"]
        # zipfile never reads past a member's stated size.
        budget.spend(sum(member.file_size for member in members), len(members))
        for member in members:
            with archive.open(member) as content:
                yield member.filename, content


def _tar_members(path: Path, budget: Budget) -> Iterator[tuple[str, IO[bytes] | None]]:
    with tarfile.open(path) as archive:
        for member in archive:
            budget.spend(member.size)
            if not member.isdir():
                yield member.name, archive.extractfile(member) if member.isfile() else None
