"""`gmagen score`."""

import json
from pathlib import Path

from gmagen import ui
from gmagen.corpora.labels import KEYS, Keyed, read_labels
from gmagen.errors import GmagenError, raise_problems
from gmagen.quality.metrics import METRICS, scores, tally
from gmagen.records import Label


def score(gold_path: Path, predictions_path: Path, as_json: bool) -> None:
    problems: list[str] = []
    files = [read_labels(path, problems) for path in (gold_path, predictions_path)]
    raise_problems("Cannot read the labels", problems)
    key = next((k for k in KEYS if all(k in names for rows in files for _, names, _ in rows)), None)
    if key is None:
        raise GmagenError(f"The rows of both files must share one of {', '.join(KEYS)}.")
    gold, predicted = (_index(rows, key, problems) for rows in files)
    raise_problems("Cannot tell which label counts", problems)
    shared = [name for name in gold if name in predicted]
    if not shared:
        raise GmagenError(f"No {key} in {predictions_path} is in {gold_path}.")
    figures = scores(tally([gold[name] for name in shared], [predicted[name] for name in shared]))
    coverage = {
        "coverage": len(shared) / len(gold),
        "scored": len(shared),
        "gold": len(gold),
        "unmatched_predictions": len(predicted) - len(shared),
    }
    if as_json:
        print(json.dumps(figures | coverage))
        return
    ui.summary(
        "Scores",
        {METRICS[name]: f"{value:.4f}" for name, value in figures.items()}
        | {"Scored": f"{len(shared)} of {len(gold)} gold items"}
        | {"Ignored": f"{coverage['unmatched_predictions']} predictions with no gold row"},
    )


def _index(rows: list[Keyed], key: str, problems: list[str]) -> dict[str, Label]:
    labels: dict[str, Label] = {}
    for place, names, label in rows:
        for name in names[key]:
            if labels.setdefault(name, label) != label:
                problems.append(f"{place}: {key} {name!r} already has another label")
    return labels
