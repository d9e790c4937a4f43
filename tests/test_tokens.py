import importlib.util
import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from gmagen import audio
from gmagen.errors import GmagenError
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.streams import delay, undelay
from gmagen.tokens.units import Units, fit_centroids, read_centroids

CPU = torch.device("cpu")
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
WAVE = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 4}
LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("HubertModel", WAVE),
        ("Wav2Vec2Model", WAVE),
        ("WavLMModel", WAVE),
        ("Wav2Vec2ForPreTraining", WAVE | LARGE),  # XLS-R
        ("Wav2Vec2BertModel", {}),
    ],
)
def test_every_encoder_family_gives_units_from_the_chosen_layer(kind, options, speech, tmp_path):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    config = kind.config_class(**SMALL, **options, num_hidden_layers=3, initializer_range=0.2)
    model = kind(config).eval()
    inputs = transformers.Wav2Vec2FeatureExtractor()
    if not options:
        inputs = transformers.SeamlessM4TFeatureExtractor()
    for part in (model, inputs):
        part.save_pretrained(tmp_path)
    with torch.no_grad():
        (values, *_) = inputs(speech, sampling_rate=16_000, return_tensors="pt").values()
        layers = model.base_model(values, output_hidden_states=True).hidden_states

    encoder = SpeechEncoder(str(tmp_path), 2, CPU)
    frames = encoder.features(speech)
    errors = [float((frames - layer[0]).norm() / layer.norm()) for layer in layers]
    assert errors[2] < 0.1 < min(errors[1], errors[3])
    assert len(frames) == pytest.approx(len(speech) / 16_000 * encoder.rate_hz, abs=2)
    assert len(Units(encoder, fit_centroids([frames], 6, 0)).nearest(frames).unique()) == 6


def test_k_means_finds_clusters_that_lie_in_different_clips():
    torch.manual_seed(0)
    centres = 10 * torch.eye(4)
    clips = [(centres[number // 25] + torch.randn(300, 4)).half() for number in range(100)]
    found = fit_centroids(clips, 4, seed=0)
    assert torch.cdist(centres, found).min(1).values.max() < 0.2
    assert torch.equal(found, fit_centroids(clips, 4, seed=0))
    with pytest.raises(GmagenError, match="only 300 frames"):
        fit_centroids(clips[:1], 301, seed=0)


def test_centroids_load_from_either_format(tmp_path):
    values = np.arange(12.0).reshape(4, 3)
    np.save(tmp_path / "a.npy", np.asfortranarray(values))
    safetensors.torch.save_file({"any": torch.tensor(values).half()}, tmp_path / "a.safetensors")
    for path in tmp_path.iterdir():
        assert torch.equal(read_centroids(str(path)), torch.tensor(values).float())


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(pickle.dumps(np.eye(3))),
        lambda path: path.write_bytes(b""),
        lambda path: np.save(path, np.eye(3).astype(object)),
        lambda path: np.save(path, np.ones(3)),
        lambda path: np.save(path, np.full((3, 3), np.nan)),
    ],
)
def test_bad_centroids_are_refused(tmp_path, write):
    write(tmp_path / "bad.npy")
    with pytest.raises(GmagenError, match=r"bad\.npy is not"):
        read_centroids(str(tmp_path / "bad.npy"))


def test_encodec_matches_transformers_at_eight_codebooks(tiny_models, speech):
    name = str(tiny_models / "encodec")
    codec, model = load_tokenizer(name, CPU), transformers.EncodecModel.from_pretrained(name)
    wave = torch.from_numpy(audio.resample(speech, 16_000, 24_000))
    with torch.no_grad():
        codes = model.encode(wave[None, None], bandwidth=3.0).audio_codes
        decoded = model.decode(codes, [None]).audio_values[0, 0].numpy()
    acoustic = codec.encode(speech).acoustic
    assert (codec.acoustic_rate_hz, acoustic.shape[1]) == (75, 8)
    assert all(len(column.unique()) > 4 for column in acoustic.T)
    assert torch.equal(acoustic.T.long(), codes[0, 0])
    assert np.allclose(codec.decode(acoustic), audio.resample(decoded, 24_000, 16_000), atol=1e-4)


@pytest.mark.parametrize("name", ["codec", "encodec"])
def test_the_number_of_codebooks_can_be_chosen(tiny_models, speech, name):
    whole, fewer = (load_tokenizer(str(tiny_models / name), CPU, count) for count in (None, 2))
    assert torch.equal(fewer.encode(speech).acoustic, whole.encode(speech).acoustic[:, :2])
    assert fewer.acoustic_digest() != whole.acoustic_digest()
    with pytest.raises(GmagenError, match=r"tokenizer\.codebooks is 99"):
        load_tokenizer(str(tiny_models / name), CPU, 99)


def test_a_model_with_weights_missing_is_refused(tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "hubert", tmp_path / "hubert")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(GmagenError, match=r"lacks the weights encoder\.layers\.1"):
        SpeechEncoder(str(folder), 2, CPU)


@pytest.mark.skipif(bool(importlib.util.find_spec("encodec")), reason="the extra is installed")
def test_a_missing_extra_is_named(tmp_path):
    with pytest.raises(GmagenError, match=r"gmagen\[encodec\]"):
        load_tokenizer(str(tmp_path / "encodec_24khz.th"), CPU)


@given(st.integers(1, 6), st.integers(2, 5))
def test_delaying_codebooks_can_be_undone(frames, codebooks):
    codes = torch.arange(frames * codebooks).view(frames, codebooks)
    rows = delay(codes, -1)
    assert rows[0].tolist() == [0] + [-1] * (codebooks - 1)
    assert torch.equal(undelay(rows), codes)
