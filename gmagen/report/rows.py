"""What the page reads from a manifest's row."""

from typing import Any

from gmagen.records import CARRIER, Span

Row = dict[str, Any]


def verdict_of(row: Row) -> str:
    if "filter" not in row:
        return "unfiltered"
    return "kept" if row["filter"]["passed"] else "rejected"


def reason_kinds(row: Row) -> list[str]:
    reasons = row["filter"]["reasons"] if "filter" in row else []
    return list(dict.fromkeys(reason.partition(":")[0] for reason in reasons))


def slot_times(real: Row) -> list[Row]:
    """A real clip's word spans, joined into one for each slot as in a synthetic row."""
    slots: dict[int, Row] = {}
    for span in map(Span._make, real["spans"]):
        if span.slot != CARRIER:
            whole = slots.setdefault(
                span.slot, real["slots"][span.slot] | {"start_s": span.start_s}
            )
            whole["end_s"] = span.end_s
    return list(slots.values())
