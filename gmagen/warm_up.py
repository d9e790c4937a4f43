"""Start a stage's helpers before its slow imports, so that all the processes import at once.

Nothing here may import torch, so the work is only guessed. The stage then counts it exactly. Each
function's context is for those imports, during which other parts need not wait.
"""

import math
import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from gmagen import shards
from gmagen.store import LISTENER, SYNTHETIC, TOKENS, Run

if TYPE_CHECKING:
    from gmagen.stages.data import Data

_USUAL_CLIPS = 768
_KERNEL_CACHES, _KERNELS = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), 128


def keep_few_kernels() -> None:
    """oneDNN would keep 1,024, though most of the codec's suit only one length of clip.

    This holds for the whole process, and later stages do use their kernels again.
    """
    for name in _KERNEL_CACHES:
        os.environ.setdefault(name, str(_KERNELS))


def tokenize(run: Run, data: Data) -> AbstractContextManager[None]:
    clips = [] if run.is_fresh(TOKENS) else [c for split in data.splits.values() for c in split]
    cost_s = sum(clip.seconds for clip in clips) * shards.TOKENIZE_S_PER_AUDIO_S
    return _start(run, "tokenize", len(clips) / shards.TOKEN_SHARD_CLIPS, cost_s)


def synthesize(run: Run, count: int | None) -> AbstractContextManager[None]:
    clips = shards.clips_without_a_file(run.path(SYNTHETIC) / "shards", count or _USUAL_CLIPS)
    return _start(
        run, "synthesize", clips / shards.SHARD_CLIPS, clips * shards.SYNTHESIZE_S_PER_CLIP
    )


def filter_clips(run: Run) -> AbstractContextManager[None]:
    made = (run.record(SYNTHETIC) or {}).get("summary", {}).get("clips", 0)
    clips = shards.clips_without_a_file(run.path(LISTENER) / "scores", made)
    members = 0 if run.is_fresh(LISTENER) or not made else len(run.settings.filter.members)
    cost_s = clips * shards.SCORE_S_PER_CLIP + members * shards.MEMBER_S
    return _start(run, "filter", max(clips / shards.SHARD_CLIPS, members), cost_s)


def _start(run: Run, stage: str, count: float, cost_s: float) -> AbstractContextManager[None]:
    parts = run.lock.part.total if run.lock.part else 1
    run.workers.warm_up(f"gmagen.stages.{stage}", math.ceil(count / parts), cost_s / parts)
    return run.lock.shared()
