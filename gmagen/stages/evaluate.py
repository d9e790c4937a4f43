"""`gmagen evaluate`: did the new clips make a model better?"""

import time
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table

from gmagen import ui
from gmagen.config import CorpusSettings
from gmagen.corpora.checks import check_manifest, check_unchanged, raise_bad_data
from gmagen.files import write_jsonl
from gmagen.models.learner import learner_steps
from gmagen.quality.metrics import METRICS, gains, scores, tally
from gmagen.stages import arms as arm_kinds
from gmagen.stages.arms import Arm, item_of
from gmagen.stages.corpus import load_corpus
from gmagen.stages.features import BYTES_PER_SECOND
from gmagen.stages.leaks import screen, shared_speakers
from gmagen.stages.lineage import taught_audio
from gmagen.stages.report import write_report
from gmagen.stages.trials import FOLDER, Trials
from gmagen.stages.voicing import effects_for
from gmagen.store import FILTERED, Run, write_versioned

_BASELINES = ("real", "classical")


def evaluate(
    run: Run,
    test_path: Path,
    compare: list[str],
    ablate: bool,
    fine_tune: bool,
    reading: CorpusSettings,
) -> None:
    started, corpus = time.monotonic(), load_corpus(run)
    made = run.require(FILTERED)["clips"]
    problems: list[str] = []
    test = check_manifest(test_path, problems, reading, "test")
    others = arm_kinds.check_comparisons(compare, problems, reading)
    check_unchanged(corpus.train + corpus.dev + corpus.extra, problems)
    raise_bad_data(problems)
    test, left_out = screen(test, corpus, others, taught_audio(run))
    if left_out:
        ui.note(f"Left out test clips that repeat a known recording: {ui.some(list(left_out))}.")

    settings = run.settings.evaluation
    arms = {
        "real": Arm([]),
        "classical": arm_kinds.classical_arm(
            corpus, made, run.settings.seed, effects_for(corpus, run.settings)
        ),
        "gmagen": arm_kinds.gmagen_arm(run, corpus),
        **{name: Arm([item_of(clip) for clip in clips]) for name, clips in others.items()},
    }
    if ablate:
        arms |= arm_kinds.ablation_arms(run, corpus, arms["gmagen"], run.folder / FOLDER)
    steps = settings.steps or learner_steps(len(corpus.train) + made)
    clip_s = sum(clip.seconds for clip in corpus.train) / len(corpus.train)
    ui.announce(
        f"Training {settings.seeds} models of {steps} steps for each of {len(arms)} arms",
        len({i.key for arm in arms.values() for i in arm.added}) * clip_s * BYTES_PER_SECOND,
    )
    trials, items = Trials(run, corpus, steps, fine_tune), [item_of(clip) for clip in test]
    trials.train(arms, range(settings.seeds))
    counts: dict[str, np.ndarray] = {}
    results: dict[str, dict[str, Any]] = {}
    for name, arm in arms.items():
        tallies = []
        seeds: list[dict[str, Any]] = []
        for number in range(settings.seeds):
            predicted, facts = trials.run(name, arm, number, items)
            path = f"{FOLDER}/predictions/{name}-{number}.jsonl"
            rows = zip(test, predicted, strict=True)
            write_jsonl(run.folder / path, ({"id": c.utterance.id, **x.to_json()} for c, x in rows))
            tallies.append(tally([item.label for item in items], predicted))
            seeds.append(scores(tallies[-1]) | facts | {"predictions": path})
        counts[name] = np.stack(tallies)
        means = {metric: float(np.mean([seed[metric] for seed in seeds])) for metric in METRICS}
        results[name] = means | {"added_clips": len(arm.added), "seeds": seeds}
    for name, result in results.items():
        rivals = [
            other for other in arms if other != name and (other in _BASELINES or name == "gmagen")
        ]
        result["gain_over"] = {other: gains(counts[name], counts[other]) for other in rivals}
    report = {
        "test_clips": len(test),
        "left_out": left_out,
        "shared_speakers": shared_speakers(test, corpus),
        "filtered": run.key(FILTERED),
        "steps": steps,
        "fine_tune": fine_tune,
        "arms": results,
    }
    write_versioned(run.folder / "evaluation.json", report)
    _print(report, has_slots=any(item.label.slots for item in items))
    if (run.folder / "report.html").exists():
        write_report(run)
    ui.summary(
        "Evaluated",
        {
            "Time": ui.duration(time.monotonic() - started),
            "Results": run.folder / "evaluation.json",
        },
    )


def _print(report: dict[str, Any], has_slots: bool) -> None:
    shown = list(METRICS) if has_slots else ["intent_accuracy"]
    table = Table("Arm", "Added", *(METRICS[metric] for metric in shown), box=None)
    for name, arm in report["arms"].items():
        table.add_row(name, str(arm["added_clips"]), *(f"{arm[metric]:.3f}" for metric in shown))
    ui.output.print(table)
    for rival, by_metric in report["arms"]["gmagen"]["gain_over"].items():
        ui.summary(
            f"gmagen against {rival}, with 95% intervals",
            {METRICS[m]: _verdict(by_metric[m]) for m in shown},
        )
    shared = report["shared_speakers"]
    if shared is None:
        ui.output.print("Speakers are not named, so the test set may share some with training.")
    elif shared:
        ui.output.print(
            f"Shared speakers flatter every arm. The test set shares: {ui.some(shared)}."
        )
    else:
        ui.output.print("The test set shares no speakers with training.")


def _verdict(gain: dict[str, float]) -> str:
    word = "no clear gain" if not gain["significant"] else "better" if gain["gain"] > 0 else "worse"
    return f"{gain['gain']:+.3f} ({gain['low']:+.3f} to {gain['high']:+.3f}): {word}"
