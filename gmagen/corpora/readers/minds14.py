"""MINDS-14, as its makers' zip or as parquet. It has intents, but no slots, speakers or splits."""

from pathlib import Path

from gmagen.corpora.archives import unpack
from gmagen.corpora.manifest import Row, path_field, text_field
from gmagen.corpora.parquet import Embedded
from gmagen.corpora.readers.columns import read_table, require
from gmagen.corpora.source import AudioFinder, Layout, Reading, above, is_hidden
from gmagen.corpora.tables import has_columns, open_table
from gmagen.records import Utterance


def _is_text_zip(path: Path) -> bool:
    return path.name == "text.zip" and path.with_name("audio.zip").exists()


def _matches(path: Path) -> bool:
    return (
        _is_text_zip(path)
        or has_columns(path, "filepath", "text_asr")
        or has_columns(path, "intent_class", "english_transcription")
    )


def _read(path: Path, reading: Reading) -> list[Utterance]:
    if not _is_text_zip(path):
        return _read_table(path, reading, above(path, 1), path.parent)
    tables = sorted(p for p in unpack(path).rglob("*.csv") if not is_hidden(p.name))
    sound = unpack(path.with_name("audio.zip")) if reading.with_audio else path.parent
    return [u for table in tables for u in _read_table(table, reading, sound)]


def _read_table(path: Path, reading: Reading, *folders: Path) -> list[Utterance]:
    table = open_table(path, reading)
    intent = "intent_class" if "intent_class" in table.titles else "intent"

    def describe(row: Row) -> Row:
        fields = {"intent": text_field(row, intent).lower(), "slots": []}
        fields["text"] = row.get("text_asr") or row.get("transcription") or ""
        # File names repeat, so an id has the folder too: <language>~<INTENT>/<name>.
        key = "path" if row.get("path") else table.audio
        cell = row[key]
        written = cell.name if isinstance(cell, Embedded) else path_field(row, key)
        name = "/".join(written.split("/")[-2:])
        language = {"language": name.partition("~")[0]} if "~" in name else {}
        return fields | language | {"id": reading.id_for(name)}

    roots = [base / inner for base in folders for inner in ("audio", "audio/audio", "")]
    return read_table(require(table, intent), reading, describe, AudioFinder(*roots))


LAYOUT = Layout("minds14", _matches, _read, homes=("text", "MInDS-14"), sharded=True)
