"""A run's two LMs, joined into one step from labels to audio."""

import numpy as np

from gmagen.files import derive_seed
from gmagen.hardware import choose_device
from gmagen.models.generation import ScriptWriter
from gmagen.models.l2t import LabelToToken
from gmagen.models.memory import Memory
from gmagen.models.script import Script
from gmagen.models.search import Reading, Search
from gmagen.models.t2a import TokenToAudio
from gmagen.records import Label
from gmagen.stages.voicing import Generated, Voicing
from gmagen.store import L2T, T2A, Run


class Generator:
    def __init__(self, run: Run, voices: np.ndarray) -> None:
        self._settings = run.settings.synthesis
        device = choose_device(run.settings.device)
        l2t = LabelToToken.load(run.path(L2T))
        self._writer = ScriptWriter(l2t, device, self._settings.temperature)
        memory = Memory.load(run.path(T2A))
        t2a = TokenToAudio.load(run.path(T2A), memory)
        self._search = Search(t2a, memory, run.settings.t2a.doubtful_share)
        self._voicing = Voicing(run.settings, self._search, voices)

    def generate(self, labels: list[Label], seeds: list[int]) -> list[Generated]:
        written = self._write_tokens(labels, seeds)
        return [self._voicing.voice(*pair, seed) for pair, seed in zip(written, seeds, strict=True)]

    def _write_tokens(self, labels: list[Label], seeds: list[int]) -> list[tuple[Script, Reading]]:
        """Draw again where the tokens would be voiced as other words: it is cheap before audio."""
        best: dict[int, tuple[Script, Reading]] = {}
        fewest: dict[int, int] = {}
        todo = list(range(len(labels)))
        for attempt in range(self._settings.attempts):
            scripts = self._writer.write(
                [labels[i] for i in todo], [derive_seed(seeds[i], attempt) for i in todo]
            )
            for i, script, reading in zip(todo, scripts, self._search.read(scripts), strict=True):
                misread = self._search.misread(script, reading)
                if i not in best or misread < fewest[i]:
                    best[i], fewest[i] = (script, reading), misread
            todo = [i for i in todo if fewest[i]]
            if not todo:
                break
        return [best[i] for i in range(len(labels))]
