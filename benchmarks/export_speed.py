"""Time `gmagen export` against a plain loop that only copies the same files.

    python benchmarks/export_speed.py RUN SCRATCH [--to DIR] [--clips 50000] [--formats nemo csv]

RUN is any filtered run. Its kept clips are copied in turn into SCRATCH until there are enough.
Both sides then write under --to, or SCRATCH again. They are whole processes, and each starts with
nothing left to flush.
"""

import argparse
import json
import os
import resource
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from common import Cost, gmagen, machine, timed

from gmagen.commands.export import Layout
from gmagen.files import read_jsonl, write_jsonl

COPY_LOOP = """
import os, shutil, sys
os.mkdir(sys.argv[2])
for path in open(sys.argv[1]).read().splitlines():
    shutil.copyfile(path, os.path.join(sys.argv[2], os.path.basename(path)))
"""


def enlarge(run: Path, folder: Path, count: int) -> list[Path]:
    """A run with `count` kept clips, each in a file of its own."""
    for path in [run / "run.json", run / "tokens/clips.jsonl", *run.glob("*/stage.json")]:
        copy = folder / path.relative_to(run)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    kept, rows, paths = read_jsonl(run / "filtered/manifest.jsonl"), [], []
    for index in range(count):
        row, name = kept[index % len(kept)], f"synthetic/audio/{index // 128:05d}/{index:07d}.wav"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        paths.append(shutil.copyfile(run / "filtered" / row["audio"], folder / name))
        rows.append(row | {"id": f"syn-{index:07d}", "index": index, "audio": f"../{name}"})
    write_jsonl(folder / "filtered/manifest.jsonl", rows)
    return paths


def measure(job: Callable[[Path], Cost], out: Path) -> dict[str, float]:
    os.sync()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cost = job(out)
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    shutil.rmtree(out)
    return {"wall_s": cost.seconds, "cpu_s": round(cpu_s, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--to", type=Path)
    parser.add_argument("--clips", type=int, default=50_000)
    parser.add_argument("--formats", nargs="+", default=get_args(Layout))
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=options.scratch) as scratch,
        tempfile.TemporaryDirectory(dir=options.to or options.scratch) as target,
    ):
        run, listing, out = Path(scratch, "run"), Path(scratch, "files.txt"), Path(target, "out")
        paths = enlarge(options.run, run, options.clips)
        listing.write_text("".join(f"{path}\n" for path in paths))
        gigabytes = round(sum(path.stat().st_size for path in paths) / 1e9, 2)
        print(json.dumps({"machine": machine(), "clips": len(paths), "gb": gigabytes}))
        for name in options.formats:
            copy = measure(partial(timed, "-c", COPY_LOOP, listing), out)
            command = partial(gmagen, "export", "--run", run, "--format", name, "--out")
            export = measure(command, out)
            ratios = {key: round(export[key] / copy[key], 2) for key in ("wall_s", "cpu_s")}
            print(json.dumps({"format": name, "export": export, "copy": copy, "ratio": ratios}))


if __name__ == "__main__":
    main()
