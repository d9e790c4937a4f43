"""`gmagen predict`."""

import json
from pathlib import Path

import torch

from gmagen import audio
from gmagen.corpora.checks import check_files
from gmagen.errors import GmagenError, raise_problems
from gmagen.hardware import choose_device
from gmagen.stages.trials import load_learner
from gmagen.store import Run, read_versioned


def predict(run: Run, paths: list[Path], arm: str) -> None:
    report = run.folder / "evaluation.json"
    if not report.exists():
        raise GmagenError(f"{run.folder} has no trained model. Run `gmagen evaluate` first.")
    arms = read_versioned(report)["arms"]
    if arm not in arms:
        raise GmagenError(f"There is no arm named {arm!r}. Choose from {', '.join(arms)}.")
    problems: list[str] = []
    check_files(paths, problems)
    raise_problems("Cannot label these files", problems)
    best = min(arms[arm]["seeds"], key=lambda seed: seed["dev_error"])
    learner = load_learner(run.folder / best["model"], choose_device(run.settings.device))
    for path in paths:
        (label,) = learner.predict([torch.from_numpy(audio.read_speech(path))])
        print(
            json.dumps({"id": path.stem, "audio": str(path), **label.to_json()}, ensure_ascii=False)
        )
