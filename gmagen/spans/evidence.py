"""First guesses at where each word is, before there is any model of the words."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

_NEIGHBOURS = 8
_REFERENCE_CLIPS = 300


class Cooccurrence:
    """Needs no spelling: a frame is likely a word if the clips that resemble it share that word."""

    def __init__(self, frames: Sequence[Tensor], words: Sequence[list[str]]) -> None:
        self._words = [set(clip_words) for clip_words in words[:_REFERENCE_CLIPS]]
        frames = frames[:_REFERENCE_CLIPS]
        self._frames = normalize(torch.cat(list(frames)).float())
        self._owner = torch.repeat_interleave(torch.tensor([len(f) for f in frames]))

    def scores(self, clip: int, frames: Tensor, state_words: list[str]) -> Tensor:
        """[frames, states], positive where a state's word is likelier than the carrier."""
        similarity = frames @ self._frames.T
        similarity[:, self._owner == clip] = -torch.inf
        neighbours = self._owner[similarity.topk(min(_NEIGHBOURS, len(self._owner))).indices]
        holds = torch.tensor([[w in words for w in state_words] for words in self._words]).float()
        base_rate = holds.mean(0)
        return 0.3 * ((holds[neighbours].mean(1) - base_rate) / (1.05 - base_rate) - 0.35)


def spelling_scores(letters: Tensor, columns: dict[str, int], state_letters: list[str]) -> Tensor:
    """[frames, states]: a reward where CTC hears a state's letter, a cost where it hears another.

    Zero for letters that the model lacks, so other scripts rest on the other evidence.
    """
    scores = torch.zeros(len(letters), len(state_letters))
    known = [state for state, letter in enumerate(state_letters) if letter in columns]
    if known:
        letters = letters.float()
        heard = letters[:, [columns[state_letters[state]] for state in known]]
        any_letter = letters[:, list(columns.values())].sum(1, keepdim=True)
        scores[:, known] = 1.5 * heard - 0.5 * any_letter - 0.02
    return scores
