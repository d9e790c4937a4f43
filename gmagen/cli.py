"""The command line. Each command imports what it needs, so `--help` and errors come quickly."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from gmagen.errors import GmagenError

if TYPE_CHECKING:
    from gmagen.store import Run

app = typer.Typer(
    help="Make labelled speech for spoken language understanding from a little real speech.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RunFolder = Annotated[
    Path | None, Option("--run", metavar="DIR", help="The run folder; gmagen-run by default.")
]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings on top of gmagen.yaml.")]
Seed = Annotated[int | None, Option(help="Seeds every random choice; 0 by default.")]
Device = Annotated[str | None, Option(help="auto (the default), cpu, cuda or cuda:1.")]
Data = Annotated[Path | None, Argument(help="A JSON Lines manifest of labelled clips.")]
Dev = Annotated[
    Path | None, Option(metavar="FILE", help="Dev clips. By default, some of DATA is held out.")
]
Extra = Annotated[
    Path | None, Option(metavar="MANIFEST", help="Labelled audio that is not real, such as TTS.")
]
Voices = Annotated[
    Path | None, Option(metavar="DIR", help="Unlabelled recordings, as more source voices.")
]
Count = Annotated[int | None, Option("--n", help="How many clips to synthesize.")]


def _open(
    config: Path | None, starts: bool = False, **flags: object
) -> AbstractContextManager["Run"]:
    from gmagen.opening import open_run

    return open_run(config, flags, starts=starts)


@app.command()
def tokenize(
    data: Data = None,
    dev: Dev = None,
    extra: Extra = None,
    voices: Voices = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Check the data, turn it into tokens, and find where each slot is said."""
    from gmagen.stages.data import check_data

    inputs = {"data": data, "dev": dev, "extra": extra, "voices": voices}
    with _open(config, starts=True, run=run, seed=seed, device=device, **inputs) as opened:
        checked = check_data(opened.settings)
        from gmagen.stages.tokenize import tokenize

        tokenize(opened, checked)


@app.command()
def train_l2t(
    run: RunFolder = None, config: Config = None, seed: Seed = None, device: Device = None
) -> None:
    """Train the label-to-token LM."""
    with _open(config, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.train_l2t import train_l2t

        train_l2t(opened)


@app.command()
def train_t2a(
    run: RunFolder = None, config: Config = None, seed: Seed = None, device: Device = None
) -> None:
    """Train the token-to-audio LM."""
    with _open(config, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.train_t2a import train_t2a

        train_t2a(opened)


@app.command()
def synthesize(
    n: Count = None,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="Voice these labels: each once, or in turn up to --n."),
    ] = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Make new clips. Trains the token-to-audio LM if there is none yet."""
    with _open(config, n=n, run=run, seed=seed, device=device) as opened:
        if not labels and not opened.settings.n:
            raise GmagenError("Say how many clips to make, with --n N.")
        from gmagen.stages.synthesize import synthesize

        synthesize(opened, n if labels else opened.settings.n, labels)


@app.command("filter")
def filter_clips(
    run: RunFolder = None, config: Config = None, seed: Seed = None, device: Device = None
) -> None:
    """List the clips that say their label, and why the others fail. Deletes nothing."""
    with _open(config, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.filter import filter_clips

        filter_clips(opened)


@app.command("run")
def run_all(
    data: Data = None,
    n: Count = None,
    keep: Annotated[
        int | None, Option(min=1, help="Go on until this many clips have passed the filter.")
    ] = None,
    dev: Dev = None,
    extra: Extra = None,
    voices: Voices = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Run every stage from tokenize to filter, skipping what is up to date."""
    from gmagen.models.prompts import load_templates
    from gmagen.stages.data import check_data

    if n is not None and keep:
        raise GmagenError("Pass --n or --keep, not both.")
    inputs = {"data": data, "dev": dev, "extra": extra, "voices": voices}
    with _open(config, starts=True, n=n, run=run, seed=seed, device=device, **inputs) as opened:
        if not keep and not opened.settings.n:
            raise GmagenError("Say how many clips to make, with --n N or --keep K.")
        load_templates(opened.settings.l2t.prompts)  # A bad one should not wait for tokenizing.
        checked = check_data(opened.settings)
        from gmagen.pipeline import run_all

        run_all(opened, checked, keep)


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
    with _open(config, run=run, seed=seed, device=device) as opened:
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
    with _open(config, run=run, seed=seed, device=device) as opened:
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


def main() -> None:
    try:
        app()
    except (GmagenError, OSError) as error:
        sys.exit(f"Error: {error}")
