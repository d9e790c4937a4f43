"""An end-to-end SLU model on encoder features. It is each filter member, and evaluate's learner."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from gmagen.files import read_json, write_json
from gmagen.hardware import autocast, fast_dtype
from gmagen.models.vocabulary import END, Vocabulary
from gmagen.records import Label
from gmagen.tensors import read_tensors, write_tensors

WIDTH, _HEADS = 128, 4
_DILATIONS = (1, 2, 4, 8)
STRIDE = 2
_ROUND_FRAMES = 128  # oneDNN compiles a kernel for each new length
_MAX_LOGIT = 30.0
_CTC_WEIGHT, _FRAME_WEIGHT = 0.3, 0.15
BATCH = 32
IGNORED = -100


class Sound(NamedTuple):
    frames: Tensor  # [clips, frames, width]
    present: Tensor  # [clips, frames]
    evidence: Tensor  # [clips, tokens]: the strongest sign of each token anywhere in the clip
    words: Tensor  # [clips, frames, 1 + words]: CTC's log-probabilities, with the blank first

    def of_clips(self, clips: list[int]) -> Sound:
        return Sound(*(values[clips] for values in self))


class Listener(nn.Module):
    _word_of_token: Tensor

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_width: int,
        max_tokens: int,
        words: Sequence[str] = (),
        parts: int = 1,
        causal: bool = False,
    ) -> None:
        """A CTC head finds `words`. Features in several `parts` are taken in one at a time.

        If `causal`, no frame's output depends on a later frame.
        """
        super().__init__()
        self._spec: dict[str, Any] = {"max_tokens": max_tokens, "words": list(words)}
        self._spec |= {"parts": parts, "causal": causal}
        self._delays = (2, 1, 0) if causal else (1, 0, -1)
        self.word_numbers = {word: number for number, word in enumerate(words, 1)}
        of_token = [self.word_numbers.get(word, 0) for word in vocabulary.words()]
        self.register_buffer("_word_of_token", torch.tensor(of_token), persistent=False)
        self.ctc = nn.Linear(WIDTH, 1 + len(words)) if words else None
        self.vocabulary, self.max_tokens = vocabulary, max_tokens
        tokens = len(vocabulary.tokens)
        self.project = nn.Linear(feature_width // parts, WIDTH)
        self.merges = nn.ModuleList(
            nn.Linear(WIDTH + feature_width // parts, WIDTH) for _ in range(1, parts)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in _DILATIONS)
        self.mixers = nn.ModuleList(nn.Linear(3 * WIDTH, WIDTH) for _ in _DILATIONS)
        self.norm = nn.LayerNorm(WIDTH)
        self.spot = nn.Linear(WIDTH, tokens)
        nn.init.constant_(self.spot.bias, -2)
        self.embed = nn.Embedding(tokens, WIDTH)
        self.history = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.attend = nn.MultiheadAttention(WIDTH, _HEADS, batch_first=True)
        self.found = nn.Linear(tokens, WIDTH)
        self.write = nn.Sequential(
            nn.Linear(3 * WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, tokens)
        )
        self.dropout = nn.Dropout(0.1)

    @property
    def device(self) -> torch.device:
        return self.spot.weight.device

    def sound(self, clips: Sequence[Tensor]) -> Sound:
        # In training, either of each pair of frames may be the one that is kept.
        late = self.training and bool(torch.rand(()) < 0.5)
        kept = [clip[int(late and len(clip) % STRIDE == 0) :: STRIDE] for clip in clips]
        lengths = torch.tensor([len(clip) for clip in kept], device=self.device)
        # Clips lie end to end, with gaps that no layer can see across. Padding would cost more.
        gap = kept[0].new_zeros(max(_DILATIONS) * self._delays[0], kept[0].shape[1])
        spaced = [part for clip in kept for part in (clip, gap)]
        spare = gap.new_zeros(-sum(map(len, spaced)) % _ROUND_FRAMES, gap.shape[1])
        features = torch.cat([*spaced, spare]).to(self.device, fast_dtype(self.device))
        starts = (lengths + len(gap)).cumsum(0) - lengths - len(gap)
        offsets = torch.arange(len(features), device=self.device) - starts[:, None]
        owns = ((offsets >= 0) & (offsets < lengths[:, None])).float()  # [clips, all frames]
        filled = owns.sum(0)[:, None]
        with autocast(self.device):
            first, *others = functional.layer_norm(features, features.shape[-1:]).chunk(
                1 + len(self.merges), -1
            )
            frames = self.project(first).float()
            for merge, part in zip(self.merges, others, strict=True):
                frames = frames + functional.gelu(merge(torch.cat([frames, part], -1)))
            if self.training:
                spared = torch.rand(len(clips), WIDTH, device=self.device) > 0.15
                frames = frames * (owns.T @ spared.float() / 0.85)
            for norm, mixer, reach in zip(self.norms, self.mixers, _DILATIONS, strict=True):
                # A dilated convolution, as one matmul.
                now = (norm(frames) * filled).to(features.dtype)
                taps = torch.cat([now.roll(d * reach, 0) if d else now for d in self._delays], -1)
                frames = frames + functional.gelu(mixer(taps))
            frames = self.norm(frames)
            spotted = self.spot(frames)
            words = self.ctc(frames) if self.ctc else frames[:, :1]
        evidence = (owns @ spotted.float().clamp(-_MAX_LOGIT, _MAX_LOGIT).exp()).log() - 2
        steps = torch.arange(int(lengths.max()), device=self.device)
        present = steps < lengths[:, None]
        rows = starts[:, None] + steps * present
        frames, words = (
            values.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            for values in (frames, words)
        )
        return Sound(frames, present, evidence, words.log_softmax(-1, torch.float32))

    def _next_logits(self, sound: Sound, history: Tensor) -> Tensor:
        with autocast(self.device):
            heard = _attend(self.attend, history, sound.frames, sound.present)
        found = self.found(sound.evidence.sigmoid())[:, None].expand_as(history)
        logits = self.write(self.dropout(torch.cat([history, heard.float(), found], -1)))
        # A token with no sign of it anywhere in the clip should not be written.
        return logits + functional.logsigmoid(sound.evidence)[:, None]

    def targets(self, labels: Sequence[Label]) -> Tensor:
        rows = [torch.tensor(self.vocabulary.encode(label)) for label in labels]
        return pad_sequence(rows, True, IGNORED).to(self.device)

    def forced(self, sound: Sound, targets: Tensor) -> Tensor:
        """The logits of each step, given the targets before it."""
        previous = functional.pad(targets[:, :-1].clamp(min=0), (1, 0), value=END)
        return self._after(sound, previous)

    def _after(self, sound: Sound, previous: Tensor) -> Tensor:
        return self._next_logits(sound, self.history(self.embed(previous))[0])

    def stepper(self, sound: Sound) -> Callable[[Tensor], Tensor]:
        """Takes the token that each clip has just written to the next logits [clips, 1, tokens]."""
        state = None

        def step(previous: Tensor) -> Tensor:
            nonlocal state
            history, state = self.history(self.embed(previous)[:, None], state)
            return self._next_logits(sound, history)

        return step

    def spotted(self, sound: Sound) -> Tensor:
        """[clips, tokens]: CTC's highest log-probability for a token's word, or 0 if it is none."""
        peaks = sound.words.amax(1)
        return functional.pad(peaks[:, 1:], (1, 0))[:, self._word_of_token]

    @torch.no_grad()
    def trunk(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """What the decoder attends to, at the rate of the features."""
        return [self.sound([clip]).frames[0].repeat_interleave(STRIDE, 0).cpu() for clip in clips]

    def loss(
        self, clips: Sequence[Tensor], labels: Sequence[Label], words: Sequence[Tensor] = ()
    ) -> Tensor:
        """`words` has the number of the word in each frame of each clip, for the CTC head."""
        sound, targets = self.sound(clips), self.targets(labels)
        total = label_loss(sound, self.forced(sound, targets), targets)
        if self.word_numbers:
            total = total + word_loss(sound, [frames[::STRIDE] for frames in words])
        return total / (targets != IGNORED).sum()

    @torch.no_grad()
    def predict(self, clips: Sequence[Tensor]) -> list[Label]:
        batches = (clips[first : first + BATCH] for first in range(0, len(clips), BATCH))
        return [x for b in batches for x in greedy(self, len(b), self.stepper(self.sound(b)))]

    @torch.no_grad()
    def confidences(self, clips: Sequence[Tensor], labels: list[Label]) -> list[float]:
        lowest = []
        for first in range(0, len(clips), BATCH):
            targets = self.targets(labels[first : first + BATCH])
            logits = self.forced(self.sound(clips[first : first + BATCH]), targets)
            lowest += least_chance(logits, targets).tolist()
        return lowest

    @classmethod
    def for_labels(
        cls, labels: list[Label], feature_width: int, added: Sequence[Label] = (), **spec: Any
    ) -> Self:
        vocabulary = Vocabulary.of(labels, added=added)
        max_tokens = _max_tokens(vocabulary, [*labels, *added])
        return cls(vocabulary, feature_width, max_tokens=max_tokens, **spec)

    @classmethod
    def for_judging(cls, labels: list[Label], feature_width: int, parts: int = 1) -> Listener:
        """With a CTC head. It spells nothing, as gmagen's clips hold only recorded words."""
        vocabulary = Vocabulary.of(labels, spelling=False)
        words = sorted({word for label in labels for slot in label.slots for word in slot.words})
        return cls(vocabulary, feature_width, _max_tokens(vocabulary, labels), words, parts)

    def save(self, folder: Path) -> None:
        write_tensors(folder / "model.safetensors", self.state_dict())
        write_json(folder / "model.json", {"tokens": self.vocabulary.tokens, **self._spec})

    @classmethod
    def load(cls, folder: Path) -> Self:
        spec, weights = read_json(folder / "model.json"), read_tensors(folder / "model.safetensors")
        width = weights["project.weight"].shape[1] * spec.get("parts", 1)
        model = cls(Vocabulary(spec.pop("tokens")), width, **spec)
        model.load_state_dict(weights)
        return model.eval()


