"""Timers and Such: each label is a Python literal."""

from pathlib import Path

from gmagen.corpora.manifest import Row, slot_rows, text_field
from gmagen.corpora.readers.columns import read_table, require
from gmagen.corpora.readers.tags import parse_literal
from gmagen.corpora.source import Layout, Reading, expecting
from gmagen.corpora.tables import has_columns, open_table
from gmagen.records import Utterance


def _describe(row: Row) -> Row:
    meaning = parse_literal(text_field(row, "semantics"))
    with expecting("an intent with its slots"):
        pairs = (
            (kind, str(value) if isinstance(value, int | float) else value)
            for kind, value in meaning["slots"].items()
        )
        return {"intent": meaning["intent"], "slots": slot_rows(pairs)}


def _read(path: Path, reading: Reading) -> list[Utterance]:
    return read_table(require(open_table(path, reading), "semantics"), reading, _describe)


LAYOUT = Layout(
    "timers", lambda path: has_columns(path, "semantics") and not has_columns(path, "intent"), _read
)
