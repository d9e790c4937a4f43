"""`gmagen split`."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gmagen import ui
from gmagen.config import Settings
from gmagen.corpora.cache import lasting_path
from gmagen.corpora.checks import Checked, check_clips, raise_bad_data, settle
from gmagen.corpora.layouts import find_parts
from gmagen.corpora.manifest import manifest_row
from gmagen.corpora.partition import UNITS, Sides, partition, unit_keys
from gmagen.corpora.reading import read_parts
from gmagen.corpora.source import Reading
from gmagen.corpora.splits import SIDES, SYNTHETIC
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, jsonl_bytes, write_bytes
from gmagen.records import Utterance


def split(path: Path, out: Path, ratios: str, by: str, resplit: bool, settings: Settings) -> None:
    shares = _shares(ratios)
    if by not in ("auto", *UNITS, "clip"):
        raise GmagenError(f"--by takes auto, {', '.join(UNITS)} or clip, not {by!r}.")
    reading, problems = Reading(settings.corpus), list[str]()
    parts = find_parts(path, reading)
    utterances = _pooled(path, read_parts(path, parts, reading, None), resplit)
    clips = check_clips(utterances, reading.problems)
    settle(path, clips, reading, problems)
    raise_bad_data(problems)

    known = [unit for unit in UNITS if any(unit_keys(clips, unit))]
    if by in UNITS and by not in known:
        raise GmagenError(f"{path} has no {by}s to keep apart. Pass --by auto.")
    units = [unit for unit in known if by in ("auto", unit)]
    units.sort(key=lambda unit: unit != parts[0].layout.split_by)
    sides = partition(clips, shares, units, derive_seed(settings.seed, "split"))
    _write(sides, out)
    _print(sides, out)


def _shares(ratios: str) -> dict[str, float]:
    try:
        numbers = [float(x.strip().removesuffix("%")) for x in ratios.replace("/", ",").split(",")]
    except ValueError:
        numbers = []
    total = sum(numbers)
    if len(numbers) not in (2, 3) or min(numbers) < 0 or not 0 < total < math.inf:
        raise GmagenError(f"--ratios takes two or three shares, such as 30,20,50, not {ratios!r}.")
    names = SIDES if len(numbers) == 3 else ("train", "test")
    return {name: number / total for name, number in zip(names, numbers, strict=True) if number}


def _pooled(path: Path, utterances: list[Utterance], resplit: bool) -> list[Utterance]:
    own = sorted({u.split for u in utterances if u.split})
    if len(own) < 2:
        return utterances
    if not resplit:
        raise GmagenError(
            f"{path} has its own splits ({', '.join(own)}), which tokenize and evaluate use as "
            "they are. To divide its real clips anew, pass --resplit."
        )
    real = [u for u in utterances if SYNTHETIC not in str(u.split)]
    uses = Counter(u.id for u in real)
    return [replace(u, id=f"{u.split}-{u.id}") if uses[u.id] > 1 else u for u in real]


def _write(sides: Sides, out: Path) -> None:
    copies: dict[str, Path] = {}

    def audio_of(clip: Checked) -> str:
        name, needs_copy = lasting_path(clip.utterance.audio, clip.audio_digest, out)
        if needs_copy:
            copies[name] = clip.utterance.audio
        return name

    def row_of(clip: Checked) -> dict[str, object]:
        given = {name: value for name, value in clip.utterance.columns if value}
        return manifest_row(clip.utterance, audio_of(clip)) | given

    contents = {name: jsonl_bytes(map(row_of, side)) for name, side in sides.items()}
    for name in SIDES:
        manifest = out / f"{name}.jsonl"
        if manifest.exists() and manifest.read_bytes() != contents.get(name):
            raise GmagenError(
                f"{manifest} is of another split. Remove it, or choose another --out."
            )
    for name, source in copies.items():
        if not (out / name).exists():
            write_bytes(out / name, source.read_bytes())
    for name, content in contents.items():
        write_bytes(out / f"{name}.jsonl", content)


def _print(sides: Sides, out: Path) -> None:
    clips = [clip for side in sides.values() for clip in side]
    names = [name for name, side in sides.items() for _ in side]
    intents = {clip.utterance.label.intent for clip in clips}
    facts: dict[str, object] = {}
    for name, side in sides.items():
        lacking = sorted(intents - {clip.utterance.label.intent for clip in side})
        facts[f"{name}.jsonl"] = f"{len(side)} clips ({len(side) / len(clips):.0%})" + (
            f", none of {ui.some(lacking)}" if lacking else ""
        )
    for unit in UNITS:
        uses = Counter(key for key, _ in {*zip(unit_keys(clips, unit), names, strict=True)} if key)
        shared = sum(count > 1 for count in uses.values())
        if uses:
            facts[f"{unit.title()}s on more than one side"] = f"{shared} of {len(uses)}"
    if not any(clip.utterance.speaker for clip in clips):
        facts["Speakers"] = "not named, so the sides may share some"
    ui.summary(f"Split into {out}", facts)
