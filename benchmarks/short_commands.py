"""An awkward corpus from one of spoken commands: its shortest ones, at 8 kHz and cropped tightly.

One class keeps only two training clips, and two are renamed in Polish and Korean.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from common import write_manifest

from gmagen import audio
from gmagen.corpora.manifest import read_manifest
from gmagen.records import Label

RATE_HZ = 8000
INTENTS = 16
NAMES = ["zażółć_gęślą", "잔액 조회"]
MARGIN = int(0.1 * audio.RATE_HZ)  # of the 0.12 s that trimming leaves


def cropped(path: Path) -> np.ndarray:
    return audio.resample(audio.trim(audio.read(path))[MARGIN:-MARGIN], audio.RATE_HZ, RATE_HZ)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train, dev and test.jsonl")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    splits = {s: read_manifest(args.corpus / f"{s}.jsonl", []) for s in ("train", "dev", "test")}
    seconds: dict[str, list[float]] = defaultdict(list)
    for clip in splits["train"]:
        seconds[clip.label.intent].append(len(cropped(clip.audio)) / RATE_HZ)
    shortest = sorted(seconds, key=lambda intent: np.mean(seconds[intent]))[:INTENTS]
    names = {intent: intent for intent in shortest} | dict(zip(shortest, NAMES, strict=False))
    rare = [clip for clip in splits["train"] if clip.label.intent == shortest[0]]
    splits["train"] = [clip for clip in splits["train"] if clip not in rare[1:-1]]
    (args.out / "audio").mkdir(parents=True)
    for name, clips in splits.items():
        kept = []
        for clip in (clip for clip in clips if clip.label.intent in names):
            path = args.out / "audio" / f"{clip.id}.wav"
            soundfile.write(path, cropped(clip.audio).clip(-1, 1), RATE_HZ, "ULAW")
            kept.append(replace(clip, audio=path, label=Label(names[clip.label.intent])))
        write_manifest(args.out / f"{name}.jsonl", kept)
    print(f"A command lasts {np.mean([seconds[intent] for intent in shortest]):.2f} s on average.")


if __name__ == "__main__":
    main()
