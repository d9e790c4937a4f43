"""Train and test the learner on one arm. Features and models are cached by their content."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from gmagen import ui
from gmagen.files import derive_seed, digest
from gmagen.hardware import choose_device
from gmagen.models.learner import Example, Learner, Lessons, load_tuned_encoder, teach
from gmagen.models.listener import Listener
from gmagen.records import Clip, Label
from gmagen.stages.arms import Arm, Item, item_of
from gmagen.stages.corpus import Corpus, at_most
from gmagen.store import TOKENS, Run, read_versioned, write_versioned
from gmagen.tensors import read_tensors, write_tensors
from gmagen.tokens.encoder import SpeechEncoder

FOLDER = "evaluation"
_SHARD_CLIPS = 128
_DEV_CLIPS = 512


def load_learner(folder: Path, device: torch.device) -> Learner:
    """A saved model with its encoder, so it takes samples."""
    record = read_versioned(folder / "trial.json")
    encoder = SpeechEncoder(record["encoder"], record["encoder_layer"], device)
    load_tuned_encoder(folder, encoder)
    return Learner(Listener.load(folder).to(device), encoder)


class Trials:
    def __init__(self, run: Run, corpus: Corpus, steps: int, fine_tune: bool) -> None:
        self._run, self._corpus, self._steps, self._fine_tune = run, corpus, steps, fine_tune
        self._device = choose_device(run.settings.device)
        self._encoder_spec = run.settings.tokenizer.model_dump(include={"encoder", "encoder_layer"})
        self._cache = run.folder / FOLDER / "features" / digest([self._encoder_spec, fine_tune])
        self._heard: dict[str, torch.Tensor] = {}
        for path in sorted(self._cache.glob("*.safetensors")):
            self._heard |= read_tensors(path)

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
        encoder = self._new_encoder().unfreeze() if self._fine_tune else None
        torch.manual_seed(seed)
        labels = [label for _, label in lessons.real + lessons.added]
        learner = Learner(Listener.for_labels(labels, len(corpus.basis)).to(self._device), encoder)
        best = teach(title, learner, lessons, self._steps, seed)
        learner.save(folder)
        write_versioned(folder / "trial.json", self._encoder_spec | best)

    def _real(self, clips: list[Clip]) -> list[Example]:
        if self._fine_tune:
            return self.examples([item_of(clip) for clip in clips])
        return [(clip.features, clip.label) for clip in clips]

    def examples(self, items: list[Item]) -> list[Example]:
        todo = list({item.key: item for item in items if item.key not in self._heard}.values())
        if todo:
            with ui.progress("Encoding clips", len(todo)) as advance:
                for first in range(0, len(todo), _SHARD_CLIPS):
                    shard = {
                        item.key: self._hear(item) for item in todo[first : first + _SHARD_CLIPS]
                    }
                    path = self._cache / f"{digest(list(shard))}.safetensors"
                    write_tensors(path, shard)
                    self._heard |= read_tensors(path)
                    advance(len(shard))
        return [(self._heard[item.key], item.label) for item in items]

    def _hear(self, item: Item) -> torch.Tensor:
        samples = item.samples()
        return torch.from_numpy(samples) if self._fine_tune else self._frozen.features(samples)

    def _new_encoder(self) -> SpeechEncoder:
        settings = self._run.settings.tokenizer
        return SpeechEncoder(settings.encoder, settings.encoder_layer, self._device)

    @cached_property
    def _frozen(self) -> SpeechEncoder:
        return self._new_encoder()