def _attend(layer: nn.MultiheadAttention, steps: Tensor, frames: Tensor, present: Tensor) -> Tensor:
    """The layer's own result, with its key and value weights applied to the few steps instead."""
    query, key, value = layer.in_proj_weight.unflatten(0, (3, _HEADS, -1))
    query_bias, _, value_bias = layer.in_proj_bias.unflatten(0, (3, _HEADS, -1))
    asked = torch.einsum("csw,hdw->cshd", steps, query) + query_bias
    asked = torch.einsum("cshd,hdw->cshw", asked, key / key.shape[1] ** 0.5)
    scores = (asked.flatten(1, 2) @ frames.mT).masked_fill(~present[:, None], -torch.inf)
    means = (scores.softmax(-1) @ frames).view(asked.shape)
    return layer.out_proj((torch.einsum("cshw,hdw->cshd", means, value) + value_bias).flatten(2))


def _max_tokens(vocabulary: Vocabulary, labels: list[Label]) -> int:
    return 2 * max(len(vocabulary.encode(label)) for label in labels)


def label_loss(sound: Sound, logits: Tensor, targets: Tensor) -> Tensor:
    # Spotting which tokens are said at all is learnt from far fewer clips than attention is.
    said = torch.zeros_like(sound.evidence).scatter_(1, targets.clamp(min=END), 1)
    spotting = functional.binary_cross_entropy_with_logits(sound.evidence, said, reduction="sum")
    writing = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
    return spotting + writing


