"""The plain token-to-audio LM: a small Llama, trained from scratch, that predicts every codebook.

It reads the start of a source clip and then the semantic tokens. It copies nothing.
"""

import math
import random
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaModel

from gmagen.files import read_json, write_json
from gmagen.hardware import autocast
from gmagen.models.decoding import Batch, sample
from gmagen.tensors import read_tensors, write_tensors
from gmagen.tokens.streams import delay, undelay

SPEC_FILE = "codec_lm.json"
_HEAD_WIDTH = 64
_IGNORED = -100


@dataclass(frozen=True)
class CodecLMSpec:
    layers: int
    width: int
    units: int
    codebooks: int
    codebook_size: int
    source_frames: int
    max_frames: int
    max_frames_per_token: float


class Prompt(NamedTuple):
    semantic: Tensor  # [tokens]
    source: Tensor  # [frames, codebooks], of a clip in the wanted voice


class _Draft:
    """One clip's delayed rows as they are written. The first codebook's filler ends the clip."""

    def __init__(self, spec: CodecLMSpec, tokens: int, seed: int) -> None:
        self._spec, self.rng = spec, random.Random(seed)
        self.rows = [[spec.codebook_size] * spec.codebooks]  # the first is only an input
        self.frames = min(spec.max_frames, math.ceil(tokens * spec.max_frames_per_token))

    @property
    def finished(self) -> bool:
        return len(self.rows) == self.frames + self._spec.codebooks

    def add(self, row: list[int]) -> None:
        if row[0] == self._spec.codebook_size:
            self.frames = min(self.frames, len(self.rows) - 1)
        self.rows.append(row)


class CodecLM(nn.Module):
    def __init__(self, spec: CodecLMSpec) -> None:
        super().__init__()
        self.spec = spec
        config = LlamaConfig(
            vocab_size=spec.units,
            hidden_size=spec.width,
            intermediate_size=3 * spec.width,
            num_hidden_layers=spec.layers,
            num_attention_heads=spec.width // _HEAD_WIDTH,
        )
        self.llama = LlamaModel(config)
        self._filler = spec.codebook_size
        entries = spec.codebooks * (spec.codebook_size + 1)
        self.acoustic = nn.Embedding(entries, spec.width)
        nn.init.normal_(self.acoustic.weight, std=config.initializer_range)
        self.source_mark = nn.Parameter(torch.randn(spec.width) * config.initializer_range)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(spec.width, entries)

    @property
    def device(self) -> torch.device:
        return self.source_mark.device

    def _embed_rows(self, rows: Tensor) -> Tensor:
        offsets = torch.arange(self.spec.codebooks, device=self.device) * (self._filler + 1)
        return self.acoustic(rows.to(self.device) + offsets).sum(-2)

    def _embed_prompt(self, prompt: Prompt) -> Tensor:
        source = self._embed_rows(prompt.source[: self.spec.source_frames]) + self.source_mark
        return torch.cat([source, self.llama.embed_tokens(prompt.semantic.to(self.device).long())])

    def _logits(self, hidden: Tensor) -> Tensor:
        return self.head(hidden).unflatten(-1, (self.spec.codebooks, -1)).float()

    def loss(self, examples: list[tuple[Prompt, Tensor]]) -> Tensor:
        """Mean cross-entropy of each clip's acoustic tokens [frames, codebooks], and of its end."""
        inputs, targets = [], []
        for prompt, acoustic in examples:
            rows = delay(acoustic.to(self.device).long(), self._filler)
            previous = functional.pad(rows[:-1], (0, 0, 1, 0), value=self._filler)
            inputs.append(torch.cat([self._embed_prompt(prompt), self._embed_rows(previous)]))
            targets.append(rows.masked_fill(rows == self._filler, _IGNORED))
            targets[-1][len(acoustic), 0] = self._filler
        with autocast(self.device):
            # Padding on the right needs no mask, as attention is causal.
            padded = self.dropout(pad_sequence(inputs, True))
            hidden = self.llama(inputs_embeds=padded, use_cache=False)[0]
            ends = zip(hidden, map(len, inputs), map(len, targets), strict=True)
            logits = self._logits(torch.cat([row[end - count : end] for row, end, count in ends]))
        return functional.cross_entropy(logits.flatten(0, 1), torch.cat(targets).flatten())

    @torch.inference_mode()
    def write(self, prompts: list[Prompt], seeds: list[int], temperature: float) -> list[Tensor]:
        """Acoustic tokens [frames, codebooks]. Each clip draws from its own seed."""
        spec, device = self.spec, self.device
        drafts = [_Draft(spec, len(p.semantic), s) for p, s in zip(prompts, seeds, strict=True)]
        batch = Batch(self.llama, [self._embed_prompt(prompt) for prompt in prompts], drafts)
        lags = torch.arange(spec.codebooks, device=device)
        is_filler = torch.arange(self._filler + 1, device=device) == self._filler
        step = 0
        while active := batch.active:
            previous = torch.tensor([draft.rows[-1] for draft in active])
            with autocast(device):
                logits = self._logits(batch.step(self._embed_rows(previous)))
            frames = torch.tensor([draft.frames for draft in active], device=device)
            in_clip = (lags <= step) & (step - lags < frames[:, None])
            allowed = in_clip[..., None] != is_filler
            allowed[:, 0, self._filler] |= step > 0
            draws = [[draft.rng.random() for _ in range(spec.codebooks)] for draft in active]
            rows = sample(logits, allowed, torch.tensor(draws, device=device), temperature)
            for draft, row in zip(active, rows.tolist(), strict=True):
                draft.add(row)
            batch.drop_finished()
            step += 1
        return [undelay(torch.tensor(draft.rows[1:])) for draft in drafts]

    def save(self, folder: Path) -> None:
        write_json(folder / SPEC_FILE, asdict(self.spec))
        write_tensors(folder / "model.safetensors", self.state_dict())

    def load_weights(self, folder: Path) -> None:
        self.load_state_dict(read_tensors(folder / "model.safetensors"))

    @classmethod
    def load(cls, folder: Path) -> CodecLM:
        model = cls(CodecLMSpec(**read_json(folder / SPEC_FILE)))
        model.load_weights(folder)
        return model.eval()
