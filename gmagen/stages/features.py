"""Encoder features of clips outside the corpus, kept so that evaluate computes each only once."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gmagen import seals
from gmagen.errors import GmagenError
from gmagen.files import digest
from gmagen.store import Run
from gmagen.tensors import Stored, locate_tensors, write_tensors
from gmagen.tokens.encoder import SpeechEncoder

BYTES_PER_SECOND = 77_000


class Features:
    """By a key that stands for the audio. `raw` keeps samples, for an encoder that learns."""

    def __init__(self, run: Run, device: torch.device, raw: bool = False) -> None:
        settings = run.settings.tokenizer
        self._encoder_spec, self._raw = (settings.encoder, settings.encoder_layer, device), raw
        self._folder = run.folder / "features" / digest([*self._encoder_spec[:2], raw])
        self._kept: dict[str, Stored] = {}
        self._intact: dict[Path, bool] = {}
        self.refresh()

    def refresh(self) -> None:
        """Learn what other processes have kept."""
        self._intact = {path: True for path, is_intact in self._intact.items() if is_intact}
        for path in sorted(self._folder.glob("*.safetensors")):
            if path not in self._intact:
                with suppress(FileNotFoundError):  # Another worker may have found it damaged.
                    try:
                        self._kept |= locate_tensors(path)
                    except GmagenError:
                        path.unlink()

    def find(self, key: str) -> Stored | None:
        """A file is checked when it is first needed, and deleted if it is damaged."""
        stored = self._kept.get(key)
        if stored and stored.path not in self._intact:
            self._intact[stored.path] = seals.is_intact(stored.path, self._folder.name)
            if not self._intact[stored.path]:
                stored.path.unlink(missing_ok=True)
        return stored if stored and self._intact[stored.path] else None

    def of(self, key: str, samples: Callable[[], np.ndarray]) -> Tensor:
        if stored := self.find(key):
            return stored.read()
        return torch.from_numpy(samples()) if self._raw else self._frozen.features(samples())

    def keep(self, clips: dict[str, Tensor]) -> None:
        if new := {key: tensor for key, tensor in clips.items() if not self.find(key)}:
            path = self._folder / f"{digest(list(new))}.safetensors"
            write_tensors(path, new, seal=self._folder.name)
            self._kept |= locate_tensors(path)
            self._intact[path] = True

    @cached_property
    def _frozen(self) -> SpeechEncoder:
        return SpeechEncoder(*self._encoder_spec)
