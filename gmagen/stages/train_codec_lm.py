"""Train the plain token-to-audio LM."""

import random
from typing import Any

import torch
from torch import Tensor

from gmagen import ui
from gmagen.config import T2ASettings
from gmagen.hardware import choose_device, memory_advice
from gmagen.models.codec_lm import SPEC_FILE, CodecLM, CodecLMSpec, Prompt
from gmagen.models.training import fit, mean_loss, steps_for
from gmagen.records import Clip
from gmagen.stages.corpus import Corpus
from gmagen.stages.lineage import Lineage
from gmagen.store import T2A, Run
from gmagen.tokens.codec import Tokenizer, load_tokenizer
from gmagen.tokens.streams import reduce_repeats

_LEARNING_RATE = 5e-4
_DEV_CLIPS = 48
_SOURCE_S = 3.0
_SOURCE_CHOICES = 4
MEMORY_ADVICE = "Lower t2a.batch_size, t2a.layers or t2a.width."


def new_codec_lm(
    settings: T2ASettings, tokenizer: Tokenizer, units: int, lengths: list[tuple[int, int]]
) -> CodecLM:
    """`lengths` holds each training clip's count of semantic tokens, and of acoustic frames."""
    spec = CodecLMSpec(
        settings.layers,
        settings.width,
        units,
        tokenizer.codebooks,
        tokenizer.codebook_size,
        source_frames=round(_SOURCE_S * tokenizer.acoustic_rate_hz),
        max_frames=max(frames for _, frames in lengths),
        max_frames_per_token=max(frames / tokens for tokens, frames in lengths),
    )
    return CodecLM(spec)


@memory_advice(MEMORY_ADVICE)
def train_codec_lm(run: Run, corpus: Corpus, lineage: Lineage, seed: int) -> dict[str, Any]:
    settings, codec, rng = run.settings.t2a, run.settings.tokenizer, random.Random(seed)
    device = choose_device(run.settings.device)
    tokenizer = load_tokenizer(codec.codec, device, codec.codebooks)
    train = corpus.material
    clips = train + (corpus.aligned_dev(_DEV_CLIPS) or train[:1])
    reduced = run.settings.strategies.reduced
    semantic = [reduce_repeats(clip.semantic) if reduced else clip.semantic for clip in clips]
    lengths = [(len(semantic[number]), len(clip.acoustic)) for number, clip in enumerate(train)]
    model = new_codec_lm(settings, tokenizer, len(corpus.semantic_vectors), lengths).to(device)
    lineage.require_shape(SPEC_FILE, model.spec, {"layers": "t2a.layers", "width": "t2a.width"})
    if lineage.origin:
        model.load_weights(lineage.origin)
    sources = _similar_voices(clips, len(train), tokenizer)
    run.begin(T2A, **lineage.inputs)
    steps = settings.steps
    if steps is None:
        steps = steps_for(len(train), settings.batch_size, epochs=30, least=400, most=200_000)
    disk_bytes = sum(weight.nbytes for weight in model.parameters())
    ui.announce(f"Training the token-to-audio LM for {steps} steps", disk_bytes)

    def example(number: int) -> tuple[Prompt, Tensor]:
        source = train[rng.choice(sources[number])]
        return Prompt(semantic[number], source.acoustic), clips[number].acoustic

    dev = [example(number) for number in range(len(train), len(clips))]
    best = fit(
        "Token-to-audio LM",
        model,
        lambda _: model.loss(
            [example(rng.randrange(len(train))) for _ in range(settings.batch_size)]
        ),
        lambda: mean_loss(model.loss, dev, settings.batch_size),
        steps,
        settings.learning_rate or _LEARNING_RATE,
        rng=rng,
        folder=run.path(T2A),
    )
    model.save(run.path(T2A))
    return best


def _similar_voices(clips: list[Clip], taught: int, tokenizer: Tokenizer) -> list[list[int]]:
    """For each clip, the nearest of the first `taught`, its own speaker's before any other's.

    Never the clip itself, or the model would learn to repeat its source's words.
    """
    timbres = torch.stack([tokenizer.acoustic_vectors(clip.acoustic).mean(0) for clip in clips])
    numbers = {clip.utterance.speaker: number for number, clip in enumerate(clips)}
    speakers = torch.tensor([numbers[clip.utterance.speaker] for clip in clips])
    similar = []
    for rows in torch.arange(len(clips)).split(1024):
        distances = torch.cdist(timbres[rows], timbres[:taught])
        distances += distances.max() * (speakers[rows, None] != speakers[:taught])
        distances[rows[:, None] == torch.arange(taught)] = torch.inf
        count = max(min(_SOURCE_CHOICES, taught - 1), 1)
        similar += distances.topk(count, largest=False).indices.tolist()
    return similar
