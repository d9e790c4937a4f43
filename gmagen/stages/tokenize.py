"""`gmagen tokenize`: tokens, encoder features and word spans for every clip."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gmagen import audio, ui
from gmagen.corpora.checks import Checked
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, write_jsonl
from gmagen.hardware import choose_device
from gmagen.quality.copies import fingerprint
from gmagen.records import Span
from gmagen.spans import aligner
from gmagen.spans.basis import centred, fit_basis
from gmagen.spans.cuts import cut_spans
from gmagen.speech import voice
from gmagen.stages.corpus import SHARD_CLIPS, SHARDS, at_most, shard_path
from gmagen.stages.data import Data
from gmagen.store import TOKENS, Run
from gmagen.tensors import read_tensors, write_tensors
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.streams import tensor_digest
from gmagen.tokens.units import Units, fit_centroids, load_units, read_centroids

_BYTES_PER_SECOND = 85_000
_BASIS_CLIPS = 2000
_UNIT_FRAMES = "unit_frames"  # a folder that is needed only until the tokens are finished


def tokenize(run: Run, data: Data) -> None:
    published = read_centroids(run.settings.units.centroids)
    inputs = data.digests | {"centroids": tensor_digest(published)}
    if run.is_current(TOKENS, **inputs):
        ui.note("Tokens are up to date.")
        return
    started, settings = time.monotonic(), run.settings.tokenizer
    device = choose_device(run.settings.device)
    tokenizer = load_tokenizer(settings.codec, device, settings.codebooks)
    units = load_units(run.settings, tokenizer.is_semantic, published, device)
    clips = [clip for split in data.splits.values() for clip in split]
    splits = [name for name, split in data.splits.items() for _ in split]
    has_slots = any(clip.utterance.label.slots for clip in clips)
    encoder = SpeechEncoder(settings.encoder, settings.encoder_layer, device, spell=has_slots)
    run.begin(TOKENS, **inputs)
    total_s = sum(clip.seconds for clip in clips)
    disk_bytes = total_s * _BYTES_PER_SECOND * (2 if units else 1)
    ui.announce(f"Tokenizing {ui.duration(total_s)} of audio", disk_bytes)

    resumed = any(run.path(TOKENS).glob("*/*.safetensors"))
    unit_frames = _fit_units(run, clips, splits, units) if units else []
    semantic = units or tokenizer

    def describe(index: int, samples: np.ndarray) -> dict[str, Tensor]:
        features, letters = encoder(samples)
        tokens = tokenizer.encode(samples)
        return {
            "semantic": units.nearest(unit_frames[index]) if units else tokens.semantic,
            "acoustic": tokens.acoustic,
            "features": features.half(),
            "letters": letters.half(),
            "levels_db": torch.from_numpy(audio.levels_db(samples)),
            "fingerprint": torch.from_numpy(fingerprint(samples)).half(),
        }

    streams = _in_shards("Tokenizing", run.path(TOKENS) / SHARDS, clips, describe)
    torch.manual_seed(derive_seed(run.settings.seed, "spans"))
    taught = [streams[f"{i}.features"] for i, split in enumerate(splits) if split != "dev"]
    basis = fit_basis(at_most(taught, _BASIS_CLIPS))
    spans = _find_spans(clips, splits, streams, basis, encoder)
    if not any(found for found, split in zip(spans, splits, strict=True) if split == "train"):
        raise GmagenError("Every training clip is too short to say its slot values.")
    seconds = [len(streams[f"{i}.levels_db"]) * audio.WINDOW_S for i in range(len(clips))]
    write_jsonl(
        run.path(TOKENS) / "clips.jsonl",
        (
            {
                "id": clip.utterance.id,
                "audio": str(clip.utterance.audio),
                **clip.utterance.label.to_json(),
                "speaker": clip.utterance.speaker,
                "split": splits[i],
                "audio_digest": clip.audio_digest,
                "seconds": seconds[i],
                "spans": spans[i],
            }
            for i, clip in enumerate(clips)
        ),
    )
    voices = [voice.measure(audio.read_speech(path)) for path in data.voices]
    write_tensors(
        run.path(TOKENS) / "corpus.safetensors",
        {
            "basis": basis,
            "semantic_vectors": semantic.semantic_vectors(),
            "voices": torch.tensor(np.array(voices, np.float32).reshape(-1, voice.BANDS + 1)),
        },
    )
    shutil.rmtree(run.path(TOKENS) / _UNIT_FRAMES, ignore_errors=True)
    elapsed_s = time.monotonic() - started
    run.finish(
        TOKENS,
        semantic_digest=semantic.semantic_digest(),
        acoustic_digest=tokenizer.acoustic_digest(),
        semantic_rate_hz=semantic.semantic_rate_hz,
        encoder_rate_hz=encoder.rate_hz,
        audio_s=total_s,
        elapsed_s=elapsed_s,
    )
    too_short = [clip.utterance.id for clip, found in zip(clips, spans, strict=True) if not found]
    ui.summary(
        "Tokenized",
        {
            "Clips": ", ".join(
                f"{len(split)} {name}" for name, split in data.splits.items() if split
            ),
            "Speech": f"{ui.duration(sum(seconds))} after trimming",
            **({"Too short for their labels": ui.some(too_short)} if too_short else {}),
            "Time": ui.duration(elapsed_s) if resumed else ui.speed(total_s, elapsed_s),
            "Run folder": run.folder,
        },
    )


def _fit_units(run: Run, clips: list[Checked], splits: list[str], units: Units) -> list[Tensor]:
    """Give `units` its centroids, unless they are published. Returns each clip's frames."""
    streams = _in_shards(
        "Encoding for k-means",
        run.path(TOKENS) / _UNIT_FRAMES,
        clips,
        lambda _, samples: {"frames": units.encoder.features(samples)},
    )
    frames = [streams[f"{i}.frames"] for i in range(len(clips))]
    path = run.path(TOKENS) / "centroids.safetensors"
    if not path.exists():  # Otherwise shards from an earlier try may rest on it.
        if not len(units.centroids):
            taught = [clip for clip, split in zip(frames, splits, strict=True) if split != "dev"]
            seed = derive_seed(run.settings.seed, "units")
            units.centroids = fit_centroids(taught, run.settings.units.count, seed)
        write_tensors(path, {"centroids": units.centroids})
    units.centroids = read_tensors(path)["centroids"]
    return frames


