"""Counts over every clip of a run: coverage, keep rates, reasons and votes."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate, chain

from gmagen.records import Label
from gmagen.report.page import size_of
from gmagen.report.rows import Row, reason_kinds, verdict_of

_GROUPS = ("real", "kept", "rejected", "unfiltered")
_TABLE_BYTES = 1_000_000

Name = tuple[str, ...]

_NAMES: dict[str, Callable[[Row], Iterable[Name]]] = {
    "intents": lambda row: [(row["intent"],)],
    "types": lambda row: {(slot["type"],) for slot in row["slots"]},
    "values": lambda row: {(slot["value"], slot["type"]) for slot in row["slots"]},
    "lengths": lambda row: [(str(len(row["slots"])),)],
}


def tally(real: list[Row], made: Iterable[Row]) -> Row:
    clips = dict.fromkeys(_GROUPS, 0)
    seconds = dict.fromkeys(_GROUPS, 0.0)
    labels: dict[str, set[int]] = {group: set() for group in _GROUPS}  # hashes, to save memory
    names = {kind: {group: Counter[Name]() for group in _GROUPS} for kind in _NAMES}
    reasons: Counter[str] = Counter()
    ballots = Counter[tuple[tuple[str, bool], ...]]()
    for group, row in chain((("real", r) for r in real), ((verdict_of(r), r) for r in made)):
        clips[group] += 1
        seconds[group] += row["seconds" if group == "real" else "duration"]
        labels[group].add(hash(Label.from_json(row).sorted()))
        for kind, names_in in _NAMES.items():
            names[kind][group].update(names_in(row))
        if group == "rejected":
            reasons.update(reason_kinds(row))
        if votes := row.get("filter", {}).get("votes"):
            ballots[tuple(votes.items())] += 1
    # Until the filter has run, the clips that were made stand in for those that it would keep.
    usable = "kept" if clips["kept"] or clips["rejected"] else "unfiltered"
    return {
        "counts": clips,
        "usable": usable,
        "real_s": seconds["real"],
        "usable_s": seconds[usable],
        "labels": len(labels[usable]),
        "new_labels": len(labels[usable] - labels["real"]),
        "reasons": reasons.most_common(),
        "ballots": [{"votes": votes, "clips": count} for votes, count in ballots.items()],
        "tables": {kind: _table(counts, usable) for kind, counts in names.items()},
    }


def _table(counts: dict[str, Counter[Name]], usable: str) -> Row:
    """How many clips of each group have each name. The rarest are left out if space runs short."""
    totals = sum(counts.values(), Counter[Name]())
    names = sorted(totals, key=lambda name: (-totals[name], name))
    rows = [[name, *(counts[group][name] for group in _GROUPS)] for name in names]
    fitting = sum(used <= _TABLE_BYTES for used in accumulate(map(size_of, rows)))
    return {
        "rows": rows[:fitting],
        "unlisted": len(rows) - fitting,
        "real": len(counts["real"]),
        "covered": len(counts["real"].keys() & counts[usable].keys()),
    }
