"""Which clips the page holds: a uniform sample to mark, and a spread to browse with its sources."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from gmagen import audio, ui
from gmagen.corpora.checks import audio_digest
from gmagen.errors import GmagenError
from gmagen.files import derive_seed, digest
from gmagen.records import Label
from gmagen.report import media
from gmagen.report.page import size_of
from gmagen.report.rows import Row, reason_kinds, slot_times, verdict_of

SAMPLE_CLIPS = 100
BROWSED_CLIPS = 180
_SAMPLE_SHARE = 0.5  # of the room, at most
_ROW_BYTES = 200  # besides its text and sound
_ESCAPED_BYTES = 12  # the most that JSON spends on one character
_SLOT_BYTES = 30


def choose_clips(made: Iterable[Row], real: list[Row], folder: Path, seed: int, room: int) -> Row:
    """The clips' part of the page, within `room` bytes. `made` is read several times."""
    shelf = _Shelf({row["id"]: row for row in real}, folder, room)
    kept = _Kept(made)
    sample, browsed = draw_sample(kept, seed, room * _SAMPLE_SHARE), _spread(made, seed)
    with ui.progress("Writing the report", len(sample) + 2 * len(browsed)) as advance:
        for row in sample:
            shelf.add_sample(row)
            advance(1)
        for row in browsed:
            shelf.add_browsed(row)
            advance(1)
        # Whole sets of sources for some clips are of more use than a few for each.
        for row in browsed:
            shelf.add_sources(row["sources"])
            advance(1)
    return {"sample": shelf.sample, "browsed": shelf.browsed, "sources": [*shelf.sources.values()]}


class _Kept:
    def __init__(self, made: Iterable[Row]) -> None:
        self._made = made

    def __iter__(self) -> Iterator[Row]:
        return (row for row in self._made if verdict_of(row) == "kept")


def draw_sample(kept: Iterable[Row], seed: int, room: float) -> list[Row]:
    """Every clip is as likely as any other, to be in the sample and at each place in it.

    Its size is what would fit even if the largest clips were drawn, since stopping when the page
    is full would favour short ones.
    """
    largest = heapq.nlargest(SAMPLE_CLIPS, map(_most_bytes, kept))
    size = sum(used <= room for used in accumulate(largest))
    return heapq.nsmallest(size, kept, key=lambda row: digest([seed, "sample", row["id"]]))


def _most_bytes(row: Row) -> float:
    text = len(row["id"]) + len(str(Label.from_json(row)))
    label_bytes = text * _ESCAPED_BYTES + len(row["slots"]) * _SLOT_BYTES
    return _ROW_BYTES + label_bytes + media.sound_bytes(row["duration"])


def _spread(made: Iterable[Row], seed: int) -> list[Row]:
    """Random clips, taken in turn from each intent's kept and rejected ones.

    One clip for each reason comes first, so that a rare fault can be heard too.
    """
    shared = cache(lambda traits: traits)
    traits = [shared(((r["intent"], verdict_of(r)), (*reason_kinds(r),))) for r in made]
    taken: Counter[object] = Counter()

    def rank(index: int) -> int:
        group, kinds = traits[index]
        place = -1 if any(not taken[kind] for kind in kinds) else taken[group]
        taken.update([group, *kinds])
        return place

    order = np.random.default_rng(derive_seed(seed, "browse")).permutation(len(traits))
    ranked = ((rank(index), at, int(index)) for at, index in enumerate(order))
    chosen = dict.fromkeys(index for *_, index in heapq.nsmallest(BROWSED_CLIPS, ranked))
    rows = {index: row for index, row in enumerate(made) if index in chosen}
    return [rows[index] for index in chosen]


class _Shelf:
    """Encodes clips until the page is full."""

    def __init__(self, real: dict[str, Row], folder: Path, room: int) -> None:
        self.sample: list[Row] = []
        self.browsed: list[Row] = []
        self.sources: dict[str, Row] = {}
        self._real, self._folder = real, folder
        self._room, self._is_full = room - _ROW_BYTES, False

    def add_sample(self, row: Row) -> None:
        entry = _label(row) | self._synthetic_media(row, drawn=False)
        # A mark belongs to a sound and a label, so it outlives the page but not the clip.
        entry["key"] = digest(entry)
        self._room -= size_of(entry)
        self.sample.append(entry)

    def add_browsed(self, row: Row) -> None:
        if self._is_full:
            return
        scores = row.get("filter", {})
        entry = _label(row) | self._synthetic_media(row, drawn=True)
        entry |= {name: row.get(name) for name in ("spans", "sources", "largest_share")}
        entry |= {"verdict": verdict_of(row), "kinds": reason_kinds(row), "filter": scores}
        copied = [scores["nearest_real"]] if "near-copy" in entry["kinds"] else []
        self.add_sources(row["sources"][:1] + copied)
        if self._take(entry):
            self.browsed.append(entry)

    def add_sources(self, ids: list[str]) -> None:
        for clip_id in ids:
            if not self._is_full and clip_id in self._real and clip_id not in self.sources:
                entry = _source(self._real[clip_id])
                if self._take(entry):
                    self.sources[clip_id] = entry

    def _take(self, entry: Row) -> bool:
        self._room -= size_of(entry)
        self._is_full = self._room < 0
        return not self._is_full

    def _synthetic_media(self, row: Row, drawn: bool) -> Row:
        try:
            samples = audio.read(self._folder / row["audio"])
        except GmagenError:
            return {"problem": "Its WAV is missing or unreadable."}
        if not drawn and len(samples) > round(row["duration"] * audio.RATE_HZ):
            return {"problem": "Its WAV has changed since it was made."}
        return _media(samples, drawn)


def _label(row: Row) -> Row:
    return {name: row[name] for name in ("id", "intent", "slots")}


def _source(row: Row) -> Row:
    entry = _label(row) | {"speaker": row["speaker"], "split": row["split"]}
    try:
        samples = audio.read(Path(row["audio"]))
    except GmagenError:
        return entry | {"problem": "Its audio has moved, or is unreadable."}
    if audio_digest(samples) != row["audio_digest"]:
        return entry | {"problem": "Its audio has changed since it was tokenized."}
    return entry | {"spans": slot_times(row)} | _media(audio.speech_of(samples), drawn=True)


def _media(samples: np.ndarray, drawn: bool) -> Row:
    picture = {"picture": media.spectrogram(samples)} if drawn else {}
    return {"seconds": len(samples) / audio.RATE_HZ, "sound": media.sound(samples), **picture}
