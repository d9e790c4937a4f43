"""The command that writes the listening page."""

from typer import Typer

app = Typer()
