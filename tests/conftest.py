"""Tiny models of the true classes, and a corpus whose words are chords, so tests run offline."""

import json
import random
import shutil
import sys

import numpy as np
import pytest
import soundfile
import tokenizers
import torch
import transformers
import yaml
from hypothesis import settings

from gmagen.cli import main

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

RATE_HZ = 16_000
WORDS = ["paint", "stop", "red", "blue", "dark", "hall", "shed", "loft"]
VALUES = {"colour": ["red", "blue", "dark red", "dark blue"], "room": ["hall", "shed", "loft"]}


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMAGEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def say(words, rng):
    return say_timed(words, rng)[0]


def say_timed(words, rng):
    """With the second at which each word starts, and the last one ends."""
    pieces = [np.zeros(3000)]
    for word in words:
        time = np.arange(int(RATE_HZ * rng.uniform(0.2, 0.35))) / RATE_HZ
        pitch_hz = 200 * 1.4 ** WORDS.index(word) * rng.uniform(0.97, 1.03)
        chord = sum(
            rng.uniform(0.1, 1) * np.sin(2 * np.pi * n * pitch_hz * time) for n in (1, 2, 3)
        )
        pieces.append(0.1 * chord * np.hanning(len(time)) ** 0.3)
    samples = np.concatenate([*pieces, np.zeros(3000)])
    noise = np.random.default_rng(rng.randrange(10**9)).normal(0, 1e-4, len(samples))
    return samples + noise, np.cumsum([len(piece) for piece in pieces]) / RATE_HZ


@pytest.fixture(scope="session")
def word_times():
    """By clip id. `corpus` fills it."""
    return {}


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, word_times):
    folder, rng = tmp_path_factory.mktemp("corpus"), random.Random(0)
    for split, count in {"train": 30, "dev": 6, "test": 8, "extra": 4}.items():
        rows = []
        for number in range(count):
            kinds = rng.choice([["colour", "room"], ["room", "colour"], ["room", "room"], []])
            slots = [{"type": kind, "value": rng.choice(VALUES[kind])} for kind in kinds]
            intent = "paint" if slots else "stop"
            words = [intent, *(word for slot in slots for word in slot["value"].split())]
            name = f"{split}{number}"
            samples, word_times[name] = say_timed(words, rng)
            soundfile.write(folder / f"{name}.flac", samples, RATE_HZ)
            row = {"id": name, "audio": f"{name}.flac", "intent": intent, "slots": slots}
            rows.append(json.dumps(row | {"speaker": f"s{number % 2}"}) + "\n")
        (folder / f"{split}.jsonl").write_text("".join(rows))
    return folder


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    mimi = transformers.MimiModel(
        transformers.MimiConfig(
            **small,
            num_hidden_layers=1,
            num_key_value_heads=2,
            num_filters=2,
            upsample_groups=32,
            codebook_size=32,
            codebook_dim=32,
            vector_quantization_hidden_dimension=16 * 2,
            num_quantizers=3,
        )
    )
    for name, buffer in mimi.named_buffers():
        if name.endswith("embed_sum"):  # all zero at first, which would make every token the same
            buffer.copy_(torch.nn.functional.normalize(torch.randn_like(buffer)))
    mimi.save_pretrained(folder / "codec")
    speech = small | {"hidden_size": 64, "num_hidden_layers": 1}
    speech |= {"conv_dim": [32] * 7, "num_conv_pos_embeddings": 4}
    config = transformers.Wav2Vec2Config(**speech)
    transformers.Wav2Vec2Model(config).save_pretrained(folder / "encoder")
    config = transformers.LlamaConfig(**small, num_hidden_layers=2, vocab_size=256)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "llama")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    text = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    text.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=text).save_pretrained(folder / "llama")
    _save_text_models(folder, text)
    transformers.HubertModel(transformers.HubertConfig(**speech)).save_pretrained(folder / "hubert")
    encodec = transformers.EncodecModel(
        transformers.EncodecConfig(
            hidden_size=16,
            num_filters=2,
            num_lstm_layers=1,
            codebook_size=32,
            target_bandwidths=[0.75, 3.0, 3.75],  # 2, 8 and 10 codebooks
        )
    )
    fill_codebooks(encodec.encoder, [layer.codebook.embed for layer in encodec.quantizer.layers])
    encodec.save_pretrained(folder / "encodec")
    return folder


