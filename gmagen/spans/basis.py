"""A compact view of encoder features, with the speaker's constant offset removed."""

from collections.abc import Sequence

import torch
from torch import Tensor

DIMENSIONS = 96


def centred(features: Tensor) -> Tensor:
    features = features.float()
    return features - features.mean(0)


def fit_basis(clips: Sequence[Tensor]) -> Tensor:
    """[width, DIMENSIONS] principal axes, half whitened so that no few axes drown the rest."""
    scatter = torch.zeros(clips[0].shape[1], clips[0].shape[1])
    for features in map(centred, clips):
        scatter += features.T @ features
    variances, axes = torch.linalg.eigh(scatter / sum(map(len, clips)))
    variances = variances[-DIMENSIONS:].clamp(min=1e-6)
    return axes[:, -DIMENSIONS:] / variances**0.25 / variances.sqrt().mean().sqrt()
