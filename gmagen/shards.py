"""A stage's clips in fixed shards. Flags change who makes a shard, never what is in it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gmagen import seals, ui
from gmagen.errors import GmagenError
from gmagen.store import Run, Stage
from gmagen.workers import Job

SHARD_CLIPS = 128
TOKEN_SHARD_CLIPS = 32  # Slow work in small pieces, so that a small corpus spreads evenly too.

# Rough seconds of one core's work. They only decide whether helpers repay their start-up.
TOKENIZE_S_PER_AUDIO_S, SYNTHESIZE_S_PER_CLIP = 0.08, 0.04
SCORE_S_PER_CLIP, ENCODE_S_PER_CLIP, MEMBER_S = 0.03, 0.07, 30.0


@dataclass(frozen=True)
class Shard:
    number: int
    indices: range
    path: Path
    key: str  # of its stage

    def is_intact(self) -> bool:
        return seals.is_intact(self.path, self.key)

    def read(self) -> Any:
        """A JSON shard's content, or None if it is missing or damaged."""
        return seals.read_sealed_json(self.path, self.key)

    def write(self, content: Any) -> None:
        seals.write_sealed_json(self.path, content, self.key)


def plan_shards(folder: Path, suffix: str, key: str, clips: int, size: int = 0) -> list[Shard]:
    size = size or SHARD_CLIPS
    return [
        Shard(number, range(first, min(first + size, clips)), folder / f"{number:05d}{suffix}", key)
        for number, first in enumerate(range(0, clips, size))
    ]


def clips_without_a_file(folder: Path, clips: int) -> int:
    """A guess at the work left, for before anything slow is imported."""
    return max(clips - SHARD_CLIPS * len(list(folder.glob("*.json"))), 0)


class Backlog:
    """What this command, or this part of it, has still to do for a stage."""

    def __init__(
        self, run: Run, stage: Stage, shards: list[Shard], lacking: Callable[[Shard], int]
    ) -> None:
        """`lacking` counts the clips of a shard that are missing or damaged."""
        self._run, self._stage, self._lacking = run, stage, lacking
        self._key, part = shards[0].key, run.lock.part
        self._of_others = [shard for shard in shards if part and not part.owns(shard.number)]
        own = (shard for shard in shards if not part or part.owns(shard.number))
        # A folder that was made another way is about to be set aside, whatever it holds.
        self._is_begun = run.key(stage) == self._key
        with run.lock.shared():
            counts = ((s, lacking(s) if self._is_begun else len(s.indices)) for s in own)
            self.todo = {shard: count for shard, count in counts if count}
        self.clips = sum(self.todo.values())
        self.audio_s = 0.0

    def start(self, job: Job, cost_s_per_clip: float) -> None:
        with self._run.lock.shared():
            job.start(len(self.todo), self.clips * cost_s_per_clip)

    def clear(self, title: str, job: Job, inputs: Callable[[Shard], Any]) -> bool:
        """Make the shards, and say whether the stage can now be finished.

        The job's task takes a shard and its inputs, and returns the clips and the seconds of audio
        that it made. `inputs` is called in the order of the shards.
        """
        run, part = self._run, self._run.lock.part
        with run.lock.shared(), ui.progress(title, self.clips) as advance:
            for clips, audio_s in job.map((shard, inputs(shard)) for shard in self.todo):
                self.audio_s += audio_s
                advance(clips)
        if run.key(self._stage) != self._key:
            raise GmagenError(f"Another part began {run.path(self._stage)} with other inputs.")
        if part and (run.lock.other_parts() or any(map(self._lacking, self._of_others))):
            ui.note(
                f"Part {part.number} of {part.total} is done, with {self.clips} new clips. "
                "The last part to end will finish the stage."
            )
            return False
        return True
