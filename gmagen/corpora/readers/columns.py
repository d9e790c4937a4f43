"""Any table with a row for each clip: CSV, TSV, parquet, or an audiofolder's metadata."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gmagen.corpora.manifest import (
    OWN_FIELDS,
    Row,
    is_blank,
    parse_each,
    parse_json,
    path_field,
    slot_rows,
    utterance_of,
)
from gmagen.corpora.parquet import Embedded
from gmagen.corpora.readers.tags import tagged_slots, words_of
from gmagen.corpora.source import AudioFinder, Layout, Reading, above
from gmagen.corpora.splits import split_in
from gmagen.corpora.tables import AUDIO_COLUMNS, DELIMITED, Table, has_columns, key_of, open_table
from gmagen.errors import GmagenError
from gmagen.records import Utterance

# The usual names of each column, the likeliest first.
_USUAL = {
    "id": ("id", "utt_id", "utterance_id", "clip_id", "uid"),
    "intent": (
        "intent",
        "intent_name",
        "intent_label",
        "intent_class",
        "label",
        "class",
        "category",
    ),
    "speaker": ("speaker", "speaker_id", "speakerid", "spk", "spk_id", "client_id"),
    "text": ("text", "transcript", "transcription", "sentence", "utterance"),
    "split": ("split", "partition", "subset"),
    "language": ("locale", "lang", "lang_id"),
    "tokens": ("tokens", "words"),
    "tags": ("tags", "bio", "bio_tags", "iob", "iob_tags", "slot_tags", "slot_labels", "ner_tags"),
    "slots": ("slots", "entities"),
}
_NEVER_SLOTS = {
    *AUDIO_COLUMNS,
    *(key for keys in _USUAL.values() for key in keys),
    *("comment", "comments", "notes", "remark", "remarks", "annotator", "reviewed", "verified"),
    *("accent", "dialect", "gender", "sex", "speaker_age", "speaker_gender", "speaker_sex"),
    *("channels", "microphone", "num_samples", "sample_rate", "sampling_rate", "synthetic"),
    *("index", "created_at", "recorded_at", "timestamp"),
}
_UNNAMED = re.compile(r"(#\d+)?|unnamed:_\d+|_index_level_\d+_")
# Slots too, unless every row has a number there.
_MEASURES = ("age", "duration", "duration_ms", "duration_s", "length", "seconds")
_NUMBER = re.compile(r"\d[\d.,]*")
_STRETCH = ({"start", "end"}, {"start", "stop"}, {"offset", "duration"}, {"start_time", "end_time"})


def read_table(
    table: Table,
    reading: Reading,
    describe: Callable[[Row], Row],
    find: Callable[[str], Path] | None = None,
) -> list[Utterance]:
    """`describe` gives a row's intent and slots, and any other field that it knows better."""
    folder = table.path.parent
    find = find or AudioFinder(
        folder, *(folder / name for name in ("audio", "wavs", "clips")), above(table.path, 1)
    )
    keys = {r: _column(table, r, reading) for r in ("id", "speaker", "text", "split", "language")}

    def parse(row: Row, place: str) -> Utterance:
        fields = {role: row[key] for role, key in keys.items() if key} | describe(row)
        cell = row[table.audio]
        name = cell.name if isinstance(cell, Embedded) else path_field({"audio": cell}, "audio")
        if is_blank(fields.get("id")):
            fields["id"] = reading.id_for(name)
        return utterance_of(fields, cell.file if isinstance(cell, Embedded) else find(name), place)

    return parse_each(table.rows, parse, reading.problems)


def require(table: Table, *keys: str) -> Table:
    if missing := [key for key in keys if key not in table.titles]:
        raise GmagenError(f"{table.path} has no column {' or '.join(missing)}. {_listed(table)}")
    return table


def listed_slots(cell: Any) -> Any:
    """A list of types and values, or a mapping from one to the other. In text, as JSON."""
    if is_blank(cell):
        return []
    slots = parse_json(cell, "JSON in the slots column") if isinstance(cell, str) else cell
    if not isinstance(slots, dict):
        return slots
    kinds, values = slots.get("type"), slots.get("value")
    # Older Hugging Face sets turn a list of records into a record of lists.
    if isinstance(kinds, list) and isinstance(values, list) and len(kinds) == len(values):
        return slot_rows(zip(kinds, values, strict=True))
    return slot_rows(slots.items())


def _listed(table: Table) -> str:
    return f"Its columns are {', '.join(filter(None, table.titles.values()))}."


def _column(table: Table, role: str, reading: Reading) -> str | None:
    named = getattr(reading.settings, f"{role}_column", None)
    if named and reading.strict:
        require(table, key_of(named))
    slots = {*map(key_of, reading.settings.slot_columns or [])}
    usual = [key_of(named)] if named else []
    usual += [key for key in _USUAL[role] if key not in slots]
    key = next((key for key in usual if key in table.titles), None)
    if f"{key}#2" in table.titles:
        raise GmagenError(f"{table.path} has two columns named {key}. Remove or rename one.")
    return key


