"""The codecs that need an optional package: Meta's own EnCodec files, and SpeechTokenizer."""

import importlib
import importlib.util
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from gmagen.errors import GmagenError
from gmagen.hub import fetch

_META_RATE_HZ, _META_CODEBOOKS, _META_CODEBOOK_SIZE = 24_000, 32, 1024


class Network(NamedTuple):
    """The parts that EnCodec and its descendants share, whichever package builds them."""

    encoder: nn.Module
    quantizers: nn.ModuleList  # one for each codebook, with `encode` and `decode`
    decoder: nn.Module
    codebook_size: int
    sample_rate_hz: int
    frame_rate_hz: float


def load_meta_encodec(path: Path) -> Network:
    """The causal 24 kHz model."""
    modules, quantization = (_import("encodec", part) for part in ("modules", "quantization"))
    with _without_deprecations():
        encoder = modules.SEANetEncoder(causal=True)
        decoder = modules.SEANetDecoder(causal=True)
    quantizer = quantization.ResidualVectorQuantizer(
        encoder.dimension, _META_CODEBOOKS, _META_CODEBOOK_SIZE
    )
    parts = nn.ModuleDict({"encoder": encoder, "quantizer": quantizer, "decoder": decoder})
    _load_weights(parts, path, "Meta's 24 kHz EnCodec")
    frame_rate_hz = _META_RATE_HZ / encoder.hop_length
    return Network(
        encoder, quantizer.vq.layers, decoder, quantizer.bins, _META_RATE_HZ, frame_rate_hz
    )


def load_speechtokenizer(name: str, config: dict[str, Any]) -> Network:
    with _without_deprecations():
        model = _import("speechtokenizer", "model").SpeechTokenizer(config)
    _load_weights(model, fetch(name, "SpeechTokenizer.pt"), "the model in its config.json")
    return Network(
        model.encoder,
        model.quantizer.vq.layers,
        model.decoder,
        model.quantizer.bins,
        model.sample_rate,
        model.sample_rate / model.downsample_rate,
    )


def _without_deprecations() -> warnings.catch_warnings:
    return warnings.catch_warnings(action="ignore", category=FutureWarning)


def _import(package: str, module: str) -> Any:
    """One module, without running the package's `__init__`.

    That imports torchaudio, which the networks never use and which fails beside many torch builds.
    """
    if spec := importlib.util.find_spec(package):
        sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
    try:
        return importlib.import_module(f"{package}.{module}")
    except ImportError as error:
        raise GmagenError(
            f'This codec needs the {package} extra: pip install "gmagen[{package}]". ({error})'
        ) from error


def _load_weights(model: nn.Module, path: Path, expected: str) -> None:
    """`weights_only` reads tensors and refuses the rest, so the file cannot run code."""
    try:
        model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError) as error:
        raise GmagenError(f"{path} does not hold the weights of {expected}, alone.") from error
