"""The labels that a run will voice: sampled, or listed by the user."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gmagen.corpora.manifest import parse_label, read_rows
from gmagen.errors import GmagenError, raise_problems
from gmagen.files import derive_seed, digest
from gmagen.models.labels import SlotOrder, sample_labels
from gmagen.records import Label
from gmagen.stages.corpus import Corpus

SAMPLED = "sampled"
# The measured gain levels off at about four clips for each real one.
_CLIPS_PER_REAL, _LEAST_CLIPS, _MOST_CLIPS = 4, 768, 50_000


def label_stream(corpus: Corpus, seed: int) -> Iterator[Label]:
    spoken = [clip.spoken_label for clip in corpus.material]
    return sample_labels(spoken, derive_seed(seed, "labels"))


def default_count(real_clips: int) -> int:
    return min(max(_CLIPS_PER_REAL * real_clips, _LEAST_CLIPS), _MOST_CLIPS)


def plan_labels(
    corpus: Corpus, seed: int, count: int | None, listed: Path | None
) -> tuple[list[Label], str]:
    """The labels, with slots in spoken order, and a name for the plan that they come from."""
    if listed is None:
        count = count or default_count(len(corpus.train))
        return list(itertools.islice(label_stream(corpus, seed), count)), SAMPLED
    labels = _read_labels(listed, corpus)
    order = SlotOrder([clip.spoken_label for clip in corpus.material])
    rng = random.Random(derive_seed(seed, "labels"))
    repeated = itertools.islice(itertools.cycle(labels), count or len(labels))
    return [order.arrange(label, rng) for label in repeated], digest([x.to_json() for x in labels])


def _read_labels(path: Path, corpus: Corpus) -> list[Label]:
    intents = {clip.label.intent for clip in corpus.material}
    types = {slot.type for clip in corpus.material for slot in clip.label.slots}
    words = corpus.word_takes

    def parse(row: dict[str, Any], _place: str) -> Label:
        label = parse_label(row)
        unknown = [f"intent {label.intent!r}"] if label.intent not in intents else []
        unknown += [f"slot type {slot.type!r}" for slot in label.slots if slot.type not in types]
        unknown += [f"word {w!r}" for slot in label.slots for w in slot.words if w not in words]
        if unknown:
            raise GmagenError(f"no clip has the {', '.join(unknown)}")
        return label

    problems: list[str] = []
    labels = read_rows(path, parse, problems)
    raise_problems(
        "Cannot voice these labels. Missing words can be added with `tokenize --extra`", problems
    )
    return labels
