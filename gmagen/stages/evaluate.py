"""`gmagen evaluate`: did the new clips make a model better?"""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gmagen import ui
from gmagen.config import CorpusSettings
from gmagen.corpora.checks import Checked, check_manifest, check_unchanged, raise_bad_data
from gmagen.corpora.groups import group_by
from gmagen.errors import GmagenError
from gmagen.files import write_jsonl
from gmagen.models.learner import learner_steps
from gmagen.quality.metrics import gains, mean_scores, scores, tally
from gmagen.quality.tables import print_evaluation
from gmagen.stages import arms as arm_kinds
from gmagen.stages.arms import Arm, in_noise, item_of
from gmagen.stages.corpus import Corpus, load_corpus
from gmagen.stages.designs import design_of
from gmagen.stages.features import BYTES_PER_SECOND
from gmagen.stages.leaks import screen, shared_speakers
from gmagen.stages.lineage import taught_audio
from gmagen.stages.report import write_report
from gmagen.stages.trials import FOLDER, Trials, results_path
from gmagen.stages.voicing import effects_for
from gmagen.store import FILTERED, Run, write_versioned

_BASELINES = ("real", "classical")
_SNR_RANGE_DB = (-20, 100)

Results = dict[str, dict[str, Any]]  # by arm


@dataclass(frozen=True)
class Request:
    test: Path
    reading: CorpusSettings
    compare: list[str]
    ablate: bool
    unlabelled: Path | None
    by: list[str]
    snrs_db: list[float]


def evaluate(run: Run, request: Request) -> None:
    started, corpus, settings = time.monotonic(), load_corpus(run), run.settings.evaluation
    made, design = run.require(FILTERED)["clips"], design_of(run.settings)
    test, others, unlabelled = _checked(request, corpus, design.kind)
    test, left_out = screen(test, corpus, [*others.values(), unlabelled], taught_audio(run))
    if left_out:
        ui.note(f"Left out test clips that repeat a known recording: {ui.some(list(left_out))}.")
    groups = {
        name: group_by([c.utterance for c in test], name, request.test) for name in request.by
    }

    arms = _arms(run, corpus, made, others, request.ablate)
    pool = tuple(map(item_of, unlabelled))
    arms = {name: replace(arm, unlabelled=arm.unlabelled + pool) for name, arm in arms.items()}
    steps = settings.steps or learner_steps(len(corpus.train) + made)
    clip_s = sum(clip.seconds for clip in corpus.train) / len(corpus.train)
    ui.announce(
        f"Training {settings.seeds} {design.kind} models of {steps} steps for each of "
        f"{len(arms)} arms",
        len({i.key for arm in arms.values() for i in arm.added}) * clip_s * BYTES_PER_SECOND,
    )
    trials = Trials(run, corpus, steps, design)
    trials.train(arms, range(settings.seeds))
    results = _test(run, trials, arms, test, groups, None)
    for snr_db in request.snrs_db:
        for name, result in _test(run, trials, arms, test, groups, snr_db).items():
            results[name].setdefault("in_noise", {})[f"{snr_db:g}"] = result
    report = {
        "learner": design.kind,
        "design": design.to_json(),
        "test_clips": len(test),
        "left_out": left_out,
        "shared_speakers": shared_speakers(test, corpus),
        "filtered": run.key(FILTERED),
        "steps": steps,
        "arms": {n: results[n] | {"added_clips": len(arm.added)} for n, arm in arms.items()},
    }
    for path in (results_path(run, design.kind), run.folder / "evaluation.json"):
        write_versioned(path, report)
    print_evaluation(report, has_slots=any(clip.utterance.label.slots for clip in test))
    if (run.folder / "report.html").exists():
        write_report(run)
    ui.summary(
        "Evaluated",
        {
            "Time": ui.duration(time.monotonic() - started),
            "Results": run.folder / "evaluation.json",
        },
    )


def _checked(
    request: Request, corpus: Corpus, learner: str
) -> tuple[list[Checked], dict[str, list[Checked]], list[Checked]]:
    """The test clips, each compared manifest's, and the unlabelled ones."""
    least, most = _SNR_RANGE_DB
    if not all(least <= snr_db <= most for snr_db in request.snrs_db):
        raise GmagenError(f"--snr takes decibels from {least} to {most}.")
    if request.unlabelled and learner != "streaming":
        raise GmagenError("Only --learner streaming learns from --unlabelled recordings.")
    problems: list[str] = []
    reading, folder = request.reading, request.unlabelled
    test = check_manifest(request.test, problems, reading, "test")
    others = arm_kinds.check_comparisons(request.compare, problems, reading)
    unlabelled = arm_kinds.check_unlabelled(folder, problems, reading.skip_bad) if folder else []
    check_unchanged(corpus.train + corpus.dev + corpus.extra, problems)
    raise_bad_data(problems)
    return test, others, unlabelled


def _arms(
    run: Run, corpus: Corpus, made: int, others: dict[str, list[Checked]], ablate: bool
) -> dict[str, Arm]:
    effects = effects_for(corpus, run.settings)
    arms = {
        "real": Arm([]),
        "classical": arm_kinds.classical_arm(corpus, made, run.settings.seed, effects),
        "gmagen": arm_kinds.gmagen_arm(run, corpus),
        **{name: Arm([item_of(clip) for clip in clips]) for name, clips in others.items()},
    }
    if ablate:
        arms |= arm_kinds.ablation_arms(run, corpus, arms["gmagen"], run.folder / FOLDER)
    return arms


def _test(
    run: Run,
    trials: Trials,
    arms: dict[str, Arm],
    test: list[Checked],
    groups: dict[str, dict[str, list[int]]],
    snr_db: float | None,
) -> Results:
    """`groups` has the test clips with each value of each column."""
    settings, items = run.settings.evaluation, [item_of(clip) for clip in test]
    folder = f"{FOLDER}/predictions/{settings.learner}"
    if snr_db is not None:
        folder, items = f"{folder}/{snr_db:g}dB", [in_noise(item, snr_db) for item in items]
    counts: dict[str, np.ndarray] = {}
    results: Results = {}
    for name, arm in arms.items():
        tallies, seeds = [], []
        for number in range(settings.seeds):
            predicted, facts = trials.run(name, arm, number, items)
            path, rows = f"{folder}/{name}-{number}.jsonl", zip(test, predicted, strict=True)
            write_jsonl(run.folder / path, ({"id": c.utterance.id, **x.to_json()} for c, x in rows))
            tallies.append(tally([item.label for item in items], predicted))
            seeds.append(scores(tallies[-1]) | facts | {"predictions": path})
        counts[name] = np.stack(tallies)
        by = {
            column: {
                v: mean_scores(counts[name][:, at]) | {"clips": len(at)} for v, at in x.items()
            }
            for column, x in groups.items()
        }
        results[name] = mean_scores(counts[name]) | {"seeds": seeds, "by": by}
    for name, result in results.items():
        rivals = [
            other for other in arms if other != name and (other in _BASELINES or name == "gmagen")
        ]
        result["gain_over"] = {other: gains(counts[name], counts[other]) for other in rivals}
    return results
