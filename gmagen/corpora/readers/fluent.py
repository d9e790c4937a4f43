"""Fluent Speech Commands: the action is the intent, and the object and location are slots."""

from pathlib import Path

from gmagen.corpora.manifest import Row, slot_rows
from gmagen.corpora.readers.columns import read_table, require
from gmagen.corpora.source import Layout, Reading
from gmagen.corpora.tables import has_columns, open_table
from gmagen.records import Utterance

_SLOTS = ("object", "location")


def _describe(row: Row) -> Row:
    slots = slot_rows((kind, row[kind]) for kind in _SLOTS if row[kind] != "none")
    return {"intent": row["action"], "slots": slots}


def _read(path: Path, reading: Reading) -> list[Utterance]:
    return read_table(require(open_table(path, reading), "action", *_SLOTS), reading, _describe)


LAYOUT = Layout(
    "fsc",
    lambda path: has_columns(path, "path", "action", *_SLOTS) and not has_columns(path, "intent"),
    _read,
    homes=("data",),
)
