"""The commands that look at a corpus without loading a model."""

from typer import Typer

app = Typer()
