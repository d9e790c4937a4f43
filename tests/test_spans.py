import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gmagen.records import CARRIER, Label, Slot, split_words
from gmagen.spans.aligner import Alignment, Heard, align
from gmagen.spans.cuts import cut_spans
from gmagen.spans.lattice import best_states


@given(st.lists(st.integers(1, 2), min_size=1, max_size=2), st.integers(0, 1000))
def test_the_search_finds_the_best_of_all_legal_paths(sizes, seed):
    scores = np.random.default_rng(seed).normal(size=(5, sum(sizes)))
    slots = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])

    def is_legal(path):
        said = "".join(
            "." if state == CARRIER else str(state) for state, _ in itertools.groupby(path)
        )
        wanted = ["".join(map(str, states)) for states in slots]
        return len(said.replace(".", "")) == sum(sizes) and all(slot in said for slot in wanted)

    def total(path):
        return sum(scores[t, state] for t, state in enumerate(path) if state != CARRIER)

    legal = filter(is_legal, itertools.product(range(CARRIER, sum(sizes)), repeat=5))
    assert tuple(best_states(scores, sizes)) == max(legal, key=total)


def test_a_label_with_many_slots_keeps_its_order():
    path = best_states(np.random.default_rng(0).normal(size=(60, 20)), [1] * 20)
    assert list(dict.fromkeys(path[path != CARRIER])) == list(range(20))


def test_words_are_found_from_unordered_labels_with_no_spelling():
    rng = random.Random(0)
    torch.manual_seed(0)
    words = ["ab", "cd", "ef", "gh", "ij", "kl"]
    sounds = {word: 2 * torch.randn(2, 24) for word in ["", *words]}
    clips, truths = [], []
    for _ in range(40):
        first, second = rng.sample(words, 2)
        said = [
            (w, half)
            for w in ("", first, "", second)
            for half in (0, 1)
            for _ in range(rng.randint(3, 6))
        ]
        frames = torch.stack([sounds[word][half] for word, half in said])
        label = Label("x", (Slot("t", first), Slot("t", second))).sorted()
        clips.append(Heard(label, frames + torch.randn_like(frames), frames[:, :0], True))
        truths += [word for word, _ in said]
    found = [
        "" if index == CARRIER else alignment.words[index][1]
        for alignment in align(clips, {}, lambda _: None)
        for index in alignment.frame_words
    ]
    assert np.mean(np.array(found) == np.array(truths)) > 0.95


def test_a_word_said_once_keeps_its_length_among_carriers_of_the_same_letters():
    """Each letter has several sounds, which the carrier's mixture learns and one mean cannot."""
    rng, alphabet = random.Random(0), "abcdefghijkl"
    torch.manual_seed(0)
    sounds = {letter: 1.5 * torch.randn(32) + 1.5 * torch.randn(4, 32) for letter in alphabet}
    clips, truths = [], []
    for _ in range(120):
        before, word, after = ("".join(rng.sample(alphabet, 5)) for _ in range(3))
        said = before + word + after
        frames = torch.stack([rng.choice(sounds[c]) for c in said]).repeat_interleave(3, 0)
        spikes = torch.zeros(len(frames), len(alphabet))
        spikes[range(1, len(frames), 3), [alphabet.index(c) for c in said]] = 0.3
        label = Label("x", (Slot("t", word),))
        clips.append(Heard(label, frames + torch.randn_like(frames), spikes, True))
        truths.append(torch.arange(len(frames)) // 15 == 1)
    columns = {letter: at for at, letter in enumerate(alphabet)}
    found = torch.stack([a.frame_words != CARRIER for a in align(clips, columns, lambda _: None)])
    truth = torch.stack(truths)
    assert (found & truth).sum() / (found | truth).sum() > 0.85


def test_cuts_drop_slivers_and_pauses():
    frames = torch.tensor([0] * 20 + [CARRIER] * 2 + [1] * 20 + [CARRIER] * 20 + [2] * 20)
    levels_db = np.where((np.arange(82) > 39) & (np.arange(82) < 64), -80.0, -20.0)
    spans = cut_spans(
        Alignment([(0, "a"), (1, "b"), (2, "c")], frames, frames * 0.0), 50, levels_db
    )
    assert [span.word for span in spans] == ["a", "b", "c"]
    assert spans[0].end_s == spans[1].start_s
    assert spans[2].start_s - spans[1].end_s == pytest.approx(0.4, abs=0.05)


def test_scripts_without_spaces_split_into_characters():
    assert split_words("Play 音乐 now") == ["play", "音", "乐", "now"]
