"""Options that several commands take."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from gmagen.config import CorpusSettings, Settings
    from gmagen.store import Run

RunFolder = Annotated[
    Path | None, Option("--run", metavar="DIR", help="The run folder; gmagen-run by default.")
]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings on top of gmagen.yaml.")]
Seed = Annotated[int | None, Option(help="Seeds every random choice; 0 by default.")]
Device = Annotated[
    str | None, Option(help="auto (the default), cpu, cuda, cuda:1, or a list: cuda:0,cuda:1.")
]
Jobs = Annotated[
    int | None,
    Option(min=1, help="Processes; by default one for each core, or each device listed."),
]
Part = Annotated[
    str | None, Option(metavar="I/N", help="Do part I of N, counting from 1, as in a Slurm array.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the shards on this Dask scheduler's workers.")
]
Data = Annotated[
    Path | None, Argument(help="Labelled clips: a manifest, table, folder or archive.")
]
Dev = Annotated[
    Path | None, Option(metavar="DATA", help="Dev clips. By default, DATA's own, or some held out.")
]
Extra = Annotated[
    Path | None, Option(metavar="DATA", help="Labelled audio that is not real, such as TTS.")
]
Voices = Annotated[
    Path | None, Option(metavar="DIR", help="Unlabelled recordings, as more source voices.")
]
Balance = Annotated[
    str | None, Option(metavar="COLUMN", help="Share source voices evenly over accent or such.")
]
Format = Annotated[
    str | None,
    Option("--format", metavar="NAME", help="The data's layout. By default it is recognised."),
]
SkipBad = Annotated[
    bool, Option("--skip-bad", help="Leave out bad rows and files instead of stopping.")
]
Language = Annotated[
    str | None, Option(metavar="CODE", help="Take one language of several, such as fr-FR.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Count = Annotated[
    int | None, Option("--n", help="How many clips to synthesize; by default 4 for each real one.")
]


def open_with(
    config: Path | None,
    starts: bool = False,
    trains: bool = False,
    jobs: int | None = None,
    part: str | None = None,
    cluster: str | None = None,
    **flags: object,
) -> AbstractContextManager[Run]:
    from gmagen.opening import open_run

    return open_run(
        config, flags, starts=starts, trains=trains, jobs=jobs, part=part, cluster=cluster
    )


def corpus_flags(layout: str | None, skip_bad: bool) -> dict[str, Any]:
    return {"corpus.format": layout, "corpus.skip_bad": skip_bad or None}


def settings_with(config_file: Path | None, **flags: object) -> Settings:
    """The settings of a command that uses no run."""
    from gmagen.opening import settings_without_run

    return settings_without_run(config_file, flags)


def corpus_with(saved: CorpusSettings, layout: str | None, skip_bad: bool) -> CorpusSettings:
    """For a corpus that only this command reads, so that the run's settings stay as they are."""
    changes = {"format": layout or saved.format, "skip_bad": skip_bad or saved.skip_bad}
    return saved.model_copy(update=changes)
