"""The one training loop: AdamW, a cosine schedule, and the checkpoint that does best on dev."""

import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import derive_seed

T = TypeVar("T")

_CHECKS = 8
_WARMUP_SHARE = 0.08
_PRETRAINED_RATE = 0.01


def steps_for(clips: int, batch_size: int, epochs: float, least: int, most: int) -> int:
    return min(max(round(epochs * clips / batch_size), least), most)


def mean_loss(loss: Callable[[list[T]], Tensor], examples: list[T], batch_size: int) -> float:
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
    best = {"step": 0.0, "dev_error": math.inf}
    best_weights: list[Tensor] = list(weights)
    curve: list[dict[str, float | None]] = []
    losses: list[Tensor] = []

    def check(step: int) -> None:
        nonlocal best, best_weights
        model.eval()
        with torch.no_grad():
            error = dev_error()
        train_loss = float(torch.stack(losses).mean()) if losses else None
        curve.append({"step": step, "train_loss": train_loss, "dev_error": error})
        losses.clear()
        if error <= best["dev_error"]:
            best = {"step": step, "dev_error": error}
            best_weights = [weight.detach().clone() for weight in weights]

    check(0)
    for step in ui.track(range(1, steps + 1), title):
        model.train()
        _reseed(rng, derive_seed(seed, step, 0))
        warmup = min(step / (steps * _WARMUP_SHARE), 1)
        decay = 0.51 + 0.49 * math.cos(math.pi * step / steps)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * warmup * decay
        optimizer.zero_grad()
        for _ in range(accumulation):
            loss = batch_loss(step)
            if not loss.isfinite():
                raise GmagenError(f"{title} diverged at step {step}. Lower its learning rate.")
            losses.append(loss.detach())
            (loss / accumulation).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        if step * _CHECKS // steps > (step - 1) * _CHECKS // steps:
            check(step)
    model.eval()
    with torch.no_grad():
        for weight, value in zip(weights, best_weights, strict=True):
            weight.copy_(value)
    return {**best, "steps": steps, "curve": curve}


def _reseed(rng: random.Random, seed: int) -> None:
    rng.seed(seed)
    # Not torch.manual_seed, which records a stack trace for each kind of device not in use.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
