"""The TTS peer: Piper reads sentences from a grammar written for the corpus."""

import argparse
import itertools
import random
import sys
from pathlib import Path
from typing import Any

from common import write_corpus

from gmagen.config import read_yaml
from gmagen.corpora.manifest import read_manifest
from gmagen.models.labels import sample_labels
from gmagen.records import Label

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from make_corpus import VOICES, load_voice, speak


def sentence(label: Label, grammar: dict[str, Any], rng: random.Random) -> str:
    slots = rng.sample(label.slots, len(label.slots))
    before, head, after = (
        [slot.value for slot in slots if slot.type in kinds]
        for kinds in (grammar["before"], [grammar["head"]], grammar["after"])
    )
    thing = " ".join(before + head)
    article = "an" if thing[0] in "aeiou" else "a"
    extras = f" with {' and '.join(after)}" if after else ""
    return f"{rng.choice(grammar['openers'])} {article} {thing}{extras}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="the manifest whose slot values are used")
    parser.add_argument("out", type=Path)
    parser.add_argument("--n", type=int, default=768)
    parser.add_argument(
        "--grammar", type=Path, default=Path(__file__).parent / "coffee_grammar.yaml"
    )
    args = parser.parse_args()
    rng, grammar = random.Random(0), read_yaml(args.grammar)
    voices = [load_voice(name) for name in VOICES]
    # gmagen's own sampler, so that the peer covers rare values just as well.
    labels = sample_labels([u.label for u in read_manifest(args.train, [])], 0)
    clips = [
        (label, speak(rng.choice(voices), sentence(label, grammar, rng), rng))
        for label in itertools.islice(labels, args.n)
    ]
    write_corpus(args.out, clips)


if __name__ == "__main__":
    main()
