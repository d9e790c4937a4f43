"""Preformer: a listener whose decoder is a pre-trained GPT, under one cross-attention layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from gmagen.hardware import fast_dtype
from gmagen.hub import load_model, load_pretrained
from gmagen.models.listener import WIDTH, Listener, Sound
from gmagen.models.vocabulary import END, Vocabulary

_REMEMBERED_LABELS = 8192


class _Gpt:
    """Frozen, so each label is read once. Not a module, so that its weights are never saved."""

    def __init__(self, name: str, vocabulary: Vocabulary) -> None:
        self._model = load_model(AutoModel, name).requires_grad_(False)
        tokenizer = load_pretrained(AutoTokenizer, name)
        pieces = tokenizer(vocabulary.texts(), add_special_tokens=False).input_ids
        table = self._model.get_input_embeddings().weight.float()
        # A label's token may be several of the GPT's own.
        self._table = torch.stack([table[ids or [0]].mean(0) for ids in pieces])
        self.width: int = table.shape[1]
        self._most = self._model.config.max_position_embeddings
        self._known: dict[tuple[int, ...], Tensor] = {}

    def _run(self, tokens: Tensor, start: int, cache: Any = None) -> Any:
        model = self._model.to(tokens.device, fast_dtype(tokens.device))
        places = torch.arange(start, start + tokens.shape[1], device=tokens.device)
        return model(
            inputs_embeds=self._table[tokens.cpu()].to(tokens.device, model.dtype),
            position_ids=places.clamp(max=self._most - 1)[None],
            cache=cache,
            use_cache=True,
        )

    def read(self, previous: Tensor) -> Tensor:
        """[clips, steps] to [clips, steps, width]. After the first step, END is padding."""
        keys = [(END, *(token for token in row if token != END)) for row in previous.tolist()]
        if len(self._known) > _REMEMBERED_LABELS:
            self._known.clear()
        if new := list(dict.fromkeys(key for key in keys if key not in self._known)):
            tokens = pad_sequence([previous.new_tensor(key) for key in new], True)
            states = self._run(tokens, 0).last_hidden_state
            self._known |= {k: row[: len(k)].clone() for k, row in zip(new, states, strict=True)}
        return pad_sequence([self._known[key] for key in keys], True).float()

    def stepper(self) -> Callable[[Tensor], Tensor]:
        cache, steps = None, 0

        def step(previous: Tensor) -> Tensor:
            nonlocal cache, steps
            output = self._run(previous[:, None], steps, cache)
            cache, steps = output.past_key_values, steps + 1
            return output.last_hidden_state.float()

        return step


class Preformer(Listener):
    def __init__(self, vocabulary: Vocabulary, feature_width: int, gpt: str, **spec: Any) -> None:
        super().__init__(vocabulary, feature_width, **spec)
        del self.history
        self._spec["gpt"], self._gpt = gpt, _Gpt(gpt, vocabulary)
        # A few of GPT-2's dimensions are huge whatever the text. Each gets a scale of its own.
        states = self._gpt.read(torch.tensor([[END, token] for token in self._some_tokens()]))[:, 1]
        self.register_buffer("mean", states.mean(0))
        self.register_buffer("spread", states.std(0, correction=0) + 1e-3)
        self.bridge = nn.Sequential(
            nn.LayerNorm(self._gpt.width), nn.Linear(self._gpt.width, WIDTH)
        )

    def _some_tokens(self) -> range:
        count = len(self.vocabulary.tokens)
        return range(END + 1, count, count // 64 + 1)

    def _joined(self, sound: Sound, previous: Tensor, states: Tensor) -> Tensor:
        history = self.bridge((states - self.get_buffer("mean")) / self.get_buffer("spread"))
        return self._next_logits(sound, history + self.embed(previous))

    def _after(self, sound: Sound, previous: Tensor) -> Tensor:
        return self._joined(sound, previous, self._gpt.read(previous))

    def stepper(self, sound: Sound) -> Callable[[Tensor], Tensor]:
        step = self._gpt.stepper()
        return lambda previous: self._joined(sound, previous[:, None], step(previous))
