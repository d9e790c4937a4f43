"""The views of a clip that the filter's members and the learners listen to, by name."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gmagen.audio import RATE_HZ
from gmagen.config import OWN_ENCODER, Settings
from gmagen.models.listener import STRIDE
from gmagen.speech import spectra
from gmagen.tokens.encoder import SpeechEncoder, encoder_config

VIEW_RATE_HZ = 50.0
# With the milliseconds that one core takes over a second of audio. These are fixed, so that a
# budget picks the same members on every machine.
_SPECTRA = {
    "mel": (spectra.mel, 0.2),
    "mfcc": (spectra.mfcc, 0.2),
    "group_delay": (spectra.group_delay, 1.0),
    "gammatone": (spectra.gammatone, 3.5),
    "constant_q": (spectra.constant_q, 2.5),
    "wavelet_packets": (spectra.wavelet_packets, 0.6),
}
_MS_PER_GFLOP = 2.5
_STACKED = 4  # A listener reads every other frame, so each must span both.


class View(NamedTuple):
    of: Callable[[np.ndarray], Tensor]  # samples to [frames, width]
    skim: Callable[[np.ndarray], Tensor]  # the same in the frames that a trained listener reads
    rate_hz: float
    cost_ms: float


def full_name(name: str, settings: Settings) -> str:
    own = f"{settings.tokenizer.encoder}@{settings.tokenizer.encoder_layer}"
    return own if name == OWN_ENCODER else name


def model_and_layer(name: str) -> tuple[str, int]:
    model, _, layer = name.rpartition("@")
    return model, int(layer)


def load_view(name: str, device: torch.device) -> View:
    """By its full name."""
    if name in _SPECTRA:
        transform, cost_ms = _SPECTRA[name]
        bands = partial(_stacked, transform)
        return View(bands, bands, VIEW_RATE_HZ, cost_ms)
    encoder = SpeechEncoder(*model_and_layer(name), device)
    skim = partial(encoder.features, stride=STRIDE)
    return View(encoder.features, skim, encoder.rate_hz, _MS_PER_GFLOP * encoder.gflop_per_second)


def require_views(names: list[str]) -> None:
    """Say early, and without loading any weights, that a member's model is out of reach."""
    for name in names:
        if "@" in name:
            encoder_config(*model_and_layer(name))


def _stacked(transform: Callable[[np.ndarray], np.ndarray], samples: np.ndarray) -> Tensor:
    """Without the channel's constant colour, and at the rate of the encoders."""
    bands = transform(samples)
    frames = torch.from_numpy((bands - bands.mean(0)) / (bands.std(0) + 1e-3)).float()
    step = round(RATE_HZ / spectra.HOP / VIEW_RATE_HZ)
    return functional.pad(frames, (0, 0, 1, 2)).unfold(0, _STACKED, step).flatten(1).half()
