import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
import yaml

from gmagen import config
from gmagen.files import read_json, read_jsonl, write_jsonl
from gmagen.models.l2t import LabelToToken
from gmagen.opening import settings_without_run
from gmagen.stages import doctor, tokenize
from gmagen.tensors import read_tensors

PRESETS = ["default", "paper", "speechtokenizer", "llama2"]
SMALL_PLAIN = {"layers": 1, "width": 64, "steps": 8}


@pytest.fixture
def published(configure, tiny_models):
    """Writes a gmagen.yaml that swaps the published models for tiny ones of their classes."""

    def write(units=None, **changes):
        codec = {"codec": str(tiny_models / "encodec"), "encoder": str(tiny_models / "hubert")}
        units = {"model": str(tiny_models / "hubert"), "layer": 1, "count": 12} | (units or {})
        configure(**{"tokenizer": codec, "units": units, "t2a": SMALL_PLAIN} | changes)

    return write


def summary(folder):
    return read_json(folder / "stage.json")["summary"]


def clips(run):
    rows = read_jsonl(run / "synthetic/manifest.jsonl")
    return [(run / "synthetic" / row["audio"]).read_bytes() for row in rows]


@pytest.mark.parametrize("preset", PRESETS)
def test_init_spells_out_a_preset_and_overwrites_nothing(gmagen, tmp_path, monkeypatch, preset):
    monkeypatch.chdir(tmp_path)
    assert gmagen("init", "--preset", preset) is None
    text, meant = Path("gmagen.yaml").read_text(), config.build({"preset": preset})
    assert settings_without_run(None, {}) == meant
    assert yaml.safe_load(text)["l2t"]["model"] == meant.l2t.model
    every_line = re.sub(r"(?m)^( *)# (\w+:)", r"\1\2", text)
    assert yaml.safe_load(every_line) == meant.model_dump()
    assert "already exists" in gmagen("init")
    assert Path("gmagen.yaml").read_text() == text


