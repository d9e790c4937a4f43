"""The command that writes clips for other trainers."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from gmagen.commands.options import Config, RunFolder, open_with
from gmagen.errors import GmagenError

app = Typer()

Layout = Literal[
    "nemo", "speechbrain", "kaldi", "lhotse", "audiofolder", "parquet", "webdataset", "csv"
]


@app.command()
def export(
    layout: Annotated[
        Layout, Option("--format", case_sensitive=False, help="For ESPnet, choose kaldi.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    with_real: Annotated[
        bool, Option("--with-real", help="Add the real train and dev clips, for two stages.")
    ] = False,
    dialect: Annotated[
        Literal["slurp", "timers", "fsc"] | None,
        Option(case_sensitive=False, help="Which SpeechBrain recipe's labels; slurp by default."),
    ] = None,
    run: RunFolder = None,
    config: Config = None,
) -> None:
    """Write the filtered clips, and a data card, in a trainer's format."""
    if dialect and layout != "speechbrain":
        raise GmagenError("--dialect goes only with --format speechbrain.")
    name = f"{layout} {dialect or 'slurp'}" if layout == "speechbrain" else layout
    with open_with(config, run=run) as opened:
        from gmagen.stages.export import export

        export(opened, name, out, with_real)
