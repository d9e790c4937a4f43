"""`gmagen train-l2t`."""

import random
import time
from pathlib import Path

import torch
from torch import Tensor

from gmagen import ui
from gmagen.config import L2TSettings
from gmagen.files import derive_seed, digest
from gmagen.hardware import choose_device, memory_advice
from gmagen.models.l2t import SPEC_FILE, L2TSpec, LabelToToken, with_stop_tokens
from gmagen.models.prompts import fill, load_templates
from gmagen.models.script import Script, Splicer, parts_of, plain_script, script_of
from gmagen.models.training import fit, mean_loss, steps_for
from gmagen.records import Clip
from gmagen.stages.corpus import load_corpus
from gmagen.stages.lineage import Lineage
from gmagen.store import L2T, Run
from gmagen.tokens.streams import reduce_repeats

_SPLICED_SHARE = 0.5
_STEPS_BY_ROOT, _LEAST_STEPS = 20, 160
_DEV_CLIPS = 64
_SHAPE = {
    "base": "l2t.model",
    "layers": "l2t.layers",
    "lora_rank": "l2t.lora_rank",
    "spans": "l2t.spans",
}
MEMORY_ADVICE = (
    "Lower l2t.batch_size and raise l2t.accumulation, or set l2t.checkpointing: true or "
    "l2t.precision: 4bit."
)


def new_l2t(
    settings: L2TSettings, scripts: list[Script], semantic_vectors: Tensor, device: torch.device
) -> LabelToToken:
    """It will write nothing longer than is in `scripts`."""
    spec = L2TSpec(
        settings.model,
        settings.layers,
        settings.lora_rank,
        load_templates(settings.prompts),
        *_limits(scripts),
        settings.spans,
        settings.precision,
    )
    return LabelToToken(spec, with_stop_tokens(semantic_vectors), device, settings.checkpointing)


@memory_advice(MEMORY_ADVICE)
def train_l2t(run: Run, start: Path | None = None, anew: bool = False) -> None:
    settings = run.settings.l2t
    templates = load_templates(settings.prompts)
    corpus = load_corpus(run)
    lineage = Lineage(run, L2T, corpus, start)
    # The copying token-to-audio LM takes pieces, so even a plain LM must then mark their ends.
    in_pieces = settings.spans or run.settings.t2a.kind == "copy"
    inputs = {"prompts": digest(templates), "pieces": in_pieces}
    if lineage.is_up_to_date(anew, **inputs):
        ui.note("The label-to-token LM is up to date.")
        return
    started, seed = time.monotonic(), derive_seed(run.settings.seed, "l2t")
    torch.manual_seed(seed)
    rng, reduced = random.Random(seed), run.settings.strategies.reduced

    def script(clip: Clip) -> Script:
        if not in_pieces:
            tokens = reduce_repeats(clip.semantic) if reduced else clip.semantic
            return plain_script(clip.spoken_label, [tokens.tolist()])
        marked = script_of(clip, corpus.semantic_rate_hz, reduced)
        return marked if settings.spans else plain_script(marked.label, marked.flat())

    train = [script(clip) for clip in corpus.material]
    dev = [script(clip) for clip in corpus.aligned_dev(_DEV_CLIPS)] or train[:1]
    model = new_l2t(settings, train, corpus.semantic_vectors, choose_device(run.settings.device))
    lineage.require_shape(SPEC_FILE, model.spec, _SHAPE)
    if lineage.origin:
        model.load_weights(lineage.origin)
    run.begin(L2T, **inputs, **lineage.inputs)
    steps = settings.steps
    if steps is None:
        step_clips = settings.batch_size * settings.accumulation
        steps = steps_for(len(train), step_clips, epochs=16, least=_LEAST_STEPS, most=20_000)
        if settings.spans and run.settings.t2a.kind == "copy":
            # Rare words and wordings are quoted, so more clips add little to learn.
            steps = min(steps, max(round(_STEPS_BY_ROOT * len(train) ** 0.5), _LEAST_STEPS))
    disk_bytes = sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
    ui.announce(f"Training the label-to-token LM for {steps} steps", disk_bytes)
    splicer = Splicer(train, rng)
    dev_examples = [(fill(rng.choice(templates), script.label), script) for script in dev]

    def batch_loss(_: int) -> Tensor:
        scripts = [
            splicer.other_values(s) if settings.spans and rng.random() < _SPLICED_SHARE else s
            for s in rng.choices(train, k=settings.batch_size)
        ]
        return model.loss([(fill(rng.choice(templates), s.label), s) for s in scripts])

    best = fit(
        "Label-to-token LM",
        model,
        batch_loss,
        lambda: mean_loss(model.loss, dev_examples, settings.batch_size),
        steps,
        settings.learning_rate,
        accumulation=settings.accumulation,
        rng=rng,
        folder=run.path(L2T),
    )
    model.save(run.path(L2T))
    elapsed_s = time.monotonic() - started
    lineage.finish(**best, elapsed_s=elapsed_s)
    ui.training_summary("Trained the label-to-token LM", best, elapsed_s)


def _limits(scripts: list[Script]) -> tuple[int, int, int]:
    """The longest word, the longest carrier piece, and the most pieces in a carrier."""
    parts = [pair for s in scripts for pair in zip(parts_of(s.label), s.pieces, strict=True)]
    words = [pieces[0] for part, pieces in parts if part.word and pieces]
    carriers = [pieces for part, pieces in parts if not part.word]
    return (
        max(map(len, words), default=1),
        max((len(piece) for pieces in carriers for piece in pieces), default=1),
        max(map(len, carriers)),
    )
