"""Viterbi search over the token-to-audio LM's scores."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gmagen.models.memory import NOTHING, Memory
from gmagen.models.script import Script, is_word
from gmagen.models.t2a import TokenToAudio, voice_distances

_BEAM = 20
# Training rebuilds a clip from other clips, so it never learns what leaving a recording costs a
# listener. These add that to the learnt scores.
_CUT_COST = 3.0
_VOICE_CHANGE_COST = 1.5
_CLARITY_REWARD = 4.5
_CONTEXT_COST = 4.0  # A word keeps a trace of the words that it was said between.
_HASTE_COST = 14.0  # for each unit of log length below the word's usual one


@dataclass(frozen=True)
class Reading:
    """What the model takes a script's tokens to say."""

    meanings: Tensor  # [pieces]
    queries: Tensor  # [pieces, width]
    lengths: Tensor  # [pieces], in tokens
    quoted: list[list[int]]  # for each piece of a carrier, the runs with its very tokens, if any


@dataclass(frozen=True)
class Choice:
    runs: list[int]
    source: int  # a clip's number in the memory
    score: float


class Search:
    def __init__(self, model: TokenToAudio, memory: Memory, doubtful_share: float) -> None:
        self._model, self.memory = model, memory
        self._takes = memory.takes(doubtful_share)
        self._is_word = torch.tensor(list(map(is_word, memory.meanings)))[memory.meaning]
        self._meaning_of = memory.meaning.tolist()
        self._runs_of: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for run, piece in enumerate(piece for script in memory.scripts for piece in script.flat()):
            self._runs_of[tuple(piece)].add(run)
        haste = torch.zeros(len(memory.meaning))
        for takes in self._takes:
            log_seconds = memory.seconds[takes].log()
            haste[takes] = (log_seconds.median() - log_seconds).clamp(min=0)
        self._merit = _CLARITY_REWARD * memory.clarity - _HASTE_COST * haste * self._is_word

    @torch.inference_mode()
    def read(self, scripts: list[Script]) -> list[Reading]:
        utterances = [script.flat() for script in scripts]
        logits, queries = self._model.read(utterances)
        lengths = torch.tensor([len(piece) for pieces in utterances for piece in pieces])
        counts = [len(pieces) for pieces in utterances]
        split = (values.split(counts) for values in (logits, queries, lengths))
        return [self._reading(*values) for values in zip(scripts, *split, strict=True)]

    def _reading(self, script: Script, logits: Tensor, queries: Tensor, lengths: Tensor) -> Reading:
        """Tokens that the memory holds mean what they meant there, however rare that is."""
        pieces, keeps_wording = script.flat(), script.is_quoted
        meanings, quoted = logits.argmax(1).tolist(), []
        found = [set(), *(self._runs_of.get(tuple(piece), set()) for piece in pieces), set()]
        for at, (before, runs, after) in enumerate(zip(found, found[1:], found[2:], strict=False)):
            # Short pieces recur, so the neighbours tell which is meant.
            runs = {run for run in runs if run - 1 in before or run + 1 in after} or runs
            if options := sorted({self._meaning_of[run] for run in runs}):
                meanings[at] = options[int(logits[at, options].argmax()) if options[1:] else 0]
            # Any take of a word says the same.
            if not keeps_wording or is_word(self.memory.meanings[meanings[at]]):
                runs = set()
            quoted.append(sorted(run for run in runs if self._meaning_of[run] == meanings[at]))
        return Reading(torch.tensor(meanings), queries, lengths, quoted)

    def misread(self, script: Script, reading: Reading) -> int:
        """How many pieces would come out saying something other than was meant."""
        heard = [self.memory.meanings[number] for number in reading.meanings.tolist()]
        return sum(a != b for a, b in zip(script.meanings(), heard, strict=True))

    @torch.inference_mode()
    def choose(self, reading: Reading, sources: list[int], variety: float, seed: int) -> Choice:
        """The best runs for whichever of the source clips can be matched best."""
        generator = torch.Generator().manual_seed(seed)
        memory, source = self.memory, torch.tensor(sources)[:, None, None]
        padded = functional.pad(reading.meanings, (1, 1), value=NOTHING)
        neighbours = torch.stack([padded[:-2], padded[2:]], 1)
        places = (reading.lengths.cumsum(0) - reading.lengths / 2) / reading.lengths.sum()
        beams, fits = [], []
        for at, number in enumerate(reading.meanings.tolist()):
            takes = torch.tensor(reading.quoted[at]) if reading.quoted[at] else self._takes[number]
            piece = slice(at, at + 1)
            scores = self._model.fit_scores(
                memory,
                takes[None],
                reading.queries[piece],
                neighbours[piece],
                places[piece],
                source,
            )[:, 0]
            gumbel = -torch.empty(len(takes)).exponential_(generator=generator).log()
            misplaced = (memory.neighbours[takes] != neighbours[at]).sum(1) * self._is_word[takes]
            scores = scores + self._merit[takes] - _CONTEXT_COST * misplaced + variety * gumbel
            best = scores.topk(min(_BEAM, len(takes)))
            beams.append(takes[best.indices])
            fits.append(best.values)
        joins = [
            self._join_scores(before[:, :, None], after[:, None, :])
            for before, after in itertools.pairwise(beams)
        ]
        runs, totals = _viterbi(beams, fits, joins)
        copies = (memory.clip[runs] == memory.clip[runs[:, :1]]).all(1)
        if joins and copies.any():
            # One recording over again teaches nothing, so change recordings part of the way in.
            at = int(torch.searchsorted(places[1:] + places[:-1], 1.0).clamp(max=len(joins) - 1))
            same = memory.clip[beams[at]][:, :, None] == memory.clip[beams[at + 1]][:, None, :]
            joins[at] = joins[at] - 1e3 * (same & copies[:, None, None])
            runs, totals = _viterbi(beams, fits, joins)
        winner = int(totals.argmax())
        return Choice(runs[winner].tolist(), sources[winner], float(totals[winner]))

    def _join_scores(self, before: Tensor, after: Tensor) -> Tensor:
        memory = self.memory
        first, second = memory.clip[before], memory.clip[after]
        is_cut = (after != before + 1) | (first != second)
        change = torch.stack(voice_distances(memory, first, second)).sum(0)
        learnt = self._model.join_scores(memory, before, after)
        return learnt - _CUT_COST * is_cut - _VOICE_CHANGE_COST * change


def _viterbi(beams: list[Tensor], fits: list[Tensor], joins: list[Tensor]) -> tuple[Tensor, Tensor]:
    """For each source, the best run of each piece [sources, pieces], and their total score."""
    totals, pointers = fits[0], []
    for fit, join in zip(fits[1:], joins, strict=True):
        best, came_from = (totals[:, :, None] + join).max(1)
        totals = best + fit
        pointers.append(came_from)
    totals, position = totals.max(1, keepdim=True)
    path = [beams[-1].gather(1, position)]
    for beam, came_from in zip(beams[-2::-1], reversed(pointers), strict=True):
        position = came_from.gather(1, position)
        path.append(beam.gather(1, position))
    return torch.cat(path[::-1], 1), totals[:, 0]
