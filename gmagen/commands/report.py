"""The command that writes the listening page."""

from typer import Typer

from gmagen.commands.options import Config, Device, RunFolder, Seed, open_with

app = Typer()


@app.command()
def report(
    run: RunFolder = None, config: Config = None, seed: Seed = None, device: Device = None
) -> None:
    """Write RUN/report.html, a page for hearing and checking the clips. Loads no model."""
    with open_with(config, run=run, seed=seed, device=device) as opened:
        from gmagen.stages.report import write_report

        write_report(opened)
