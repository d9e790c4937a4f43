"""Faster stand-ins for the layers of a frozen model on a CPU.

torch repacks a convolution's weights on every call, and keeps time as the last axis. These treat a
convolution as a matrix product over frames, with weights that are packed once.
"""

import platform
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gmagen.hardware import fast_dtype

# Without VNNI, two products are summed in 16 bits, which 8-bit weights would overflow.
_WEIGHT_STEPS = 63
_INPUT_STEPS = 255
_ROUND_ROWS = 8  # oneDNN compiles a kernel for each new number of rows
_CHUNK_FRAMES = 32
_CAUSAL_CHUNK_FRAMES = 48

Product = Callable[[Tensor, Tensor | None], nn.Module]  # from a weight [out, in] and a bias


def has_fast_layers(device: torch.device) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


class FloatProduct(nn.Module):
    """In bf16 where the CPU has it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._dtype = fast_dtype(weight.device)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(self._dtype).contiguous())
        self._bias = None if bias is None else bias.to(self._dtype)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self._dtype).contiguous()
        return torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, "none", [], "")


class Int8Product(nn.Module):
    """Twice as fast again. Each row has its own scale, so that a loud frame coarsens no other."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        weight = weight.float()
        self._steps = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_STEPS
        rounded = (weight / self._steps[:, None]).round()
        self._weight = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._sums = (rounded.sum(1) * self._steps).numpy()
        self._bias = (torch.zeros(len(weight)) if bias is None else bias.float()).numpy()

    def forward(self, rows: Tensor) -> Tensor:
        flat = rows.float().flatten(0, -2)
        flat = flat if flat.stride(1) == 1 else flat.contiguous()
        # Rows may overlap, as the windows of a convolution do.
        values = flat.as_strided([(len(flat) - 1) * flat.stride(0) + flat.shape[1]], [1])
        levels, lows, steps = _quantise(values.numpy(), *flat.shape, flat.stride(0))
        sums = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(levels),
            *(1.0, 0, self._weight, self._steps, self._zeros, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )[: len(flat)]
        _restore(sums.numpy(), lows, steps, self._sums, self._bias)
        return sums.unflatten(0, rows.shape[:-1])


