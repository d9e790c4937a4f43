"""The model that evaluate trains on each arm, and the lessons that every kind of it takes."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gmagen.models.listener import BATCH as READ_BATCH
from gmagen.models.listener import IGNORED, Listener, dev_error, label_loss
from gmagen.models.training import fit, steps_for
from gmagen.records import Label
from gmagen.tensors import read_tensors, write_tensors

BATCH = 16
LEARNING_RATE = 3e-3
_FIRST_STAGE_SHARE = 0.75
_TUNED = "encoder.safetensors"


class Example(NamedTuple):
    heard: Tensor  # cached features or, when the encoder is trained too, samples
    label: Label  # with its slots in spoken order, where that is known
    hint: Tensor | None = None  # for a tutor: what a teacher hears, or the word in each frame


class Learner(nn.Module):
    def __init__(
        self, listener: Listener, encoder: nn.Module | None = None, tutor: nn.Module | None = None
    ) -> None:
        """`encoder` takes samples to (features, anything), and is given only to be fine-tuned.

        `tutor` takes (batch, sound, logits) to a further loss. It is never saved.
        """
        super().__init__()
        self.listener, self.encoder, self.tutor = listener, encoder, tutor

    def train(self, mode: bool = True) -> Learner:
        # The rest stays in eval mode: an encoder's layer drop could skip the layer that is read.
        self.listener.train(mode)
        return self

    def hear(self, clips: Sequence[Tensor]) -> Sequence[Tensor]:
        return [self.encoder(c.float().numpy())[0] for c in clips] if self.encoder else clips

    def loss(self, batch: list[Example]) -> Tensor:
        sound = self.listener.sound(self.hear([example.heard for example in batch]))
        targets = self.listener.targets([example.label for example in batch])
        logits = self.listener.forced(sound, targets)
        total = label_loss(sound, logits, targets)
        if self.tutor:
            total = total + self.tutor(batch, sound, logits)
        return total / (targets != IGNORED).sum()

    @torch.no_grad()
    def predict(self, clips: Sequence[Tensor]) -> list[Label]:
        batches = (clips[at : at + READ_BATCH] for at in range(0, len(clips), READ_BATCH))
        return [label for batch in batches for label in self.listener.predict(self.hear(batch))]

    def save(self, folder: Path) -> None:
        self.listener.save(folder)
        if self.encoder:
            tuned = {name: p for name, p in self.encoder.named_parameters() if p.requires_grad}
            write_tensors(folder / _TUNED, dict(tuned))


def tuned_weights(folder: Path) -> dict[str, Tensor]:
    return read_tensors(folder / _TUNED)


@dataclass(frozen=True)
class Lessons:
    """The clips may be read from disk, or made, as they are drawn."""

    real: Sequence[Example]
    added: Sequence[Example]
    dev: Sequence[Example]
    two_stage: bool


def learner_steps(clips: int) -> int:
    return steps_for(clips, BATCH, epochs=12, least=1200, most=60_000)


def teach(
    title: str,
    learner: Learner,
    lessons: Lessons,
    steps: int,
    rng: random.Random,
    folder: Path | None = None,
    learning_rate: float = LEARNING_RATE,
) -> dict[str, Any]:
    """Train on all the clips. With two stages, the last steps see only the real ones."""

    def batch_loss(step: int) -> Tensor:
        second_stage = lessons.two_stage and step > _FIRST_STAGE_SHARE * steps
        places = range(0 if second_stage else -len(lessons.added), len(lessons.real))
        return learner.loss(
            [(lessons.added if at < 0 else lessons.real)[at] for at in rng.choices(places, k=BATCH)]
        )

    def error() -> float:
        dev = list(lessons.dev)
        clips = learner.hear([example.heard for example in dev])
        return dev_error(learner.listener, clips, [example.label for example in dev])

    return fit(
        title,
        learner,
        batch_loss,
        error,
        steps,
        learning_rate,
        learner.encoder,
        rng=rng,
        folder=folder,
    )
