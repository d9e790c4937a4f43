"""Groups of source voices to draw evenly from, by a column such as accent."""

import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gmagen import ui
from gmagen.config import Settings
from gmagen.corpora.groups import group_by
from gmagen.records import Clip
from gmagen.speech import voice
from gmagen.stages.corpus import Corpus, at_most, samples_of
from gmagen.stages.data import source_rows

_MOST_TAUGHT = 5000


class Membership(NamedTuple):
    id: str
    group: str
    is_predicted: bool


def voice_groups(corpus: Corpus, settings: Settings) -> list[Membership]:
    """For each clip that can lend its voice. None, if voices are not to be balanced."""
    column = settings.synthesis.balance
    if not column or not settings.strategies.vary_source:
        return []
    clips, rows = corpus.material, source_rows(settings)
    groups = group_by([rows[clip.utterance.id] for clip in clips], column, Path(str(settings.data)))
    given = {at: name for name, places in groups.items() if name for at in places}
    lacking = groups.get("", [])
    named = given | dict(zip(lacking, _predict(clips, given, lacking), strict=True))
    counts = Counter(named.values())
    ui.note(
        f"Sharing voices evenly over {column}: "
        + ui.some([f"{name} ({count} clips)" for name, count in counts.most_common()])
        + (f". It was predicted for {len(lacking)} clips." if lacking else ".")
    )
    return [Membership(c.utterance.id, named[at], at not in given) for at, c in enumerate(clips)]


def _predict(clips: list[Clip], given: dict[int, str], lacking: list[int]) -> list[str]:
    """A speaker's clips share one value: the one in their other rows, or else the likeliest."""
    names = sorted(set(given.values()))
    if not lacking or len(names) == 1:
        return names[:1] * len(lacking)
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    taught = at_most(sorted(given, key=given.__getitem__), _MOST_TAUGHT)
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    with warnings.catch_warnings(action="ignore"):  # about many classes, or a slow last digit
        model.fit([_traits(clips[at]) for at in taught], [given[at] for at in taught])
    chances = model.predict_proba([_traits(clips[at]) for at in lacking])
    speakers = [clip.utterance.speaker or at for at, clip in enumerate(clips)]
    stated: dict[object, Counter[str]] = defaultdict(Counter)
    guessed: dict[object, Counter[str]] = defaultdict(Counter)
    for at, name in given.items():
        stated[speakers[at]][name] += 1
    for at, row in zip(lacking, chances, strict=True):
        guessed[speakers[at]].update(dict(zip(map(str, model.classes_), row, strict=True)))
    return [(stated[speakers[at]] or guessed[speakers[at]]).most_common(1)[0][0] for at in lacking]


def _traits(clip: Clip) -> np.ndarray:
    return np.concatenate([clip.features.float().mean(0), voice.measure(samples_of(clip))])
