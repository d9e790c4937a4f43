"""`gmagen synthesize`: new clips, shard by shard."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gmagen import audio, ui
from gmagen.errors import GmagenError
from gmagen.files import (
    derive_seed,
    digest,
    file_digest,
    jsonl_bytes,
    write_bytes,
    write_jsonl,
    writing,
)
from gmagen.models.memory import Memory, meanings_of
from gmagen.records import Label
from gmagen.shards import SYNTHESIZE_S_PER_CLIP, Backlog, Shard, plan_shards
from gmagen.stages.balance import Membership, voice_groups
from gmagen.stages.corpus import Corpus, load_corpus, read_corpus
from gmagen.stages.generator import Generator
from gmagen.stages.lineage import Lineage
from gmagen.stages.plan import SAMPLED, default_count, label_stream, plan_labels
from gmagen.stages.train_t2a import kind_of, train_t2a
from gmagen.stages.voicing import Generated
from gmagen.store import L2T, SYNTHETIC, T2A, Run
from gmagen.workers import Job

Row = dict[str, Any]


def synthesize(
    run: Run,
    count: int | None,
    labels_file: Path | None = None,
    l2t: Path | None = None,
    t2a: Path | None = None,
) -> None:
    """`l2t` and `t2a` name models from another run, which become this run's."""
    corpus = load_corpus(run)
    if labels_file:
        listed, plan = plan_labels(corpus, run.settings.seed, count, labels_file)
        labels, count = iter(listed), len(listed)
    else:  # Drawn as the shards need them, as there may be millions.
        labels, plan = label_stream(corpus, run.settings.seed), SAMPLED
        count = count or default_count(len(corpus.train))
    writer, voicer = Lineage(run, L2T, corpus, l2t), Lineage(run, T2A, corpus, t2a)
    if voicer.origin and kind_of(voicer.origin) == "copy":
        _require_words(voicer.origin, corpus)
    writer.copy()
    voicer.copy()
    Synthesizer(run, corpus, plan).make_first(count, labels)


def _require_words(folder: Path, corpus: Corpus) -> None:
    needed = {name for clip in corpus.material for name in meanings_of(clip)}
    if missing := sorted(needed - Memory.load(folder).numbers.keys()):
        raise GmagenError(
            f"The model in {folder} copies its own run's clips, which lack {ui.some(missing)}. "
            "Pass it to `gmagen train-t2a --from` instead, to give it this run's."
        )


class Synthesizer:
    """A clip's seed depends only on the run and its number, so more can be added later."""

    def __init__(self, run: Run, corpus: Corpus, plan: str) -> None:
        run.require(L2T)
        if not run.is_done(T2A):
            train_t2a(run)
        run.require(T2A)
        self._run, self._corpus, self._plan = run, corpus, plan
        self._folder, self._members = run.path(SYNTHETIC), voice_groups(corpus, run.settings)
        self._job = Job(run, partial(_ShardMaker, members=self._members))

    def make(self, labels: list[Label]) -> None:
        """One clip for each label. Clips that are already there are kept."""
        self.make_first(len(labels), iter(labels))

    def make_first(self, count: int, labels: Iterator[Label]) -> None:
        run, started = self._run, time.monotonic()
        inputs = {"labels": self._plan} | (
            {"groups": digest(self._members)} if self._members else {}
        )
        key = run.planned_key(SYNTHETIC, **inputs)
        shards = plan_shards(self._folder / "shards", ".json", key, count)
        backlog = Backlog(run, SYNTHETIC, shards, self._lacking)
        if backlog.clips:
            material = self._corpus.material
            clip_bytes = 2 * audio.RATE_HZ * sum(c.seconds for c in material) / len(material)
            ui.announce(f"Synthesizing {backlog.clips} clips", backlog.clips * clip_bytes)
        # First, so that nothing is set aside if a model is out of reach.
        backlog.start(self._job, SYNTHESIZE_S_PER_CLIP)
        run.begin(SYNTHETIC, **inputs)
        if self._members:
            write_jsonl(
                self._folder / "groups.jsonl", (member._asdict() for member in self._members)
            )
        dealt = ((shard, list(itertools.islice(labels, len(shard.indices)))) for shard in shards)
        if not backlog.clear(
            "Synthesizing", self._job, lambda s: next(x for at, x in dealt if at == s)
        ):
            return
        manifest, total_s = self._folder / "manifest.jsonl", 0.0
        with writing(manifest) as file:
            for shard in shards:
                rows = _read(shard)["rows"][: len(shard.indices)]
                file.write(jsonl_bytes(rows))
                total_s += sum(row["duration"] for row in rows)
        run.finish(SYNTHETIC, clips=count, audio_s=total_s, digest=file_digest(manifest))
        if not backlog.clips:
            ui.note(f"The {count} synthetic clips are up to date.")
            return
        new_s = backlog.audio_s
        ui.summary(
            "Synthesized",
            {
                "Clips": f"{count}, of which {backlog.clips} are new ({ui.duration(new_s)})",
                "Time": ui.speed(new_s, time.monotonic() - started),
                "Manifest": manifest,
            },
        )

    def _lacking(self, shard: Shard) -> int:
        return len(_lost(self._folder, shard, _read(shard)["rows"]))


