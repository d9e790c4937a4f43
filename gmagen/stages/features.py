"""Encoder features of clips outside the corpus, kept so that filter and evaluate share them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gmagen.files import digest
from gmagen.store import Run
from gmagen.tensors import read_tensors, write_tensors
from gmagen.tokens.encoder import SpeechEncoder

SHARD_CLIPS = 128
BYTES_PER_SECOND = 77_000


class Features:
    """By a key that stands for the audio. `raw` keeps samples, for an encoder that learns."""

    def __init__(self, run: Run, device: torch.device, raw: bool = False) -> None:
        settings = run.settings.tokenizer
        self._encoder_spec, self._raw = (settings.encoder, settings.encoder_layer, device), raw
        self._folder = run.folder / "features" / digest([*self._encoder_spec[:2], raw])
        self.kept: dict[str, Tensor] = {}
        for path in sorted(self._folder.glob("*.safetensors")):
            self.kept |= read_tensors(path)

    def new_encoder(self) -> SpeechEncoder:
        return SpeechEncoder(*self._encoder_spec, exact=self._raw)

    def of(self, key: str, samples: Callable[[], np.ndarray]) -> Tensor:
        if key in self.kept:
            return self.kept[key]
        return torch.from_numpy(samples()) if self._raw else self._frozen.features(samples())

    def keep(self, clips: dict[str, Tensor]) -> None:
        if new := {key: tensor for key, tensor in clips.items() if key not in self.kept}:
            path = self._folder / f"{digest(list(new))}.safetensors"
            write_tensors(path, new)
            self.kept |= read_tensors(path)

    @cached_property
    def _frozen(self) -> SpeechEncoder:
        return self.new_encoder()
