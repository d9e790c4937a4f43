"""`gmagen predict`."""

import json
from pathlib import Path

from gmagen import audio
from gmagen.corpora.checks import check_files
from gmagen.errors import GmagenError, raise_problems
from gmagen.hardware import choose_device
from gmagen.stages.designs import Design, Trained
from gmagen.stages.trials import results_path
from gmagen.store import Run, read_versioned


def predict(run: Run, paths: list[Path], arm: str, learner: str | None) -> None:
    """Without a `learner`, the one that was evaluated last."""
    saved = results_path(run, learner) if learner else run.folder / "evaluation.json"
    report = read_versioned(saved) if saved.exists() else {}
    if "design" not in report:
        flag = f" --learner {learner}" if learner else ""
        raise GmagenError(f"{run.folder} has no such model. Run `gmagen evaluate{flag}` first.")
    arms, design = report["arms"], Design.from_json(report["design"])
    if arm not in arms:
        raise GmagenError(f"There is no arm named {arm!r}. Choose from {', '.join(arms)}.")
    problems: list[str] = []
    check_files(paths, problems)
    raise_problems("Cannot label these files", problems)
    best = min(arms[arm]["seeds"], key=lambda seed: seed["dev_error"])
    device = choose_device(run.settings.device)
    model = Trained(design, run.folder / best["model"], device)
    ears = [(ear.prepare, ear.load(device)) for ear in design.ears]
    for path in paths:
        samples = audio.read(path)
        (label,) = model.predict([hear([prepare(samples)]) for prepare, hear in ears])
        print(
            json.dumps({"id": path.stem, "audio": str(path), **label.to_json()}, ensure_ascii=False)
        )