def _read(path: Path, reading: Reading) -> list[Utterance]:
    table = open_table(path, reading)
    rows = list(table.rows)
    table = replace(table, rows=rows)
    keys = {role: _column(table, role, reading) for role in _USUAL}
    intent, listed, tags = keys["intent"], keys["slots"], keys["tags"]
    if not intent:
        raise GmagenError(
            f"{path} has no intent column. {_listed(table)} "
            "Name it with `corpus.intent_column` in gmagen.yaml."
        )
    tokens = keys["tokens"] or keys["text"]
    if keys["tokens"] and not tags and "labels" in table.titles:
        tags = "labels"
    if listed and not tags and tokens and all(_is_tagged(row[listed]) for _, row in rows):
        listed, tags = None, listed
    if tags and not tokens:
        raise GmagenError(f"{path} has tags but no tokens. Name them with `corpus.tokens_column`.")
    types = _slot_columns(table, reading, {*keys.values()}, guess=not listed and not tags)
    others = [key for key in table.titles if key not in {*keys.values(), *types, *OWN_FIELDS}]
    others = [key for key in others if key != table.audio and not _UNNAMED.fullmatch(key)]

    def describe(row: Row) -> Row:
        fields = {"intent": row[intent], "slots": listed_slots(row[listed]) if listed else []}
        if tags and tokens and not listed:
            words = words_of(row[tokens])
            fields["slots"] = slot_rows(tagged_slots(words, words_of(row[tags])))
            fields |= {} if keys["text"] else {"text": " ".join(words)}
        if isinstance(fields["slots"], list):
            fields["slots"] += slot_rows((kind, row[key]) for key, kind in types.items())
        return fields | {key: row[key] for key in others}

    return read_table(table, reading, describe)


def _is_tagged(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else cell
    return isinstance(first, str) and bool(re.match(r"""(\[['"])?(O\b|[BISU]-)""", first))


def _slot_columns(
    table: Table, reading: Reading, taken: set[str | None], guess: bool
) -> dict[str, str]:
    """The slot type that each column holds, by its key."""
    named = {key_of(name): name for name in reading.settings.slot_columns or []}
    if reading.strict:
        require(table, *named)
    bare = {key: re.sub(r"#\d+$", "", key) for key in table.titles}
    if reading.settings.slot_columns == [] or named.keys() & bare.values():
        return {key: named[name] for key, name in bare.items() if name in named}

    def is_numeric(key: str) -> bool:
        return all(_NUMBER.fullmatch(str(row[key])) for _, row in table.rows)

    if stretch := next((s for s in _STRETCH if s <= {*bare} and all(map(is_numeric, s))), None):
        raise GmagenError(
            f"{table.path} has columns {' and '.join(sorted(stretch))}, but a table lists whole "
            "files. Use a Kaldi folder with segments, or name the slots in `corpus.slot_columns`."
        )
    if not guess:
        return {}
    spare = [k for k in bare if k not in taken and k != table.audio and not _UNNAMED.fullmatch(k)]
    types = {
        key: _type_of(table.titles[key])
        for key in spare
        if bare[key] not in _NEVER_SLOTS
        and not (key in _MEASURES and is_numeric(key))
        and not any(isinstance(row[key], list | dict | bool) for _, row in table.rows)
    }
    if spare:
        unused = ", ".join(table.titles[key] for key in spare if key not in types)
        reading.notes.append(
            f"Columns read as slots: {', '.join(dict.fromkeys(types.values())) or 'none'}. "
            + (f"Not used: {unused}. " if unused else "")
            + "`corpus.slot_columns` changes that."
        )
    return types


def _type_of(title: str) -> str:
    """ROOM and Room are a header's ways of writing room, but roomName is meant as it is."""
    return title.lower() if title.isupper() or title.istitle() or title[1:].islower() else title


def _read_audiofolder(path: Path, reading: Reading) -> list[Utterance]:
    """One metadata file may cover a folder for each split."""
    utterances = _read(path, reading)
    depth = len(path.parent.parts)
    tops = [u.audio.parts[depth:-1] for u in utterances]
    splits = [next(filter(split_in, top), None) for top in tops]
    if not all(splits) or any(u.split for u in utterances):
        return utterances
    return [replace(u, split=split) for u, split in zip(utterances, splits, strict=True)]


AUDIOFOLDER = Layout(
    "audiofolder",
    lambda path: path.stem == "metadata" and has_columns(path, "file_name"),
    _read_audiofolder,
    homes=("data",),
)
PARQUET = Layout(
    "parquet", lambda path: path.suffix.lower() == ".parquet", _read, homes=("data",), sharded=True
)
CSV = Layout("csv", lambda path: path.suffix.lower() in DELIMITED, _read, homes=("data",))
