"""Tensors on disk, always as safetensors."""

from pathlib import Path

import safetensors.torch
import torch

from gmagen.files import damaged, write_bytes


def write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain))


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Memory-mapped: a tensor costs no memory until it is read."""
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise damaged(path) from error
