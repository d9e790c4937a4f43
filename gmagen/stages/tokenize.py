"""`gmagen tokenize`: tokens, encoder features and word spans for every clip."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gmagen import audio, seals, ui
from gmagen.corpora.checks import Checked
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, write_jsonl
from gmagen.hardware import choose_device
from gmagen.quality.copies import fingerprint
from gmagen.records import Span
from gmagen.shards import TOKENIZE_S_PER_AUDIO_S, Backlog, Shard
from gmagen.spans import aligner
from gmagen.spans.basis import centred, fit_basis
from gmagen.spans.cuts import cut_spans
from gmagen.speech import voice
from gmagen.stages.corpus import at_most, damaged_tokens, token_shards
from gmagen.stages.data import Data
from gmagen.store import TOKENS, Run
from gmagen.tensors import read_tensors, write_tensors
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.encoder import SpeechEncoder
from gmagen.tokens.streams import tensor_digest
from gmagen.tokens.units import Units, fit_centroids, load_units, read_centroids
from gmagen.workers import Job

_BYTES_PER_SECOND = 117_000
_BASIS_CLIPS = 2000
_WORKER_BYTES = 2_500_000_000  # It holds the codec and the whole encoder.


def tokenize(run: Run, data: Data) -> None:
    published = read_centroids(run.settings.units.centroids)
    inputs = data.digests | {"centroids": tensor_digest(published)}
    if run.is_current(TOKENS, **inputs) and not any(damaged_tokens(run)):
        ui.note("Tokens are up to date.")
        return
    started = time.monotonic()
    clips = [clip for split in data.splits.values() for clip in split]
    splits = [name for name, split in data.splits.items() for _ in split]
    has_slots = any(clip.utterance.label.slots for clip in clips)
    total_s = sum(clip.seconds for clip in clips)
    key = run.planned_key(TOKENS, **inputs)
    shards = token_shards(run, key, len(clips))
    job = Job(run, partial(_Describer, published=published, spell=has_slots), _WORKER_BYTES)
    backlog = Backlog(run, TOKENS, shards, lambda s: 0 if s.is_intact() else len(s.indices))
    backlog.start(job, TOKENIZE_S_PER_AUDIO_S * total_s / len(clips))
    tokenizer, units, encoder = job.own.tokenizer, job.own.units, job.own.encoder
    run.begin(TOKENS, **inputs)
    share = backlog.clips / len(clips)
    disk_bytes = share * total_s * _BYTES_PER_SECOND * (2 if units else 1)
    ui.announce(f"Tokenizing {ui.duration(share * total_s)} of audio", disk_bytes)
    if not backlog.clear(
        "Tokenizing", job, lambda s: [clips[i].utterance.audio for i in s.indices]
    ):
        return
    run.workers.stop_helpers()  # What follows needs their memory, and so does training.

    if units:
        _fit_units(run, shards, splits, units)
        _assign_units(shards, units)
    semantic, streams = units or tokenizer, _read_streams(shards)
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
        seal=key,
    )
    elapsed_s = time.monotonic() - started
    run.finish(
        TOKENS,
        semantic_digest=semantic.semantic_digest(),
        acoustic_digest=tokenizer.acoustic_digest(),
        semantic_rate_hz=semantic.semantic_rate_hz,
        encoder_rate_hz=encoder.rate_hz,
        clips=len(clips),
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
            "Time": ui.duration(elapsed_s) if share < 1 else ui.speed(total_s, elapsed_s),
            "Run folder": run.folder,
        },
    )


class _Describer:
    """The models that each worker loads."""

    def __init__(self, run: Run, published: Tensor, spell: bool) -> None:
        settings, device = run.settings.tokenizer, choose_device(run.settings.device)
        self.tokenizer = load_tokenizer(settings.codec, device, settings.codebooks)
        self.units = load_units(run.settings, self.tokenizer.is_semantic, published, device)
        self.encoder = SpeechEncoder(settings.encoder, settings.encoder_layer, device, spell=spell)

    def __call__(self, shard: Shard, paths: list[Path]) -> tuple[int, float]:
        streams: dict[str, Tensor] = {}
        audio_s = 0.0
        for index, path in zip(shard.indices, paths, strict=True):
            samples = audio.read_speech(path)
            streams |= {f"{index}.{name}": x for name, x in self._describe(samples).items()}
            audio_s += len(samples) / audio.RATE_HZ
        write_tensors(shard.path, streams, seal=shard.key)
        return len(paths), audio_s

    def _describe(self, samples: np.ndarray) -> dict[str, Tensor]:
        features, letters = self.encoder(samples)
        tokens = self.tokenizer.encode(samples)
        streams = {
            "samples": torch.from_numpy(samples).half(),
            "acoustic": tokens.acoustic,
            "features": features.half(),
            "letters": letters.half(),
            "levels_db": torch.from_numpy(audio.levels_db(samples)),
            "fingerprint": torch.from_numpy(fingerprint(samples)).half(),
        }
        if self.units:  # Centroids need every shard, so the frames wait in place of the tokens.
            return streams | {"frames": self.units.encoder.features(samples)}
        return streams | {"semantic": tokens.semantic}


def _read_streams(shards: list[Shard]) -> dict[str, Tensor]:
    """Every clip's streams, as "<index>.<stream>"."""
    return {name: tensor for shard in shards for name, tensor in read_tensors(shard.path).items()}


def _fit_units(run: Run, shards: list[Shard], splits: list[str], units: Units) -> None:
    """Give `units` its centroids, unless they are published."""
    path, key = run.path(TOKENS) / "centroids.safetensors", run.key(TOKENS)
    if not seals.is_intact(path, key):  # Otherwise shards from an earlier try may rest on it.
        if not len(units.centroids):
            streams = _read_streams(shards)
            if any(name.endswith(".semantic") for name in streams):
                raise GmagenError(f"{path} is missing or damaged. Remove {path.parent}.")
            taught = [streams[f"{i}.frames"] for i, split in enumerate(splits) if split != "dev"]
            seed = derive_seed(run.settings.seed, "units")
            units.centroids = fit_centroids(taught, run.settings.units.count, seed)
        write_tensors(path, {"centroids": units.centroids}, seal=key)
    units.centroids = read_tensors(path)["centroids"]


def _assign_units(shards: list[Shard], units: Units) -> None:
    for shard in shards:
        streams = {name: tensor.clone() for name, tensor in read_tensors(shard.path).items()}
        if f"{shard.indices[0]}.frames" in streams:
            for index in shard.indices:
                streams[f"{index}.semantic"] = units.nearest(streams.pop(f"{index}.frames"))
            write_tensors(shard.path, streams, seal=shard.key)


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
