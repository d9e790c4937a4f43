"""`gmagen filter`: score every synthetic clip, and list those that pass."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import JsonlPages, digest, file_digest, jsonl_bytes, writing
from gmagen.quality.verdicts import Limits, reasons
from gmagen.records import Label
from gmagen.shards import ENCODE_S_PER_CLIP, Backlog, Shard, plan_shards
from gmagen.stages.corpus import Corpus, load_corpus
from gmagen.stages.features import BYTES_PER_SECOND
from gmagen.stages.scoring import Candidate, Scorer
from gmagen.stages.train_listener import ensure_listener
from gmagen.store import FILTERED, LISTENER, SYNTHETIC, Run
from gmagen.workers import Job

_RUNAWAY_FACTOR = 1.5  # times the longest real clip
_BYTES_PER_CLIP = 1500
_MAX_FEATURE_BYTES = 2e9  # Kept for evaluate. They are larger than the clips, so not without end.

Row = dict[str, Any]


def filter_clips(run: Run) -> None:
    judge = Filter(run, load_corpus(run))
    if judge.score():
        judge.write()


class Filter:
    """Scores are kept by each clip's content, so a new threshold costs no model time."""

    def __init__(self, run: Run, corpus: Corpus) -> None:
        self._run, self._corpus, self._job = run, corpus, Job(run, _ShardScorer)
        self._folder = run.path(SYNTHETIC)
        self._started = time.monotonic()
        self._scored_s = 0.0
        self._room_s = _MAX_FEATURE_BYTES / BYTES_PER_SECOND
        self._room_s /= run.lock.part.total if run.lock.part else 1

    def score(self) -> bool:
        """Whether every clip now has its scores. If not, other parts have yet to end."""
        run, manifest = self._run, self._folder / "manifest.jsonl"
        self._made = run.require(SYNTHETIC)
        if file_digest(manifest) != self._made.get("digest"):
            raise _needs_remaking([str(manifest)])
        self._limits = self._calibrate()
        folder, key = run.path(LISTENER) / "scores", run.key(LISTENER)
        self._shards = plan_shards(folder, ".json", key, self._made["clips"])
        self._pages = JsonlPages(manifest, len(self._shards[0].indices))
        backlog = Backlog(run, LISTENER, self._shards, self._lacking)
        clip_s = self._made["audio_s"] / self._made["clips"]
        feature_bytes = min(backlog.clips * clip_s, self._room_s) * BYTES_PER_SECOND
        disk_bytes = self._made["clips"] * _BYTES_PER_CLIP + max(feature_bytes, 0)
        ui.announce(f"Filtering {self._made['clips']} clips", disk_bytes)
        backlog.start(self._job, ENCODE_S_PER_CLIP)
        is_whole = backlog.clear("Filtering", self._job, self._inputs)
        self._scored_s += backlog.audio_s
        return is_whole

    def judged(self) -> Iterator[Row]:
        """Every synthetic row, with its verdict."""
        for shard in self._shards:
            known = shard.read()
            for row in self._pages[shard.number]:
                scores = known[_key(self._candidate(row))]
                faults = reasons(row, scores, self._limits)
                passed = not faults or not self._run.settings.strategies.filtration
                verdict = {"passed": passed, "reasons": faults, **scores}
                yield row | {"audio": f"../{SYNTHETIC.folder}/{row['audio']}", "filter": verdict}

    def write(self) -> None:
        run, folder, clips = self._run, self._run.path(FILTERED), self._made["clips"]
        kinds: Counter[str] = Counter()
        contents: dict[bool, set[str]] = {True: set(), False: set()}
        kept = 0
        run.begin(FILTERED)
        with writing(folder / "manifest.jsonl") as good, writing(folder / "rejected.jsonl") as bad:
            for row in self.judged():
                passed = row["filter"]["passed"]
                (good if passed else bad).write(jsonl_bytes([row]))
                kept += passed
                contents[passed] |= _contents(row)
                if not passed:
                    kinds.update({reason.partition(":")[0] for reason in row["filter"]["reasons"]})
        run.finish(FILTERED, clips=clips, kept=kept, digest=self._made["digest"])
        lost = sorted(contents[False] - contents[True])
        elapsed_s = time.monotonic() - self._started
        ui.summary(
            "Filtered",
            {
                "Kept": f"{kept} of {clips} ({kept / clips:.0%})",
                **{f"Rejected, {kind}": count for kind, count in kinds.most_common()},
                **({"No clip kept for": ui.some(lost)} if lost else {}),
                "Time": ui.speed(self._scored_s, elapsed_s) if self._scored_s else "scores reused",
                "Manifest": folder / "manifest.jsonl",
            },
        )

    def _calibrate(self) -> Limits:
        """Trains the listener, if need be."""
        _, threshold = ensure_listener(self._run, self._corpus)
        longest_s = max(clip.seconds for clip in self._corpus.material)
        max_similarity = self._run.settings.filter.max_copy_similarity
        return Limits(threshold, max_similarity, _RUNAWAY_FACTOR * longest_s)

    def _candidate(self, row: Row) -> Candidate:
        return Candidate(self._folder / row["audio"], row["wav_digest"], Label.from_json(row))

    def _lacking(self, shard: Shard) -> int:
        clips = [self._candidate(row) for row in self._pages[shard.number]]
        if lost := [str(clip.path) for clip in clips if file_digest(clip.path) != clip.content]:
            raise _needs_remaking(lost)
        known = shard.read() or {}
        return sum(_key(clip) not in known for clip in clips)

    def _inputs(self, shard: Shard) -> tuple[list[Candidate], bool]:
        rows = self._pages[shard.number]
        self._room_s -= sum(row["duration"] for row in rows)
        return [self._candidate(row) for row in rows], self._room_s >= 0


class _ShardScorer:
    def __init__(self, run: Run) -> None:
        self._scorer = Scorer(run)

    def __call__(self, shard: Shard, inputs: tuple[list[Candidate], bool]) -> tuple[int, float]:
        (clips, keep_features), known = inputs, shard.read() or {}
        todo = [clip for clip in clips if _key(clip) not in known]
        scores = self._scorer.score(todo, keep_features) if todo else []
        shard.write(known | dict(zip(map(_key, todo), scores, strict=True)))
        return len(todo), sum(score.get("seconds", 0) for score in scores)


def _key(clip: Candidate) -> str:
    return digest([clip.content, clip.label.to_json()])


def _needs_remaking(paths: list[str]) -> GmagenError:
    return GmagenError(
        f"Missing or damaged: {ui.some(paths, 3)}. Run `gmagen synthesize` again to remake it."
    )


def _contents(row: Row) -> set[str]:
    """The intent and slot values that a clip covers."""
    return {row["intent"], *(f"{slot['type']} {slot['value']}" for slot in row["slots"])}
