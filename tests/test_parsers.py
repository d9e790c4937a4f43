"""Properties of the parsers: what is written is read, and anything else is read or reported."""

import csv
import io
import json
import re
import unicodedata
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmagen.corpora.readers.kaldi import parse_text
from gmagen.corpora.readers.massive import parse_marked
from gmagen.corpora.readers.stop import parse_tree
from gmagen.corpora.readers.tags import tagged_slots, words_of
from gmagen.corpora.reading import read_corpus
from gmagen.errors import GmagenError
from gmagen.records import Label, Slot

WORD = st.sampled_from(["007", "NA", "no", "7.50", "é", "O", "it's", "=1", "a,b;c", '"q"', "ж|"])
PHRASE = st.lists(WORD, min_size=1, max_size=3).map(" ".join)
TYPE = st.sampled_from(["room", "to_city", "B"])
SLOTS = st.lists(st.tuples(TYPE, PHRASE), max_size=4)


def pairs(fields):
    return [(slot["type"].strip(), slot["value"].strip()) for slot in fields["slots"]]


@given(
    rows=st.lists(st.tuples(PHRASE, PHRASE | st.just("")), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from(["", "\ufeff", "sep=;\n", "\ufeffAudio, March\tv2\n,,\n\n", "Audio,,\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    pad=st.sampled_from(["", " ", "\xa0"]),
    slash=st.sampled_from("/\\"),
    gap=st.sampled_from([[], ["", "", "", ""]]),
)
def test_a_table_as_people_save_it_reads_the_same(
    tmp_path_factory, rows, delimiter, newline, above, case, quoting, pad, slash, gap
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerow(pad + case(title) + pad for title in ("file name", "intent", "room", ""))
    for number, (intent, room) in enumerate(rows):
        guarded = re.sub("^=", "'=", intent)
        writer.writerows([[pad + x + pad for x in (f"ü{slash}{number}.wav", guarded, room)], gap])
    path, problems = tmp_path_factory.getbasetemp() / "saved.csv", []
    path.write_bytes((above + text.getvalue()).encode())
    found = read_corpus(path, problems)
    assert not problems
    assert [(u.audio, u.label) for u in found] == [
        (path.parent / f"ü/{number}.wav", Label(intent, (Slot("room", room),) * bool(room)))
        for number, (intent, room) in enumerate(rows)
    ]


@given(SLOTS, st.booleans(), st.sampled_from([" ".join, json.dumps, repr]), st.booleans())
def test_tags_give_back_their_slots(slots, with_ends, written, with_gaps):
    tokens, tags = [], []
    for kind, value in slots:
        count = len(value.split())
        marks = ("S" if count == 1 else "B" + "I" * (count - 2) + "E") if with_ends else None
        tokens += value.split() + ["um"] * with_gaps
        tags += [f"{mark}-{kind}" for mark in marks or "B" + "I" * (count - 1)] + ["O"] * with_gaps
    assert tagged_slots(words_of(written(tokens)), words_of(written(tags))) == slots


@given(PHRASE, SLOTS, PHRASE | st.just(""))
def test_kaldi_text_gives_back_its_label(intent, slots, said):
    fields = parse_text(f"{intent}{''.join(f' SEP {k} FILL {v}' for k, v in slots)} SEP {said}")
    assert (fields["intent"].strip(), pairs(fields), fields["text"].strip()) == (
        intent,
        slots,
        said,
    )


@given(SLOTS, PHRASE)
def test_a_marked_sentence_gives_back_its_slots_and_words(slots, between):
    fields = parse_marked(f" {between} ".join(f"[{kind} : {value}]" for kind, value in slots))
    assert pairs(fields) == slots
    assert fields["text"] == f" {between} ".join(value for _, value in slots)


@given(SLOTS, st.integers(0, 3))
def test_a_parse_is_flattened_to_its_top_slots(slots, depth):
    def nested(value):
        first, *rest = value.split()
        return " ".join(["[IN:X [SL:Y " * depth + first + " ] ]" * depth, *rest])

    fields = parse_tree(f"[IN:TOP {''.join(f'um [SL:{k} {nested(v)} ] ' for k, v in slots)}]")
    assert (fields["intent"], pairs(fields)) == ("TOP", slots)


SAMPLES = {
    "a.csv": 'audio,intent,room,slots\na.wav,go,hall,"[{""type"": ""a"", ""value"": 1}]"\n',
    "b.csv": "audio;intent;tokens;tags\na.wav;go;['to', 'x'];O B-a\n",
    "c.csv": "path,semantics\na.wav,\"{'intent': 'a', 'slots': {'n': 1.5}}\"\n",
    "d.tsv": "file_id\tdecoupled_normalized_seqlogical\na.wav\t[IN:A [SL:B [IN:C x ] ] ]\n",
    "e.csv": "audio,intent_str,annot_utt\na.wav,go,to [a : b]\n",
    "f.csv": "filepath,text_asr,intent\nen-US~A/a.wav,hi,A\n",
    "g.csv": "path,action,object,location\na.wav,go,none,hall\n",
    "h.json": '{"a.wav": {"intent": "go", "slots": {"a": "b"}}}',
    "i.jsonl": '{"scenario": "a", "action": "b", "recordings": [{"file": "a.wav"}], '
    '"tokens": [{"surface": "x"}], "entities": [{"type": "t", "span": [0]}]}',
    "metadata.jsonl": '{"file_name": "a.wav", "label": "go", "slots": {"a": "b"}}',
    "dataset.json": '{"intents": {"go": {"utterances": '
    '[{"data": [{"text": "x", "slot_name": "a"}]}]}}}',
    "text": "a go SEP a FILL b SEP\n",
}
PIECES = re.compile(r'"\w+"|\w+|.', re.DOTALL)
JUNK = st.sampled_from([*"\"'[]{},;:\t\n\0 ", "", "null", "[]", "{}", "7", "SEP", "[" * 2000])


@pytest.mark.parametrize("name", SAMPLES)
@given(edits=st.lists(st.tuples(st.integers(0, 99), JUNK | st.text(max_size=3)), max_size=2))
def test_a_damaged_file_is_read_or_reported(tmp_path_factory, name, edits):
    folder = tmp_path_factory.getbasetemp() / "damaged"
    (folder / "speech_corpus").mkdir(parents=True, exist_ok=True)
    (folder / "speech_corpus/metadata.json").write_text('{"0": {"filename": "a", "text": "x"}}')
    (folder / "wav.scp").write_text("a a.wav")
    pieces = PIECES.findall(SAMPLES[name])
    for position, junk in edits:
        pieces[position % len(pieces)] = junk
    (folder / name).write_bytes("".join(pieces).encode())
    found = []
    with suppress(GmagenError):
        found = read_corpus(folder / ("wav.scp" if name == "text" else name), [])
    assert edits or len(found) == 1
    for label in (u.label for u in found):
        assert all(x and x == x.strip() for x in (label.intent, *sum(label.slots, ())))


def test_a_python_literal_is_never_run(tmp_path):
    code = f"__import__('os').mkdir('{tmp_path.as_posix()}/ran')"
    (tmp_path / "a.csv").write_text(f"path,semantics\na.wav,{code}\n")
    problems = []
    assert not read_corpus(tmp_path / "a.csv", problems)
    assert "not a Python literal" in problems[0]
    assert not (tmp_path / "ran").exists()


def test_a_name_is_found_in_either_unicode_form(tmp_path):
    (tmp_path / unicodedata.normalize("NFD", "café.wav")).touch()
    (tmp_path / "a.csv").write_bytes("audio,intent\ncaf\xe9.wav,go\n".encode())
    assert read_corpus(tmp_path / "a.csv", [])[0].audio.exists()


def test_a_bad_row_is_named_by_its_line(tmp_path):
    rows = ["Takes", "audio,intent", 'a.wav,"two', 'lines"', "", "b.wav,x,y", "c.wav,", "a.wav,x"]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    problems = []
    assert [u.id for u in read_corpus(tmp_path / "a.csv", problems)] == ["a", "a#2"]
    assert [re.search(r"csv:(\d)", problem)[1] for problem in problems] == ["6", "7"]
