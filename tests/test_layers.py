"""Each fast path gives what the stock model gives."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from gmagen import audio
from gmagen.layers import FloatProduct, Int8Product, has_fast_layers, speed_up
from gmagen.models.listener import STRIDE
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.views import load_view

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not has_fast_layers(CPU), reason="needs an x86 CPU")


def snr_db(truth, got):
    truth, got = torch.as_tensor(truth).float(), torch.as_tensor(got).float()
    assert truth.shape == got.shape
    return float(10 * torch.log10(truth.var() / (truth - got).square().mean()))


@pytest.mark.parametrize("product", [FloatProduct, Int8Product])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv1d(16, 24, 3, stride=2),
        lambda: nn.Conv1d(16, 24, 1, bias=False),
        lambda: nn.Conv1d(16, 16, 8, padding=4, groups=4),
        lambda: nn.ConvTranspose1d(16, 24, 10, stride=5),
        lambda: nn.Linear(37, 24),
    ],
)
@torch.no_grad()
def test_a_stand_in_matches_its_layer(make, product):
    torch.manual_seed(0)
    layer, inputs = make(), torch.randn(1, 16, 37)
    model = nn.Sequential(layer)
    speed_up(model, product)
    assert model[0] is not layer
    assert snr_db(layer(inputs), model(inputs)) > 35


def test_eight_bits_keep_quiet_rows_beside_loud_ones_of_either_sign():
    torch.manual_seed(0)
    weight, noise = torch.randn(32, 64), torch.rand(64)
    rows = torch.stack([1e4 * noise, -1e-4 * noise, noise - 0.5, 0 * noise])
    got = Int8Product(weight, None)(rows)
    assert min(map(snr_db, rows[:3] @ weight.T, got[:3], strict=True)) > 30
    assert got[3].abs().max() < 1e-12


@pytest.mark.parametrize("norm", ["group", "layer"])
@pytest.mark.parametrize("samples", [1600, 10_320, 10_640, 21_000])  # around the chunks' edges
@torch.no_grad()
def test_the_rounded_encoder_matches_stock(tmp_path, speech, norm, samples):
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        hidden_size=64,
        intermediate_size=64,
        num_attention_heads=2,
        num_hidden_layers=1,
        conv_dim=[32] * 7,
        feat_extract_norm=norm,
    )
    stock = transformers.Wav2Vec2Model(config).eval()
    stock.save_pretrained(tmp_path)
    wave = speech[3000 : 3000 + samples]
    truth = stock(torch.from_numpy((wave - wave.mean()) / wave.std())[None]).last_hidden_state[0]
    assert snr_db(truth, SpeechEncoder(str(tmp_path), 1, CPU).features(wave)) > 20


@torch.no_grad()
def test_mimi_matches_stock(tiny_models, speech):
    stock = transformers.MimiModel.from_pretrained(tiny_models / "codec")
    fast = load_tokenizer(str(tiny_models / "codec"), CPU)
    codes = stock.encode(torch.from_numpy(audio.resample(speech, 16_000, 24_000))[None, None])[0]
    assert np.mean(fast.encode(speech).semantic.numpy() == codes[0, 0].numpy()) > 0.85
    truth = audio.resample(stock.decode(codes)[0][0, 0].numpy(), 24_000, 16_000)
    assert snr_db(truth, fast.decode(codes[0].T)) > 25


@pytest.mark.parametrize("length", [900, 46_080, 46_081, 100_000])
@torch.no_grad()
def test_mimis_convolutions_lose_nothing_between_chunks(tiny_models, monkeypatch, length):
    monkeypatch.setattr("gmagen.layers.fast_dtype", lambda _: torch.float32)
    stock = transformers.MimiModel.from_pretrained(tiny_models / "codec")
    fast = load_tokenizer(str(tiny_models / "codec"), CPU)._model
    wave = torch.randn(1, 1, length, generator=torch.Generator().manual_seed(0))
    frames = stock.encoder.encoder_seanet(wave)
    assert snr_db(frames, fast.encoder.encoder_seanet(wave)) > 90
    assert snr_db(stock.decoder.decoder_seanet(frames), fast.decoder.decoder_seanet(frames)) > 90


def test_whispers_encoder_matches_stock_on_a_full_window_and_takes_any_length(tmp_path, speech):
    torch.manual_seed(0)
    sizes = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 100}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 64}
    config = transformers.WhisperConfig(**sizes, **heads, init_std=0.1)
    stock, outputs = transformers.WhisperModel(config).eval(), []
    stock.save_pretrained(tmp_path)
    encoder, samples = SpeechEncoder(str(tmp_path), 2, CPU), np.resize(speech, 25_600)
    mel = transformers.WhisperFeatureExtractor(chunk_length=2)(samples, sampling_rate=16_000)
    stock.encoder.layers[1].register_forward_hook(lambda *call: outputs.append(call[2].detach()))
    stock.encoder(torch.tensor(np.array(mel.input_features)))
    assert snr_db(outputs[0][0, :80], encoder.features(samples)) > 25
    assert [len(encoder.features(np.resize(speech, n))) for n in (1600, 80_000)] == [5, 250]
    assert encoder.body.inputs(samples).numpy() == pytest.approx(
        np.array(mel.input_features), abs=1e-4
    )
    # Two windows, and an odd number of frames.
    view, long = load_view(f"{tmp_path}@2", CPU), np.resize(speech, 40_000)
    whole, skimmed = view.of(long), view.skim(long)
    assert whole.shape == skimmed.shape and snr_db(whole[::STRIDE], skimmed[::STRIDE]) > 40
