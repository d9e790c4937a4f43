"""An evaluation, as the terminal shows it."""

from typing import Any

from rich.table import Table

from gmagen import ui
from gmagen.quality.metrics import METRICS

_MOST_GROUPS = 20


def print_evaluation(report: dict[str, Any], has_slots: bool) -> None:
    arms, shown = report["arms"], list(METRICS) if has_slots else ["intent_accuracy"]
    table = Table("Arm", "Added", *(METRICS[metric] for metric in shown), box=None)
    for name, arm in arms.items():
        table.add_row(name, str(arm["added_clips"]), *(f"{arm[metric]:.3f}" for metric in shown))
    ui.output.print(table)
    for rival, by_metric in arms["gmagen"]["gain_over"].items():
        ui.summary(
            f"gmagen against {rival}, with 95% intervals",
            {METRICS[m]: _verdict(by_metric[m]) for m in shown},
        )
    headline = "exact_match" if has_slots else "intent_accuracy"
    for column in arms["gmagen"]["by"]:
        _print_groups({name: arm["by"][column] for name, arm in arms.items()}, column, headline)
    if levels := arms["gmagen"].get("in_noise"):
        table = Table(f"{METRICS[headline]} in noise", *arms, box=None)
        for level in levels:
            cells = (f"{arm['in_noise'][level][headline]:.3f}" for arm in arms.values())
            table.add_row(f"{level} dB SNR", *cells)
        ui.output.print(table)
    shared = report["shared_speakers"]
    if shared is None:
        ui.output.print("Speakers are not named, so the test set may share some with training.")
    elif shared:
        ui.output.print(
            f"Shared speakers flatter every arm. The test set shares: {ui.some(shared)}."
        )
    else:
        ui.output.print("The test set shares no speakers with training.")


def _print_groups(arms: dict[str, dict[str, Any]], column: str, metric: str) -> None:
    """The worst first."""
    own = arms["gmagen"]
    table = Table(f"{METRICS[metric]} by {column}", "Clips", *arms, box=None)
    for value in sorted(own, key=lambda value: own[value][metric])[:_MOST_GROUPS]:
        cells = (f"{groups[value][metric]:.3f}" for groups in arms.values())
        table.add_row(value or "(not given)", str(own[value]["clips"]), *cells)
    ui.output.print(table)
    if len(own) > _MOST_GROUPS:
        ui.output.print(f"The other {len(own) - _MOST_GROUPS} are in evaluation.json.")


def _verdict(gain: dict[str, float]) -> str:
    word = "no clear gain" if not gain["significant"] else "better" if gain["gain"] > 0 else "worse"
    return f"{gain['gain']:+.3f} ({gain['low']:+.3f} to {gain['high']:+.3f}): {word}"
