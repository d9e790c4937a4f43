"""Picovoice's speech-to-intent benchmark: one JSON object, from file name to label."""

import re
from pathlib import Path
from typing import Any

from gmagen.corpora.manifest import parse_each, path_field, read_document, utterance_of
from gmagen.corpora.readers.columns import listed_slots
from gmagen.corpora.source import AudioFinder, Layout, Reading, above, expecting
from gmagen.files import open_text
from gmagen.records import Utterance

_START = re.compile(r'\s*\{\s*"[^"]+\.\w+\s*"\s*:\s*\{')


def _matches(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    with open_text(path) as file:
        return bool(_START.match(file.read(4096)))


def _read(path: Path, reading: Reading) -> list[Utterance]:
    folder = path.parent
    inner = ("", "speech/clean", "data/speech/clean", "audio")
    find = AudioFinder(above(path, 1) / "speech/clean", *(folder / x for x in inner))

    def parse(entry: tuple[str, Any], place: str) -> Utterance:
        name = path_field({"file": entry[0]}, "file")
        with expecting("an intent with its slots"):
            fields = {
                "intent": entry[1].get("intent"),
                "slots": listed_slots(entry[1].get("slots")),
            }
        return utterance_of(fields | {"id": reading.id_for(name)}, find(name), place)

    rows = ((f"{path}:{n}", entry) for n, entry in enumerate(read_document(path).items(), 1))
    return parse_each(rows, parse, reading.problems)


LAYOUT = Layout("picovoice", _matches, _read, homes=("data", "label"))
