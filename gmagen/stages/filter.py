"""`gmagen filter`: score every clip, and list those that pass."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import JsonlPages, file_digest, jsonl_bytes, writing
from gmagen.quality.verdicts import verdict
from gmagen.records import Label
from gmagen.shards import SCORE_S_PER_CLIP, Backlog, Shard, plan_shards
from gmagen.stages.corpus import Corpus, load_corpus
from gmagen.stages.scoring import Candidate, Scorer, Scores
from gmagen.stages.train_listener import filter_limits
from gmagen.store import FILTERED, LISTENER, SYNTHETIC, Run
from gmagen.workers import Job

KEPT, REJECTED = "manifest.jsonl", "rejected.jsonl"
_BYTES_PER_CLIP = 3500
_DAMAGED = "damaged: it changed after it was made, so `gmagen synthesize` will make it again"

Row = dict[str, Any]
Clips = Callable[[Shard], list[Candidate]]


def filter_clips(run: Run) -> None:
    judge = Filter(run, load_corpus(run))
    if judge.score():
        judge.write()


class Judge:
    """Scores are kept by each clip's content, so a new threshold costs no model time."""

    def __init__(self, run: Run, corpus: Corpus, is_own: bool) -> None:
        self._run, self._corpus, self._job = run, corpus, Job(run, Scorer)
        self._is_own = is_own
        self._started = time.monotonic()
        self._scored_s = 0.0

    def plan(self, cache: str, clips: int) -> list[Shard]:
        """Trains the ensemble, if need be."""
        run = self._run
        self.limits = filter_limits(run, self._corpus, self._is_own)
        ui.announce(f"Filtering {clips} clips", clips * _BYTES_PER_CLIP)
        return plan_shards(run.path(LISTENER) / cache, ".json", run.key(LISTENER), clips)

    def score(self, shards: list[Shard], clips_of: Clips) -> bool:
        """Whether every clip now has its scores. If not, other parts have yet to end."""

        def lacking(shard: Shard) -> int:
            known = shard.read() or {}
            return sum(clip.key not in known for clip in clips_of(shard))

        backlog = Backlog(self._run, LISTENER, shards, lacking)
        backlog.start(self._job, SCORE_S_PER_CLIP)
        is_whole = backlog.clear("Filtering", self._job, clips_of)
        self._scored_s += backlog.audio_s
        return is_whole

    def write(self, rows: Iterable[Row], folder: Path) -> int:
        """Sort judged rows into the folder's two manifests. Returns how many passed."""
        kinds: Counter[str] = Counter()
        contents: dict[bool, set[str]] = {True: set(), False: set()}
        kept = clips = 0
        with writing(folder / KEPT) as good, writing(folder / REJECTED) as bad:
            for row in rows:
                passed = row["filter"]["passed"]
                (good if passed else bad).write(jsonl_bytes([row]))
                kept, clips = kept + passed, clips + 1
                contents[passed] |= _contents(row)
                if not passed:
                    kinds.update({reason.partition(":")[0] for reason in row["filter"]["reasons"]})
        lost = sorted(contents[False] - contents[True])
        elapsed_s = time.monotonic() - self._started
        members = self._run.require(LISTENER)["members"]
        ui.summary(
            "Filtered",
            {
                "Kept": f"{kept} of {clips} ({kept / clips:.0%})",
                **{f"Rejected, {kind}": count for kind, count in kinds.most_common()},
                **({"No clip kept for": ui.some(lost)} if lost else {}),
                "Members": ", ".join(name for name, member in members.items() if member["chosen"]),
                "Time": ui.speed(self._scored_s, elapsed_s) if self._scored_s else "scores reused",
                "Manifest": folder / KEPT,
            },
        )
        return kept


def scores_of(shard: Shard, clips: list[Candidate]) -> list[Scores]:
    known = shard.read() or {}
    if changed := [str(clip.path) for clip in clips if clip.key not in known]:
        raise GmagenError(f"{ui.some(changed, 3)} changed while in use. Run the command again.")
    return [known[clip.key] for clip in clips]


class Filter:
    """Of a run's own clips."""

    def __init__(self, run: Run, corpus: Corpus) -> None:
        self._run, self._folder = run, run.path(SYNTHETIC)
        self._judge = Judge(run, corpus, is_own=True)

    def score(self) -> bool:
        manifest = self._folder / "manifest.jsonl"
        self._made = self._run.require(SYNTHETIC)
        if file_digest(manifest) != self._made.get("digest"):
            raise _needs_remaking([str(manifest)])
        self._shards = self._judge.plan("scores", self._made["clips"])
        self._pages = JsonlPages(manifest, len(self._shards[0].indices))
        return self._judge.score(self._shards, lambda s: self._candidates(self._pages[s.number]))

    def judged(self) -> Iterator[Row]:
        """Every synthetic row, with its verdict."""
        for shard in self._shards:
            rows = self._pages[shard.number]
            clips = self._candidates(rows)
            for row, clip, scores in zip(rows, clips, scores_of(shard, clips), strict=True):
                found = verdict(row, scores, self._judge.limits)
                found["passed"] |= not self._run.settings.strategies.filtration
                if clip.content != row["wav_digest"]:
                    found |= {"passed": False, "reasons": [*found["reasons"], _DAMAGED]}
                yield row | {"audio": f"../{SYNTHETIC.folder}/{row['audio']}", "filter": found}

    def write(self) -> None:
        run = self._run
        run.begin(FILTERED)
        kept = self._judge.write(self.judged(), run.path(FILTERED))
        run.finish(FILTERED, clips=self._made["clips"], kept=kept, digest=self._made["digest"])

    def _candidates(self, rows: list[Row]) -> list[Candidate]:
        paths = [self._folder / row["audio"] for row in rows]
        clips = [
            Candidate(path, file_digest(path), Label.from_json(row))
            for path, row in zip(paths, rows, strict=True)
        ]
        if lost := [str(clip.path) for clip in clips if not clip.content]:
            raise _needs_remaking(lost)
        return clips


def _needs_remaking(paths: list[str]) -> GmagenError:
    return GmagenError(
        f"Missing or damaged: {ui.some(paths, 3)}. Run `gmagen synthesize` again to remake it."
    )


def _contents(row: Row) -> set[str]:
    """The intent and slot values that a clip covers."""
    return {row["intent"], *(f"{slot['type']} {slot['value']}" for slot in row["slots"])}
