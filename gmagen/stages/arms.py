"""The arms of an evaluation: which clips each one adds to the real ones."""

import re
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gmagen import audio
from gmagen.config import CorpusSettings
from gmagen.corpora.checks import Checked, check_manifest, check_recordings
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, digest, file_digest, read_jsonl, stream_jsonl
from gmagen.records import Clip, Label, Utterance
from gmagen.speech.effects import Effects, add_noise
from gmagen.stages.corpus import Corpus
from gmagen.stages.filter import filter_clips
from gmagen.stages.synthesize import Synthesizer
from gmagen.stages.train_l2t import train_l2t
from gmagen.stages.train_t2a import train_t2a
from gmagen.store import FILTERED, L2T, LISTENER, SYNTHETIC, Run

_BUILT_IN = re.compile(r"real|classical|gmagen|without_.*", re.IGNORECASE)


Prepare = Callable[[np.ndarray], np.ndarray]  # from a recording to what a model is given


@dataclass(frozen=True)
class Item:
    key: str  # stands for its audio in caches
    label: Label
    samples: Callable[[Prepare], np.ndarray]


@dataclass(frozen=True)
class Arm:
    added: list[Item]
    two_stage: bool = True
    unlabelled: tuple[Item, ...] = ()  # for a learner that trains on its teacher's labels


def _read(path: Path, prepare: Prepare) -> np.ndarray:
    return prepare(audio.read(path))


def item_of(clip: Checked | Clip) -> Item:
    utterance = clip.utterance
    label = clip.spoken_label if isinstance(clip, Clip) and clip.spans else utterance.label
    return Item(clip.audio_digest, label, partial(_read, utterance.audio))


def in_noise(item: Item, snr_db: float) -> Item:
    """A clip gets the same noise at every level, and for every model."""

    def noisy(prepare: Prepare) -> np.ndarray:
        rng = np.random.default_rng(derive_seed(0, "test noise", item.key))
        return prepare(add_noise(item.samples(np.asarray), snr_db, rng))

    return Item(digest([item.key, snr_db]), item.label, noisy)


def check_unlabelled(folder: Path, problems: list[str], skip_bad: bool) -> list[Checked]:
    return [
        Checked(Utterance(path.stem, path, Label(""), place=str(path)), 0.0, audio_digest)
        for path, audio_digest in check_recordings(folder, problems, skip_bad).items()
    ]


def check_comparisons(
    named: list[str], problems: list[str], reading: CorpusSettings
) -> dict[str, list[Checked]]:
    arms: dict[str, list[Checked]] = {}
    for text in named:
        name, _, path = text.partition("=")
        if not path or not re.fullmatch(r"\w[\w+-]{0,63}", name):
            raise GmagenError(
                f"--compare takes NAME=MANIFEST, with letters, digits, _ + - in NAME, not {text!r}."
            )
        if _BUILT_IN.fullmatch(name) or name.lower() in map(str.lower, arms):
            raise GmagenError(f"There is already an arm named {name!r}. Choose another name.")
        arms[name] = check_manifest(Path(path).expanduser(), problems, reading, "extra")
    return arms


def classical_arm(corpus: Corpus, count: int, seed: int, effects: Effects) -> Arm:
    """As many perturbed copies as gmagen made clips, and at least one of each real clip."""

    def perturbed(original: Item, copy_seed: int, prepare: Prepare) -> np.ndarray:
        return effects.classical(original.samples(prepare), np.random.default_rng(copy_seed))

    copies = []
    for index in range(max(count, len(corpus.train))):
        original = item_of(corpus.train[index % len(corpus.train)])
        copy_seed = derive_seed(seed, "classical", index)
        key = digest([original.key, copy_seed, astuple(effects)])
        copies.append(Item(key, original.label, partial(perturbed, original, copy_seed)))
    return Arm(copies)


def gmagen_arm(run: Run, corpus: Corpus, only_kept: bool = True) -> Arm:
    """Rejected clips may not say their labels, but they do say something."""
    kept = {row["id"] for row in stream_jsonl(run.path(FILTERED) / "manifest.jsonl")}
    items, rejected = [item_of(clip) for clip in corpus.extra], []
    for row in stream_jsonl(run.path(SYNTHETIC) / "manifest.jsonl"):
        path = run.path(SYNTHETIC) / row["audio"]
        if row["id"] in kept or not only_kept:
            items.append(
                Item(digest(path.read_bytes()), Label.from_json(row), partial(_read, path))
            )
        elif (wav_digest := file_digest(path)) == row["wav_digest"]:
            rejected.append(Item(wav_digest, Label(""), partial(_read, path)))
    return Arm(items, run.settings.strategies.two_stage, tuple(rejected))


def ablation_arms(run: Run, corpus: Corpus, whole: Arm, folder: Path) -> dict[str, Arm]:
    """The `whole` gmagen arm with each published strategy switched off, on the same labels."""
    arms = {}
    labels = [Label.from_json(row) for row in read_jsonl(run.path(SYNTHETIC) / "manifest.jsonl")]
    for strategy in ("reduced", "vary_source"):
        # The listener's own seed, so that the shared listener is not trained again.
        changes = {f"strategies.{strategy}": False, "seed": run.made_from(LISTENER)["seed"]}
        variant = run.variant(folder / f"without_{strategy}", changes)
        if variant.owns(L2T):
            train_l2t(variant)
            train_t2a(variant)
        if variant.owns(SYNTHETIC):
            Synthesizer(variant, corpus, digest([str(label) for label in labels])).make(labels)
            filter_clips(variant)
        arms[f"without_{strategy}"] = gmagen_arm(variant, corpus)
    arms["without_filtration"] = gmagen_arm(run, corpus, only_kept=False)
    arms["without_two_stage"] = replace(whole, two_stage=False)
    return arms
