"""Train and test the learner on one arm. Features and models are cached by their content."""

from pathlib import Path
from typing import Any

import torch

from gmagen import ui
from gmagen.files import derive_seed, digest
from gmagen.hardware import choose_device
from gmagen.models.learner import Example, Learner, Lessons, teach, tuned_weights
from gmagen.models.listener import Listener
from gmagen.records import Clip, Label
from gmagen.stages.arms import Arm, Item, item_of
from gmagen.stages.corpus import Corpus, at_most
from gmagen.stages.features import SHARD_CLIPS, Features
from gmagen.store import TOKENS, Run, read_versioned, write_versioned
from gmagen.tokens.encoder import SpeechEncoder

FOLDER = "evaluation"
_DEV_CLIPS = 512


def load_learner(folder: Path, device: torch.device) -> Learner:
    """A saved model with its encoder, so it takes samples."""
    record = read_versioned(folder / "trial.json")
    tuned = tuned_weights(folder)
    encoder = SpeechEncoder(record["encoder"], record["encoder_layer"], device, exact=bool(tuned))
    encoder.load_state_dict(tuned, strict=False)
    return Learner(Listener.load(folder).to(device), encoder)


class Trials:
    def __init__(self, run: Run, corpus: Corpus, steps: int, fine_tune: bool) -> None:
        self._run, self._corpus, self._steps, self._fine_tune = run, corpus, steps, fine_tune
        self._device = choose_device(run.settings.device)
        self._encoder_spec = run.settings.tokenizer.model_dump(include={"encoder", "encoder_layer"})
        self._features = Features(run, self._device, raw=fine_tune)

    def run(
        self, name: str, arm: Arm, number: int, test: list[Item]
    ) -> tuple[list[Label], dict[str, Any]]:
        """The predictions of the arm's model with this seed number, and how its training went."""
        seed = derive_seed(self._run.settings.seed, "learner", number)
        clips = [[item.key, item.label.to_json()] for item in arm.added]
        recipe = [self._run.key(TOKENS), clips, arm.two_stage, self._steps, self._fine_tune, seed]
        folder = self._run.folder / FOLDER / "models" / digest(recipe)
        if not (folder / "trial.json").exists():
            self._train(f"Arm {name}, seed {number + 1}", arm, seed, folder)
        if self._fine_tune:
            learner = load_learner(folder, self._device)
        else:
            learner = Learner(Listener.load(folder).to(self._device), None)
        record = read_versioned(folder / "trial.json")
        facts = {"model": f"{FOLDER}/models/{folder.name}", "dev_error": record["dev_error"]}
        return learner.predict([clip for clip, _ in self.examples(test)]), facts

    def _train(self, title: str, arm: Arm, seed: int, folder: Path) -> None:
        corpus = self._corpus
        dev = at_most(corpus.dev, _DEV_CLIPS)
        lessons = Lessons(
            self._real(corpus.train), self.examples(arm.added), self._real(dev), arm.two_stage
        )
        encoder = self._features.new_encoder().unfreeze() if self._fine_tune else None
        torch.manual_seed(seed)
        labels = [label for _, label in lessons.real + lessons.added]
        learner = Learner(Listener.for_labels(labels, len(corpus.basis)).to(self._device), encoder)
        best = teach(title, learner, lessons, self._steps, seed, folder)
        learner.save(folder)
        write_versioned(folder / "trial.json", self._encoder_spec | best)

    def _real(self, clips: list[Clip]) -> list[Example]:
        if self._fine_tune:
            return self.examples([item_of(clip) for clip in clips])
        return [(clip.features, clip.label) for clip in clips]

    def examples(self, items: list[Item]) -> list[Example]:
        features = self._features
        todo = list({item.key: item for item in items if item.key not in features.kept}.values())
        if todo:
            with ui.progress("Encoding clips", len(todo)) as advance:
                for first in range(0, len(todo), SHARD_CLIPS):
                    shard = todo[first : first + SHARD_CLIPS]
                    features.keep({item.key: features.of(item.key, item.samples) for item in shard})
                    advance(len(shard))
        return [(features.kept[item.key], item.label) for item in items]
