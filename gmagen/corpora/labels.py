"""Gold labels and predictions to score."""

import os
from functools import partial
from pathlib import Path

from gmagen.config import CorpusSettings
from gmagen.corpora.layouts import NATIVE
from gmagen.corpora.manifest import Row, parse_label, path_field, read_rows, text_field
from gmagen.corpora.readers import slurp
from gmagen.corpora.reading import parts_for, read_parts
from gmagen.corpora.source import Reading
from gmagen.errors import GmagenError
from gmagen.records import Label

FIELDS = ("id", "file", "slurp_id", "audio")
KEYS = (*FIELDS, "path")  # the file that `audio` leads to, however it is written

Keyed = tuple[str, dict[str, list[str]], Label]  # place, the names it goes by under each key, label


def read_labels(path: Path, folder: Path, problems: list[str]) -> list[Keyed]:
    """JSON Lines in the native format or in SLURP's. Any audio paths start at `folder`."""
    return read_rows(path, partial(_parse, folder), problems)


def read_gold(path: Path, problems: list[str], settings: CorpusSettings) -> list[Keyed]:
    """The test split of a corpus in any layout."""
    if not path.suffix and not path.is_dir() and not settings.format:
        return read_labels(path, path.parent, problems)
    reading = Reading(settings, problems, strict=False, with_audio=False)
    parts = parts_for(path, reading, "test")
    if all(part.layout in (NATIVE, slurp.LAYOUT) for part in parts):
        return [row for part in parts for row in read_labels(part.path, part.path.parent, problems)]
    return [
        (u.place, {"id": [u.id], "path": [os.path.realpath(u.audio)]}, u.label)
        for u in read_parts(path, parts, reading, "test")
    ]


def _parse(folder: Path, row: Row, place: str) -> Keyed:
    names = {key: [text_field(row, key)] for key in FIELDS if key in row}
    if not names:
        raise GmagenError(f"needs one of {', '.join(FIELDS)}")
    if "audio" in names:
        names["path"] = [os.path.realpath(folder / path_field(row, "audio"))]
    if "scenario" not in row or "slots" in row:
        return place, names, parse_label(row)
    if "recordings" in row:
        names["file"] = slurp.files_of(row)
        names["id"] = [Path(name).stem for name in names["file"]]
    return place, names, slurp.label_of(row)
