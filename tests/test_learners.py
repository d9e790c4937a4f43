"""Each learner learns the chord corpus, and the part that defines it matters."""

import json
import random
import shutil

import numpy as np
import pytest
import torch

from gmagen import audio
from gmagen.corpora.checks import check_manifest
from gmagen.files import read_json, read_jsonl
from gmagen.models import speech2c
from gmagen.models.learner import Example, Learner
from gmagen.models.listener import STRIDE, WIDTH, Listener, _attend
from gmagen.models.preformer import Preformer
from gmagen.models.tutors import BertTutor, Distiller, fire
from gmagen.opening import open_run
from gmagen.quality.metrics import scores, tally
from gmagen.records import Label, Slot
from gmagen.stages.arms import Arm, item_of
from gmagen.stages.corpus import load_corpus
from gmagen.stages.designs import design_of
from gmagen.stages.trials import Trials
from gmagen.tokens import ears
from gmagen.tokens.text import TextEncoder

WORDS = ["paint", "stop", "red", "blue", "dark", "hall", "shed", "loft"]  # by rising pitch
CPU = torch.device("cpu")
LABELS = [Label("paint", (Slot("room", room),)) for room in ("hall", "shed", "hall", "shed")]


class ChordRecogniser:
    """A random Whisper writes nothing of use. test_real_models tries a real one."""

    def __init__(self, *_):
        pass

    def transcribe(self, clips):
        return [" ".join(self._words(clip)) for clip in clips]

    def _words(self, clip):
        windows = clip[: len(clip) // 1600 * 1600].reshape(-1, 1600)
        spectra = abs(np.fft.rfft(windows * np.hanning(1600)))
        lowest_hz = 10 * (spectra > 0.1 * spectra.max(1, keepdims=True)).argmax(1) + 10
        notes = np.log(lowest_hz[spectra.max(1) > 1] / 200) / np.log(1.4)
        return dict.fromkeys(WORDS[note] for note in notes.round().astype(int).clip(0, 7))


@pytest.fixture
def choose(run, configure, tiny_models, monkeypatch):
    monkeypatch.setattr(ears, "Recogniser", ChordRecogniser)

    def write(learner, **changes):
        whisper = str(tiny_models / "whisper")
        encoder = None if learner == "ensemble" else f"{whisper}@2"
        configure(
            evaluation={"learner": learner, "encoder": encoder, "recogniser": whisper} | changes
        )

    return write


def train(corpus, steps, unlabelled=()):
    """One model on the real clips: its test scores, and its record."""
    with open_run(None, {}) as run:
        test = [item_of(clip) for clip in check_manifest(corpus / "test.jsonl", [])]
        trials = Trials(run, load_corpus(run), steps, design_of(run.settings))
        predicted, facts = trials.run("real", Arm([], unlabelled=unlabelled), 0, test)
        record = read_json(run.folder / facts["model"] / "trial.json")
    return scores(tally([item.label for item in test], predicted)), record


@pytest.mark.parametrize(
    "learner", ["frozen", "fine-tuned", "preformer", "cif", "speech2c", "ensemble", "cascade"]
)
def test_it_learns_a_small_task(choose, corpus, learner):
    choose(learner, tuning_share=0.05)
    result, _ = train(corpus, 80)
    assert result["intent_accuracy"] == 1 and result["span_f1"] > 0.7


def test_a_streaming_model_learns_and_trains_on_its_teachers_labels(choose, corpus):
    choose("streaming")
    pool = tuple(item_of(clip) for clip in check_manifest(corpus / "extra.jsonl", []))
    result, record = train(corpus, 80, pool)
    assert result["intent_accuracy"] == 1 and result["span_f1"] > 0.7
    assert record["self_labelled"] > 0


def test_predict_gives_what_each_learner_scored(choose, run, gmagen, corpus, capsys, tmp_path):
    bert = shutil.copytree(read_json(run / "run.json")["settings"]["evaluation.bert"], "own-bert")
    learners = ["fine-tuned", "preformer", "cif", "streaming", "ensemble"]
    for learner in learners:
        choose(learner, steps=2, bert=str(tmp_path / bert))
        assert gmagen("evaluate", "--test", corpus / "test.jsonl") is None
    shutil.rmtree(bert)  # It is needed only in training.
    for learner in learners:
        seeds = read_json(run / f"evaluation/results/{learner}.json")["arms"]["gmagen"]["seeds"]
        best = min(seeds, key=lambda seed: seed["dev_error"])
        capsys.readouterr()
        assert gmagen("predict", corpus / "test0.flac", "--learner", learner) is None
        predicted = json.loads(capsys.readouterr().out)
        assert read_jsonl(run / best["predictions"])[0].items() <= predicted.items()
    assert "--learner cascade" in gmagen("predict", corpus / "test0.flac", "--learner", "cascade")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--learner", "../best"], "speech2c"),
        (["--learner", "streaming", "--encoder", "encoder"], "Whisper"),
        (["--fine-tune", "--encoder", "mel"], "no weights"),
        (["--fine-tune", "--learner", "cif"], "--learner cif"),
        (["--encoder", "whisper"], "MODEL@LAYER"),
        (["--unlabelled", "."], "streaming"),
    ],
)
def test_choices_that_cannot_work_are_refused(run, gmagen, corpus, flags, cause):
    assert cause in gmagen("evaluate", "--test", corpus / "test.jsonl", *flags)


