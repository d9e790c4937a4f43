"""Machine-voiced corpora from the texts of SLURP and MINDS-14, with espeak-ng.

They try many intents, open slot values and other languages. No voice is in two splits. Never
compare their scores with published ones.
"""

import argparse
import csv
import io
import random
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import soundfile
import soxr
from common import write_manifest

from gmagen import audio, ui
from gmagen.corpora.readers import slurp
from gmagen.files import read_jsonl, read_text, write_jsonl
from gmagen.records import Label, Utterance

VARIANTS = {
    "train": ["m1", "m2", "m3", "f1", "f2", "klatt", "Andy", "linda", "paul", "steph"],
    "dev": ["m4", "f3", "klatt2", "belinda"],
    "test": ["m5", "m6", "m7", "f4", "f5", "klatt3", "Annie", "max"],
}
LANGUAGES = {"en-US": "en-us", "fr-FR": "fr-fr", "zh-CN": "cmn-latn-pinyin"}

Splits = dict[str, list[tuple[str, Label]]]


def slurp_texts(folder: Path, rng: random.Random) -> Splits:
    """SLURP's devel sentences to learn from, a tenth of them held out, and its test sentences."""
    devel, test = (
        [(row["sentence"], slurp.label_of(row)) for row in read_jsonl(folder / f"{name}.jsonl")]
        for name in ("devel", "test")
    )
    rng.shuffle(devel)
    return {"train": devel[len(devel) // 10 :], "dev": devel[: len(devel) // 10], "test": test}


def minds14_texts(table: Path, language: str, rng: random.Random) -> Splits:
    """Each intent split 30/20/50."""
    by_intent: dict[str, set[str]] = defaultdict(set)
    for row in csv.DictReader(io.StringIO(read_text(table))):
        if row["lang"] == language and row["text"].strip():
            by_intent[row["intent"]].add(row["text"])
    splits: Splits = {name: [] for name in VARIANTS}
    for intent, texts in by_intent.items():
        for at, text in enumerate(rng.sample(sorted(texts), len(texts))):
            share = at / len(texts)
            name = "train" if share < 0.3 else "dev" if share < 0.5 else "test"
            splits[name].append((text, Label(intent)))
    return splits


class Speech(NamedTuple):
    text: str
    voice: str
    speed: int
    pitch: int


def speak(speech: Speech, path: Path, rate_hz: int) -> None:
    manner = ["-v", speech.voice, "-s", str(speech.speed), "-p", str(speech.pitch)]
    command, text = ["espeak-ng", *manner, "--stdin", "--stdout"], speech.text.encode()
    wav = subprocess.run(command, input=text, stdout=subprocess.PIPE, check=True).stdout
    samples, own_hz = soundfile.read(io.BytesIO(wav), dtype="float32")
    soundfile.write(path, 0.8 * soxr.resample(samples, own_hz, rate_hz), rate_hz)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "texts", type=Path, help="SLURP's annotation folder, or a CSV with lang, intent and text"
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--language", choices=LANGUAGES, default="en-US")
    parser.add_argument("--rate", type=int, default=audio.RATE_HZ, help="8000 for telephone band")
    args = parser.parse_args()
    rng = random.Random(0)
    if args.texts.is_dir():
        splits = slurp_texts(args.texts, rng)
    else:
        splits = minds14_texts(args.texts, args.language, rng)
    (args.out / "audio").mkdir(parents=True)
    said = []
    for name, sentences in splits.items():
        clips = []
        for number, (text, label) in enumerate(ui.track(sentences, f"Voicing {name}")):
            variant, path = rng.choice(VARIANTS[name]), args.out / f"audio/{name}-{number:05d}.flac"
            voice = f"{LANGUAGES[args.language]}+{variant}"
            speech = Speech(text, voice, rng.randint(150, 200), rng.randint(35, 65))
            speak(speech, path, args.rate)
            said.append({"id": path.stem, **speech._asdict()})
            clips.append(Utterance(path.stem, path, label, variant))
        write_manifest(args.out / f"{name}.jsonl", clips)
    write_jsonl(args.out / "said.jsonl", said)  # for span_accuracy.py


if __name__ == "__main__":
    main()
