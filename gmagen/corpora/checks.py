"""Open every file of a corpus before any model is loaded."""

import re
from collections.abc import Callable, Sized
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gmagen import audio, ui
from gmagen.config import CorpusSettings
from gmagen.corpora.reading import DEFAULTS, read_split
from gmagen.corpora.source import Reading, audio_below
from gmagen.corpora.splits import Role
from gmagen.errors import GmagenError, raise_problems
from gmagen.files import digest
from gmagen.records import Clip, Utterance

_PLACE = re.compile(r"(.+?):(\d{1,12})[: ]")


@dataclass(frozen=True)
class Checked:
    utterance: Utterance
    seconds: float
    audio_digest: str  # of the decoded samples, so a lossless copy in another format matches


def audio_digest(samples: np.ndarray, hashed: Callable[[bytes], object] = digest) -> str:
    return str(hashed(samples.tobytes()))


def _measure(path: Path, hashed: Callable[[bytes], object] = digest) -> tuple[float, str]:
    samples = audio.read(path)
    if audio.is_silent(samples):
        raise GmagenError(f"{path} is silent")
    return len(samples) / audio.RATE_HZ, audio_digest(samples, hashed)


def check_manifest(
    path: Path, problems: list[str], settings: CorpusSettings = DEFAULTS, role: Role | None = None
) -> list[Checked]:
    """The good clips of a corpus in any layout, from the splits that suit a role."""
    reading = Reading.of(settings, role)
    clips = check_clips(read_split(path, reading, role), reading.problems)
    settle(path, clips, reading, problems)
    return clips


def check_clips(
    utterances: list[Utterance], problems: list[str], hashed: Callable[[bytes], object] = digest
) -> list[Checked]:
    clips = []
    for utterance in ui.track(utterances, "Checking files"):
        try:
            clips.append(Checked(utterance, *_measure(utterance.audio, hashed)))
        except GmagenError as error:
            problems.append(f"{utterance.place} ({utterance.id}): {error}")
    return clips


def by_row(problems: list[str]) -> list[str]:
    def position(problem: str) -> tuple[str, int]:
        found = _PLACE.match(problem)
        return (found[1], int(found[2])) if found else (problem, 0)

    return sorted(problems, key=position)


def settle(path: Path, clips: Sized, reading: Reading, problems: list[str]) -> None:
    """Tell the user what was found. Bad rows join `problems`, unless they are to be skipped."""
    for note in dict.fromkeys(reading.notes):
        ui.note(note)
    bad = by_row(reading.problems)
    if not reading.settings.skip_bad or not len(clips):
        problems += bad or ([] if len(clips) else [f"{path}: has no clips"])
    elif bad:
        ui.note("\n  ".join([f"Skipped {len(bad)} bad row(s) of {path}:", *bad]))


def raise_bad_data(problems: list[str]) -> None:
    summary = f"Found {len(problems)} problem(s) in the data. --skip-bad leaves out bad rows"
    raise_problems(summary, problems)


def check_recordings(folder: Path, problems: list[str], skip_bad: bool) -> dict[Path, str]:
    """The digest of each audio file below a folder."""
    reading = Reading(CorpusSettings(skip_bad=skip_bad))
    digests = check_files(sorted(audio_below(folder)), reading.problems)
    settle(folder, digests, reading, problems)
    return digests


def check_files(paths: list[Path], problems: list[str]) -> dict[Path, str]:
    digests = {}
    for path in paths:
        try:
            digests[path] = _measure(path)[1]
        except GmagenError as error:
            problems.append(str(error))
    return digests


def check_unchanged(clips: list[Clip], problems: list[str]) -> None:
    digests = check_files([clip.utterance.audio for clip in clips], problems)
    problems += [
        f"{clip.utterance.audio} changed after it was tokenized"
        for clip in clips
        if digests.get(clip.utterance.audio, clip.audio_digest) != clip.audio_digest
    ]


def shared_audio(clips: list[Checked], others: dict[str, str]) -> list[str]:
    """Name each clip whose audio is among `others`, which maps digests to their descriptions."""
    return [
        f"{clip.utterance.place} ({clip.utterance.id}): same audio as {others[clip.audio_digest]}"
        for clip in clips
        if clip.audio_digest in others
    ]
