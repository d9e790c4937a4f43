"""Open every file of a corpus before any model is loaded."""

from dataclasses import dataclass
from pathlib import Path

from gmagen import audio, ui
from gmagen.corpora.manifest import read_manifest
from gmagen.errors import GmagenError
from gmagen.files import digest
from gmagen.records import Clip, Utterance

_AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")


@dataclass(frozen=True)
class Checked:
    utterance: Utterance
    seconds: float
    audio_digest: str  # of the decoded samples, so a lossless copy in another format matches


def _measure(path: Path) -> tuple[float, str]:
    samples = audio.read(path)
    if audio.is_silent(samples):
        raise GmagenError(f"{path} is silent")
    return len(samples) / audio.RATE_HZ, digest(samples.tobytes())


def check_manifest(path: Path, problems: list[str]) -> list[Checked]:
    clips = []
    for utterance in ui.track(read_manifest(path, problems), "Checking files"):
        try:
            clips.append(Checked(utterance, *_measure(utterance.audio)))
        except GmagenError as error:
            problems.append(f"{utterance.place} ({utterance.id}): {error}")
    return clips


def check_recordings(folder: Path, problems: list[str]) -> dict[Path, str]:
    """The digest of each audio file below a folder."""
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _AUDIO_SUFFIXES and not path.name.startswith(".")
    )
    if not paths:
        problems.append(f"{folder}: not a folder with audio files ({' '.join(_AUDIO_SUFFIXES)})")
    return check_files(paths, problems)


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
