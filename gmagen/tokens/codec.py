"""Audio to semantic and acoustic tokens, and back."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import EncodecModel, MimiModel

from gmagen import audio
from gmagen.errors import GmagenError
from gmagen.files import read_json
from gmagen.hardware import autocast
from gmagen.hub import fetch, load_model
from gmagen.layers import ChunkedCausal, FloatProduct, has_fast_layers, speed_up
from gmagen.tokens.extras import Network, load_meta_encodec, load_speechtokenizer
from gmagen.tokens.streams import tensor_digest

_ENCODEC_CODEBOOKS = 8  # 6 kbit/s


class Tokens(NamedTuple):
    semantic: Tensor  # [semantic frames]
    acoustic: Tensor  # [acoustic frames, codebooks]; all that the decoder needs


class Tokenizer(ABC):
    """A codec. Units may run at another rate, so positions are passed around in seconds."""

    def __init__(
        self, books: list[Tensor], sample_rate_hz: int, frame_rate_hz: float, is_semantic: bool
    ) -> None:
        self.books, self._sample_rate_hz, self._device = books, sample_rate_hz, books[0].device
        self.semantic_rate_hz = self.acoustic_rate_hz = float(frame_rate_hz)
        self.codebooks, self.codebook_size = len(books), len(books[0])
        self.is_semantic = is_semantic  # whether its first codebook was trained to hold content

    @torch.no_grad()
    def encode(self, samples: np.ndarray) -> Tokens:
        wave = torch.from_numpy(audio.resample(samples, audio.RATE_HZ, self._sample_rate_hz))
        codes = self._encode(wave[None, None].to(self._device))[0].cpu()
        return Tokens(codes[0].short(), codes.T.short())

    @torch.no_grad()
    def decode(self, acoustic: Tensor) -> np.ndarray:
        wave = self._decode(self._codes(acoustic))[0, 0]
        return audio.resample(wave.float().cpu().numpy(), self._sample_rate_hz, audio.RATE_HZ)

    def semantic_vectors(self) -> Tensor:
        """[semantic vocabulary, dimensions]: tokens that sound alike lie close together."""
        return self.books[0].cpu()

    @torch.no_grad()
    def acoustic_vectors(self, acoustic: Tensor) -> Tensor:
        """[acoustic frames, dimensions]: the latent that the tokens stand for."""
        return self._latent(self._codes(acoustic))[0].T.cpu()

    def semantic_digest(self) -> str:
        return tensor_digest(self.books[0])

    def acoustic_digest(self) -> str:
        return tensor_digest(*self.books[: self.codebooks])

    def _codes(self, acoustic: Tensor) -> Tensor:
        return acoustic.T[None].long().to(self._device)

    @abstractmethod
    def _encode(self, wave: Tensor) -> Tensor:
        """[1, 1, samples] to [1, codebooks, frames]."""

    @abstractmethod
    def _decode(self, codes: Tensor) -> Tensor:
        """[1, codebooks, frames] to [1, 1, samples]."""

    @abstractmethod
    def _latent(self, codes: Tensor) -> Tensor:
        """[1, dimensions, frames], without the semantic codebook."""


class Mimi(Tokenizer):
    """Its first codebook is semantic, and the decoder needs that one along with the others."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._model = load_model(MimiModel, name).to(device).requires_grad_(False)
        config, quantizer = self._model.config, self._model.quantizer
        if has_fast_layers(device):
            encoder, decoder = self._model.encoder, self._model.decoder
            speed_up(encoder, FloatProduct)
            speed_up(decoder, FloatProduct)
            # The convolution at the frame rate reaches furthest. The others add under two frames.
            hop = math.prod(config.upsampling_ratios)
            reaches = config.last_kernel_size + 1, config.kernel_size + 1
            encoder.encoder_seanet = ChunkedCausal(encoder.encoder_seanet, reaches[0], hop, 1)
            decoder.decoder_seanet = ChunkedCausal(decoder.decoder_seanet, reaches[1], 1, hop)
        self._acoustic = quantizer.acoustic_residual_vector_quantizer
        layers = [*quantizer.semantic_residual_vector_quantizer.layers, *self._acoustic.layers]
        books = [layer.codebook.embed for layer in layers]
        super().__init__(books, config.sampling_rate, config.frame_rate, is_semantic=True)

    def _encode(self, wave: Tensor) -> Tensor:
        with autocast(self._device):
            return self._model.encode(wave, num_quantizers=self.codebooks).audio_codes

    def _decode(self, codes: Tensor) -> Tensor:
        with autocast(self._device):
            return self._model.decode(codes).audio_values

    def _latent(self, codes: Tensor) -> Tensor:
        return self._acoustic.decode(codes[:, 1:])


