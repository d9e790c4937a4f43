"""SLURP: a row for each sentence, with all of its recordings."""

from pathlib import Path

from gmagen.corpora.manifest import (
    Row,
    path_field,
    read_document,
    read_rows,
    text_field,
    utterance_of,
)
from gmagen.corpora.source import AudioFinder, Layout, Reading, above, expecting
from gmagen.corpora.splits import SYNTHETIC, split_in
from gmagen.corpora.tables import has_columns
from gmagen.records import Label, Slot, Utterance


def label_of(row: Row) -> Label:
    """Of an annotation or a prediction. A row's own `intent` is sometimes wrong."""
    with expecting("a SLURP row"):
        slots = tuple(Slot(e["type"].strip(), _filler(e, row)) for e in row["entities"])
    # An export gives an intent with no underscore an empty action.
    parts = ["scenario"] if row.get("action") == "" else ["scenario", "action"]
    return Label("_".join(text_field(row, part) for part in parts), slots)


def files_of(row: Row) -> list[str]:
    with expecting("a SLURP row"):
        return [path_field(recording, "file") for recording in row["recordings"]]


def _filler(entity: Row, row: Row) -> str:
    """As SLURP's scorer has it: gold is lower-cased, and a prediction is taken as it is."""
    if "tokens" in row and "span" in entity:
        return " ".join(row["tokens"][int(index)]["surface"].lower() for index in entity["span"])
    if not isinstance(entity["filler"], str):
        raise TypeError("a filler must be text")
    return entity["filler"]


def _speakers(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    with expecting(f"SLURP's metadata in {path}"):
        return {
            file: recording.get("usrid")
            for sentence in read_document(path).values()
            for file, recording in sentence["recordings"].items()
        }


def _read(path: Path, reading: Reading) -> list[Utterance]:
    kinds = ["slurp_real", "slurp_synth"][:: -1 if split_in(path.stem) == SYNTHETIC else 1]
    bases = [above(path, levels) / inner for levels in (2, 0, 1) for inner in ("audio", "")]
    find = AudioFinder(*(base / kind for kind in (*kinds, "") for base in bases))
    speakers = _speakers(path.with_name("metadata.json"))

    def parse(row: Row, place: str) -> list[Utterance]:
        fields = label_of(row).to_json() | {"text": row.get("sentence")}
        return [
            utterance_of(
                fields | {"id": reading.id_for(f), "speaker": speakers.get(f)}, find(f), place
            )
            for f in files_of(row)
        ]

    return [u for recordings in read_rows(path, parse, reading.problems) for u in recordings]


LAYOUT = Layout(
    "slurp",
    lambda path: has_columns(path, "scenario", "recordings"),
    _read,
    homes=("dataset", "slurp"),
    split_by="sentence",
)
