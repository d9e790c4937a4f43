"""Pre-trained models that deal in text: a recogniser, and BERT."""

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoProcessor, AutoTokenizer, WhisperForConditionalGeneration

from gmagen.audio import RATE_HZ
from gmagen.errors import GmagenError
from gmagen.hardware import fast_dtype
from gmagen.hub import load_model, load_pretrained

_BATCH = 8
_WINDOW = 30 * RATE_HZ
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
        self._model.to(device, fast_dtype(device))
        codes = getattr(self._model.generation_config, "lang_to_id", None) or {}
        if language and f"<|{language}|>" not in codes:
            known = ", ".join(sorted(code.strip("<|>") for code in codes)) or "none"
            raise GmagenError(f"{name!r} has no language {language!r}. It has: {known}.")
        self._options = {"language": language, "task": "transcribe"} if codes else {}

    def transcribe(self, clips: list[np.ndarray]) -> list[str]:
        windows = [
            (number, clip[start : start + _WINDOW])
            for number, clip in enumerate(clips)
            for start in range(0, len(clip), _WINDOW)
        ]
        texts = [""] * len(clips)
        for first in range(0, len(windows), _BATCH):
            numbers, batch = zip(*windows[first : first + _BATCH], strict=True)
            for number, text in zip(numbers, self._decode(list(batch)), strict=True):
                texts[number] += text
        return [text.strip() for text in texts]

    def _decode(self, windows: list[np.ndarray]) -> list[str]:
        mel = self._processor(windows, sampling_rate=RATE_HZ, return_tensors="pt").input_features
        limits = [_SPARE_TOKENS + _TOKENS_PER_S * len(window) // RATE_HZ for window in windows]
        rows = self._model.generate(
            mel.to(self._model.device, self._model.dtype),
            max_new_tokens=max(limits),
            **self._options,
        )
        # Each is cut at its own limit, so that it does not depend on the others.
        cut = [row[:limit] for row, limit in zip(rows, limits, strict=True)]
        return list(self._processor.batch_decode(cut, skip_special_tokens=True))
