"""`gmagen export` as a user meets it: layout, ids, the card, and every refusal."""

import csv
import errno
import re
import shutil
import subprocess
import sys
import tarfile
from typing import get_args

import pytest
import yaml

from gmagen.commands.export import Layout
from gmagen.config import MODELS, build, flatten
from gmagen.exports import formats
from gmagen.exports.card import write_card
from gmagen.files import read_jsonl
from gmagen.records import Label, Slot

ALARM = Label("alarm_set", (Slot("time", "Ten, sharp"), Slot("Date", "7")))


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def lines(path):
    return path.read_bytes().decode().split("\n")[:-1]


def test_the_command_offers_every_format():
    assert set(get_args(Layout)) == {name.split()[0] for name in formats.FORMATS}


def test_only_the_clips_that_passed_are_written_by_default(project):
    project.keep(project.synthetic[::3])
    out = project.export("csv")
    assert {path.name for path in out.iterdir()} == {
        *("README.md", "origins.jsonl", "train_synthetic", "train_synthetic.csv")
    }
    rows = table(out / "train_synthetic.csv")
    assert {out / row["audio"] for row in rows} == set(out.rglob("*.wav"))
    for row, kept in zip(rows, project.kept, strict=True):
        original = project.run / "filtered" / kept["audio"]
        assert (out / row["audio"]).read_bytes() == original.read_bytes()
        assert not (out / row["audio"]).samefile(original)


def test_two_stages_hold_extra_audio_but_never_dev(project):
    first = project.corpus[0]["id"]
    project.change_corpus(lambda row: {"split": "extra"} if row["id"] == first else {})
    out = project.export("csv", "--with-real")
    ids = {path.stem: [row["id"] for row in table(path)] for path in out.glob("*.csv")}
    assert {name: sorted(own) for name, own in ids.items()} == {
        "train_synthetic": sorted(project.expected("synthetic")),
        "train_extra": sorted(project.expected("extra")),
        "train_real": sorted(project.expected("train")),
        "dev": sorted(project.expected("dev")),
        "stage1": sorted(project.expected("synthetic", "extra", "train")),
    }
    assert len(ids["dev"]) == 6 and not set(ids["dev"]) & set(ids["stage1"])


def test_a_recording_that_changed_or_went_is_refused(project, corpus, tmp_path):
    swapped = shutil.copy(corpus / "test0.flac", tmp_path / "swapped.flac")
    # The second gets an id that the corpus lacks, or the run would find its file again.
    gone = {"id": "gone", "audio": str(tmp_path / "gone.flac")}
    changes = {"train1": {"audio": str(swapped)}, "dev1": gone}
    project.change_corpus(lambda row: changes.get(row["id"], {}))
    error = project.attempt("parquet", "--with-real")
    assert "swapped.flac changed" in error and "gone.flac does not exist" in error
    assert not list(project.out.iterdir())
    assert project.attempt("parquet", out=project.out) is None


def test_kaldi_tables_are_sorted_whatever_the_speakers_are_called(project):
    names = ["a", "a-1", "a b", "../up", "Ä", None, "test.1"]
    project.change_corpus(lambda row: {"speaker": names[int(row["id"][-1]) % len(names)]})
    folder = project.export("kaldi", "--with-real") / "stage1"
    pairs = [line.split() for line in lines(folder / "utt2spk")]
    ids = [clip for clip, _ in pairs]
    assert ids == sorted(set(ids)) and len({*map(len, ids)}) == 1 and len(ids) == 42
    assert all(re.fullmatch(r"[a-z0-9-]+", clip) and clip.startswith(who) for clip, who in pairs)
    assert pairs == sorted(pairs, key=lambda pair: pair[::-1])
    assert len({who for clip, who in pairs if who != clip}) == len(names) - 1
    by_speaker = [line.split() for line in lines(folder / "spk2utt")]
    assert [[clip, who] for who, *clips in by_speaker for clip in clips] == pairs
    for name in ("text", "wav.scp"):
        assert [line.split()[0] for line in lines(folder / name)] == ids


def test_a_synthetic_clip_has_the_speaker_of_its_voice(project):
    speakers = {row["id"]: row["speaker"] for row in project.corpus}
    rows = table(project.export("csv") / "train_synthetic.csv")
    assert [row["speaker"] for row in rows] == [speakers[r["sources"][0]] for r in project.kept]


