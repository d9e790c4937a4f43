"""A finished run whose labels a test can choose, since exporting never listens to a clip."""

import ast
import itertools
import json
import shutil

import pytest
import soundfile

from gmagen.files import read_jsonl, write_jsonl
from gmagen.records import Label, Slot


class Project:
    def __init__(self, folder, gmagen):
        self.run, self._gmagen = folder / "gmagen-run", gmagen
        self._outs = (folder / f"out {number}" for number in itertools.count())
        self.synthetic = read_jsonl(self.run / "synthetic/manifest.jsonl")
        self.corpus = read_jsonl(self.run / "tokens/clips.jsonl")
        self.keep(self.synthetic)

    def keep(self, rows):
        """Make these the clips that passed the filter."""
        self.kept = [row | {"audio": f"../synthetic/{row['audio']}"} for row in rows]
        write_jsonl(self.run / "filtered/manifest.jsonl", self.kept)

    def change_corpus(self, change):
        self.corpus = [row | change(row) for row in self.corpus]
        write_jsonl(self.run / "tokens/clips.jsonl", self.corpus)

    def relabel(self, labels):
        """One kept clip for each label. The real clips take the labels in turn."""
        self.keep([row | x.to_json() for row, x in zip(self.synthetic, labels, strict=False)])
        turns = itertools.cycle(labels)
        self.change_corpus(lambda row: next(turns).to_json())

    def attempt(self, name, *flags, out=None):
        """The command's error, or None. A dialect follows its format, after a space."""
        layout, _, dialect = name.partition(" ")
        self.out = out or next(self._outs)
        flags += ("--dialect", dialect) if dialect else ()
        return self._gmagen(
            "export", "--run", self.run, "--format", layout, "--out", self.out, *flags
        )

    def export(self, name, *flags):
        assert self.attempt(name, *flags) is None
        return self.out

    def expected(self, *splits):
        """The label and samples in the run of each exported id of some splits."""
        rows = {row["id"]: row for row in self.corpus if row["split"] in splits}
        rows |= {row["id"]: row for row in self.kept if "synthetic" in splits}
        found = {}
        for line in (self.out / "origins.jsonl").read_bytes().splitlines():
            origin = json.loads(line)
            if row := rows.pop(origin["original_id"], None):
                samples, _ = soundfile.read(self.run / "filtered" / row["audio"], dtype="int16")
                found[origin["id"]] = (Label.from_json(row).sorted(), samples.tolist())
        assert found and not rows
        return found


def slurp_label(semantics):
    row = ast.literal_eval(semantics.replace("|", ","))  # as the recipe does
    intent = f"{row['scenario']}_{row['action']}" if row["action"] else row["scenario"]
    return Label(intent, tuple(Slot(e["type"], e["filler"]) for e in row["entities"]))


def timers_label(semantics):
    row = ast.literal_eval(semantics)
    return Label(row["intent"], tuple(Slot(k, str(v)) for k, v in row["slots"].items()))


def fsc_label(semantics):
    _, intent, *texts = semantics.split('"')[1::2]
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return Label(intent, tuple(Slot(kind, value) for kind, value in pairs if value != "none"))


@pytest.fixture(scope="session")
def parsers():
    """From each SpeechBrain dialect's semantics back to a label."""
    return {"slurp": slurp_label, "timers": timers_label, "fsc": fsc_label}


@pytest.fixture
def project(finished_project, tmp_path, gmagen):
    shutil.copytree(finished_project, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path, gmagen)
