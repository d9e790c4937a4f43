"""How well a filter tells true labels from altered ones, and its ensemble beats its members."""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
from common import gmagen, write_corpus, write_manifest
from scipy import signal

from gmagen import audio
from gmagen.corpora.manifest import read_manifest
from gmagen.files import read_jsonl
from gmagen.quality.calibration import Forger
from gmagen.records import Label, Utterance
from gmagen.speech.effects import add_babble, add_noise

SNR_DB = 10
BABBLERS = 4
ECHO_S = 0.6  # until it has fallen by 60 dB


def with_altered(clips: list[Utterance], forger: Forger) -> list[Utterance]:
    altered = ((clip, forger.other_value(clip.label) or forger.alter(clip.label)) for clip in clips)
    return clips + [Utterance(f"altered-{c.id}", c.audio, label) for c, label in altered if label]


def in_noise(clips: list[Utterance]) -> dict[str, list[np.ndarray]]:
    """Members train with noise of the first two kinds. They never hear an echo."""
    rng, speech = np.random.default_rng(0), [audio.read_speech(clip.audio) for clip in clips]

    def babbled(samples: np.ndarray) -> np.ndarray:
        talkers = [speech[at] for at in rng.choice(len(speech), BABBLERS)]
        return add_babble(samples, talkers, SNR_DB, rng)

    def echoed(samples: np.ndarray) -> np.ndarray:
        """As much of the sound is reflected as comes directly."""
        decay = np.logspace(0, -3, round(ECHO_S * audio.RATE_HZ))
        response = rng.standard_normal(len(decay)) * decay
        response /= np.linalg.norm(response)
        response[0] = 1
        return signal.fftconvolve(samples, response / 2**0.5).astype(np.float32)

    return {
        "steady": [add_noise(x, SNR_DB, rng) for x in speech],
        "babble": [*map(babbled, speech)],
        "echo": [*map(echoed, speech)],
    }


def judge(manifest: Path, out: Path, flags: list[str]) -> list[dict[str, Any]]:
    gmagen("filter", "--input", manifest, "--out", out, *flags)
    return read_jsonl(out / "manifest.jsonl") + read_jsonl(out / "rejected.jsonl")


def errors(rows: list[dict[str, Any]]) -> dict[str, int]:
    """Clips whose whole label is not what each member, and the ensemble, would write."""
    counts = {m: sum(not r["filter"]["votes"][m] for r in rows) for m in rows[0]["filter"]["votes"]}
    pairs = ((Label.from_json(row), Label.from_json(row["filter"]["heard"])) for row in rows)
    return counts | {"ensemble": sum(meant.sorted() != heard.sorted() for meant, heard in pairs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train.jsonl and test.jsonl")
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", default="test")
    args, flags = parser.parse_known_args()  # --run DIR, and perhaps --config FILE
    train, test = (
        read_manifest(args.corpus / f"{name}.jsonl", []) for name in ("train", args.split)
    )
    forger = Forger([clip.label for clip in train], random.Random(0))
    write_manifest(args.out / "both.jsonl", with_altered(test, forger))
    rows = judge(args.out / "both.jsonl", args.out / "both", flags)
    passed = [not row["id"].startswith("altered-") for row in rows if row["filter"]["passed"]]
    results = {
        "clips": len(test),
        "precision": round(sum(passed) / len(passed), 3),
        "recall": round(sum(passed) / len(test), 3),
        "clean": errors([row for row in rows if not row["id"].startswith("altered-")]),
    }
    for name, clips in in_noise(test).items():
        write_corpus(args.out / name, [(c.label, x) for c, x in zip(test, clips, strict=True)])
        results[name] = errors(
            judge(args.out / name / "manifest.jsonl", args.out / name / "out", flags)
        )
    print(json.dumps(results))


if __name__ == "__main__":
    main()
