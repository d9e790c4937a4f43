"""The baseline with no LM: cut slots out of real waveforms and paste them into other clips.

It uses the spans that `gmagen tokenize` found, and takes each slot from the nearest voice.
"""

import argparse
import itertools
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import VOICE_SCALE, write_corpus

from gmagen import audio
from gmagen.opening import open_run
from gmagen.records import CARRIER, Clip, Label, Slot
from gmagen.speech import voice
from gmagen.stages.corpus import load_corpus

FADE = np.linspace(0, 1, 80, dtype=np.float32)


def cut(clip: Clip, samples: np.ndarray) -> list[tuple[Slot | None, np.ndarray]]:
    pieces = []
    for index, group in itertools.groupby(clip.spans, lambda span: span.slot):
        spans = list(group)
        start, end = (int(s * audio.RATE_HZ) for s in (spans[0].start_s, spans[-1].end_s))
        piece = samples[start:end].copy()
        piece[: len(FADE)] *= FADE
        piece[-len(FADE) :] *= FADE[::-1]
        pieces.append((None if index == CARRIER else clip.label.slots[index], piece))
    return pieces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a tokenized run folder")
    parser.add_argument("out", type=Path)
    parser.add_argument("--n", type=int, default=768)
    args = parser.parse_args()
    with open_run(None, {"run": args.run}) as run:
        clips = [clip for clip in load_corpus(run).train if clip.spans]
    waves = [audio.read_speech(clip.utterance.audio) for clip in clips]
    voices = [voice.measure(wave) / VOICE_SCALE for wave in waves]
    layouts = [cut(clip, wave) for clip, wave in zip(clips, waves, strict=True)]
    takes: dict[str, dict[Slot, list[tuple[int, np.ndarray]]]] = defaultdict(dict)
    for number, layout in enumerate(layouts):
        for slot, piece in layout:
            if slot:
                takes[slot.type].setdefault(slot, []).append((number, piece))

    rng, made = random.Random(0), []
    for host in rng.choices(range(len(clips)), k=args.n):
        distance = np.linalg.norm(np.stack(voices) - voices[host], axis=1)
        slots, pieces = [], []
        for old, piece in layouts[host]:
            if old:
                options = takes[old.type]
                weights = [len(found) ** 0.5 for found in options.values()]
                slots += rng.choices(list(options), weights)
                piece = min((distance[n], n, p) for n, p in dict(options[slots[-1]]).items())[2]
            pieces.append(piece)
        made.append((Label(clips[host].label.intent, tuple(slots)), np.concatenate(pieces)))
    write_corpus(args.out, made)


if __name__ == "__main__":
    main()
