"""What a model was made with, so that another run can use it or go on training it."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gmagen import ui
from gmagen.errors import GmagenError, raise_problems
from gmagen.files import digest, read_json
from gmagen.stages.corpus import Corpus
from gmagen.store import L2T, T2A, TOKENS, Run, Stage, own_settings, read_versioned, write_versioned

_FILE = "lineage.json"
_REMEDIES = {
    "semantic": "Its semantic tokens differ. Use its codec or, for k-means, its units.model and "
    "units.layer, with its run's tokens/centroids.safetensors as units.centroids.",
    "acoustic": "Its acoustic tokens differ. Use its tokenizer.codec and tokenizer.codebooks.",
    "reduced": "It was trained with the other value of strategies.reduced.",
}


class Lineage:
    def __init__(self, run: Run, stage: Stage, corpus: Corpus, origin: Path | None) -> None:
        """`origin` is a run, or its folder for this stage. It is refused unless it suits `run`."""
        self._run, self._stage = run, stage
        tokens = run.require(TOKENS)
        self._tokens = {
            "semantic": tokens["semantic_digest"],
            "acoustic": tokens["acoustic_digest"] if stage == T2A else None,
            "reduced": run.settings.strategies.reduced,
        }
        self._taught = {clip.audio_digest for clip in corpus.material}
        self.origin = origin and self._find(origin)
        self.inputs: dict[str, Any] = {}  # what the origin adds to the stage's own
        if self.origin:
            self._record = read_versioned(self.origin / "stage.json")
            self.inputs = {"origin": digest(self._record["summary"])}
            self._inherit(self.origin, corpus)

    def _find(self, named: Path) -> Path:
        for folder in (named, named / self._stage.folder, *self._set_aside(named)):
            if (
                (folder / _FILE).is_file()
                and read_versioned(folder / _FILE)["stage"] == self._stage.folder
                and "summary" in read_versioned(folder / "stage.json")
            ):
                return folder
        raise GmagenError(f"{named} holds no model finished by `gmagen {self._stage.command}`.")

    def _set_aside(self, named: Path) -> Iterator[Path]:
        """Where a run's model went, if training on from it began there and was interrupted."""
        run, stage = self._run, self._stage
        if named.resolve() in (run.folder.resolve(), run.path(stage).resolve()):
            for path in run.folder.glob(f"replaced/*/{stage.folder}/stage.json"):
                if digest(read_versioned(path).get("summary")) == run.made_from(stage).get(
                    "origin"
                ):
                    yield path.parent

    def _inherit(self, origin: Path, corpus: Corpus) -> None:
        saved = read_versioned(origin / _FILE)
        differences = [_REMEDIES[k] for k, v in self._tokens.items() if saved["tokens"][k] != v]
        raise_problems(f"The model in {origin} was made with other tokens", differences)
        self._taught |= set(saved["taught"])
        if seen := [c.utterance.id for c in corpus.dev if c.audio_digest in self._taught]:
            raise GmagenError(
                f"The model in {origin} learnt from this run's dev clips {ui.some(seen, 3)}. "
                "Pass `tokenize` a --dev that it has not heard."
            )

    def is_up_to_date(self, anew: bool, **inputs: Any) -> bool:
        """Unless `anew`, a model that came from another stays until it is stale."""
        run, stage = self._run, self._stage
        is_kept = not anew and not self.origin and "origin" in run.made_from(stage)
        return run.is_current(stage, **inputs, **self.inputs) or (is_kept and run.is_fresh(stage))

    def require_shape(self, file: str, spec: Any, settings: dict[str, str]) -> None:
        """`settings` names the setting behind each field of the spec that shapes the weights."""
        if self.origin:
            saved, wanted = read_json(self.origin / file), asdict(spec)
            raise_problems(
                f"To continue from {self.origin}, use its settings",
                [f"{name}: {saved[k]}" for k, name in settings.items() if saved[k] != wanted[k]],
            )

    def finish(self, **summary: Any) -> None:
        record = {"stage": self._stage.folder, "tokens": self._tokens}
        path = self._run.path(self._stage) / _FILE
        write_versioned(path, record | {"taught": sorted(self._taught)})
        self._run.finish(self._stage, **summary)

    def copy(self) -> None:
        """Make the origin this run's model. A copy, so that either run can move or change."""
        run, stage, folder = self._run, self._stage, self._run.path(self._stage)
        if not self.origin or folder.resolve() == self.origin.resolve():
            return
        inputs = self.inputs | {"copied": True}
        if run.is_fresh(stage) and inputs.items() <= run.made_from(stage).items():
            return
        run.begin(stage, **inputs, **own_settings(stage, self._record["made_from"]))
        skip = shutil.ignore_patterns("stage.json")
        shutil.copytree(self.origin, folder, ignore=skip, dirs_exist_ok=True)
        run.finish(stage, **self._record["summary"])
        ui.note(f"Copied {self.origin} to {folder}.")


def taught_audio(run: Run) -> set[str]:
    """Digests of the clips that a run's two LMs have learnt from, in this run or another."""
    return {d for stage in (L2T, T2A) for d in read_versioned(run.path(stage) / _FILE)["taught"]}
