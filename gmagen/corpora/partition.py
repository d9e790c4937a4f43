"""Divide clips among sides in given shares, with no speaker or sentence on two of them."""

import random
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from gmagen.corpora.checks import Checked
from gmagen.errors import GmagenError

Sides = dict[str, list[Checked]]

UNITS = ("speaker", "sentence")

_TOTAL_WEIGHT = 0.5  # of a side's size, against that of an intent's share of it
_TOLERANCE = 0.05  # the share of clips that may be out of place, for keeping a second unit whole


def unit_keys(clips: list[Checked], unit: str) -> list[str | None]:
    """The speaker or sentence of each clip, where it has one."""
    utterances = [clip.utterance for clip in clips]
    if unit == "speaker":
        return [u.speaker for u in utterances]
    sentences = [_spelling(u.text or "") or None for u in utterances]
    wordings = defaultdict(set)
    for u, sentence in zip(utterances, sentences, strict=True):
        wordings[u.label.intent].add(sentence)
    # Where each intent is a fixed phrase, every side needs every phrase.
    return sentences if any(len(x) > 1 for x in wordings.values()) else [None] * len(clips)


def partition(
    clips: list[Checked], shares: dict[str, float], units: Sequence[str], seed: int
) -> Sides:
    """Keeps the first unit whole, and the second too unless that upsets the shares."""
    sides = _assign(_groups(clips, units[:1]), shares, seed)
    if not all(sides.values()):
        unit = units[0] if units else "distinct clip"
        others = " or ".join(f"--by {x}" for x in (*units[1:], "clip") if units)
        raise GmagenError(
            f"There are too few {unit}s to give each of {', '.join(shares)} its own."
            + (f" To let them be shared, pass {others}." if others else "")
        )
    if len(units) > 1:
        strict = _assign(_groups(clips, units), shares, seed)
        is_close = _misplaced(strict, shares) <= _misplaced(sides, shares) + _TOLERANCE * len(clips)
        if all(strict.values()) and is_close:
            sides = strict
    order = {id(clip): index for index, clip in enumerate(clips)}
    return {name: sorted(side, key=lambda clip: order[id(clip)]) for name, side in sides.items()}


def _spelling(text: str) -> str:
    letters = unicodedata.normalize("NFC", text.casefold())
    return "".join(c for c in letters if unicodedata.category(c)[0] not in "PZ")


def _groups(clips: list[Checked], units: Sequence[str]) -> list[list[Checked]]:
    """Clips that are linked, however indirectly, by a unit or by the same audio."""
    leaders = list(range(len(clips)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    digests: list[str | None] = [clip.audio_digest for clip in clips]
    for keys in (digests, *(unit_keys(clips, unit) for unit in units)):
        first: dict[str, int] = {}
        for index, key in enumerate(keys):
            if key:
                leaders[leader(index)] = leader(first.setdefault(key, index))
    groups = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[leader(index)].append(clip)
    return list(groups.values())


def _intents(clips: list[Checked]) -> Counter[str]:
    return Counter(clip.utterance.label.intent for clip in clips)


def _assign(groups: list[list[Checked]], shares: dict[str, float], seed: int) -> Sides:
    """Each group goes to the side that is furthest behind its share of the group's intents."""
    random.Random(seed).shuffle(groups)
    groups.sort(key=lambda group: -len(group).bit_length())  # Small ones even out the large.
    totals = _intents([clip for group in groups for clip in group])
    sides: Sides = {name: [] for name in shares}
    held: dict[str, Counter[str]] = {name: Counter() for name in shares}
    dealt: Counter[str] = Counter()
    dealt_clips = 0
    for number, group in enumerate(groups):
        counts = _intents(group)
        dealt.update(counts)
        dealt_clips += len(group)
        behind = {
            name: sum(n * (share * dealt[x] - held[name][x]) for x, n in counts.items())
            + _TOTAL_WEIGHT * len(group) * (share * dealt_clips - len(sides[name]))
            for name, share in shares.items()
        }
        empty = [name for name in shares if not sides[name]]
        if len(empty) >= len(groups) - number:
            chosen = max(empty, key=behind.__getitem__)
        elif "train" in held and any(
            dealt[x] == totals[x] and not held["train"][x] for x in counts
        ):
            chosen = "train"  # It is the last chance for an intent to be learnt.
        else:
            chosen = max(shares, key=behind.__getitem__)
        sides[chosen] += group
        held[chosen].update(counts)
    return sides


def _misplaced(sides: Sides, shares: dict[str, float]) -> float:
    """How many clips would have to move for every intent to be in proportion."""
    held = {name: _intents(side) for name, side in sides.items()}
    totals = sum(held.values(), Counter())
    return sum(max(held[s][x] - shares[s] * n, 0) for s in sides for x, n in totals.items())
