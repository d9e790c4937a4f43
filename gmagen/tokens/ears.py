"""How a learner hears a clip. An ear is a plain record, so it can name a cache and be saved."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmagen import audio
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.text import Recogniser, TextEncoder
from gmagen.tokens.views import load_view, model_and_layer

Hear = Callable[[list[np.ndarray]], list[Tensor]]
_FRAMES_PER_TOKEN = 4  # A listener skips every other frame, and mixes distant ones.


class Ear(NamedTuple):
    kind: Literal["view", "samples", "streaming", "transcript"]
    # A view's name; none; the view, mask and look-ahead; the recogniser, language and text model.
    options: tuple[Any, ...] = ()

    def prepare(self, samples: np.ndarray) -> np.ndarray:
        """Trimming and levelling look at the whole clip, which a stream may not."""
        return samples if self.kind == "streaming" else audio.speech_of(samples)

    def load(self, device: torch.device) -> Hear:
        if self.kind == "transcript":
            return _transcript_features(device, *self.options)
        hear: Callable[[np.ndarray], Tensor] = torch.from_numpy
        if self.kind == "view":
            hear = load_view(self.options[0], device).of
        elif self.kind == "streaming":
            name, *limit = self.options
            hear = SpeechEncoder(*model_and_layer(name), device, streaming=(*limit,)).features
        return lambda clips: [*map(hear, clips)]


def _transcript_features(device: torch.device, *names: Any) -> Hear:
    recogniser, text = Recogniser(names[0], names[1], device), TextEncoder(names[2], device)
    return lambda clips: [
        text.read(words).repeat_interleave(_FRAMES_PER_TOKEN, 0)
        for words in recogniser.transcribe(clips)
    ]
