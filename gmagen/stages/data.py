"""The user's data: checked and split before any model loads, and watched for later changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gmagen.config import Settings
from gmagen.corpora.checks import Checked, check_manifest, check_recordings, shared_audio
from gmagen.corpora.holdout import hold_out
from gmagen.corpora.manifest import read_manifest
from gmagen.errors import raise_problems
from gmagen.files import derive_seed, digest
from gmagen.records import Utterance
from gmagen.store import TOKENS, Run

_MANIFESTS = ("data", "dev", "extra")


@dataclass(frozen=True)
class Data:
    splits: dict[str, list[Checked]]
    voices: list[Path]
    digests: dict[str, str]


def _rows_digest(utterances: list[Utterance]) -> str:
    return digest([[u.id, u.audio.name, u.label.to_json(), u.speaker] for u in utterances])


def check_data(settings: Settings) -> Data:
    problems: list[str] = []
    paths = {name: getattr(settings, name) for name in _MANIFESTS}
    found = {name: check_manifest(Path(p), problems) if p else [] for name, p in paths.items()}
    voices = check_recordings(Path(settings.voices), problems) if settings.voices else {}
    train, dev, extra = found.values()
    problems += shared_audio(dev, {c.audio_digest: c.utterance.place for c in train + extra})
    real_ids = {clip.utterance.id: clip.utterance.place for clip in train}
    problems += [
        f"{u.place}: id {u.id!r} is already used at {real_ids[u.id]}"
        for u in (clip.utterance for clip in extra)
        if u.id in real_ids
    ]
    raise_problems(f"Found {len(problems)} problem(s) in the data", problems)
    if not dev:
        seed = derive_seed(settings.seed, "dev")
        train, dev = hold_out(train, settings.tokenizer.dev_share, seed)
    digests = {name: _rows_digest([c.utterance for c in clips]) for name, clips in found.items()}
    digests["audio"] = digest([clip.audio_digest for clips in found.values() for clip in clips])
    digests["voices"] = digest(list(voices.values()))
    return Data({"train": train, "dev": dev, "extra": extra}, list(voices), digests)


def require_tokens(run: Run) -> dict[str, Any]:
    """The tokens' summary, unless a manifest has changed. One that is gone is no obstacle."""
    summary = run.require(TOKENS)
    for name in _MANIFESTS:
        path = getattr(run.settings, name)
        if path and Path(path).exists():
            problems: list[str] = []
            rows = _rows_digest(read_manifest(Path(path), problems))
            if problems or rows != run.made_from(TOKENS)[name]:
                raise run.stale(TOKENS, f"{path} changed")
    return summary
