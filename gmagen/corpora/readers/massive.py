"""Speech-MASSIVE: slots are marked inside the sentence, as [type : value]."""

import re
from pathlib import Path

from gmagen.corpora.manifest import Row, slot_rows, text_field
from gmagen.corpora.readers.columns import read_table, require
from gmagen.corpora.source import Layout, Reading
from gmagen.corpora.tables import has_columns, open_table
from gmagen.errors import GmagenError
from gmagen.records import Utterance

_COLUMNS = ("intent_str", "annot_utt")
_SLOT = re.compile(r"\[([^\[\]:]+): ?([^\[\]]*)\]")


def parse_marked(marked: str) -> Row:
    text = _SLOT.sub(r"\2", marked)
    if "[" in text or "]" in text:
        raise GmagenError(f"{marked!r:.60} has a bracket that is not part of [type : value]")
    return {"slots": slot_rows(_SLOT.findall(marked)), "text": text}


def _describe(row: Row) -> Row:
    fields = parse_marked(text_field(row, "annot_utt")) | {"intent": row["intent_str"]}
    # A sentence has the same id in every language.
    if row.get("id") and row.get("locale"):
        fields["id"] = f"{row['locale']}-{row['id']}"
    return fields


def _read(path: Path, reading: Reading) -> list[Utterance]:
    return read_table(require(open_table(path, reading), *_COLUMNS), reading, _describe)


LAYOUT = Layout("speech-massive", lambda path: has_columns(path, *_COLUMNS), _read, sharded=True)
