"""The run folder: which stages are done, and what each was made from."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gmagen import config, ranks, ui
from gmagen.config import Flat, Settings
from gmagen.errors import GmagenError
from gmagen.files import digest, read_json, write_json
from gmagen.locks import RunLock
from gmagen.workers import Workers

FORMAT_VERSION = 1
CHECKPOINT = "checkpoint.safetensors"  # beside a model, until it is finished


@dataclass(frozen=True)
class Stage:
    folder: str
    command: str
    settings: tuple[str, ...]  # the sections and settings that shape its output
    needs: tuple[Stage, ...] = ()


TOKENS = Stage("tokens", "tokenize", ("tokenizer", "units"))
L2T = Stage("l2t", "train-l2t", ("l2t", "strategies.reduced"), (TOKENS,))
T2A = Stage("t2a", "train-t2a", ("t2a", "strategies.reduced"), (TOKENS,))
SYNTHETIC = Stage("synthetic", "synthesize", ("synthesis", "strategies.vary_source"), (L2T, T2A))
LISTENER = Stage(
    "listener",
    "filter",
    ("filter.steps", "filter.members", "filter.fusion", "filter.budget_ms"),
    (TOKENS,),
)
FILTERED = Stage("filtered", "filter", ("filter", "strategies.filtration"), (SYNTHETIC, LISTENER))
STAGES = (TOKENS, L2T, T2A, SYNTHETIC, LISTENER, FILTERED)

# A file's content is an input instead of its path, so that a run can move. The others save memory.
_NOT_IN_RECIPE = {"l2t.prompts", "units.centroids", "l2t.checkpointing", "synthesis.batch_size"}
_NOT_IN_RECIPE |= {"filter.input_reject_share"}  # It shapes no stage.


def write_versioned(path: Path, content: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **content})


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if content.get("format_version") != FORMAT_VERSION:
        raise GmagenError(
            f"{path} has format version {content.get('format_version')}, and this gmagen reads "
            f"version {FORMAT_VERSION}. Upgrade gmagen."
        )
    return content


def own_settings(stage: Stage, made_from: Flat) -> Flat:
    return {name: value for name, value in made_from.items() if name.startswith(f"{stage.folder}.")}


class Run:
    def __init__(
        self,
        settings: Settings,
        to_save: dict[str, Any] | None = None,
        workers: Workers | None = None,
        lock: RunLock | None = None,
    ) -> None:
        self.settings = settings
        self._to_save = to_save
        self.folder = Path(settings.run)
        self.workers = workers or Workers([settings.device], jobs=1)
        self.lock = lock or RunLock(self.folder)
        self._borrowed: dict[Stage, Path] = {}

    def path(self, stage: Stage) -> Path:
        return self._borrowed.get(stage, self.folder / stage.folder)

    def on(self, device: str) -> Run:
        """This run as a worker sees it, which can be sent to another process."""
        other = Run(self.settings.model_copy(update={"device": device}))
        other._borrowed = self._borrowed
        return other

    def variant(self, folder: Path, changes: Flat) -> Run:
        """A run with other settings, which shares the stages that they do not affect."""
        flat = config.flatten(self.settings.model_dump()) | changes | {"run": str(folder)}
        other = Run(config.build(flat), workers=self.workers)
        for stage in STAGES:
            shares_needs = all(need in other._borrowed for need in stage.needs)
            if shares_needs and other._recipe(stage) == self._recipe(stage):
                other._borrowed[stage] = self.path(stage)
        return other

    def owns(self, stage: Stage) -> bool:
        return stage not in self._borrowed

    def record(self, stage: Stage) -> dict[str, Any] | None:
        path = self.path(stage) / "stage.json"
        return read_versioned(path) if path.exists() else None

    def made_from(self, stage: Stage) -> Flat:
        return dict((self.record(stage) or {}).get("made_from", {}))

    def is_done(self, stage: Stage) -> bool:
        return "summary" in (self.record(stage) or {})

    def key(self, stage: Stage) -> str:
        return digest(self.made_from(stage))

    def planned_key(self, stage: Stage, **inputs: Any) -> str:
        """What `key` will be once the stage has begun."""
        return digest(self._planned(stage, inputs))

    def require(self, stage: Stage) -> dict[str, Any]:
        """The summary of a stage that must be finished and must match today's settings."""
        for earlier in stage.needs:
            self.require(earlier)
        record = self.record(stage)
        if not record or "summary" not in record:
            raise GmagenError(
                f"{self.path(stage)} is {'unfinished' if record else 'missing'}. "
                f"Run `gmagen {stage.command}` first."
            )
        if changes := self._changes_since(stage):
            raise self.stale(stage, changes)
        if stage == FILTERED:
            judged, made = record["summary"], self.require(SYNTHETIC)
            if judged["clips"] != made["clips"]:
                raise self.stale(stage, "the number of synthetic clips changed")
            if judged.get("digest") != made.get("digest"):
                raise self.stale(stage, "synthetic clips were made again")
        return dict(record["summary"])

    def stale(self, stage: Stage, changes: str) -> GmagenError:
        return GmagenError(
            f"{self.path(stage)} is stale: {changes}. "
            f"Run `gmagen {stage.command}` again, or `gmagen run` to update every stage."
        )

    def has_begun(self, stage: Stage, **inputs: Any) -> bool:
        """Whether what is in a stage's folder was made from these settings and inputs."""
        return self.made_from(stage) == self._planned(stage, inputs)

    def is_fresh(self, stage: Stage) -> bool:
        """Whether a stage is done with today's settings, whatever its seed and inputs were."""
        return self.is_done(stage) and not self._changes_since(stage)

    def is_current(self, stage: Stage, **inputs: Any) -> bool:
        current = self.is_done(stage) and self.has_begun(stage, **inputs)
        if current:
            self._save_settings()
        return current

    def begin(self, stage: Stage, **inputs: Any) -> None:
        """Prepare a stage's folder. What is there stays if it was made the same way."""
        ranks.wait_for_all()  # Every process must have seen the folder as it was.
        if ranks.own():
            return
        self._save_settings()
        before, planned = self.made_from(stage), self._planned(stage, inputs)
        if before != planned:
            changes = _changes(before, planned) if before else "it is made anew"
            self._set_aside(stage, digest(planned), changes)
        write_versioned(self.path(stage) / "stage.json", {"made_from": planned})

    def finish(self, stage: Stage, **summary: Any) -> None:
        record = self.record(stage) or {}
        write_versioned(self.path(stage) / "stage.json", {**record, "summary": summary})
        (self.path(stage) / CHECKPOINT).unlink(missing_ok=True)

    def _save_settings(self) -> None:
        """Not done on opening, so that a command that is refused leaves the run as it was."""
        if self._to_save:
            write_versioned(self.folder / "run.json", self._to_save)

    def _planned(self, stage: Stage, inputs: Flat) -> Flat:
        return {**self._recipe(stage), "seed": self.settings.seed, **inputs}

    def _recipe(self, stage: Stage) -> Flat:
        settings = {
            name: value
            for name, value in config.flatten(self.settings.model_dump()).items()
            if {name, name.partition(".")[0]} & {*stage.settings} and name not in _NOT_IN_RECIPE
        }
        return settings | {f"{earlier.folder}/": self.key(earlier) for earlier in stage.needs}

    def _changes_since(self, stage: Stage) -> str:
        before, now = self.made_from(stage), self._recipe(stage)
        if "copied" in before:  # Another run's model was made with that run's settings.
            now |= own_settings(stage, before)
        return _changes(before, now)

    def _set_aside(self, stage: Stage, new_key: str, changes: str) -> None:
        """Move outdated results away together, so that no manifest points at another's clips."""
        outdated = [stage] if self.path(stage).exists() else []
        for later in STAGES:
            record = self.record(later)
            if record and any(
                record["made_from"][f"{need.folder}/"] != new_key
                if need == stage
                else need in outdated
                for need in later.needs
            ):
                outdated.append(later)
        if not outdated:
            return
        shelves = (self.folder / "replaced" / str(number) for number in itertools.count(1))
        shelf = next(path for path in shelves if not path.exists())
        shelf.mkdir(parents=True)
        for old in reversed(outdated):
            self.path(old).rename(shelf / old.folder)
        names = ", ".join(f"{old.folder}/" for old in outdated)
        ui.note(f"Rebuilding {stage.folder}/, as {changes}. Moved the old {names} to {shelf}.")


def _changes(before: Flat, now: Flat) -> str:
    return "; ".join(
        f"{name} changed" + (f" from {before.get(name)} to {value}" if "." in name else "")
        for name, value in now.items()
        if before.get(name) != value
    )
