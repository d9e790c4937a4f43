"""A run's two LMs, joined into one step from labels to audio."""

import random
from dataclasses import dataclass

import numpy as np

from gmagen import audio
from gmagen.files import derive_seed
from gmagen.hardware import choose_device
from gmagen.models.generation import ScriptWriter
from gmagen.models.l2t import LabelToToken
from gmagen.models.memory import Memory
from gmagen.models.render import render_runs, render_tokens, revoice
from gmagen.models.search import Reading, Search
from gmagen.models.t2a import TokenToAudio
from gmagen.records import Label
from gmagen.speech.effects import perturb, strength_for
from gmagen.store import L2T, T2A, Run
from gmagen.tokens.codec import load_tokenizer

_PEAK = 0.98
_MIN_SAMPLES = int(2 * audio.MIN_CLIP_S * audio.RATE_HZ)  # still readable once sped up


@dataclass(frozen=True)
class Generated:
    samples: np.ndarray
    sources: list[str]  # the voice's source first
    misread_pieces: int
    largest_share: float  # of its length, copied from any one real clip


class Generator:
    def __init__(self, run: Run, voices: np.ndarray) -> None:
        self._settings, self._voices = run.settings.synthesis, voices
        self._vary_source = run.settings.strategies.vary_source
        device = choose_device(run.settings.device)
        l2t = LabelToToken.load(run.path(L2T))
        self._writer = ScriptWriter(l2t, device, self._settings.temperature)
        self._memory = Memory.load(run.path(T2A))
        t2a = TokenToAudio.load(run.path(T2A), self._memory)
        self._search = Search(t2a, self._memory, run.settings.t2a.doubtful_share)
        full = self._settings.decoder == "full"
        self._tokenizer = load_tokenizer(run.settings.tokenizer.codec, device) if full else None

    def generate(self, labels: list[Label], seeds: list[int]) -> list[Generated]:
        readings = self._write_tokens(labels, seeds)
        return [
            self._voice(label, *reading, seed)
            for label, reading, seed in zip(labels, readings, seeds, strict=True)
        ]

    def _write_tokens(self, labels: list[Label], seeds: list[int]) -> list[tuple[Reading, int]]:
        """Draw again where the tokens would be voiced as other words: it is cheap before audio."""
        best: dict[int, tuple[Reading, int]] = {}
        todo = list(range(len(labels)))
        for attempt in range(self._settings.attempts):
            scripts = self._writer.write(
                [labels[i] for i in todo], [derive_seed(seeds[i], attempt) for i in todo]
            )
            for i, script, reading in zip(todo, scripts, self._search.read(scripts), strict=True):
                misread = self._search.misread(script, reading)
                if i not in best or misread < best[i][1]:
                    best[i] = (reading, misread)
            todo = [i for i in todo if best[i][1]]
            if not todo:
                break
        return [best[i] for i in range(len(labels))]

    def _voice(self, label: Label, reading: Reading, misread: int, seed: int) -> Generated:
        settings, memory = self._settings, self._memory
        rng, noise = random.Random(seed), np.random.default_rng(seed)
        clips = range(len(memory.clip_ids))
        sources = rng.choices(clips, k=settings.source_choices) if self._vary_source else [0]
        choice = self._search.choose(reading, sources, settings.variety, seed)
        if self._tokenizer:
            samples = render_tokens(memory, choice.runs, self._tokenizer)
        else:
            samples = render_runs(memory, choice.runs, choice.source)
        samples = np.pad(samples, (0, max(_MIN_SAMPLES - len(samples), 0)))
        if self._vary_source:
            other = rng.randrange(len(clips) + len(self._voices)) - len(clips)
            if other >= 0:
                samples = revoice(samples, memory.voice[choice.source].numpy(), self._voices[other])
            samples = perturb(samples, noise, strength_for(label, settings.effects))
        gain = min(audio.SPEECH_LEVEL / audio.speech_level(samples), _PEAK / abs(samples).max())
        drawn_on = dict.fromkeys([choice.source, *memory.clip[choice.runs].tolist()])
        copied_s = memory.clip[choice.runs].bincount(memory.seconds[choice.runs])
        share = round(float(copied_s.max() / copied_s.sum()), 3)
        return Generated(samples * gain, [memory.clip_ids[c] for c in drawn_on], misread, share)
