"""The filter's judge. It learns from the user's clips alone, and is calibrated on dev."""

import random
import time
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from gmagen.files import derive_seed
from gmagen.hardware import choose_device
from gmagen.models.listener import Listener, dev_error
from gmagen.models.training import fit, steps_for
from gmagen.records import CARRIER, Clip, Label, Slot
from gmagen.stages.corpus import Corpus, at_most
from gmagen.store import LISTENER, Run
from gmagen.tokens.streams import frames_between

_BATCH = 16
_LEARNING_RATE = 3e-3
_SWAP_SHARE, _DROP_SHARE = 0.6, 0.1
_DEV_CLIPS = 256
_MAX_THRESHOLD = 0.999  # or a tiny, easy dev set would have nearly every clip rejected


class _Remixer:
    """Swaps and drops slots in features, or a few hundred clips would be learnt by heart."""

    def __init__(self, clips: list[Clip], rate_hz: float, rng: random.Random) -> None:
        self._rng = rng
        self._layouts = [(clip.label, self._layout(clip, rate_hz)) for clip in clips]
        self._takes: dict[tuple[str, str], list[tuple[Slot, Tensor]]] = defaultdict(list)
        for label, layout in self._layouts:
            for slot, frames in layout:
                if slot:
                    self._takes[label.intent, slot.type].append((slot, frames))

    @staticmethod
    def _layout(clip: Clip, rate_hz: float) -> list[tuple[Slot | None, Tensor]]:
        times: list[tuple[int, float, float]] = []
        for span in clip.spans:
            start_s = times.pop()[1] if times and times[-1][0] == span.slot else span.start_s
            times.append((span.slot, start_s, span.end_s))
        return [
            (
                None if index == CARRIER else clip.label.slots[index],
                frames_between(clip.features, rate_hz, start_s, end_s),
            )
            for index, start_s, end_s in times
        ]

    def draw(self) -> tuple[Tensor, Label]:
        label, layout = self._rng.choice(self._layouts)
        parts: list[tuple[Slot | None, Tensor]] = []
        for slot, frames in layout:
            luck = self._rng.random() if slot else 1
            if slot and luck < _SWAP_SHARE:
                parts.append(self._rng.choice(self._takes[label.intent, slot.type]))
            elif luck >= _SWAP_SHARE + _DROP_SHARE or len(layout) == 1:
                parts.append((slot, frames))
        parts = parts or layout
        slots = tuple(slot for slot, _ in parts if slot)
        return torch.cat([frames for _, frames in parts]), Label(label.intent, slots)


def ensure_listener(run: Run, corpus: Corpus) -> tuple[Listener, float]:
    """The run's judge, trained if need be, and the confidence that a clip must reach."""
    device = choose_device(run.settings.device)
    dev = at_most(corpus.dev, _DEV_CLIPS)
    features, labels = [clip.features for clip in dev], [clip.label for clip in dev]
    if not run.is_current(LISTENER):
        _train(run, corpus, features, labels, device)
    model = Listener.load(run.path(LISTENER)).to(device)
    heard = zip(model.predict(features), labels, model.confidences(features, labels), strict=True)
    right = [confidence for got, label, confidence in heard if got.sorted() == label.sorted()]
    threshold = np.quantile(right, run.settings.filter.dev_reject_share) if right else 0.0
    return model, min(float(threshold), _MAX_THRESHOLD)


def _train(
    run: Run, corpus: Corpus, features: list[Tensor], labels: list[Label], device: torch.device
) -> None:
    run.begin(LISTENER)
    started, seed = time.monotonic(), derive_seed(run.settings.seed, "listener")
    torch.manual_seed(seed)
    clips = corpus.material
    model = Listener.for_labels([clip.label for clip in clips], len(corpus.basis)).to(device)
    remixer = _Remixer(clips, corpus.encoder_rate_hz, random.Random(seed))
    steps = run.settings.filter.steps
    if steps is None:
        steps = steps_for(len(clips), _BATCH, epochs=40, least=1000, most=40_000)

    def batch_loss() -> Tensor:
        batch = [remixer.draw() for _ in range(_BATCH)]
        return model.loss([frames for frames, _ in batch], [label for _, label in batch])

    best = fit(
        "Filter's listener",
        model,
        batch_loss,
        lambda: dev_error(model, features, labels),
        steps,
        _LEARNING_RATE,
    )
    model.save(run.path(LISTENER))
    run.finish(LISTENER, **best, elapsed_s=time.monotonic() - started)
