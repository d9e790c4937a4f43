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
from torch.nn.utils.rnn import pad_sequence

from gmagen import audio
from gmagen.hardware import choose_device, fast_dtype
from gmagen.models import generation, render
from gmagen.models.l2t import LabelToToken
from gmagen.opening import open_run
from gmagen.stages import voicing
from gmagen.stages.corpus import Corpus, load_corpus, samples_of
from gmagen.stages.generator import Generator
from gmagen.stages.plan import label_stream
from gmagen.store import L2T, Run
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder

CLIPS, LABELS, MADE = 12, 128, 2000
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


class StockBatch:
    """As `generate` runs a batch: one padded prompt pass, a growing cache, and no row dropped."""

    def __init__(self, llama: Any, prompts: list[Tensor], drafts: list[Any]) -> None:
        self._llama, self._drafts, self._cache = llama, drafts, transformers.DynamicCache()
        self._mask = torch.ones(len(drafts), 0, dtype=torch.bool)
        present = [torch.ones(len(prompt), dtype=torch.bool) for prompt in prompts]
        self._feed(*(pad_sequence(x, True, padding_side="left") for x in (prompts, present)))
        self.drop_finished()

    def _feed(self, inputs: Tensor, present: Tensor) -> Tensor:
        self._mask = torch.cat([self._mask, present], 1)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :]
        options = {"attention_mask": self._mask, "position_ids": positions, "cache": self._cache}
        return self._llama(inputs_embeds=inputs.float(), **options).last_hidden_state

    def step(self, inputs: Tensor) -> Tensor:
        every = inputs.new_zeros(len(self._drafts), 1, inputs.shape[1])
        every[self._rows, 0] = inputs
        return self._feed(every, self._mask[:, -1:])[self._rows, 0]

    def drop_finished(self) -> None:
        self._rows = [row for row, draft in enumerate(self._drafts) if not draft.finished]
        self.active = [self._drafts[row] for row in self._rows]


def stock_generation_s(run: Run, labels: list[Any]) -> float:
    """The same sampling loop and head, in fp32."""
    with (
        patch.object(generation, "speed_up", lambda llama, _: llama.float()),
        patch.object(generation, "Batch", StockBatch),
    ):
        return generation_s(run, labels)


def decoding_s(run: Run, corpus: Corpus, labels: list[Any], mimi: Any) -> tuple[float, float]:
    """For MADE clips, scaled up from a few. gmagen's time includes decoding the real clips once."""
    with patch.object(voicing, "render_runs", wraps=render.render_runs) as spy:
        Generator(run, corpus).generate(labels[:CLIPS], [*range(CLIPS)])
    choices = [call.args for call in spy.call_args_list]
    codec = load_tokenizer(run.settings.tokenizer.codec, CPU)
    once_s = seconds(codec.decode, [clip.acoustic for clip in corpus.material[:CLIPS]])
    joining_s = seconds(lambda choice: render.render_runs(*choice), choices)
    with patch.object(codec, "decode", lambda codes: mimi.decode(codes.T[None].long())):
        stock_s = seconds(lambda choice: render.render_tokens(*choice[:2], codec), choices)
    own_s = once_s * len(corpus.material) + joining_s * MADE
    return stock_s * MADE / (CLIPS - 1), own_s / (CLIPS - 1)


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
        f"decoding {MADE} clips": decoding_s(run, corpus, labels, mimi),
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
