"""Split a corpus without speaker ids by voice cluster, so that test voices are new.

The clusters are model-labelled: k-means on each clip's pitch and long-term spectrum. One speaker
may still fall in two of them.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import VOICE_SCALE, write_manifest
from scipy.cluster.vq import kmeans2

from gmagen import audio
from gmagen.corpora.manifest import read_manifest
from gmagen.records import Utterance
from gmagen.speech import voice

SPLITS = ("train", "dev", "test")
CLUSTERS = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train, dev and test manifests")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    old = {split: read_manifest(args.corpus / f"{split}.jsonl", []) for split in SPLITS}
    clips = [clip for split in old.values() for clip in split]
    voices = np.stack([voice.measure(audio.read_speech(clip.audio)) for clip in clips])
    _, clusters = kmeans2(voices / VOICE_SCALE, CLUSTERS, iter=30, minit="++", seed=0)
    new: dict[str, list[Utterance]] = {split: [] for split in SPLITS}
    for cluster in range(CLUSTERS):
        emptiest = min(SPLITS, key=lambda split: len(new[split]) / len(old[split]))
        new[emptiest] += [
            replace(clip, speaker=f"cluster-{cluster}")
            for clip, member in zip(clips, clusters == cluster, strict=True)
            if member
        ]
    for split, rows in new.items():
        write_manifest(args.out / f"{split}.jsonl", rows)
        print(split, len(rows))


if __name__ == "__main__":
    main()
