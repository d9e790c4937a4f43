"""Each command on a small input and on one ten times larger, and Piper on the same cores."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from common import AVX2_ONLY, Cost, audio_seconds, gmagen, machine, timed

from gmagen.files import read_jsonl, write_json, write_jsonl

TRAINING = ("tokenize", "train-l2t", "train-t2a")


def a_tenth_of(corpus: Path, out: Path) -> Path:
    for name in ("train.jsonl", "dev.jsonl"):
        rows = read_jsonl(corpus / name)[::10]
        write_jsonl(out / name, (r | {"audio": str(corpus.resolve() / r["audio"])} for r in rows))
    return out


def run_commands(corpus: Path, run: Path, count: int, device: str) -> dict[str, Cost]:
    commands: dict[str, list[object]] = {
        "tokenize": [corpus / "train.jsonl", "--dev", corpus / "dev.jsonl"],
        "train-l2t": [],
        "train-t2a": [],
        "synthesize": ["--n", count],
        "filter": [],
        "report": [],
        "export": ["--format", "webdataset", "--out", run.with_name(f"{run.name}-export")],
    }
    return {
        name: gmagen(
            name, *flags, "--run", run, *([] if name == "export" else ["--device", device])
        )
        for name, flags in commands.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train.jsonl and dev.jsonl")
    parser.add_argument("--out", type=Path, default=Path("runs/speed"), help="a new folder")
    parser.add_argument("--n", type=int, default=2000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--avx2", action="store_true", help="time it as on a CPU without bf16")
    parser.add_argument("--large-only", action="store_true")
    parser.add_argument("--piper-clips", type=int, default=400, help="0 leaves Piper out")
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    os.environ.update(AVX2_ONLY if args.avx2 else {})
    run = args.out / "large"
    large = run_commands(args.corpus, run, args.n, args.device)
    made_s, kept_s = (audio_seconds(run / x / "manifest.jsonl") for x in ("synthetic", "filtered"))
    results: dict[str, Any] = {
        "machine": machine(),
        "avx2_only": args.avx2,
        "large": {name: cost._asdict() for name, cost in large.items()},
        "training_minutes": round(sum(large[name].seconds for name in TRAINING) / 60, 1),
        "made_s_per_s": round(made_s / large["synthesize"].seconds, 1),
        "kept_s_per_s": round(kept_s / (large["synthesize"].seconds + large["filter"].seconds), 1),
    }
    if args.piper_clips:
        script, piper = Path(__file__).with_name("piper_baseline.py"), args.out / "piper"
        timed(script, args.corpus / "train.jsonl", args.out / "voices", "--n", 1)  # downloads them
        cost = timed(script, args.corpus / "train.jsonl", piper, "--n", args.piper_clips)
        results["piper_s_per_s"] = round(audio_seconds(piper / "manifest.jsonl") / cost.seconds, 1)
    if not args.large_only:
        tenth = a_tenth_of(args.corpus, args.out / "tenth")
        small = run_commands(tenth, args.out / "small", args.n // 10, args.device)
        results["small"] = {name: cost._asdict() for name, cost in small.items()}
    write_json(args.out / "results.json", results)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
