"""The main job with default settings: fidelity, yield and novelty.

Also what fidelity falls to with each LM untrained.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from common import gmagen, listen

from gmagen.files import read_jsonl, write_json
from gmagen.records import Label

UNTRAINED_CLIPS = 48


def describe_kept(corpus: Path, run: Path, count: int) -> dict[str, Any]:
    kept, train = (
        [Label.from_json(row).sorted() for row in read_jsonl(path)]
        for path in (run / "filtered" / "manifest.jsonl", corpus / "train.jsonl")
    )
    return {
        "kept": round(len(kept) / count, 3),
        "slots_per_kept_clip": round(sum(len(label.slots) for label in kept) / len(kept), 2),
        "new_distinct_labels": round(len(set(kept) - set(train)) / len(kept), 3),
    }


def synthesize_untrained(run: Path, model: str) -> Path:
    copy = run.with_name(f"{run.name}-untrained-{model}")
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns(model, "synthetic", "filtered"))
    write_json(copy / "settings.yaml", {model: {"steps": 0}})
    gmagen(f"train-{model}", "--run", copy, "--config", copy / "settings.yaml")
    gmagen("synthesize", "--run", copy, "--n", UNTRAINED_CLIPS)
    return copy / "synthetic" / "manifest.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train.jsonl and dev.jsonl")
    parser.add_argument("judge", type=Path, help="a script that measures a manifest's fidelity")
    parser.add_argument("--run", type=Path, default=Path("runs/coffee"))
    parser.add_argument("--n", type=int, default=768)
    args = parser.parse_args()
    corpus, run = args.corpus, args.run
    gmagen(
        "run", corpus / "train.jsonl", "--dev", corpus / "dev.jsonl", "--n", args.n, "--run", run
    )
    results = describe_kept(corpus, run, args.n) | {
        "filtered": listen(args.judge, run / "filtered" / "manifest.jsonl"),
        "rejected": listen(args.judge, run / "filtered" / "rejected.jsonl"),
    }
    for model in ("l2t", "t2a"):
        manifest = synthesize_untrained(run, model)
        results[f"untrained_{model}"] = listen(args.judge, manifest, "--sample", UNTRAINED_CLIPS)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
