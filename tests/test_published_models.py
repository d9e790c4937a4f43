"""The plain LMs of the published presets, and what a large Llama needs."""

import itertools

import peft
import pytest
import torch

from gmagen.config import L2TSettings
from gmagen.models import l2t
from gmagen.models.codec_lm import CodecLM, CodecLMSpec, Prompt
from gmagen.models.generation import ScriptWriter
from gmagen.models.prompts import fill
from gmagen.models.script import plain_script
from gmagen.models.training import fit
from gmagen.records import Label, Slot
from gmagen.stages.doctor import trial_l2t
from gmagen.stages.train_l2t import new_l2t

CPU = torch.device("cpu")
SAID = {"a": [1, 2, 3], "b": [4, 5], "c": [6]}
SPEC = CodecLMSpec(2, 64, 8, 3, 16, source_frames=4, max_frames=12, max_frames_per_token=3)


def learn(model, examples, steps, rate):
    fit("", model, lambda _: model.loss(examples), lambda: 0, steps, rate)


def voiced(semantic, speaker):
    """Two frames a token. The codebooks hold the token, the speaker, and a mix of the two."""
    frames = [[token, speaker, token + speaker + half] for token in semantic for half in (0, 1)]
    return torch.tensor(frames)


def test_both_plain_lms_learn_to_say_a_label_in_a_source_voice(tiny_models, tmp_path):
    torch.manual_seed(0)
    scripts = [plain_script(Label("go", (Slot("t", v),)), [said]) for v, said in SAID.items()]
    settings = L2TSettings(model=str(tiny_models / "llama"), spans=False)
    writer = new_l2t(settings, scripts, torch.randn(8, 8), CPU)
    templates = writer.spec.templates[:] = ["{intent} {slots}"]
    learn(writer, [(fill(templates[0], s.label), s) for s in scripts], 200, 5e-3)
    voicer = CodecLM(SPEC)
    cases = list(itertools.product(SAID.values(), (2, 5)))
    examples = [
        (Prompt(torch.tensor(s), voiced([7] * who, who)), voiced(s, who)) for s, who in cases
    ]
    learn(voicer, examples, 150, 5e-3)
    for model in (writer, voicer):
        model.save(tmp_path)

    writer = ScriptWriter(l2t.LabelToToken.load(tmp_path, CPU), 0.3)
    written = writer.write([script.label for script in scripts], [0, 1, 2])
    prompts = [
        Prompt(torch.tensor(script.flat()[0]), voiced([7] * who, who))
        for script, who in itertools.product(written, (2, 5))
    ]
    clips = CodecLM.load(tmp_path).write(prompts, list(range(6)), 0.3)
    assert [clip.tolist() for clip in clips] == [voiced(*case).tolist() for case in cases]


def test_an_untrained_codec_lm_ends_and_ignores_its_batch(monkeypatch):
    monkeypatch.setattr("gmagen.hardware.fast_dtype", lambda _: torch.float32)
    torch.manual_seed(0)
    model = CodecLM(SPEC).eval()
    prompts = [Prompt(torch.arange(1 + n % 6), voiced([1] * (1 + n % 2), 2)) for n in range(16)]
    together = model.write(prompts, list(range(16)), 1.0)
    for seed, (prompt, clip) in enumerate(zip(prompts, together, strict=True)):
        assert 1 <= len(clip) <= min(3 * len(prompt.semantic), 12)
        assert clip.max() < SPEC.codebook_size
        assert torch.equal(clip, model.write([prompt], [seed], 1.0)[0])


def test_accumulation_follows_the_mean_gradient():
    def trained(batches, accumulation):
        model, batches = torch.nn.Linear(1, 1, bias=False), itertools.cycle(batches)
        torch.nn.init.zeros_(model.weight)

        def loss(_):
            return (model.weight - torch.tensor(next(batches))).square().mean()

        fit("", model, loss, lambda: 0, 20, 0.05, accumulation=accumulation)
        return model.weight.item()

    assert trained([[3.0], [-2.6]], 2) == pytest.approx(trained([[3.0, -2.6]], 1), abs=1e-4)


def test_checkpointing_recomputes_layers_and_keeps_the_gradients(tiny_models):
    def gradients(checkpointing):
        torch.manual_seed(0)
        settings = L2TSettings(model=str(tiny_models / "llama"), checkpointing=checkpointing)
        model, batch = trial_l2t(settings, torch.randn(8, 8), 12, CPU)
        calls = []
        model.llama.layers[0].self_attn.register_forward_hook(lambda *_: calls.append(1))
        model.train().loss(batch).backward()
        return len(calls), [p.grad for p in model.parameters() if p.requires_grad]

    (once, plain), (twice, recomputed) = gradients(False), gradients(True)
    assert (once, twice) == (1, 2)
    assert all(map(torch.allclose, plain, recomputed, strict=True))


def test_bf16_holds_the_base_and_the_adapter_is_a_peft_folder(tiny_models, tmp_path, monkeypatch):
    for module in ("hardware", "models.l2t"):
        monkeypatch.setattr(f"gmagen.{module}.fast_dtype", lambda _: torch.bfloat16)
    torch.manual_seed(0)
    settings = L2TSettings(model=str(tiny_models / "llama"), layers=1, precision="bf16")
    model, batch = trial_l2t(settings, torch.randn(8, 8), 12, CPU)
    learn(model, batch[:1], 3, 1e-2)
    dtypes = {(p.requires_grad, p.dtype) for p in model.parameters()}
    assert dtypes == {(False, torch.bfloat16), (True, torch.float32)}
    model.save(tmp_path)
    ours, theirs = (
        {name: weight for name, weight in llama.named_parameters() if "lora_" in name}
        for llama in (model.llama, peft.AutoPeftModelForFeatureExtraction.from_pretrained(tmp_path))
    )
    assert ours.keys() == theirs.keys()
    assert all(weight.any() and torch.equal(weight, theirs[name]) for name, weight in ours.items())
