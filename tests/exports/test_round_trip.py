"""Whatever a label holds, reading an export gives it back with its audio, or it is refused."""

import csv
import io
import json
import re
import tarfile
import unicodedata

import pytest
import soundfile
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from gmagen.corpora.manifest import text_field
from gmagen.corpora.reading import read_corpus
from gmagen.errors import GmagenError
from gmagen.files import read_jsonl
from gmagen.records import Label, Slot

TRAPS = [*"\"',;|$=+-@\\_ {}[]#\u200c", "$data_root", "007", "7", "7.50", "NA", "none", "SEP", "é"]
pieces = st.sampled_from(TRAPS) | st.characters(codec="utf-8", exclude_characters="\0")
raw = st.lists(pieces | st.just("\n"), min_size=1, max_size=4).map("".join)


@st.composite
def accepted(draw):
    """Text that gmagen's readers take, as they leave it."""
    try:
        return text_field({"text": draw(raw)}, "text")
    except GmagenError:
        reject()


clean = accepted()
# Each example rewrites the labels and gets a new folder, so examples can share a project.
quick = settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])


def labels(text):
    return st.builds(Label, text, st.lists(st.builds(Slot, text, text), max_size=3).map(tuple))


def texts(label):
    return [label.intent, *(text for slot in label.slots for text in slot)]


def assert_holds(project, found, change=lambda label: label):
    """`found` has each id's label and audio file."""
    expected = project.expected("synthetic")
    assert {key: label.sorted() for key, (label, _) in found.items()} == {
        key: change(label).sorted() for key, (label, _) in expected.items()
    }
    for key, (_, file) in found.items():
        assert soundfile.read(file, dtype="int16")[0].tolist() == expected[key][1]


def read_back(path):
    problems = []
    utterances = read_corpus(path, problems)
    assert not problems
    return utterances


@pytest.mark.parametrize("name", ["csv", "audiofolder", "parquet"])
@quick
@given(st.lists(labels(clean), min_size=1, max_size=3), st.none() | clean)
def test_gmagen_reads_its_tables(project, name, drawn, speaker):
    project.relabel(drawn)
    project.change_corpus(lambda row: {"speaker": speaker})
    utterances = read_back(project.export(name))
    assert_holds(project, {u.id: (u.label, u.audio) for u in utterances})
    assert {u.speaker for u in utterances} == {speaker}


@quick
@given(labels(clean))
def test_gmagen_reads_its_kaldi_folder(project, label):
    def as_written(label):
        slots = (
            Slot(kind.replace(" ", "_"), unicodedata.normalize("NFC", value.lower()))
            for kind, value in label.slots
        )
        return Label(label.intent.replace(" ", "_"), tuple(slots))

    project.relabel([label])
    if error := project.attempt("kaldi"):
        assert "no way to write" in error
        assert re.search(r"SEP|#0|[\x00-\x1f\x7f-\x9f]", " ".join(texts(label)))
    else:
        found = {u.id: (u.label, u.audio) for u in read_back(project.out)}
        assert_holds(project, found, as_written)


@pytest.mark.parametrize("name", ["csv", "kaldi", "audiofolder", "parquet"])
def test_gmagen_reads_the_real_splits_apart(project, name):
    utterances = read_back(project.export(name, "--with-real"))
    for split in ("synthetic", "train", "dev"):
        assert {u.id for u in utterances if u.split == split} == set(project.expected(split))


@quick
@given(st.lists(labels(raw), min_size=1, max_size=3))
def test_lhotse(project, drawn):
    project.relabel(drawn)
    out = project.export("lhotse")
    files = {
        row["id"]: row["sources"][0]["source"]
        for row in read_jsonl(out / "recordings_train_synthetic.jsonl")
    }
    found = {
        row["id"]: (Label.from_json(row["custom"]), files[row["recording_id"]])
        for row in read_jsonl(out / "supervisions_train_synthetic.jsonl")
    }
    assert_holds(project, found)


@quick
@given(st.lists(labels(raw), min_size=1, max_size=3))
def test_webdataset(project, drawn):
    project.relabel(drawn)
    with tarfile.open(project.export("webdataset") / "train_synthetic/00000.tar") as archive:
        contents = [archive.extractfile(member).read() for member in archive]
    rows, sounds = map(json.loads, contents[1::2]), map(io.BytesIO, contents[::2])
    found = {r["id"]: (Label.from_json(r), wav) for r, wav in zip(rows, sounds, strict=True)}
    assert_holds(project, found)


def without_empty_action(label):
    """`a_` and `a` are both the scenario `a` with no action."""
    return Label(re.sub(r"\A([^_]*)_\Z", r"\1", label.intent), label.slots)


@quick
@given(labels(raw))
def test_nemo(project, parsers, label):
    def as_written(label):
        slots = tuple(Slot(kind.lower(), value.lower()) for kind, value in label.slots)
        return without_empty_action(Label(label.intent.lower(), slots))

    project.relabel([label])
    (row,) = read_jsonl(project.export("nemo") / "train_synthetic.json")
    file = project.out / row["audio_filepath"]
    assert_holds(project, {file.stem: (parsers["slurp"](row["text"]), file)}, as_written)
    assert row["duration"] == soundfile.info(file).duration


@pytest.mark.parametrize("dialect", ["slurp", "timers", "fsc"])
@quick
@given(labels(raw))
def test_speechbrain(project, parsers, dialect, label):
    project.relabel([label])
    if error := project.attempt(f"speechbrain {dialect}"):
        repeats = len(dict(label.slots)) < len(label.slots)
        unfit = any(re.search(r'["|$]|none', t) or not t.isprintable() for t in texts(label))
        assert "cannot hold" in error
        assert {"slurp": False, "timers": repeats, "fsc": repeats or unfit}[dialect]
        return
    with (project.out / "train_synthetic.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file, skipinitialspace=True)
    assert not re.search(r"\$[\w.]", " ".join(row.values()))
    found = {row["ID"]: (parsers[dialect](row["semantics"]), row["wav"])}
    assert_holds(project, found, without_empty_action if dialect == "slurp" else lambda x: x)
