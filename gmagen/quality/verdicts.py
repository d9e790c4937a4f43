"""Why a clip is rejected. Each reason is `kind: detail`, and a clip with none passes."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from gmagen.records import Label, Slot

_LEAST_INTENT_CONFIDENCE = 0.01
_RIGHT = "right"
_SLOT_REASONS = {
    "wrong": "wrong slot: {type} {value} heard as {heard}",
    "missing": "missing slot: {type} {value}",
    "extra": "extra slot: {type} {value}",
    "mispronounced": "mispronounced: {type} {value}",
    "unknown": "unknown word: no training clip has all the words of {type} {value}",
}

Row = dict[str, Any]


@dataclass(frozen=True)
class Limits:
    min_confidence: float
    min_clarity: float
    max_copy_similarity: float
    max_seconds: float
    known_words: frozenset[str]
    rare_words: frozenset[str]


def slot_verdicts(meant: Label, scores: Row, limits: Limits) -> list[Row]:
    """One for each of the label's slots, and then for each that was heard besides."""
    is_doubted = scores["confidence"] < limits.min_confidence
    heard = Label.from_json(scores["heard"]) if is_doubted else meant
    unheard = Counter(meant.slots) - Counter(heard.slots)
    extra = list((Counter(heard.slots) - Counter(meant.slots)).elements())
    places = [(Slot(p["type"], p["value"]), p) for p in scores["places"]]

    def place_of(slot: Slot) -> Row:
        """Each place is given out once, as a label may hold a slot twice."""
        found = next((pair for pair in places if pair[0] == slot), None)
        if found:
            places.remove(found)
        return {"start_s": None, "end_s": None} | (found[1] if found else {})

    verdicts = []
    for slot in meant.slots:
        place, details = place_of(slot), {"verdict": _RIGHT}
        if not {*slot.words} <= limits.known_words:
            details = {"verdict": "unknown"}
            extra = [other for other in extra if other.type != slot.type]
        elif unheard[slot]:
            unheard[slot] -= 1
            if instead := next((other for other in extra if other.type == slot.type), None):
                extra.remove(instead)
                place, details = place_of(instead), {"verdict": "wrong", "heard": instead.value}
            else:
                place, details = {"start_s": None, "end_s": None}, {"verdict": "missing"}
        # Doubt about a rare word is the listener's fault, and such words can least be spared.
        elif place.get("clarity", 1) < limits.min_clarity and not {*slot.words} & limits.rare_words:
            details = {"verdict": "mispronounced"}
        verdicts.append(place | slot._asdict() | details)
    return verdicts + [place_of(slot) | slot._asdict() | {"verdict": "extra"} for slot in extra]


def verdict(row: Row, scores: Row, limits: Limits) -> Row:
    """A row's `filter` field. A row that gmagen did not make has no `largest_share`."""
    if "defect" in scores:
        return {"passed": False, "reasons": [scores["defect"]], **scores}
    meant, heard = Label.from_json(row), Label.from_json(scores["heard"])
    slots = slot_verdicts(meant, scores, limits)
    found = [_SLOT_REASONS[s["verdict"]].format_map(s) for s in slots if s["verdict"] != _RIGHT]
    least = limits.min_confidence
    if not meant.slots and not heard.slots and row.get("largest_share"):
        # Copied from takes of its own intent, it has no word to get wrong. Mild doubt then points
        # to an unusual voice, which is just what a learner needs.
        least = min(least, _LEAST_INTENT_CONFIDENCE)
    if scores["confidence"] < least:
        if heard.intent != meant.intent:
            found.insert(0, f"wrong intent: heard {heard.intent}")
        found = found or [f"unclear: confidence is below {least:.4f}"]
    if "largest_share" in row:
        found += _generator_faults(row, scores, limits)
    shown = {name: value for name, value in scores.items() if name != "places"}
    return {"passed": not found, "reasons": found, "slots": slots, **shown}


def _generator_faults(row: Row, scores: Row, limits: Limits) -> list[str]:
    found = []
    if row["misread_pieces"]:
        found.append("misread: its tokens were voiced as other words")
    if scores["seconds"] > limits.max_seconds:
        found.append(f"runaway: lasts over {limits.max_seconds:.1f} s")
    if scores["copy_similarity"] > limits.max_copy_similarity:
        found.append(f"near-copy: of {scores['nearest_real']}")
    elif row["largest_share"] > limits.max_copy_similarity:
        found.append("near-copy: nearly all of it comes from one real clip")
    return found
