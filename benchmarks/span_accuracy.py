"""How well `tokenize` found the slots of a corpus from voice_texts.py, by espeak-ng's times."""

import argparse
import ctypes
import ctypes.util
import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from voice_texts import Speech

from gmagen import audio
from gmagen.files import read_jsonl
from gmagen.records import Label, Span

# From espeak-ng's speak_lib.h.
WORD_EVENT, SYNCHRONOUS, BY_CHARACTER, UTF8, SPEED, PITCH = 1, 2, 1, 1, 1, 3
MISSED_BELOW = 0.3
LEAST_TAKES = (1, 2, 5)  # of a value, in each row of the results


class Event(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("kind", "id", "place", "length", "ms", "sample")),
        ("user", ctypes.c_void_p),
        ("detail", ctypes.c_char * 8),
    )


def word_starts(espeak: Any, speech: Speech) -> dict[int, float]:
    """Seconds, by each word's place in the text."""
    starts: dict[int, float] = {}

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(Event))
    def note(_samples: int, _count: int, events: Any) -> int:
        for event in events:
            if not event.kind:
                break
            if (
                event.kind == WORD_EVENT
                and event.length
                and event.place > max(starts, default=-1) + 1
            ):
                starts[event.place - 1] = event.ms / 1000
        return 0

    espeak.espeak_SetSynthCallback(note)
    espeak.espeak_SetVoiceByName(speech.voice.encode())
    espeak.espeak_SetParameter(SPEED, speech.speed, 0)
    espeak.espeak_SetParameter(PITCH, speech.pitch, 0)
    espeak.espeak_Synth(speech.text.encode(), 0, 0, BY_CHARACTER, 0, UTF8, None, None)
    return starts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("run", type=Path, help="tokenized from that corpus")
    args = parser.parse_args()
    espeak = ctypes.CDLL(ctypes.util.find_library("espeak-ng"))
    espeak.espeak_Initialize(SYNCHRONOUS, 0, None, 0)
    said = {row.pop("id"): Speech(**row) for row in read_jsonl(args.corpus / "said.jsonl")}
    rows = [row for row in read_jsonl(args.run / "tokens/clips.jsonl") if row["split"] == "train"]
    takes = Counter(slot.value for row in rows for slot in Label.from_json(row).slots)
    overlaps = defaultdict(list)
    for row in (row for row in rows if row["slots"] and row["spans"]):
        text, starts = said[row["id"]].text.lower(), word_starts(espeak, said[row["id"]])
        trimmed_s = audio.speech_span(audio.read(Path(row["audio"]))).start / audio.RATE_HZ
        places, end_s = [*starts, len(text) + 1], row["seconds"] - audio.TRIM_MARGIN_S
        times_s = [*(start_s - trimmed_s for start_s in starts.values()), end_s]
        for number, slot in enumerate(Label.from_json(row).slots):
            spans = [span for span in (Span(*span) for span in row["spans"]) if span.slot == number]
            found = np.array([spans[0].start_s, spans[-1].end_s])
            # SLURP's values have a space before "'s", which its sentences lack.
            mentions = re.finditer(rf"\b{' ?'.join(map(re.escape, slot.words))}\b", text)
            if truths := [np.interp([m.start(), m.end() + 1], places, times_s) for m in mentions]:
                group = max(least for least in LEAST_TAKES if least <= takes[slot.value])
                overlaps[group].append(max(overlap(found, truth) for truth in truths))
    for group, values in sorted(overlaps.items()):
        missed = np.mean(np.less(values, MISSED_BELOW))
        figures = {"overlap": round(np.mean(values), 3), "missed": round(missed, 3)}
        print(json.dumps({"least_takes": group, "slots": len(values), **figures}))


def overlap(one: np.ndarray, other: np.ndarray) -> float:
    """The intersection of two spans over their union."""
    (first, late), (early, last) = np.sort([one, other], axis=0).T
    return max(early - late, 0) / (last - first)


if __name__ == "__main__":
    main()
