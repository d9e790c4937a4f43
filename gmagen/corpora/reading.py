"""Read a corpus in any layout."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from gmagen.config import CorpusSettings
from gmagen.corpora.layouts import GENERAL, Part, find_parts
from gmagen.corpora.source import Reading
from gmagen.corpora.splits import (
    SYNTHETIC,
    Role,
    choose_languages,
    choose_splits,
    name_splits,
    split_in,
)
from gmagen.corpora.tables import DELIMITED
from gmagen.records import Utterance

DEFAULTS = CorpusSettings()


def read_corpus(
    path: Path, problems: list[str], settings: CorpusSettings = DEFAULTS, role: Role | None = None
) -> list[Utterance]:
    """Every clip, or those of the splits that suit a role. No audio is checked.

    Bad rows are added to `problems`. A file that cannot be read at all raises GmagenError.
    """
    return read_split(path, replace(Reading.of(settings, role), problems=problems), role)


def read_split(path: Path, reading: Reading, role: Role | None) -> list[Utterance]:
    return read_parts(path, parts_for(path, reading, role), reading, role)


def parts_for(path: Path, reading: Reading, role: Role | None) -> list[Part]:
    """The files to read. Those of other splits are left alone, so they can hold no job up."""
    parts = find_parts(path, reading)
    chosen = choose_splits({part.split for part in parts if part.split}, role, path)
    unused = [part.path for part in parts if part.split == SYNTHETIC and SYNTHETIC not in chosen]
    if unused and role == "data":
        reading.notes.append(f"{unused[0]} is taken as not real, so only --extra would use it.")
    return [part for part in parts if part.split is None or part.split in chosen]


def read_parts(
    path: Path, parts: list[Part], reading: Reading, role: Role | None
) -> list[Utterance]:
    # Ids are made split by split, so that they do not depend on which splits are read.
    readings = {part.split: replace(reading, names=Counter()) for part in parts}
    found = [u for part in parts for u in _read_part(part, readings[part.split])]
    utterances = _in_splits(path, found, reading, role)
    return _with_unique_ids(_in_language(path, utterances, reading), reading.problems)


def _read_part(part: Part, reading: Reading) -> list[Utterance]:
    settings = reading.settings
    found = part.layout.read(part.path, reading)
    is_fixed = part.path.suffix in (*DELIMITED, ".parquet") and part.layout not in GENERAL
    if is_fixed and (settings.intent_column or settings.slot_columns):
        reading.notes.append(
            f"The {part.layout.name} format has its own label columns. To name others, pass "
            "--format csv or --format parquet."
        )
    # A column of splits outranks a file's name: Hugging Face calls any undivided set "train".
    names = {u.split for u in found if u.split}
    is_split = settings.split_column or any(map(split_in, names))
    by_row = is_split and len(names) > (1 if part.split else 0)
    if not part.language and not part.split and (by_row or not names):
        return found
    return [
        replace(u, split=u.split if by_row else part.split, language=part.language or u.language)
        for u in found
    ]


def _in_splits(
    path: Path, utterances: list[Utterance], reading: Reading, role: Role | None
) -> list[Utterance]:
    counts = Counter(u.split for u in utterances if u.split)
    if not counts:
        return utterances
    reading.problems += [
        f"{u.place}: names no split, as other rows do" for u in utterances if not u.split
    ]
    ours = name_splits(counts)
    chosen = choose_splits({*ours.values()}, role, path)
    if others := [
        f"{count} in {name}" for name, count in counts.items() if ours[name] not in chosen
    ]:
        reading.notes.append(f"Clips of other splits in {path}: {', '.join(others)}.")
    return [
        replace(u, split=ours[u.split]) for u in utterances if u.split and ours[u.split] in chosen
    ]


def _in_language(path: Path, utterances: list[Utterance], reading: Reading) -> list[Utterance]:
    found = {u.language for u in utterances if u.language}
    chosen = choose_languages(found, reading.settings.language, path)
    if len(chosen) > 1 and not reading.settings.language:
        reading.notes.append(f"{path} mixes {len(chosen)} languages. `corpus.language` picks one.")
    return [u for u in utterances if u.language is None or u.language in chosen]


def _with_unique_ids(utterances: list[Utterance], problems: list[str]) -> list[Utterance]:
    first: dict[tuple[str | None, str], Utterance] = {}
    for u in utterances:
        if (earlier := first.setdefault((u.split, u.id), u)) is not u:
            problems.append(f"{u.place}: id {u.id!r} is already used at {earlier.place}")
    return list(first.values())
