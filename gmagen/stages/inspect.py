"""`gmagen inspect`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gmagen import ui
from gmagen.config import CorpusSettings
from gmagen.corpora.checks import Checked, by_row, check_clips, raise_bad_data, settle
from gmagen.corpora.layouts import find_parts
from gmagen.corpora.reading import read_parts
from gmagen.corpora.source import Reading
from gmagen.corpora.tables import key_of

RARE_BELOW = 5  # clips
_MOST_INTENTS = 100


def inspect(path: Path, settings: CorpusSettings, as_json: bool) -> None:
    reading = Reading(settings)
    parts = find_parts(path, reading)
    # No digest is saved, so Python's own hash will do, at a third of the cost.
    clips = check_clips(read_parts(path, parts, reading, None), reading.problems, hash)
    facts = {
        "format": ", ".join(dict.fromkeys(part.layout.name for part in parts)),
        **_describe(clips),
        "problems": by_row(reading.problems),
    }
    if as_json:
        print(json.dumps(facts))
    else:
        _print(path, facts)
    problems: list[str] = []
    settle(path, clips, reading, problems)
    raise_bad_data(problems)


def _count(names: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(name for name in names if name).most_common())


def _rare(counts: dict[str, int]) -> list[str]:
    return [name for name, count in counts.items() if count < RARE_BELOW]


def _lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Labels that differ only in case or separators, and so are likely meant as one."""
    spellings = defaultdict(list)
    for name in names:
        spellings[key_of(name)].append(name)
    return [same for same in spellings.values() if len(same) > 1]


def _describe(clips: list[Checked]) -> dict[str, Any]:
    utterances = [clip.utterance for clip in clips]
    values, takes, sides = defaultdict(list), defaultdict(list), defaultdict(set)
    for clip, u in zip(clips, utterances, strict=True):
        takes[clip.audio_digest].append(u)
        if u.speaker:
            sides[u.speaker].add(u.split)
        for slot in u.label.slots:
            values[slot.type].append(slot.value)
    seconds = sum(clip.seconds for clip in clips)
    intents = _count(u.label.intent for u in utterances)
    slots = {kind: _count(values[kind]) for kind in sorted(values)}
    kinds_of_label: list[Iterable[str]] = [intents, slots, *slots.values()]
    return {
        "clips": len(clips),
        "seconds": round(seconds, 3),
        "hours": round(seconds / 3600, 4),
        "speakers": len(sides),
        "shared_speakers": sorted(name for name, splits in sides.items() if len(splits) > 1),
        "transcripts": sum(bool(u.text) for u in utterances),
        "splits": _count(u.split for u in utterances),
        "languages": _count(u.language for u in utterances),
        "intents": intents,
        "slots": slots,
        "rare_intents": _rare(intents),
        "rare_values": {kind: rare for kind, counts in slots.items() if (rare := _rare(counts))},
        "lookalikes": [x for names in kinds_of_label for x in _lookalikes(names)],
        "duplicates": [
            {
                "rows": [f"{u.place} ({u.id})" for u in same],
                "same_label": len({u.label.sorted() for u in same}) == 1,
            }
            for same in takes.values()
            if len(same) > 1
        ],
    }


def _counts(counts: dict[str, int], most: int = 10) -> str:
    return ui.some([f"{name} ({count})" for name, count in counts.items()], most)


def _print(path: Path, facts: dict[str, Any]) -> None:
    shared = len(facts["shared_speakers"])
    rare_values = sum(map(len, facts["rare_values"].values()))
    lines = {
        "Format": facts["format"],
        "Clips": str(facts["clips"]),
        "Audio": f"{facts['hours']:.2f} hours ({facts['seconds']:.0f} s) before trimming",
        "Splits": _counts(facts["splits"]),
        "Languages": _counts(facts["languages"], 20),
        "Speakers": str(facts["speakers"] or "not named")
        + (f", of whom {shared} are in more than one split" if shared else ""),
        "Transcripts": facts["transcripts"],
        f"Intents ({len(facts['intents'])})": _counts(facts["intents"], _MOST_INTENTS),
        f"Intents with under {RARE_BELOW} clips": ui.some(facts["rare_intents"], _MOST_INTENTS),
        f"Values with under {RARE_BELOW} clips": rare_values,
        "Problems": len(facts["problems"]) or "none",
    }
    ui.summary(str(path), {name: value for name, value in lines.items() if value})
    if facts["slots"]:
        ui.summary(
            "Slot values", {f"{k} ({len(v)})": _counts(v) for k, v in facts["slots"].items()}
        )
    for same in facts["lookalikes"]:
        ui.output.print(
            f"Warning: these count as different labels: {ui.some(same)}", soft_wrap=True
        )
    for duplicate in facts["duplicates"]:
        clash = "" if duplicate["same_label"] else " under different labels"
        ui.output.print(f"Warning: same audio{clash}: {ui.some(duplicate['rows'])}", soft_wrap=True)
