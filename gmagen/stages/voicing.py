"""From what the token-to-audio LM read in a script to a waveform, in a varied voice."""

import itertools
import random
from dataclasses import dataclass

import numpy as np

from gmagen import audio
from gmagen.config import Settings
from gmagen.hardware import choose_device
from gmagen.models.render import render_runs, render_tokens, revoice, run_bounds
from gmagen.models.script import Script, parts_of
from gmagen.models.search import Reading, Search
from gmagen.records import Label
from gmagen.speech.effects import perturb, strength_for
from gmagen.tokens.codec import load_tokenizer

_PEAK = 0.98
_MIN_SAMPLES = int(2 * audio.MIN_CLIP_S * audio.RATE_HZ)  # still readable once sped up


@dataclass(frozen=True)
class Generated:
    samples: np.ndarray
    sources: list[str]  # the voice's source first
    misread_pieces: int
    largest_share: float  # of its length, copied from any one real clip
    slot_bounds: list[tuple[float, float]] | None = None  # as shares of its length


def polish(samples: np.ndarray, label: Label, settings: Settings, seed: int) -> np.ndarray:
    """The last steps for any synthetic clip: effects, and a level that does not clip."""
    samples = np.pad(samples, (0, max(_MIN_SAMPLES - len(samples), 0)))
    if settings.strategies.vary_source:
        strength = strength_for(label, settings.synthesis.effects)
        samples = perturb(samples, np.random.default_rng(seed), strength)
    return samples * min(
        audio.SPEECH_LEVEL / audio.speech_level(samples), _PEAK / (abs(samples).max() + 1e-9)
    )


class Voicing:
    def __init__(self, settings: Settings, search: Search, voices: np.ndarray) -> None:
        self._settings, self._search, self._voices = settings, search, voices
        self._tokenizer = None
        if settings.synthesis.decoder == "full":
            device = choose_device(settings.device)
            self._tokenizer = load_tokenizer(settings.tokenizer.codec, device)

    def voice(self, script: Script, reading: Reading, seed: int) -> Generated:
        settings, memory, rng = self._settings.synthesis, self._search.memory, random.Random(seed)
        vary_source, clips = self._settings.strategies.vary_source, range(len(memory.clip_ids))
        sources = rng.choices(clips, k=settings.source_choices) if vary_source else [0]
        choice = self._search.choose(reading, sources, settings.variety, seed)
        if self._tokenizer:
            samples = render_tokens(memory, choice.runs, self._tokenizer)
        else:
            samples = render_runs(memory, choice.runs, choice.source)
        other = rng.randrange(len(clips) + len(self._voices)) - len(clips)
        if vary_source and other >= 0:
            samples = revoice(samples, memory.voice[choice.source].numpy(), self._voices[other])
        drawn_on = dict.fromkeys([choice.source, *memory.clip[choice.runs].tolist()])
        copied_s = memory.clip[choice.runs].bincount(memory.seconds[choice.runs])
        return Generated(
            polish(samples, script.label, self._settings, seed),
            [memory.clip_ids[clip] for clip in drawn_on],
            self._search.misread(script, reading),
            round(float(copied_s.max() / copied_s.sum()), 3),
            _slot_bounds(script, run_bounds(memory, choice.runs)),
        )


def _slot_bounds(script: Script, bounds: list[float]) -> list[tuple[float, float]]:
    """`bounds` are where each piece starts, and where the last one ends."""
    firsts = [0, *itertools.accumulate(map(len, script.pieces))]
    carriers = [at for at, part in enumerate(parts_of(script.label)) if not part.word]
    return [
        (bounds[firsts[before + 1]], bounds[firsts[after]])
        for before, after in itertools.pairwise(carriers)
    ]
