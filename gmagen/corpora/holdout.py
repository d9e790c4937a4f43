"""Choose dev clips when the user gives none."""

import random
from collections import Counter

from gmagen.corpora.checks import Checked
from gmagen.errors import GmagenError

MAX_DEV_CLIPS = 1000


def hold_out(clips: list[Checked], share: float, seed: int) -> tuple[list[Checked], list[Checked]]:
    """Split into train and dev. The last example of an intent or slot value stays in train."""

    def features(clip: Checked) -> set[tuple[str, ...]]:
        label = clip.utterance.label
        return {(label.intent,), *((label.intent, *slot) for slot in label.slots)}

    left = Counter(feature for clip in clips for feature in features(clip))
    copies = Counter(clip.audio_digest for clip in clips)
    wanted = min(max(round(share * len(clips)), 1), MAX_DEV_CLIPS)
    # A recording that is listed twice would be in train as well.
    candidates = [
        c for c in random.Random(seed).sample(clips, len(clips)) if copies[c.audio_digest] == 1
    ]
    dev: set[Checked] = set()
    for clip in candidates:
        if len(dev) < wanted and all(left[feature] > 1 for feature in features(clip)):
            left.subtract(features(clip))
            dev.add(clip)
    if not dev:
        # Open vocabularies can make every clip the last example of something.
        dev = set(candidates[: min(wanted, len(clips) - 1)])
    if not dev:
        raise GmagenError("Too few distinct clips to hold any out. Add clips, or pass --dev FILE.")
    return [c for c in clips if c not in dev], [c for c in clips if c in dev]
