"""Train one of the filter's listeners, on the user's clips and on noisy copies of them."""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmagen import audio, ui
from gmagen.files import derive_seed, digest, read_json, write_json
from gmagen.hardware import choose_device
from gmagen.models.listener import Listener, dev_error
from gmagen.models.remix import Remixer
from gmagen.models.training import fit, steps_for
from gmagen.records import Clip
from gmagen.shards import SHARD_CLIPS
from gmagen.speech.effects import Effects, add_babble, add_noise
from gmagen.stages.corpus import Corpus, at_most, read_corpus, samples_of
from gmagen.store import CHECKPOINT, LISTENER, Run
from gmagen.tensors import read_tensors, write_tensors
from gmagen.tokens.views import full_name, load_view

_BATCH = 16
_LEARNING_RATE = 3e-3
_COPIED_S, _MOST_COPIES = 900, 3
_STEADY_SHARE, _BABBLE_SHARE, _SNR_RANGE_DB = 0.4, 0.4, (5.0, 25.0)
_TALKERS_RANGE = (2, 7)
_DEV_CLIPS, _DEV_SNR_DB = 256, 10.0
_RECORD, _DEV_FEATURES = "training.json", "dev/features.safetensors"

Hear = Callable[[list[np.ndarray]], Sequence[Tensor]]


def member_folder(name: str) -> str:
    return f"members/{digest(name)}"  # A name may be a path.


def training_record(folder: Path) -> dict[str, Any] | None:
    """It is written last, so a listener that has one is finished."""
    return read_json(folder / _RECORD) if (folder / _RECORD).exists() else None


def is_ready(folder: Path) -> bool:
    """Whether a member is trained, and has heard the dev clips that it will be weighed on."""
    return (folder / _RECORD).exists() and (folder / _DEV_FEATURES).exists()


def dev_features(folder: Path) -> list[Tensor]:
    """Of `dev_clips`, and then of the same in noise."""
    return _in_order(folder / _DEV_FEATURES)


def drop_dev_features(folder: Path) -> None:
    shutil.rmtree((folder / _DEV_FEATURES).parent, ignore_errors=True)


def steps_of(run: Run, corpus: Corpus) -> int:
    steps = run.settings.filter.steps
    if steps is None:
        return steps_for(len(corpus.material), _BATCH, epochs=30, least=600, most=40_000)
    return steps


def dev_clips(corpus: Corpus) -> list[Clip]:
    """Those that a listener could get right, as it writes only what it was taught."""
    material = corpus.material
    intents = {clip.label.intent for clip in material}
    types = {slot.type for clip in material for slot in clip.label.slots}
    known = [
        clip
        for clip in corpus.dev
        if clip.label.intent in intents
        and all(
            slot.type in types and {*slot.words} <= corpus.word_takes.keys()
            for slot in clip.label.slots
        )
    ]
    return at_most(known or corpus.dev, _DEV_CLIPS)