def test_test_clips_are_refused_as_unlabelled_ones(choose, gmagen, corpus):
    choose("streaming")
    assert "same audio" in gmagen(
        "evaluate", "--test", corpus / "test.jsonl", "--unlabelled", corpus
    )


@pytest.mark.parametrize("mask", ["block", "chunk", "time-restricted"])
@torch.no_grad()
def test_no_output_depends_on_audio_past_the_look_ahead(tiny_models, speech, mask):
    ear = ears.Ear("streaming", (f"{tiny_models / 'whisper'}@2", mask, 200))
    hear, listener = ear.load(CPU), Listener.for_labels(LABELS, 64, causal=True).eval()

    def outputs(samples):
        (features,) = hear([ear.prepare(samples)])
        return listener.sound([features]).frames[0]

    whole, reaches_ms = outputs(speech), []
    for cut in range(8000, 12_000, 310):
        # Louder, longer and offset, to move any statistic of the whole clip.
        other = np.random.default_rng(cut).normal(0.3, 2, 20_000).astype(np.float32)
        changed = outputs(np.concatenate([speech[:cut], other]))[: len(whole)]
        first = int(((changed - whole).abs().amax(1) > 1e-4).nonzero()[0])
        reaches_ms.append(1000 * cut / audio.RATE_HZ - 20 * (first * STRIDE + 1))
    assert 130 < max(reaches_ms) <= 200


def test_distilling_pulls_a_student_to_its_teacher():
    torch.manual_seed(0)
    teacher, student = (Listener.for_labels(LABELS, 8).eval() for _ in range(2))
    batch = [Example(clip, x, clip) for clip, x in zip(torch.randn(4, 20, 8), LABELS, strict=True)]

    def extra_loss():
        taught, alone = (Learner(student, tutor=t).loss(batch) for t in (Distiller(teacher), None))
        return (taught - alone).item()

    assert extra_loss() > 1e-3
    student.load_state_dict(teacher.state_dict())
    assert extra_loss() == pytest.approx(0, abs=1e-5)


def test_cif_fires_once_for_each_token_and_in_order():
    weights = torch.rand(2, 30, generator=torch.Generator().manual_seed(0))
    weights[1, 20:] = 0
    shares = fire(weights, torch.tensor([7, 3]))
    expected = torch.tensor([[1.0] * 7, [1.0] * 3 + [0.0] * 4])
    assert torch.allclose(shares.sum(2), expected, atol=1e-5)
    assert ((shares[0] @ torch.arange(30.0)).diff() > 0).all() and not shares[1, :, 20:].any()


def test_berts_knowledge_reaches_the_listener(tiny_models):
    bert, listener = TextEncoder(str(tiny_models / "bert"), CPU), Listener.for_labels(LABELS, 8)
    batch = [Example(clip, x) for clip, x in zip(torch.randn(4, 20, 8), LABELS, strict=True)]

    def gradient(read):
        torch.manual_seed(0)
        loss = Learner(listener, tutor=BertTutor(read, bert.width)).loss(batch)
        return torch.autograd.grad(loss, listener.project.weight)[0]

    assert gradient(bert.read).equal(gradient(bert.read))
    assert not gradient(bert.read).allclose(gradient(lambda text: -bert.read(text)), atol=1e-4)


@torch.no_grad()
def test_the_preformer_decodes_with_its_gpt(tiny_models):
    model = Preformer.for_labels(LABELS, 8, gpt=str(tiny_models / "gpt")).eval()
    sound, targets = model.sound(list(torch.randn(4, 20, 8))), model.targets(LABELS)
    forced, step = model.forced(sound, targets), model.stepper(sound)
    stepped = [step(previous) for previous in (targets[:, 0] * 0, *targets.T[:-1])]
    assert torch.allclose(torch.cat(stepped, 1), forced, atol=0.05)
    for weight in model._gpt._model.h.parameters():
        weight.normal_()
    assert not torch.allclose(model.stepper(sound)(targets[:, 0] * 0), stepped[0], atol=0.05)


def test_speech2c_learns_reduced_tokens_and_hands_its_decoder_on():
    torch.manual_seed(0)
    semantic = [torch.randperm(8)[:3].repeat_interleave(4) for _ in range(40)]
    clips = [torch.eye(8)[tokens].repeat_interleave(2, 0) for tokens in semantic]
    listener = Listener.for_labels(LABELS, 8)
    before = {name: weight.clone() for name, weight in listener.state_dict().items()}
    losses = speech2c.pretrain("", listener, clips, semantic, 60, random.Random(0))
    assert min(losses) < losses[0] / 3
    same = {name for name, weight in listener.state_dict().items() if weight.equal(before[name])}
    assert {name.split(".")[0] for name in same} == {"spot", "embed", "found", "write"}


def test_the_listeners_attention_is_that_of_the_stock_layer():
    torch.manual_seed(0)
    layer = Listener.for_labels(LABELS, 8).attend
    torch.nn.init.normal_(layer.in_proj_bias)
    steps, frames = torch.randn(2, 5, WIDTH), torch.randn(2, 9, WIDTH)
    present = torch.arange(9) < torch.tensor([[9], [4]])
    stock, _ = layer(steps, frames, frames, ~present)
    assert torch.allclose(_attend(layer, steps, frames, present), stock, atol=1e-5)
