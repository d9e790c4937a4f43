"""The commands that look at a corpus without loading a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from gmagen.commands.options import (
    AsJson,
    Config,
    Format,
    Language,
    Seed,
    SkipBad,
    corpus_flags,
    settings_with,
)

app = Typer()

Corpus = Annotated[
    Path, Argument(metavar="DATA", help="Labelled clips: a manifest, table, folder or archive.")
]


def _flags(layout: str | None, skip_bad: bool, language: str | None) -> dict[str, Any]:
    return corpus_flags(layout, skip_bad) | {"corpus.language": language}


@app.command()
def inspect(
    data: Corpus,
    as_json: AsJson = False,
    layout: Format = None,
    language: Language = None,
    skip_bad: SkipBad = False,
    config: Config = None,
) -> None:
    """Check every row and audio file of a corpus, and show what it holds."""
    from gmagen.stages.inspect import inspect

    inspect(data, settings_with(config, **_flags(layout, skip_bad, language)).corpus, as_json)


@app.command()
def split(
    data: Corpus,
    out: Annotated[Path, Option(metavar="DIR", help="Where the manifests go.")],
    ratios: Annotated[
        str, Option(metavar="TRAIN,DEV,TEST", help="Each side's share. Two numbers leave out dev.")
    ] = "80,10,10",
    by: Annotated[
        str, Option(metavar="UNIT", help="What stays on one side: auto, speaker, sentence or clip.")
    ] = "auto",
    resplit: Annotated[
        bool, Option("--resplit", help="Pool a corpus's own splits, and divide it anew.")
    ] = False,
    layout: Format = None,
    language: Language = None,
    skip_bad: SkipBad = False,
    config: Config = None,
    seed: Seed = None,
) -> None:
    """Divide a corpus into train, dev and test manifests, with each intent in proportion."""
    from gmagen.stages.split import split

    settings = settings_with(config, seed=seed, **_flags(layout, skip_bad, language))
    split(data, out, ratios, by, resplit, settings)
