"""`gmagen run --keep K`: voice each planned label again until one of its clips passes."""

import itertools

from gmagen.errors import raise_problems
from gmagen.records import Label
from gmagen.stages.corpus import load_corpus
from gmagen.stages.filter import Filter
from gmagen.stages.plan import plan_labels
from gmagen.stages.synthesize import Synthesizer
from gmagen.store import Run

MAX_TRIES = 12


def top_up(run: Run, keep: int) -> None:
    """Retrying the same labels keeps the planned mix; drawing new ones would favour easy ones."""
    corpus = load_corpus(run)
    labels, _ = plan_labels(corpus, run.settings.seed, keep, None)
    synthesizer, judge = Synthesizer(run, corpus, f"keep {keep}"), Filter(run, corpus)
    failed: list[tuple[Label, str]] = []
    for attempt in range(MAX_TRIES):
        first = len(labels) if attempt else 0
        labels += [label for label, _ in failed]
        synthesizer.make(labels)
        judge.score()
        failed = [
            (Label.from_json(row), row["filter"]["reasons"][0])
            for row in itertools.islice(judge.judged(), first, None)
            if not row["filter"]["passed"]
        ]
        if not failed:
            break
    judge.write()
    raise_problems(
        f"Kept {keep - len(failed)} of {keep}. No clip passed in {MAX_TRIES} tries for",
        sorted({f"{label} ({reason})" for label, reason in failed}),
    )