class ResidualCodec(Tokenizer):
    """EnCodec or SpeechTokenizer: each codebook quantises what the ones before it left over."""

    def __init__(self, network: Network, device: torch.device, is_semantic: bool) -> None:
        for module in (network.encoder, network.quantizers, network.decoder):
            module.to(device).requires_grad_(False).eval()
        self._network, self._quantizers = network, list[Any](network.quantizers)
        every = torch.arange(network.codebook_size, device=device)[None]
        books = [quantizer.decode(every)[0].T for quantizer in self._quantizers]
        super().__init__(books, network.sample_rate_hz, network.frame_rate_hz, is_semantic)
        if not is_semantic:
            self.codebooks = min(self.codebooks, _ENCODEC_CODEBOOKS)

    def _encode(self, wave: Tensor) -> Tensor:
        residual, codes = self._network.encoder(wave), []
        for quantizer in self._quantizers[: self.codebooks]:
            codes.append(quantizer.encode(residual))
            residual = residual - quantizer.decode(codes[-1])
        return torch.stack(codes, 1)

    def _decode(self, codes: Tensor) -> Tensor:
        return self._network.decoder(self._sum(codes, first=0))

    def _latent(self, codes: Tensor) -> Tensor:
        return self._sum(codes, first=int(self.is_semantic))

    def _sum(self, codes: Tensor, first: int) -> Tensor:
        parts = [self._quantizers[k].decode(codes[:, k]) for k in range(first, codes.shape[1])]
        return torch.stack(parts).sum(0)


def load_tokenizer(name: str, device: torch.device, codebooks: int | None = None) -> Tokenizer:
    """`codebooks` is how many to encode with. Any number of them can be decoded."""
    tokenizer = _load(name, device)
    if codebooks and codebooks > len(tokenizer.books):
        raise GmagenError(
            f"tokenizer.codebooks is {codebooks}, but {name!r} has {len(tokenizer.books)}."
        )
    tokenizer.codebooks = codebooks or tokenizer.codebooks
    return tokenizer


def _load(name: str, device: torch.device) -> Tokenizer:
    if name.endswith(".th"):
        return ResidualCodec(load_meta_encodec(Path(name)), device, is_semantic=False)
    config = read_json(fetch(name, "config.json"))
    kind = config.get("model_type")
    if kind == "mimi":
        return Mimi(name, device)
    if kind == "encodec":
        return ResidualCodec(_load_encodec(name), device, is_semantic=False)
    if "semantic_dimension" in config:
        return ResidualCodec(load_speechtokenizer(name, config), device, is_semantic=True)
    raise GmagenError(
        f"tokenizer.codec must be Mimi, EnCodec or SpeechTokenizer, and {name!r} is a {kind} model."
    )


def _load_encodec(name: str) -> Network:
    model = load_model(EncodecModel, name)
    config = model.config
    if config.audio_channels != 1 or config.normalize:
        raise GmagenError(f"{name!r} is an EnCodec for stereo music. Use the 24 kHz one.")
    return Network(
        model.encoder,
        model.quantizer.layers,
        model.decoder,
        config.codebook_size,
        config.sampling_rate,
        config.sampling_rate / config.hop_length,
    )
