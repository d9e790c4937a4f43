"""How the gain changes with the number of clips, the amount of real data, and the split.

Each study trains only the arms that it needs, with evaluate's learner, steps, seeds and leak
checks. Everything is cached under --out, and the scores are gathered in its results.json.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import gmagen, machine, timed, write_manifest
from filelock import FileLock

from gmagen.corpora.checks import check_manifest
from gmagen.corpora.manifest import read_manifest
from gmagen.errors import raise_problems
from gmagen.files import read_json, read_jsonl, write_json
from gmagen.models.learner import learner_steps
from gmagen.opening import open_run
from gmagen.quality.metrics import gains, tally
from gmagen.stages.arms import Arm, gmagen_arm, item_of
from gmagen.stages.corpus import load_corpus
from gmagen.stages.designs import design_of
from gmagen.stages.leaks import screen
from gmagen.stages.trials import Trials

HERE = Path(__file__).parent
CLIPS, CURVE, EXTRA_CLIPS = 768, (200, 768, 2000, 6000), 192
SHARES = {"quarter": 0.25, "half": 0.5}
RARE = 2  # times in train, or fewer

Results = Iterator[tuple[str, dict[str, object]]]


def make(run: Path, train: Path, dev: Path, *flags: object, count: int = CLIPS) -> Path:
    gmagen("run", train, "--dev", dev, "--run", run, "--n", count, *flags)
    return run


def peer(script: str, source: Path, out: Path) -> Path:
    if not (out / "manifest.jsonl").exists():
        timed(HERE / script, source, out, "--n", CLIPS)
    return out / "manifest.jsonl"


def measure(folder: Path, test_path: Path, arms: dict[str, Path | int]) -> Results:
    """An arm is a manifest, or the clips that passed among the first so many synthesized."""
    with open_run(None, {"run": folder}) as run:
        corpus, problems = load_corpus(run), []
        checked = check_manifest(test_path, problems)
        raise_problems("Bad test set", problems)
        test = [item_of(clip) for clip in screen(checked, corpus, [], set())[0]]
        gold = [item.label for item in test]
        seen = Counter(slot for clip in corpus.train for slot in clip.label.slots)
        rarest = np.array([min((seen[s] for s in x.slots), default=RARE + 1) for x in gold])
        groups = {"unseen": rarest == 0, "rare": (rarest > 0) & (rarest <= RARE)}
        groups["common"] = rarest > RARE
        indices = [row["index"] for row in read_jsonl(folder / "filtered" / "manifest.jsonl")]
        tallies = {}
        for name, source in arms.items():
            if isinstance(source, Path):
                added, made = [item_of(c) for c in check_manifest(source, problems)], CLIPS
            else:
                kept = len(corpus.extra) + sum(index < source for index in indices)
                added, made = gmagen_arm(run, corpus).added[:kept], source
            steps = learner_steps(len(corpus.train) + made)
            trials = Trials(run, corpus, steps, design_of(run.settings))
            runs = [trials.run(name, Arm(added), seed, test) for seed in range(3)]
            tallies[name] = np.stack([tally(gold, heard) for heard, _ in runs])
            right = np.array(
                [[a.sorted() == b.sorted() for a, b in zip(h, gold, strict=True)] for h, _ in runs]
            )
            yield (
                name,
                {
                    "real_clips": len(corpus.train),
                    "added_clips": len(added),
                    "test_clips": len(test),
                    "exact_match": right.mean(),
                    "seeds": right.mean(1).tolist(),
                    "dev_error": np.mean([facts["dev_error"] for _, facts in runs]),
                    "by_rarest_value": {
                        group: [int(members.sum()), right[:, members].mean()]
                        for group, members in groups.items()
                        if members.any()
                    },
                    "gain_over": {
                        other: gains(tallies[name], counts)["exact_match"]
                        for other, counts in tallies.items()
                        if other != name
                    },
                },
            )


def against_peers(corpus: Path, out: Path, name: str) -> Results:
    run = make(out / name, corpus / "train.jsonl", corpus / "dev.jsonl")
    piper = peer("piper_baseline.py", corpus / "train.jsonl", out / f"{name}-piper")
    swap = peer("span_swap.py", run, out / f"{name}-swap")
    arms = {"real": 0, "gmagen": CLIPS, "piper": piper, "swap": swap}
    return measure(run, corpus / "test.jsonl", arms)


def peers(corpus: Path, out: Path) -> Results:
    return against_peers(corpus, out, "all")


def voices(corpus: Path, out: Path) -> Results:
    if not (out / "by-voice").exists():
        timed(HERE / "voice_split.py", corpus, out / "by-voice")
    return against_peers(out / "by-voice", out, "voices")


def clips(corpus: Path, out: Path) -> Results:
    run = make(out / "many", corpus / "train.jsonl", corpus / "dev.jsonl", count=max(CURVE))
    return measure(run, corpus / "test.jsonl", {str(count): count for count in (0, *CURVE)})


def real(corpus: Path, out: Path) -> Results:
    train = read_manifest(corpus / "train.jsonl", [])
    random.Random(0).shuffle(train)
    for name, share in SHARES.items():
        write_manifest(out / f"{name}.jsonl", train[: round(share * len(train))])
        run = make(out / name, out / f"{name}.jsonl", corpus / "dev.jsonl")
        for arm, result in measure(run, corpus / "test.jsonl", {"real": 0, "gmagen": CLIPS}):
            yield f"{name} {arm}", result


def extra(corpus: Path, out: Path) -> Results:
    piper = peer("piper_baseline.py", corpus / "train.jsonl", out / "all-piper")
    write_manifest(out / "extra.jsonl", read_manifest(piper, [])[:EXTRA_CLIPS])
    flags = ("--extra", out / "extra.jsonl")
    run = make(out / "extra", corpus / "train.jsonl", corpus / "dev.jsonl", *flags)
    return measure(run, corpus / "test.jsonl", {"gmagen": CLIPS})


def main() -> None:
    studies = {study.__name__: study for study in (peers, clips, real, voices, extra)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train, dev and test manifests")
    parser.add_argument("--study", choices=studies, nargs="+", default=list(studies))
    parser.add_argument("--out", type=Path, default=Path("runs/gain"))
    args = parser.parse_args()
    path = args.out / "results.json"
    for study in args.study:
        for arm, result in studies[study](args.corpus, args.out):
            print(f"{study}, {arm}: exact match {result['exact_match']:.3f}", flush=True)
            with FileLock(args.out / ".lock"):  # Studies can run side by side.
                results = read_json(path) if path.exists() else {"machine": machine()}
                results.setdefault(study, {})[arm] = result
                write_json(path, results)


if __name__ == "__main__":
    main()
