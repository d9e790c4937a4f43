"""The command that writes clips for other trainers."""

from typer import Typer

app = Typer()
