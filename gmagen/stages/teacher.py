"""Train one model of one design, in a worker."""

import random
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gmagen.hardware import choose_device
from gmagen.models.ensemble import Ensemble, Views
from gmagen.models.fusion import learn_weights
from gmagen.models.learner import LEARNING_RATE, Example, Learner, Lessons, teach
from gmagen.models.listener import Listener
from gmagen.models.preformer import Preformer
from gmagen.models.remix import Remixer
from gmagen.models.speech2c import pretrain
from gmagen.models.tutors import BertTutor, Distiller, SpellingTutor, WordTutor
from gmagen.records import Clip, Label
from gmagen.stages.arms import item_of
from gmagen.stages.corpus import Corpus, at_most, read_corpus
from gmagen.stages.designs import MEMBER, Design
from gmagen.store import CHECKPOINT, Run, write_versioned
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.text import TextEncoder
from gmagen.tokens.views import VIEW_RATE_HZ, model_and_layer

RECORD = "trial.json"
_DEV_CLIPS = 512
_PRETRAINING_SHARE = 0.25
_TUNING_RATE = LEARNING_RATE / 2
_LEAST_CONFIDENCE = 0.5  # for a teacher's label to be learnt from


class Heard(NamedTuple):
    """Through one ear. Train and dev are None where the tokens' own features serve."""

    train: Sequence[Tensor] | None
    dev: Sequence[Tensor] | None
    added: Sequence[Tensor]  # the labelled clips, and then the unlabelled


class Lesson(NamedTuple):
    """All that a worker needs to train one model."""

    title: str
    design: Design
    heard: list[Heard]  # through the design's ears, and then a streaming model's teacher's
    labels: list[Label]  # of the added clips
    two_stage: bool
    steps: int
    seed: int
    folder: Path
    bases: list[Path]


def real_clips(corpus: Corpus) -> tuple[list[Clip], list[Clip]]:
    return corpus.train, at_most(corpus.dev, _DEV_CLIPS)


@dataclass(frozen=True)
class _Examples(Sequence[Example]):
    labels: list[tuple[int, Label]]  # each with its place among the clips
    clips: Sequence[Tensor]
    hints: Sequence[Tensor] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Any:
        at, label = self.labels[index]
        return Example(self.clips[at], label, self.hints[at] if self.hints else None)


@dataclass(frozen=True)
class _Remixes(Sequence[Example]):
    """Stands for the real clips, with a new remix at each draw."""

    remixer: Remixer
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, _: Any) -> Any:
        return Example(*self.remixer.draw())


