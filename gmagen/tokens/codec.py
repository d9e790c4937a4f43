"""Audio to semantic and acoustic tokens, and back."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, MimiModel

from gmagen import audio
from gmagen.errors import GmagenError
from gmagen.hardware import autocast
from gmagen.hub import load_model, load_pretrained


class Tokens(NamedTuple):
    semantic: Tensor  # [semantic frames]
    acoustic: Tensor  # [acoustic frames, codebooks]; all that the decoder needs


class Tokenizer(Protocol):
    """The two streams may run at different rates, so positions are passed around in seconds."""

    semantic_rate_hz: float
    acoustic_rate_hz: float

    def encode(self, samples: np.ndarray) -> Tokens: ...

    def decode(self, acoustic: Tensor) -> np.ndarray: ...

    def semantic_vectors(self) -> Tensor:
        """[semantic vocabulary, dimensions]: tokens that sound alike lie close together."""

    def acoustic_vectors(self, acoustic: Tensor) -> Tensor:
        """[acoustic frames, dimensions]: the latent that the tokens stand for."""


class Mimi:
    """Its first codebook is semantic, and the decoder needs that one along with the others."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._model = load_model(MimiModel, name).to(device)
        self._device = device
        self._rate_hz = self._model.config.sampling_rate
        self.semantic_rate_hz = self.acoustic_rate_hz = float(self._model.config.frame_rate)

    @torch.no_grad()
    def encode(self, samples: np.ndarray) -> Tokens:
        wave = torch.from_numpy(audio.resample(samples, audio.RATE_HZ, self._rate_hz))
        # In fp32, as rounding to bf16 would make the tokens depend on the machine.
        codes = self._model.encode(wave[None, None].to(self._device)).audio_codes[0].cpu()
        return Tokens(codes[0].short(), codes.T.short())

    @torch.no_grad()
    def decode(self, acoustic: Tensor) -> np.ndarray:
        with autocast(self._device):
            wave = self._model.decode(self._codes(acoustic)).audio_values[0, 0]
        return audio.resample(wave.float().cpu().numpy(), self._rate_hz, audio.RATE_HZ)

    def semantic_vectors(self) -> Tensor:
        quantizer = self._model.quantizer.semantic_residual_vector_quantizer
        return quantizer.layers[0].codebook.embed.cpu()

    @torch.no_grad()
    def acoustic_vectors(self, acoustic: Tensor) -> Tensor:
        quantizer = self._model.quantizer.acoustic_residual_vector_quantizer
        return quantizer.decode(self._codes(acoustic)[:, 1:])[0].T.cpu()

    def _codes(self, acoustic: Tensor) -> Tensor:
        return acoustic.T[None].long().to(self._device)


def load_tokenizer(name: str, device: torch.device) -> Tokenizer:
    kind = load_pretrained(AutoConfig, name).model_type
    if kind != "mimi":
        raise GmagenError(f"tokenizer.codec must be a Mimi model, and {name!r} is a {kind} model.")
    return Mimi(name, device)
