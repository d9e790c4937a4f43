"""`gmagen synthesize`: new clips, shard by shard."""

import itertools
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from gmagen import audio, ui
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, read_jsonl, write_bytes, write_jsonl
from gmagen.models.memory import Memory, meanings_of
from gmagen.records import Label
from gmagen.stages.corpus import Corpus, load_corpus
from gmagen.stages.generator import Generator
from gmagen.stages.lineage import Lineage
from gmagen.stages.plan import plan_labels
from gmagen.stages.train_t2a import kind_of, train_t2a
from gmagen.stages.voicing import Generated
from gmagen.store import L2T, SYNTHETIC, T2A, Run

SHARD_CLIPS = 128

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
    labels, plan = plan_labels(corpus, run.settings.seed, count, labels_file)
    writer, voicer = Lineage(run, L2T, corpus, l2t), Lineage(run, T2A, corpus, t2a)
    if voicer.origin and kind_of(voicer.origin) == "copy":
        _require_words(voicer.origin, corpus)
    writer.copy()
    voicer.copy()
    Synthesizer(run, corpus, plan).make(labels)


def _require_words(folder: Path, corpus: Corpus) -> None:
    needed = {name for clip in corpus.material for name in meanings_of(clip)}
    if missing := sorted(needed - Memory.load(folder).numbers.keys()):
        raise GmagenError(
            f"The model in {folder} copies its own run's clips, which lack {ui.some(missing)}. "
            "Pass it to `gmagen train-t2a --from` instead, to give it this run's."
        )


class Synthesizer:
    """A clip depends only on the run, its label and its number, so more can be added later."""

    def __init__(self, run: Run, corpus: Corpus, plan: str) -> None:
        run.require(L2T)
        if not run.is_done(T2A):
            train_t2a(run)
        run.require(T2A)
        self._run, self._corpus, self._plan = run, corpus, plan
        self._folder = run.path(SYNTHETIC)

    @cached_property
    def _generator(self) -> Generator:
        return Generator(self._run, self._corpus)

    def make(self, labels: list[Label]) -> None:
        """One clip for each label. Clips that are already there are kept."""
        run, started = self._run, time.monotonic()
        rows: dict[int, Row] = {}
        if run.has_begun(SYNTHETIC, labels=self._plan):
            shards = sorted((self._folder / "shards").glob("*.jsonl"))
            rows = {row["index"]: row for path in shards for row in read_jsonl(path)}
        todo = [i for i in range(len(labels)) if not self._is_there(rows.get(i))]
        if todo:
            material = self._corpus.material
            clip_bytes = 2 * audio.RATE_HZ * sum(c.seconds for c in material) / len(material)
            ui.announce(f"Synthesizing {len(todo)} clips", len(todo) * clip_bytes)
            generator = self._generator  # If a model is out of reach, nothing is set aside.
        run.begin(SYNTHETIC, labels=self._plan)
        with ui.progress("Synthesizing", len(todo)) as advance:
            for shard, group in itertools.groupby(todo, lambda index: index // SHARD_CLIPS):
                indices = list(group)
                seeds = [derive_seed(run.settings.seed, "clip", index) for index in indices]
                clips = generator.generate([labels[index] for index in indices], seeds)
                for index, seed, clip in zip(indices, seeds, clips, strict=True):
                    rows[index] = self._write(index, labels[index], seed, clip)
                members = range(shard * SHARD_CLIPS, (shard + 1) * SHARD_CLIPS)
                path = self._folder / "shards" / f"{shard:05d}.jsonl"
                write_jsonl(path, (rows[index] for index in members if index in rows))
                advance(len(indices))
        manifest = self._folder / "manifest.jsonl"
        write_jsonl(manifest, (rows[index] for index in range(len(labels))))
        run.finish(SYNTHETIC, clips=len(labels))
        if not todo:
            ui.note(f"The {len(labels)} synthetic clips are up to date.")
            return
        audio_s = sum(rows[index]["duration"] for index in todo)
        ui.summary(
            "Synthesized",
            {
                "Clips": f"{len(labels)}, of which {len(todo)} are new ({ui.duration(audio_s)})",
                "Time": ui.speed(audio_s, time.monotonic() - started),
                "Manifest": manifest,
            },
        )

    def _is_there(self, row: Row | None) -> bool:
        return row is not None and (self._folder / row["audio"]).is_file()

    def _write(self, index: int, label: Label, seed: int, clip: Generated) -> Row:
        # The key keeps ids apart when the clips of several runs are pooled.
        clip_id = f"syn-{self._run.key(SYNTHETIC)[:6]}-{index:07d}"
        path = f"audio/{index // SHARD_CLIPS:05d}/{clip_id}.wav"
        write_bytes(self._folder / path, audio.wav_bytes(clip.samples))
        seconds = len(clip.samples) / audio.RATE_HZ
        row = {
            "id": clip_id,
            "audio": path,
            **label.to_json(),
            "duration": seconds,
            "synthetic": True,
            "index": index,
            "seed": seed,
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
