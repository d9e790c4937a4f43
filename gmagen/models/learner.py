"""The model that evaluate trains on each arm: a listener on a frozen or fine-tuned encoder."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gmagen.models.listener import Listener, dev_error
from gmagen.models.training import fit, steps_for
from gmagen.records import Label
from gmagen.tensors import read_tensors, write_tensors

BATCH = 16
_LEARNING_RATE = 3e-3
_FIRST_STAGE_SHARE = 0.75

# What the model hears of a clip: cached features or, when the encoder is trained too, samples.
Example = tuple[Tensor, Label]


class Learner(nn.Module):
    def __init__(self, listener: Listener, encoder: nn.Module | None) -> None:
        """`encoder` takes samples to (features, anything), and is given only to be fine-tuned."""
        super().__init__()
        self.listener, self.encoder = listener, encoder

    def train(self, mode: bool = True) -> "Learner":
        # The encoder stays in eval mode: its layer drop could skip the layer that is read.
        self.listener.train(mode)
        return self

    def hear(self, clips: list[Tensor]) -> list[Tensor]:
        return [self.encoder(c.float().numpy())[0] for c in clips] if self.encoder else clips

    @torch.no_grad()
    def predict(self, clips: list[Tensor]) -> list[Label]:
        return self.listener.predict(self.hear(clips))

    def save(self, folder: Path) -> None:
        self.listener.save(folder)
        if self.encoder:
            tuned = {name: p for name, p in self.encoder.named_parameters() if p.requires_grad}
            write_tensors(folder / "encoder.safetensors", dict(tuned))


def tuned_weights(folder: Path) -> dict[str, Tensor]:
    """Of a saved learner's encoder. None, if it was frozen."""
    path = folder / "encoder.safetensors"
    return read_tensors(path) if path.exists() else {}


@dataclass(frozen=True)
class Lessons:
    real: list[Example]
    added: Sequence[Example]  # may be read from disk as it is drawn
    dev: list[Example]
    two_stage: bool


def learner_steps(clips: int) -> int:
    return steps_for(clips, BATCH, epochs=12, least=1200, most=60_000)


def teach(
    title: str,
    learner: Learner,
    lessons: Lessons,
    steps: int,
    seed: int,
    folder: Path | None = None,
) -> dict[str, Any]:
    """Train on all the clips. With two stages, the last steps see only the real ones."""
    rng = random.Random(seed)

    def batch_loss(step: int) -> Tensor:
        second_stage = lessons.two_stage and step > _FIRST_STAGE_SHARE * steps
        places = range(0 if second_stage else -len(lessons.added), len(lessons.real))
        batch = [
            (lessons.added if at < 0 else lessons.real)[at] for at in rng.choices(places, k=BATCH)
        ]
        return learner.listener.loss(learner.hear([c for c, _ in batch]), [x for _, x in batch])

    def error() -> float:
        clips = learner.hear([clip for clip, _ in lessons.dev])
        return dev_error(learner.listener, clips, [label for _, label in lessons.dev])

    return fit(
        title,
        learner,
        batch_loss,
        error,
        steps,
        _LEARNING_RATE,
        learner.encoder,
        rng=rng,
        folder=folder,
    )
