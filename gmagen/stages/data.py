"""The user's data: checked and split before any model loads, and watched for later changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gmagen.config import Settings
from gmagen.corpora.checks import (
    Checked,
    check_clips,
    check_recordings,
    raise_bad_data,
    settle,
    shared_audio,
)
from gmagen.corpora.holdout import hold_out
from gmagen.corpora.reading import read_split
from gmagen.corpora.source import Reading
from gmagen.corpora.splits import Role
from gmagen.files import derive_seed, digest, read_jsonl, write_jsonl
from gmagen.records import Utterance
from gmagen.store import TOKENS, Run

_INPUTS: tuple[Role, ...] = ("data", "dev", "extra")


@dataclass(frozen=True)
class Data:
    splits: dict[str, list[Checked]]
    voices: list[Path]
    digests: dict[str, str]


def _rows_digest(utterances: list[Utterance]) -> str:
    return digest(
        [
            [u.id, u.audio.name, u.label.to_json(), u.speaker, *filter(None, [u.split])]
            for u in utterances
        ]
    )


def _has_own_dev(rows: list[Utterance]) -> bool:
    return len({u.split for u in rows}) > 1


def _read(settings: Settings, role: Role, reading: Reading) -> list[Utterance]:
    path = getattr(settings, role)
    rows = read_split(Path(path), reading, role) if path else []
    if role == "data" and settings.dev and _has_own_dev(rows):
        return [u for u in rows if u.split != "dev"]  # --dev replaces the corpus's own.
    return rows


def check_data(settings: Settings) -> Data:
    readings = {role: Reading.of(settings.corpus, role) for role in _INPUTS}
    rows = {role: _read(settings, role, reading) for role, reading in readings.items()}
    found = {role: check_clips(rows[role], reading.problems) for role, reading in readings.items()}
    train, dev, extra = found.values()
    if _has_own_dev(rows["data"]):
        dev = [clip for clip in train if clip.utterance.split == "dev"]
        train = [clip for clip in train if clip.utterance.split != "dev"]

    taught = {clip.audio_digest: clip.utterance.place for clip in train + extra}
    readings["dev" if settings.dev else "data"].problems += shared_audio(dev, taught)
    dev = [clip for clip in dev if clip.audio_digest not in taught]
    real_ids = {clip.utterance.id: clip.utterance.place for clip in train}
    problems = [
        f"{u.place}: id {u.id!r} is already used at {real_ids[u.id]}"
        for u in (clip.utterance for clip in extra)
        if u.id in real_ids
    ]
    for role, clips in zip(_INPUTS, (train, dev, extra), strict=True):
        if path := getattr(settings, role):
            settle(Path(path), clips, readings[role], problems)
    voices = {}
    if settings.voices:
        voices = check_recordings(Path(settings.voices), problems, settings.corpus.skip_bad)
    raise_bad_data(problems)

    if not dev:
        seed = derive_seed(settings.seed, "dev")
        train, dev = hold_out(train, settings.tokenizer.dev_share, seed)
    digests: dict[str, str] = {role: _rows_digest(rows[role]) for role in _INPUTS}
    digests["audio"] = digest([clip.audio_digest for clips in found.values() for clip in clips])
    digests["voices"] = digest(list(voices.values()))
    return Data({"train": train, "dev": dev, "extra": extra}, list(voices), digests)


def source_rows(settings: Settings) -> dict[str, Utterance]:
    """The rows that may be trained on, by id, with the columns that the run does not keep."""
    roles: tuple[Role, ...] = ("data", "extra")
    rows = (u for role in roles for u in _read(settings, role, Reading.of(settings.corpus, role)))
    return {u.id: u for u in sorted(rows, key=lambda u: u.split != "dev")}


def require_tokens(run: Run) -> dict[str, Any]:
    """The tokens' summary, unless a corpus has changed. One that is gone is no obstacle.

    Reading a corpus also puts back any of its clips that were cleared from the cache.
    """
    summary, settings = run.require(TOKENS), run.settings
    places: dict[tuple[str, str], Path] = {}
    for role in _INPUTS:
        path = getattr(settings, role)
        if path and Path(path).exists():
            reading = Reading.of(settings.corpus, role)
            rows = _read(settings, role, reading)
            is_broken = reading.problems and not settings.corpus.skip_bad
            if is_broken or _rows_digest(rows) != run.made_from(TOKENS)[role]:
                raise run.stale(TOKENS, f"{path} changed")
            places |= _places(rows, role, settings)
    _follow_audio(run.path(TOKENS) / "clips.jsonl", places)
    return summary


def _places(rows: list[Utterance], role: Role, settings: Settings) -> dict[tuple[str, str], Path]:
    """The audio of each row, by its id and every split of the run that it may be in."""
    if role != "data":
        return {(role, u.id): u.audio for u in rows}
    if _has_own_dev(rows):
        return {(str(u.split), u.id): u.audio for u in rows}
    splits = ["train"] if settings.dev else ["train", "dev"]
    return {(split, u.id): u.audio for u in rows for split in splits}


def _follow_audio(listing: Path, places: dict[tuple[str, str], Path]) -> None:
    """Point at where each clip is now, if its corpus has moved or was unpacked anew."""
    rows, has_moved = read_jsonl(listing), False
    for row in rows:
        place = places.get((row["split"], row["id"]))
        if place and str(place) != row["audio"] and not Path(row["audio"]).exists():
            row["audio"], has_moved = str(place), True
    if has_moved:
        write_jsonl(listing, rows)
