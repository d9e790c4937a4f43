"""STOP: the top intent of each parse, and its direct slots with any nesting flattened."""

import re
from pathlib import Path

from gmagen.corpora.manifest import Row, is_blank, slot_rows
from gmagen.corpora.readers.columns import read_table, require
from gmagen.corpora.source import AudioFinder, Layout, Reading, above
from gmagen.corpora.tables import has_columns, open_table
from gmagen.errors import GmagenError
from gmagen.records import Utterance

_PARSE = "decoupled_normalized_seqlogical"
_TOKEN = re.compile(r"\[(IN|SL):([^\s\[\]]+)|(\])|([^\s\]]+)", re.IGNORECASE)


def parse_tree(text: str) -> Row:
    tokens = _TOKEN.findall(text)
    if not tokens or tokens[0][0].upper() != "IN":
        raise GmagenError("the parse does not start with an intent")
    slots: list[tuple[str, list[str]]] = []
    depth = 1
    for kind, name, closing, word in tokens[1:]:
        if depth == 0 or (depth == 1 and kind.upper() == "IN"):
            raise GmagenError("the parse has more than one top intent, or text after it")
        if kind and depth == 1:
            slots.append((name, []))
        if word and depth > 1:
            slots[-1][1].append(word)
        depth += bool(kind) - bool(closing)
    if depth:
        raise GmagenError("the parse lacks a closing bracket")
    return {"intent": tokens[0][1], "slots": slot_rows((n, " ".join(words)) for n, words in slots)}


def _describe(row: Row) -> Row:
    if is_blank(row[_PARSE]):
        raise GmagenError("the parse is empty")
    text = row.get("normalized_utterance") or row.get("utterance")
    return parse_tree(str(row[_PARSE])) | {"text": text}


def _read(path: Path, reading: Reading) -> list[Utterance]:
    finder = AudioFinder(above(path, 1), path.parent)

    def find(written: str) -> Path:
        # The manifests number some folders that the download does not.
        return finder(written, re.sub(r"(_eval|_test)_\d(?=/)", r"\1", written))

    return read_table(require(open_table(path, reading), _PARSE), reading, _describe, find)


LAYOUT = Layout("stop", lambda path: has_columns(path, _PARSE), _read, homes=("manifests",))
