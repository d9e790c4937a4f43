"""`gmagen run --keep K`: voice each planned label again until one of its clips passes."""

from gmagen.errors import raise_problems
from gmagen.records import Label
from gmagen.stages.corpus import load_corpus
from gmagen.stages.filter import Filter, Row
from gmagen.stages.plan import plan_labels
from gmagen.stages.synthesize import Synthesizer
from gmagen.store import Run

MAX_TRIES = 12


def top_up(run: Run, keep: int) -> None:
    """Retrying the same labels keeps the planned mix; drawing new ones would favour easy ones."""
    corpus = load_corpus(run)
    labels, _ = plan_labels(corpus, run.settings.seed, keep, None)
    synthesizer, judge = Synthesizer(run, corpus, f"keep {keep}"), Filter(run, corpus)
    failed: list[Row] = []
    for attempt in range(MAX_TRIES):
        first = len(labels) if attempt else 0
        labels += [Label.from_json(row) for row in failed]
        synthesizer.make(labels)
        judged = judge.judge()
        failed = [row for row in judged[first:] if not row["filter"]["passed"]]
        if not failed:
            break
    judge.write(judged)
    raise_problems(
        f"Kept {keep - len(failed)} of {keep}. No clip passed in {MAX_TRIES} tries for",
        sorted({f"{Label.from_json(row)} ({row['filter']['reasons'][0]})" for row in failed}),
    )
