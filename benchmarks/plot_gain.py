"""Draw the curves that gain.py measured."""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gmagen.files import read_json

COLOURS = {"real": "#777777", "gmagen": "#0072b2"}


def draw(axes: Axes, arms: list[dict[str, Any]], ticks: list[str], name: str) -> None:
    errors = [100 * (1 - arm["exact_match"]) for arm in arms]
    label = "Real only" if name == "real" else "With gmagen's clips"
    axes.plot(ticks, errors, "-o", color=COLOURS[name], label=label)
    for tick, arm in zip(ticks, arms, strict=True):
        seeds = [100 * (1 - score) for score in arm["seeds"]]
        axes.plot([tick] * len(seeds), seeds, "_", color=COLOURS[name], alpha=0.6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    results = read_json(args.results)
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    by_clips, by_real = figure.subplots(1, 2)
    draw(by_clips, list(results["clips"].values()), list(results["clips"]), "gmagen")
    by_clips.set(xlabel="Clips synthesized", ylabel="Exact-match error, % (dashes: seeds)")
    for name in COLOURS:
        arms = [results["real"][f"quarter {name}"], results["real"][f"half {name}"]]
        arms.append(results["peers"][name])
        draw(by_real, arms, [str(arm["real_clips"]) for arm in arms], name)
    by_real.set(xlabel="Real training clips")
    by_real.legend(frameon=False)
    for axes in (by_clips, by_real):
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
