"""Whether filtered clips train a better learner than as many unfiltered ones.

With a whole small corpus both arms are near the ceiling. So its training clips are dealt into
parts, each part gets a run of its own, and the learners of all the parts are pooled.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
from common import gmagen, machine, write_manifest

from gmagen.corpora.checks import check_manifest
from gmagen.corpora.manifest import read_manifest
from gmagen.errors import raise_problems
from gmagen.models.learner import learner_steps
from gmagen.opening import open_run
from gmagen.quality.metrics import gains, mean_scores, tally
from gmagen.stages.arms import Arm, gmagen_arm, item_of
from gmagen.stages.corpus import load_corpus
from gmagen.stages.designs import design_of
from gmagen.stages.leaks import screen
from gmagen.stages.trials import Trials
from gmagen.store import SYNTHETIC

PARTS, CLIPS, SEEDS = 4, 768, 3

Tallies = dict[str, np.ndarray]  # by test clip: [arms, seeds, metrics, 2], filtered first


def deal(corpus: Path, out: Path) -> None:
    train = read_manifest(corpus / "train.jsonl", [])
    random.Random(0).shuffle(train)
    size = len(train) // PARTS
    for part in range(PARTS):
        write_manifest(out / f"{part}.jsonl", train[part * size : (part + 1) * size])


def compare(folder: Path, test_path: Path) -> Tallies:
    with open_run(None, {"run": folder}) as run:
        corpus, problems = load_corpus(run), []
        checked = check_manifest(test_path, problems)
        made = check_manifest(run.path(SYNTHETIC) / "manifest.jsonl", problems)
        raise_problems("Bad clips", problems)
        test = screen(checked, corpus, [], set())[0]
        items, filtered = [*map(item_of, test)], gmagen_arm(run, corpus)
        unfiltered = Arm([*map(item_of, made[: len(filtered.added)])])
        steps = learner_steps(len(corpus.train) + CLIPS)
        trials, gold = Trials(run, corpus, steps, design_of(run.settings)), [x.label for x in items]
        counts = np.array(
            [
                [tally(gold, trials.run(name, arm, seed, items)[0]) for seed in range(SEEDS)]
                for name, arm in {"gmagen": filtered, "unfiltered": unfiltered}.items()
            ]
        )
    return {clip.utterance.id: counts[:, :, at] for at, clip in enumerate(test)}


def summary(parts: list[Tallies]) -> dict[str, object]:
    """On the test clips that repeat no recording of any part."""
    ids = [name for name in parts[0] if all(name in part for part in parts)]
    filtered, unfiltered = np.hstack([np.stack([part[name] for name in ids], 2) for part in parts])
    return {
        "test_clips": len(ids),
        "filtered": mean_scores(filtered)["exact_match"],
        "unfiltered": mean_scores(unfiltered)["exact_match"],
    } | gains(filtered, unfiltered)["exact_match"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train, dev and test manifests")
    parser.add_argument("--out", type=Path, default=Path("runs/filter-gain"))
    parser.add_argument("--parts", type=int, nargs="+", choices=range(PARTS), default=range(PARTS))
    args = parser.parse_args()
    deal(args.corpus, args.out)
    parts = []
    for part in args.parts:
        train, run = args.out / f"{part}.jsonl", args.out / str(part)
        gmagen("run", train, "--dev", args.corpus / "dev.jsonl", "--run", run, "--n", CLIPS)
        parts.append(compare(run, args.corpus / "test.jsonl"))
        print(json.dumps({"part": part} | summary(parts[-1:])), flush=True)
    print(json.dumps({"machine": machine()} | summary(parts)))


if __name__ == "__main__":
    main()