class Teacher:
    """What each worker loads."""

    def __init__(self, run: Run) -> None:
        self._corpus, self._device = read_corpus(run), choose_device(run.settings.device)

    def __call__(self, lesson: Lesson) -> None:
        started = time.monotonic()
        torch.manual_seed(lesson.seed)
        record = self._fuse(lesson) if lesson.design.kind == "ensemble" else self._train(lesson)
        write_versioned(lesson.folder / RECORD, record | {"seconds": time.monotonic() - started})
        (lesson.folder / CHECKPOINT).unlink(missing_ok=True)
        shutil.rmtree(lesson.folder / "pretraining", ignore_errors=True)

    def _clips(self, heard: Heard) -> list[Sequence[Tensor]]:
        """Train, dev and added."""
        train, dev = ([clip.features for clip in split] for split in real_clips(self._corpus))
        return [heard.train or train, heard.dev or dev, heard.added]

    def _train(self, lesson: Lesson) -> dict[str, Any]:
        design, rng = lesson.design, random.Random(lesson.seed)
        labels = [[item_of(clip).label for clip in split] for split in real_clips(self._corpus)]
        real, dev, added = (
            _Examples(list(enumerate(some)), *sides)
            for some, *sides in zip(
                [*labels, lesson.labels], *map(self._clips, lesson.heard), strict=True
            )
        )
        learner = self._learner(lesson, labels[0], real.clips[0].shape[-1])
        learner.to(self._device)
        lessons = Lessons(real, added, dev, lesson.two_stage)
        if isinstance(learner.tutor, Distiller):
            lessons = replace(lessons, added=_self_labelled(added, learner.tutor.teacher))
        elif design.kind == MEMBER:
            lessons = replace(lessons, real=self._remixes(real.clips, learner.listener, rng))
        elif design.kind == "speech2c":
            pretrain(
                f"{lesson.title}, pre-training",
                learner.listener,
                real.clips,
                [clip.semantic for clip in self._corpus.train],
                round(_PRETRAINING_SHARE * lesson.steps),
                random.Random(lesson.seed),
                lesson.folder / "pretraining",
            )
        rate = _TUNING_RATE if learner.encoder else LEARNING_RATE
        record = teach(lesson.title, learner, lessons, lesson.steps, rng, lesson.folder, rate)
        learner.save(lesson.folder)
        return record | {"self_labelled": len(lessons.added) - len(added)}

    def _learner(self, lesson: Lesson, labels: list[Label], width: int) -> Learner:
        kind, model, added = lesson.design.kind, lesson.design.model, lesson.labels
        if kind == "fine-tuned":
            # Under a head that is already trained, the encoder needs few of its costly steps.
            encoder = SpeechEncoder(*model_and_layer(model), self._device, exact=True).unfreeze()
            return Learner(Listener.load(lesson.bases[0]), encoder)
        if kind == "streaming":
            teacher = Listener.load(lesson.bases[0])
            student = Listener.for_labels(labels, width, added, causal=True)
            student.load_state_dict(teacher.state_dict())
            return Learner(student, tutor=Distiller(teacher))
        if kind == MEMBER:
            return Learner(Listener.for_judging(labels + added, width), tutor=WordTutor())
        if kind == "preformer":
            preformer = Preformer.for_labels(labels, width, added, gpt=model)
            return Learner(preformer, tutor=SpellingTutor(preformer.vocabulary))
        listener = Listener.for_labels(labels, width, added)
        if kind == "cif":
            bert = TextEncoder(model, self._device)
            return Learner(listener, tutor=BertTutor(bert.read, bert.width))
        return Learner(listener)

    def _remixes(self, heard: Sequence[Tensor], member: Listener, rng: random.Random) -> _Remixes:
        pairs = zip(self._corpus.train, heard, strict=True)
        clips = [replace(clip, features=features) for clip, features in pairs if clip.spans]
        return _Remixes(Remixer(clips, VIEW_RATE_HZ, member.word_numbers, rng), len(heard))

    def _fuse(self, lesson: Lesson) -> dict[str, Any]:
        names = [ear.options[0] for ear in lesson.design.ears]
        folders = dict(zip(names, lesson.bases, strict=True))
        members = {name: Listener.load(path).to(self._device) for name, path in folders.items()}
        dev: Views = {n: self._clips(x)[1] for n, x in zip(names, lesson.heard, strict=True)}
        labels = [clip.label.sorted() for clip in real_clips(self._corpus)[1]]
        ensemble = Ensemble(members, torch.empty(0), VIEW_RATE_HZ)
        ensemble.weights = learn_weights(*ensemble.evidence(dev, labels))[0]
        ensemble.save(lesson.folder, {name: f"../{path.name}" for name, path in folders.items()})
        wrong = sum(a.sorted() != b for a, b in zip(ensemble.predict(dev), labels, strict=True))
        doubt = 1 - ensemble.confidences(dev, [labels]).mean()
        return {"dev_error": (wrong / len(labels) + float(doubt)) / 2}


def _self_labelled(added: _Examples, teacher: Listener) -> _Examples:
    """With the unlabelled clips that the teacher is sure of, under its labels."""
    labels = list(added.labels)
    for at in range(len(added), len(added.clips)):
        clip = [added.hints[at]]
        guess = teacher.predict(clip)
        if teacher.confidences(clip, guess)[0] >= _LEAST_CONFIDENCE:
            labels.append((at, guess[0]))
    return replace(added, labels=labels)
