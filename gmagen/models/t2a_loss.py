"""What the token-to-audio LM learns from: rebuilding each clip out of the other clips."""

import torch
from torch import Tensor
from torch.nn import functional

from gmagen.models.memory import Memory
from gmagen.models.script import Script
from gmagen.models.t2a import TokenToAudio

_CANDIDATES = 64
_TARGET_SHARPNESS = 12.0


def meaning_loss(model: TokenToAudio, memory: Memory, scripts: list[Script]) -> Tensor:
    logits, _ = model.read([script.flat() for script in scripts])
    said = [memory.numbers[name] for script in scripts for name in script.meanings()]
    return functional.cross_entropy(logits, torch.tensor(said), label_smoothing=0.02)


def take_loss(
    model: TokenToAudio,
    memory: Memory,
    takes: list[Tensor],
    examples: list[tuple[int, Script]],
    generator: torch.Generator,
) -> Tensor:
    """Point at the takes, from other clips, that are most like each example's true frames.

    An example is a clip's number in the memory, and tokens that say what it says.
    """
    truth = torch.cat([(memory.clip == clip).nonzero()[:, 0] for clip, _ in examples])
    pools = [takes[number] for number in memory.meaning[truth].tolist()]
    candidates = torch.stack(
        [pool[torch.randint(len(pool), (_CANDIDATES,), generator=generator)] for pool in pools]
    )
    source = memory.clip[truth, None]
    _, queries = model.read([script.flat() for _, script in examples])
    scores = model.fit_scores(
        memory, candidates, queries, memory.neighbours[truth], memory.place[truth], source
    )
    has_previous = memory.neighbours[truth, :1] >= 0
    scores = scores + has_previous * model.join_scores(memory, truth[:, None] - 1, candidates)

    own = memory.clip[candidates] == source
    wanted = -_TARGET_SHARPNESS * _unlikeness(memory, truth[:, None], candidates)
    wanted = wanted + 2 * memory.clarity[candidates]
    losses = functional.cross_entropy(
        scores.masked_fill(own, -1e4), wanted.masked_fill(own, -1e4).softmax(-1), reduction="none"
    )
    return (losses * ~own.all(1)).mean()


def _unlikeness(memory: Memory, truth: Tensor, candidates: Tensor) -> Tensor:
    """In acoustic latent, pronunciation and length."""
    latent = functional.cosine_similarity(memory.latent[truth], memory.latent[candidates], dim=-1)
    sketch = functional.cosine_similarity(memory.sketch[truth], memory.sketch[candidates], dim=-1)
    length = (memory.seconds[truth] / memory.seconds[candidates]).log().abs()
    return 2 - latent - sketch + 0.3 * length
