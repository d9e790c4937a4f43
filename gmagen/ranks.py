"""Training in several processes, under `accelerate launch`. The first alone writes to the run."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def own() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def join(on_cpu: bool) -> None:
    """Connect to the other processes. From then on, "cuda" means this one's own GPU."""
    import torch
    from accelerate import PartialState

    PartialState(cpu=on_cpu or not torch.cuda.is_available())


def _state() -> Any:
    from accelerate import PartialState

    return PartialState()  # Every instance shares the state of the first.


def wait_for_all() -> None:
    if count() > 1:
        _state().wait_for_everyone()


def average(tensors: list[Tensor]) -> None:
    """In place, and in one message. Losses bypass `forward`, so a DDP wrapper would miss them."""
    import torch

    flat = torch.cat([tensor.flatten().float() for tensor in tensors]).to(_state().device)
    torch.distributed.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(total.view_as(tensor) / count())


def disband() -> None:
    """Ends every process but the first, which goes on to save the model."""
    if count() > 1:
        wait_for_all()
        _state().destroy_process_group()
        if own():
            raise SystemExit(0)
