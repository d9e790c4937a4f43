"""The one training loop: AdamW, a cosine schedule, and the checkpoint that does best on dev."""

import math
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gmagen import ranks, ui
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, digest
from gmagen.models.checkpoints import Checkpoint, Progress
from gmagen.store import CHECKPOINT

CHECKPOINT_S = 60.0

_CHECKS = 8
_WARMUP_SHARE = 0.08
_PRETRAINED_RATE = 0.01


def steps_for(clips: int, batch_size: int, epochs: float, least: int, most: int) -> int:
    return min(max(round(epochs * clips / (batch_size * ranks.count())), least), most)


def mean_loss[T](loss: Callable[[list[T]], Tensor], examples: list[T], batch_size: int) -> float:
    batches = [
        examples[first : first + batch_size] for first in range(0, len(examples), batch_size)
    ]
    return sum(float(loss(batch)) * len(batch) for batch in batches) / len(examples)


def fit(
    title: str,
    model: nn.Module,
    batch_loss: Callable[[int], Tensor],
    dev_error: Callable[[], float],
    steps: int,
    learning_rate: float,
    pretrained: nn.Module | None = None,
    accumulation: int = 1,
    rng: random.Random | None = None,
    folder: Path | None = None,
) -> dict[str, Any]:
    """Train, and leave the model at its lowest dev error, the starting point included.

    `pretrained` is a part of the model that learns far more slowly than the rest. Each step
    follows the mean gradient of `accumulation` batches.

    `batch_loss` is told the step, and may draw only from `rng` and torch's default generators.
    Both are reseeded at each step, so a checkpoint in `folder` needs no random state.
    Under a launcher each process draws its own batches, and only the first returns.
    """
    rng = rng or random.Random(0)
    seed = rng.getrandbits(32)
    weights = [p for p in model.parameters() if p.requires_grad]
    slow = set(pretrained.parameters()) if pretrained else set()
    groups = [
        {"params": [p for p in weights if p not in slow], "peak": learning_rate},
        {"params": [p for p in weights if p in slow], "peak": learning_rate * _PRETRAINED_RATE},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    best_weights = [weight.detach().clone() for weight in weights]
    checkpoint = None
    if folder:
        ranks.wait_for_all()  # for the first process to prepare the folder
        key = digest([seed, steps, [weight.shape for weight in weights]])
        both = {"weight": list[Tensor](weights), "best": best_weights}
        checkpoint = Checkpoint(folder / CHECKPOINT, key, both, optimizer)
    progress = (checkpoint and checkpoint.restore()) or Progress()

    @torch.no_grad()
    def check() -> None:
        model.eval()
        error = dev_error()
        train_loss = progress.loss_sum / progress.loss_count if progress.loss_count else None
        progress.curve.append({"step": progress.step, "train_loss": train_loss, "dev_error": error})
        progress.loss_sum, progress.loss_count = 0.0, 0
        if error <= progress.best["dev_error"]:
            progress.best = {"step": progress.step, "dev_error": error}
            _copy(weights, best_weights)

    if progress.step:
        ui.note(f"{title}: resuming after step {progress.step} of {steps}.")
    else:
        check()
    rank, is_shared, saved_at = ranks.own(), ranks.count() > 1, time.monotonic()
    for step in ui.track(range(progress.step + 1, steps + 1), title):
        model.train()
        _reseed(rng, derive_seed(seed, step, rank))
        warmup = min(step / (steps * _WARMUP_SHARE), 1)
        decay = 0.51 + 0.49 * math.cos(math.pi * step / steps)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * warmup * decay
        optimizer.zero_grad()
        for _ in range(accumulation):
            loss = batch_loss(step)
            if not math.isfinite(value := loss.item()):
                raise GmagenError(f"{title} diverged at step {step}. Lower its learning rate.")
            progress.loss_sum += value
            progress.loss_count += 1
            (loss / accumulation).backward()
        if is_shared:
            _share_gradients(weights)
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        progress.step = step
        if step * _CHECKS // steps > (step - 1) * _CHECKS // steps:
            check()
        if checkpoint and not rank and time.monotonic() - saved_at >= CHECKPOINT_S:
            checkpoint.save(progress)
            saved_at = time.monotonic()
    ranks.disband()
    model.eval()
    _copy(best_weights, weights)
    return {**progress.best, "steps": steps, "curve": progress.curve}


@torch.no_grad()
def _copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def _share_gradients(weights: list[nn.Parameter]) -> None:
    gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
    ranks.average(gradients)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient


def _reseed(rng: random.Random, seed: int) -> None:
    rng.seed(seed)
    # Not torch.manual_seed, which records a stack trace for each kind of device not in use.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
