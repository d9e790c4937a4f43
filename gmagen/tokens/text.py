"""Pre-trained models that deal in text: a recogniser, and BERT."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoProcessor, AutoTokenizer, WhisperForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from gmagen.audio import RATE_HZ
from gmagen.errors import GmagenError
from gmagen.hardware import fast_dtype
from gmagen.hub import load_model, load_pretrained
from gmagen.tokens.whisper import WhisperBody

_BATCH = 16
_WINDOW = 30 * RATE_HZ
# Padding to 10 s gives much the same words as padding to 30, in a quarter of the time.
_STEP, _SILENCE = 10 * RATE_HZ, 2 * RATE_HZ
_TOKENS_PER_S, _SPARE_TOKENS = 10, 12  # The limit ends a transcript that repeats itself.


class TextEncoder:
    def __init__(self, name: str, device: torch.device) -> None:
        self._tokenizer = load_pretrained(AutoTokenizer, name)
        self._model = load_model(AutoModel, name).to(device, fast_dtype(device))
        self.width: int = self._model.config.hidden_size

    @torch.no_grad()
    def read(self, text: str) -> Tensor:
        """[tokens, width], without the markers at either end unless there is nothing else."""
        most = self._model.config.max_position_embeddings - 2
        inputs = self._tokenizer(text, truncation=True, max_length=most, return_tensors="pt")
        states = self._model(inputs.input_ids.to(self._model.device)).last_hidden_state[0]
        return (states[1:-1] if len(states) > 2 else states).half().cpu()


class Recogniser:
    def __init__(self, name: str, language: str | None, device: torch.device) -> None:
        """Without a `language`, Whisper guesses it for each clip."""
        self._processor = load_pretrained(AutoProcessor, name)
        self._model = load_model(WhisperForConditionalGeneration, name)
        self._body = WhisperBody(self._model.to(device, fast_dtype(device)).model)
        codes = getattr(self._model.generation_config, "lang_to_id", None) or {}
        if language and f"<|{language}|>" not in codes:
            known = ", ".join(sorted(code.strip("<|>") for code in codes)) or "none"
            raise GmagenError(f"{name!r} has no language {language!r}. It has: {known}.")
        self._options = {"language": language, "task": "transcribe"} if codes else {}

    def transcribe(self, clips: list[np.ndarray]) -> list[str]:
        """Clips go in batches of one padded length, so none depends on the others."""
        by_length: dict[int, list[tuple[tuple[int, int], np.ndarray]]] = defaultdict(list)
        for number, clip in enumerate(clips):
            for start in range(0, len(clip), _WINDOW):
                window = clip[start : start + _WINDOW]
                length = min(math.ceil((len(window) + _SILENCE) / _STEP) * _STEP, _WINDOW)
                by_length[length].append(((number, start), window))
        heard: dict[tuple[int, int], str] = {}
        for length, windows in by_length.items():
            for first in range(0, len(windows), _BATCH):
                places, batch = zip(*windows[first : first + _BATCH], strict=True)
                heard |= dict(zip(places, self._decode(list(batch), length), strict=True))
        texts = [""] * len(clips)
        for (number, _), text in sorted(heard.items()):
            texts[number] += text
        return [text.strip() for text in texts]

    @torch.no_grad()
    def _decode(self, windows: list[np.ndarray], length: int) -> list[str]:
        mel = self._processor.feature_extractor(
            windows, sampling_rate=RATE_HZ, max_length=length, return_tensors="pt"
        ).input_features.to(self._model.device, self._model.dtype)
        states = self._body.encoder.layer_norm(self._body.encode(mel))
        limits = [_SPARE_TOKENS + _TOKENS_PER_S * len(window) // RATE_HZ for window in windows]
        rows = self._model.generate(
            encoder_outputs=BaseModelOutput(states), max_new_tokens=max(limits), **self._options
        )
        cut = [row[:limit] for row, limit in zip(rows, limits, strict=True)]
        return list(self._processor.batch_decode(cut, skip_special_tokens=True))