def _in_shards(
    title: str,
    folder: Path,
    clips: list[Checked],
    describe: Callable[[int, np.ndarray], dict[str, Tensor]],
) -> dict[str, Tensor]:
    """Every clip's streams, as "<index>.<stream>". Shards left by an earlier try are reused."""
    streams: dict[str, Tensor] = {}
    paths = {first: shard_path(folder, first) for first in range(0, len(clips), SHARD_CLIPS)}
    todo = sum(
        len(clips[first : first + SHARD_CLIPS]) for first, p in paths.items() if not p.exists()
    )
    with ui.progress(title, todo) as advance:
        for first, path in paths.items():
            if not path.exists():
                shard: dict[str, Tensor] = {}
                for index, clip in enumerate(clips[first : first + SHARD_CLIPS], first):
                    named = describe(index, audio.read_speech(clip.utterance.audio))
                    shard |= {f"{index}.{name}": tensor for name, tensor in named.items()}
                    advance(1)
                write_tensors(path, shard)
            streams |= read_tensors(path)
    return streams


def _find_spans(
    clips: list[Checked],
    splits: list[str],
    streams: dict[str, Tensor],
    basis: Tensor,
    encoder: SpeechEncoder,
) -> list[list[Span]]:
    heard = [
        aligner.Heard(
            clip.utterance.label,
            (centred(streams[f"{i}.features"]) @ basis).half(),
            streams[f"{i}.letters"],
            teaches=splits[i] != "dev",
        )
        for i, clip in enumerate(clips)
    ]
    with ui.progress("Finding slot words", aligner.ROUNDS) as advance:
        alignments = aligner.align(heard, encoder.letters, advance)
    return [
        cut_spans(found, encoder.rate_hz, streams[f"{i}.levels_db"].numpy()) if found else []
        for i, found in enumerate(alignments)
    ]
