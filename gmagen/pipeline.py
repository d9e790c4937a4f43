"""`gmagen run`: every stage in order. Each one skips what is up to date."""

from gmagen.errors import GmagenError
from gmagen.stages.data import Data
from gmagen.stages.filter import filter_clips
from gmagen.stages.report import write_report
from gmagen.stages.synthesize import synthesize
from gmagen.stages.tokenize import tokenize
from gmagen.stages.top_up import top_up
from gmagen.stages.train_l2t import train_l2t
from gmagen.stages.train_t2a import train_t2a
from gmagen.store import FILTERED, Run


def run_all(run: Run, data: Data, keep: int | None) -> None:
    tokenize(run, data)
    train_l2t(run)
    train_t2a(run)
    if keep:
        try:
            top_up(run, keep)
        except GmagenError:
            if run.is_done(FILTERED):  # The page lets one hear why some labels never passed.
                write_report(run)
            raise
    else:
        synthesize(run, run.settings.n)
        filter_clips(run)
    write_report(run)
