"""`gmagen train-l2t`."""

import random
import time

import torch

from gmagen import ui
from gmagen.files import derive_seed, digest
from gmagen.hardware import choose_device
from gmagen.models.l2t import L2TSpec, LabelToToken, with_stop_tokens
from gmagen.models.prompts import fill, load_templates
from gmagen.models.script import Script, Splicer, parts_of, script_of
from gmagen.models.training import fit, steps_for
from gmagen.stages.corpus import load_corpus
from gmagen.store import L2T, Run

_SPLICED_SHARE = 0.5
_DEV_CLIPS = 64
_DISK_BYTES = 15e6


def train_l2t(run: Run) -> None:
    settings = run.settings.l2t
    templates = load_templates(settings.prompts)
    corpus = load_corpus(run)
    if run.is_current(L2T, prompts=digest(templates)):
        ui.note("The label-to-token LM is up to date.")
        return
    started, seed = time.monotonic(), derive_seed(run.settings.seed, "l2t")
    torch.manual_seed(seed)
    rng, device = random.Random(seed), choose_device(run.settings.device)
    train, dev = (
        [
            script_of(clip, corpus.semantic_rate_hz, run.settings.strategies.reduced)
            for clip in clips
        ]
        for clips in (corpus.material, corpus.aligned_dev(_DEV_CLIPS) or corpus.material[:1])
    )
    spec = L2TSpec(settings.model, settings.layers, settings.lora_rank, templates, *_limits(train))
    model = LabelToToken(spec, with_stop_tokens(corpus.semantic_vectors)).to(device)
    run.begin(L2T, prompts=digest(templates))
    steps = settings.steps
    if steps is None:
        steps = steps_for(len(train), settings.batch_size, epochs=16, least=160, most=20_000)
    ui.announce(f"Training the label-to-token LM for {steps} steps", _DISK_BYTES)
    splicer = Splicer(train, rng)
    dev_examples = [(fill(rng.choice(templates), script.label), script) for script in dev]

    def batch_loss() -> torch.Tensor:
        scripts = [
            splicer.other_values(script) if rng.random() < _SPLICED_SHARE else script
            for script in rng.choices(train, k=settings.batch_size)
        ]
        return model.loss([(fill(rng.choice(templates), s.label), s) for s in scripts])

    def dev_loss() -> float:
        size = settings.batch_size
        batches = [dev_examples[first : first + size] for first in range(0, len(dev), size)]
        return sum(float(model.loss(batch)) * len(batch) for batch in batches) / len(dev)

    best = fit("Label-to-token LM", model, batch_loss, dev_loss, steps, settings.learning_rate)
    model.save(run.path(L2T))
    elapsed_s = time.monotonic() - started
    run.finish(L2T, **best, elapsed_s=elapsed_s)
    ui.training_summary("Trained the label-to-token LM", best, elapsed_s)


def _limits(scripts: list[Script]) -> tuple[int, int, int]:
    """The longest word, the longest carrier piece, and the most pieces in a carrier."""
    parts = [pair for s in scripts for pair in zip(parts_of(s.label), s.pieces, strict=True)]
    words = [pieces[0] for part, pieces in parts if part.word]
    carriers = [pieces for part, pieces in parts if not part.word]
    return (
        max(map(len, words), default=1),
        max((len(piece) for pieces in carriers for piece in pieces), default=1),
        max(map(len, carriers)),
    )
