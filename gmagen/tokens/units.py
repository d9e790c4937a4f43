"""Semantic tokens from k-means over a speech encoder's frames."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gmagen import ui
from gmagen.config import AUTO, MAX_UNITS, Settings
from gmagen.errors import GmagenError
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.streams import tensor_digest

_BATCH_FRAMES = 10_000
_LEAST_BATCHES = 40


@dataclass
class Units:
    encoder: SpeechEncoder
    centroids: Tensor  # [units, encoder width]; empty until they are fitted

    @property
    def semantic_rate_hz(self) -> float:
        return self.encoder.rate_hz

    def nearest(self, frames: Tensor) -> Tensor:
        return torch.cdist(frames.float(), self.centroids).argmin(1).short()

    def semantic_vectors(self) -> Tensor:
        return self.centroids

    def semantic_digest(self) -> str:
        # The same centroids mean other sounds on another layer. In bf16, as some machines hold it.
        layer = self.encoder.body.encoder.layers[-1]
        return tensor_digest(self.centroids, *(weight.bfloat16() for weight in layer.parameters()))


def load_units(
    settings: Settings, codec_is_semantic: bool, published: Tensor, device: torch.device
) -> Units | None:
    """None if the codec's first codebook gives the semantic tokens."""
    name = settings.units.model
    if name == AUTO:
        if len(published):
            raise GmagenError("Set units.model and units.layer to what units.centroids came from.")
        if codec_is_semantic:
            return None
        name = settings.tokenizer.encoder
    encoder = SpeechEncoder(name, settings.units.layer, device, exact=True)
    if len(published) and published.shape[1] != encoder.width:
        raise GmagenError(
            f"{settings.units.centroids} has centroids of width {published.shape[1]}, "
            f"but the frames of {name!r} have width {encoder.width}."
        )
    return Units(encoder, published)


def read_centroids(file: str | None) -> Tensor:
    """[units, width], or an empty tensor if there is no file."""
    if file is None:
        return torch.empty(0)
    refusal = GmagenError(
        f"units.centroids must be a .npy or .safetensors file with one matrix of numbers, a row "
        f"for each of 2 to {MAX_UNITS} units, and {file} is not. Pickles are never read."
    )
    try:
        if Path(file).suffix.lower() == ".safetensors":
            (centroids,) = safetensors.torch.load(Path(file).read_bytes()).values()
        else:
            centroids = torch.from_numpy(np.asarray(np.load(file, allow_pickle=False), np.float32))
    except (ValueError, TypeError, EOFError, safetensors.SafetensorError) as error:
        raise refusal from error
    if (
        centroids.ndim != 2
        or not 2 <= len(centroids) <= MAX_UNITS
        or not centroids.isfinite().all()
    ):
        raise refusal
    return centroids.float().contiguous()


def fit_centroids(clips: Sequence[Tensor], count: int, seed: int) -> Tensor:
    """Only one batch of frames is in memory at a time. Every clip is seen at least once."""
    from sklearn.cluster import MiniBatchKMeans  # slow to import, and most runs do without

    total = sum(map(len, clips))
    if total < count:
        raise GmagenError(f"units.count is {count}, but the clips have only {total} frames.")
    size = min(max(_BATCH_FRAMES, 3 * count), total)
    steps = max(total // size + 1, _LEAST_BATCHES)
    model = MiniBatchKMeans(count, random_state=seed, compute_labels=False)
    with ui.progress("Clustering", steps) as advance:
        for batch in islice(_batches(clips, size, random.Random(seed)), steps):
            model.partial_fit(batch)
            advance(1)
    return torch.from_numpy(model.cluster_centers_)


def _batches(clips: Sequence[Tensor], size: int, rng: random.Random) -> Iterator[np.ndarray]:
    batch: list[Tensor] = []
    while True:
        for clip in rng.sample(clips, len(clips)):
            batch.append(clip)
            if sum(map(len, batch)) >= size:
                yield torch.cat(batch).float().numpy()
                batch = []
