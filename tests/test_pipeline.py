import json
import shutil
import subprocess
import sys

import filelock
import numpy as np
import pytest
import soundfile

from gmagen.files import read_json, read_jsonl, write_json, write_jsonl
from gmagen.records import Label
from gmagen.stages import filter as filter_stage
from gmagen.stages.generator import Generator
from gmagen.stages.voicing import Generated


def synthetic(run):
    return read_jsonl(run / "synthetic/manifest.jsonl")


def failing(reasons):
    return {"passed": not reasons, "reasons": reasons}


def judged(run):
    rows = [
        row
        for name in ("manifest", "rejected")
        for row in read_jsonl(run / f"filtered/{name}.jsonl")
    ]
    return sorted(rows, key=lambda row: row["index"])


def stamps(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern)}


def test_help_loads_no_model_library():
    code = "import sys, gmagen.cli; assert not {'torch', 'numpy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_output_is_the_native_format_with_provenance(run, corpus):
    train_ids = {row["id"] for row in read_jsonl(corpus / "train.jsonl")}
    assert len({row["id"] for row in synthetic(run)}) == len(synthetic(run)) == 12
    for row, verdict in zip(synthetic(run), judged(run), strict=True):
        info = soundfile.info(run / "synthetic" / row["audio"])
        assert (info.samplerate, info.channels, info.subtype) == (16_000, 1, "PCM_16")
        assert row["synthetic"] and row["sources"] and set(row["sources"]) <= train_ids
        assert (run / "filtered" / verdict["audio"]).samefile(run / "synthetic" / row["audio"])
        assert verdict["filter"]["passed"] == (not verdict["filter"]["reasons"])
    suffixes = {path.suffix for path in run.rglob("*.*") if path.name != ".lock"}
    assert suffixes == {".json", ".jsonl", ".safetensors", ".wav"}


def test_run_skips_what_is_up_to_date_and_more_clips_keep_the_old(run, gmagen):
    before, rows = stamps(run, "*.safetensors") | stamps(run, "*.wav"), synthetic(run)
    assert gmagen("run", "--n", 15) is None
    assert before.items() <= (stamps(run, "*.safetensors") | stamps(run, "*.wav")).items()
    assert synthetic(run)[:12] == rows
    assert len(judged(run)) == 15
    assert gmagen("synthesize", "--n", 3) is None
    assert synthetic(run) == rows[:3]
    assert len(stamps(run, "*.wav")) == 15


def test_the_same_seed_gives_the_same_clips(run, gmagen):
    before = {path: path.read_bytes() for path in run.rglob("*.wav")}
    for stage in ("synthetic", "l2t", "t2a"):
        shutil.rmtree(run / stage)
    assert gmagen("run", "--n", 12) is None
    assert {path: path.read_bytes() for path in run.rglob("*.wav")} == before


def test_another_seed_sets_the_old_clips_aside_with_their_verdicts(run, gmagen):
    old, verdicts = synthetic(run), judged(run)
    assert gmagen("synthesize", "--n", 12, "--seed", 1) is None
    assert [row["seed"] for row in synthetic(run)] != [row["seed"] for row in old]
    assert not (run / "filtered").exists()
    assert judged(run / "replaced/1") == verdicts
    assert all((run / "replaced/1/filtered" / row["audio"]).exists() for row in verdicts)
    assert gmagen("filter") is None


def test_a_moved_run_keeps_its_settings_without_the_config_file(run, gmagen, tmp_path):
    (tmp_path / "gmagen.yaml").unlink()
    moved = run.rename(tmp_path / "elsewhere")
    assert gmagen("synthesize", "--n", 13, "--run", moved) is None
    assert len(synthetic(moved)) == 13


def test_a_missing_stage_is_named(run, gmagen):
    shutil.rmtree(run / "l2t")
    assert "gmagen train-l2t" in gmagen("synthesize", "--n", 1)
    assert "gmagen tokenize" in gmagen("train-l2t", "--run", "nowhere")
    assert not (run.parent / "nowhere").exists()


def test_changed_settings_make_a_run_stale_until_they_are_changed_back(run, gmagen, configure):
    configure(l2t={"lora_rank": 4})
    assert "l2t.lora_rank changed from 16 to 4" in gmagen("synthesize", "--n", 1)
    configure()
    assert gmagen("synthesize", "--n", 1) is None


