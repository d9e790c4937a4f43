"""Pass a short command from voice to voice, cutting where the takes say the same sound.

A corpus with no slots has no words to recombine. Cut at matching sounds, its takes still give
commands that no one speaker made, and a learner cannot lean on how any one of them talks.
"""

import itertools
import random
from collections import defaultdict
from functools import cache

import numba
import numpy as np
from torch.nn import functional

from gmagen.models.memory import Memory
from gmagen.models.render import Stretch
from gmagen.models.t2a import voice_distances

_LEGS = 3
_CUT_RANGE = (0.2, 0.8)
_MAX_COMMAND_S = 3.0  # longer takes of one intent seldom have the same words
_TAKES_TRIED = 12
_STALL_COST = 0.15
_STRANGER_PAIRS, _STRANGER_QUANTILE = 400, 0.99


class Relay:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._seconds = memory.clip_seconds().tolist()
        self._intent_of = dict(zip(memory.clip.tolist(), memory.meaning.tolist(), strict=True))
        self._takes: dict[int, list[int]] = defaultdict(list)
        for clip, intent in self._intent_of.items():
            if self._seconds[clip] <= _MAX_COMMAND_S:
                self._takes[intent].append(clip)
        self._least_likeness = self._likeness_of_strangers()
        self._matched = cache(self._match)

    def stretches(self, lead: int, rng: random.Random) -> list[Stretch] | None:
        """`lead` starts, and other voices go on. None if nobody else says what it says."""
        others = [clip for clip in self._takes[self._intent_of[lead]] if clip != lead]
        if self._seconds[lead] > _MAX_COMMAND_S:
            return None
        tried = rng.sample(others, min(len(others), _TAKES_TRIED))
        same = [clip for clip in tried if self._matched(lead, clip)[0] > self._least_likeness]
        if not same:
            return None
        unlikeness = [float(sum(voice_distances(self._memory, lead, clip))) ** 2 for clip in same]
        legs = [lead, *rng.choices(same, np.add(unlikeness, 1e-6).tolist(), k=_LEGS - 1)]
        if legs[-2] == legs[-1]:
            legs[-1] = rng.choice([lead, *same])
        cuts = [0.0, *sorted(rng.uniform(*_CUT_RANGE) for _ in legs[1:]), 1.0]
        return [
            (clip, self._moment_s(lead, clip, start), self._moment_s(lead, clip, end))
            for clip, (start, end) in zip(legs, itertools.pairwise(cuts), strict=True)
        ]

    def _moment_s(self, lead: int, clip: int, share: float) -> float:
        """When `clip` says what `lead` says at that share of its length."""
        places = np.concatenate([[0], self._matched(lead, clip)[1], [1]])
        return float(np.interp(share, np.linspace(0, 1, len(places)), places)) * self._seconds[clip]

    def _match(self, first: int, second: int) -> tuple[float, np.ndarray]:
        """How alike two clips sound, and how far through `second` each frame of `first` lies."""
        one, other = (
            functional.normalize(self._memory.phones_of(clip).float()) for clip in (first, second)
        )
        likeness, frames = _warp((one @ other.T).numpy())
        return likeness, (frames + 0.5) / len(other)

    def _likeness_of_strangers(self) -> float:
        """What takes of different intents hardly ever reach. It depends on the encoder."""
        rng, groups = random.Random(0), list(self._takes.values())
        if len(groups) < 2:
            return np.inf
        pairs = (map(rng.choice, rng.sample(groups, 2)) for _ in range(_STRANGER_PAIRS))
        return float(np.quantile([self._match(*pair)[0] for pair in pairs], _STRANGER_QUANTILE))


@numba.njit(cache=True)
def _warp(likeness: np.ndarray) -> tuple[float, np.ndarray]:
    """Dynamic time warping: the best path's mean score, and its mean column in each row."""
    rows, columns = likeness.shape
    total = np.full((rows + 1, columns + 1), -np.inf)
    total[0, 0] = 0
    steps = np.zeros((rows, columns), np.int8)
    for row in range(rows):
        for column in range(columns):
            # A diagonal step counts twice, so that every path has the same length.
            options = (
                total[row, column] + likeness[row, column],
                total[row, column + 1] - _STALL_COST,
                total[row + 1, column] - _STALL_COST,
            )
            best = max(options)
            steps[row, column] = options.index(best)
            total[row + 1, column + 1] = best + likeness[row, column]
    sums, counts = np.zeros(rows), np.zeros(rows)
    row, column = rows - 1, columns - 1
    while row >= 0 and column >= 0:
        sums[row] += column
        counts[row] += 1
        step = steps[row, column]
        row, column = row - (step != 2), column - (step != 1)
    return total[rows, columns] / (rows + columns), sums / counts
