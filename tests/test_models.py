import itertools
import random
from types import SimpleNamespace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from gmagen.errors import GmagenError
from gmagen.models.decoding import Batch
from gmagen.models.generation import ScriptWriter
from gmagen.models.l2t import L2TSpec, LabelToToken, with_stop_tokens
from gmagen.models.labels import sample_labels
from gmagen.models.listener import Listener
from gmagen.models.prompts import fill, load_templates
from gmagen.models.script import Script
from gmagen.models.training import fit
from gmagen.models.vocabulary import Vocabulary
from gmagen.records import Label, Slot
from gmagen.tokens.streams import frames_between, reduce_repeats

CPU = torch.device("cpu")


def label(intent, *values):
    return Label(intent, tuple(Slot(*value.split("=")) for value in values))


def test_the_l2t_learns_to_follow_its_label_and_survives_saving(tiny_models, tmp_path):
    torch.manual_seed(0)
    said = {"red": [[1, 2, 3]], "blue": [[4, 5]], "green": [[6]]}

    def script(first, second):
        pieces = [[[7], [8, 9]], said[first], [], said[second], []]
        return Script(label("go", f"c={first}", f"c={second}"), pieces)

    scripts = [script(*pair) for pair in itertools.permutations(said, 2)] + [
        Script(label("stop"), [[[10, 11]]])
    ]
    spec = L2TSpec(str(tiny_models / "llama"), 2, 4, ["{intent} {slots}"], 4, 4, 2)
    model = LabelToToken(spec, with_stop_tokens(torch.randn(12, 8)), CPU)
    examples = [(fill(spec.templates[0], s.label), s) for s in scripts]
    fit("", model, lambda _: model.loss(examples), lambda: float(model.loss(examples)), 100, 1e-2)
    assert all(p.any() for name, p in model.named_parameters() if "lora_B" in name)
    model.save(tmp_path)
    loaded = LabelToToken.load(tmp_path, CPU)
    assert loaded.loss(examples).item() == pytest.approx(model.loss(examples).item())
    written = ScriptWriter(loaded, 0.3).write([s.label for s in scripts], list(range(7)))
    assert written == scripts


def test_training_keeps_the_best_checkpoint_on_dev():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    best = fit(
        "", model, lambda _: -model.weight.sum(), lambda: abs(model.weight.item() - 1), 80, 0.05
    )
    assert best["step"] < 80
    assert model.weight.item() == pytest.approx(1, abs=0.25)


def test_the_listener_learns_repeated_types_and_ignores_padding():
    torch.manual_seed(0)
    rng, sounds = random.Random(0), {name: torch.randn(16) for name in ["on", "off", *"abcd"]}

    def example():
        intent, values = rng.choice(["on", "off"]), rng.sample("abcd", rng.randrange(3))
        frames = torch.cat(
            [sounds[word].expand(rng.randint(4, 8), -1) for word in [intent, *values]]
        )
        return frames, label(intent, *(f"t={value}" for value in values)).sorted()

    clips, labels = map(list, zip(*(example() for _ in range(96)), strict=True))
    model = Listener.for_labels(labels, 16)
    fit("", model, lambda _: model.loss(clips[:80], labels[:80]), lambda: 0, 100, 3e-3)
    assert model.predict(clips[80:]) == labels[80:]
    wrong = [label("on", "t=a")] * 16
    alone = [model.confidences([clip], wrong[:1])[0] for clip in clips[80:]]
    assert model.confidences(clips[80:], wrong) == pytest.approx(alone, rel=0.2, abs=1e-4)


VALUES = st.lists(st.text("aB7'é音:", min_size=1, max_size=4), min_size=1, max_size=3).map(" ".join)


@given(
    st.lists(st.builds(Slot, st.sampled_from(["t", "u v"]), VALUES), max_size=4), st.integers(1, 2)
)
def test_any_label_survives_the_vocabulary(slots, copies):
    meant = Label("go", tuple(slots)).sorted()
    vocabulary = Vocabulary.of([meant] * copies)
    assert vocabulary.decode(vocabulary.encode(meant)) == meant


def test_added_copies_leave_unseen_words_spellable_and_bring_their_own_words():
    real, new = [label("a", "x=stop"), *[label("a", "x=go")] * 2], label("b", "y=hum")
    vocabulary = Vocabulary.of(real, added=[*real * 4, new, new])
    for meant in (label("a", "x=post"), new):
        assert vocabulary.decode(vocabulary.encode(meant)) == meant
    assert len(vocabulary.spoken(new)) == 1


def test_sampled_labels_are_new_cover_the_rare_and_stay_within_their_intent():
    seen = [label("a", "x=1", "y=1")] * 50 + [
        label("a", "x=2", "y=2"),
        label("b", "x=9"),
        label("c"),
    ]
    drawn = {x.sorted() for x in itertools.islice(sample_labels(seen, 0), 60)}
    assert {label("b", "x=9"), label("c"), label("a", "x=1", "y=2")} <= drawn
    assert not any(x.intent == "a" and Slot("x", "9") in x.slots for x in drawn)


@pytest.mark.parametrize(
    "template", ["{intent}", "{intent} {slots.__class__}", "{intent} {slots} {"]
)
def test_a_bad_prompt_is_refused(tmp_path, template):
    (tmp_path / "mine.yaml").write_text(f'templates: ["{template}"]')
    with pytest.raises(GmagenError, match=r"mine\.yaml"):
        load_templates(str(tmp_path))


def test_streams_are_cut_by_time_at_any_rate():
    assert frames_between(torch.arange(100), 50, 0.4, 0.48).tolist() == [20, 21, 22, 23]
    assert frames_between(torch.arange(25), 12.5, 0.4, 0.41).tolist() == [5]
    assert reduce_repeats(torch.tensor([1, 1, 2, 1])).tolist() == [1, 2, 1]


@torch.no_grad()
def test_the_roomy_cache_gives_what_one_pass_gives_as_it_grows_and_rows_drop(tiny_models):
    torch.manual_seed(0)
    llama = transformers.AutoModel.from_pretrained(tiny_models / "llama")
    rng = random.Random(0)
    prompts = [torch.randn(rng.randint(1, 9), 32) for _ in range(40)]
    counts = [0, 60, *(rng.randint(1, 20) for _ in prompts[2:])]
    drafts = [SimpleNamespace(steps=torch.randn(n, 32), outputs=[], finished=not n) for n in counts]
    batch = Batch(llama, prompts, drafts)
    while active := batch.active:
        outputs = batch.step(torch.stack([draft.steps[len(draft.outputs)] for draft in active]))
        for draft, output in zip(active, outputs, strict=True):
            draft.outputs.append(output)
            draft.finished = len(draft.outputs) == len(draft.steps)
        batch.drop_finished()
    assert [len(draft.outputs) for draft in drafts] == counts
    for prompt, draft in zip(prompts[1:], drafts[1:], strict=True):
        whole = llama(inputs_embeds=torch.cat([prompt, draft.steps])[None])[0][0, len(prompt) :]
        assert torch.allclose(torch.stack(draft.outputs), whole, atol=1e-4)
