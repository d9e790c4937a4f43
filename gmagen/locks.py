"""One command at a time changes a run folder. Only the parts of one command work side by side."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import filelock

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import remove_partials

_POLL_S = 0.25


class Part(NamedTuple):
    number: int  # from 1
    total: int

    @classmethod
    def parse(cls, text: str) -> Part:
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise GmagenError(f"--part takes i/n with i from 1 to n, such as 2/4, not {text!r}.")
        return cls(int(found[1]), int(found[2]))

    def owns(self, shard: int) -> bool:
        return shard % self.total == self.number - 1


class RunLock:
    """The system frees these locks when a process dies, so none is ever left behind.

    A whole command holds the gate throughout. A part holds a lock of its own, and the gate only
    while it prepares or finishes a stage.
    """

    def __init__(self, folder: Path, part: Part | None = None) -> None:
        self.part, self._folder = part, folder
        self._own: Path | None = None

    @cached_property
    def _gate(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / ".lock")

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            self._enter_gate()
            if not self.other_parts():
                remove_partials(self._folder)
            elif not self.part:
                raise self._busy()
            yield
        finally:
            self._gate.release()

    @contextmanager
    def joined(self, settings_key: str) -> Iterator[None]:
        """Take this part's place among the others, which must have the same settings."""
        with ExitStack() as stack:
            if self.part:
                prefix = f"{settings_key}-{self.part.total}-"
                own = self._folder / ".parts" / f"{prefix}{self.part.number}"
                others = self.other_parts()
                if own in others:
                    raise GmagenError(f"Part {self.part.number} is already at work on this run.")
                if not all(other.name.startswith(prefix) for other in others):
                    raise GmagenError(
                        f"Other parts are using {self._folder}, with other settings or another "
                        "number of parts. Give every part the same flags."
                    )
                own.parent.mkdir(exist_ok=True)
                stack.enter_context(filelock.FileLock(own))
                self._own = own
            yield

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Let other parts go on, during work that writes nothing but this part's shards."""
        if self.part:
            self._gate.release()
        yield
        if self.part:
            self._enter_gate()

    def other_parts(self) -> list[Path]:
        """Those that are alive. Asked only behind the gate, so none can start meanwhile."""
        alive = []
        for path in list(self._folder.glob(".parts/*")):
            if path != self._own:
                try:
                    filelock.FileLock(path).acquire(blocking=False).lock.release()
                    path.unlink(missing_ok=True)
                except filelock.Timeout:
                    alive.append(path)
        return alive

    def _enter_gate(self) -> None:
        try:
            self._gate.acquire(timeout=5 if self.part else 0, poll_interval=_POLL_S)
        except filelock.Timeout as error:
            if not self.part:
                raise self._busy() from error
            ui.note(f"Waiting for another gmagen command that is using {self._folder}.")
            self._gate.acquire(poll_interval=_POLL_S)

    def _busy(self) -> GmagenError:
        return GmagenError(f"Another gmagen command is using {self._folder}.")
