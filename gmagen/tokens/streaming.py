"""Whisper's encoder with a bounded look-ahead, from its spectrum to its last layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmagen.audio import RATE_HZ
from gmagen.config import Mask
from gmagen.tokens.whisper import RANGE, WhisperBody

_USUAL_PEAK, _MOST_GAIN = 1.0, 2.0  # log10 of power


class StreamingWhisper(WhisperBody):
    """No frame depends on audio that comes more than `look_ahead_ms` after its end."""

    def __init__(self, whisper: Any, mask: Mask, look_ahead_ms: int) -> None:
        super().__init__(whisper)
        self._mask = mask
        # The spectrum's window and the convolutions use up part of one frame.
        self._ahead = look_ahead_ms * RATE_HZ // 1000 // self.hop - 1

    def inputs(self, samples: np.ndarray) -> Tensor:
        """Levels follow the loudest sound so far, where Whisper's follow the whole clip's."""
        levels = self._levels(samples, "constant")
        peak = levels.amax(0).cummax(0).values
        levels = levels.maximum(peak - RANGE) + (_USUAL_PEAK - peak).clamp(max=_MOST_GAIN)
        return ((levels + 4) / 4)[None]

    def attend(self, frames: Tensor, stride: int) -> Tensor:
        """Every frame is worked out, whatever the `stride`."""
        count = frames.shape[1]
        places, sees = self._reach(count)
        blocked = frames.new_zeros(sees.shape).masked_fill(~sees.to(frames.device), -torch.inf)
        frames = frames[:, places]
        for layer in self.encoder.layers:
            frames = layer(frames, blocked[None, None])
        return frames[:, :count]

    def _reach(self, count: int) -> tuple[Tensor, Tensor]:
        """Which frames go in, and which of those each one attends to."""
        places = torch.arange(count)
        if self._mask == "time-restricted":  # Each layer adds to the look-ahead.
            return places, places <= places[:, None] + self._ahead // len(self.encoder.layers)
        # A block sees copies of the frames after it. They see no further, so depth adds nothing.
        beyond = self._ahead // 2 if self._mask == "block" else 0
        size = self._ahead - beyond + 1
        copied = torch.arange(size, count + size, size)[:, None] + torch.arange(beyond)
        owners = (copied < count).nonzero()[:, 0]
        blocks = torch.cat([places // size, owners])
        is_earlier = (torch.arange(len(blocks)) < count) & (blocks < blocks[:, None])
        return torch.cat([places, copied[copied < count]]), is_earlier | (blocks == blocks[:, None])
