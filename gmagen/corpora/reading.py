"""Read a corpus in any layout."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from gmagen.config import CorpusSettings
from gmagen.corpora.layouts import Part, find_parts
from gmagen.corpora.source import Reading
from gmagen.corpora.splits import SYNTHETIC, Role, choose_languages, choose_splits, name_splits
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
    """The files of other splits are never opened again."""
    parts = find_parts(path, reading)
    chosen = choose_splits({part.split for part in parts if part.split}, role, path)
    if (
        role == "data"
        and (unused := [p.path for p in parts if p.split == SYNTHETIC])
        and SYNTHETIC not in chosen
    ):
        reading.notes.append(f"{unused[0]} is taken as not real, so only --extra would use it.")
    return [part for part in parts if part.split is None or part.split in chosen]


def read_parts(
    path: Path, parts: list[Part], reading: Reading, role: Role | None
) -> list[Utterance]:
    # Ids are made split by split, so that they do not depend on which splits are read.
    readings = {part.split: replace(reading, names=Counter()) for part in parts}
    utterances = []
    for part in parts:
        found = part.layout.read(part.path, readings[part.split])
        if part.split or part.language:
            found = [
                replace(u, split=part.split or u.split, language=part.language or u.language)
                for u in found
            ]
        utterances += found
    if not any(part.split for part in parts):
        utterances = _in_splits(path, utterances, reading, role)
    return _with_unique_ids(_in_language(path, utterances, reading), reading.problems)


def _in_splits(
    path: Path, utterances: list[Utterance], reading: Reading, role: Role | None
) -> list[Utterance]:
    """For rows that each name their split."""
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