def _save_text_models(folder, tokenizer):
    with torch.random.fork_rng():
        shape = {"vocab_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}
        gpt = transformers.GPT2Config(**shape, n_embd=32, bos_token_id=0, eos_token_id=0)
        bert = transformers.BertConfig(**shape, hidden_size=32, intermediate_size=64)
        for name, config in {"gpt": gpt, "bert": bert}.items():
            transformers.AutoModel.from_config(config).save_pretrained(folder / name)
            wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
            wrapped.save_pretrained(folder / name)
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
        sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
        config = transformers.WhisperConfig(**sizes, d_model=64, init_std=0.1)
        transformers.WhisperModel(config).save_pretrained(folder / "whisper")


@torch.no_grad()
def fill_codebooks(encoder, books):
    """Entries near what a random encoder puts out, or every frame would get the same token."""
    wave = torch.tensor(say(WORDS, random.Random(0)), dtype=torch.float32)
    residual = encoder(wave[None, None])[0].T
    for book in books:
        picked = residual[torch.randint(len(residual), (len(book),))]
        book.copy_(picked + 0.5 * residual.std(0) * torch.randn_like(book))
        residual = residual - book[torch.cdist(residual, book).argmin(1)]


@pytest.fixture(name="fill_codebooks")
def fill_codebooks_fixture():
    return fill_codebooks


@pytest.fixture(scope="session")
def speech():
    return say(WORDS[:4], random.Random(1)).astype(np.float32)


@pytest.fixture(scope="session")
def tiny_settings(corpus, tiny_models):
    return {
        "data": str(corpus / "train.jsonl"),
        "dev": str(corpus / "dev.jsonl"),
        "tokenizer": {
            "codec": str(tiny_models / "codec"),
            "encoder": str(tiny_models / "encoder"),
            "encoder_layer": 1,
        },
        "l2t": {"model": str(tiny_models / "llama"), "steps": 16},
        "t2a": {"steps": 16},
        "filter": {"steps": 16, "members": ["encoder", "mel"]},
        "evaluation": {"steps": 8, "encoder": "encoder"}
        | {name: str(tiny_models / name) for name in ("gpt", "bert")},
    }


@pytest.fixture(scope="session")
def gmagen():
    """Runs a command in this process, and returns its error message, or None if it succeeds."""

    def invoke(*arguments):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
            patch.setattr(sys, "argv", ["gmagen", *map(str, arguments)])
            main()
        return stopped.value.code or None

    return invoke


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory, tiny_settings, gmagen):
    folder = tmp_path_factory.mktemp("project")
    (folder / "gmagen.yaml").write_text(yaml.safe_dump(tiny_settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in (["tokenize"], ["train-l2t"], ["synthesize", "--n", 12], ["filter"]):
            assert gmagen(*command) is None
    return folder


@pytest.fixture
def run(finished_project, tmp_path, monkeypatch):
    """A copy of a finished run, with its gmagen.yaml in the working folder."""
    shutil.copytree(finished_project, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "gmagen-run"


@pytest.fixture
def configure(tiny_settings, tmp_path, monkeypatch):
    """Writes gmagen.yaml in the working folder, with some settings changed."""
    monkeypatch.chdir(tmp_path)

    def write(**changes):
        merged = {
            name: tiny_settings.get(name, {}) | value if isinstance(value, dict) else value
            for name, value in changes.items()
        }
        (tmp_path / "gmagen.yaml").write_text(yaml.safe_dump(tiny_settings | merged))

    return write
