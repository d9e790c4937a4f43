"""Token streams: cutting by time, the reduced strategy, and interleaving codebooks."""

import torch
from torch import Tensor
from torch.nn import functional

from gmagen.files import digest


def frames_between(stream: Tensor, rate_hz: float, start_s: float, end_s: float) -> Tensor:
    """The frames of a stream, at any rate, between two times. Never none."""
    start = min(round(start_s * rate_hz), len(stream) - 1)
    return stream[start : max(round(end_s * rate_hz), start + 1)]


def reduce_repeats(tokens: Tensor) -> Tensor:
    return torch.unique_consecutive(tokens)


def delay(codes: Tensor, filler: int) -> Tensor:
    """[frames + codebooks - 1, codebooks], with codebook k running k steps late.

    An LM can then predict a whole row at once, and still see a frame's coarser codebooks.
    """
    last = codes.shape[1] - 1
    columns = [functional.pad(c, (k, last - k), value=filler) for k, c in enumerate(codes.T)]
    return torch.stack(columns, 1)


def undelay(rows: Tensor) -> Tensor:
    frames = len(rows) - rows.shape[1] + 1
    return torch.stack([column[k : k + frames] for k, column in enumerate(rows.T)], 1)


def tensor_digest(*tensors: Tensor) -> str:
    """Tells one set of codebooks from another, whatever their model is called."""
    return digest([digest(tensor.detach().float().cpu().numpy().tobytes()) for tensor in tensors])
