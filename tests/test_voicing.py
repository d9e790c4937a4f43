import random
import re
from types import SimpleNamespace

import pytest
import soundfile
import torch

from gmagen.files import read_jsonl, write_jsonl
from gmagen.models.relay import Relay
from gmagen.models.remix import Remixer
from gmagen.models.t2a import voice_distances
from gmagen.models.vocabulary import Vocabulary
from gmagen.records import CARRIER, Label, Slot, Span


def memory_of(takes):
    """Each take is an intent, and its sounds as (sound, frames)."""
    frames = [torch.tensor([s for s, n in sounds for _ in range(n)]) for _, sounds in takes]
    count, noise = len(takes), torch.Generator().manual_seed(0)
    memory = SimpleNamespace(
        clip=torch.arange(count),
        meaning=torch.tensor([intent for intent, _ in takes]),
        voice=torch.randn(count, 25, generator=noise),
        timbre=torch.randn(count, 4, generator=noise),
        clip_seconds=lambda: torch.tensor([len(f) / 50 for f in frames]),
        phones_of=lambda clip: torch.eye(12)[frames[clip]],
    )
    return memory, frames


def test_a_relay_says_each_sound_once_and_only_joins_takes_with_the_same_words():
    memory, frames = memory_of(
        [
            (0, [(0, 10), (1, 10), (2, 10), (3, 10)]),
            (0, [(0, 30), (1, 8), (2, 8), (3, 8)]),
            (0, [(0, 8), (1, 8), (2, 8), (3, 30)]),
            (0, [(4, 20), (5, 20)]),
            (1, [(6, 20), (7, 20)]),
        ]
    )
    relay = Relay(memory)
    for seed in range(30):
        stretches = relay.stretches(seed % 3, random.Random(seed))
        said = torch.cat([frames[c][round(a * 50) : round(b * 50)] for c, a, b in stretches])
        assert said.unique_consecutive().tolist() == [0, 1, 2, 3]
        assert len({clip for clip, _, _ in stretches}) > 1
    assert relay.stretches(3, random.Random(0)) is None


def test_remixed_frames_say_their_label_even_for_a_value_that_nobody_said():
    values = ["next week", "this week", "next month", "this month", "next year", "last year"]
    words = ["", *sorted({word for value in values for word in value.split()})]
    clips = [
        SimpleNamespace(
            label=Label("plan", (Slot("date", value),)),
            spans=[Span(0 if w else CARRIER, w, i, i + 1) for i, w in enumerate(said)],
            features=torch.tensor([words.index(word) for word in said]),
        )
        for value in values
        for said in [["", *value.split()]]
    ]
    numbers = {word: number for number, word in enumerate(words)}
    remixer, heard = Remixer(clips, 1, numbers, random.Random(0)), set()
    for frames, label, said in (remixer.draw() for _ in range(200)):
        assert said.tolist() == frames.tolist()
        text = " ".join(words[number] for number in frames).strip()
        assert text == " ".join(slot.value for slot in label.slots)
        heard.add(text)
    assert heard == {*values, "this year", ""}


def test_a_clips_slot_spans_lie_in_order_within_it(run):
    rows = read_jsonl(run / "synthetic/manifest.jsonl")
    assert any(row["slots"] for row in rows)
    for row in rows:
        assert [{"type": s["type"], "value": s["value"]} for s in row["spans"]] == row["slots"]
        times = [span[edge] for span in row["spans"] for edge in ("start_s", "end_s")]
        assert times == sorted(times)
        assert all(0 <= time <= row["duration"] + 1e-3 for time in times)


def test_a_corpus_with_no_slots_goes_through_every_stage(gmagen, corpus, configure, tmp_path):
    for split in ("train", "dev", "test"):
        rows = [
            row | {"audio": str(corpus / row["audio"]), "slots": []}
            for row in read_jsonl(corpus / f"{split}.jsonl")
        ]
        write_jsonl(tmp_path / f"{split}.jsonl", rows)
    configure(data="train.jsonl", dev="dev.jsonl")
    assert gmagen("run", "--n", 8) is None
    assert gmagen("evaluate", "--test", "test.jsonl") is None
    folder = tmp_path / "gmagen-run/synthetic"
    for row in read_jsonl(folder / "manifest.jsonl"):
        assert soundfile.info(folder / row["audio"]).duration == pytest.approx(row["duration"])
    rejected = read_jsonl(tmp_path / "gmagen-run/filtered/rejected.jsonl")
    assert not any("unclear" in reason for row in rejected for reason in row["filter"]["reasons"])


def test_polish_and_korean_labels_come_out_as_they_went_in(gmagen, corpus, configure, tmp_path):
    names = {"paint": "pomaluj_ścianę", "stop": "작업 중지", "colour": "색상", "room": "pokój"}
    names |= {
        "red": "빨간색",
        "blue": "Błękitny",
        "dark": "짙은",
        "hall": "Łódź",
        "shed": "창고 2층",
    }
    for split in ("train", "dev", "test"):
        text = (corpus / f"{split}.jsonl").read_text().replace('"audio": "', f'"audio": "{corpus}/')
        for old, new in names.items():
            text = re.sub(rf'(?<=[" ]){old}(?=[" ])', new, text)
        (tmp_path / f"{split}.jsonl").write_text(text, "utf-8")
    configure(data="train.jsonl", dev="dev.jsonl", strategies={"filtration": False})
    assert gmagen("run", "--n", 24) is None
    assert gmagen("evaluate", "--test", "test.jsonl") is None

    def contents(path):
        labels = [Label.from_json(row) for row in read_jsonl(path)]
        return {x.intent for x in labels} | {slot for x in labels for slot in x.slots}

    taught = contents(tmp_path / "train.jsonl")
    assert {"작업 중지", Slot("색상", "짙은 Błękitny")} <= taught
    assert contents(tmp_path / "gmagen-run/filtered/manifest.jsonl") == taught
    vocabulary = Vocabulary.of([Label("x", (slot,)) for slot in taught if isinstance(slot, Slot)])
    label = Label("x", (Slot("pokój", "창고 2층"), Slot("색상", "짙은 Błękitny")))
    assert vocabulary.decode(vocabulary.encode(label)) == label


@pytest.mark.parametrize(
    ("first", "second"), [(0, 2), (1, torch.arange(3)), (torch.arange(3)[:, None], torch.arange(2))]
)
def test_voice_distances_broadcast_as_torch_does(first, second):
    memory, _ = memory_of([(0, [(0, 1)])] * 3)
    timbre, voice = (table[first] - table[second] for table in (memory.timbre, memory.voice))
    expected = [
        timbre.square().mean(-1).sqrt(),
        voice[..., :-1].square().mean(-1).sqrt() / 6,
        voice[..., -1].abs() / 0.3,
    ]
    torch.testing.assert_close(voice_distances(memory, first, second), expected)
