"""What the filter's models make of some clips, whoever made them."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from gmagen import audio
from gmagen.errors import GmagenError
from gmagen.hardware import choose_device
from gmagen.models.listener import Listener
from gmagen.quality.copies import fingerprint
from gmagen.records import Label
from gmagen.stages.corpus import read_corpus
from gmagen.stages.features import Features
from gmagen.store import LISTENER, Run

Scores = dict[str, Any]


class Candidate(NamedTuple):
    path: Path
    content: str  # the digest of the file
    label: Label


class Scorer:
    """Each worker loads one. The listener must be trained already."""

    def __init__(self, run: Run) -> None:
        device, material = choose_device(run.settings.device), read_corpus(run).material
        self._listener = Listener.load(run.path(LISTENER)).to(device)
        self._features = Features(run, device)
        self._real_ids = [clip.utterance.id for clip in material]
        self._real = torch.stack([clip.fingerprint for clip in material]).float()

    def score(self, clips: list[Candidate], keep_features: bool) -> list[Scores]:
        scores: list[Scores] = [{} for _ in clips]
        features = {}
        for index, (path, content, _) in enumerate(clips):
            try:
                whole = audio.read(path)
            except GmagenError as error:
                scores[index] = {"defect": f"unusable: {str(error).replace(str(path), 'the file')}"}
                continue
            if audio.is_silent(whole):
                scores[index] = {"defect": "silent: it holds no sound"}
                continue
            samples = audio.speech_of(whole)
            features[index] = self._features.of(content, samples.copy)
            similarity, nearest = (self._real @ torch.from_numpy(fingerprint(samples))).max(0)
            scores[index] = {
                "seconds": len(whole) / audio.RATE_HZ,
                "copy_similarity": round(float(similarity), 4),
                "nearest_real": self._real_ids[nearest],
            }
        if keep_features:
            self._features.keep({clips[index].content: found for index, found in features.items()})
        frames = list(features.values())
        confidences = self._listener.confidences(frames, [clips[index].label for index in features])
        for index, heard, confidence in zip(
            features, self._listener.predict(frames), confidences, strict=True
        ):
            scores[index] |= {"confidence": round(confidence, 5), "heard": heard.to_json()}
        return scores
