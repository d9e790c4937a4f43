"""Synthesize and filter 50,000 clips, killing each command half way. Also the GPU benchmark."""

import argparse
import json
import math
import subprocess
import sys
import time
from pathlib import Path

from common import audio_seconds, gmagen, machine

from gmagen.files import read_json, stream_jsonl
from gmagen.records import Label
from gmagen.shards import SHARD_CLIPS


def killed_and_resumed(arguments: list[object], shards: Path, count: int) -> dict[str, float]:
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "gmagen", *map(str, arguments)], stdout=2)
    while len(list(shards.glob("*.json"))) < math.ceil(count / SHARD_CLIPS) // 2:
        if process.poll() is not None:
            sys.exit(f"Ended before it could be killed: {arguments}")
        time.sleep(1)
    process.kill()
    process.wait()
    peak_gb = gmagen(*arguments).peak_gb
    return {"minutes": round((time.monotonic() - started) / 60, 1), "peak_gb": peak_gb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run with both LMs trained, and no clips yet")
    parser.add_argument("--n", type=int, default=50_000)
    args, flags = parser.parse_known_args()  # such as --device cuda --jobs 12
    run, flags = args.run, ["--run", args.run, *flags]
    made = killed_and_resumed(
        ["synthesize", "--n", args.n, *flags], run / "synthetic/shards", args.n
    )
    judged = killed_and_resumed(["filter", *flags], run / "listener/scores", args.n)
    sounds, labels, recipes = set(), set(), set()
    for row in stream_jsonl(run / "synthetic/manifest.jsonl"):
        label = Label.from_json(row)
        sounds.add(row["wav_digest"])
        labels.add(label.sorted())
        recipes.add((label, *row["sources"]))
    results = {
        "machine": machine(),
        "synthesize": made,
        "filter": judged,
        "hours_made": round(audio_seconds(run / "synthetic/manifest.jsonl") / 3600, 1),
        "kept": read_json(run / "filtered/stage.json")["summary"]["kept"] / args.n,
        "disk_gb": round(sum(path.stat().st_size for path in run.rglob("*")) / 1e9, 2),
        "repeated_audio": 1 - len(sounds) / args.n,
        "repeated_label_and_sources": 1 - len(recipes) / args.n,
        "distinct_labels": len(labels),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
