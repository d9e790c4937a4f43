"""What the label-to-token LM may quote, and that it and the token-to-audio LM keep to it."""

import random
from types import SimpleNamespace

import torch

from gmagen.files import read_jsonl, write_jsonl
from gmagen.models.phrasebook import Phrasebook
from gmagen.models.script import Script, parts_of
from gmagen.opening import open_run
from gmagen.records import Label, Slot
from gmagen.stages.corpus import load_corpus
from gmagen.stages.generator import Generator


def book_of(scripts):
    voices = torch.rand(len(scripts), 4)
    return Phrasebook(SimpleNamespace(scripts=scripts, voice=voices, timbre=voices))


def sentence(number, word, carrier_tokens):
    label = Label("call", (Slot("who", word),))
    return Script(label, [[[number] * carrier_tokens], [[100 + number] * 3], [[50 + number]]])


def test_a_long_sentence_is_quoted_whole_around_another_clips_rare_word():
    book = book_of([sentence(number, f"name{number}", 9) for number in range(6)])
    quotes = [
        q
        for seed in range(20)
        for q in book.offer(sentence(2, "name2", 9).label, random.Random(seed))
    ]
    assert all(
        word == [[102] * 3] and after[0][0] == 50 + before[0][0] for before, word, after in quotes
    )
    assert {before[0][0] for before, _, _ in quotes} <= {0, 1, 3, 4, 5}
    assert len({before[0][0] for before, _, _ in quotes}) > 1


def test_common_words_and_the_glue_between_them_are_left_to_the_lm():
    book = book_of([sentence(number, "home", 1) for number in range(9)] + [sentence(9, "Ana", 1)])
    assert book.offer(sentence(0, "home", 1).label, random.Random(0))[0] == [None, None, None]
    assert book.offer(sentence(0, "Ana", 1).label, random.Random(0))[0] == [None, [[109] * 3], None]


def test_a_class_with_two_examples_and_no_slots_crosses_them():
    book = book_of([Script(Label("help"), [[[10 * n + at] for at in range(4)]]) for n in (1, 2)])
    for seed in range(20):
        for (pieces,) in book.offer(Label("help"), random.Random(seed)):
            assert {pieces[0][0], pieces[-1][0]} in ({10, 23}, {20, 13})
            assert {token % 10 for (token,) in pieces} == {0, 1, 2, 3}


def test_an_lm_that_has_learnt_nothing_still_says_quoted_words(run, monkeypatch):
    """The tiny run's LMs are all but untrained, and its codec gives most words one token."""
    rows, names = read_jsonl(run / "t2a/scripts.jsonl"), {}
    for row in rows:
        for part, pieces in zip(parts_of(Label.from_json(row)), row["pieces"], strict=True):
            number = names.setdefault(part.word or row["intent"], len(names))
            pieces[:] = [[number, 31 - number] for _ in pieces]
    write_jsonl(run / "t2a/scripts.jsonl", rows)

    def misread_share():
        with open_run(None, {}) as opened:
            corpus = load_corpus(opened)
            labels = [clip.spoken_label for clip in corpus.material if clip.label.slots]
            clips = Generator(opened, corpus).generate(labels, list(range(len(labels))))
        return sum(clip.misread_pieces > 0 for clip in clips) / len(clips)

    monkeypatch.setattr("gmagen.models.phrasebook._FORMULAIC_SHARE", 1)
    monkeypatch.setattr("gmagen.models.phrasebook._COMMON_TAKES", 0)
    free = misread_share()
    monkeypatch.setattr("gmagen.models.phrasebook._COMMON_TAKES", 1000)
    assert misread_share() == 0 < 0.5 < free


def test_running_out_of_memory_halves_the_batch(run, monkeypatch):
    with open_run(None, {}) as opened:
        corpus = load_corpus(opened)
        generator, sizes = Generator(opened, corpus), []
    generate = generator._chain.generate

    def on_a_small_gpu(labels, *others):
        sizes.append(len(labels))
        if len(labels) > 3:
            raise torch.OutOfMemoryError
        return generate(labels, *others)

    monkeypatch.setattr(generator._chain, "generate", on_a_small_gpu)
    assert len(generator.generate([Label("stop")] * 8, list(range(8)))) == 8
    assert sizes == [8, 4, 2, 2, 2, 2]
