"""Train and test the learner on one arm. Features and models are cached by their content."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, digest
from gmagen.hardware import choose_device
from gmagen.models.learner import Example, Learner, Lessons, teach, tuned_weights
from gmagen.models.listener import Listener
from gmagen.records import Clip, Label
from gmagen.shards import ENCODE_S_PER_CLIP, SHARD_CLIPS
from gmagen.stages.arms import Arm, Item, item_of
from gmagen.stages.corpus import Corpus, at_most, read_corpus
from gmagen.stages.features import Features
from gmagen.store import CHECKPOINT, TOKENS, Run, read_versioned, write_versioned
from gmagen.tensors import Stored
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.workers import Job

FOLDER = "evaluation"
_DEV_CLIPS = 512
_STEP_S = 0.02


def load_learner(folder: Path, device: torch.device) -> Learner:
    """A saved model with its encoder, so it takes samples."""
    record = read_versioned(folder / "trial.json")
    tuned = tuned_weights(folder)
    encoder = SpeechEncoder(record["encoder"], record["encoder_layer"], device, exact=bool(tuned))
    encoder.load_state_dict(tuned, strict=False)
    return Learner(Listener.load(folder).to(device), encoder)


class _Examples(Sequence[Example]):
    """Read from disk as they are drawn, so that memory does not grow with the clips."""

    def __init__(self, stored: list[tuple[Stored, Label]]) -> None:
        self.stored = stored

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, index: Any) -> Any:
        clip, label = self.stored[index]
        return clip.read(), label


class _Lesson(NamedTuple):
    """All that a worker needs to train one model."""

    title: str
    added: _Examples
    real: tuple[_Examples, _Examples] | None  # train and dev, unless the tokens' features serve
    two_stage: bool
    steps: int
    seed: int
    folder: Path


class _Teacher:
    """What each worker loads to train models."""

    def __init__(self, run: Run) -> None:
        self._corpus, self._device = read_corpus(run), choose_device(run.settings.device)
        self._encoder_spec = run.settings.tokenizer.model_dump(include={"encoder", "encoder_layer"})

    def __call__(self, lesson: _Lesson) -> None:
        corpus, encoder = self._corpus, None
        if lesson.real:
            real, dev = map(list, lesson.real)
            name, layer = self._encoder_spec["encoder"], self._encoder_spec["encoder_layer"]
            encoder = SpeechEncoder(name, layer, self._device, exact=True).unfreeze()
        else:
            real, dev = ([(c.features, c.label) for c in clips] for clips in _real_clips(corpus))
        torch.manual_seed(lesson.seed)
        labels = [label for _, label in [*real, *lesson.added.stored]]
        learner = Learner(Listener.for_labels(labels, len(corpus.basis)).to(self._device), encoder)
        lessons = Lessons(real, lesson.added, dev, lesson.two_stage)
        best = teach(lesson.title, learner, lessons, lesson.steps, lesson.seed, lesson.folder)
        learner.save(lesson.folder)
        write_versioned(lesson.folder / "trial.json", self._encoder_spec | best)
        (lesson.folder / CHECKPOINT).unlink(missing_ok=True)


class _Encoder:
    """What each worker loads to fill the feature cache."""

    def __init__(self, run: Run, raw: bool) -> None:
        self._features = Features(run, choose_device(run.settings.device), raw)

    def __call__(self, *items: Item) -> int:
        self._features.keep({item.key: self._features.of(item.key, item.samples) for item in items})
        return len(items)


def _real_clips(corpus: Corpus) -> tuple[list[Clip], list[Clip]]:
    return corpus.train, at_most(corpus.dev, _DEV_CLIPS)


class Trials:
    def __init__(self, run: Run, corpus: Corpus, steps: int, fine_tune: bool) -> None:
        self._run, self._corpus, self._steps, self._fine_tune = run, corpus, steps, fine_tune
        self._device = choose_device(run.settings.device)
        self._features = Features(run, self._device, raw=fine_tune)
        self._encoding, self._teaching = (
            Job(run, partial(_Encoder, raw=fine_tune)),
            Job(run, _Teacher),
        )

    def train(self, arms: dict[str, Arm], numbers: Sequence[int]) -> None:
        """Train each arm's models with these seed numbers, side by side, unless they are saved."""
        lessons: dict[Path, _Lesson] = {}  # Arms that add the same clips share their models.
        for name, arm in arms.items():
            todo = {
                n: f for n in numbers if not ((f := self._folder(arm, n)) / "trial.json").exists()
            }
            if todo:
                taught = (self._examples(arm.added), self._real(), arm.two_stage, self._steps)
                for number, folder in todo.items():
                    title = f"Arm {name}, seed {number + 1}"
                    lessons[folder] = _Lesson(title, *taught, self._seed(number), folder)
        if lessons:
            self._teaching.start(len(lessons), len(lessons) * self._steps * _STEP_S)
            with ui.progress("Training models", len(lessons)) as advance:
                for _ in self._teaching.map((lesson,) for lesson in lessons.values()):
                    advance(1)

    def run(
        self, name: str, arm: Arm, number: int, test: list[Item]
    ) -> tuple[list[Label], dict[str, Any]]:
        """The predictions of the arm's model with this seed number, and how its training went."""
        self.train({name: arm}, [number])
        folder = self._folder(arm, number)
        if self._fine_tune:
            learner = load_learner(folder, self._device)
        else:
            learner = Learner(Listener.load(folder).to(self._device), None)
        record = read_versioned(folder / "trial.json")
        facts = {"model": f"{FOLDER}/models/{folder.name}", "dev_error": record["dev_error"]}
        return learner.predict([clip for clip, _ in self._examples(test)]), facts

    def _seed(self, number: int) -> int:
        return derive_seed(self._run.settings.seed, "learner", number)

    def _folder(self, arm: Arm, number: int) -> Path:
        clips = [[item.key, item.label.to_json()] for item in arm.added]
        recipe = [self._run.key(TOKENS), clips, arm.two_stage, self._steps, self._fine_tune]
        return self._run.folder / FOLDER / "models" / digest([*recipe, self._seed(number)])

    def _real(self) -> tuple[_Examples, _Examples] | None:
        if not self._fine_tune:
            return None
        train, dev = (self._examples([*map(item_of, c)]) for c in _real_clips(self._corpus))
        return train, dev

    def _examples(self, items: list[Item]) -> _Examples:
        find = self._features.find
        if todo := list({item.key: item for item in items if not find(item.key)}.values()):
            calls = [(*todo[at : at + SHARD_CLIPS],) for at in range(0, len(todo), SHARD_CLIPS)]
            self._encoding.start(len(calls), len(todo) * ENCODE_S_PER_CLIP)
            with ui.progress("Encoding clips", len(todo)) as advance:
                for count in self._encoding.map(calls):
                    advance(count)
            self._features.refresh()
        stored = [(found, item.label) for item in items if (found := find(item.key))]
        if len(stored) < len(items):
            raise GmagenError("The feature cache changed while in use. Run the command again.")
        return _Examples(stored)
