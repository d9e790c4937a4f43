"""The commands that train, use and score SLU models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gmagen.commands.options import (
    Config,
    Device,
    RunFolder,
    Seed,
    open_with,
)

app = Typer()


@app.command()
def evaluate(
    test: Annotated[Path, Option(metavar="FILE", help="Real clips that the run has never seen.")],
    compare: Annotated[
        list[str] | None, Option(metavar="NAME=MANIFEST", help="Other extra data, as its own arm.")
    ] = None,
    ablate: Annotated[bool, Option("--ablate", help="Switch off each strategy in turn.")] = False,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Train the speech encoder too.")] = False,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Train an SLU model with and without the new clips, and report the gain."""
    with open_with(config, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.evaluate import evaluate

        evaluate(opened, test, compare or [], ablate, fine_tune)


@app.command()
def predict(
    audio: Annotated[list[Path], Argument(help="Audio files to label.")],
    arm: Annotated[
        str, Option(help="Whose model to use, from those that evaluate saved.")
    ] = "gmagen",
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Label audio with a model that evaluate trained. Prints one JSON row a file."""
    with open_with(config, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.predict import predict

        predict(opened, audio, arm)


@app.command()
def score(
    gold: Annotated[Path, Argument(help="A native manifest, or SLURP's annotations.")],
    predictions: Annotated[Path, Argument(help="Native rows, or SLURP's prediction format.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score predictions: intent accuracy, exact match, span F1 and SLU-F1."""
    from gmagen.stages.score import score

    score(gold, predictions, as_json)