def test_a_file_overrides_its_preset_but_cannot_quietly_undo_another(gmagen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Choose from default, llama2" in gmagen("init", "--preset", "../paper")
    assert gmagen("init") is None
    assert "written for the preset default" in gmagen("tokenize", "x.jsonl", "--preset", "paper")
    Path("gmagen.yaml").write_text("tokenizer: {codec: kyutai/mimi}\nl2t: {spans: true}")
    settings = settings_without_run(None, {"preset": "llama2"})
    assert (settings.tokenizer.codec, settings.l2t.spans) == ("kyutai/mimi", True)
    assert (settings.l2t.layers, settings.t2a.kind) == (32, "plain")


def test_every_setting_is_documented():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    names = config.flatten(config.Settings().model_dump())
    assert [name for name in names if f"`{name}`" not in page and "corpus." not in name] == []


def test_the_paper_preset_runs_through_evaluate(gmagen, published, corpus, tmp_path):
    published()
    assert gmagen("tokenize", "--preset", "paper") is None
    assert gmagen("run", "--n", 6) is None  # The run remembers its preset.
    run = tmp_path / "gmagen-run"
    shard = read_tensors(run / "tokens/shards/00000.safetensors")
    assert shard["0.acoustic"].shape[1] == 8
    assert len(shard["0.acoustic"]) / len(shard["0.semantic"]) == pytest.approx(1.5, abs=0.1)
    assert len(torch.cat([shard[f"{i}.semantic"] for i in range(30)]).unique()) == 12
    spec = read_json(run / "l2t/model.json")
    assert (spec["spans"], spec["max_carrier_pieces"]) == (False, 1)
    assert not (run / "t2a/memory.json").exists()
    for stage in ("l2t", "t2a"):
        assert summary(run / stage)["dev_error"] < summary(run / stage)["curve"][0]["dev_error"]
    assert len(set(clips(run))) == 6

    published(strategies={"filtration": False})  # A random codec says nothing that could pass.
    assert gmagen("filter") is None
    assert gmagen("evaluate", "--test", corpus / "test.jsonl") is None
    published(t2a={"kind": "copy"})
    assert gmagen("train-t2a") is None
    assert "writes no pieces" in gmagen("synthesize", "--n", 1)


def test_the_llama2_preset_runs(gmagen, published, corpus, tmp_path):
    published(l2t={"steps": 2}, synthesis={"batch_size": 2})
    assert gmagen("run", "--preset", "llama2", "--n", 3, "--voices", corpus) is None
    assert read_json(tmp_path / "gmagen-run/l2t/model.json")["precision"] == "bf16"
    assert len(set(clips(tmp_path / "gmagen-run"))) == 3


@pytest.mark.parametrize("part", ["codec", "units", "l2t", "t2a"])
def test_any_part_can_be_swapped_alone(run, gmagen, configure, tiny_models, part):
    small_units = {"layer": 1, "count": 12}
    changes = {
        "codec": {"tokenizer": {"codec": str(tiny_models / "encodec")}, "units": small_units},
        "units": {"units": small_units | {"model": str(tiny_models / "hubert")}},
        "l2t": {"l2t": {"spans": False}},
        "t2a": {"t2a": SMALL_PLAIN | {"kind": "plain"}},
    }
    before = clips(run)
    configure(**changes[part])
    assert gmagen("run", "--n", 4) is None
    assert len(set(clips(run)) - set(before)) == 4
    has_spans = ["spans" in row for row in read_jsonl(run / "synthetic/manifest.jsonl")]
    assert has_spans == [part in ("codec", "units")] * 4


def test_k_means_never_sees_dev_and_its_centroids_can_be_reused(gmagen, published, monkeypatch):
    fit = Mock(wraps=tokenize.fit_centroids)
    monkeypatch.setattr(tokenize, "fit_centroids", fit)
    published()
    assert gmagen("tokenize", "--run", "a") is None
    centroids = read_tensors(Path("a/tokens/centroids.safetensors"))["centroids"].numpy()
    np.save("units.npy", centroids)
    published({"centroids": "units.npy", "count": 5})
    assert gmagen("tokenize", "--run", "b") is None
    assert [len(call.args[0]) for call in fit.call_args_list] == [30]
    first, second = (read_tensors(Path(run, "tokens/shards/00000.safetensors")) for run in "ab")
    assert all(tensor.equal(second[name]) for name, tensor in first.items())
    assert len({summary(Path(run, "tokens"))["semantic_digest"] for run in "ab"}) == 1
    np.save("units.npy", centroids[:, :9])
    assert "centroids of width 9" in gmagen("tokenize", "--run", "b")
    published({"centroids": "units.npy", "model": "auto"})
    assert "Set units.model" in gmagen("tokenize", "--run", "b")


def test_another_run_can_use_the_models(run, gmagen, configure):
    configure(l2t={"lora_rank": 4})
    assert gmagen("tokenize", "--run", "b") is None
    borrow = ("synthesize", "--run", "b", "--n", 12, "--l2t", run, "--t2a", run / "t2a")
    assert gmagen(*borrow) is None
    assert clips(Path("b")) == clips(run)
    assert read_json(Path("b/l2t/stage.json"))["made_from"]["l2t.lora_rank"] == 16
    assert gmagen(*borrow) is None
    shutil.rmtree(run)
    assert gmagen("run", "--run", "b", "--n", 13) is None
    assert not Path("b/replaced").exists()
    assert gmagen("train-l2t", "--run", "b") is None
    assert Path("b/replaced/1/l2t").exists()


@pytest.mark.parametrize("stage", ["l2t", "t2a", "plain"])
def test_training_continues_from_a_saved_model(run, gmagen, configure, stage):
    is_copier = stage == "t2a"
    if stage == "plain":
        configure(t2a=SMALL_PLAIN | {"kind": "plain"})
        assert "set t2a.kind: copy" in gmagen("train-t2a", "--from", run)
        assert gmagen("train-t2a") is None
        stage = "t2a"
    before = summary(run / stage)
    assert gmagen(f"train-{stage}", "--from", run) is None
    after = summary(run / stage)
    assert after["curve"][0]["dev_error"] == pytest.approx(before["dev_error"], rel=1e-3)
    if is_copier:  # Whether more steps help it on six dev clips differs from CPU to CPU.
        assert after["curve"][-1]["dev_error"] != after["curve"][0]["dev_error"]
        assert after["curve"][-1]["train_loss"] < before["curve"][-1]["train_loss"]
    else:
        assert after["dev_error"] < before["dev_error"]


def test_a_model_that_does_not_suit_the_run_is_refused(run, gmagen, configure, tiny_models, corpus):
    def refusal(*command, **changes):
        configure(**changes)
        assert gmagen("tokenize", "--run", "b") is None
        message = gmagen(*command, "--run", "b")
        assert not {"l2t", "t2a"} & {path.name for path in Path("b").iterdir()}
        return message

    use, go_on = ("synthesize", "--n", 1, "--l2t", run), ("train-l2t", "--from", run)
    assert "l2t.lora_rank: 16" in refusal(*go_on, l2t={"lora_rank": 4})
    assert "strategies.reduced" in refusal(*use, strategies={"reduced": False})
    assert "no model finished by `gmagen train-t2a`" in refusal(*use, "--t2a", run / "l2t")
    assert "acoustic tokens differ" in refusal(*use, "--t2a", run, tokenizer={"codebooks": 2})
    units = {"model": str(tiny_models / "hubert"), "layer": 1, "count": 32}
    assert "semantic tokens differ" in refusal(*go_on, units=units)
    assert "learnt from this run's dev clips" in refusal(*use, dev=None)


def test_a_copying_model_gets_new_words_by_training_on(run, gmagen, configure, corpus):
    rows = [r | {"audio": str(corpus / r["audio"])} for r in read_jsonl(corpus / "train.jsonl")]
    write_jsonl(Path("halt.jsonl"), (r if r["slots"] else r | {"intent": "halt"} for r in rows))
    configure(data="halt.jsonl")
    assert gmagen("tokenize", "--run", "b") is None
    use = ("synthesize", "--run", "b", "--n", 2, "--l2t", run)
    assert "lack carrier:halt" in gmagen(*use, "--t2a", run)
    assert gmagen("train-t2a", "--run", "b", "--from", run) is None
    assert gmagen(*use) is None


def test_a_gated_llama_is_named_before_any_tokenizing(gmagen, configure, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError("401") from huggingface_hub.errors.GatedRepoError("401", response=Mock())

    configure(l2t={"model": "someone/gated"})
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", refuse)
    assert "'someone/gated' is gated. Accept its licence" in gmagen("run", "--n", 1)
    assert not (tmp_path / "gmagen-run/tokens").exists()


def test_doctor_tries_every_model_and_hears_a_random_codec(gmagen, published, capsys, tmp_path):
    published(l2t={"batch_size": 1}, t2a=SMALL_PLAIN | {"batch_size": 1})
    assert gmagen("doctor", "--preset", "paper") == "Error: These checks failed: Codec."
    printed = capsys.readouterr().out
    assert "loses the clip" in printed
    assert printed.count("trains on 1 clips") == 2
    assert [path.name for path in tmp_path.iterdir()] == ["gmagen.yaml"]


def test_doctor_goes_on_after_a_failure(gmagen, configure, capsys, monkeypatch):
    configure(tokenizer={"encoder": "/no/such/model"})
    monkeypatch.setattr(LabelToToken, "loss", Mock(side_effect=torch.OutOfMemoryError))
    assert "Speech encoder, Filter's members, Codec, Label-to-token LM." in gmagen("doctor")
    printed = capsys.readouterr().out
    assert "Cannot load the model '/no/such/model'" in printed
    assert "ran out of memory. Lower l2t.batch_size" in printed


def test_likeness_ignores_level_and_phase_but_not_content(speech):
    assert doctor.likeness(speech, -0.1 * np.roll(speech, 20)) > 0.95
    assert doctor.likeness(speech, speech[::-1]) < 0.7
