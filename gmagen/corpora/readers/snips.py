"""Snips: labelled sentences in one file, and recordings in another, joined by their text."""

from pathlib import Path
from typing import Any

from gmagen.corpora.manifest import (
    Row,
    below,
    parse_each,
    path_field,
    read_document,
    slot_rows,
    text_field,
    utterance_of,
)
from gmagen.corpora.source import Layout, Reading, expecting
from gmagen.errors import GmagenError
from gmagen.records import Utterance

_RECORDINGS = "speech_corpus/metadata.json"


def _labels(path: Path) -> dict[str, list[Row]]:
    """The labels that each sentence is given."""
    labels: dict[str, list[Row]] = {}
    with expecting(f"a Snips dataset in {path}"):
        for intent, examples in read_document(path)["intents"].items():
            for chunks in (example["data"] for example in examples["utterances"]):
                slots = slot_rows((c["slot_name"], c["text"]) for c in chunks if "slot_name" in c)
                text = text_field({"text": "".join(chunk["text"] for chunk in chunks)}, "text")
                labels.setdefault(text, []).append({"intent": intent, "slots": slots})
    return labels


def _read(path: Path, reading: Reading) -> list[Utterance]:
    labels, listing = _labels(path), path.parent / _RECORDINGS

    def parse(recording: Any, place: str) -> Utterance:
        with expecting("a Snips recording"):
            name, text = path_field(recording, "filename"), text_field(recording, "text")
            speaker = (recording.get("worker") or {}).get("id")
        if text not in labels:
            raise GmagenError(f"{text!r} is not a sentence in {path.name}")
        if len({label["intent"] for label in labels[text]}) > 1:
            raise GmagenError(f"{text!r} has more than one intent in {path.name}")
        fields = labels[text][0] | {"id": reading.id_for(name), "speaker": speaker, "text": text}
        return utterance_of(fields, below(listing.with_name("audio"), name), place)

    rows = ((f"{listing}:{key}", row) for key, row in read_document(listing).items())
    return parse_each(rows, parse, reading.problems)


LAYOUT = Layout(
    "snips",
    lambda path: path.name == "dataset.json" and (path.parent / _RECORDINGS).exists(),
    _read,
)
