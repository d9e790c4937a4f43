"""Formats that list WAV files. Each writer lists some clips under a name."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gmagen.audio import RATE_HZ
from gmagen.errors import GmagenError
from gmagen.exports.clips import ExportClip
from gmagen.files import write_bytes, write_jsonl

# Apostrophes in front count too, so that taking one away always gives the cell back.
_FORMULA = re.compile(r"'*[=+\-@]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:Z+-]+)?")


def audio_path(clip: ExportClip) -> str:
    return f"{clip.split}/audio/{clip.id}.wav"


def write_nemo(folder: Path, name: str, clips: list[ExportClip], home: str) -> None:
    write_jsonl(
        folder / f"{name}.json",
        (
            {"audio_filepath": audio_path(clip), "duration": clip.duration, "text": clip.target}
            for clip in clips
        ),
    )


def write_speechbrain(
    folder: Path, name: str, clips: list[ExportClip], home: str, speakers: bool = True
) -> None:
    header = ["ID", "duration", "wav", "spk_id", "semantics", "transcript"]
    rows = (
        [c.id, str(c.duration), f"{home}/{audio_path(c)}", c.speaker_code, c.target, ""]
        for c in clips
    )
    table = itertools.chain([header], rows)
    _write_csv(folder / f"{name}.csv", table if speakers else (r[:3] + r[4:] for r in table))


def write_kaldi(folder: Path, name: str, clips: list[ExportClip], home: str) -> None:
    clips = sorted(clips, key=lambda clip: clip.id)
    by_speaker = itertools.groupby(clips, lambda clip: clip.speaker_code)
    tables = {
        "wav.scp": (f"{clip.id} {home}/{audio_path(clip)}" for clip in clips),
        "text": (f"{clip.id} {clip.target}" for clip in clips),
        "utt2spk": (f"{clip.id} {clip.speaker_code}" for clip in clips),
        "spk2utt": (" ".join([code, *(clip.id for clip in own)]) for code, own in by_speaker),
    }
    for table, lines in tables.items():
        write_bytes(folder / name / table, "".join(f"{line}\n" for line in lines).encode())


def write_lhotse(folder: Path, name: str, clips: list[ExportClip], home: str) -> None:
    recordings = (
        {
            "id": clip.id,
            "sources": [{"type": "file", "channels": [0], "source": f"{home}/{audio_path(clip)}"}],
            "sampling_rate": RATE_HZ,
            "num_samples": clip.samples,
            "duration": clip.duration,
        }
        for clip in clips
    )
    supervisions = (
        {
            "id": clip.id,
            "recording_id": clip.id,
            "start": 0.0,
            "duration": clip.duration,
            "channel": 0,
            "speaker": clip.speaker,
            "custom": clip.label.to_json(),
        }
        for clip in clips
    )
    write_jsonl(folder / f"recordings_{name}.jsonl", recordings)
    write_jsonl(folder / f"supervisions_{name}.jsonl", supervisions)


def write_audiofolder(folder: Path, name: str, clips: list[ExportClip], home: str) -> None:
    # The loader guesses each split's types and needs them to agree, so no `[]` and no null.
    intents, speakers = {c.label.intent for c in clips}, {c.speaker or "" for c in clips}
    for column, values in {"intent": intents, "speaker": speakers}.items():
        if all(map(_DATE.fullmatch, values)):
            raise GmagenError(
                f"Every {column} in {name} looks like a date, and audiofolder's loader would "
                "turn it into one. Choose parquet."
            )
    rows = (
        {
            "file_name": f"audio/{clip.id}.wav",
            **clip.fields(),
            "slots": _slots_text(clip),
            "speaker": clip.speaker or "",
        }
        for clip in clips
    )
    write_jsonl(folder / name / "metadata.jsonl", rows)


def write_table(folder: Path, name: str, clips: list[ExportClip], home: str) -> None:
    header = ["id", "audio", "intent", "speaker", "slots"]
    rows = (
        [c.id, audio_path(c), _as_text(c.label.intent), _as_text(c.speaker or ""), _slots_text(c)]
        for c in clips
    )
    _write_csv(folder / f"{name}.csv", itertools.chain([header], rows))


def _slots_text(clip: ExportClip) -> str:
    return json.dumps(clip.label.to_json()["slots"], ensure_ascii=False)


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