@pytest.mark.parametrize(
    ("real", "written"), [(["ab", "bc"], ["a", "b", "c"]), (["ab", "bc", "ca"], ["c", "b", "a"])]
)
def test_slots_follow_the_corpus_if_it_has_one_order(project, real, written):
    labels = [Label("go", tuple(Slot(kind, "x") for kind in kinds)) for kinds in [*real, "cba"]]
    project.relabel(labels[:-1])
    project.keep([project.synthetic[0] | labels[-1].to_json()])
    (row,) = read_jsonl(project.export("lhotse") / "supervisions_train_synthetic.jsonl")
    assert [slot["type"] for slot in row["custom"]["slots"]] == written


@pytest.mark.parametrize(
    ("dialect", "speaker", "semantics"),
    [
        (
            "slurp",
            [],
            "{'scenario': 'alarm'| 'action': 'set'| 'entities': "
            "[{'type': 'time'| 'filler': 'Ten| sharp'}| {'type': 'Date'| 'filler': '7'}]}",
        ),
        (
            "timers",
            ["spk_id"],
            "{'intent': 'alarm_set', 'slots': {'time': 'Ten, sharp', 'Date': 7}}",
        ),
        ("fsc", ["spk_id"], '{"action:" "alarm_set"| "time": "Ten, sharp"| "Date": "7"}'),
    ],
)
def test_speechbrain_dialects(project, dialect, speaker, semantics):
    project.relabel([ALARM])
    (row,) = table(project.export(f"speechbrain {dialect}") / "train_synthetic.csv")
    assert list(row) == ["ID", "duration", "wav", *speaker, "semantics", "transcript"]
    assert row["semantics"] == semantics


def test_nemo_and_kaldi_labels(project):
    project.relabel([ALARM, Label("turn off")])
    row = read_jsonl(project.export("nemo") / "train_synthetic.json")[0]
    assert row["text"] == (
        "{'scenario': 'alarm', 'action': 'set', 'entities': "
        "[{'type': 'time', 'filler': 'ten, sharp'}, {'type': 'date', 'filler': '7'}]}"
    )
    text = lines(project.export("kaldi") / "train_synthetic/text")
    assert sorted(line.partition(" ")[2] for line in text) == [
        "alarm_set SEP Date FILL 7 SEP time FILL ten, sharp SEP",
        "turn_off SEP",
    ]


def test_a_spreadsheet_finds_no_formula(project):
    project.relabel([Label(f"{sign}1+1", (Slot("=a", "=b"),)) for sign in "=+-@"])
    project.change_corpus(lambda row: {"speaker": "=A1"})
    rows = table(project.export("csv", "--with-real") / "stage1.csv")
    assert list(rows[0]) == ["id", "audio", "intent", "speaker", "slots"]
    assert not [cell for row in rows for cell in row.values() if cell[0] in "=+-@"]


@pytest.mark.parametrize(
    ("name", "labels", "cause"),
    [
        ("kaldi", [Label("a", (Slot("b", "c\nd"),))], r"no way to write '\n'"),
        ("kaldi", [Label("a", (Slot("SEPARATOR", "c"),))], "no way to write 'SEP'"),
        ("kaldi", [Label("a", (Slot("b", "key #0"),))], "no way to write '#0'"),
        ("kaldi", [Label("a b"), Label("a_b")], "'a b' and 'a_b' would become one"),
        ("nemo", [Label("Play"), Label("play")], "'Play' and 'play' would become one"),
        ("speechbrain timers", [Label("a", (Slot("b", "c"), Slot("b", "d")))], "only once"),
        ("speechbrain fsc", [Label("a", (Slot("b", "$5"),))], "no way to write '$5'"),
        ("speechbrain fsc", [Label('say "a"')], "no way to write '\"'"),
        ("speechbrain fsc", [Label("a", (Slot("b", "none"),))], "empty slot"),
        ("audiofolder", [Label("2027-01-04")], "looks like a date"),
    ],
)
def test_a_label_that_a_format_cannot_hold_is_refused(project, name, labels, cause):
    project.relabel(labels)
    assert cause in project.attempt(name)
    assert not list(project.out.glob("*"))


@pytest.mark.parametrize(("name", "folder"), [("speechbrain", "$HOME"), ("kaldi", "a\nb")])
def test_a_path_that_a_format_cannot_hold_is_refused(project, tmp_path, name, folder):
    assert "Choose another --out" in project.attempt(name, out=tmp_path / folder)


