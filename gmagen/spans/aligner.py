"""Find each slot word in each clip from the labels alone, by re-estimating word HMMs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gmagen.records import CARRIER, Label, is_wide
from gmagen.spans.evidence import Cooccurrence, spelling_scores
from gmagen.spans.lattice import best_states

ROUNDS = 8
_CARRIER_SOUNDS = 64
_CARRIER_SAMPLE_FRAMES = 50_000
_LETTER_PRIOR_FRAMES = 3.0
_TRUSTED_FRAMES = 10.0  # With this many, a state counts as much as its letter.
_LETTER_WEIGHT, _LETTER_SHARPNESS = 2.0, 0.25  # A letter has many sounds, so its Gaussian is wide.
_SPELLING_WEIGHT = 10.0


@dataclass(frozen=True)
class Heard:
    label: Label
    frames: Tensor  # [frames, dimensions], in the compact basis
    letters: Tensor  # [frames, letters]
    teaches: bool  # False for dev clips, which are aligned but shape no model


@dataclass(frozen=True)
class Alignment:
    words: list[tuple[int, str]]  # (slot index, word), in the label's order
    frame_words: Tensor  # [frames]: an index into `words`, or CARRIER
    frame_scores: Tensor  # [frames]: how much better than the carrier the word fits


def _state_letters(word: str) -> str:
    """One state a letter. A digit or an ideograph is a whole syllable, and gets three."""
    letters = (
        "".join(c * 3 if c.isdigit() or is_wide(c) else c for c in word if c.isalnum()) or word
    )
    return letters * 2 if len(letters) == 1 else letters


class _Transcript:
    """The HMM states that one label calls for, and where they now lie in its clip."""

    def __init__(self, clip: Heard, state_ids: dict[tuple[str, int, str], int]) -> None:
        self.clip = clip
        self.words = [(i, word) for i, slot in enumerate(clip.label.slots) for word in slot.words]
        states = [
            (index, position, letter)
            for index, (_, word) in enumerate(self.words)
            for position, letter in enumerate(_state_letters(word))
        ]
        self.state_words = [self.words[index][1] for index, _, _ in states]
        self.state_letters = [letter for _, _, letter in states]
        self.word_of_state = torch.tensor([index for index, _, _ in states], dtype=torch.long)
        self.ids = torch.tensor(
            [state_ids.setdefault((self.words[i][1], p, c), len(state_ids)) for i, p, c in states],
            dtype=torch.long,
        )
        self.per_slot = [sum(len(_state_letters(w)) for w in s.words) for s in clip.label.slots]
        self.fits = len(states) <= len(clip.frames)
        self.path = torch.full((len(clip.frames),), CARRIER)
        self.scores = torch.zeros(len(clip.frames))

    def place(self, scores: Tensor) -> None:
        self.path = torch.from_numpy(best_states(scores.numpy(), self.per_slot))
        self.scores = scores.gather(1, self.path.clamp(min=0)[:, None])[:, 0]

    def spread_evenly(self) -> None:
        """First guesses know where a slot is, but not where its letters are."""
        first = 0
        for count in self.per_slot:
            inside = (self.path >= first) & (self.path < first + count)
            self.path[inside] = first + torch.arange(int(inside.sum())) * count // inside.sum()
            first += count

    def frame_ids(self) -> Tensor:
        return torch.cat([self.ids, torch.tensor([CARRIER])])[self.path]


class _Acoustics:
    """A Gaussian for each state, all with one covariance, against a mixture for the carrier."""

    def __init__(self, teachers: list[_Transcript], letter_of_state: Tensor) -> None:
        states, width = len(letter_of_state), teachers[0].clip.frames.shape[1]
        self._sums, self._counts = torch.zeros(states, width), torch.zeros(states)
        scatter, carrier = torch.zeros(width, width), []
        carrier_frames = 0
        for transcript in teachers:
            ids, frames = transcript.frame_ids(), transcript.clip.frames.float()
            spoken = ids != CARRIER
            self._sums.index_add_(0, ids[spoken], frames[spoken])
            self._counts.index_add_(0, ids[spoken], torch.ones(int(spoken.sum())))
            scatter += frames[spoken].T @ frames[spoken]
            if carrier_frames < _CARRIER_SAMPLE_FRAMES:
                carrier.append(frames[~spoken])
                carrier_frames += len(carrier[-1])
        scatter -= self._sums.T @ (self._sums / self._counts.clamp(min=1)[:, None])
        # The identity counts as some frames, which keeps a tiny corpus's covariance invertible.
        variances, axes = torch.linalg.eigh(
            (scatter + width * torch.eye(width)) / (self._counts.sum() + width)
        )
        self._whiten = axes / variances.clamp(min=1e-4).sqrt()
        letter_sums = torch.zeros(states, width).index_add_(0, letter_of_state, self._sums)
        letter_counts = torch.zeros(states).index_add_(0, letter_of_state, self._counts)
        letter_means = letter_sums / letter_counts.clamp(min=1)[:, None]
        self._letter_means = letter_means[letter_of_state]
        self._alphabet = letter_means[letter_counts > 0] @ self._whiten
        self._carrier = _centroids(torch.cat([*carrier, torch.zeros(1, width)]) @ self._whiten)

    def scores(self, transcript: _Transcript) -> Tensor:
        ids, frames = transcript.ids, transcript.clip.frames.float()
        sums, counts = self._sums[ids], self._counts[ids]
        if transcript.clip.teaches:
            # Without its own frames, a clip cannot keep confirming its own mistake.
            own = (transcript.frame_ids() == ids[:, None]).float()
            sums, counts = sums - own @ frames, counts - own.sum(1)
        # A word said once or twice leans on how its letters sound in other words.
        letters = self._letter_means[ids]
        means = (sums + _LETTER_PRIOR_FRAMES * letters) / (counts[:, None] + _LETTER_PRIOR_FRAMES)
        frames = frames @ self._whiten
        as_word = _log_odds(frames, means @ self._whiten, self._carrier)
        # The carrier's mixture fits even such a word's own frames better, and would squeeze it to
        # nothing. So its letters compete with the other letters instead.
        as_letter = _log_odds(frames, letters @ self._whiten, self._alphabet, _LETTER_SHARPNESS)
        return torch.lerp(_LETTER_WEIGHT * as_letter, as_word, counts / (counts + _TRUSTED_FRAMES))


def _log_odds(frames: Tensor, means: Tensor, rivals: Tensor, sharpness: float = 1.0) -> Tensor:
    """[frames, means]: of a Gaussian at each mean, against an even mixture of those at `rivals`."""
    own, others = (-0.5 * sharpness * torch.cdist(frames, at) ** 2 for at in (means, rivals))
    return own - others.logsumexp(1, keepdim=True) + math.log(len(rivals))


def _centroids(points: Tensor) -> Tensor:
    # Few enough that the carrier cannot learn a small corpus by heart.
    count = max(min(_CARRIER_SOUNDS, len(points) // 50), 1)
    centroids = points[torch.linspace(0, len(points) - 1, count).long()]
    for _ in range(8):
        nearest = torch.cdist(points, centroids).argmin(1)[:, None].expand_as(points)
        centroids = centroids.scatter_reduce(0, nearest, points, "mean", include_self=False)
    return centroids


def align(
    clips: list[Heard], letter_columns: dict[str, int], on_round: Callable[[int], None]
) -> list[Alignment | None]:
    """An alignment for each clip, or None where it is too short to say its label."""
    state_ids: dict[tuple[str, int, str], int] = {}
    transcripts = [_Transcript(clip, state_ids) for clip in clips]
    teachers = [t for t in transcripts if t.fits and t.clip.teaches]
    teachers = [teachers[i] for i in torch.randperm(len(teachers))]

    def spelling(transcript: _Transcript) -> Tensor:
        return spelling_scores(transcript.clip.letters, letter_columns, transcript.state_letters)

    if any(t.words for t in teachers):
        guess = Cooccurrence([t.clip.frames for t in teachers], [t.state_words for t in teachers])
        for index, transcript in enumerate(teachers):
            if transcript.words:
                spelt = spelling(transcript)
                frames = transcript.clip.frames.float()
                transcript.place(guess.scores(index, frames, transcript.state_words) + spelt)
                if not spelt.any():
                    transcript.spread_evenly()
        letter_ids: dict[str, int] = {}
        letter_of_state = torch.tensor(
            [letter_ids.setdefault(letter, len(letter_ids)) for _, _, letter in state_ids]
        )
        for rounds_left in reversed(range(ROUNDS)):
            acoustics = _Acoustics(teachers, letter_of_state)
            for transcript in teachers if rounds_left else transcripts:
                if transcript.words and transcript.fits:
                    spelt = _SPELLING_WEIGHT * spelling(transcript)
                    transcript.place(acoustics.scores(transcript) + spelt)
            on_round(1)
    return [
        Alignment(t.words, torch.cat([t.word_of_state, torch.tensor([CARRIER])])[t.path], t.scores)
        if t.fits
        else None
        for t in transcripts
    ]
