"""The commands that train, use and score SLU models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gmagen.commands.options import (
    AsJson,
    Config,
    Device,
    Format,
    Jobs,
    RunFolder,
    Seed,
    SkipBad,
    corpus_flags,
    corpus_with,
    open_with,
    settings_with,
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
    layout: Format = None,
    skip_bad: SkipBad = False,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
    jobs: Jobs = None,
) -> None:
    """Train an SLU model with and without the new clips, and report the gain."""
    with open_with(config, jobs=jobs, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.evaluate import evaluate

        reading = corpus_with(opened.settings.corpus, layout, skip_bad)
        evaluate(opened, test, compare or [], ablate, fine_tune, reading)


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
    gold: Annotated[Path, Argument(help="Labels in any layout that gmagen reads.")],
    predictions: Annotated[Path, Argument(help="Native rows, or SLURP's prediction format.")],
    as_json: AsJson = False,
    layout: Format = None,
    config: Config = None,
) -> None:
    """Score predictions: intent accuracy, exact match, span F1 and SLU-F1."""
    from gmagen.stages.score import score

    score(gold, predictions, as_json, settings_with(config, **corpus_flags(layout, False)).corpus)
