"""Cutting token streams by time, and the reduced strategy."""

import torch
from torch import Tensor


def frames_between(stream: Tensor, rate_hz: float, start_s: float, end_s: float) -> Tensor:
    """The frames of a stream, at any rate, between two times. Never none."""
    start = min(round(start_s * rate_hz), len(stream) - 1)
    return stream[start : max(round(end_s * rate_hz), start + 1)]


def reduce_repeats(tokens: Tensor) -> Tensor:
    return torch.unique_consecutive(tokens)
