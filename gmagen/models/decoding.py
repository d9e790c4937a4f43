"""Continue a batch of prompts one step at a time, with a KV cache."""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, DynamicCache, DynamicLayer

_PROMPTS_AT_ONCE = 16  # of like length, so that little of the work is on padding
_SPARE_STEPS = 48


class Draft(Protocol):
    @property
    def finished(self) -> bool: ...


class _RoomyLayer(DynamicLayer):
    """Writes each step into spare room, where the stock layer copies all that it holds."""

    def __init__(self) -> None:
        super().__init__()
        self._room = torch.empty(2, 0, 0, 0, 0)  # keys and values: [2, rows, heads, steps, width]
        self._length = 0

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        rows, heads, steps, width = keys.shape
        start, self._length = self._length, self._length + steps
        if self._length > self._room.shape[3]:
            room = keys.new_empty(2, rows, heads, self._length + _SPARE_STEPS, width)
            if start:
                room[..., :start, :] = self._room[..., :start, :]
            self._room = room
        self._room[0, ..., start : self._length, :] = keys
        self._room[1, ..., start : self._length, :] = values
        return self._room[0, ..., : self._length, :], self._room[1, ..., : self._length, :]

    def get_seq_length(self) -> int:
        return self._length

    def shrink(self, rows: int, holes: Tensor, movers: Tensor) -> None:
        """Keep the first `rows`, once the `movers` have taken the places of the `holes`."""
        self._room[:, holes] = self._room[:, movers]
        self._room = self._room[:, :rows]


def _present(prompts: Sequence[Tensor]) -> Tensor:
    """[rows, steps]: which steps are not padding, when that is on the left."""
    steps = [torch.ones(len(prompt), dtype=torch.bool, device=prompt.device) for prompt in prompts]
    return pad_sequence(steps, True, padding_side="left")


def _read(llama: Any, prompts: Sequence[Tensor]) -> Any:
    cache, mask = DynamicCache(), _present(prompts)
    llama(
        inputs_embeds=pad_sequence([*prompts], True, padding_side="left").to(llama.dtype),
        attention_mask=mask,
        position_ids=(mask.cumsum(1) - 1).clamp(min=0),
        cache=cache,
    )
    return cache


def _stacked(parts: list[Tensor], steps: int) -> Tensor:
    return torch.cat([functional.pad(part, (0, 0, steps - part.shape[2], 0)) for part in parts])


class Batch[D: Draft]:
    """`active` holds the draft of each row, in no set order."""

    def __init__(self, llama: Any, prompts: list[Tensor], drafts: list[D]) -> None:
        order = sorted(range(len(drafts)), key=lambda row: len(prompts[row]))
        prompts = [prompts[row] for row in order]
        self._llama, self.active = llama, [drafts[row] for row in order]
        self._mask = _present(prompts)
        groups = itertools.batched(prompts, _PROMPTS_AT_ONCE, strict=False)
        caches = [_read(llama, group) for group in groups]
        self._cache: Any = Cache(layer_class_to_replicate=_RoomyLayer)
        for number, parts in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
            self._cache.update(
                _stacked([part.keys for part in parts], len(prompts[-1])),
                _stacked([part.values for part in parts], len(prompts[-1])),
                number,
            )
        self.drop_finished()

    def step(self, inputs: Tensor) -> Tensor:
        """[rows, width] in, and out."""
        self._mask = functional.pad(self._mask, (0, 1), value=True)
        output = self._llama(
            inputs_embeds=inputs[:, None].to(self._llama.dtype),
            attention_mask=self._mask,
            position_ids=self._mask.sum(1, keepdim=True) - 1,
            cache=self._cache,
        )
        return output.last_hidden_state[:, 0]

    def drop_finished(self) -> None:
        """The last rows fill the holes, as closing ranks would copy the whole cache."""
        going = [row for row, draft in enumerate(self.active) if not draft.finished]
        if len(going) == len(self.active):
            return
        movers = [row for row in going if row >= len(going)]
        holes = [row for row in range(len(going)) if self.active[row].finished]
        order = [*range(len(going))]
        for hole, mover in zip(holes, movers, strict=True):
            order[hole] = mover
        self.active, self._mask = [self.active[row] for row in order], self._mask[order]
        moves = torch.tensor([holes, movers], dtype=torch.long, device=self._mask.device)
        for layer in self._cache.layers:
            layer.shrink(len(going), *moves)


def sample(logits: Tensor, allowed: Tensor, draws: Tensor, temperature: float) -> Tensor:
    """One token for each uniform draw, so that a row's luck does not depend on its batch."""
    cumulative = (logits.masked_fill(~allowed, -torch.inf) / temperature).softmax(-1).cumsum(-1)
    # A draw in (0, total] lands on a token whose probability is above zero.
    targets = (1 - draws[..., None]).clamp(min=1e-9) * cumulative[..., -1:]
    return torch.searchsorted(cumulative, targets)[..., 0]
