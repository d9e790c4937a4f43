"""Each trainer's own reader. A test is skipped without its package: see docs/export.md."""

import io
import json

import numpy as np
import pytest
import soundfile

from gmagen.records import Label, Slot

# Six with no slots come first, as readers guess types from the first rows.
LABELS = [Label(intent) for intent in ("007", "NA", "no", "=1+1", "2027-01-04", "stop")] + [
    Label('say "it\'s", ok', (Slot("price", "$5.50, or $data_root"), Slot("sum", "=a|b"))),
    Label("alarm_set", (Slot("time", "one\ntwo"), Slot("city", "Zürich 東京"))),
    Label("alarm_set", (Slot("time", "7"), Slot("path", "c:\\new"))),
]
STAGE_1, STAGE_2, DEV = ("synthetic", "train"), ("train",), ("dev",)


@pytest.fixture
def project(project):
    project.relabel(LABELS)
    project.change_corpus(
        lambda row: {"slots": [], "speaker": None} if row["split"] == "dev" else {}
    )
    return project


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    pytest.importorskip("torchcodec")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    cache = str(tmp_path / "cache")
    return lambda path, *config, **options: datasets.load_dataset(
        str(path), *config, cache_dir=cache, **options
    )


def as_heard(row, samples):
    whole_numbers = np.round(np.asarray(samples).ravel() * 32768).astype(int)
    return Label.from_json(row).sorted(), whole_numbers.tolist()


def read_dataset(rows):
    found = {}
    for row in rows:
        sound, fields = row.get("audio") or row["wav"], row.get("json", row)
        if isinstance(fields["slots"], str):
            fields["slots"] = json.loads(fields["slots"])
        assert sound["sampling_rate"] == 16000
        found[fields["id"]] = as_heard(fields, sound["array"])
    assert len(found) == len(rows)
    return found


@pytest.mark.parametrize("name", ["audiofolder", "parquet", "webdataset"])
def test_datasets_loads_each_stage(project, load_dataset, name):
    out = project.export(name, "--with-real")
    for config, splits in {None: STAGE_1, "stage1": STAGE_1, "stage2": STAGE_2}.items():
        loaded = load_dataset(out, config)
        assert list(loaded) == ["train", "validation"]
        assert read_dataset(loaded["train"]) == project.expected(*splits)
        assert read_dataset(loaded["validation"]) == project.expected(*DEV)
    loaded = load_dataset(project.export(name))
    assert list(loaded) == ["train"]
    assert read_dataset(loaded["train"]) == project.expected("synthetic")


@pytest.mark.parametrize("name", ["audiofolder", "parquet"])
def test_datasets_keeps_dev_apart_without_the_card(project, load_dataset, name):
    loaded = load_dataset(name, data_dir=str(project.export(name, "--with-real")))
    assert read_dataset(loaded["train"]) == project.expected(*STAGE_1)
    assert read_dataset(loaded["validation"]) == project.expected(*DEV)


def test_webdataset(project):
    webdataset = pytest.importorskip("webdataset")
    out = project.export("webdataset", "--with-real")
    for pattern, splits in {"train_*": STAGE_1, "train_real": STAGE_2, "dev": DEV}.items():
        shards = [str(path) for path in out.glob(f"{pattern}/*.tar")]
        found = {
            row["__key__"]: as_heard(row["json"], soundfile.read(io.BytesIO(row["wav"]))[0])
            for row in webdataset.WebDataset(shards, shardshuffle=False).decode()
        }
        assert found == project.expected(*splits)


def test_lhotse(project):
    lhotse = pytest.importorskip("lhotse")
    out = project.export("lhotse", "--with-real")
    for name, splits in {"stage1": STAGE_1, "train_real": STAGE_2, "dev": DEV}.items():
        recordings = lhotse.load_manifest(out / f"recordings_{name}.jsonl")
        supervisions = lhotse.load_manifest(out / f"supervisions_{name}.jsonl")
        lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
        cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
        found = {c.recording_id: as_heard(c.supervisions[0].custom, c.load_audio()) for c in cuts}
        assert found == project.expected(*splits)


def test_lhotse_and_kaldiio_read_a_kaldi_folder(project):
    kaldi, kaldiio = pytest.importorskip("lhotse.kaldi"), pytest.importorskip("kaldiio")
    project.relabel([Label("alarm_set", (Slot("time", "$5, 'Ten'"),))])
    folder = project.export("kaldi", "--with-real") / "stage1"
    expected = {key: samples for key, (_, samples) in project.expected(*STAGE_1).items()}
    sounds = kaldiio.load_scp(str(folder / "wav.scp"))
    assert {key: samples.tolist() for key, (_, samples) in sounds.items()} == expected
    _, supervisions, _ = kaldi.load_kaldi_data_dir(folder, 16000)
    assert {s.id for s in supervisions} == set(expected)
    assert {s.text for s in supervisions} == {"alarm_set SEP time FILL $5, 'ten' SEP"}


@pytest.mark.parametrize("dialect", ["slurp", "timers", "fsc"])
def test_speechbrain(project, parsers, dialect):
    dataio = pytest.importorskip("speechbrain.dataio.dataio")
    dataset = pytest.importorskip("speechbrain.dataio.dataset").DynamicItemDataset
    if dialect == "fsc":
        project.relabel([Label("=on, off", (Slot("object", "it's 5$"),)), Label("NA")])
    out = project.export(f"speechbrain {dialect}", "--with-real")
    parse = parsers[dialect]
    for name, splits in {"stage1": STAGE_1, "train_real": STAGE_2, "dev": DEV}.items():
        rows = dataset.from_csv(out / f"{name}.csv", replacements={"data_root": "elsewhere"})
        rows.add_dynamic_item(dataio.read_audio, takes="wav", provides="signal")
        rows.set_output_keys(["id", "signal", "semantics", "transcript", "duration"])
        rows = list(rows.filtered_sorted(sort_key="duration"))
        assert all(row["duration"] == len(row["signal"]) / 16000 for row in rows)
        found = {r["id"]: as_heard(parse(r["semantics"]).to_json(), r["signal"]) for r in rows}
        assert found == project.expected(*splits)
