"""Listeners over several views of a clip, fused token by token."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gmagen.config import Fusion
from gmagen.files import read_json, write_json
from gmagen.models.listener import BATCH, IGNORED, STRIDE, Listener, Sound, greedy, least_chance
from gmagen.records import CARRIER, Label, Slot
from gmagen.spans.lattice import best_states

Views = dict[str, Sequence[Tensor]]  # by member: the features of each clip

_FILE, JOINT = "ensemble.json", "joint"


class Place(NamedTuple):
    """Where a slot's words fit a clip best."""

    slot: Slot
    start_s: float
    end_s: float
    clarity: float  # the typical probability of its frames, and of the carrier's frames beside it


class Judgement(NamedTuple):
    confidence: float  # the probability of the label's least likely token
    heard: Label
    votes: dict[str, bool]  # whether each member alone would write the label
    places: list[Place]  # of the label's slots, and then of any others that were heard


def joint_input(fusion: Fusion, members: dict[str, Listener], views: Views) -> list[Tensor]:
    """Each clip's views side by side: as they are, or as the members' frozen trunks hear them."""
    columns = [
        member.trunk(views[name])
        if fusion == "mid"
        else [functional.layer_norm(clip.float(), clip.shape[1:]) for clip in views[name]]
        for name, member in members.items()
    ]
    return [
        torch.cat([part[: min(map(len, parts))] for part in parts], 1).half()
        for parts in zip(*columns, strict=True)
    ]


def token_scores(listener: Listener, sound: Sound, logits: Tensor) -> Tensor:
    """[clips, steps, tokens, 2]: the log-probability of each token by attention, and by CTC."""
    attention = logits.log_softmax(-1)
    return torch.stack([attention, listener.spotted(sound)[:, None].expand_as(attention)], -1)


