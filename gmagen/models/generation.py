"""Sample scripts from the label-to-token LM, a batch at a time with a KV cache."""

import random

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from gmagen.hardware import fast_dtype
from gmagen.models.l2t import LabelToToken
from gmagen.models.prompts import fill
from gmagen.models.script import Piece, Script, parts_of
from gmagen.records import Label

# Dropping rows copies the whole cache, so wait until this share of them has finished.
_FINISHED_SHARE = 0.25


class _Draft:
    """One script as it is written. The limits make sure that it ends."""

    def __init__(self, model: LabelToToken, label: Label, seed: int, first_mark: int) -> None:
        self._model, self.label, self.rng = model, label, random.Random(seed)
        self._parts, self._first_mark = parts_of(label), first_mark
        self.pieces: list[list[Piece]] = []
        self._part: list[Piece] = []
        self._piece: Piece = []
        self._previous = model.end_of_part

    @property
    def finished(self) -> bool:
        return len(self.pieces) == len(self._parts)

    def state(self) -> tuple[int, ...]:
        """The model's three inputs, then whether a sound and each stop token may come next."""
        spec, index = self._model.spec, min(len(self.pieces), len(self._parts) - 1)
        length = len(self._piece)
        if self._parts[index].word:
            allowed = (length < spec.max_word_tokens, False, length > 0)
        else:
            may_break = length > 0 and len(self._part) + 1 < spec.max_carrier_pieces
            may_end = length > 0 or (not self._part and bool(self.label.slots))
            allowed = (length < spec.max_carrier_piece_tokens, may_break, may_end)
        return (self._previous, self._first_mark + index, length, *allowed)

    def add(self, token: int) -> None:
        self._previous = token
        if token < self._model.end_of_piece:
            self._piece.append(token)
            return
        if self._piece:
            self._part.append(self._piece)
            self._piece = []
        if token == self._model.end_of_part:
            self.pieces.append(self._part)
            self._part = []


class ScriptWriter:
    def __init__(self, model: LabelToToken, device: torch.device, temperature: float) -> None:
        """Takes the model over: its adapter is merged in, so it can no longer be trained."""
        self._dtype, self._temperature = fast_dtype(device), temperature
        model.llama = model.llama.merge_and_unload().to(self._dtype)
        self.model = model.to(device).requires_grad_(False)
        self._table = model.audio.table()

    @torch.inference_mode()
    def write(self, labels: list[Label], seeds: list[int]) -> list[Script]:
        """Each script draws from its own seed, whatever else is in the batch."""
        model, device = self.model, self.model.device
        drafts, marks, count = [], [], 0
        for label, seed in zip(labels, seeds, strict=True):
            drafts.append(_Draft(model, label, seed, count))
            marks.append(model.marks(label))
            count += len(marks[-1])
        all_marks = torch.cat(marks)
        prompts = [
            model.embed_text(fill(d.rng.choice(model.spec.templates), d.label)) for d in drafts
        ]
        inputs = pad_sequence(prompts, True, padding_side="left")
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=device)
        mask = torch.arange(inputs.shape[1], device=device) >= inputs.shape[1] - lengths[:, None]
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        cache = DynamicCache(config=model.llama.config)
        model.llama(inputs_embeds=inputs, attention_mask=mask, position_ids=positions, cache=cache)

        active = drafts
        while active:
            state = torch.tensor([draft.state() for draft in active], device=device)
            inputs = model.audio.embed(
                self._table, state[:, 0], all_marks[state[:, 1]], state[:, 2]
            )
            mask = functional.pad(mask, (0, 1), value=True)
            hidden = model.llama(
                inputs_embeds=inputs[:, None].to(self._dtype),
                attention_mask=mask,
                position_ids=mask.sum(1, keepdim=True) - 1,
                cache=cache,
            ).last_hidden_state[:, 0]
            draws = torch.tensor([draft.rng.random() for draft in active], device=device)
            logits = model.audio.logits(self._table, hidden.float())
            for draft, token in zip(active, self._sample(logits, state[:, 3:], draws), strict=True):
                if not draft.finished:
                    draft.add(token)
            going = [row for row, draft in enumerate(active) if not draft.finished]
            if len(going) <= (1 - _FINISHED_SHARE) * len(active):
                active, mask = [active[row] for row in going], mask[going]
                cache.batch_select_indices(torch.tensor(going, dtype=torch.long, device=device))
        return [Script(draft.label, draft.pieces) for draft in drafts]

    def _sample(self, logits: Tensor, allowed: Tensor, draws: Tensor) -> list[int]:
        sounds = allowed[:, :1].expand(-1, self.model.end_of_piece)
        logits = logits.masked_fill(torch.cat([sounds, allowed[:, 1:]], 1) == 0, -torch.inf)
        cumulative = (logits / self._temperature).softmax(-1).cumsum(-1)
        # A draw in (0, total] lands on a token whose probability is above zero.
        targets = (1 - draws[:, None]).clamp(min=1e-9) * cumulative[:, -1:]
        return torch.searchsorted(cumulative, targets)[:, 0].tolist()
