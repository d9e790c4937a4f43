"""Progress bars, notes and summaries. Users' text is never read as markup."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

output = Console(markup=False, highlight=False, emoji=False)
messages = Console(stderr=True, markup=False, highlight=False, emoji=False)

_LOG_INTERVAL_S = 30.0


def note(text: str) -> None:
    messages.print(text, soft_wrap=True)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def announce(title: str, disk_bytes: float) -> None:
    note(f"{title}; needs about {decimal(int(disk_bytes))} of disk.")


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar with the time left. A log file gets a line with that estimate now and then."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    started = time.monotonic()
    next_log, done = started + 3, 0
    with Progress(*columns, console=messages, disable=not messages.is_terminal) as bar:
        task = bar.add_task(title, total=total)

        def advance(count: int) -> None:
            nonlocal next_log, done
            bar.advance(task, count)
            done, now = done + count, time.monotonic()
            if bar.disable and now > next_log and 0 < done < total:
                left = (now - started) * (total - done) / done
                note(f"{title}: {done}/{total}, about {duration(left)} left")
                next_log = now + _LOG_INTERVAL_S

        yield advance


def track[T](items: Sequence[T], title: str) -> Iterator[T]:
    with progress(title, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def summary(title: str, facts: dict[str, object]) -> None:
    table = Table.grid("", "", padding=(0, 2))
    table.columns[1].overflow = "fold"
    for name, value in facts.items():
        table.add_row(f"  {name}", str(value))
    output.print(title, style="bold")
    output.print(table)


def speed(audio_s: float, elapsed_s: float) -> str:
    return f"{duration(elapsed_s)} ({audio_s / elapsed_s:.0f} s of audio a second)"


def some(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def training_summary(title: str, best: dict[str, float], elapsed_s: float) -> None:
    chosen = f"step {best['step']:.0f} of {best['steps']:.0f}, dev loss {best['dev_error']:.3f}"
    summary(title, {"Best on dev": chosen, "Time": duration(elapsed_s)})
