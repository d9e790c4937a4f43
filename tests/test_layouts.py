"""Every layout, built small from its makers' description, and read back."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import soundfile
from pyarrow import parquet

from gmagen import audio
from gmagen.config import CorpusSettings, Settings
from gmagen.corpora import cache
from gmagen.corpora.checks import check_manifest
from gmagen.corpora.reading import read_corpus
from gmagen.errors import GmagenError
from gmagen.files import digest, read_json, read_jsonl, write_bytes, write_jsonl
from gmagen.stages.data import check_data


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setenv("GMAGEN_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)


def sound(name, seconds=0.3):
    """A clip that only this name gives."""
    rng = np.random.default_rng(int(digest(name), 16))
    return audio.wav_bytes(rng.uniform(-0.3, 0.3, int(seconds * audio.RATE_HZ)))


def make(folder, files):
    """None stands for a clip."""
    for name, content in files.items():
        content = sound(name) if content is None else content
        write_bytes(folder / name, content.encode() if isinstance(content, str) else content)
    return folder


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, sound(name) if content is None else content)
    return buffer.getvalue()


def table(columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    buffer = io.BytesIO()
    parquet.write_table(pyarrow.table(columns, metadata=metadata), buffer)
    return buffer.getvalue()


def embedded(*names):
    return [{"bytes": sound(name), "path": name} for name in names]


def classes(*names):
    return {"_type": "ClassLabel", "names": names}


def sentence(*files):
    row = {"slurp_id": 1, "scenario": "oven", "action": "pre_heat", "intent": "pre_heat"}
    row |= {"sentence": "for Ann's tea", "entities": [{"type": "meal", "span": [1, 2, 3]}]}
    row["tokens"] = [{"surface": word} for word in ("for", "Ann", "'s", "tea")]
    return json.dumps(row | {"recordings": [{"file": file} for file in files]})


FSC = ",path,speakerId,transcription,action,object,location\n"
TIMERS = "path,semantics,speakerId,transcription\n"
SUM = {"intent": "Sum", "slots": {"a": 0, "op": " minus "}}
STOP = "file_id\tdomain\tgender\tnormalized_utterance\tdecoupled_normalized_seqlogical\n"
MINDS = "filepath,text_asr,text_translated,intent\n"
MINDS_PARTS = {
    "text.zip": zipped(
        {
            "pl-PL.csv": MINDS + "pl-PL~FREEZE/1.wav,zamroź kartę,freeze it,FREEZE\n",
            "ko-KR.csv": MINDS + "ko-KR~PAY_BILL/1.wav,요금 납부,pay,PAY_BILL\n",
            "__MACOSX/._ko-KR.csv": b"\xff",
        }
    ),
    "audio.zip": zipped({"pl-PL~FREEZE/1.wav": None, "ko-KR~PAY_BILL/1.wav": None}),
}
MINDS_CLIPS = [
    ("ko-KR~PAY_BILL/1.wav", "pay_bill", None, None, "요금 납부"),
    ("pl-PL~FREEZE/1.wav", "freeze", None, None, "zamroź kartę"),
]
# The format, its files, and each clip's audio, label, speaker, split and transcript.
CORPORA = [
    (
        "csv",
        {
            "labels.tsv": "file\tlabel\troom\troom\tduration\nx.wav\t007\tNA\tno\t0.3\n",
            "audio/x.wav": None,
        },
        [("audio/x.wav", "007; room=NA; room=no", None, None, None)],
    ),
    (
        "csv",
        {
            "a.csv": "audio,intent,tokens,tags,subset\n"
            "x.wav,go,to new york now,O B-to I-to B-at,val\n",
            "x.wav": None,
        },
        [("x.wav", "go; to=new york; at=now", None, "dev", "to new york now")],
    ),
    (
        "folders",
        {
            "go/ann_nohash_0.wav": None,
            "no/bo_nohash_0.wav": None,
            "no/._bo_nohash_0.wav": "junk",
            "_background_noise_/hum.wav": None,
            "gmagen-run/run.json": "{}",
            "gmagen-run/synthetic/1.wav": None,
            "testing_list.txt": "no/bo_nohash_0.wav\n",
        },
        [
            ("go/ann_nohash_0.wav", "go", "ann", "train", None),
            ("no/bo_nohash_0.wav", "no", "bo", "test", None),
        ],
    ),
    (
        "folders",
        {"train/go/1.wav": None, "valid/go/1.wav": None},
        [
            ("train/go/1.wav", "go", None, "train", None),
            ("valid/go/1.wav", "go", None, "dev", None),
        ],
    ),
    (
        "folders",
        {"bus/1.wav": None, "train/1.wav": None},
        [("bus/1.wav", "bus", None, None, None), ("train/1.wav", "train", None, None, None)],
    ),
    (
        "slurp",
        {
            "dataset/slurp/devel.jsonl": sentence("a.flac", "b.flac"),
            "dataset/slurp/train_synthetic.jsonl": sentence("a.flac"),
            "dataset/slurp/metadata.json": '{"1": {"recordings": {"b.flac": {"usrid": "FO-1"}}}}',
            **dict.fromkeys(f"audio/slurp_{x}.flac" for x in ("real/a", "real/b", "synth/a")),
        },
        [
            (f"audio/slurp_{name}.flac", "oven_pre_heat; meal=ann 's tea", *rest, "for Ann's tea")
            for name, *rest in [
                ("real/a", None, "dev"),
                ("real/b", "FO-1", "dev"),
                ("synth/a", None, "synthetic"),
            ]
        ],
    ),
    ("minds14", MINDS_PARTS, MINDS_CLIPS),
    ("minds14", {"all.zip": zipped({f"M/{n}": c for n, c in MINDS_PARTS.items()})}, MINDS_CLIPS),
    (
        "minds14",
        {
            "fr-FR/train-00000-of-00001.parquet": table(
                {
                    "path": ["fr-FR~FREEZE/1.wav"],
                    "audio": embedded("1.wav"),
                    "transcription": ["gèle"],
                    "english_transcription": ["freeze"],
                    "intent_class": [1],
                    "lang_id": [0],
                },
                intent_class=classes("abroad", "freeze"),
                lang_id=classes("fr-FR"),
            )
        },
        [("1.wav", "freeze", None, "train", "gèle")],
    ),
    (
        "speech-massive",
        {
            f"de-DE/{split}-00000-of-00001.parquet": table(
                {
                    "id": ["4"],
                    "locale": ["de-DE"],
                    "intent": [3],
                    "intent_str": ["wake"],
                    "annot_utt": ["um [time : 7:30] bitte"],
                    "audio": embedded(f"{split}.wav"),
                    "speaker_id": ["p"],
                }
            )
            for split in ("train", "train_115", "validation")
        },
        [
            ("train.wav", "wake; time=7:30", "p", "train", "um 7:30 bitte"),
            ("validation.wav", "wake; time=7:30", "p", "dev", "um 7:30 bitte"),
        ],
    ),
    (
        "parquet",
        {
            "data/test-00000-of-00001.parquet": table(
                {
                    "speech": embedded("../../up.wav"),
                    "label": [0],
                    "tokens": [["明", "天", "吧"]],
                    "ner_tags": [[1, 2, 0]],
                },
                label=classes("ask"),
                ner_tags={"feature": classes("O", "B-day", "I-day")},
            )
        },
        [("../../up.wav", "ask; day=明天", None, "test", "明 天 吧")],
    ),
    (
        "audiofolder",
        {
            "train/metadata.jsonl": json.dumps(
                {"file_name": "1.wav", "intent": "a", "slots": '[{"type": "n", "value": 7.50}]'}
            ),
            "test/metadata.csv": "file_name,label\n1.wav,b\n",
            "train/1.wav": None,
            "test/1.wav": None,
        },
        [
            ("test/1.wav", "b", None, "test", None),
            ("train/1.wav", "a; n=7.50", None, "train", None),
        ],
    ),
    (
        "audiofolder",
        {
            "metadata.parquet": table(
                {"file_name": ["train/1.wav", "test/1.wav"], "label": [7, 8]}
            ),
            "train/1.wav": None,
            "test/1.wav": None,
        },
        [("train/1.wav", "7", None, "train", None), ("test/1.wav", "8", None, "test", None)],
    ),
    (
        "fsc",
        {
            "data/train_data.csv": FSC + "0,wavs/speakers/s/1.wav,s,Heat up,increase,heat,none\n",
            "data/valid_data.csv": FSC + "0,wavs/speakers/t/1.wav,t,Off,deactivate,lamp,hall\n",
            "data/speaker_demographics.csv": "speakerId,age\ns,40\n",
            "wavs/speakers/s/1.wav": None,
            "wavs/speakers/t/1.wav": None,
        },
        [
            ("wavs/speakers/s/1.wav", "increase; object=heat", "s", "train", "Heat up"),
            ("wavs/speakers/t/1.wav", "deactivate; object=lamp; location=hall", "t", "dev", "Off"),
        ],
    ),
    (
        "timers",
        {
            **{
                f"{name}.csv": TIMERS + f'{name}/1.wav,"{SUM}",s,x\n'
                for name in ("train-real", "train-synth")
            },
            "train-real/1.wav": None,
            "train-synth/1.wav": None,
        },
        [
            ("train-real/1.wav", "Sum; a=0; op=minus", "s", "train", "x"),
            ("train-synth/1.wav", "Sum; a=0; op=minus", "s", "synthetic", "x"),
        ],
    ),
    (
        "stop",
        {
            "manifests/eval.tsv": STOP + "eval_0/map_eval_0/1.wav\tmap\tf\tgo\t"
            "[IN:GO [SL:TO [IN:FIND [SL:WHO my ] [SL:KIND gym ] ] ] [SL:AT noon ] ]\n",
            "manifests/test.tsv": STOP + "test_0/map_test_0/1.wav\tmap\tf\tend\t[IN:END ]\n",
            "eval_0/map_eval/1.wav": None,
            "test_0/map_test_0/1.wav": None,
        },
        [
            ("eval_0/map_eval/1.wav", "GO; TO=my gym; AT=noon", None, "dev", "go"),
            ("test_0/map_test_0/1.wav", "END", None, "test", "end"),
        ],
    ),
    (
        "snips",
        {
            "dataset.json": '{"intents": {"Dim": {"utterances": [{"data": [{"text": "unheard"}]}, '
            '{"data": [{"text": "dim the "}, {"text": "hall\\n", "slot_name": "room"}]}]}}}',
            "speech_corpus/metadata.json": '{"0": {"filename": "0.wav", "text": "dim the hall", '
            '"worker": {"id": "w"}}}',
            "speech_corpus/audio/0.wav": None,
        },
        [("speech_corpus/audio/0.wav", "Dim; room=hall", "w", None, "dim the hall")],
    ),
    (
        "picovoice",
        {
            "data/label/label.json": '{"1.wav": {"intent": "order", "slots": {"cupSize": " big"}}}',
            "data/speech/clean/1.wav": None,
        },
        [("data/speech/clean/1.wav", "order; cupSize=big", None, None, None)],
    ),
    (
        "kaldi",
        {
            "data/train/wav.scp": "a wav/a 1.wav\nb\twav/b.wav\n",
            "data/train/text": "a wake SEP at FILL six am SEP up at six am\nb stop SEP\n",
            "data/train/utt2spk": "a ann\nb b\n",
            "data/eval/wav.scp": "a wav/c.wav\n",
            "data/eval/text": "a turn it off\n",
            "data/eval/utt2intent": "a lights off\n",
            **dict.fromkeys(["wav/a 1.wav", "wav/b.wav", "wav/c.wav"]),
        },
        [
            ("wav/c.wav", "lights off", None, "test", "turn it off"),
            ("wav/a 1.wav", "wake; at=six am", "ann", "train", "up at six am"),
            ("wav/b.wav", "stop", None, "train", None),
        ],
    ),
]


@pytest.mark.parametrize("how", ["recognised", "named", "archived"])
@pytest.mark.parametrize(("name", "files", "expected"), CORPORA, ids=[c[0] for c in CORPORA])
def test_a_download_is_read_as_it_is(tmp_path, name, files, expected, how):
    path, problems = make(tmp_path / "données", files), []
    if how == "archived":
        path = tmp_path / shutil.make_archive("all", "gztar", tmp_path, "données")
    found = read_corpus(path, problems, CorpusSettings(format=name if how == "named" else None))
    assert not problems
    assert [(str(u.label), u.speaker, u.split, u.text) for u in found] == [e[1:] for e in expected]
    assert [u.audio.read_bytes() for u in found] == [sound(e[0]) for e in expected]


def test_one_language_can_be_chosen(tmp_path):
    make(tmp_path, MINDS_PARTS)
    (clip,) = read_corpus(tmp_path, [], CorpusSettings(language="pl"))
    assert (clip.id, clip.language) == ("pl-PL~FREEZE/1", "pl-PL")
    with pytest.raises(GmagenError, match="no language 'p', only ko-KR, pl-PL"):
        read_corpus(tmp_path, [], CorpusSettings(language="p"))


def test_segments_are_cut_from_a_long_recording_and_commands_are_not_run(tmp_path):
    segments = {"a": "long 1 1.5", "b": "long 69 -1", "c": "long 69 75", "d": "piped 0 1", "e": "x"}
    files = {"long.wav": sound("long", 70), "wav.scp": "long long.wav\npiped touch ran |\n"}
    files["segments"] = "".join(f"{key} {line}\n" for key, line in segments.items())
    files["text"] = "".join(f"{key} go\n" for key in segments)
    problems = []
    first, last = read_corpus(make(tmp_path, files), problems)
    whole = soundfile.read(tmp_path / "long.wav", dtype="float32")[0]
    assert np.array_equal(audio.read(first.audio), whole[16_000:24_000])
    assert np.array_equal(audio.read(last.audio), whole[-16_000:])
    for problem, cause in zip(problems, ["ends before 75", "shell", "id recording"], strict=True):
        assert cause in problem
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "audio,intent\n", "b.csv": "audio,intent\n"}, "a.csv, b.csv. Name the one"),
        ({"a.csv": "clip,what\n", "ann/1.wav": None, "bo/1.wav": None}, "corpus.audio_column"),
        ({"a.csv": "audio,what\n"}, "corpus.intent_column"),
        ({"a.csv": "audio,intent,Intent\n"}, "two columns named intent"),
        ({"a.csv": 'audio,intent\na.wav,"x\nb.wav,y\n'}, "a.csv:2: a quote is not closed"),
        ({"a.csv": "audio,intent,start,end\na.wav,x,0,1\n"}, "a table lists whole files"),
        ({"a.csv": "audio,intent\n".encode("utf-16")}, "not UTF-8"),
        ({"a.csv": "audio,intent\n" + "x" * 200_000}, "a.csv:2: longer than the limit"),
        ({"a.parquet": "text"}, "as parquet"),
        ({"audio/1.wav": None}, "Cannot tell how"),
        ({"a.zip": zipped({"a.wav": None})[:-30]}, "Cannot unpack"),
        ({"a.zip": zipped({"../up.wav": None})}, "outside its folder"),
        ({"a.zip": zipped({"..\\up.wav": None})}, "outside its folder"),
        ({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": b""})})})}, "nested past"),
        ({"a.zip": zipped({"b.zip": zipped({"zeros": bytes(10**6)})})}, "unpacks to more than"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, monkeypatch, files, cause):
    monkeypatch.setattr(cache, "FREE_BYTES", 100_000)
    with pytest.raises(GmagenError, match=cause):
        read_corpus(make(tmp_path, files), [])
    assert not list(cache.cache_root().iterdir())


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.REGTYPE])
def test_a_tar_member_cannot_lead_outside(tmp_path, kind):
    member = tarfile.TarInfo(str(tmp_path / "out") if kind == tarfile.REGTYPE else "link")
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open("a.tar", "w") as archive:
        archive.addfile(member)
    with pytest.raises(GmagenError, match=r"a link|outside its folder"):
        read_corpus(tmp_path / "a.tar", [])
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar"]


@pytest.mark.parametrize("one_file", ["all", "train", None])
def test_each_job_takes_its_own_split(tmp_path, one_file):
    make(tmp_path, {"train.wav": None, "dev.wav": None, "test.wav": "not audio"})
    rows = {split: f"{split}.wav,go,{split}\n" for split in ("train", "dev", "test")}
    tables = {one_file: "".join(rows.values())} if one_file else rows
    make(tmp_path, {f"{name}.csv": f"audio,intent,split\n{x}" for name, x in tables.items()})
    splits = check_data(Settings(data=str(tmp_path))).splits
    assert [[clip.utterance.id for clip in x] for x in splits.values()] == [["train"], ["dev"], []]
    problems = []
    assert not check_manifest(tmp_path, problems, role="test")
    assert len(problems) == 1
    assert "test.wav is not readable" in problems[0]


def test_a_test_split_is_trained_on_only_if_its_file_is_named(tmp_path):
    make(tmp_path, {"test.csv": "audio,intent\na.wav,go\n"})
    with pytest.raises(GmagenError, match="no train split"):
        read_corpus(tmp_path, [], role="data")
    assert len(read_corpus(tmp_path / "test.csv", [], role="data")) == 1


def test_settings_for_the_data_do_not_break_other_inputs(tmp_path, corpus):
    make(tmp_path, {"a.txt": "Clip;Wish;Where;Mood\n1.wav;go;hall;glad\n", "1.wav": None})
    make(tmp_path, {"dev.csv": "audio,intent,where\n2.wav,go,shed\n", "2.wav": None})
    named = {"format": "csv", "audio_column": "clip", "intent_column": "wish"}
    inputs = {"data": "a.txt", "dev": "dev.csv", "extra": str(corpus / "extra.jsonl")}
    splits = check_data(Settings(**inputs, corpus=named | {"slot_columns": ["where"]})).splits
    labels = [str(splits[name][0].utterance.label) for name in ("train", "dev")]
    assert (labels, len(splits["extra"])) == (["go; where=hall", "go; where=shed"], 4)
    with pytest.raises(GmagenError, match="no column wher"):
        check_data(Settings(**inputs, corpus=named | {"slot_columns": ["wher"]}))


def test_a_run_on_embedded_audio_skips_bad_rows_and_outlives_the_cache(gmagen, configure, corpus):
    for split in ("train", "dev"):
        rows = read_jsonl(corpus / f"{split}.jsonl")
        rows = [row | {"audio": {"bytes": (corpus / row["audio"]).read_bytes()}} for row in rows]
        rows += [rows[0] | {"id": "bad", "audio": {"bytes": b"?"}}, rows[0] | {"intent": None}]
        parquet.write_table(pyarrow.Table.from_pylist(rows), f"{split}.parquet")
    configure(data=".", dev=None)
    assert "Found 4 problem(s)" in gmagen("tokenize")
    assert gmagen("tokenize", "--skip-bad") is None
    clips = read_jsonl(Path("gmagen-run/tokens/clips.jsonl"))
    assert [clip["split"] for clip in clips] == 30 * ["train"] + 6 * ["dev"]
    shutil.rmtree(cache.cache_root())
    assert gmagen("train-l2t") is None
    assert digest(audio.read(Path(clips[0]["audio"])).tobytes()) == clips[0]["audio_digest"]


@pytest.mark.parametrize("key", [{"id": "b/1"}, {"id": "1", "audio": "set/b/1.wav"}])
def test_gold_can_have_any_layout_and_needs_no_audio(gmagen, tmp_path, capsys, key):
    make(tmp_path, {f"set/{x}.csv": f"audio,intent\nb/1.wav,{x}\n" for x in ("train", "test")})
    write_jsonl(tmp_path / "guess.jsonl", [key | {"intent": "test", "slots": []}])
    assert gmagen("score", "set", "guess.jsonl", "--json") is None
    figures = json.loads(capsys.readouterr().out)
    assert (figures["intent_accuracy"], figures["coverage"]) == (1, 1)


def test_a_run_follows_a_corpus_that_has_moved(gmagen, configure, corpus, tmp_path):
    configure(data=str(shutil.copytree(corpus, tmp_path / "old")), dev=None)
    assert gmagen("tokenize") is None
    configure(data=str(moved := (tmp_path / "old").rename(tmp_path / "new")), dev=None)
    assert gmagen("train-l2t") is None
    clips = read_jsonl(tmp_path / "gmagen-run/tokens/clips.jsonl")
    assert [clip["audio"] for clip in clips] == [str(moved / f"{c['id']}.flac") for c in clips]
    assert len(clips) == 36


def test_evaluate_takes_the_test_split(run, gmagen, corpus):
    archive = shutil.make_archive("all", "zip", corpus)
    assert gmagen("evaluate", "--test", archive, "--compare", f"tts={corpus}") is None
    report = read_json(run / "evaluation.json")
    assert (report["test_clips"], report["arms"]["tts"]["added_clips"]) == (8, 4)
