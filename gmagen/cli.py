"""The command line. Each command imports what it needs, so `--help` and errors come quickly."""

import errno
import io
import sys

import typer

from gmagen.commands import data, export, generate, measure, report, setup
from gmagen.errors import GmagenError

app = typer.Typer(
    help="Make labelled speech for spoken language understanding from a little real speech.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (setup, data, generate, measure, export, report):
    app.add_typer(commands.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that it cannot encode
    try:
        app()
    except (GmagenError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            sys.exit(
                f"Error: The disk is full, so {error.filename or 'a file'} was not written "
                f"({error.strerror}). Free some space and run the same command again."
            )
        sys.exit(f"Error: {error}")
