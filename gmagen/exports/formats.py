"""Every export format, and the steps that they share."""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gmagen import ui
from gmagen.errors import GmagenError, raise_problems
from gmagen.exports import lists, shards, targets
from gmagen.exports.clips import DEV, REAL, STAGE_1, ExportClip, Splits
from gmagen.files import write_jsonl
from gmagen.records import Label

SHARD_CLIPS = 1000


@dataclass(frozen=True)
class Format:
    files: str  # where a split is, with {} for its name
    write_list: Callable[[Path, str, list[ExportClip], str], None] | None = None
    write_shard: Callable[[Path, list[ExportClip]], None] | None = None
    target: targets.Target | None = None
    for_datasets: bool = False  # Its card joins the splits of the first stage, instead of a list.


_speechbrain = partial(Format, "{}.csv")
FORMATS = {
    "nemo": Format("{}.json", lists.write_nemo, target=targets.nemo),
    "speechbrain slurp": _speechbrain(
        partial(lists.write_speechbrain, speakers=False), target=targets.slurp
    ),
    "speechbrain timers": _speechbrain(lists.write_speechbrain, target=targets.timers),
    "speechbrain fsc": _speechbrain(lists.write_speechbrain, target=targets.fsc),
    "kaldi": Format("{}/", lists.write_kaldi, target=targets.kaldi),
    "lhotse": Format("*_{}.jsonl", lists.write_lhotse),
    "audiofolder": Format("{}/**", lists.write_audiofolder, for_datasets=True),
    "parquet": Format("{}/*.parquet", write_shard=shards.write_parquet, for_datasets=True),
    "webdataset": Format("{}/*.tar", write_shard=shards.write_webdataset, for_datasets=True),
    "csv": Format("{}.csv", lists.write_table),
}


def check_home(name: str, home: str) -> None:
    """Some lists hold absolute paths, so the folder's own name has to fit in them."""
    if name == "kaldi" and "\n" in home:
        raise GmagenError("wav.scp cannot hold a path with a line break. Choose another --out.")
    if name.startswith("speechbrain") and targets.VARIABLE.search(home):
        raise GmagenError(
            f"SpeechBrain would take the $ in {home} for a variable. Choose another --out."
        )


def set_targets(name: str, clips: list[ExportClip], types: Sequence[str]) -> None:
    """Write each label as the format's string, or refuse all those that it cannot hold."""
    target = FORMATS[name].target
    if not target:
        return
    refused: dict[str, list[Label]] = {}
    for clip in clips:
        try:
            clip.target = target(clip.label, types)
        except GmagenError as error:
            refused.setdefault(str(error), []).append(clip.label)
    problems = [
        f"{reason}: {len(labels)} clip(s), such as {str(labels[0])!r}"
        for reason, labels in refused.items()
    ]
    written: dict[str, str] = {}
    for intent in sorted({clip.label.intent for clip in clips if clip.target}):
        other = written.setdefault(target(Label(intent), types), intent)
        if other != intent:
            problems.append(f"the intents {other!r} and {intent!r} would become one")
    raise_problems(f"{name} cannot hold every label, so choose another format", problems)


def write_splits(name: str, splits: Splits, folder: Path, home: str) -> None:
    """`home` is the absolute path that `folder` will have once it is finished."""
    layout = FORMATS[name]
    origins = (
        {"id": clip.id, "original_id": clip.original_id, "sources": clip.sources}
        for clips in splits.values()
        for clip in clips
    )
    write_jsonl(folder / "origins.jsonl", origins)
    with ui.progress("Exporting", sum(map(len, splits.values()))) as advance:
        for split, clips in splits.items():
            (folder / split).mkdir()
            if layout.write_shard:
                # Shards are read in order, and a corpus is often sorted by intent or speaker.
                clips = random.Random(0).sample(clips, len(clips))
            else:
                (folder / split / "audio").mkdir()
            for number, first in enumerate(range(0, len(clips), SHARD_CLIPS)):
                shard = clips[first : first + SHARD_CLIPS]
                if layout.write_shard:
                    layout.write_shard(folder / split / f"{number:05d}", shard)
                else:
                    for clip in shard:
                        shutil.copyfile(clip.wav, f"{folder}/{lists.audio_path(clip)}")
                advance(len(shard))
    if layout.write_list:
        if REAL in splits and not layout.for_datasets:
            mixed = [clip for split, clips in splits.items() if split != DEV for clip in clips]
            splits = splits | {STAGE_1: mixed}
        for split, clips in splits.items():
            layout.write_list(folder, split, clips, home)
