"""Voice the example corpus with Piper. Run `pip install ".[benchmarks]"` first."""

import json
import random
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

FOLDER = Path(__file__).parent / "home"
RATE_HZ = 16_000
VOICES = ("ljspeech", "john")
SPLITS = {"train": 80, "dev": 20, "test": 40}
VALUES = {
    "room": ["kitchen", "bedroom", "living room", "garage", "office", "dining room"],
    "colour": ["yellow", "purple", "green", "orange", "warm white"],
    "length": ["five minutes", "twenty minutes", "ten seconds", "twenty seconds", "two hours"],
    "dish": ["pasta", "chicken", "potatoes", "pizza"],
}
SENTENCES = [
    ("set_colour", "Make the {room} lights {colour}."),
    ("set_colour", "I want {colour} lights in the {room}."),
    ("set_colour", "Make the {room} and the {room} {colour}."),
    ("lights_off", "Switch off the lights in the {room}."),
    ("lights_off", "Turn off the {room} and the {room}."),
    ("set_timer", "Set a timer for {length}."),
    ("set_timer", "Remind me about the {dish} in {length}."),
    ("set_timer", "Start a {dish} timer for {length}."),
    ("cancel", "Never mind, cancel that."),
    ("cancel", "Stop what you are doing."),
]


def load_voice(name: str) -> PiperVoice:
    model = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    paths = [hf_hub_download("rhasspy/piper-voices", file) for file in (model, f"{model}.json")]
    return PiperVoice.load(*paths)


def speak(voice: PiperVoice, text: str, rng: random.Random) -> np.ndarray:
    chunks = voice.synthesize(text, SynthesisConfig(length_scale=rng.uniform(0.9, 1.15)))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return 0.8 * soxr.resample(samples, voice.config.sample_rate, RATE_HZ)


def fill(sentence: str, rng: random.Random) -> tuple[str, list[dict[str, str]]]:
    unused = {kind: rng.sample(values, len(values)) for kind, values in VALUES.items()}
    slots = [{"type": k, "value": unused[k].pop()} for k in re.findall(r"{(\w+)}", sentence)]
    return re.sub(r"{\w+}", "{}", sentence).format(*(slot["value"] for slot in slots)), slots


def main() -> None:
    rng = random.Random(0)
    voices = {name: load_voice(name) for name in VOICES}
    (FOLDER / "audio").mkdir(parents=True, exist_ok=True)
    for split, count in SPLITS.items():
        lines = []
        for number in range(count):
            intent, sentence = SENTENCES[number % len(SENTENCES)]
            speaker = VOICES[number // len(SENTENCES) % len(VOICES)]
            text, slots = fill(sentence, rng)
            name = f"{split}-{number:03d}"
            path = f"audio/{name}.ogg"
            soundfile.write(FOLDER / path, speak(voices[speaker], text, rng), RATE_HZ)
            row = {"id": name, "audio": path, "intent": intent, "slots": slots, "speaker": speaker}
            lines.append(json.dumps(row) + "\n")
        (FOLDER / f"{split}.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
