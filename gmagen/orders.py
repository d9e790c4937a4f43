"""What runs inside a helper process or a Dask worker."""

import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from gmagen import ui

if TYPE_CHECKING:
    from gmagen.store import Run

Task = Callable[["Run"], Callable[..., Any]]  # loads its models, and is then called for each shard

_WATCH_S = 0.1
_one_at_a_time = threading.Lock()  # A Dask worker may have many threads, but has one set of models.


@dataclass(frozen=True)
class Order:
    """Tells a worker what to load. Equal orders share what was loaded."""

    id: str
    task: Task = field(compare=False)
    run: Run = field(compare=False)
    threads: int = field(compare=False)

    def load(self) -> Callable[..., Any]:
        with limit_threads(self.threads):
            return self.task(self.run)


_loaded = lru_cache(maxsize=2)(Order.load)  # `run --keep` goes back and forth between two stages.


def prepare(order: Order) -> None:
    _loaded(order)


def work(order: Order, arguments: tuple[Any, ...]) -> Any:
    with _one_at_a_time:
        loaded = _loaded(order)
        with limit_threads(order.threads):
            return loaded(*arguments)


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    import threadpoolctl
    import torch

    before = torch.get_num_threads()
    try:
        with threadpoolctl.threadpool_limits(count):
            torch.set_num_threads(count)
            yield
    finally:
        torch.set_num_threads(before)


def become_helper(parent: int) -> None:
    import tqdm
    from joblib.externals.loky import process_executor

    # loky takes 300 MB of growth for a leak, and would restart the process and reload its models.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command gets Ctrl-C too, and ends this.
    ui.messages.quiet = True
    tqdm.tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leak.
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def import_early(module: str) -> None:
    importlib.import_module(module)


def _die_with(parent: int) -> None:
    """A killed command loses its lock, so nothing may go on writing for it."""
    while os.getppid() == parent:
        time.sleep(_WATCH_S)
    os._exit(1)
