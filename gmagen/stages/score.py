"""`gmagen score`."""

import json
from pathlib import Path

from gmagen import ui
from gmagen.config import CorpusSettings
from gmagen.corpora.labels import FIELDS, KEYS, Keyed, read_gold, read_labels
from gmagen.corpora.reading import DEFAULTS
from gmagen.errors import GmagenError, raise_problems
from gmagen.quality.metrics import METRICS, scores, tally
from gmagen.records import Label


def score(
    gold_path: Path, predictions_path: Path, as_json: bool, settings: CorpusSettings = DEFAULTS
) -> None:
    problems: list[str] = []
    files = [
        read_gold(gold_path, problems, settings),
        read_labels(predictions_path, Path(), problems),
    ]
    raise_problems("Cannot read the labels", problems)
    keys = [k for k in KEYS if all(k in names for rows in files for _, names, _ in rows)]
    if not keys:
        raise GmagenError(f"The rows of both files must share one of {', '.join(FIELDS)}.")
    key = max(keys, key=lambda k: len(_names(files[0], k) & _names(files[1], k)))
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


def _names(rows: list[Keyed], key: str) -> set[str]:
    return {name for _, names, _ in rows for name in names[key]}


def _index(rows: list[Keyed], key: str, problems: list[str]) -> dict[str, Label]:
    labels: dict[str, Label] = {}
    for place, names, label in rows:
        for name in names[key]:
            if labels.setdefault(name, label) != label:
                problems.append(f"{place}: {key} {name!r} already has another label")
    return labels
