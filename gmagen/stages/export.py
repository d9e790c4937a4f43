"""`gmagen export`: the filtered clips, and the real ones if asked, in a trainer's format."""

import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gmagen import audio, store, ui
from gmagen.corpora.checks import audio_digest
from gmagen.errors import GmagenError, raise_problems
from gmagen.exports import formats
from gmagen.exports.card import write_card
from gmagen.exports.clips import (
    DEV,
    EXTRA,
    REAL,
    SYNTHETIC,
    ExportClip,
    Splits,
    slot_ranks,
    speaker_codes,
)
from gmagen.files import read_jsonl, stream_jsonl
from gmagen.records import Label
from gmagen.stages.data import require_tokens
from gmagen.store import FILTERED, STAGES, T2A, TOKENS, Run

Row = dict[str, Any]

_SPLIT_NAMES = {"extra": EXTRA, "train": REAL, "dev": DEV}
_SAMPLE_BYTES = 2


def export(run: Run, name: str, out: Path, with_real: bool) -> None:
    started, out = time.monotonic(), out.expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise GmagenError(f"{out} is not an empty folder. Choose another --out, or remove it.")
    formats.check_home(name, str(out))
    require_tokens(run)
    made = run.require(FILTERED)["clips"]
    corpus = read_jsonl(run.path(TOKENS) / "clips.jsonl")
    ranks = slot_ranks([Label.from_json(row) for row in corpus if row["split"] == "train"])
    codes = speaker_codes(row["speaker"] for row in corpus)
    synthetic = list(_synthetic_clips(run, corpus, codes, ranks))
    if not synthetic:
        raise GmagenError(f"No clip passed the filter. See {run.path(FILTERED)}/rejected.jsonl.")
    recorded = list(_recorded_clips(run, corpus, codes)) if with_real else []
    clips = synthetic + recorded
    types = sorted({slot["type"] for row in corpus for slot in row["slots"]})
    formats.set_targets(name, clips, sorted(types, key=lambda kind: ranks.get(kind, len(ranks))))
    _check_synthetic(synthetic)
    splits: Splits = {}
    for clip in clips:
        splits.setdefault(clip.split, []).append(clip)

    ui.announce(f"Exporting {len(clips)} clips", _SAMPLE_BYTES * sum(c.samples for c in clips))
    out.mkdir(parents=True, exist_ok=True)
    # Nothing takes its real name until everything is written, so no trainer gets half an export.
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=out) as scratch:
        if recorded:
            _decode(recorded, corpus, Path(scratch))
        folder = Path(scratch) / "export"
        formats.write_splits(name, splits, folder, str(out))
        write_card(folder, name, splits, {s.folder: run.made_from(s) for s in STAGES}, made)
        for path in list(folder.iterdir()):
            path.rename(out / path.name)
    ui.summary(
        f"Exported as {name}",
        {
            **{split: f"{len(own)} clips" for split, own in splits.items()},
            "Time": ui.duration(time.monotonic() - started),
            "Data card": out / "README.md",
        },
    )


def _synthetic_clips(
    run: Run, corpus: list[Row], codes: dict[str | None, str], ranks: dict[str, int]
) -> Iterator[ExportClip]:
    # Dev clips may reuse the ids of training clips, and are never a source.
    speakers = {row["id"]: row["speaker"] for row in corpus if row["split"] != "dev"}
    if "copied" in run.made_from(T2A):
        speakers = {}  # Its sources may be another run's clips, even if their ids are the same.
    # The key keeps ids apart when the exports of several runs are pooled.
    folder, key = str(run.path(FILTERED)), run.key(store.SYNTHETIC)[:6]
    shared = cache(lambda value: value)  # One copy of each slot and id, to save memory.
    for row in stream_jsonl(run.path(FILTERED) / "manifest.jsonl"):
        # A decoder should not meet one order of slots in real labels and another in these.
        row["slots"].sort(key=lambda slot: ranks.get(slot["type"], len(ranks)))
        speaker, label = speakers.get(row["sources"][0]), Label.from_json(row)
        yield ExportClip(
            id=f"{codes[speaker]}-syn-{key}-{row['index']:08d}",
            split=SYNTHETIC,
            label=Label(shared(label.intent), tuple(map(shared, label.slots))),
            speaker=speaker,
            samples=round(row["duration"] * audio.RATE_HZ),
            original_id=row["id"],
            folder=shared(f"{folder}/{row['audio']}".rpartition("/")[0]),
            sources=tuple(map(shared, row["sources"])),
        )


def _recorded_clips(
    run: Run, corpus: list[Row], codes: dict[str | None, str]
) -> Iterator[ExportClip]:
    key = run.key(TOKENS)[:6]
    for number, row in enumerate(corpus):
        yield ExportClip(
            id=f"{codes[row['speaker']]}-rec-{key}-{number:08d}",
            split=_SPLIT_NAMES[row["split"]],
            label=Label.from_json(row),
            speaker=row["speaker"],
            samples=round(row["seconds"] * audio.RATE_HZ),  # too few, until it is decoded
            original_id=row["id"],
        )


def _check_synthetic(clips: list[ExportClip]) -> None:
    """A file's size shows that it is whole, without the cost of reading it."""
    header_bytes = len(audio.wav_bytes(np.zeros(0)))
    problems = []
    for clip in clips:
        path = Path(clip.wav)
        try:
            if path.stat().st_size != header_bytes + _SAMPLE_BYTES * clip.samples:
                problems.append(f"{path.resolve()} has changed, so delete it")
        except FileNotFoundError:
            problems.append(f"{path.resolve()} is missing")
    raise_problems("Some clips need `gmagen synthesize` and `gmagen filter` again", problems)


def _decode(clips: list[ExportClip], corpus: list[Row], folder: Path) -> None:
    """Make WAVs of the recordings. One that changed could now be a dev or test clip."""
    problems = []
    for clip, row in zip(ui.track(clips, "Decoding real clips"), corpus, strict=True):
        try:
            samples = audio.read(Path(row["audio"]))
        except GmagenError as error:
            problems.append(str(error))
            continue
        if audio_digest(samples) != row["audio_digest"]:
            problems.append(f"{row['audio']} changed after it was tokenized")
        clip.folder, clip.samples = str(folder), len(samples)
        Path(clip.wav).write_bytes(audio.wav_bytes(samples))
    raise_problems(f"Found {len(problems)} problem(s) in the real clips", problems)
