"""`gmagen filter --input`: a run's filter on any labelled audio."""

import json
from collections.abc import Iterator
from pathlib import Path

from gmagen.config import CorpusSettings
from gmagen.corpora.cache import lasting_path
from gmagen.corpora.checks import raise_bad_data, settle
from gmagen.corpora.manifest import manifest_row, numbered_lines, parse_each, parse_row
from gmagen.corpora.reading import read_split
from gmagen.corpora.source import Reading
from gmagen.errors import GmagenError
from gmagen.files import digest, file_digest, stream_jsonl, write_bytes
from gmagen.quality.verdicts import verdict
from gmagen.records import Utterance
from gmagen.shards import Shard
from gmagen.stages.corpus import load_corpus
from gmagen.stages.filter import KEPT, REJECTED, Judge, Row, scores_of
from gmagen.stages.scoring import Candidate
from gmagen.store import STAGES, Run


def filter_input(run: Run, path: Path, out: Path, settings: CorpusSettings) -> None:
    reading, problems = Reading.of(settings, None), list[str]()
    utterances = read_split(path, reading, None)
    settle(path, utterances, reading, problems)
    raise_bad_data(problems)
    _require_room(run, path, out, utterances)
    own_fields = _native_rows(path)
    judge = Judge(run, load_corpus(run), is_own=False)
    shards = judge.plan(f"inputs/{digest([u.id for u in utterances])}", len(utterances))

    def clips_of(shard: Shard) -> list[Candidate]:
        some = (utterances[index] for index in shard.indices)
        return [Candidate(u.audio, file_digest(u.audio), u.label, is_own=False) for u in some]

    def judged() -> Iterator[Row]:
        for shard in shards:
            clips = clips_of(shard)
            for index, clip, scores in zip(
                shard.indices, clips, scores_of(shard, clips), strict=True
            ):
                audio, needs_copy = lasting_path(clip.path, clip.content, out)
                if needs_copy:
                    write_bytes(out / audio, clip.path.read_bytes())
                read, own = utterances[index], own_fields.get(utterances[index].place, {})
                found = verdict(clip.label.to_json(), scores, judge.limits)
                row = own | manifest_row(read, audio) | {"id": own.get("id", read.id)}
                yield row | {"filter": found}

    if judge.score(shards, clips_of):
        judge.write(judged(), out)


def _native_rows(path: Path) -> dict[str, Row]:
    """By place, so that the fields which gmagen does not read are passed on too."""
    if path.suffix.lower() != ".jsonl" or not path.is_file():
        return {}
    # `parse_row` passes over bad lines, but would turn numbers into text.
    rows = parse_each(numbered_lines(path), lambda x, at: (at, parse_row(x) and json.loads(x)), [])
    return {place: row for place, row in rows if {"id", "audio", "slots"} <= row.keys()}


def _require_room(run: Run, path: Path, out: Path, utterances: list[Utterance]) -> None:
    """Only this command's own results for the same clips may be replaced."""
    written = [out / name for name in (KEPT, REJECTED) if (out / name).exists()]
    is_input = any(file.samefile(path) for file in written)
    if is_input or any(out.resolve().is_relative_to(run.path(s).resolve()) for s in STAGES):
        raise GmagenError(f"{out} holds the input or a stage of the run. Choose another --out.")
    ids = {utterance.id for utterance in utterances}
    for file in written:
        try:
            is_ours = all("filter" in row and str(row["id"]) in ids for row in stream_jsonl(file))
        except GmagenError, KeyError, TypeError:
            is_ours = False
        if not is_ours:
            raise GmagenError(f"{file} lists other clips. Remove it, or choose another --out.")
