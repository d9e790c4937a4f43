"""The token-to-audio LM: from semantic tokens and a source clip to runs of real acoustic frames.

A softmax over codec tokens babbles when trained on minutes of speech, so this model points into
a memory. It never sees the label. For each piece of semantic tokens it predicts what is being
said, and then which remembered take comes next, given the source clip and the take before.
"""

from pathlib import Path

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from gmagen.models.memory import Memory
from gmagen.models.script import Piece
from gmagen.tensors import read_tensors, write_tensors

_WIDTH = 128
_KEY_WIDTH = 24
_CONTEXT_LAYERS = 2
_VOICE_FEATURES, _FIT_FEATURES, _JOIN_FEATURES = 3, 8, 4


@numba.guvectorize(
    "(float32[::1], float32[::1], float32[:])", "(n),(n)->()", cache=True, fastmath=True
)
def _pair_rms(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    total = np.float32(0)
    for at in range(len(first)):
        gap = first[at] - second[at]
        total += gap * gap
    out[0] = np.sqrt(total / len(first))


def _rms(first: Tensor, second: Tensor) -> Tensor:
    """Along the last axis, which must be contiguous. No tensor of all the differences is made."""
    return torch.as_tensor(_pair_rms(first.numpy(), second.numpy()))


def _rows(table: Tensor, numbers: Tensor | int) -> Tensor:
    """`table[numbers]`, copied a row at a time where torch would go number by number."""
    return torch.from_numpy(table.numpy().take(np.asarray(numbers), 0))


def voice_distances(memory: Memory, first: Tensor | int, second: Tensor | int) -> list[Tensor]:
    """Between two clips, each scaled to about 1 for different speakers."""
    one, other = _rows(memory.voice, first), _rows(memory.voice, second)
    return [
        _rms(_rows(memory.timbre, first), _rows(memory.timbre, second)),
        _rms(one[..., :-1], other[..., :-1]) / 6,
        (one[..., -1] - other[..., -1]).abs() / 0.3,
    ]


class TokenToAudio(nn.Module):
    codebook: Tensor

    def __init__(self, codebook: Tensor, memory: Memory) -> None:
        super().__init__()
        self.register_buffer("codebook", codebook)
        self.project = nn.Linear(codebook.shape[1], _WIDTH)
        self.own = nn.Parameter(torch.zeros(len(codebook), _WIDTH))
        self.piece = nn.Linear(3 * _WIDTH + 1, _WIDTH)
        self.context = nn.ModuleList(
            nn.Conv1d(_WIDTH, _WIDTH, 3, padding=1) for _ in range(_CONTEXT_LAYERS)
        )
        self.whole = nn.Linear(_WIDTH, _WIDTH)
        self.dropout = nn.Dropout(0.1)
        self.meaning = nn.Linear(_WIDTH, len(memory.meanings))
        self.query = nn.Linear(_WIDTH, _KEY_WIDTH)
        self.key = nn.Linear(memory.sketch.shape[1], _KEY_WIDTH)
        self.fit_weights = nn.Linear(_VOICE_FEATURES + _FIT_FEATURES, 1, bias=False)
        self.join_weights = nn.Linear(_VOICE_FEATURES + _JOIN_FEATURES, 1, bias=False)

    def read(self, utterances: list[list[Piece]]) -> tuple[Tensor, Tensor]:
        """Meaning logits and a query for each piece, with the utterances laid end to end."""
        device = self.codebook.device
        pieces = [piece for utterance in utterances for piece in utterance]
        lengths = torch.tensor([len(piece) for piece in pieces], device=device)
        tokens = torch.tensor([token for piece in pieces for token in piece], device=device)
        vectors = self.dropout(self.project(self.codebook[tokens]) + self.own[tokens])
        ends = lengths.cumsum(0)
        means = torch.segment_reduce(vectors, "mean", lengths=lengths)
        summary = [vectors[ends - lengths], means, vectors[ends - 1], lengths.log()[:, None]]
        hidden = functional.gelu(self.piece(torch.cat(summary, 1)))

        counts = torch.tensor([len(utterance) for utterance in utterances], device=device)
        hidden = pad_sequence(list(hidden.split(counts.tolist())), True)
        present = (torch.arange(hidden.shape[1], device=device) < counts[:, None])[..., None]
        for layer in self.context:
            hidden = (hidden + functional.gelu(layer(self.dropout(hidden).mT).mT)) * present
        hidden = hidden + self.whole(hidden.sum(1) / counts[:, None])[:, None]
        hidden = self.dropout(hidden[present[..., 0]])
        return self.meaning(hidden), self.query(hidden)

    def fit_scores(
        self,
        memory: Memory,
        takes: Tensor,
        queries: Tensor,
        neighbours: Tensor,
        places: Tensor,
        source: Tensor,
    ) -> Tensor:
        """How well each of `takes` [pieces, candidates] suits its piece and the source's voice."""
        log_seconds = memory.seconds[takes].log()
        features = [
            *voice_distances(memory, memory.clip[takes], source),
            *(memory.neighbours[takes] == neighbours[:, None]).float().unbind(-1),
            (memory.place[takes] - places[:, None]).abs() * 3,
            (memory.log_pitch[takes] - memory.voice[source, -1]).abs() / 0.3,
            memory.clarity[takes],
            (log_seconds - log_seconds.median(-1, keepdim=True).values).abs() * 2,
            *(_rows(memory.edge_bands, takes).amax(-1) / 20).unbind(-1),
        ]
        keys = self.key(_rows(memory.sketch, takes))
        content = (keys * queries[:, None]).sum(-1) / _KEY_WIDTH**0.5
        return content + self._weigh(self.fit_weights, features)

    def join_scores(self, memory: Memory, before: Tensor, after: Tensor) -> Tensor:
        """How well `after` follows `before`. Frames that really followed each other differ by 0."""
        left, right = _rows(memory.edge_phones, before), _rows(memory.edge_phones, after)
        ending, starting = _rows(memory.edge_bands, before), _rows(memory.edge_bands, after)
        features = [
            *voice_distances(memory, memory.clip[before], memory.clip[after]),
            _rms(left[..., 3, :], right[..., 1, :]),
            _rms(left[..., 2, :], right[..., 0, :]),
            _rms(ending[..., 1, :], starting[..., 0, :]) / 10,
            (memory.log_pitch[before] - memory.log_pitch[after]).abs() / 0.3,
        ]
        return self._weigh(self.join_weights, features)

    @staticmethod
    def _weigh(weights: nn.Linear, features: list[Tensor]) -> Tensor:
        # Scaled up so that these few weights learn as fast as the network's many.
        return 8 * torch.tensordot(
            weights.weight[0], torch.stack(torch.broadcast_tensors(*features)), 1
        )

    def save(self, folder: Path) -> None:
        write_tensors(folder / "model.safetensors", self.state_dict())

    def continue_from(self, folder: Path, meanings: list[str]) -> None:
        """Take a saved model's weights. The rows of meanings that it never had stay as they are."""
        weights, known = read_tensors(folder / "model.safetensors"), Memory.load(folder).numbers
        for name, own in self.meaning.state_dict(prefix="meaning.").items():
            rows = zip(meanings, own, strict=True)
            saved = weights[name]
            weights[name] = torch.stack([saved[known[m]] if m in known else r for m, r in rows])
        self.load_state_dict(weights)

    @classmethod
    def load(cls, folder: Path, memory: Memory) -> TokenToAudio:
        weights = read_tensors(folder / "model.safetensors")
        model = cls(weights["codebook"], memory)
        model.load_state_dict(weights)
        return model.eval()
