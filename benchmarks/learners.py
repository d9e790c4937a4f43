"""Each learner's accuracy and time, with and without a run's clips."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import machine

from gmagen.corpora.checks import check_manifest
from gmagen.errors import raise_problems
from gmagen.hardware import choose_device
from gmagen.models.learner import learner_steps
from gmagen.opening import open_run
from gmagen.quality.metrics import mean_scores, tally
from gmagen.stages.arms import Arm, Item, gmagen_arm, item_of
from gmagen.stages.corpus import at_most, load_corpus
from gmagen.stages.designs import Design, Trained, design_of
from gmagen.stages.leaks import screen
from gmagen.stages.trials import Trials
from gmagen.store import FILTERED, Run

ROWS: dict[str, dict[str, str]] = {
    "wav2vec2": {"learner": "frozen", "encoder": "facebook/wav2vec2-base-960h@7"},
    "whisper-base": {"learner": "frozen", "encoder": "openai/whisper-base@4"},
    "whisper-tiny": {"learner": "frozen", "encoder": "openai/whisper-tiny@3"},
    "fine-tuned": {"learner": "fine-tuned", "encoder": "openai/whisper-tiny@3"},
    **{name: {"learner": name} for name in ("ensemble", "preformer", "cif", "speech2c", "cascade")},
    **{m: {"learner": "streaming", "mask": m} for m in ("block", "chunk", "time-restricted")},
}
TIMED_CLIPS = 8


def audio_seconds_per_second(design: Design, folder: Path, test: list[Item]) -> float:
    """From samples to a label, a clip at a time, on one thread, with the models loaded."""
    device = choose_device("cpu")
    torch.set_num_threads(1)
    model, ears = Trained(design, folder, device), [(e, e.load(device)) for e in design.ears]
    clips, ends = [item.samples(np.asarray) for item in at_most(test, TIMED_CLIPS + 1)], []
    for samples in clips:
        model.predict([hear([ear.prepare(samples)]) for ear, hear in ears])
        ends.append(time.process_time())
    return round(sum(map(len, clips[1:])) / 16_000 / (ends[-1] - ends[0]), 1)


def measure(run: Run, test_path: Path, seeds: int) -> dict[str, Any]:
    corpus, problems, design = load_corpus(run), [], design_of(run.settings)
    checked = check_manifest(test_path, problems)
    raise_problems("Bad test set", problems)
    test = [item_of(clip) for clip in screen(checked, corpus, [], set())[0]]
    steps = learner_steps(len(corpus.train) + run.require(FILTERED)["clips"])
    trials, results = Trials(run, corpus, steps, design), {}
    for name, arm in {"real": Arm([]), "gmagen": gmagen_arm(run, corpus)}.items():
        heard, facts = zip(*(trials.run(name, arm, n, test) for n in range(seeds)), strict=True)
        counts = np.stack([tally([item.label for item in test], labels) for labels in heard])
        results[name] = {
            "exact_match": round(mean_scores(counts)["exact_match"], 3),
            **{
                key: round(np.mean([f[key] for f in facts]), 3)
                for key in ("dev_error", "training_s")
            },
        }
    speed = audio_seconds_per_second(design, run.folder / facts[0]["model"], test)
    return results | {"audio_s_per_s": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run")
    parser.add_argument("test", type=Path)
    parser.add_argument("--rows", choices=ROWS, nargs="+", default=list(ROWS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--language", help="for the cascade, such as en")
    args = parser.parse_args()
    print(machine())
    for row in args.rows:
        chosen = {
            f"evaluation.{k}": v for k, v in (ROWS[row] | {"language": args.language}).items()
        }
        with open_run(None, {"run": args.run, **chosen}) as run:
            print(json.dumps({row: measure(run, args.test, args.seeds)}), flush=True)


if __name__ == "__main__":
    main()
