"""`gmagen report`: a page of whatever the run holds, saying what is missing or stale."""

import itertools
import math
import os
import time
from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import read_jsonl, stream_jsonl, write_bytes
from gmagen.quality.metrics import METRICS
from gmagen.report import page
from gmagen.report.clips import choose_clips
from gmagen.report.rows import Row
from gmagen.report.tallies import tally
from gmagen.stages.data import require_tokens
from gmagen.store import FILTERED, L2T, LISTENER, SYNTHETIC, T2A, TOKENS, Run, Stage, read_versioned

_TRAINED = {L2T: "Label-to-token LM", T2A: "Token-to-audio LM", LISTENER: "Filter's first member"}


def write_report(run: Run) -> None:
    started = time.monotonic()
    if not run.is_done(TOKENS):
        run.require(TOKENS)
    notices = _notices(run)  # First, as checking the tokens follows a corpus that has moved.
    real, made = read_jsonl(run.path(TOKENS) / "clips.jsonl"), _SyntheticRows(run)
    tallies = tally([row for row in real if row["split"] == "train"], made)
    content = {
        "name": run.folder.name,
        "notices": notices,
        "filtration": run.made_from(FILTERED).get("strategies.filtration", True),
        "curves": _curves(run),
        "evaluation": _evaluation(run, real, tallies["counts"]["kept"]),
        **tallies,
    }
    room, sources = page.room_left(content), _possible_sources(run, real)
    content |= choose_clips(made, sources, run.path(SYNTHETIC), run.settings.seed, room)
    path, html = run.folder / "report.html", page.render(content)
    write_bytes(path, html)
    for notice in content["notices"]:
        ui.note(notice)
    made_clips = sum(count for group, count in tallies["counts"].items() if group != "real")
    ui.summary(
        "Wrote the report",
        {
            "Clips": f"{len(content['browsed'])} of {made_clips} to hear, "
            f"{len(content['sample'])} to mark",
            "Time": ui.duration(time.monotonic() - started),
            "Page": f"{path} ({decimal(len(html))})",
        },
    )


def _summary(run: Run, stage: Stage) -> dict[str, Any]:
    return dict((run.record(stage) or {}).get("summary", {}))


class _SyntheticRows:
    """The filter's rows, and any that were made since. Their paths all hold from synthetic/.

    They are read anew for each pass, so that memory does not grow with the clips.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    def __iter__(self) -> Iterator[Row]:
        run, judged = self._run, 0
        if run.is_done(FILTERED):
            for name in ("manifest.jsonl", "rejected.jsonl"):
                for row in stream_jsonl(run.path(FILTERED) / name):
                    judged += 1
                    yield row
        if _summary(run, SYNTHETIC).get("clips", 0) > judged:
            every = stream_jsonl(run.path(SYNTHETIC) / "manifest.jsonl")
            yield from itertools.islice(every, judged, None)


def _possible_sources(run: Run, real: list[Row]) -> list[Row]:
    """A model copied with its memory draws on another run's clips, whose ids may match these."""
    is_foreign = "copied" in run.made_from(T2A) and (run.path(T2A) / "memory.json").exists()
    return [] if is_foreign else [row for row in real if row["split"] != "dev"]


def _notices(run: Run) -> list[str]:
    """What another command would refuse this run for."""
    try:
        require_tokens(run)
        run.require(FILTERED)
    except GmagenError as error:
        return [str(error).replace(f"{run.folder}{os.sep}", "")]
    return []


def _curves(run: Run) -> list[Row]:
    curves = []
    for stage, title in _TRAINED.items():
        summary = _summary(run, stage)
        if points := summary.get("curve"):
            series = {
                name: [
                    (p["step"], p[name])
                    for p in points
                    if p[name] is not None and math.isfinite(p[name])
                ]
                for name in ("train_loss", "dev_error")
            }
            curves.append({"title": title, "best": summary["step"], **series})
    return curves


def _evaluation(run: Run, real: list[Row], kept: int) -> Row | None:
    path = run.folder / "evaluation.json"
    if not path.exists():
        return None
    results = read_versioned(path)
    arms, shared = results["arms"], results["shared_speakers"]
    added = kept + sum(row["split"] == "extra" for row in real)
    key = run.key(FILTERED)
    has_slots = any(row["slots"] for row in real)
    metrics = list(METRICS) if has_slots else ["intent_accuracy"]
    return {
        "stale": arms["gmagen"]["added_clips"] != added or results.get("filtered") != key,
        "test_clips": results["test_clips"],
        "left_out": len(results["left_out"]),
        "shared_speakers": None if shared is None else len(shared),
        "seeds": len(arms["gmagen"]["seeds"]),
        "metrics": [METRICS[metric] for metric in metrics],
        "headline": metrics.index("exact_match") if has_slots else 0,
        "arms": [
            {"name": name, "added": arm["added_clips"], "scores": [arm[m] for m in metrics]}
            for name, arm in arms.items()
        ],
        "gains": [
            {"over": name, "by_metric": [gains[m] for m in metrics]}
            for name, gains in arms["gmagen"]["gain_over"].items()
        ],
    }
