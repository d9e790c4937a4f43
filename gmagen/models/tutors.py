"""Further losses for a learner. Each is used in training only, and sums over its batch."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from gmagen.models.learner import Example
from gmagen.models.listener import IGNORED, STRIDE, WIDTH, Listener, Sound, ctc_loss, word_loss
from gmagen.models.vocabulary import Vocabulary
from gmagen.records import Label

_COSINE_WEIGHT, _COUNT_WEIGHT = 2.0, 0.1
_REMEMBERED_TEXTS = 8192
_TEMPERATURE = 2.0


def spoken_text(label: Label) -> str:
    """All that a label tells of its words."""
    return " ".join(slot.value for slot in label.slots) or label.intent


class SpellingTutor(nn.Module):
    """CTC over a label's text tokens, in the order that they are said."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._vocabulary, self.head = vocabulary, nn.Linear(WIDTH, len(vocabulary.tokens))

    def forward(self, batch: list[Example], sound: Sound, _logits: Tensor) -> Tensor:
        # The end token is never said, so it serves as the blank.
        said = [torch.tensor(self._vocabulary.spoken(example.label)) for example in batch]
        return ctc_loss(self.head(sound.frames.float()).log_softmax(-1), sound.present, said)


class WordTutor(nn.Module):
    """The filter's loss on words, for the clips whose hint says which word each frame holds."""

    def forward(self, batch: list[Example], sound: Sound, logits: Tensor) -> Tensor:
        hints = {at: x.hint[::STRIDE] for at, x in enumerate(batch) if x.hint is not None}
        if not hints:
            return logits.new_zeros(())
        return word_loss(sound.of_clips(list(hints)), list(hints.values()))


def fire(weights: Tensor, counts: Tensor) -> Tensor:
    """Continuous integrate-and-fire: each frame's share [clips, tokens, frames] in each token.

    `weights` [clips, frames] are scaled to sum to `counts`, and a token fires at each whole number.
    """
    ends = (weights * (counts / weights.sum(1))[:, None]).cumsum(1)[:, None]
    starts = functional.pad(ends[..., :-1], (1, 0))
    tokens = torch.arange(int(counts.max()), device=weights.device)[:, None]
    return (torch.minimum(ends, tokens + 1) - torch.maximum(starts, tokens)).clamp(min=0)


class BertTutor(nn.Module):
    """KT-RL-CIF: frames shrink to one vector a token, which is pulled towards BERT's."""

    def __init__(self, read: Callable[[str], Tensor], width: int) -> None:
        """`read` takes a text to a vector for each of its tokens."""
        super().__init__()
        self._read = lru_cache(_REMEMBERED_TEXTS)(read)
        self.weigh, self.project = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, width)
        nn.init.constant_(self.weigh.bias, -2)

    def forward(self, batch: list[Example], sound: Sound, _logits: Tensor) -> Tensor:
        frames = sound.frames.float()
        known = [self._read(spoken_text(example.label)) for example in batch]
        counts = torch.tensor([len(vectors) for vectors in known], device=frames.device)
        weights = (self.weigh(frames)[..., 0].sigmoid() + 1e-6) * sound.present
        fired = self.project(fire(weights, counts) @ frames)
        likeness = functional.cosine_similarity(fired, pad_sequence(known, True).to(fired), -1)
        miscount = (weights.sum(1) - counts).abs().sum()
        # Padding is all zeros, so its likeness is zero.
        return _COSINE_WEIGHT * (counts.sum() - likeness.sum()) + _COUNT_WEIGHT * miscount


class Distiller(nn.Module):
    """Pulls each step towards the odds of a teacher, which hears the hint."""

    def __init__(self, teacher: Listener) -> None:
        super().__init__()
        self.teacher = teacher.eval().requires_grad_(False)

    def forward(self, batch: list[Example], _sound: Sound, logits: Tensor) -> Tensor:
        with torch.no_grad():
            targets = self.teacher.targets([example.label for example in batch])
            sound = self.teacher.sound([x.hint for x in batch if x.hint is not None])
            taught = self.teacher.forced(sound, targets)
        own, other = (
            (x[targets != IGNORED] / _TEMPERATURE).log_softmax(-1) for x in (logits, taught)
        )
        return functional.kl_div(own, other, reduction="sum", log_target=True)
