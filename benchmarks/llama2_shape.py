"""Memory and speed of the llama2 preset, on a random model of Llama 2 7B's shape. Needs no weights.

python benchmarks/llama2_shape.py                    # on a GPU; writes 13 GB to a temporary folder
python benchmarks/llama2_shape.py --precision 4bit
python benchmarks/llama2_shape.py --tiny             # checks this script, anywhere
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from common import machine

from gmagen import config
from gmagen.hardware import choose_device, fast_dtype, peak_memory_bytes
from gmagen.models.generation import ScriptWriter
from gmagen.models.l2t import LabelToToken
from gmagen.models.training import fit
from gmagen.stages.doctor import TRIAL_LABEL, trial_l2t

SEVEN_B = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
TINY = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
HUBERT_WIDTH = 768


def save_random_llama(folder: Path, shape: dict[str, int], device: torch.device) -> int:
    """Returns its number of weights. Prompts take a token a byte, so they are on the long side."""
    shape_config = transformers.LlamaConfig(**shape, num_attention_heads=32, vocab_size=32_000)
    with device:
        model = transformers.AutoModel.from_config(shape_config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    transformers.ByT5Tokenizer().save_pretrained(folder)
    return model.num_parameters()


def measure[T](work: Callable[[], T], device: torch.device) -> tuple[T, float, float]:
    """The result, seconds and peak GB. On a CPU the peak is the whole process's so far."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    started = time.monotonic()
    result = work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return result, time.monotonic() - started, round(peak_memory_bytes(device) / 1e9, 2)


def train(settings: config.Settings, tokens: int, steps: int, folder: Path) -> dict[str, float]:
    device, l2t = choose_device(settings.device), settings.l2t
    vectors = torch.randn(settings.units.count, HUBERT_WIDTH)
    model, batch = trial_l2t(l2t, vectors, tokens, device)

    def take(count: int) -> None:
        loss, rate = (lambda _: model.loss(batch)), l2t.learning_rate
        fit("Training", model, loss, lambda: 0, count, rate, accumulation=l2t.accumulation)

    take(1)  # warms the kernels up
    _, seconds, peak_gb = measure(lambda: take(steps), device)
    model.save(folder)
    clips = steps * l2t.batch_size * l2t.accumulation
    return {"clips_per_s": round(clips / seconds, 2), "peak_gb": peak_gb}


def generate(settings: config.Settings, folder: Path) -> dict[str, float]:
    device, count = choose_device(settings.device), settings.synthesis.batch_size
    writer = ScriptWriter(LabelToToken.load(folder, device), settings.synthesis.temperature)
    scripts, seconds, peak_gb = measure(
        lambda: writer.write([TRIAL_LABEL] * count, list(range(count))), device
    )
    tokens = sum(len(piece) for script in scripts for piece in script.flat())
    return {"tokens": tokens, "tokens_per_s": round(tokens / seconds, 1), "peak_gb": peak_gb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--precision", default="bf16", choices=["bf16", "4bit"])
    parser.add_argument("--tokens", type=int, default=200, help="semantic tokens in a clip")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    device = choose_device(options.device)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        base, adapter = Path(scratch, "base"), Path(scratch, "adapter")
        weights = save_random_llama(base, TINY if options.tiny else SEVEN_B, device)
        changes = {"l2t.model": str(base), "l2t.precision": options.precision}
        settings = config.build({"preset": "llama2", "device": options.device} | changes)
        training = train(settings, options.tokens, options.steps, adapter)
        results = {"training": training, "generation": generate(settings, adapter)}
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else machine()
    facts = {"device": name, "dtype": str(fast_dtype(device)), "weights": weights}
    print(json.dumps(vars(options) | facts | results))


if __name__ == "__main__":
    main()