def ctc_loss(scores: Tensor, present: Tensor, said: list[Tensor]) -> Tensor:
    """`scores` are log-probabilities [clips, frames, tokens], with the blank first."""
    return _CTC_WEIGHT * functional.ctc_loss(
        scores.transpose(0, 1),
        torch.cat(said).to(scores.device),
        present.sum(1).cpu(),
        torch.tensor([len(sequence) for sequence in said]),
        reduction="sum",
        zero_infinity=True,
    )


def word_loss(sound: Sound, words: list[Tensor]) -> Tensor:
    """CTC, held to the words' known frames, or its spikes would say nothing of where they end."""
    said = [frames.unique_consecutive() for frames in words]
    ctc = ctc_loss(sound.words, sound.present, [sequence[sequence > 0] for sequence in said])
    frames = pad_sequence(words, True, IGNORED).to(sound.words.device)
    scores = sound.words[:, : frames.shape[1]]
    framewise = functional.nll_loss(scores.flatten(0, 1), frames.flatten(), reduction="sum")
    return ctc + _FRAME_WEIGHT * framewise


def least_chance(logits: Tensor, targets: Tensor) -> Tensor:
    """The probability of each label's least likely token. An extra slot lowers one too."""
    surprise = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return (-surprise.view_as(targets).amax(1)).exp()


def greedy(listener: Listener, clips: int, step: Callable[[Tensor], Tensor]) -> list[Label]:
    """Write labels in a listener's vocabulary. `step` is its `stepper`, or several fused."""
    previous = torch.full((clips,), END, device=listener.device)
    written: list[Tensor] = []
    while len(written) < listener.max_tokens and not (written and (previous == END).all()):
        allowed = listener.vocabulary.allowed_next(previous, first=not written)
        previous = step(previous)[:, 0].masked_fill(~allowed, -torch.inf).argmax(-1)
        written.append(previous)
    return [listener.vocabulary.decode(row) for row in torch.stack(written, 1).tolist()]


def dev_error(model: Listener, clips: Sequence[Tensor], labels: list[Label]) -> float:
    """The share of labels that it gets wrong, with doubt about the right ones to break ties."""
    confidences = torch.tensor(model.confidences(clips, labels))
    wrong = sum(a.sorted() != b.sorted() for a, b in zip(model.predict(clips), labels, strict=True))
    return (wrong / len(labels) + float(1 - confidences.mean())) / 2
