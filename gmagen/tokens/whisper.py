"""Whisper's encoder, on a clip's own length instead of the 30 s that it pads every clip to."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperFeatureExtractor

from gmagen.audio import RATE_HZ

SILENCE = int(0.4 * RATE_HZ)  # It has never heard speech that was not followed by some.
RANGE = 8.0  # of the levels that it is given, in log10 of power


class WhisperBody(nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.encoder = whisper.encoder
        self._mel = WhisperFeatureExtractor(self.encoder.num_mel_bins)
        self._filters = torch.from_numpy(self._mel.mel_filters.T).float()
        self.hop: int = 2 * self._mel.hop_length

    def inputs(self, samples: np.ndarray) -> Tensor:
        levels = self._levels(samples, "reflect")
        return ((levels.maximum(levels.max() - RANGE) + 4) / 4)[None]

    def _levels(self, samples: np.ndarray, pad_mode: str) -> Tensor:
        """[bands, time], in log10 of power."""
        size, wave = self._mel.n_fft, torch.from_numpy(np.pad(samples, (0, SILENCE))).float()
        spectrum = torch.stft(
            wave,
            size,
            self._mel.hop_length,
            window=torch.hann_window(size),
            pad_mode=pad_mode,
            return_complex=True,
        )[:, :-1]
        power = spectrum.real.square() + spectrum.imag.square()
        return (self._filters @ power).clamp(min=1e-10).log10()

    def forward(self, mel: Tensor, stride: int = 1) -> tuple[Tensor]:
        """[1, bands, time] to [1, frames, width], without the silence that `inputs` added."""
        return (self.encode(mel, stride)[:, : -(SILENCE // self.hop)],)

    def encode(self, mel: Tensor, stride: int = 1) -> Tensor:
        encoder, positions = self.encoder, self.encoder.embed_positions.weight
        frames = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel)))).mT
        windows = [
            self.attend(window + positions[: window.shape[1]], stride)
            for window in frames.split(len(positions), 1)
        ]
        return torch.cat(windows, 1)

    def attend(self, frames: Tensor, stride: int) -> Tensor:
        """The last layer works out only each `stride`th frame, which stands in for those after."""
        *earlier, last = self.encoder.layers
        for layer in earlier:
            frames = layer(frames, None)
        normed = last.self_attn_layer_norm(frames)
        kept = frames[:, ::stride] + last.self_attn(normed[:, ::stride], key_value_states=normed)[0]
        kept = kept + last.fc2(last.activation_fn(last.fc1(last.final_layer_norm(kept))))
        return kept.repeat_interleave(stride, 1)[:, : frames.shape[1]]
