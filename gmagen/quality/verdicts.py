"""Why a clip is rejected. Each reason is `kind: detail`, and a clip with none passes."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from gmagen.records import Label

_LEAST_INTENT_CONFIDENCE = 0.01


@dataclass(frozen=True)
class Limits:
    min_confidence: float
    max_copy_similarity: float
    max_seconds: float


def label_faults(meant: Label, heard: Label) -> list[str]:
    faults = [f"wrong intent: heard {heard.intent}"] if heard.intent != meant.intent else []
    extra = list((Counter(heard.slots) - Counter(meant.slots)).elements())
    for slot in (Counter(meant.slots) - Counter(heard.slots)).elements():
        instead = next((other for other in extra if other.type == slot.type), None)
        if instead:
            extra.remove(instead)
            faults.append(f"wrong slot: {slot.type} {slot.value} heard as {instead.value}")
        else:
            faults.append(f"missing slot: {slot.type} {slot.value}")
    return faults + [f"extra slot: {slot.type} {slot.value}" for slot in extra]


def reasons(row: dict[str, Any], scores: dict[str, Any], limits: Limits) -> list[str]:
    if "defect" in scores:
        return [scores["defect"]]
    found = label_faults(Label.from_json(row), Label.from_json(scores["heard"]))
    if not row["slots"] and not scores["heard"]["slots"] and row["largest_share"]:
        # Copied from takes of its own intent, it has no word to get wrong. Mild doubt then points
        # to an unusual voice, which is just what a learner needs.
        if scores["confidence"] >= _LEAST_INTENT_CONFIDENCE:
            found = []
    elif not found and scores["confidence"] < limits.min_confidence:
        found.append(f"unclear: confidence is below {limits.min_confidence:.4f}")
    if row["misread_pieces"]:
        found.append("misread: its tokens were voiced as other words")
    if scores["seconds"] > limits.max_seconds:
        found.append(f"runaway: lasts over {limits.max_seconds:.1f} s")
    if scores["copy_similarity"] > limits.max_copy_similarity:
        found.append(f"near-copy: of {scores['nearest_real']}")
    elif row["largest_share"] > limits.max_copy_similarity:
        found.append("near-copy: nearly all of it comes from one real clip")
    return found
