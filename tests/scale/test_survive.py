import random
import shutil
import signal
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from gmagen import seals
from gmagen.files import read_json, read_jsonl
from gmagen.models import training
from gmagen.stages.generator import Generator
from gmagen.tensors import write_tensors

STAGES = ("tokens", "l2t", "t2a", "synthetic", "listener", "filtered")


def identities(run, pattern):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in run.glob(pattern)}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-len(content) // 4] ^= 1
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:40])


def test_a_run_killed_in_every_stage_ends_as_if_it_never_was(launch, configure, contents, tmp_path):
    configure(l2t={"steps": 40}, t2a={"steps": 40}, filter={"steps": 60})
    assert launch("run", "--n", 40, "--run", "whole").end() == 0
    run, rng, logs, clips = tmp_path / "gmagen-run", random.Random(0), "", {}
    for sign, how in [
        ("tokens/shards/*.safetensors", signal.SIGKILL),
        ("l2t/checkpoint.safetensors", signal.SIGKILL),
        ("t2a/checkpoint.safetensors", signal.SIGINT),
        ("synthetic/audio/00001/*.wav", signal.SIGKILL),
        ("synthetic/audio/00004/*.wav", signal.SIGINT),
        ("listener/members/*/checkpoint.safetensors", signal.SIGKILL),
        ("listener/scores/*.json", signal.SIGKILL),
    ]:
        command = launch("run", "--n", 40)
        command.wait_for(lambda sign=sign: any(run.glob(sign)))
        time.sleep(rng.uniform(0, 0.05))
        assert command.end(how) in (-signal.SIGKILL, 130), command.output
        logs += command.output
        clips = identities(run, "synthetic/audio/*/*.wav") | clips
    (run / "synthetic/audio/00000/.0123.partial").write_bytes(b"half a clip")
    last = launch("run", "--n", 40)
    assert last.end() == 0, last.output
    logs += last.output
    assert contents(run, *STAGES) == contents(tmp_path / "whole", *STAGES)
    assert identities(run, "synthetic/audio/*/*.wav") == clips
    for model in ("l2t", "t2a", "listener"):
        curves = [read_json(r / model / "stage.json") for r in (run, tmp_path / "whole")]
        assert curves[0]["summary"]["curve"] == curves[1]["summary"]["curve"]
    assert logs.count("resuming after step") == 3
    assert "Interrupted. Run the same command" in logs
    assert "Traceback" not in logs


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always full device")
def test_a_full_disk_is_named_and_each_stage_resumes(run, gmagen, contents, monkeypatch):
    for stage in STAGES:
        shutil.rmtree(run / stage)
    monkeypatch.setattr(training, "CHECKPOINT_S", 0.0)
    real_open, writes = Path.open, []

    def open_on_full_disk(path, mode="r", *others, **options):
        if mode == "wb" and path.parent == Path(run.name, folder):
            writes.append(path)
            if len(writes) > room:
                return real_open(Path("/dev/full"), mode)
        return real_open(path, mode, *others, **options)

    places = {"tokens/shards": 1, "l2t": 4, "synthetic/audio/00001": 2, "listener/scores": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_full_disk)
        for folder, room in (places | {"filtered": 2}).items():  # noqa: B007
            writes.clear()
            assert f"The disk is full, so {run.name}/{folder}" in gmagen("run", "--n", 12)
    assert not list(run.rglob("*.partial"))
    assert gmagen("run", "--n", 12) is None
    assert gmagen("run", "--n", 12, "--run", "whole") is None
    assert contents(run, *STAGES) == contents(run.parent / "whole", *STAGES)


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, Path.unlink])
def test_damage_is_noticed_and_only_that_is_redone(run, gmagen, contents, damage):
    shutil.rmtree(run / "synthetic")
    assert gmagen("run", "--n", 12) is None
    before = contents(run, *STAGES)
    wav, *others = sorted(run.glob("synthetic/audio/*/*.wav"))
    for path, refuses, remakes in [
        (run / "tokens/shards/00001.safetensors", "train-l2t", "tokenize"),
        (wav, "filter" if damage is Path.unlink else None, "synthesize"),
        (run / "synthetic/manifest.jsonl", "filter", "synthesize"),
        (run / "synthetic/shards/00001.json", None, "synthesize"),
        (run / "listener/scores/00001.json", None, "filter"),
    ]:
        spared = [*others, run / "tokens/shards/00000.safetensors"]
        stamps = [spare.stat().st_mtime_ns for spare in spared]
        damage(path)
        if refuses:
            error = gmagen(refuses)
            assert str(path.relative_to(run)) in error and f"gmagen {remakes}" in error
        elif path == wav:
            assert gmagen("filter") is None
            assert "damaged: it changed" in (run / "filtered/rejected.jsonl").read_text()
        assert gmagen(remakes) is None
        assert path.read_bytes() == before[str(path.relative_to(run))]
        assert [spare.stat().st_mtime_ns for spare in spared] == stamps
    damaged_clips_scores = {"listener/scores/00000.json": b""}  # They stay in the cache.
    assert contents(run, *STAGES) | damaged_clips_scores == before | damaged_clips_scores


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short])
def test_damaged_features_are_computed_again(run, gmagen, corpus, damage):
    assert gmagen("evaluate", "--test", corpus / "test.jsonl") is None
    path = max(run.glob("features/*/*.safetensors"), key=lambda path: path.stat().st_size)
    whole = path.read_bytes()
    damage(path)
    shutil.rmtree(run / "evaluation")
    assert gmagen("evaluate", "--test", corpus / "test.jsonl") is None
    remade = b"".join(other.read_bytes() for other in path.parent.iterdir())
    assert whole[-len(whole) // 4 - 8 :][:16] in remade


def test_a_lost_clip_is_remade_in_the_batch_that_it_came_from(run, gmagen, monkeypatch):
    shutil.rmtree(run / "synthetic")
    batches, generate = [], Generator.generate
    monkeypatch.setattr(
        Generator, "generate", lambda *given: batches.append(given[1:]) or generate(*given)
    )
    for count in (5, 8):
        assert gmagen("synthesize", "--n", count) is None
    assert [len(labels) for labels, _ in batches] == [4, 1, 3]
    rows = read_jsonl(run / "synthetic/manifest.jsonl")
    (run / "synthetic" / rows[5]["audio"]).unlink()
    assert gmagen("synthesize", "--n", 6) is None
    assert batches[3:] == [batches[2]]
    assert gmagen("synthesize", "--n", 8) is None
    assert len(batches) == 4
    assert read_jsonl(run / "synthetic/manifest.jsonl") == rows


def test_verdicts_are_stale_once_a_clip_is_remade_differently(run, gmagen, monkeypatch):
    shutil.rmtree(run / "synthetic")
    monkeypatch.setattr("gmagen.stages.synthesize.derive_seed", lambda *_: 1)
    assert gmagen("synthesize", "--n", 12) is None
    assert "synthetic clips were made again" in gmagen("export", "--format", "csv", "--out", "out")


def test_deleted_tokens_are_rebuilt_without_losing_what_was_made_from_them(run, gmagen, contents):
    before, models = contents(run, "tokens"), identities(run, "l2t/*")
    shutil.rmtree(run / "tokens")
    assert gmagen("tokenize") is None
    assert gmagen("train-l2t") is None
    assert (contents(run, "tokens"), identities(run, "l2t/*")) == (before, models)


def test_training_on_from_the_run_itself_resumes(run, gmagen, monkeypatch, capsys):
    monkeypatch.setattr(training, "CHECKPOINT_S", 0.0)
    with monkeypatch.context() as patch:
        patch.setattr(training, "_reseed", Mock(side_effect=[None, None, KeyboardInterrupt]))
        assert gmagen("train-l2t", "--from", run) == 130
    assert gmagen("train-l2t", "--from", run) is None
    assert "resuming after step 2 of 16" in capsys.readouterr().err


def test_a_damaged_checkpoint_is_not_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_S", 0.0)

    def steps_taken():
        model, steps = torch.nn.Linear(40, 40), []

        def loss(step):
            steps.append(step)
            return model.weight.sum()

        training.fit("", model, loss, lambda: 0.0, 3, 0.1, folder=tmp_path)
        return steps

    assert (steps_taken(), steps_taken()) == ([1, 2, 3], [])
    flip_a_bit(tmp_path / "checkpoint.safetensors")
    assert steps_taken() == [1, 2, 3]


def test_a_seal_covers_every_byte_the_name_and_the_key(tmp_path):
    path = tmp_path / "00000.safetensors"
    write_tensors(path, {"a": torch.ones(3)}, seal="key")
    whole = path.read_bytes()
    assert seals.is_intact(path, "key")
    assert not seals.is_intact(path, "another key")
    assert not seals.is_intact(Path(shutil.copy(path, tmp_path / "00001.safetensors")), "key")
    for at in range(len(whole)):
        for changed in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(changed)
            assert not seals.is_intact(path, "key")
