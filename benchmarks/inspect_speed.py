"""Time `gmagen inspect` beside a plain loop that only decodes the same files.

python benchmarks/inspect_speed.py SCRATCH [--clips 70000] [--audio flac] [--seconds 2]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
from common import machine

from gmagen import audio
from gmagen.files import write_jsonl

PLAIN = """
import os, sys, soundfile
for entry in os.scandir(sys.argv[1]):
    soundfile.read(entry.path, dtype="float32")
"""
INSPECT = "from gmagen.cli import main; main()"


def write_clips(folder: Path, count: int, suffix: str, seconds: float) -> None:
    """Stretches of the example corpus's speech, no two alike, with labels as varied as SLURP's."""
    example = Path(__file__).parents[1] / "examples/home/audio"
    speech = np.concatenate([audio.read_speech(path) for path in sorted(example.iterdir())])
    rng, length = np.random.default_rng(0), int(seconds * audio.RATE_HZ)
    speech += rng.normal(0, 0.002, len(speech))  # as a room has, so that no stretch is silent
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    rows = []
    for number, start in enumerate(rng.choice(len(speech) - length, count, replace=False)):
        name = f"audio/{number}.{suffix}"
        soundfile.write(folder / name, speech[start : start + length].clip(-1, 1), audio.RATE_HZ)
        slots = [
            {"type": f"type {rng.integers(55)}", "value": f"value {rng.integers(5000)}"}
            for _ in range(number % 3)
        ]
        row = {"id": str(number), "audio": name, "intent": f"intent {number % 60}", "slots": slots}
        rows.append(row | {"speaker": f"speaker {number % 177}"})
    write_jsonl(folder / "manifest.jsonl", rows)


def measure(*command: object) -> tuple[dict[str, float], str]:
    """A whole process, start-up included."""
    before, started = os.times(), time.monotonic()
    arguments = [sys.executable, "-c", *map(str, command)]
    printed = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout
    cpu_s = sum(os.times()[2:4]) - sum(before[2:4])
    return {"wall_s": round(time.monotonic() - started, 1), "cpu_s": round(cpu_s, 1)}, printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="Where the clips are written, and kept.")
    parser.add_argument("--clips", type=int, default=70_000)
    parser.add_argument("--audio", choices=["flac", "wav"], default="flac")
    parser.add_argument("--seconds", type=float, default=2.0)
    args = parser.parse_args()
    folder = args.scratch / f"{args.clips}-{args.seconds:g}s-{args.audio}"
    if not (folder / "manifest.jsonl").exists():
        write_clips(folder, args.clips, args.audio, args.seconds)
    for path in (folder / "audio").iterdir():  # so that both find the files in memory
        path.read_bytes()
    plain, _ = measure(PLAIN, folder / "audio")
    ours, printed = measure(INSPECT, "inspect", folder / "manifest.jsonl", "--json")
    result = {
        "machine": machine(),
        "clips": json.loads(printed)["clips"],
        "plain_loop": plain,
        "inspect": ours,
        "ratio": {name: round(ours[name] / plain[name], 2) for name in ours},
        "peak_gb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9, 2),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
