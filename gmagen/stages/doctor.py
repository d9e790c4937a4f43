"""`gmagen doctor`: try every model that the settings name, with no data and no run."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gmagen import audio, ui
from gmagen.config import AUTO, L2TSettings, Settings
from gmagen.errors import GmagenError
from gmagen.hardware import choose_device, fast_dtype, memory_advice, peak_memory_bytes
from gmagen.models.codec_lm import Prompt
from gmagen.models.l2t import LabelToToken
from gmagen.models.prompts import fill
from gmagen.models.script import Script, plain_script
from gmagen.models.training import fit
from gmagen.records import Label, Slot
from gmagen.speech import voice
from gmagen.stages import train_codec_lm, train_l2t
from gmagen.tokens.codec import Tokenizer, load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.units import load_units, read_centroids
from gmagen.tokens.views import full_name, load_view

TRIAL_LABEL = Label("intent", (Slot("type", "value"),))
_TRIAL_S = 8.0  # the length of the clips in a training step
_MIN_LIKENESS = 0.7
_RANGE_DB = 50


def doctor(settings: Settings, clip: Path | None) -> None:
    trial = _Trial(settings, audio.read_speech(clip) if clip else _vowels())
    checks = {
        "Speech encoder": trial.encoder,
        "Filter's members": trial.members,
        "Codec": trial.round_trip,
        "Semantic tokens": trial.units,
        "Token-to-audio LM": trial.t2a,
        "Label-to-token LM": trial.l2t,
    }
    ui.note(f"Checking on {trial.device}, in {fast_dtype(trial.device)}.")
    failed = []
    for name, check in checks.items():
        try:
            outcome = f"ok      {name}: {check()}"
        except (GmagenError, OSError) as error:
            outcome = f"FAILED  {name}: {error}"
            failed.append(name)
        ui.output.print(outcome, soft_wrap=True)
    if failed:
        raise GmagenError(f"These checks failed: {', '.join(failed)}.")


def trial_l2t(
    settings: L2TSettings, vectors: Tensor, tokens: int, device: torch.device
) -> tuple[LabelToToken, list[tuple[str, Script]]]:
    """An untrained model, and a batch of made-up clips that have this many tokens."""
    pieces = [piece.tolist() for piece in torch.randint(len(vectors), (tokens,)).tensor_split(3)]
    if settings.spans:
        script = Script(TRIAL_LABEL, [[piece] for piece in pieces])
    else:
        script = plain_script(TRIAL_LABEL, [[token for piece in pieces for token in piece]])
    model = train_l2t.new_l2t(settings, [script], vectors, device)
    return model, [(fill(model.spec.templates[0], TRIAL_LABEL), script)] * settings.batch_size


class _Trial:
    def __init__(self, settings: Settings, samples: np.ndarray) -> None:
        self._settings, self._samples = settings, samples
        self.device = choose_device(settings.device)
        # Stand-ins, so that the LMs are tried even if the tokenizer is out of reach.
        self._vectors, self._semantic_rate_hz = torch.randn(settings.units.count, 768), 50.0

    @cached_property
    def _codec(self) -> Tokenizer:
        settings = self._settings.tokenizer
        return load_tokenizer(settings.codec, self.device, settings.codebooks)

    def encoder(self) -> str:
        settings = self._settings.tokenizer
        encoder = SpeechEncoder(settings.encoder, settings.encoder_layer, self.device, spell=True)
        self._hear(encoder.features, settings.encoder)
        return f"{settings.encoder}, layer {settings.encoder_layer}, width {encoder.width}"

    def members(self) -> str:
        for name in self._settings.filter.members:
            self._hear(load_view(full_name(name, self._settings), self.device).of, name)
        return ", ".join(self._settings.filter.members)

    def _hear(self, features: Callable[[np.ndarray], Tensor], name: str) -> None:
        if not features(self._samples).isfinite().all():
            raise GmagenError(f"{name!r} gives features that are not finite numbers.")

    def round_trip(self) -> str:
        codec, name = self._codec, self._settings.tokenizer.codec
        score = likeness(self._samples, codec.decode(codec.encode(self._samples).acoustic))
        facts = f"a round trip's spectrogram correlates {score:.2f} with the clip's"
        if not score >= _MIN_LIKENESS:
            raise GmagenError(f"{name!r} loses the clip: {facts}. Check its weights.")
        return f"{name}, {codec.codebooks} codebooks at {codec.acoustic_rate_hz:g} Hz; {facts}"

    def units(self) -> str:
        published = read_centroids(self._settings.units.centroids)
        from_codec = self._settings.units.model == AUTO and self._codec.is_semantic
        units = load_units(self._settings, from_codec, published, self.device)
        self._semantic_rate_hz = (units or self._codec).semantic_rate_hz
        if not units:
            self._vectors = self._codec.semantic_vectors()
            return f"the codec's first codebook, of {len(self._vectors)}"
        self._hear(units.encoder.features, self._settings.units.model)
        self._vectors = torch.randn(len(published) or len(self._vectors), units.encoder.width)
        source = "published centroids" if len(published) else "k-means clusters"
        return f"{len(self._vectors)} {source} on layer {self._settings.units.layer}"

    @memory_advice(train_codec_lm.MEMORY_ADVICE)
    def t2a(self) -> str:
        settings = self._settings.t2a
        if settings.kind == "copy":
            return "nothing to try: it is built from your clips, on the CPU"
        codec, units = self._codec, len(self._vectors)
        semantic = torch.randint(units, (round(_TRIAL_S * self._semantic_rate_hz),))
        shape = (round(_TRIAL_S * codec.acoustic_rate_hz), codec.codebooks)
        acoustic = torch.randint(codec.codebook_size, shape)
        lengths = [(len(semantic), len(acoustic))]
        model = train_codec_lm.new_codec_lm(settings, codec, units, lengths).to(self.device)
        batch = [(Prompt(semantic, acoustic), acoustic)] * settings.batch_size
        return self._step(model, lambda: model.loss(batch), len(batch))

    @memory_advice(train_l2t.MEMORY_ADVICE)
    def l2t(self) -> str:
        settings, tokens = self._settings.l2t, round(_TRIAL_S * self._semantic_rate_hz)
        model, batch = trial_l2t(settings, self._vectors, tokens, self.device)
        return f"{settings.model}; {self._step(model, lambda: model.loss(batch), len(batch))}"

    def _step(self, model: nn.Module, loss: Callable[[], Tensor], clips: int) -> str:
        # Two steps, as the optimizer's state takes up memory only from the second.
        fit("Training step", model, lambda _: loss(), lambda: 0.0, steps=2, learning_rate=1e-5)
        peak_gb = peak_memory_bytes(self.device) / 1e9
        memory = f"; peak memory so far {peak_gb:.1f} GB" if peak_gb else ""
        return f"trains on {clips} clips of {_TRIAL_S:g} s{memory}"


def likeness(clip: np.ndarray, copy: np.ndarray) -> float:
    """How alike two clips' spectra move over time, from -1 to 1. A codec does not keep phase."""
    length = min(len(clip), len(copy))
    spectra = [voice.spectrogram_db(samples[:length]) for samples in (clip, copy)]
    spectra = [bands.clip(bands.max() - _RANGE_DB) for bands in spectra]
    first, second = ((bands - bands.mean(0)).ravel() for bands in spectra)
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _vowels() -> np.ndarray:
    """Eight sung syllables, each a buzz through two formants."""
    time_s = np.arange(audio.RATE_HZ * 3 // 10) / audio.RATE_HZ
    syllables = []
    for number, formants_hz in enumerate([(730, 1100), (270, 2300), (570, 850), (530, 1850)] * 2):
        harmonics_hz = (150 - 5 * number) * np.arange(1, 40)[:, None]
        gains = sum(1 / (1 + ((harmonics_hz - hz) / 90) ** 2) for hz in formants_hz)
        buzz = (gains * np.sin(2 * np.pi * harmonics_hz * time_s)).sum(0)
        syllables.append(buzz * np.hanning(len(time_s)))
    return audio.speech_of(np.concatenate(syllables).astype(np.float32))
