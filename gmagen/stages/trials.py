"""Train and test a learner on each arm. Features and models are cached by their content."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from gmagen import ui
from gmagen.config import OWN_ENCODER
from gmagen.files import derive_seed, digest
from gmagen.hardware import choose_device
from gmagen.records import Label
from gmagen.stages.arms import Arm, Item, item_of
from gmagen.stages.corpus import Corpus
from gmagen.stages.designs import Design, Trained, view_ear
from gmagen.stages.features import Features
from gmagen.stages.teacher import RECORD, Heard, Lesson, Teacher, real_clips
from gmagen.store import TOKENS, Run, read_versioned
from gmagen.tokens.ears import Ear
from gmagen.workers import Job

FOLDER = "evaluation"
_STEP_S = 0.02
_TEACHING = 3  # Raise it when the same lessons would give another model.


def results_path(run: Run, learner: str) -> Path:
    return run.folder / FOLDER / "results" / f"{learner}.json"


class Trials:
    def __init__(self, run: Run, corpus: Corpus, steps: int, design: Design) -> None:
        self._run, self._corpus, self._steps, self._design = run, corpus, steps, design
        self._features = cache(partial(Features, run))
        self._teaching = Job(run, Teacher)

    def train(self, arms: dict[str, Arm], numbers: Sequence[int]) -> None:
        """Train each arm's models with these seed numbers, side by side, unless they are saved."""
        for designs in (self._design.bases, [self._design]):
            lessons = {  # Arms that add the same clips share their models.
                folder: self._lesson(design, name, arm, number)
                for design in designs
                for name, arm in arms.items()
                for number in numbers
                if not ((folder := self._folder(design, arm, number)) / RECORD).exists()
            }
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
        folders = [self._folder(d, arm, number) for d in (self._design, *self._design.bases)]
        records = [read_versioned(folder / RECORD) for folder in folders]
        facts = {
            "model": f"{FOLDER}/models/{folders[0].name}",
            "dev_error": records[0]["dev_error"],
            "training_s": round(sum(record["seconds"] for record in records), 1),
        }
        model = Trained(self._design, folders[0], choose_device(self._run.settings.device))
        return model.predict([self._features(ear).of(test) for ear in self._design.ears]), facts

    def _seed(self, number: int) -> int:
        return derive_seed(self._run.settings.seed, "learner", number)

    def _folder(self, design: Design, arm: Arm, number: int) -> Path:
        clips = [[item.key, item.label.to_json()] for item in _added(design, arm)]
        recipe = [self._run.key(TOKENS), clips, arm.two_stage, self._steps, design.to_json()]
        recipe += [self._seed(number), _TEACHING]
        return self._run.folder / FOLDER / "models" / digest(recipe)

    def _lesson(self, design: Design, name: str, arm: Arm, number: int) -> Lesson:
        ears = design.ears + (design.bases[0].ears if design.kind == "streaming" else ())
        return Lesson(
            f"Arm {name}, {design.kind}, seed {number + 1}",
            design,
            [self._heard(ear, _added(design, arm)) for ear in ears],
            [item.label for item in arm.added],
            arm.two_stage,
            max(round(design.share * self._steps), 2),
            self._seed(number),
            self._folder(design, arm, number),
            [self._folder(base, arm, number) for base in design.bases],
        )

    def _heard(self, ear: Ear, added: list[Item]) -> Heard:
        features = self._features(ear)
        if ear == view_ear(OWN_ENCODER, self._run.settings):
            return Heard(None, None, features.of(added))
        train, dev = (features.of([*map(item_of, clips)]) for clips in real_clips(self._corpus))
        return Heard(train, dev, features.of(added))


def _added(design: Design, arm: Arm) -> list[Item]:
    return arm.added + (list(arm.unlabelled) if design.kind == "streaming" else [])