def test_changed_data_makes_a_run_stale(run, gmagen, configure, corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "copy")
    configure(data=str(copy / "train.jsonl"))
    assert gmagen("filter") is None
    write_jsonl(copy / "train.jsonl", read_jsonl(copy / "train.jsonl")[1:])
    assert "stale" in gmagen("filter")


def test_an_unreachable_model_is_named_and_nothing_is_lost(run, gmagen, configure):
    configure(l2t={"model": "/no/such/model"})
    assert "Cannot load the model '/no/such/model'" in gmagen("train-l2t")
    assert len(synthetic(run)) == 12


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("l2t: {stepz: 3}", "l2t.stepz: unknown setting; try l2t.steps"),
        ("l2t: {steps: many}", "l2t.steps: Input should be a valid integer"),
        ("l2t: [", "not valid YAML"),
        ("device: abacus", "Cannot use device 'abacus'"),
    ],
)
def test_bad_settings_are_named(run, gmagen, tmp_path, text, expected):
    (tmp_path / "bad.yaml").write_text(text)
    assert expected in gmagen("filter", "--config", "bad.yaml")
    assert gmagen("filter") is None


def test_a_newer_format_is_refused(run, gmagen):
    write_json(run / "l2t/stage.json", read_json(run / "l2t/stage.json") | {"format_version": 99})
    assert "format version 99" in gmagen("filter")


def test_two_commands_cannot_share_a_run(run, gmagen):
    with filelock.FileLock(run / ".lock"):
        assert "Another gmagen command" in gmagen("filter")


def test_filter_rejects_silence_runaways_and_copies(run, gmagen, corpus, monkeypatch):
    real, _ = soundfile.read(corpus / "train0.flac")
    bad = [Generated(x, ["train1"], 0, 0.0) for x in (0 * real, np.tile(real, 8), 0.5 * real)]
    monkeypatch.setattr(Generator, "generate", lambda *_: bad)
    assert gmagen("synthesize", "--n", 3, "--seed", 1) is None
    paths = [run / "synthetic" / row["audio"] for row in synthetic(run)]
    assert gmagen("filter") is None
    reasons = [" ".join(row["filter"]["reasons"]) for row in judged(run)]
    assert "silent" in reasons[0]
    assert "runaway" in reasons[1]
    assert "near-copy: of train0" in reasons[2]
    assert all(path.exists() for path in paths)


def test_held_out_clips_never_reach_the_output(gmagen, configure, corpus, tmp_path):
    configure(dev=None, synthesis={"decoder": "full"})
    assert gmagen("run", "--n", 20, "--extra", corpus / "extra.jsonl", "--voices", corpus) is None
    run = tmp_path / "gmagen-run"
    dev = {row["id"] for row in read_jsonl(run / "tokens/clips.jsonl") if row["split"] == "dev"}
    remembered = set(read_json(run / "t2a/memory.json")["clip_ids"])
    assert len(dev) == 3
    assert not dev & remembered
    assert "extra0" in remembered
    assert {source for row in synthetic(run) for source in row["sources"]} <= remembered


def test_listed_labels_are_voiced_and_unknown_words_refused(run, gmagen, tmp_path):
    label = {"intent": "paint", "slots": [{"type": "room", "value": "dark shed"}]}
    (tmp_path / "labels.jsonl").write_text(json.dumps(label))
    assert gmagen("synthesize", "--labels", "labels.jsonl") is None
    assert [Label.from_json(row) for row in synthetic(run)] == [Label.from_json(label)]
    (tmp_path / "labels.jsonl").write_text(json.dumps(label).replace("shed", "attic"))
    assert "labels.jsonl:1: no clip has the word 'attic'" in gmagen(
        "synthesize", "--labels", "labels.jsonl"
    )


def test_keep_retries_the_planned_labels(run, gmagen, monkeypatch):
    planned = [Label.from_json(row) for row in synthetic(run)[:6]]
    monkeypatch.setattr(
        filter_stage, "verdict", lambda row, *_: failing(["odd"] * (row["index"] % 2))
    )
    assert gmagen("run", "--keep", 6) is None
    kept = [Label.from_json(row) for row in read_jsonl(run / "filtered/manifest.jsonl")]
    assert sorted(map(str, kept)) == sorted(map(str, planned))


def test_keep_names_a_label_that_never_passes(run, gmagen, monkeypatch):
    monkeypatch.setattr(filter_stage, "verdict", lambda *_: failing(["unclear"]))
    planned = Label.from_json(synthetic(run)[0])
    assert f"{planned} (unclear)" in gmagen("run", "--keep", 1)
