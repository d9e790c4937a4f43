"""Sample scripts from the label-to-token LM, a batch at a time with a KV cache."""

import random

import torch

from gmagen.hardware import autocast, fast_dtype
from gmagen.layers import Int8Product, has_fast_layers, speed_up
from gmagen.models.decoding import Batch, sample
from gmagen.models.l2t import LabelToToken
from gmagen.models.phrasebook import Group, Phrasebook, Quote
from gmagen.models.prompts import fill
from gmagen.models.script import Piece, Script, parts_of, plain_script
from gmagen.records import Label


class _Draft:
    """One script as it is written. The limits make sure that it ends."""

    def __init__(
        self,
        model: LabelToToken,
        label: Label,
        rng: random.Random,
        first_mark: int,
        quotes: list[Quote],
    ) -> None:
        self._model, self.label, self.rng = model, label, rng
        self._parts = parts_of(label) if model.spec.spans else parts_of(label)[:1]
        self._first_mark = first_mark
        self.pieces: list[list[Piece]] = []
        self._part: list[Piece] = []
        self._piece: Piece = []
        self._previous = model.end_of_part
        self._quotes = quotes
        self._begin_part()

    def _begin_part(self) -> None:
        rests = [quote[len(self.pieces) :] for quote in self._quotes]
        self._tokens: list[list[int]] = []  # what each quote still has to say in this part
        if rests and rests[0] and rests[0][0] is not None:
            self._tokens = [self._model.tokens_of(rest[0] or []) for rest in rests]
        self._finish_if_settled()

    def _finish_if_settled(self) -> None:
        """Once one quote is left and it gives every later part, there is nothing more to choose."""
        rests = [quote[len(self.pieces) :] for quote in self._quotes]
        if rests and None not in rests[0] and all(rest == rests[0] for rest in rests):
            self.pieces += [pieces or [] for pieces in rests[0]]
            self._tokens = []

    def quoted(self) -> list[int]:
        """The tokens that may come next, or none if the LM is free."""
        return [tokens[0] for tokens in self._tokens]

    @property
    def finished(self) -> bool:
        return len(self.pieces) == len(self._parts)

    def state(self) -> tuple[int, ...]:
        """The model's three inputs, then whether a sound and each stop token may come next."""
        spec, index = self._model.spec, len(self.pieces)
        length = len(self._piece)
        if self._tokens:
            allowed = (False, False, False)
        elif self._parts[index].word:
            allowed = (length < spec.max_word_tokens, False, length > 0)
        else:
            may_break = length > 0 and len(self._part) + 1 < spec.max_carrier_pieces
            may_end = length > 0 or (not self._part and len(self._parts) > 1)
            allowed = (length < spec.max_carrier_piece_tokens, may_break, may_end)
        return (self._previous, self._first_mark + index, length, *allowed)

    def add(self, token: int) -> None:
        self._previous = token
        if self._tokens:
            going = [at for at, tokens in enumerate(self._tokens) if tokens[0] == token]
            self._quotes = [self._quotes[at] for at in going]
            self._tokens = [self._tokens[at][1:] for at in going]
        if token < self._model.end_of_piece:
            self._piece.append(token)
        elif self._piece:
            self._part.append(self._piece)
            self._piece = []
        if token == self._model.end_of_part:
            self.pieces.append(self._part)
            self._part = []
            self._begin_part()
        elif self._tokens:
            self._finish_if_settled()

    def script(self) -> Script:
        if self._model.spec.spans:
            is_quoted = bool(self._quotes) and self._quotes[0][0] is not None
            return Script(self.label, self.pieces, is_quoted)
        return plain_script(self.label, self.pieces[0])


class ScriptWriter:
    def __init__(self, model: LabelToToken, temperature: float) -> None:
        """Takes the model over: its adapter is merged in, so it can no longer be trained."""
        self._temperature = temperature
        if model.spec.precision != "4bit":  # Four bits are too coarse to hold what was learnt.
            model.llama = model.llama.merge_and_unload()
        if model.spec.precision == "fp32" and has_fast_layers(model.device):
            speed_up(model.llama, Int8Product)
        elif model.spec.precision == "fp32":
            model.llama.to(fast_dtype(model.device))
        self.model = model.requires_grad_(False)
        self._table = model.audio.table().to(fast_dtype(model.device))

    @torch.inference_mode()
    def write(
        self,
        labels: list[Label],
        seeds: list[int],
        book: Phrasebook | None = None,
        groups: list[Group] | None = None,
    ) -> list[Script]:
        """Each script draws from its own seed, whatever else is in the batch."""
        model, device = self.model, self.model.device
        drafts, marks, count = [], [], 0
        for label, seed, group in zip(labels, seeds, groups or [()] * len(labels), strict=True):
            rng = random.Random(seed)
            quotes = book.offer(label, rng, group) if book else []
            drafts.append(_Draft(model, label, rng, count, quotes))
            marks.append(model.marks(label))
            count += len(marks[-1])
        all_marks = torch.cat(marks)
        prompts = [
            model.embed_text(fill(d.rng.choice(model.spec.templates), d.label)) for d in drafts
        ]
        batch = Batch(model.llama, prompts, drafts)
        while active := batch.active:
            state = torch.tensor([draft.state() for draft in active], device=device)
            hidden = batch.step(
                model.audio.embed(self._table, state[:, 0], all_marks[state[:, 1]], state[:, 2])
            )
            with autocast(device):
                logits = model.audio.logits(self._table, hidden.float())
            sounds = state[:, 3:4].expand(-1, model.end_of_piece)
            allowed = torch.cat([sounds, state[:, 4:]], 1).bool()
            quoted = [(row, token) for row, draft in enumerate(active) for token in draft.quoted()]
            allowed[[row for row, _ in quoted], [token for _, token in quoted]] = True
            draws = torch.tensor([draft.rng.random() for draft in active], device=device)
            tokens = sample(logits, allowed, draws, self._temperature).tolist()
            for draft, token in zip(active, tokens, strict=True):
                draft.add(token)
            batch.drop_finished()
        return [draft.script() for draft in drafts]