def test_nothing_is_overwritten(project, tmp_path, monkeypatch):
    out = tmp_path / "mine"
    out.mkdir()
    monkeypatch.chdir(out)
    assert project.attempt("nemo", out=".") is None
    card = (out / "README.md").read_bytes()
    for taken in (out, out / "README.md"):
        assert "not an empty folder" in project.attempt("csv", out=taken)
    assert (out / "README.md").read_bytes() == card


def test_a_full_disk_leaves_no_half_export(project, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("gmagen.stages.export.write_card", fail)
    assert "No space left" in project.attempt("webdataset")
    assert not list(project.out.iterdir())


def test_missing_and_cut_clips_are_listed_together(project):
    gone, cut = (project.run / "filtered" / row["audio"] for row in project.kept[:2])
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:-100])
    error = project.attempt("csv")
    assert f"{gone.name} is missing" in error and f"{cut.name} has changed" in error


def test_the_filter_must_be_current_and_have_kept_something(project, gmagen):
    assert "only with --format speechbrain" in project.attempt("csv fsc")
    project.keep([])
    assert "No clip passed" in project.attempt("csv")
    (project.run / "filtered/manifest.jsonl").write_text("{")
    assert "is damaged" in project.attempt("csv")
    assert gmagen("synthesize", "--run", project.run, "--n", 5) is None
    assert "Run `gmagen filter` again" in project.attempt("csv")
    shutil.rmtree(project.run / "filtered")
    assert "Run `gmagen filter` first" in project.attempt("csv")


def test_shards_are_bounded_shuffled_and_repeatable(project, monkeypatch):
    monkeypatch.setattr(formats, "SHARD_CLIPS", 5)
    first, second = (sorted(project.export("webdataset").glob("*/*.tar")) for _ in range(2))
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    shards = []
    for path in first:
        with tarfile.open(path) as archive:
            shards.append(archive.getnames())
    assert [len(names) for names in shards] == [10, 10, 4]
    ids = [name.removesuffix(".wav") for names in shards for name in names[::2]]
    assert [name for names in shards for name in names[1::2]] == [f"{clip}.json" for clip in ids]
    in_order = list(project.expected("synthetic"))
    assert ids != in_order and sorted(ids) == sorted(in_order)


def test_the_card_gives_settings_models_and_voices_but_no_paths(project, tiny_models, corpus):
    card = (project.export("kaldi", "--with-real") / "README.md").read_text()
    settings = yaml.safe_load(card.partition("```yaml")[2].partition("```")[0])
    assert settings["l2t.steps"] == 16 and settings["l2t.model"] == "llama"
    assert "`codec`, a local copy | Not known" in card
    assert "voices derive from the speakers of the source recordings" in card
    assert "| `train_real/` | 30 |" in card and "`stage1/`" in card
    assert str(tiny_models) not in card and str(corpus) not in card


@pytest.mark.parametrize("preset", ["default", "paper", "llama2", "speechtokenizer"])
def test_the_card_has_a_licence_for_every_model_of_a_preset(tmp_path, preset):
    settings = flatten(build({"preset": preset}).model_dump())
    write_card(tmp_path, "csv", {}, {"tokens": settings}, 0)
    card = (tmp_path / "README.md").read_text()
    assert all(f"| [{settings[name]}](" in card for name in MODELS if settings[name] != "auto")
    assert "Not known" not in card and ("recombines" in card) == (preset == "default")


def test_models_from_another_run_bring_other_voices(project, gmagen, finished_project):
    flags = ["--run", project.run, "--n", 4, "--t2a", finished_project / "gmagen-run"]
    assert gmagen("synthesize", *flags) is None
    assert gmagen("filter", "--run", project.run) is None
    project.keep(read_jsonl(project.run / "synthetic/manifest.jsonl"))
    out = project.export("csv")
    assert {row["speaker"] for row in table(out / "train_synthetic.csv")} == {""}
    assert "another gmagen run" in (out / "README.md").read_text()


def test_export_needs_no_torch(project, tmp_path):
    code = (
        "import sys; from gmagen.cli import app; app(standalone_mode=False); "
        "sys.exit('torch' in sys.modules)"
    )
    flags = ["--run", project.run, "--format", "parquet", "--out", tmp_path / "out", "--with-real"]
    subprocess.run([sys.executable, "-c", code, "export", *flags], check=True)
    assert list(tmp_path.glob("out/dev/*.parquet"))
