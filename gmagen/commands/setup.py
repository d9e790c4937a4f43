"""The commands that prepare for a run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gmagen.commands.options import Config, Device

app = Typer()

Preset = Annotated[
    str | None, Option(metavar="NAME", help="default, paper, speechtokenizer or llama2.")
]


@app.command()
def init(preset: Preset = None) -> None:
    """Write a gmagen.yaml that spells out every setting."""
    from gmagen.presets.starter import write_starter

    write_starter(preset or "default")


@app.command()
def doctor(
    clip: Annotated[
        Path | None, Argument(help="Speech for the codec's round trip; by default, made-up vowels.")
    ] = None,
    preset: Preset = None,
    config: Config = None,
    device: Device = None,
) -> None:
    """Check that each model loads, the codec keeps a clip, and a training step fits in memory."""
    from gmagen.opening import settings_without_run

    settings = settings_without_run(config, {"preset": preset, "device": device})
    from gmagen.stages.doctor import doctor

    doctor(settings, clip)
