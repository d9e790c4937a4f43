"""What the benchmark scripts share."""

import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gmagen import audio
from gmagen.files import stream_jsonl, write_bytes, write_jsonl
from gmagen.records import Label, Utterance
from gmagen.speech.voice import BANDS

# Between two voices, 3 dB across the spectrum counts as much as 12% in pitch.
VOICE_SCALE = np.append(np.full(BANDS, 3 * BANDS**0.5), 0.12)

# Makes torch, oneDNN and MKL leave AVX-512 alone, and with it bf16.
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def timed(*command: object) -> Cost:
    """Run a whole Python process, start-up and model loading included."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    cost = Cost(round(time.monotonic() - started, 1), round(usage.ru_maxrss * 1024 / 1e9, 2))
    print(cost, file=sys.stderr)
    return cost


def gmagen(*arguments: object) -> Cost:
    return timed("-c", "from gmagen.cli import main; main()", *arguments)


def audio_seconds(manifest: Path) -> float:
    return sum(row["duration"] for row in stream_jsonl(manifest))


def listen(judge: Path, manifest: Path, *options: object) -> dict[str, Any]:
    """The judge takes a manifest and --sample N, and prints JSON with `exact` on its last line."""
    command = [sys.executable, judge, manifest, *options]
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(printed.stdout.splitlines()[-1])


def write_corpus(folder: Path, clips: list[tuple[Label, np.ndarray]]) -> None:
    rows = []
    for number, (label, samples) in enumerate(clips):
        name = f"{folder.name}-{number:06d}"
        write_bytes(folder / "audio" / f"{name}.wav", audio.wav_bytes(samples))
        row = {"id": name, "audio": f"audio/{name}.wav", **label.to_json()}
        rows.append(row | {"duration": len(samples) / audio.RATE_HZ})
    write_jsonl(folder / "manifest.jsonl", rows)


def write_manifest(path: Path, clips: list[Utterance]) -> None:
    rows = (
        {"id": c.id, "audio": str(c.audio.absolute()), **c.label.to_json(), "speaker": c.speaker}
        for c in clips
    )
    write_jsonl(path, rows)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((x.partition(": ")[2] for x in lines if "model name" in x), platform.processor())
    return f"{name}, {os.cpu_count()} cores"
