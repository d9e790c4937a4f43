"""An end-to-end SLU model on encoder features. It is the filter's judge and evaluate's learner."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from gmagen.files import read_json, write_json
from gmagen.hardware import autocast, fast_dtype
from gmagen.models.vocabulary import END, Vocabulary
from gmagen.records import Label
from gmagen.tensors import read_tensors, write_tensors

_WIDTH, _HEADS = 128, 4
_DILATIONS = (1, 2, 4, 8)
_STRIDE = 2
_ROUND_FRAMES = 128  # oneDNN compiles a kernel for each new length
_MAX_LOGIT = 30.0
_BATCH = 32
_IGNORED = -100


class _Sound(NamedTuple):
    frames: Tensor  # [clips, frames, width]
    present: Tensor  # [clips, frames]
    evidence: Tensor  # [clips, tokens]: the strongest sign of each token anywhere in the clip


class Listener(nn.Module):
    def __init__(self, vocabulary: Vocabulary, feature_width: int, max_tokens: int) -> None:
        super().__init__()
        self.vocabulary, self.max_tokens = vocabulary, max_tokens
        tokens = len(vocabulary.tokens)
        self.project = nn.Linear(feature_width, _WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in _DILATIONS)
        self.mixers = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in _DILATIONS)
        self.norm = nn.LayerNorm(_WIDTH)
        self.spot = nn.Linear(_WIDTH, tokens)
        nn.init.constant_(self.spot.bias, -2)
        self.embed = nn.Embedding(tokens, _WIDTH)
        self.history = nn.GRU(_WIDTH, _WIDTH, batch_first=True)
        self.attend = nn.MultiheadAttention(_WIDTH, _HEADS, batch_first=True)
        self.found = nn.Linear(tokens, _WIDTH)
        self.write = nn.Sequential(
            nn.Linear(3 * _WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, tokens)
        )
        self.dropout = nn.Dropout(0.1)

    @property
    def device(self) -> torch.device:
        return self.spot.weight.device

    def _sound(self, clips: list[Tensor]) -> _Sound:
        # In training, either of each pair of frames may be the one that is kept.
        late = self.training and bool(torch.rand(()) < 0.5)
        kept = [clip[int(late and len(clip) % _STRIDE == 0) :: _STRIDE] for clip in clips]
        lengths = torch.tensor([len(clip) for clip in kept], device=self.device)
        # Clips lie end to end, with gaps that no layer can see across. Padding would cost more.
        gap = kept[0].new_zeros(max(_DILATIONS), kept[0].shape[1])
        spaced = [part for clip in kept for part in (clip, gap)]
        spare = gap.new_zeros(-sum(map(len, spaced)) % _ROUND_FRAMES, gap.shape[1])
        features = torch.cat([*spaced, spare]).to(self.device, fast_dtype(self.device))
        starts = (lengths + len(gap)).cumsum(0) - lengths - len(gap)
        offsets = torch.arange(len(features), device=self.device) - starts[:, None]
        owns = ((offsets >= 0) & (offsets < lengths[:, None])).float()  # [clips, all frames]
        filled = owns.sum(0)[:, None]
        with autocast(self.device):
            frames = self.project(functional.layer_norm(features, features.shape[-1:])).float()
            if self.training:
                spared = torch.rand(len(clips), _WIDTH, device=self.device) > 0.15
                frames = frames * (owns.T @ spared.float() / 0.85)
            for norm, mixer, reach in zip(self.norms, self.mixers, _DILATIONS, strict=True):
                # A dilated convolution, as one matmul.
                now = (norm(frames) * filled).to(features.dtype)
                taps = torch.cat([now.roll(reach, 0), now, now.roll(-reach, 0)], -1)
                frames = frames + functional.gelu(mixer(taps))
            frames = self.norm(frames)
            spotted = self.spot(frames)
        evidence = (owns @ spotted.float().clamp(-_MAX_LOGIT, _MAX_LOGIT).exp()).log() - 2
        steps = torch.arange(int(lengths.max()), device=self.device)
        present = steps < lengths[:, None]
        rows = starts[:, None] + steps * present
        frames = frames.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return _Sound(frames, present, evidence)

    def _next_logits(self, sound: _Sound, history: Tensor) -> Tensor:
        with autocast(self.device):
            heard, _ = self.attend(
                history, sound.frames, sound.frames, ~sound.present, need_weights=False
            )
        found = self.found(sound.evidence.sigmoid())[:, None].expand_as(history)
        logits = self.write(self.dropout(torch.cat([history, heard.float(), found], -1)))
        # A token with no sign of it anywhere in the clip should not be written.
        return logits + functional.logsigmoid(sound.evidence)[:, None]

    def _forced(self, sound: _Sound, labels: list[Label]) -> tuple[Tensor, Tensor]:
        rows = [torch.tensor(self.vocabulary.encode(label)) for label in labels]
        targets = pad_sequence(rows, True, _IGNORED).to(self.device)
        previous = functional.pad(targets[:, :-1].clamp(min=0), (1, 0), value=END)
        return self._next_logits(sound, self.history(self.embed(previous))[0]), targets

    def loss(self, clips: list[Tensor], labels: list[Label]) -> Tensor:
        sound = self._sound(clips)
        logits, targets = self._forced(sound, labels)
        # Spotting which tokens are said at all is learnt from far fewer clips than attention is.
        said = torch.zeros_like(sound.evidence).scatter_(1, targets.clamp(min=END), 1)
        spotting = functional.binary_cross_entropy_with_logits(
            sound.evidence, said, reduction="sum"
        )
        writing = functional.cross_entropy(logits.mT, targets, reduction="sum")
        return (spotting + writing) / (targets != _IGNORED).sum()

    def _greedy(self, sound: _Sound) -> list[Label]:
        previous = torch.full((len(sound.frames),), END, device=self.device)
        state = None
        written: list[Tensor] = []
        while len(written) < self.max_tokens and not (written and (previous == END).all()):
            history, state = self.history(self.embed(previous)[:, None], state)
            allowed = self.vocabulary.allowed_next(previous, first=not written)
            logits = self._next_logits(sound, history)[:, 0]
            previous = logits.masked_fill(~allowed, -torch.inf).argmax(-1)
            written.append(previous)
        return [self.vocabulary.decode(row) for row in torch.stack(written, 1).tolist()]

    @torch.no_grad()
    def predict(self, clips: list[Tensor]) -> list[Label]:
        batches = (clips[first : first + _BATCH] for first in range(0, len(clips), _BATCH))
        return [label for batch in batches for label in self._greedy(self._sound(batch))]

    @torch.no_grad()
    def confidences(self, clips: list[Tensor], labels: list[Label]) -> list[float]:
        """The probability of each label's least likely token. An extra slot lowers one too."""
        lowest = []
        for first in range(0, len(clips), _BATCH):
            batch = slice(first, first + _BATCH)
            logits, targets = self._forced(self._sound(clips[batch]), labels[batch])
            surprise = functional.cross_entropy(logits.mT, targets, reduction="none")
            lowest += (-surprise.amax(1)).exp().tolist()
        return lowest

    @classmethod
    def for_labels(cls, labels: list[Label], feature_width: int) -> "Listener":
        vocabulary = Vocabulary.of(labels)
        longest = max(len(vocabulary.encode(label)) for label in labels)
        return cls(vocabulary, feature_width, 2 * longest)

    def save(self, folder: Path) -> None:
        write_tensors(folder / "model.safetensors", self.state_dict())
        write_json(
            folder / "model.json", {"tokens": self.vocabulary.tokens, "max_tokens": self.max_tokens}
        )

    @classmethod
    def load(cls, folder: Path) -> "Listener":
        spec, weights = read_json(folder / "model.json"), read_tensors(folder / "model.safetensors")
        width = weights["project.weight"].shape[1]
        model = cls(Vocabulary(spec["tokens"]), width, spec["max_tokens"])
        model.load_state_dict(weights)
        return model.eval()


def dev_error(model: Listener, clips: list[Tensor], labels: list[Label]) -> float:
    """The share of labels that it gets wrong, with doubt about the right ones to break ties."""
    confidences = torch.tensor(model.confidences(clips, labels))
    wrong = sum(a.sorted() != b.sorted() for a, b in zip(model.predict(clips), labels, strict=True))
    return (wrong / len(labels) + float(1 - confidences.mean())) / 2
