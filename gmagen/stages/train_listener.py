"""The filter's judge. It learns from the user's clips alone, and is calibrated on dev."""

import random
import time

import numpy as np
import torch
from torch import Tensor

from gmagen import audio, ui
from gmagen.files import derive_seed
from gmagen.hardware import choose_device
from gmagen.models.listener import Listener, dev_error
from gmagen.models.remix import Remixer
from gmagen.models.training import fit, steps_for
from gmagen.records import Clip, Label
from gmagen.speech.effects import Effects
from gmagen.stages.corpus import Corpus, at_most
from gmagen.store import LISTENER, Run
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder

_BATCH = 16
_LEARNING_RATE = 3e-3
_REVOICED_S, _REVOICED_COPIES, _REVOICED_SHARE = 600, 2, 0.7
_DEV_CLIPS = 256
_MAX_THRESHOLD = 0.999  # or a tiny, easy dev set would have nearly every clip rejected


def ensure_listener(run: Run, corpus: Corpus) -> tuple[Listener, float]:
    """The run's judge, trained if need be, and the confidence that a clip must reach."""
    device = choose_device(run.settings.device)
    dev = at_most(corpus.dev, _DEV_CLIPS)
    features, labels = [clip.features for clip in dev], [clip.label for clip in dev]
    if not run.is_current(LISTENER):
        _train(run, corpus, features, labels, device)
    model = Listener.load(run.path(LISTENER)).to(device)
    heard = zip(model.predict(features), labels, model.confidences(features, labels), strict=True)
    right = [confidence for got, label, confidence in heard if got.sorted() == label.sorted()]
    threshold = np.quantile(right, run.settings.filter.dev_reject_share) if right else 0.0
    return model, min(float(threshold), _MAX_THRESHOLD)


def _train(
    run: Run, corpus: Corpus, features: list[Tensor], labels: list[Label], device: torch.device
) -> None:
    run.begin(LISTENER)
    started, seed = time.monotonic(), derive_seed(run.settings.seed, "listener")
    torch.manual_seed(seed)
    clips = corpus.material
    model = Listener.for_labels([clip.label for clip in clips], len(corpus.basis)).to(device)
    rng = random.Random(seed)
    remixer = Remixer(clips, corpus.encoder_rate_hz, rng)
    revoiced = [] if corpus.has_slots else _in_new_voices(run, clips, device, seed)
    # Where only some clips were revoiced, the rest must not be drowned out.
    revoiced_share = _REVOICED_SHARE * len(revoiced) / (_REVOICED_COPIES * len(clips))
    steps = run.settings.filter.steps
    if steps is None:
        steps = steps_for(len(clips), _BATCH, epochs=40, least=1000, most=40_000)

    def batch_loss(_: int) -> Tensor:
        batch = [
            rng.choice(revoiced) if rng.random() < revoiced_share else remixer.draw()
            for _ in range(_BATCH)
        ]
        return model.loss([frames for frames, _ in batch], [label for _, label in batch])

    best = fit(
        "Filter's listener",
        model,
        batch_loss,
        lambda: dev_error(model, features, labels),
        steps,
        _LEARNING_RATE,
        rng=rng,
        folder=run.path(LISTENER),
    )
    model.save(run.path(LISTENER))
    run.finish(LISTENER, **best, elapsed_s=time.monotonic() - started)


def _in_new_voices(
    run: Run, clips: list[Clip], device: torch.device, seed: int
) -> list[tuple[Tensor, Label]]:
    """A listener that knows only the real voices would reject the very clips that add new ones."""
    settings, rng = run.settings.tokenizer, np.random.default_rng(seed)
    tokenizer = load_tokenizer(settings.codec, device)
    encoder = SpeechEncoder(settings.encoder, settings.encoder_layer, device)
    limit = round(len(clips) * _REVOICED_S / sum(clip.seconds for clip in clips))
    examples = []
    for clip in ui.track(at_most(clips, limit), "New voices for the listener"):
        samples = tokenizer.decode(clip.acoustic)
        for _ in range(_REVOICED_COPIES):
            changed = Effects(1.0, new_voices=True).apply(samples, rng)
            examples.append((encoder.features(audio.speech_of(changed)), clip.label))
    return examples
