"""The commands that train, use and score SLU models."""

from pathlib import Path
from typing import Annotated, Any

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
from gmagen.errors import GmagenError

app = Typer()
_LEARNERS = (
    "frozen (the default), fine-tuned, preformer, cif, speech2c, streaming, ensemble or cascade."
)


@app.command()
def evaluate(
    test: Annotated[Path, Option(metavar="FILE", help="Real clips that the run has never seen.")],
    compare: Annotated[
        list[str] | None, Option(metavar="NAME=MANIFEST", help="Other extra data, as its own arm.")
    ] = None,
    ablate: Annotated[bool, Option("--ablate", help="Switch off each strategy in turn.")] = False,
    learner: Annotated[str | None, Option(metavar="NAME", help=_LEARNERS)] = None,
    encoder: Annotated[
        str | None, Option(metavar="MODEL@LAYER", help="The learner's speech encoder.")
    ] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="--learner fine-tuned.")] = False,
    unlabelled: Annotated[
        Path | None,
        Option(metavar="DIR", help="Recordings for a streaming model to self-train on."),
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also score each speaker, accent or such.")
    ] = None,
    snr: Annotated[
        list[float] | None, Option(metavar="DB", help="Also test with noise at this SNR.")
    ] = None,
    layout: Format = None,
    skip_bad: SkipBad = False,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
    jobs: Jobs = None,
) -> None:
    """Train an SLU model with and without the new clips, and report the gain."""
    if fine_tune and learner not in (None, "fine-tuned"):
        raise GmagenError(f"--fine-tune is a learner of its own. Pass it or --learner {learner}.")
    chosen: dict[str, Any] = {
        "evaluation.learner": "fine-tuned" if fine_tune else learner,
        "evaluation.encoder": encoder,
    }
    with open_with(config, jobs=jobs, run=run, seed=seed, device=device, **chosen) as opened:
        from gmagen.stages.evaluate import Request, evaluate

        reading = corpus_with(opened.settings.corpus, layout, skip_bad)
        evaluate(
            opened, Request(test, reading, compare or [], ablate, unlabelled, by or [], snr or [])
        )


@app.command()
def predict(
    audio: Annotated[list[Path], Argument(help="Audio files to label.")],
    arm: Annotated[
        str, Option(help="Whose model to use, from those that evaluate saved.")
    ] = "gmagen",
    learner: Annotated[
        str | None, Option(metavar="NAME", help="By default, the one that was evaluated last.")
    ] = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Label audio with a model that evaluate trained. Prints one JSON row a file."""
    chosen: dict[str, Any] = {"evaluation.learner": learner}  # which checks the name
    with open_with(config, run=run, seed=seed, device=device, **chosen) as opened:
        from gmagen.stages.predict import predict

        predict(opened, audio, arm, learner)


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
