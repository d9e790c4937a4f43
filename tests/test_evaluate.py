import csv
import json

import pytest
import soundfile

from gmagen.files import read_json, read_jsonl, write_jsonl
from gmagen.tensors import read_tensors


def test_every_arm_is_scored_saved_and_usable(run, gmagen, corpus, capsys):
    test, other = corpus / "test.jsonl", f"tts={corpus / 'extra.jsonl'}"
    before = (run / "filtered/manifest.jsonl").read_bytes()
    assert gmagen("evaluate", "--test", test, "--compare", other, "--ablate") is None
    assert (run / "filtered/manifest.jsonl").read_bytes() == before
    report = read_json(run / "evaluation.json")
    strategies = ("reduced", "vary_source", "filtration", "two_stage")
    assert list(report["arms"]) == [
        "real",
        "classical",
        "gmagen",
        "tts",
        *(f"without_{s}" for s in strategies),
    ]
    assert report["shared_speakers"] == ["s0", "s1"]
    assert report["arms"]["without_filtration"]["added_clips"] == 12
    seeds = report["arms"]["tts"]["seeds"]
    assert len({seed["model"] for seed in seeds}) == 3

    best = min(seeds, key=lambda seed: seed["dev_error"])
    capsys.readouterr()
    assert gmagen("score", test, run / best["predictions"], "--json") is None
    assert json.loads(capsys.readouterr().out)["slu_f1"] == pytest.approx(best["slu_f1"])
    assert gmagen("predict", corpus / "test0.flac", "--arm", "tts") is None
    predicted = json.loads(capsys.readouterr().out)
    assert read_jsonl(run / best["predictions"])[0].items() <= predicted.items()


def test_fine_tuning_changes_and_saves_the_encoder(run, gmagen, corpus, configure, tiny_models):
    configure(evaluation={"steps": 4})
    assert gmagen("evaluate", "--test", corpus / "test.jsonl", "--fine-tune") is None
    model = run / read_json(run / "evaluation.json")["arms"]["real"]["seeds"][0]["model"]
    name = "encoder.layers.0.attention.v_proj.weight"
    original = read_tensors(tiny_models / "encoder/model.safetensors")[name]
    assert not read_tensors(model / "encoder.safetensors")[f"body.{name}"].equal(original)


@pytest.mark.parametrize(("clip", "gain"), [("train3", 1), ("dev1", 0.5)])
def test_a_test_set_with_known_audio_is_refused(run, gmagen, corpus, tmp_path, clip, gain):
    soundfile.write(tmp_path / "new.wav", gain * soundfile.read(corpus / f"{clip}.flac")[0], 16_000)
    write_jsonl(tmp_path / "t.jsonl", [{"id": "x", "audio": "new.wav", "intent": "a", "slots": []}])
    assert f"clip {clip}" in gmagen("evaluate", "--test", "t.jsonl")


@pytest.mark.parametrize("name", ["../up", "real", ""])
def test_bad_arm_names_are_refused(run, gmagen, corpus, name):
    compare = f"{name}={corpus / 'extra.jsonl'}"
    assert (
        "name" in gmagen("evaluate", "--test", corpus / "test.jsonl", "--compare", compare).lower()
    )


def test_scores_are_broken_down_by_column_and_by_noise(run, gmagen, corpus, tmp_path, configure):
    configure(evaluation={"steps": 30, "encoder": "mel"})
    rows = read_jsonl(corpus / "test.jsonl")
    accents = ["Scots", " scots", "[bold]Welsh", "", "Scots", "[bold]Welsh", "", "Scots"]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["id", "audio", "intent", "slots", "Accent"]]
            + [
                [row["id"], corpus / row["audio"], row["intent"], json.dumps(row["slots"]), accent]
                for row, accent in zip(rows, accents, strict=True)
            ]
        )
    assert "accent" in gmagen("evaluate", "--test", "t.csv", "--by", "acent")
    assert "decibels" in gmagen("evaluate", "--test", "t.csv", "--snr", "nan")
    assert gmagen("evaluate", "--test", "t.csv", "--by", "accent", "--snr=90", "--snr=-20") is None
    arm = read_json(run / "evaluation.json")["arms"]["real"]
    groups = arm["by"]["accent"]
    assert {k: group["clips"] for k, group in groups.items()} == {
        "Scots": 4,
        "[bold]Welsh": 2,
        "": 2,
    }
    welsh = [
        read_jsonl(run / seed["predictions"])[at]["intent"] == rows[at]["intent"]
        for seed in arm["seeds"]
        for at in (2, 5)
    ]
    assert groups["[bold]Welsh"]["intent_accuracy"] == pytest.approx(sum(welsh) / 6)
    quiet, loud = (arm["in_noise"][level]["slu_f1"] for level in ("90", "-20"))
    assert loud < quiet - 0.1 and quiet == pytest.approx(arm["slu_f1"], abs=0.1)


def test_a_rare_re_encoded_repeat_is_left_out_of_the_scores(run, gmagen, corpus, tmp_path):
    soundfile.write(tmp_path / "new.wav", 0.5 * soundfile.read(corpus / "dev1.flac")[0], 16_000)
    rows = [
        row | {"audio": str(corpus / row["audio"])} for row in read_jsonl(corpus / "test.jsonl")
    ]
    rows = [row | {"id": f"t{number}"} for number, row in enumerate(3 * rows)]
    write_jsonl(tmp_path / "t.jsonl", [*rows, rows[0] | {"id": "x", "audio": "new.wav"}])
    assert gmagen("evaluate", "--test", "t.jsonl") is None
    report = read_json(run / "evaluation.json")
    assert (report["test_clips"], report["left_out"]) == (24, {"x": "dev clip dev1"})