def _read(shard: Shard) -> dict[str, list[Any]]:
    """A shard's rows, and where each batch of them ended: one for each time that --n grew."""
    return shard.read() or {"rows": [], "batch_ends": []}


def _lost(folder: Path, shard: Shard, rows: list[Row]) -> set[int]:
    """The places in a shard whose clips are missing or damaged."""
    return {
        at
        for at in range(len(shard.indices))
        if at >= len(rows) or file_digest(folder / rows[at]["audio"]) != rows[at]["wav_digest"]
    }


class _ShardMaker:
    def __init__(self, run: Run, members: list[Membership]) -> None:
        self._folder, self._seed = run.path(SYNTHETIC), run.settings.seed
        self._generator = Generator(run, read_corpus(run), members)

    def __call__(self, shard: Shard, planned: list[Label]) -> tuple[int, float]:
        """Rounding depends on what else is in a batch, so a lost clip's is always run whole."""
        record = _read(shard)
        rows, ends = record["rows"], record["batch_ends"]
        lost = _lost(self._folder, shard, rows)
        labels = [*map(Label.from_json, rows), *planned[len(rows) :]]
        if len(labels) > len(rows):
            ends.append(len(labels))
        for start, end in itertools.pairwise([0, *ends]):
            if lost.intersection(batch := range(start, end)):
                seeds = [derive_seed(self._seed, "clip", shard.indices.start + at) for at in batch]
                clips = self._generator.generate(labels[start:end], seeds)
                for at, seed, clip in zip(batch, seeds, clips, strict=True):
                    if at in lost:
                        rows[at : at + 1] = [self._write(shard, at, labels[at], seed, clip)]
        shard.write(record)
        return len(lost), sum(rows[at]["duration"] for at in lost)

    def _write(self, shard: Shard, at: int, label: Label, seed: int, clip: Generated) -> Row:
        index = shard.indices[at]
        # The key keeps ids apart when the clips of several runs are pooled.
        clip_id = f"syn-{shard.key[:6]}-{index:07d}"
        path, wav = f"audio/{shard.number:05d}/{clip_id}.wav", audio.wav_bytes(clip.samples)
        wav_digest = digest(wav)
        if (
            file_digest(self._folder / path) != wav_digest
        ):  # A killed command may have got this far.
            write_bytes(self._folder / path, wav)
        seconds = len(clip.samples) / audio.RATE_HZ
        row = {
            "id": clip_id,
            "audio": path,
            **label.to_json(),
            "duration": seconds,
            "synthetic": True,
            "index": index,
            "seed": seed,
            "wav_digest": wav_digest,
            "sources": clip.sources,
            "misread_pieces": clip.misread_pieces,
            "largest_share": clip.largest_share,
        }
        if clip.slot_bounds is not None:
            row["spans"] = [
                slot._asdict() | {"start_s": round(a * seconds, 3), "end_s": round(b * seconds, 3)}
                for slot, (a, b) in zip(label.slots, clip.slot_bounds, strict=True)
            ]
        return row
