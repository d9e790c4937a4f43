"""From what the token-to-audio LM read in a script to a waveform, in a varied voice."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gmagen import audio
from gmagen.config import Settings
from gmagen.hardware import choose_device
from gmagen.models.phrasebook import Group
from gmagen.models.relay import Relay
from gmagen.models.render import render_runs, render_tokens, revoice, run_bounds, stretches_of
from gmagen.models.script import Script, parts_of
from gmagen.models.search import Reading, Search
from gmagen.speech import voice
from gmagen.speech.effects import Effects
from gmagen.stages.corpus import Corpus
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


def effects_for(corpus: Corpus, settings: Settings) -> Effects:
    return Effects(settings.synthesis.effects, new_voices=not corpus.has_slots)


def polish(samples: np.ndarray, corpus: Corpus, settings: Settings, seed: int) -> np.ndarray:
    """The last steps for any clip: another voice, effects, and a level that does not clip."""
    samples = np.pad(samples, (0, max(_MIN_SAMPLES - len(samples), 0)))
    if settings.strategies.vary_source:
        rng = np.random.default_rng(seed)
        # Each unlabelled recording is as likely a voice as a labelled clip.
        other = int(rng.integers(-len(corpus.train), len(corpus.voices)))
        if other >= 0 and not settings.synthesis.balance:  # Their groups are unknown.
            samples = revoice(samples, voice.measure(samples), corpus.voices[other].numpy())
        samples = effects_for(corpus, settings).apply(samples, rng)
    return samples * min(
        audio.SPEECH_LEVEL / audio.speech_level(samples), _PEAK / (abs(samples).max() + 1e-9)
    )


class Voicing:
    def __init__(self, settings: Settings, search: Search, corpus: Corpus) -> None:
        self._settings, self._search, self._corpus = settings, search, corpus
        relays = settings.strategies.vary_source and not corpus.has_slots
        self._relay = Relay(search.memory) if relays else None
        self._tokenizer = None
        if settings.synthesis.decoder == "full":
            device = choose_device(settings.device)
            self._tokenizer = load_tokenizer(settings.tokenizer.codec, device)

    def voice(self, script: Script, reading: Reading, seed: int, group: Group = ()) -> Generated:
        settings, memory, rng = self._settings.synthesis, self._search.memory, random.Random(seed)
        vary_source = self._settings.strategies.vary_source
        clips = sorted(group) or range(len(memory.clip_ids))
        # A quoted sentence brings its own voice.
        sources = memory.clip[[runs[0] for runs in reading.quoted if runs]].unique().tolist()
        sources = [clip for clip in sources if not group or clip in group]
        sources = (sources or rng.choices(clips, k=settings.source_choices)) if vary_source else [0]
        choice = self._search.choose(reading, sources, settings.variety, seed)
        stretches = stretches_of(memory, choice.runs)
        if self._relay:
            stretches = self._relay.stretches(stretches[0][0], rng) or stretches
        if self._tokenizer:
            samples = render_tokens(memory, stretches, self._tokenizer)
        else:
            samples = render_runs(memory, stretches, choice.source)
        copied_s = defaultdict(float, {choice.source: 0.0})
        for clip, start_s, end_s in stretches:
            copied_s[clip] += end_s - start_s
        return Generated(
            polish(samples, self._corpus, self._settings, seed),
            [memory.clip_ids[clip] for clip in copied_s],
            self._search.misread(script, reading),
            round(max(copied_s.values()) / sum(copied_s.values()), 3),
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
