"""The commands that prepare for a run."""

from typer import Typer

app = Typer()
