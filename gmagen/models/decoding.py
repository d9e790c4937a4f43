"""Continue a batch of prompts one step at a time, with a KV cache."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, DynamicLayer

# Dropping rows copies the whole cache, so wait until this share of them has finished.
_FINISHED_SHARE = 0.25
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

    def batch_select_indices(self, indices: Tensor) -> None:
        self._room = self._room[:, indices]


class Batch[D: Draft]:
    """`active` holds the draft of each row. Some of them may have finished."""

    def __init__(self, llama: Any, prompts: list[Tensor], drafts: list[D]) -> None:
        self._llama, self.active = llama, drafts
        inputs = pad_sequence(prompts, True, padding_side="left").to(llama.dtype)
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=inputs.device)
        columns = torch.arange(inputs.shape[1], device=inputs.device)
        self._mask = columns >= inputs.shape[1] - lengths[:, None]
        self._cache = Cache(layer_class_to_replicate=_RoomyLayer)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)
        llama(
            inputs_embeds=inputs,
            attention_mask=self._mask,
            position_ids=positions,
            cache=self._cache,
        )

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
        going = [row for row, draft in enumerate(self.active) if not draft.finished]
        if len(going) <= (1 - _FINISHED_SHARE) * len(self.active):
            self.active, self._mask = [self.active[row] for row in going], self._mask[going]
            rows = torch.tensor(going, dtype=torch.long, device=self._mask.device)
            self._cache.batch_select_indices(rows)


def sample(logits: Tensor, allowed: Tensor, draws: Tensor, temperature: float) -> Tensor:
    """One token for each uniform draw, so that a row's luck does not depend on its batch."""
    cumulative = (logits.masked_fill(~allowed, -torch.inf) / temperature).softmax(-1).cumsum(-1)
    # A draw in (0, total] lands on a token whose probability is above zero.
    targets = (1 - draws[..., None]).clamp(min=1e-9) * cumulative[..., -1:]
    return torch.searchsorted(cumulative, targets)[..., 0]
