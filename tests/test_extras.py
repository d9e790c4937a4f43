"""The optional packages, with random weights. Each test is skipped unless its extra is there."""

import importlib.util
import json
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from gmagen import audio
from gmagen.errors import GmagenError
from gmagen.files import read_json, read_jsonl
from gmagen.models.l2t import LabelToToken
from gmagen.tokens import extras
from gmagen.tokens.codec import load_tokenizer

CPU = torch.device("cpu")
SPEECHTOKENIZER = {
    "n_filters": 4,
    "strides": [8, 5, 4, 2],
    "dimension": 32,
    "semantic_dimension": 16,
    "bidirectional": True,
    "dilation_base": 2,
    "residual_kernel_size": 3,
    "n_residual_layers": 1,
    "lstm_layers": 2,
    "activation": "ELU",
    "codebook_size": 32,
    "n_q": 8,
    "sample_rate": 16_000,
}
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


def save(model, path, fill_codebooks):
    books = [layer._codebook for layer in model.quantizer.vq.layers]
    fill_codebooks(model.eval().encoder, [book.embed for book in books])
    for book in books:
        book.inited.fill_(True)
    torch.save(model.state_dict(), path)


@needs("encodec")
@torch.no_grad()
def test_a_th_file_gives_what_the_encodec_package_gives(
    speech, fill_codebooks, tmp_path, monkeypatch
):
    torch.manual_seed(0)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torchaudio", Mock())  # for the package's own file helpers
        model = extras._import("encodec", "model").EncodecModel.encodec_model_24khz(False)
    save(model, tmp_path / "meta.th", fill_codebooks)
    model.set_target_bandwidth(6)
    frames = model.encode(torch.from_numpy(audio.resample(speech, 16_000, 24_000))[None, None])
    decoded = audio.resample(model.decode(frames)[0, 0].numpy(), 24_000, 16_000)

    codec = load_tokenizer(str(tmp_path / "meta.th"), CPU)
    acoustic = codec.encode(speech).acoustic
    assert codec.acoustic_rate_hz == 75
    assert all(len(column.unique()) > 4 for column in acoustic.T)
    assert torch.equal(acoustic.T.long(), frames[0][0][0])
    assert np.allclose(codec.decode(acoustic), decoded, atol=1e-5)


@needs("encodec")
@pytest.mark.parametrize("content", [{"other": torch.ones(1)}, Path("not a tensor"), [1]])
def test_a_th_file_that_holds_anything_else_is_refused(tmp_path, content):
    torch.save(content, tmp_path / "other.th")
    with pytest.raises(GmagenError, match=r"other\.th does not hold"):
        load_tokenizer(str(tmp_path / "other.th"), CPU)


@needs("speechtokenizer")
def test_the_speechtokenizer_preset(speech, fill_codebooks, gmagen, configure, tmp_path):
    torch.manual_seed(0)
    model = extras._import("speechtokenizer", "model").SpeechTokenizer(SPEECHTOKENIZER)
    save(model, tmp_path / "SpeechTokenizer.pt", fill_codebooks)
    (tmp_path / "config.json").write_text(json.dumps(SPEECHTOKENIZER))
    with torch.no_grad():
        codes = model.encode(torch.from_numpy(speech)[None, None])
        decoded = model.decode(codes)[0, 0].numpy()

    codec = load_tokenizer(str(tmp_path), CPU)
    tokens = codec.encode(speech)
    assert len(tokens.semantic.unique()) > 4
    assert torch.equal(tokens.semantic.long(), codes[0, 0])
    assert torch.equal(tokens.acoustic.T.long(), codes[:, 0])
    assert np.allclose(codec.decode(tokens.acoustic), decoded, atol=1e-5)

    configure(tokenizer={"codec": str(tmp_path)}, t2a={"layers": 1, "width": 64})
    assert gmagen("run", "--preset", "speechtokenizer", "--n", 4) is None
    assert read_json(tmp_path / "gmagen-run/t2a/codec_lm.json")["units"] == 32


@needs("bitsandbytes")
def test_a_4bit_llama_learns_and_generates(run, gmagen, configure):
    configure(l2t={"precision": "4bit", "checkpointing": True})
    assert gmagen("run", "--n", 4) is None
    curve = read_json(run / "l2t/stage.json")["summary"]["curve"]
    assert curve[-1]["dev_error"] < curve[0]["dev_error"]
    assert len(read_jsonl(run / "synthetic/manifest.jsonl")) == 4
    base = LabelToToken.load(run / "l2t", CPU).llama.layers[0].mlp.up_proj
    assert type(base).__name__ == "Linear4bit"
