"""The main job with default settings: fidelity, yield, novelty, time and memory.

Also what fidelity falls to with each LM untrained, and the speed of Piper on the same cores.
"""

import argparse
import json
import os
import shutil
from pathlib import Path
from typing import Any

from common import AVX2_ONLY, gmagen, listen, machine, timed

from gmagen.files import read_json, read_jsonl, write_json
from gmagen.records import Label

UNTRAINED_CLIPS, UNTRAINED_JUDGED = 128, 64


def audio_seconds(manifest: Path) -> float:
    return sum(row["duration"] for row in read_jsonl(manifest))


def run_stages(corpus: Path, run: Path, count: int) -> dict[str, Any]:
    commands = {
        "tokenize": [corpus / "train.jsonl", "--dev", corpus / "dev.jsonl"],
        "train-l2t": [],
        "train-t2a": [],
        "synthesize": ["--n", count],
        "filter": [],
    }
    stages = {
        name: gmagen(name, *flags, "--run", run)._asdict() for name, flags in commands.items()
    }
    made_s = audio_seconds(run / "synthetic" / "manifest.jsonl")
    read_s = read_json(run / "tokens" / "stage.json")["summary"]["audio_s"]
    for name, seconds in {"tokenize": read_s, "synthesize": made_s, "filter": made_s}.items():
        stages[name]["audio_s_per_s"] = round(seconds / stages[name]["seconds"], 1)
    return {
        "stages": stages,
        "minutes": round(sum(stage["seconds"] for stage in stages.values()) / 60, 1),
        "peak_gb": max(stage["peak_gb"] for stage in stages.values()),
    }


def describe_kept(corpus: Path, run: Path, count: int) -> dict[str, float]:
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
    copy = run.with_name(f"untrained-{model}")
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns(model, "synthetic", "filtered"))
    write_json(copy / "settings.yaml", {model: {"steps": 0}})
    gmagen(f"train-{model}", "--run", copy, "--config", copy / "settings.yaml")
    gmagen("synthesize", "--run", copy, "--n", UNTRAINED_CLIPS)
    return copy / "synthetic" / "manifest.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train.jsonl and dev.jsonl")
    parser.add_argument("judge", type=Path, help="a script that measures a manifest's fidelity")
    parser.add_argument("--out", type=Path, default=Path("runs/main-job"), help="a new folder")
    parser.add_argument("--n", type=int, default=768)
    parser.add_argument("--avx2", action="store_true", help="time it as on a CPU without bf16")
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    run, results = args.out / "run", {"machine": machine(), "avx2_only": args.avx2}

    def report(**figures: Any) -> None:
        results.update(figures)
        write_json(args.out / "results.json", results)

    os.environ.update(AVX2_ONLY if args.avx2 else {})
    report(**run_stages(args.corpus, run, args.n), **describe_kept(args.corpus, run, args.n))
    for name in AVX2_ONLY:
        os.environ.pop(name, None)
    piper = args.out / "piper"
    script = Path(__file__).with_name("piper_baseline.py")
    cost = timed(script, args.corpus / "train.jsonl", piper, "--n", args.n)
    report(piper_audio_s_per_s=round(audio_seconds(piper / "manifest.jsonl") / cost.seconds, 1))
    report(filtered=listen(args.judge, run / "filtered" / "manifest.jsonl"))
    report(unfiltered=listen(args.judge, run / "synthetic" / "manifest.jsonl"))
    for model in ("l2t", "t2a"):
        manifest = synthesize_untrained(run, model)
        report(**{f"untrained_{model}": listen(args.judge, manifest, "--sample", UNTRAINED_JUDGED)})
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
