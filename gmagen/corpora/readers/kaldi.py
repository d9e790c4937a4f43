"""A Kaldi data folder, with labels as ESPnet writes them or in a file of their own."""

import math
import re
from pathlib import Path

from gmagen import audio
from gmagen.corpora.cache import folder_for
from gmagen.corpora.manifest import (
    Row,
    exists,
    numbered_lines,
    parse_each,
    path_field,
    utterance_of,
)
from gmagen.corpora.source import AudioFinder, Layout, Reading, above
from gmagen.errors import GmagenError
from gmagen.files import write_bytes
from gmagen.records import Utterance

_SEPARATOR = re.compile(r"(?<!\S)SEP(?!\S)")
_FILLER = re.compile(r"(?<!\S)FILL(?!\S)")


def parse_text(text: str) -> Row:
    """From `intent SEP type FILL value SEP transcript`, or `intent_name transcript`."""
    intent, *segments = _SEPARATOR.split(text)
    if not segments:
        intent, *words = text.split() or [""]
        if words and "_" not in intent:
            raise GmagenError(
                "has words but no label. Write `intent SEP type FILL value SEP`, "
                "or list the intents in a file named utt2intent"
            )
        return {"intent": intent, "slots": [], "text": " ".join(words)}
    transcript = None if _FILLER.search(segments[-1]) else segments.pop()
    pairs = [_FILLER.split(segment) for segment in segments]
    if any(len(pair) != 2 for pair in pairs):
        raise GmagenError("a slot must be written as `SEP type FILL value`")
    slots = [{"type": kind, "value": value} for kind, value in pairs]
    return {"intent": intent, "slots": slots, "text": transcript}


def _keyed(path: Path, problems: list[str]) -> dict[str, tuple[str, str]]:
    """The place and the rest of each line, by its first word. Nothing if there is no such file."""
    lines: dict[str, tuple[str, str]] = {}
    for place, line in numbered_lines(path) if path.exists() else ():
        key, *rest = line.split(maxsplit=1)
        if lines.setdefault(key, (place, "".join(rest)))[0] != place:
            problems.append(f"{place}: id {key!r} is already used at {lines[key][0]}")
    return lines


def _segment(line: str) -> tuple[str, float, float]:
    try:
        recording, start, end = line.split()
        start_s, end_s = float(start), math.inf if float(end) == -1 else float(end)
    except ValueError as error:
        raise GmagenError("a segment must be `id recording start end`, in seconds") from error
    if not 0 <= start_s < end_s:
        raise GmagenError(f"a segment cannot run from {start} to {end} s")
    return recording, start_s, end_s


def _cut(recording: Path, start_s: float, end_s: float) -> Path:
    if not exists(recording):
        raise GmagenError(f"{recording} does not exist")
    clip = folder_for(recording) / f"{start_s}-{end_s}.wav"
    if not clip.exists():
        samples = audio.read(recording, start_s, end_s)
        # As Kaldi does, allow an end that was rounded up.
        if start_s + len(samples) / audio.RATE_HZ + 0.5 < end_s < math.inf:
            raise GmagenError(f"{recording} ends before {end_s:g} s")
        write_bytes(clip, audio.wav_bytes(samples, "FLOAT"))
    return clip


def _read(path: Path, reading: Reading) -> list[Utterance]:
    folder = path.parent
    recordings, segments, texts, speakers, intents = (
        _keyed(folder / name, reading.problems)
        for name in (path.name, "segments", "text", "utt2spk", "utt2intent")
    )
    if not texts and not intents:
        raise GmagenError(f"{folder} has no labels: it needs a file named text or utt2intent.")
    # Kaldi's paths start at the recipe, which is most often two folders up.
    find = AudioFinder(folder, *(above(path, levels) for levels in (1, 2, 3)), Path.cwd())

    def audio_of(key: str) -> Path:
        if segments and key not in segments:
            raise GmagenError(f"{key!r} is not in segments")
        name, start_s, end_s = _segment(segments[key][1]) if segments else (key, 0, 0)
        if name not in recordings:
            raise GmagenError(f"{name!r} is not in {path.name}")
        place, entry = recordings[name]
        if entry.endswith("|") and reading.with_audio:
            raise GmagenError(f"{place} is a shell command, which is never run. List a file there")
        file = find(path_field({"audio": entry}, "audio"))
        return _cut(file, start_s, end_s) if segments and reading.with_audio else file

    def parse(key: str, place: str) -> Utterance:
        if key not in labelled:
            raise GmagenError(f"{key!r} has no label in {'utt2intent' if intents else 'text'}")
        text = texts.get(key, ("", ""))[1]
        if intents and not _SEPARATOR.search(text):
            fields: Row = {"slots": [], "text": text}
        else:
            fields = parse_text(text)
        fields |= {"intent": intents[key][1]} if intents else {}
        speaker = speakers.get(key, ("", key))[1]  # A clip's own id stands for no speaker.
        fields |= {"id": key, "speaker": None if speaker == key else speaker}
        return utterance_of(fields, audio_of(key), place)

    labelled = intents or texts
    places = {
        key: place for key, (place, _) in (*(segments or recordings).items(), *labelled.items())
    }
    return parse_each(((place, key) for key, place in places.items()), parse, reading.problems)


LAYOUT = Layout("kaldi", lambda path: path.name == "wav.scp", _read, homes=("data",))
