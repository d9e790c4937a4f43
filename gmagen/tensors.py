"""Tensors on disk, always as safetensors."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch

from gmagen import seals
from gmagen.files import damaged, write_bytes

_FLOATS = {"F16": np.float16, "F32": np.float32}
_NOTES = "__metadata__"


def write_tensors(
    path: Path,
    tensors: dict[str, torch.Tensor],
    seal: str | None = None,
    notes: dict[str, str] | None = None,
) -> None:
    """With `seal`, the file can be checked by `seals.is_intact` with that key."""
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    if seal is None:
        write_bytes(path, safetensors.torch.save(plain, notes))
    else:
        seals.write_sealed(path, safetensors.torch.save(plain, seals.BLANK | (notes or {})), seal)


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Memory-mapped: a tensor costs no memory until it is read."""
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise damaged(path) from error


def read_notes(path: Path) -> dict[str, str]:
    return dict(_header(path)[0][_NOTES])


class Stored(NamedTuple):
    """A tensor of floats in a file. Unlike a mapped one, it costs no memory after it is read."""

    path: Path
    offset: int
    dtype: type
    shape: tuple[int, ...]

    def read(self) -> torch.Tensor:
        values: np.ndarray = np.fromfile(
            self.path, self.dtype, math.prod(self.shape), offset=self.offset
        )
        return torch.from_numpy(values.reshape(self.shape))


def locate_tensors(path: Path) -> dict[str, Stored]:
    """Reads only the header."""
    try:
        header, start = _header(path)
        return {
            name: Stored(path, start + at["data_offsets"][0], _FLOATS[at["dtype"]], (*at["shape"],))
            for name, at in header.items()
            if name != _NOTES
        }
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(path) from error


def _header(path: Path) -> tuple[dict[str, Any], int]:
    """The header, and where the data starts."""
    with path.open("rb") as file:
        size = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        return json.loads(file.read(size)), file.tell()
