"""Which device to use, and which precision is fast on it."""

import ctypes
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from gmagen.errors import GmagenError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_CONTEXT_BYTES = 2_000_000_000  # what CUDA and its libraries take in each process
_WORKING_ROOM = 8  # times a model's weights, for its activations and caches


def choose_device(name: str) -> torch.device:
    _reuse_freed_memory()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise GmagenError(f"Cannot use device {name!r} ({reason}). Try --device cpu.") from error
    return torch.device(name)


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16 only where the hardware has it: emulated, it is over 100 times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = (
            device.type == "cpu"
            and torch.backends.cpu.get_cpu_capability() == "AVX512"
            and torch.cpu._is_avx512_bf16_supported()
        )
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    enabled = fast_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def peak_memory_bytes(device: torch.device) -> int:
    """Of this process so far: on the GPU, or else in RAM."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return 0  # unknown
    import resource

    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes


def rows_that_fit(device: torch.device, row_bytes: int, most: int) -> int:
    """A power of two on a GPU, so that a small change in its free memory changes no batch."""
    if device.type != "cuda":
        return most
    rows = max(torch.cuda.mem_get_info(device)[0] // row_bytes, 1)
    return min(1 << (rows.bit_length() - 1), most)


def copies_that_fit(device: torch.device, load: Callable[[], object]) -> int:
    """How many processes could each `load` the same models. One, if their size is unknown."""
    if device.type != "cuda":
        return 1
    before = torch.cuda.memory_allocated(device)
    load()
    if (weights := torch.cuda.memory_allocated(device) - before) <= 0:
        return 1
    return max(torch.cuda.mem_get_info(device)[0] // (_WORKING_ROOM * weights + _CONTEXT_BYTES), 1)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise GmagenError(f"The GPU ran out of memory. {advice}") from error


def _reuse_freed_memory() -> None:
    """glibc maps and unmaps every large tensor, and the page faults cost as much as the maths."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