@numba.njit(cache=True, fastmath=True)
def _quantise(
    values: np.ndarray, rows: int, width: int, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    levels = np.empty((-(-rows // _ROUND_ROWS) * _ROUND_ROWS, width), np.uint8)
    levels[rows:] = 0
    lows, steps = np.empty(rows, np.float32), np.empty(rows, np.float32)
    for row in range(rows):
        window, out = values[row * stride : row * stride + width], levels[row]
        # Floats order as their bits do, sign aside, and only integer extremes are vectorised.
        bits, highest, lowest = window.view(np.int32), np.int32(0), np.uint32(1 << 31)
        for at in range(width):
            highest, lowest = max(highest, bits[at]), max(lowest, np.uint32(bits[at]))
        low, high = np.uint32(lowest).view(np.float32), np.int32(highest).view(np.float32)
        step = np.float32(np.maximum(high - low, 1e-20) / _INPUT_STEPS)
        # Zero falls on a level, as most outputs of a GELU are close to it.
        zero, scale = np.float32(np.floor(-low / step)), np.float32(1) / step
        for at in range(width):
            level = np.int32(window[at] * scale + zero + np.float32(0.5))
            out[at] = min(max(level, 0), _INPUT_STEPS)
        lows[row], steps[row] = -zero * step, step
    return levels, lows, steps


@numba.njit(cache=True, fastmath=True)
def _restore(
    sums: np.ndarray, lows: np.ndarray, steps: np.ndarray, weight_sums: np.ndarray, bias: np.ndarray
) -> None:
    for row in range(len(sums)):
        out, step, low = sums[row], steps[row], lows[row]
        for at in range(len(out)):
            out[at] = out[at] * step + low * weight_sums[at] + bias[at]


def _windows(channels: Tensor, size: int, stride: int) -> Tensor:
    """[1, channels, time] to a view [windows, size * channels]."""
    frames = channels[0].T.contiguous()
    return frames.flatten().unfold(0, size * frames.shape[1], stride * frames.shape[1])


class _Convolution(nn.Module):
    def __init__(self, conv: nn.Conv1d, product: Product) -> None:
        super().__init__()
        self._size, self._stride = conv.kernel_size[0], conv.stride[0]
        self._padding = int(conv.padding[0])
        self._product = product(conv.weight.mT.flatten(1), conv.bias)

    def forward(self, channels: Tensor) -> Tensor:
        padded = _pad_frames(channels, (self._padding, self._padding))
        return self._product(_windows(padded, self._size, self._stride)).T[None]


class _Upsampling(nn.Module):
    """A transposed convolution twice as wide as its stride: each two frames give `stride` more."""

    def __init__(self, conv: nn.ConvTranspose1d, product: Product) -> None:
        super().__init__()
        self._width, (stride,) = conv.out_channels, conv.stride
        halves = conv.weight.unflatten(2, (2, stride)).flip(2)
        bias = None if conv.bias is None else conv.bias.repeat(stride)
        self._product = product(halves.permute(3, 1, 2, 0).flatten(2).flatten(0, 1), bias)

    def forward(self, channels: Tensor) -> Tensor:
        pairs = _windows(_pad_frames(channels, (1, 1)), 2, 1)
        return self._product(pairs).view(1, -1, self._width).mT


class _GroupedConvolution(nn.Module):
    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self._dtype = fast_dtype(conv.weight.device)
        self._padding, self._size = int(conv.padding[0]), conv.kernel_size[0]
        (self._stride,) = conv.stride
        self._shape = ([0, 0], [1, self._stride], [1, 1], conv.groups)
        weight = conv.weight[:, :, None].to(self._dtype)
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._shape)
        self._bias = None if conv.bias is None else conv.bias.to(self._dtype)

    def forward(self, channels: Tensor) -> Tensor:
        # oneDNN's own padding is a hundred times slower on a clip shorter than the kernel.
        length = channels.shape[2] + 2 * self._padding
        spare = -length % (4 * _ROUND_ROWS)
        padded = _pad_frames(channels.to(self._dtype), (self._padding, self._padding + spare))
        rows = padded[:, :, None].contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise(
            rows, self._weight, self._bias, *self._shape, "none", [], ""
        )[:, :, 0, : (length - self._size) // self._stride + 1].to(channels.dtype)


class ChunkedFrontEnd(nn.Module):
    """wav2vec 2.0's convolutions, on as much audio at a time as fits in a core's cache."""

    def __init__(self, layers: nn.ModuleList) -> None:
        super().__init__()
        self._hop = self._reach = 1
        for layer in list[Any](layers):
            self._reach += (layer.conv.kernel_size[0] - 1) * self._hop
            self._hop *= layer.conv.stride[0]
        first: Any = layers[0]
        self._first = [first] if isinstance(first.layer_norm, nn.GroupNorm) else []
        self._layers = nn.Sequential(*layers[len(self._first) :])

    def forward(self, samples: Tensor) -> Tensor:
        begin = self._normalising(samples[None]) if self._first else nn.Identity()
        step = _CHUNK_FRAMES * self._hop
        chunks = (
            samples[None, :, start : start + step + self._reach - self._hop]
            for start in range(0, samples.shape[1] - self._reach + 1, step)
        )
        return torch.cat([self._layers(begin(chunk)).mT for chunk in chunks], 1).mT

    def _normalising(self, samples: Tensor) -> Callable[[Tensor], Tensor]:
        """The first layer. Its norm is over the whole clip, and follows from the samples alone."""
        (layer,) = self._first
        weight, norm = layer.conv.weight[:, 0], layer.layer_norm
        shape = (*layer.conv.kernel_size, *layer.conv.stride)
        windows = _windows(samples, *shape)
        variances = (weight @ torch.cov(windows.T, correction=0) * weight).sum(1)
        weight = weight * (norm.weight * (variances + norm.eps).rsqrt())[:, None]
        bias = norm.bias - weight @ windows.mean(0)
        return lambda chunk: layer.activation(
            functional.linear(_windows(chunk, *shape), weight, bias)
        ).T[None]


class ChunkedCausal(nn.Module):
    """Causal convolutions on a few frames at a time, so that memory does not follow the length."""

    def __init__(self, stack: nn.Module, reach: int, step_in: int, step_out: int) -> None:
        """A frame is `step_in` inputs and `step_out` outputs, and hears `reach` frames before."""
        super().__init__()
        self._stack, self._reach, self._in, self._out = stack, reach, step_in, step_out

    def forward(self, channels: Tensor, **options: Any) -> Tensor:
        chunks = []
        for frame in range(0, -(-channels.shape[2] // self._in), _CAUSAL_CHUNK_FRAMES):
            past = min(frame, self._reach)
            inputs = slice((frame - past) * self._in, (frame + _CAUSAL_CHUNK_FRAMES) * self._in)
            chunks.append(self._stack(channels[..., inputs], **options)[..., past * self._out :])
        return torch.cat(chunks, 2)


@torch.no_grad()
def speed_up(model: nn.Module, product: Product) -> None:
    """Replace the layers that have a stand-in. The model then takes one clip at a time."""
    for parent in list(model.modules()):
        if getattr(parent, "pad_mode", None) == "constant":
            vars(parent)["_pad1d"] = _pad_frames  # Mimi's own would make time the last axis again.
        for name, layer in parent.named_children():
            if stand_in := _stand_in(layer, product):
                setattr(parent, name, stand_in)


def _stand_in(layer: nn.Module, product: Product) -> nn.Module | None:
    if isinstance(layer, nn.Linear):
        return product(layer.weight.detach(), layer.bias)
    if not isinstance(layer, nn.Conv1d | nn.ConvTranspose1d) or layer.dilation != (1,):
        return None
    if isinstance(layer, nn.Conv1d):
        return _Convolution(layer, product) if layer.groups == 1 else _GroupedConvolution(layer)
    doubles = (layer.groups, layer.padding) == (1, (0,)) and layer.kernel_size[
        0
    ] == 2 * layer.stride[0]
    return _Upsampling(layer, product) if doubles else None


def _pad_frames(channels: Tensor, paddings: tuple[int, int], mode: str = "constant") -> Tensor:
    return functional.pad(channels.mT, (0, 0, *paddings), mode).mT if any(paddings) else channels
