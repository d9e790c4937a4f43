"""Each model stage beside the same model through stock transformers calls, on one thread."""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from common import machine
from torch import Tensor

from gmagen import audio
from gmagen.hardware import choose_device, fast_dtype
from gmagen.models import decoding, generation
from gmagen.models.l2t import LabelToToken
from gmagen.opening import open_run
from gmagen.stages.corpus import load_corpus, samples_of
from gmagen.stages.plan import label_stream
from gmagen.store import L2T, Run
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder

CLIPS, LABELS = 12, 128
CPU = choose_device("cpu")


def seconds(work: Callable[[Any], object], inputs: list[Any]) -> float:
    work(inputs[0])
    started = time.perf_counter()
    for item in inputs[1:]:
        work(item)
    return time.perf_counter() - started


def generation_s(run: Run, labels: list[Any]) -> float:
    writer = generation.ScriptWriter(LabelToToken.load(run.path(L2T), CPU), 0.7)
    return seconds(lambda some: writer.write(some, [*range(len(some))]), [labels[:2], labels])


def stock_generation_s(run: Run, labels: list[Any]) -> float:
    """The same sampling loop, as `generate` runs it: fp32, a growing cache, and no row dropped."""
    with (
        patch.object(generation, "speed_up", lambda llama, _: llama.float()),
        patch.object(decoding, "_RoomyLayer", transformers.DynamicLayer),
        patch.object(decoding, "_FINISHED_SHARE", 1.0),
    ):
        return generation_s(run, labels)


@torch.no_grad()
def compare(run: Run) -> dict[str, tuple[float, float]]:
    corpus, settings = load_corpus(run), run.settings.tokenizer
    clips = corpus.dev[:CLIPS]
    samples, codes = [samples_of(clip) for clip in clips], [clip.acoustic for clip in clips]
    labels = list(itertools.islice(label_stream(corpus, 0), LABELS))
    mimi = transformers.MimiModel.from_pretrained(settings.codec)
    codec, rate_hz = load_tokenizer(settings.codec, CPU), mimi.config.sampling_rate
    layers = {"num_hidden_layers": settings.encoder_layer}
    encoder = transformers.AutoModel.from_pretrained(settings.encoder, **layers)
    name, _, layer = run.settings.filter.members[0].rpartition("@")
    whisper = transformers.WhisperModel.from_pretrained(name, encoder_layers=int(layer)).encoder
    mel = transformers.AutoFeatureExtractor.from_pretrained(name)

    def wave(clip: Any) -> Tensor:
        return torch.from_numpy(audio.resample(clip, audio.RATE_HZ, rate_hz))[None, None]

    def mel_of(clip: Any) -> Tensor:
        return mel(clip, sampling_rate=audio.RATE_HZ, return_tensors="pt").input_features

    return {
        "generation": (stock_generation_s(run, labels), generation_s(run, labels)),
        "codec decoding": (
            seconds(lambda clip: mimi.decode(clip.T[None].long()), codes),
            seconds(codec.decode, codes),
        ),
        "codec encoding": (
            seconds(lambda clip: mimi.encode(wave(clip)), samples),
            seconds(codec.encode, samples),
        ),
        "speech encoder": (
            seconds(lambda clip: encoder(torch.from_numpy(clip)[None]), samples),
            seconds(SpeechEncoder(settings.encoder, settings.encoder_layer, CPU).features, samples),
        ),
        "filter's encoder": (
            seconds(lambda clip: whisper(mel_of(clip)), samples),
            seconds(SpeechEncoder(name, int(layer), CPU).features, samples),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run with default models, trained")
    torch.set_num_threads(1)
    with open_run(None, {"run": parser.parse_args().run}) as run:
        ratios = {name: round(stock / own, 1) for name, (stock, own) in compare(run).items()}
    print(json.dumps({"machine": machine(), "dtype": str(fast_dtype(CPU)), **ratios}, indent=1))


if __name__ == "__main__":
    main()
