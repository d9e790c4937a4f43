import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from gmagen.corpora.checks import check_manifest
from gmagen.corpora.holdout import hold_out
from gmagen.corpora.manifest import read_manifest
from gmagen.files import write_jsonl
from gmagen.records import Label, Slot

ROW = {"id": "a", "audio": "x/a.wav", "intent": "café", "slots": [{"type": "n", "value": "7.50"}]}
CLEAN = json.dumps(ROW, ensure_ascii=False)


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{CLEAN}\r\n\r\n",
        CLEAN.replace("x/a", "x\\\\a"),
        CLEAN.replace("café", " cafe\u0301 "),
        CLEAN.replace('"7.50"', "7.50"),
    ],
)
def test_a_manifest_as_people_save_it_reads_the_same(tmp_path, text):
    (tmp_path / "m").write_bytes(text.encode())
    problems = []
    (row,) = read_manifest(tmp_path / "m", problems)
    assert not problems
    assert (row.audio, row.label) == (tmp_path / "x/a.wav", Label("café", (Slot("n", "7.50"),)))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["type", "value"]), inner),
    max_leaves=4,
)


@given(st.sampled_from([*ROW, "speaker"]), JSON)
def test_any_row_is_either_read_or_reported(tmp_path_factory, field, value):
    path, problems = tmp_path_factory.getbasetemp() / "any.jsonl", []
    path.write_text(json.dumps(ROW | {field: value}))
    assert len(read_manifest(path, problems)) + len(problems) == 1


def test_all_problems_are_listed_before_any_model_loads(gmagen, configure, corpus, tmp_path):
    configure(tokenizer={"codec": "/no/such/model"})
    soundfile.write(tmp_path / "silent.wav", np.zeros(8000), 16_000)
    soundfile.write(tmp_path / "long.wav", np.ones(8000 * 61), 8000)
    (tmp_path / "text.wav").write_text("not audio")
    whole = tmp_path / "whole.wav"
    soundfile.write(whole, soundfile.read(corpus / "train0.flac")[0], 16_000)
    (tmp_path / "cut.wav").write_bytes(whole.read_bytes()[:12_000])
    files = ["silent.wav", "long.wav", "text.wav", "gone.wav", "cut.wav", str(corpus / "dev0.flac")]
    rows = [ROW | {"id": name, "audio": name} for name in files]
    write_jsonl(tmp_path / "m.jsonl", [*rows, rows[0], {"id": "b", "audio": "b"}, [1]])
    message = gmagen("tokenize", "m.jsonl")
    for expected in (
        "silent.wav is silent",
        "long.wav lasts 61.00 s",
        "text.wav is not readable audio",
        "gone.wav does not exist",
        "cut.wav is cut short",
        "dev.jsonl:1 (dev0): same audio as",
        "m.jsonl:7: id 'silent.wav' is already used",
        'm.jsonl:8: "slots" must be a list',
        "m.jsonl:9: a row must be a JSON object",
    ):
        assert expected in message


@pytest.mark.parametrize("seed", range(3))
def test_holding_out_leaves_every_value_in_train(corpus, seed):
    clips = check_manifest(corpus / "train.jsonl", [])
    train, dev = hold_out(clips, 0.9, seed)
    assert len(train) + len(dev) == len(clips)
    assert len(dev) > len(train)
    in_train, in_dev = ({s for c in side for s in c.utterance.label.slots} for side in (train, dev))
    assert in_dev <= in_train