class MemberTrainer:
    """What each worker loads."""

    def __init__(self, run: Run) -> None:
        self._run, self._corpus = run, read_corpus(run)
        self._device = choose_device(run.settings.device)

    def __call__(self, name: str) -> None:
        view = load_view(full_name(name, self._run.settings), self._device)
        folder = self._run.path(LISTENER) / member_folder(name)
        # Good members hardly err on clean clips, so those alone say little about whom to trust.
        rng = np.random.default_rng(derive_seed(self._run.settings.seed, "noisy dev"))
        clean = [*map(samples_of, dev_clips(self._corpus))]
        noisy = [add_noise(samples, _DEV_SNR_DB, rng) for samples in clean]
        dev = _kept(folder / _DEV_FEATURES, [*map(view.skim, clean + noisy)])[: len(clean)]
        if not training_record(folder):
            self.train(name, folder, lambda clips: [*map(view.of, clips)], dev, view.rate_hz)

    def train(
        self,
        name: str,
        folder: Path,
        hear: Hear,
        dev: Sequence[Tensor],
        rate_hz: float,
        parts: int = 1,
    ) -> None:
        """`dev` is what `hear` makes of the dev clips."""
        corpus, seed = self._corpus, derive_seed(self._run.settings.seed, "listener", name)
        torch.manual_seed(seed)
        rng, labels = random.Random(seed), [clip.label for clip in dev_clips(corpus)]
        clips = self._heard(folder / "features", hear, seed)
        width, taught = dev[0].shape[1], [clip.label for clip in corpus.material]
        model = Listener.for_judging(taught, width, parts).to(self._device)
        remixer = Remixer(clips, rate_hz, model.word_numbers, rng)

        def batch_loss(_: int) -> Tensor:
            frames, said, words = zip(*(remixer.draw() for _ in range(_BATCH)), strict=True)
            return model.loss(frames, said, words)

        best = fit(
            f"Filter's {name}",
            model,
            batch_loss,
            lambda: dev_error(model, dev, labels),
            steps_of(self._run, corpus),
            _LEARNING_RATE,
            rng=rng,
            folder=folder,
        )
        model.save(folder)
        write_json(folder / _RECORD, best)
        (folder / CHECKPOINT).unlink(missing_ok=True)
        shutil.rmtree(folder / "features", ignore_errors=True)

    def _heard(self, scratch: Path, hear: Hear, seed: int) -> list[Clip]:
        """The clips and their copies, with this listener's features. Those stay on disk."""
        clips, rng = self._corpus.material, np.random.default_rng(seed)
        # A listener that knows only the real voices would reject the clips that add new ones.
        effects = Effects(1.0, new_voices=not self._corpus.has_slots)
        count = round(len(clips) * min(_COPIED_S / sum(c.seconds for c in clips), _MOST_COPIES))
        copied = [clips[at * len(clips) // count] for at in range(count)]
        work = [(clip, False) for clip in clips] + [(clip, True) for clip in copied]
        heard = []
        for first in ui.track(range(0, len(work), SHARD_CLIPS), "Listening to the training clips"):
            shard = work[first : first + SHARD_CLIPS]
            samples = [
                _degraded(clip, clips, effects, rng) if is_copy else samples_of(clip)
                for clip, is_copy in shard
            ]
            stored = _kept(scratch / f"{first}.safetensors", hear(samples))
            for at, (clip, _) in enumerate(shard):
                pace = len(samples[at]) / audio.RATE_HZ / clip.seconds
                spans = [
                    s._replace(start_s=s.start_s * pace, end_s=s.end_s * pace) for s in clip.spans
                ]
                heard.append(replace(clip, spans=spans, features=stored[at]))
        return heard


def _kept(path: Path, features: Sequence[Tensor]) -> list[Tensor]:
    """The same features, mapped from a file."""
    write_tensors(path, {str(at): frames for at, frames in enumerate(features)})
    return _in_order(path)


def _in_order(path: Path) -> list[Tensor]:
    stored = read_tensors(path)
    return [stored[str(at)] for at in range(len(stored))]


def _degraded(
    clip: Clip, others: list[Clip], effects: Effects, rng: np.random.Generator
) -> np.ndarray:
    """Members that know only quiet clips are sure of their mistakes in noise, and fuse badly."""
    samples = effects.apply(samples_of(clip), rng)
    luck, snr_db = rng.random(), rng.uniform(*_SNR_RANGE_DB)
    if luck < _STEADY_SHARE:
        samples = add_noise(samples, snr_db, rng)
    elif luck < _STEADY_SHARE + _BABBLE_SHARE:
        talkers = rng.choice(len(others), rng.integers(*_TALKERS_RANGE))
        samples = add_babble(samples, (samples_of(others[at]) for at in talkers), snr_db, rng)
    return samples * (audio.SPEECH_LEVEL / audio.speech_level(samples))
