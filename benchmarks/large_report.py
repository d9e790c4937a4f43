"""Time `gmagen report` on a large run: a filtered run's audio, repeated under made-up labels.

python benchmarks/large_report.py RUN OUT [--n 50000]
"""

import argparse
import random
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from gmagen.files import read_json, read_jsonl, write_json, write_jsonl

INTENTS, TYPES, VALUES, REAL_CLIPS = 60, 50, 5000, 10_000
WORDS = ["kitchen", "غرفة النوم", "明天早上", "Straßenbahn", "שעון"]


def relabel(row: dict[str, Any], rng: random.Random) -> dict[str, Any]:
    """Long-tailed, as real corpora are."""
    intent, *values = (int(n * rng.random() ** 3) for n in [INTENTS] + [VALUES] * len(row["slots"]))
    slots = [
        {"type": f"{WORDS[v % len(WORDS)]}_{v % TYPES}", "value": f"{WORDS[v % len(WORDS)]} {v}"}
        for v in values
    ]
    changed = row | {"intent": f"{WORDS[intent % len(WORDS)]} {intent}", "slots": slots}
    if row.get("synthetic"):
        changed["spans"] = [a | b for a, b in zip(row.get("spans", []), slots, strict=False)]
    return changed


def enlarge(run: Path, out: Path, count: int) -> None:
    rng = random.Random(0)
    shutil.copytree(run, out, ignore=shutil.ignore_patterns("*.safetensors", "evaluation*"))
    real = [row for row in read_jsonl(run / "tokens/clips.jsonl") if row["split"] == "train"]
    real = [relabel(rng.choice(real), rng) | {"id": f"real-{i}"} for i in range(REAL_CLIPS)]
    write_jsonl(out / "tokens/clips.jsonl", real)
    made = read_jsonl(run / "filtered/manifest.jsonl") + read_jsonl(run / "filtered/rejected.jsonl")
    rows = [
        relabel(row, rng)
        | {"id": f"syn-{i:07d}", "sources": [rng.choice(real)["id"] for _ in row["sources"]]}
        for i, row in enumerate(rng.choices(made, k=count))
    ]
    write_jsonl(out / "filtered/manifest.jsonl", (r for r in rows if r["filter"]["passed"]))
    write_jsonl(out / "filtered/rejected.jsonl", (r for r in rows if not r["filter"]["passed"]))
    for stage in ("synthetic", "filtered"):
        path = out / stage / "stage.json"
        write_json(path, read_json(path) | {"summary": {"clips": count}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--n", type=int, default=50_000)
    arguments = parser.parse_args()
    enlarge(arguments.run, arguments.out, arguments.n)
    started, launcher = time.monotonic(), Path(__file__).parents[1] / "cli.py"
    subprocess.run([sys.executable, launcher, "report", "--run", arguments.out], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{(arguments.out / 'report.html').stat().st_size / 1e6:.1f} MB in "
        f"{time.monotonic() - started:.1f} s ({used.ru_utime + used.ru_stime:.1f} s of CPU), "
        f"peak memory {used.ru_maxrss / 1e3:.0f} MB"
    )
