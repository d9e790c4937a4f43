"""The commands that make clips."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from gmagen.commands.options import (
    Balance,
    Cluster,
    Config,
    Count,
    Data,
    Dev,
    Device,
    Extra,
    Format,
    Jobs,
    Part,
    RunFolder,
    Seed,
    SkipBad,
    Voices,
    corpus_flags,
    corpus_with,
    open_with,
)
from gmagen.commands.setup import Preset
from gmagen.errors import GmagenError

app = Typer()

Start = Annotated[
    Path | None, Option("--from", metavar="DIR", help="Continue from this run's model.")
]
Borrowed = Annotated[Path | None, Option(metavar="DIR", help="Use this LM of another run.")]


@app.command()
def tokenize(
    data: Data = None,
    dev: Dev = None,
    extra: Extra = None,
    voices: Voices = None,
    layout: Format = None,
    skip_bad: SkipBad = False,
    preset: Preset = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
    jobs: Jobs = None,
    part: Part = None,
    cluster: Cluster = None,
) -> None:
    """Check the data, turn it into tokens, and find where each slot is said."""
    from gmagen.stages.data import check_data

    inputs: dict[str, Any] = {"data": data, "dev": dev, "extra": extra, "voices": voices}
    inputs |= {"preset": preset, **corpus_flags(layout, skip_bad)}
    inputs |= {"jobs": jobs, "part": part, "cluster": cluster}
    with open_with(config, starts=True, run=run, seed=seed, device=device, **inputs) as opened:
        from gmagen import warm_up

        with opened.lock.shared():
            checked = check_data(opened.settings)
        warm_up.keep_few_kernels()
        with warm_up.tokenize(opened, checked):
            from gmagen.stages.tokenize import tokenize

        tokenize(opened, checked)


@app.command()
def train_l2t(
    start: Start = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Train the label-to-token LM."""
    with open_with(config, trains=True, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.train_l2t import train_l2t

        train_l2t(opened, start, anew=True)


@app.command()
def train_t2a(
    start: Start = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Train the token-to-audio LM."""
    with open_with(config, trains=True, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.train_t2a import train_t2a

        train_t2a(opened, start, anew=True)


@app.command()
def synthesize(
    n: Count = None,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="Voice these labels: each once, or in turn up to --n."),
    ] = None,
    balance: Balance = None,
    l2t: Borrowed = None,
    t2a: Borrowed = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
    jobs: Jobs = None,
    part: Part = None,
    cluster: Cluster = None,
) -> None:
    """Make new clips. Trains the token-to-audio LM if there is none yet."""
    spread: dict[str, Any] = {"jobs": jobs, "part": part, "cluster": cluster}
    spread["synthesis.balance"] = balance
    with open_with(config, n=n, run=run, seed=seed, device=device, **spread) as opened:
        from gmagen import warm_up

        with warm_up.synthesize(opened, n if labels else opened.settings.n):
            from gmagen.stages.synthesize import synthesize

        synthesize(opened, n if labels else opened.settings.n, labels, l2t, t2a)


@app.command("filter")
def filter_clips(
    source: Annotated[
        Path | None,
        Option("--input", metavar="DATA", help="Filter this labelled audio instead of the run's."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where --input's rows go.")] = None,
    layout: Format = None,
    skip_bad: SkipBad = False,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
    jobs: Jobs = None,
    part: Part = None,
    cluster: Cluster = None,
) -> None:
    """List the clips that say their label, and why the others fail. Deletes nothing."""
    spread: dict[str, Any] = {"jobs": jobs, "part": part, "cluster": cluster}
    if (source is None) != (out is None):
        raise GmagenError("--input and --out go together.")
    with open_with(config, run=run, seed=seed, device=device, **spread) as opened:
        if source and out:
            from gmagen.stages.filter_input import filter_input

            filter_input(opened, source, out, corpus_with(opened.settings.corpus, layout, skip_bad))
            return
        from gmagen import warm_up

        with warm_up.filter_clips(opened):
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
    balance: Balance = None,
    layout: Format = None,
    skip_bad: SkipBad = False,
    preset: Preset = None,
    run: RunFolder = None,
    config: Config = None,
    seed: Seed = None,
    device: Device = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Run every stage from tokenize to filter, skipping what is up to date."""
    from gmagen.corpora.groups import group_by
    from gmagen.models.prompts import load_templates
    from gmagen.stages.data import check_data

    if n is not None and keep:
        raise GmagenError("Pass --n or --keep, not both.")
    inputs: dict[str, Any] = {"data": data, "dev": dev, "extra": extra, "voices": voices}
    inputs |= {"preset": preset, **corpus_flags(layout, skip_bad), "jobs": jobs, "cluster": cluster}
    inputs["synthesis.balance"] = balance
    with open_with(config, starts=True, n=n, run=run, seed=seed, device=device, **inputs) as opened:
        load_templates(opened.settings.l2t.prompts)  # A bad one should not wait for tokenizing.
        checked = check_data(opened.settings)
        if column := opened.settings.synthesis.balance:
            rows = [clip.utterance for name in ("train", "extra") for clip in checked.splits[name]]
            group_by(rows, column, Path(str(opened.settings.data)))  # Nor should a misspelt one.
        from gmagen import warm_up
        from gmagen.store import L2T, LISTENER

        with warm_up.tokenize(opened, checked):
            from gmagen.models.l2t import llama_config
            from gmagen.pipeline import run_all
            from gmagen.tokens.views import require_views

        if not opened.is_fresh(L2T):
            llama_config(opened.settings.l2t.model)  # A gated one should not wait either.
        if not opened.is_fresh(LISTENER):
            require_views(opened.settings.filter.members)
        run_all(opened, checked, keep)
