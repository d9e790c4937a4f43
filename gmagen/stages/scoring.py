"""What the filter's models make of some clips, whoever made them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gmagen import audio
from gmagen.errors import GmagenError
from gmagen.files import digest
from gmagen.hardware import choose_device
from gmagen.models.ensemble import Ensemble, Judgement
from gmagen.quality.copies import fingerprint
from gmagen.records import Label
from gmagen.shards import Shard
from gmagen.stages.corpus import read_corpus
from gmagen.store import LISTENER, Run
from gmagen.tokens.views import full_name, load_view

Scores = dict[str, Any]


class Candidate(NamedTuple):
    path: Path
    content: str  # a digest of the audio
    label: Label
    is_own: bool = True  # Only gmagen's own clips can be near-copies.

    @property
    def key(self) -> str:
        return digest([self.content, self.label.to_json()])


class Scorer:
    """Each worker loads one. The ensemble must be trained already."""

    def __init__(self, run: Run) -> None:
        device, material = choose_device(run.settings.device), read_corpus(run).material
        self._ensemble = Ensemble.load(run.path(LISTENER), device)
        self._views = {
            n: load_view(full_name(n, run.settings), device) for n in self._ensemble.members
        }
        self._real_ids = [clip.utterance.id for clip in material]
        self._real = torch.stack([clip.fingerprint for clip in material]).float()

    def __call__(self, shard: Shard, clips: list[Candidate]) -> tuple[int, float]:
        """Add the clips that a shard lacks. Returns how many, and their seconds."""
        known = shard.read() or {}
        todo = [clip for clip in clips if clip.key not in known]
        scores = self.score(todo)
        shard.write(known | {clip.key: score for clip, score in zip(todo, scores, strict=True)})
        return len(todo), sum(score.get("seconds", 0) for score in scores)

    def score(self, clips: list[Candidate]) -> list[Scores]:
        scores: list[Scores] = [{} for _ in clips]
        speech: dict[int, tuple[np.ndarray, float]] = {}  # with where it starts in its file
        for index, clip in enumerate(clips):
            try:
                whole = audio.read(clip.path)
            except GmagenError as error:
                why = str(error).replace(str(clip.path), "the file")
                scores[index] = {"defect": f"unusable: {why}"}
                continue
            if audio.is_silent(whole):
                scores[index] = {"defect": "silent: it holds no sound"}
                continue
            speech[index] = audio.speech_of(whole), audio.speech_span(whole).start / audio.RATE_HZ
            scores[index] = {"seconds": len(whole) / audio.RATE_HZ}
            if clip.is_own:
                scores[index] |= self._likeness(speech[index][0])
        # Clips of like length share a batch.
        order = sorted(speech, key=lambda index: len(speech[index][0]))
        views = {n: [view.skim(speech[i][0]) for i in order] for n, view in self._views.items()}
        judgements = self._ensemble.judge(dict(views), [clips[index].label for index in order])
        for index, judgement in zip(order, judgements, strict=True):
            scores[index] |= _scores_of(judgement, speech[index][1])
        return scores

    def _likeness(self, samples: np.ndarray) -> Scores:
        similarity, nearest = (self._real @ torch.from_numpy(fingerprint(samples))).max(0)
        return {
            "copy_similarity": round(float(similarity), 4),
            "nearest_real": self._real_ids[nearest],
        }


def _scores_of(judgement: Judgement, offset_s: float) -> Scores:
    return {
        "confidence": round(judgement.confidence, 5),
        "heard": judgement.heard.to_json(),
        "votes": judgement.votes,
        "places": [
            place.slot._asdict()
            | {
                "start_s": round(offset_s + place.start_s, 2),
                "end_s": round(offset_s + place.end_s, 2),
                "clarity": round(place.clarity, 4),
            }
            for place in judgement.places
        ],
    }
