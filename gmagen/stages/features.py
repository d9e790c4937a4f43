"""What a learner hears of each clip, kept so that evaluate computes it only once."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from gmagen import seals, ui
from gmagen.errors import GmagenError
from gmagen.files import digest
from gmagen.hardware import choose_device
from gmagen.shards import ENCODE_S_PER_CLIP, SHARD_CLIPS
from gmagen.stages.arms import Item
from gmagen.store import Run
from gmagen.tensors import Stored, locate_tensors, write_tensors
from gmagen.tokens.ears import Ear
from gmagen.workers import Job

BYTES_PER_SECOND = 77_000


class OnDisk(Sequence[Tensor]):
    """Read as they are asked for, so that memory does not grow with the clips."""

    def __init__(self, stored: list[Stored]) -> None:
        self._stored = stored

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, index: Any) -> Any:
        found = self._stored[index]
        return [clip.read() for clip in found] if isinstance(found, list) else found.read()


def _folder(run: Run, ear: Ear) -> Path:
    return run.folder / "features" / digest(ear)


class _Encoder:
    """What each worker loads to fill the cache."""

    def __init__(self, run: Run, ear: Ear) -> None:
        self._folder, self._ear = _folder(run, ear), ear
        self._hear = ear.load(choose_device(run.settings.device))

    def __call__(self, *items: Item) -> int:
        keys = [item.key for item in items]
        heard = self._hear([item.samples(self._ear.prepare) for item in items])
        path = self._folder / f"{digest(keys)}.safetensors"
        write_tensors(path, dict(zip(keys, heard, strict=True)), seal=self._folder.name)
        return len(items)


class Features:
    def __init__(self, run: Run, ear: Ear) -> None:
        self._folder, self._job = _folder(run, ear), Job(run, partial(_Encoder, ear=ear))
        self._kept: dict[str, Stored] = {}
        self._intact: dict[Path, bool] = {}
        self._refresh()

    def of(self, items: Sequence[Item]) -> OnDisk:
        if todo := list({item.key: item for item in items if not self._find(item.key)}.values()):
            calls = [(*todo[at : at + SHARD_CLIPS],) for at in range(0, len(todo), SHARD_CLIPS)]
            self._job.start(len(calls), len(todo) * ENCODE_S_PER_CLIP)
            with ui.progress("Encoding clips", len(todo)) as advance:
                for count in self._job.map(calls):
                    advance(count)
            self._refresh()
        stored = [found for item in items if (found := self._find(item.key))]
        if len(stored) < len(items):
            raise GmagenError("The feature cache changed while in use. Run the command again.")
        return OnDisk(stored)

    def _refresh(self) -> None:
        """Learn what the workers have kept."""
        self._intact = {path: True for path, is_intact in self._intact.items() if is_intact}
        for path in sorted(self._folder.glob("*.safetensors")):
            if path not in self._intact:
                with suppress(FileNotFoundError):  # Another command may have found it damaged.
                    try:
                        self._kept |= locate_tensors(path)
                    except GmagenError:
                        path.unlink()

    def _find(self, key: str) -> Stored | None:
        """A file is checked when it is first needed, and deleted if it is damaged."""
        stored = self._kept.get(key)
        if stored and stored.path not in self._intact:
            self._intact[stored.path] = seals.is_intact(stored.path, self._folder.name)
            if not self._intact[stored.path]:
                stored.path.unlink(missing_ok=True)
        return stored if stored and self._intact[stored.path] else None
