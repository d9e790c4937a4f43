"""Train the token-to-audio LM that copies real frames."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gmagen import audio, ui
from gmagen.hardware import choose_device
from gmagen.models.memory import Recording, build_memory, meanings_of, worth_remembering
from gmagen.models.script import Splicer, script_of
from gmagen.models.t2a import TokenToAudio
from gmagen.models.t2a_loss import meaning_loss, take_loss
from gmagen.models.training import fit
from gmagen.records import Clip
from gmagen.spans.basis import centred
from gmagen.stages.corpus import Corpus, at_most
from gmagen.stages.lineage import Lineage
from gmagen.store import T2A, Run
from gmagen.tokens.codec import load_tokenizer

_LEARNING_RATE = 5e-3
_STEPS_BY_ROOT, _LEAST_STEPS = 50, 400  # Rare words are quoted, so more clips add little to learn.
_DEV_CLIPS = 48
_LATENT_DIMENSIONS = 32
_BYTES_PER_SECOND = 40_000


def train_copier(run: Run, corpus: Corpus, lineage: Lineage, seed: int) -> dict[str, Any]:
    settings, rng = run.settings.t2a, random.Random(seed)
    size = settings.batch_size
    clips = worth_remembering(corpus.material, rng)
    meanings = sorted({name for clip in clips for name in meanings_of(clip)})
    dev = [clip for clip in corpus.aligned_dev(_DEV_CLIPS) if {*meanings_of(clip)} <= {*meanings}]
    steps = settings.steps
    if steps is None:
        steps = max(round(_STEPS_BY_ROOT * len(clips) ** 0.5), _LEAST_STEPS)
    disk_bytes = sum(clip.seconds for clip in clips) * _BYTES_PER_SECOND
    ui.announce(f"Training the token-to-audio LM for {steps} steps", disk_bytes)
    recordings = _record(run, corpus, clips, dev)

    # The model is small enough that the CPU is the fastest place for it.
    memory = build_memory(recordings[: len(clips)], meanings)
    with_dev = build_memory(recordings, meanings)
    codebook = corpus.semantic_vectors
    model = TokenToAudio((codebook - codebook.mean(0)) / codebook.std(), memory)
    if lineage.origin:
        model.continue_from(lineage.origin, meanings)
    run.begin(T2A, **lineage.inputs)
    takes = memory.takes(settings.doubtful_share)
    scripts = [recording.script for recording in recordings]
    splicer = Splicer(scripts[: len(clips)], rng)

    def batch_loss(_: int) -> Tensor:
        numbers = rng.choices(range(len(clips)), k=size)
        # Generated tokens come from no one speaker, so tokens must not give the voice away.
        examples = [(number, splicer.other_takes(scripts[number])) for number in numbers]
        spliced = [splicer.other_values(s) for s in rng.choices(scripts[: len(clips)], k=4 * size)]
        return meaning_loss(model, memory, spliced) + take_loss(
            model, memory, takes, examples, torch.default_generator
        )

    def dev_loss() -> float:
        examples = list(enumerate(scripts))[len(clips) :] or [(0, scripts[0])]
        loss = take_loss(model, with_dev, takes, examples, torch.Generator().manual_seed(seed))
        return float(loss + meaning_loss(model, memory, [script for _, script in examples]))

    rate = settings.learning_rate or _LEARNING_RATE
    best = fit(
        "Token-to-audio LM", model, batch_loss, dev_loss, steps, rate, rng=rng, folder=run.path(T2A)
    )
    memory.save(run.path(T2A))
    model.save(run.path(T2A))
    return best


def _record(run: Run, corpus: Corpus, clips: list[Clip], dev: list[Clip]) -> list[Recording]:
    tokenizer = load_tokenizer(run.settings.tokenizer.codec, choose_device(run.settings.device))
    sample = at_most(clips, 500)
    shrink = _principal_parts(torch.cat([tokenizer.acoustic_vectors(c.acoustic) for c in sample]))
    return [
        Recording(
            clip,
            script_of(clip, corpus.semantic_rate_hz, run.settings.strategies.reduced),
            tokenizer.decode(clip.acoustic)[: round(clip.seconds * audio.RATE_HZ)],
            shrink(tokenizer.acoustic_vectors(clip.acoustic)),
            centred(clip.features) @ corpus.basis,
        )
        for clip in ui.track(clips + dev, "Decoding the memory")
    ]


def _principal_parts(latents: Tensor) -> Callable[[Tensor], Tensor]:
    mean = latents.mean(0)
    variances, axes = torch.linalg.eigh(torch.cov(latents.T))
    # A mean over a clip varies about a third as much as a frame does.
    scale = variances[-_LATENT_DIMENSIONS:].mean().sqrt() / 3
    return lambda vectors: (vectors - mean) @ axes[:, -_LATENT_DIMENSIONS:] / scale
