"""Where training has got to, in one safetensors file with the rest as JSON in its header."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gmagen import seals, ui
from gmagen.tensors import read_notes, read_tensors, write_tensors


@dataclass
class Progress:
    step: int = 0
    best: dict[str, float] = field(default_factory=lambda: {"step": 0.0, "dev_error": math.inf})
    curve: list[dict[str, float | None]] = field(default_factory=list)
    loss_sum: float = 0.0  # since the last point of the curve
    loss_count: int = 0


class Checkpoint:
    def __init__(
        self,
        path: Path,
        key: str,
        weights: dict[str, list[Tensor]],
        optimizer: torch.optim.Optimizer,
    ) -> None:
        """`key` stands for the schedule: a checkpoint of another one is not used."""
        self._path, self._key, self._optimizer = path, key, optimizer
        self._weights = {
            f"{kind}.{number}": weight
            for kind, listed in weights.items()
            for number, weight in enumerate(listed)
        }

    def save(self, progress: Progress) -> None:
        moments = {
            f"optimizer.{number}.{name}": tensor
            for number, state in self._optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        notes = {"progress": json.dumps(vars(progress))}
        write_tensors(self._path, self._weights | moments, self._key, notes)

    @torch.no_grad()
    def restore(self) -> Progress | None:
        if not seals.is_intact(self._path, self._key):
            if self._path.exists():
                ui.note(f"{self._path} is damaged or has another schedule. Training starts again.")
            return None
        states: dict[int, dict[str, Any]] = {}
        for name, tensor in read_tensors(self._path).items():
            if name in self._weights:
                self._weights[name].copy_(tensor)
            else:
                _, number, moment = name.split(".")
                states.setdefault(int(number), {})[moment] = tensor.clone()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})
        return Progress(**json.loads(read_notes(self._path)["progress"]))