class Ensemble:
    def __init__(
        self,
        members: dict[str, Listener],
        weights: Tensor,
        rate_hz: float,
        fusion: Fusion = "late",
        joint: Listener | None = None,
    ) -> None:
        """`weights` is [voices, 2]. The voices are the members, or the joint listener alone."""
        self.members, self.weights, self.rate_hz = members, weights, rate_hz
        self.fusion, self.joint = fusion, joint
        self._voices = {JOINT: joint} if joint else members
        self._any = next(iter(self._voices.values()))

    def _listen(self, views: Views) -> Iterator[tuple[slice, dict[str, Sound]]]:
        for first in range(0, len(next(iter(views.values()))), BATCH):
            batch = slice(first, first + BATCH)
            some: Views = {name: views[name][batch] for name in self.members}
            sounds = {name: member.sound(some[name]) for name, member in self.members.items()}
            if self.joint:
                sounds[JOINT] = self.joint.sound(joint_input(self.fusion, self.members, some))
            yield batch, sounds

    def _fuse(self, sounds: dict[str, Sound], logits: dict[str, Tensor]) -> Tensor:
        voices = zip(self._voices.items(), self.weights.to(self._any.device), strict=True)
        return torch.stack(
            [token_scores(voice, sounds[name], logits[name]) @ w for (name, voice), w in voices]
        ).sum(0)

    def _greedy(self, sounds: dict[str, Sound]) -> list[Label]:
        steppers = {name: voice.stepper(sounds[name]) for name, voice in self._voices.items()}
        return greedy(
            self._any,
            len(next(iter(sounds.values())).frames),
            lambda previous: self._fuse(sounds, {n: s(previous) for n, s in steppers.items()}),
        )

    def _forced(
        self, sounds: dict[str, Sound], labels: Sequence[Label], listeners: dict[str, Listener]
    ) -> tuple[dict[str, Tensor], Tensor]:
        targets = self._any.targets(labels)
        return {name: x.forced(sounds[name], targets) for name, x in listeners.items()}, targets

    @torch.no_grad()
    def predict(self, views: Views) -> list[Label]:
        return [label for _, sounds in self._listen(views) for label in self._greedy(sounds)]

    @torch.no_grad()
    def evidence(self, views: Views, labels: list[Label]) -> tuple[Tensor, Tensor]:
        """What weights are learnt from: [steps, tokens, voices, 2], and each step's true token."""
        scores, truth = [], []
        for batch, sounds in self._listen(views):
            logits, targets = self._forced(sounds, labels[batch], self._voices)
            parts = [token_scores(v, sounds[n], logits[n]) for n, v in self._voices.items()]
            scores.append(torch.stack([part[targets != IGNORED] for part in parts], 2).cpu())
            truth.append(targets[targets != IGNORED].cpu())
        return torch.cat(scores), torch.cat(truth)

    @torch.no_grad()
    def confidences(self, views: Views, rounds: list[list[Label]]) -> Tensor:
        """[rounds, clips]: each round gives every clip a label."""
        columns = []
        for batch, sounds in self._listen(views):
            forced = (self._forced(sounds, labels[batch], self._voices) for labels in rounds)
            columns.append(torch.stack([least_chance(self._fuse(sounds, x), y) for x, y in forced]))
        return torch.cat(columns, 1).cpu()

    @torch.no_grad()
    def judge(self, views: Views, labels: list[Label]) -> list[Judgement]:
        judgements = []
        for batch, sounds in self._listen(views):
            logits, targets = self._forced(sounds, labels[batch], self.members | self._voices)
            fused = self._fuse(sounds, logits)
            votes = {name: _agrees(logits[name], targets).tolist() for name in self.members}
            heard = dict(enumerate(labels[batch]))
            # Where every token of the label is the likeliest, decoding would only find it again.
            if others := (~_agrees(fused, targets)).nonzero()[:, 0].tolist():
                doubted = {name: sound.of_clips(others) for name, sound in sounds.items()}
                heard |= dict(zip(others, self._greedy(doubted), strict=True))
            for at, confidence in enumerate(least_chance(fused, targets).tolist()):
                meant, words = labels[batch][at], self._word_scores(sounds, at)
                places = self._place(words, meant)
                if not set(heard[at].slots) <= set(meant.slots):
                    places += [
                        p for p in self._place(words, heard[at]) if p.slot not in meant.slots
                    ]
                ballots = {name: agrees[at] for name, agrees in votes.items()}
                judgements.append(Judgement(confidence, heard[at], ballots, places))
        return judgements

    def _word_scores(self, sounds: dict[str, Sound], at: int) -> Tensor:
        """[frames, words]: one clip's CTC log-probabilities. Each voice counts by its weights."""
        rows = [sounds[name].words[at, sounds[name].present[at]].cpu() for name in self._voices]
        stacked = torch.stack([row[: min(map(len, rows))] for row in rows], -1)
        return (stacked @ self.weights.sum(1).div(self.weights.sum())).log_softmax(-1)

    def _place(self, scores: Tensor, label: Label) -> list[Place]:
        """Nothing, if a word is unknown or the clip is too short for them all."""
        numbers, sizes = self._any.word_numbers, [len(slot.words) for slot in label.slots]
        words = [numbers.get(word, 0) for slot in label.slots for word in slot.words]
        if not words or not all(words) or len(words) > len(scores):
            return []
        path = best_states((scores[:, words] - scores[:, :1]).numpy(), sizes)
        frames = np.arange(len(path))
        fits = scores.numpy()[frames, np.append(words, 0)[path]]
        slots = np.append(np.repeat(np.arange(len(sizes)), sizes), CARRIER)[path]
        spans = np.array([frames[slots == at][[0, -1]] for at in range(len(sizes))])
        # A scrap of another word beside a slot spoils it as much as a mumble does.
        nearest = np.maximum(spans[:, :1] - frames, frames - spans[:, 1:]).argmin(0)
        times_s = ((spans + np.array([0, 1])) * STRIDE / self.rate_hz).tolist()
        return [
            Place(slot, start_s, end_s, float(np.exp(fits[nearest == at].mean())))
            for at, (slot, (start_s, end_s)) in enumerate(zip(label.slots, times_s, strict=True))
        ]

    def save(self, folder: Path, folders: dict[str, str]) -> None:
        """The listeners are saved already: each member in its one of `folders`, or in JOINT."""
        record = {
            "members": {name: folders[name] for name in self.members},
            "fusion": self.fusion,
            "weights": self.weights.tolist(),
            "rate_hz": self.rate_hz,
        }
        write_json(folder / _FILE, record)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Ensemble:
        record = read_json(folder / _FILE)
        members = {n: Listener.load(folder / f).to(device) for n, f in record["members"].items()}
        joint = None if record["fusion"] == "late" else Listener.load(folder / JOINT).to(device)
        weights = torch.tensor(record["weights"])
        return cls(members, weights, record["rate_hz"], record["fusion"], joint)


def _agrees(logits: Tensor, targets: Tensor) -> Tensor:
    return ((logits.argmax(-1) == targets) | (targets == IGNORED)).all(1)
