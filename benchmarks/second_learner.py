"""Check the gain with a learner that shares nothing with gmagen's.

Whisper's frozen encoder feeds a classifier for the intent and one for each slot type. It suits
corpora with closed values and no repeated types.
"""

import argparse
import random
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import WhisperFeatureExtractor, WhisperModel

from gmagen import audio
from gmagen.corpora.manifest import read_manifest
from gmagen.records import Label

ENCODER = "openai/whisper-tiny"
STEPS, BATCH, SEEDS = 800, 16, 3

Examples = list[tuple[Tensor, dict[str, str]]]


def fields(label: Label) -> dict[str, str]:
    return {"": label.intent, **dict(label.slots)}


@torch.no_grad()
def encode(manifest: Path) -> Examples:
    """The encoder's layers on the clip alone, with none of the padding to 30 s."""
    extractor = WhisperFeatureExtractor.from_pretrained(ENCODER)
    encoder = WhisperModel.from_pretrained(ENCODER).encoder.eval()
    examples = []
    for clip in read_manifest(manifest, []):
        samples = audio.read_speech(clip.audio)
        mel = extractor(
            samples, sampling_rate=audio.RATE_HZ, padding="longest", return_tensors="pt"
        )
        frames = nn.functional.gelu(encoder.conv1(mel.input_features))
        frames = nn.functional.gelu(encoder.conv2(frames)).mT
        frames = frames + encoder.embed_positions.weight[: frames.shape[1]]
        for layer in encoder.layers:
            frames = layer(frames, None)
        examples.append((encoder.layer_norm(frames)[0, ::2], fields(clip.label)))
    return examples


class Classifiers(nn.Module):
    def __init__(self, examples: Examples) -> None:
        super().__init__()
        names = sorted({name for _, label in examples for name in label})
        self.classes = {n: sorted({label.get(n, "") for _, label in examples}) for n in names}
        self.body = nn.Sequential(
            nn.Conv1d(examples[0][0].shape[1], 128, 1),
            nn.BatchNorm1d(128),
            nn.ReLU(),
            nn.Conv1d(128, 128, 5, padding=2),
            nn.BatchNorm1d(128),
            nn.ReLU(),
            nn.Conv1d(128, 128, 5, padding=8, dilation=4),
            nn.BatchNorm1d(128),
            nn.ReLU(),
            nn.Conv1d(128, sum(map(len, self.classes.values())), 1),
        )

    def forward(self, examples: Examples) -> tuple[Tensor, ...]:
        logits = self.body(pad_sequence([frames for frames, _ in examples], True).mT).amax(-1)
        return logits.split([len(values) for values in self.classes.values()], 1)

    def loss(self, examples: Examples) -> Tensor:
        targets = [
            torch.tensor([values.index(label.get(name, "")) for _, label in examples])
            for name, values in self.classes.items()
        ]
        return torch.stack(
            list(map(nn.functional.cross_entropy, self(examples), targets, strict=True))
        ).sum()

    @torch.no_grad()
    def exact_match(self, examples: Examples) -> float:
        self.eval()
        chosen = zip(*(logits.argmax(1).tolist() for logits in self(examples)), strict=True)
        self.train()
        heard = [
            {
                name: values[i]
                for (name, values), i in zip(self.classes.items(), row, strict=True)
                if values[i]
            }
            for row in chosen
        ]
        return sum(a == b for a, (_, b) in zip(heard, examples, strict=True)) / len(examples)


def trial(real: Examples, added: Examples, dev: Examples, test: Examples, seed: int) -> float:
    """The test score of the checkpoint that does best on dev."""
    torch.manual_seed(seed)
    rng, model = random.Random(seed), Classifiers(real + added)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS)
    best, state = -1.0, {}
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        model.loss(rng.choices(real + added if step < 0.75 * STEPS else real, k=BATCH)).backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0 and (score := model.exact_match(dev)) >= best:
            best, state = score, {k: v.clone() for k, v in model.state_dict().items()}
    model.load_state_dict(state)
    return model.exact_match(test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train, dev and test manifests")
    parser.add_argument("added", type=Path, nargs="*", help="a manifest for each arm")
    args = parser.parse_args()
    real, dev, test = (encode(args.corpus / f"{s}.jsonl") for s in ("train", "dev", "test"))
    for manifest in [None, *args.added]:
        added = encode(manifest) if manifest else []
        scores = [trial(real, added, dev, test, seed) for seed in range(SEEDS)]
        print(
            f"{manifest or 'real only'}: exact match {sum(scores) / SEEDS:.3f} {scores}", flush=True
        )


if __name__ == "__main__":
    main()
