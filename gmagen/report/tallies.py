"""Counts over every clip of a run: coverage, keep rates and reasons."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate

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


def tally(real: list[Row], made: list[Row]) -> Row:
    groups: dict[str, list[Row]] = {name: [] for name in _GROUPS} | {"real": real}
    for row in made:
        groups[verdict_of(row)].append(row)
    # Until the filter has run, the clips that were made stand in for those that it would keep.
    usable = "kept" if groups["kept"] or groups["rejected"] else "unfiltered"
    labels = {Label.from_json(row).sorted() for row in groups[usable]}
    reasons = Counter(kind for row in groups["rejected"] for kind in reason_kinds(row))
    return {
        "counts": {name: len(rows) for name, rows in groups.items()},
        "usable": usable,
        "real_s": sum(row["seconds"] for row in real),
        "usable_s": sum(row["duration"] for row in groups[usable]),
        "labels": len(labels),
        "new_labels": len(labels - {Label.from_json(row).sorted() for row in real}),
        "reasons": reasons.most_common(),
        "tables": {kind: _table(groups, usable, names) for kind, names in _NAMES.items()},
    }


def _table(
    groups: dict[str, list[Row]], usable: str, names_in: Callable[[Row], Iterable[Name]]
) -> Row:
    """How many clips of each group have each name. The rarest are left out if space runs short."""
    counts = {
        group: Counter(name for row in rows for name in names_in(row))
        for group, rows in groups.items()
    }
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
