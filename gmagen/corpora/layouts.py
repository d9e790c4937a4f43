"""Which layout a path has, and which files in it list the clips."""

from dataclasses import dataclass, replace
from pathlib import Path

from gmagen.corpora.archives import is_archive, unpack
from gmagen.corpora.manifest import exists, read_manifest
from gmagen.corpora.readers import (
    columns,
    fluent,
    folders,
    kaldi,
    massive,
    minds14,
    picovoice,
    slurp,
    snips,
    stop,
    timers,
)
from gmagen.corpora.source import Layout, Reading, entries, subfolders
from gmagen.corpora.splits import choose_languages, is_locale, is_plain, name_splits, split_in
from gmagen.corpora.tables import has_columns
from gmagen.errors import GmagenError
from gmagen.ui import some

NATIVE = Layout(
    "native",
    lambda path: path.suffix.lower() == ".jsonl" or has_columns(path, "audio", "intent"),
    lambda path, reading: read_manifest(path, reading.problems),
)
GENERAL = (columns.AUDIOFOLDER, columns.PARQUET, columns.CSV, NATIVE)
# The more particular a layout, the earlier it is tried.
_LISTED = (
    *(reader.LAYOUT for reader in (kaldi, snips, picovoice, slurp, minds14, massive)),
    *(reader.LAYOUT for reader in (fluent, timers, stop)),
    *GENERAL,
)
LAYOUTS = {layout.name: layout for layout in (*_LISTED, folders.LAYOUT)}
LAYOUTS["tsv"] = columns.CSV

_LISTING_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".scp", ".zip")
_MAX_DEPTH = 6


@dataclass(frozen=True)
class Part:
    path: Path
    layout: Layout
    split: str | None = None
    language: str | None = None


def find_parts(path: Path, reading: Reading) -> list[Part]:
    name = reading.settings.format
    if name and name.lower() not in LAYOUTS:
        raise GmagenError(f"There is no format {name!r}. Choose from {', '.join(LAYOUTS)}.")
    if not exists(path):
        raise GmagenError(f"{path} does not exist.")
    root = unpack(path) if is_archive(path) else path
    given = LAYOUTS[name.lower()] if name else None
    tries: list[tuple[Layout, ...]] = [(given,)] if given else []
    # A folder of clips in folders says nothing about itself, so any list of clips comes first.
    tries += [] if given and reading.strict else [_LISTED, (folders.LAYOUT,)]
    for layouts in tries:
        if parts := _search(root, layouts, reading, 0):
            return parts
    if given and root.is_dir() == (given is folders.LAYOUT):
        return [Part(root, given)]
    if given:
        raise GmagenError(f"{path} is not laid out as {name}. Name the file that lists its clips.")
    raise GmagenError(
        f"Cannot tell how {path} is laid out. "
        + (
            "Save a spreadsheet as CSV. "
            if path.suffix.lower().startswith((".xls", ".ods"))
            else ""
        )
        + f"Name the file that lists the clips, or pass --format with one of {', '.join(LAYOUTS)}."
    )


def _search(path: Path, layouts: tuple[Layout, ...], reading: Reading, depth: int) -> list[Part]:
    if not path.is_dir():
        return [Part(path, layout) for layout in layouts if layout.matches(path)][:1]
    if depth > _MAX_DEPTH:
        return []

    def search(child: Path) -> list[Part]:
        return _search(child, layouts, reading, depth + 1)

    children, inner = entries(path), subfolders(path)
    files = [p for c in children if c.suffix.lower() in _LISTING_SUFFIXES for p in search(c)]
    if layouts == (folders.LAYOUT,):
        if inner and all(split_in(child.name) for child in inner):
            named = [Part(child, folders.LAYOUT) for child in inner if folders.classes(child)]
            if named:
                return _by_split({part.path: [part] for part in named}, [], reading)
        if folders.LAYOUT.matches(path):
            return [Part(path, folders.LAYOUT)]
    elif by_file := {part.path: [part] for part in files if split_in(part.path.stem)}:
        return _by_split(by_file, files, reading)
    elif by_folder := {c: parts for c in inner if split_in(c.name) and (parts := search(c))}:
        return _by_split(by_folder, files, reading)
    elif files:
        return _one_corpus(files, reading)
    elif locales := [child.name for child in inner if is_locale(child.name)]:
        chosen = sorted(choose_languages(locales, reading.settings.language, path))
        return [replace(part, language=name) for name in chosen for part in search(path / name)]
    homes = {home for layout in layouts for home in layout.homes}
    ways = [child for child in inner if child.name in homes or len(inner) == 1]
    if not inner and len(archives := [*filter(is_archive, children)]) == 1:
        ways = [unpack(archives[0])]
    return next((parts for child in ways if (parts := search(child))), [])


def _by_split(named: dict[Path, list[Part]], files: list[Part], reading: Reading) -> list[Part]:
    """Where there is a train.csv, a train_small.csv beside it is a variant, and is not added."""
    splits = name_splits(path.name for path in named)
    plain = {splits[path.name] for path in named if is_plain(path)}
    used = [path for path in named if is_plain(path) or splits[path.name] not in plain]
    _note_unused([*named, *(part.path for part in files)], used, reading)
    return [replace(part, split=splits[path.name]) for path in used for part in named[path]]


def _one_corpus(files: list[Part], reading: Reading) -> list[Part]:
    first = min((part.layout for part in files), key=_LISTED.index)
    parts = [part for part in files if first in GENERAL or part.layout is first]
    parts = [part for part in parts if part.path.stem in ("manifest", "metadata")] or parts
    if len(parts) > 1 and not all(part.layout.sharded for part in parts):
        names = some([part.path.name for part in parts])
        raise GmagenError(f"{parts[0].path.parent} holds {names}. Name the one to read.")
    _note_unused([part.path for part in files], [part.path for part in parts], reading)
    return parts


def _note_unused(found: list[Path], used: list[Path], reading: Reading) -> None:
    if unused := sorted({*found} - {*used}):
        reading.notes.append(f"Not read from {unused[0].parent}: {some([p.name for p in unused])}.")
