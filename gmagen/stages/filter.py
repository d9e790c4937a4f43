"""`gmagen filter`: score every synthetic clip, and list those that pass."""

import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from gmagen import audio, ui
from gmagen.errors import GmagenError, raise_problems
from gmagen.files import digest, read_json, read_jsonl, write_json, write_jsonl
from gmagen.quality.copies import fingerprint
from gmagen.quality.verdicts import Limits, reasons
from gmagen.records import Label
from gmagen.stages.corpus import Corpus, load_corpus
from gmagen.stages.features import BYTES_PER_SECOND, SHARD_CLIPS, Features
from gmagen.stages.train_listener import ensure_listener
from gmagen.store import FILTERED, LISTENER, SYNTHETIC, Run

_RUNAWAY_FACTOR = 1.5  # times the longest real clip
_BYTES_PER_CLIP = 1500
_MAX_FEATURE_BYTES = 2e9  # Kept for evaluate. They are larger than the clips, so not without end.

Row = dict[str, Any]


def filter_clips(run: Run) -> None:
    judge = Filter(run, load_corpus(run))
    judge.write(judge.judge())


class Filter:
    def __init__(self, run: Run, corpus: Corpus) -> None:
        self._run, self._corpus = run, corpus
        self._started = time.monotonic()
        self._scored_s = 0.0

    def judge(self) -> list[Row]:
        """Every synthetic row, with its verdict."""
        run, synthetic = self._run, self._run.path(SYNTHETIC)
        run.require(SYNTHETIC)
        rows = read_jsonl(synthetic / "manifest.jsonl")
        missing = [str(path) for row in rows if not (path := synthetic / row["audio"]).is_file()]
        raise_problems("Clips are missing. Run `gmagen synthesize` again to remake them", missing)
        feature_bytes = min(
            sum(row["duration"] for row in rows) * BYTES_PER_SECOND, _MAX_FEATURE_BYTES
        )
        ui.announce(f"Filtering {len(rows)} clips", len(rows) * _BYTES_PER_CLIP + feature_bytes)
        self._listener, threshold = ensure_listener(run, self._corpus)
        longest_s = max(clip.seconds for clip in self._corpus.material)
        limits = Limits(
            threshold, run.settings.filter.max_copy_similarity, _RUNAWAY_FACTOR * longest_s
        )
        judged = []
        with ui.progress("Filtering", len(rows)) as advance:
            for first in range(0, len(rows), SHARD_CLIPS):
                shard = rows[first : first + SHARD_CLIPS]
                for row, scores in zip(shard, self._cached_scores(shard, first), strict=True):
                    faults = reasons(row, scores, limits)
                    passed = not faults or not run.settings.strategies.filtration
                    verdict = {"passed": passed, "reasons": faults, **scores}
                    path = f"../{SYNTHETIC.folder}/{row['audio']}"
                    judged.append(row | {"audio": path, "filter": verdict})
                advance(len(shard))
        return judged

    def write(self, judged: list[Row]) -> None:
        run = self._run
        kept = [row for row in judged if row["filter"]["passed"]]
        rejected = [row for row in judged if not row["filter"]["passed"]]
        run.begin(FILTERED)
        write_jsonl(run.path(FILTERED) / "rejected.jsonl", rejected)
        write_jsonl(run.path(FILTERED) / "manifest.jsonl", kept)
        run.finish(FILTERED, clips=len(judged), kept=len(kept))
        kinds = Counter(
            kind
            for row in rejected
            for kind in {r.partition(":")[0] for r in row["filter"]["reasons"]}
        )
        lost = sorted(_contents(rejected) - _contents(kept))
        elapsed_s = time.monotonic() - self._started
        ui.summary(
            "Filtered",
            {
                "Kept": f"{len(kept)} of {len(judged)} ({len(kept) / len(judged):.0%})",
                **{f"Rejected, {kind}": count for kind, count in kinds.most_common()},
                **({"No clip kept for": ui.some(lost)} if lost else {}),
                "Time": ui.speed(self._scored_s, elapsed_s) if self._scored_s else "scores reused",
                "Manifest": run.path(FILTERED) / "manifest.jsonl",
            },
        )

    def _cached_scores(self, rows: list[Row], first: int) -> list[Row]:
        """Scores are kept by each clip's content, so a new threshold costs no model time."""
        cache = self._run.path(LISTENER) / "scores" / f"{first // SHARD_CLIPS:05d}.json"
        known = read_json(cache) if cache.exists() else {}
        paths = [self._run.path(SYNTHETIC) / row["audio"] for row in rows]
        labels = [Label.from_json(row) for row in rows]
        contents = [digest(path.read_bytes()) for path in paths]
        keys = [digest([c, x.to_json()]) for c, x in zip(contents, labels, strict=True)]
        todo = [i for i, key in enumerate(keys) if key not in known]
        if todo:
            scores = self._score(
                [paths[i] for i in todo], [contents[i] for i in todo], [labels[i] for i in todo]
            )
            known |= {keys[i]: score for i, score in zip(todo, scores, strict=True)}
            write_json(cache, known)
        return [known[key] for key in keys]

    def _score(self, paths: list[Path], contents: list[str], labels: list[Label]) -> list[Row]:
        scores: list[Row] = [{} for _ in paths]
        features = {}
        for index, path in enumerate(paths):
            try:
                whole = audio.read(path)
            except GmagenError as error:
                scores[index] = {"defect": f"unusable: {str(error).replace(str(path), 'the file')}"}
                continue
            if audio.is_silent(whole):
                scores[index] = {"defect": "silent: it holds no sound"}
                continue
            samples = audio.speech_of(whole)
            features[index] = self._features.of(contents[index], samples.copy)
            similarity, nearest = (self._real @ torch.from_numpy(fingerprint(samples))).max(0)
            scores[index] = {
                "seconds": len(whole) / audio.RATE_HZ,
                "copy_similarity": round(float(similarity), 4),
                "nearest_real": self._corpus.material[nearest].utterance.id,
            }
            self._scored_s += len(whole) / audio.RATE_HZ
        if self._scored_s * BYTES_PER_SECOND < _MAX_FEATURE_BYTES:
            self._features.keep({contents[index]: found for index, found in features.items()})
        clips = list(features.values())
        confidences = self._listener.confidences(clips, [labels[index] for index in features])
        for index, heard, confidence in zip(
            features, self._listener.predict(clips), confidences, strict=True
        ):
            scores[index] |= {"confidence": round(confidence, 5), "heard": heard.to_json()}
        return scores

    @cached_property
    def _features(self) -> Features:
        return Features(self._run, self._listener.device)

    @cached_property
    def _real(self) -> torch.Tensor:
        return torch.stack([clip.fingerprint for clip in self._corpus.material]).float()


def _contents(rows: list[Row]) -> set[str]:
    """The intents and slot values that some clips cover."""
    values = {f"{slot['type']} {slot['value']}" for row in rows for slot in row["slots"]}
    return values | {row["intent"] for row in rows}
