"""Features from a pre-trained speech encoder: for units, for spans and for listening to clips."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from transformers import (
    AutoConfig,
    AutoFeatureExtractor,
    AutoModel,
    AutoModelForCTC,
    AutoTokenizer,
)

from gmagen.audio import RATE_HZ
from gmagen.config import Mask
from gmagen.errors import GmagenError
from gmagen.hardware import autocast, fast_dtype
from gmagen.hub import load_model, load_pretrained
from gmagen.layers import ChunkedFrontEnd, Int8Product, has_fast_layers, speed_up
from gmagen.tokens.streaming import StreamingWhisper
from gmagen.tokens.whisper import WhisperBody

_W2V_BERT = "wav2vec2-bert"  # the one that takes filterbanks instead of samples
_FAMILIES = ("wav2vec2", "hubert", "wavlm", _W2V_BERT, "whisper")  # XLS-R is a wav2vec2
_FILTERBANK_RATE_HZ = 100


def encoder_config(name: str, layer: int) -> Any:
    config = load_pretrained(AutoConfig, name)
    if config.model_type not in _FAMILIES:
        raise GmagenError(
            f"{name!r} is a {config.model_type} model. A speech encoder must be a "
            "wav2vec 2.0, XLS-R, HuBERT, WavLM, w2v-BERT or Whisper."
        )
    if layer > config.num_hidden_layers:
        raise GmagenError(f"{name!r} has {config.num_hidden_layers} layers, so no layer {layer}.")
    return config


class SpeechEncoder(nn.Module):
    """Takes one clip at a time: these models normalise over time, so padding changes features."""

    def __init__(
        self,
        name: str,
        layer: int,
        device: torch.device,
        spell: bool = False,
        exact: bool = False,
        streaming: tuple[Mask, int] | None = None,
    ) -> None:
        """With `spell`, a model that has a CTC head also gives the probability of each letter.

        A CPU runs it in 8 bits unless it must be `exact`: to be trained, or to suit centroids.
        `streaming` is a mask and a look-ahead in milliseconds, for Whisper.
        """
        super().__init__()
        config = encoder_config(name, layer)
        is_whisper = config.model_type == "whisper"
        self.body: Any
        self.letters: dict[str, int] = {}
        self.head: nn.Module | None = None
        has_head = any(kind.endswith("ForCTC") for kind in config.architectures or ())
        # Behind an adapter, letters come at a lower rate than features.
        if spell and has_head and not getattr(config, "add_adapter", False):
            model = load_model(AutoModelForCTC, name)
            self.body, self.head = model.base_model, model.lm_head
            vocabulary = load_pretrained(AutoTokenizer, name).get_vocab()
            self.letters = {
                t.lower(): i for t, i in vocabulary.items() if len(t) == 1 and t.isalpha()
            }
        else:
            self.body = load_model(AutoModel, name)
            if streaming:
                self.body = StreamingWhisper(self.body, *streaming)
            elif is_whisper:
                self.body = WhisperBody(self.body)
            del self.body.encoder.layers[layer:]
        self._filterbanks = None
        self.gflop_per_second = 0.0
        if is_whisper:
            self.rate_hz: float = RATE_HZ / self.body.hop
        elif config.model_type == _W2V_BERT:
            self._filterbanks = load_pretrained(AutoFeatureExtractor, name)
            self.rate_hz = _FILTERBANK_RATE_HZ / self._filterbanks.stride
        else:
            self.rate_hz = RATE_HZ / float(np.prod(config.conv_stride))
            rates_hz = RATE_HZ / np.cumprod(config.conv_stride)
            sizes = [x.conv.weight.numel() for x in self.body.feature_extractor.conv_layers]
            self.gflop_per_second = 2e-9 * float(rates_hz @ sizes)
            position = self.body.encoder.pos_conv_embed.conv
            if parametrize.is_parametrized(position):
                parametrize.remove_parametrizations(position, "weight")
        weights = sum(weight.numel() for weight in self.body.encoder.layers.parameters())
        self.gflop_per_second += 2e-9 * weights * self.rate_hz
        self.float().requires_grad_(False)  # Large models are published in half precision.
        self._is_rounded = not exact and has_fast_layers(device) and not self._filterbanks
        if self._is_rounded:
            self._round(config.model_type)
        else:
            for module in self.modules():
                if isinstance(module, nn.Linear | nn.Conv1d):
                    module.to(fast_dtype(device))  # or autocast would convert them for every clip
        self.width: int = config.hidden_size
        self._device = device
        self._tapped: list[Tensor] = []
        if not is_whisper:
            self.body.encoder.layers[layer - 1].register_forward_hook(self._tap)
        self.to(device).eval()

    def _round(self, family: str) -> None:
        if family != "whisper":
            self.body.feature_extractor = ChunkedFrontEnd(self.body.feature_extractor.conv_layers)
        # WavLM's attention reads its layers' weights instead of calling them.
        speed_up(self.body.feature_extractor if family == "wavlm" else self.body, Int8Product)

    def unfreeze(self) -> SpeechEncoder:
        """The transformer layers only: the convolutions are costly, and best left as they are."""
        self.body.encoder.layers.float().requires_grad_(True)
        return self

    def _tap(self, _layer: nn.Module, _inputs: object, output: Tensor | tuple[Tensor]) -> None:
        self._tapped.append(output[0] if isinstance(output, tuple) else output)

    def forward(self, samples: np.ndarray, stride: int = 1) -> tuple[Tensor, Tensor]:
        """Features [frames, width] and letter probabilities [frames, letters or 0].

        Only each `stride`th frame is sure to be right.
        """
        inputs = self._inputs(samples)
        options = {"stride": stride} if isinstance(self.body, WhisperBody) else {}
        with nullcontext() if self._is_rounded else autocast(self._device):
            last = self.body(inputs, **options)[0][0]
            letters = self.head(last).float().softmax(-1) if self.head else last[:, :0]
        return self._tapped.pop()[0] if self._tapped else last, letters

    def _inputs(self, samples: np.ndarray) -> Tensor:
        if isinstance(self.body, WhisperBody):
            return self.body.inputs(samples).to(self._device)
        if self._filterbanks:
            banks = self._filterbanks(samples, sampling_rate=RATE_HZ, return_tensors="pt")
            return banks.input_features.to(self._device)
        wave = torch.from_numpy(samples).to(self._device)
        return functional.layer_norm(wave, wave.shape, eps=1e-12)[None]

    def features(self, samples: np.ndarray, stride: int = 1) -> Tensor:
        return self(samples, stride)[0].half().cpu()
