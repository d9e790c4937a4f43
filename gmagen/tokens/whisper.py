"""Whisper's encoder, on a clip's own length instead of the 30 s that it pads every clip to."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperFeatureExtractor

from gmagen.audio import RATE_HZ

SILENCE = int(0.4 * RATE_HZ)  # It has never heard speech that was not followed by some.


class WhisperBody(nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.encoder = whisper.encoder
        self._mel = WhisperFeatureExtractor(self.encoder.num_mel_bins)
        self.hop: int = 2 * self._mel.hop_length

    def inputs(self, samples: np.ndarray) -> Tensor:
        mel = self._mel(
            np.pad(samples, (0, SILENCE)), sampling_rate=RATE_HZ, padding=False, truncation=False
        )
        return torch.from_numpy(np.asarray(mel.input_features))

    def forward(self, mel: Tensor) -> tuple[Tensor]:
        """[1, bands, time] to [1, frames, width], without the silence that `inputs` added."""
        return (self.encode(mel)[:, : -(SILENCE // self.hop)],)

    def encode(self, mel: Tensor) -> Tensor:
        encoder, positions = self.encoder, self.encoder.embed_positions.weight
        frames = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel)))).mT
        windows = [
            self.attend(window + positions[: window.shape[1]])
            for window in frames.split(len(positions), 1)
        ]
        return torch.cat(windows, 1)

    def attend(self, frames: Tensor) -> Tensor:
        for layer in self.encoder.layers:
            frames = layer(frames, None)
        return frames
