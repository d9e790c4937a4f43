"""Spread a stage's work over this process and its helpers, or over a Dask cluster."""

import os
import queue
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gmagen import orders
from gmagen.cluster import Cluster
from gmagen.errors import GmagenError
from gmagen.orders import Order, Task

if TYPE_CHECKING:
    from gmagen.store import Run

_START_UP_S = 5.0
_WORKER_BYTES = 1_500_000_000
_THREAD_LIMITS = ("OMP", "MKL", "OPENBLAS", "NUMBA")


def usable_cores() -> int:
    import joblib

    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = joblib.cpu_count()  # within the affinity and the container's quota
    return max(min(int(limit), cores), 1) if limit.isdecimal() else cores


def _free_bytes() -> int:
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


class Workers:
    """The command's own process is the first worker, so `jobs` of 2 starts one helper."""

    def __init__(
        self, devices: list[str], jobs: int | None, cluster: Cluster | None = None
    ) -> None:
        self.devices, self.cluster, self._jobs = devices, cluster, jobs
        self._helpers: list[Any] = []

    def warm_up(self, module: str, shards: int, cost_s: float) -> None:
        """Let helpers import a stage while this process does. A wrong guess does no harm."""
        for helper in self.helpers(shards, cost_s):
            helper.submit(orders.import_early, module)

    def threads(self) -> int:
        """Sums round differently with more threads, so this never depends on the work left."""
        return max(usable_cores() // self._jobs, 1) if self._jobs else 1

    def helpers(
        self,
        shards: int,
        cost_s: float,
        per_device: int | None = None,
        each_bytes: int = _WORKER_BYTES,
    ) -> list[Executor]:
        """As many as suit work that would take one core about `cost_s`."""
        devices = len(self.devices)
        count = min(self._jobs or max(int(cost_s / _START_UP_S), devices), shards)
        if self.cluster or count < 2:
            return []
        if not self._jobs:
            limits = [usable_cores(), _free_bytes() // each_bytes]
            limits += [per_device * devices] if per_device else []
            count = min(count, max(min(limits), devices))
        from joblib.externals.loky import ProcessPoolExecutor

        env = {f"{name}_NUM_THREADS": str(self.threads()) for name in _THREAD_LIMITS}
        start = {"initializer": orders.become_helper, "initargs": (os.getpid(),), "env": env}
        # A pool of one for each helper, as each has a device of its own.
        self._helpers += [
            ProcessPoolExecutor(1, **start) for _ in range(len(self._helpers) + 1, count)
        ]
        return self._helpers[: count - 1]

    def stop_helpers(self) -> None:
        while self._helpers:
            self._helpers.pop().shutdown(kill_workers=True)


class Job:
    """One task, which each worker loads once however often the job is run."""

    def __init__(self, run: Run, task: Task, worker_bytes: int = _WORKER_BYTES) -> None:
        self._run, self._task, self._workers = run, task, run.workers
        self._id, self._bytes = uuid.uuid4().hex, worker_bytes
        self._helpers: list[Executor] = []

    @cached_property
    def own(self) -> Any:
        """The task, loaded in this process."""
        return self._order(self._run.settings.device).load()

    def start(self, shards: int, cost_s: float) -> None:
        """Load the task wherever it will run. If a model is out of reach, this is what fails."""
        if shards and not self._workers.cluster:
            self._helpers = self._workers.helpers(shards, cost_s, self._per_device, self._bytes)
            for number, helper in enumerate(self._helpers, 1):
                helper.submit(orders.prepare, self._order_for(number))
            _ = self.own

    def map(self, calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """The task's result for each set of arguments, in any order. `calls` is read lazily."""
        if self._workers.cluster:
            order = Order(self._id, self._task, self._run.on(self._workers.devices[0]), threads=1)
            yield from self._workers.cluster.map(order, calls)
            return
        line = _Line(calls)
        for number, helper in enumerate(self._helpers, 1):
            serving = (helper, self._order_for(number))
            threading.Thread(target=line.serve, args=serving, daemon=True).start()
        with closing(line):
            yield from line.results(self._work)

    def _work(self, arguments: tuple[Any, ...]) -> Any:
        own = self.own
        with orders.limit_threads(self._workers.threads()):
            return own(*arguments)

    @cached_property
    def _per_device(self) -> int | None:
        """One core cannot keep a GPU busy with small models, so workers share it."""
        from gmagen.hardware import choose_device, copies_that_fit

        device = choose_device(self._run.settings.device)
        return None if device.type == "cpu" else copies_that_fit(device, lambda: self.own)

    def _order(self, device: str) -> Order:
        return Order(self._id, self._task, self._run.on(device), self._workers.threads())

    def _order_for(self, number: int) -> Order:
        devices = self._workers.devices
        return self._order(devices[number % len(devices)])


class _Line:
    """Hands the next call to whichever worker is free, so none waits for one that is loading."""

    def __init__(self, calls: Iterable[tuple[Any, ...]]) -> None:
        self._calls, self._lock, self._owed = iter(calls), threading.Lock(), 0
        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve(self, helper: Executor, order: Order) -> None:
        try:
            helper.submit(orders.prepare, order).result()
            for arguments in iter(self._take, None):
                self._done.put(helper.submit(orders.work, order, arguments).result())
        except BaseException as error:  # It is raised again in the main thread.
            self._done.put(error)

    def results(self, work: Callable[[tuple[Any, ...]], Any]) -> Iterator[Any]:
        for arguments in iter(self._take, None):
            self._done.put(work(arguments))
            while not self._done.empty():
                yield self._collect()
        while self._owed:
            yield self._collect()

    def close(self) -> None:
        with self._lock:
            self._calls = iter(())

    def _take(self) -> tuple[Any, ...] | None:
        with self._lock:
            arguments = next(self._calls, None)
            self._owed += arguments is not None
            return arguments

    def _collect(self) -> Any:
        result = self._done.get()
        if isinstance(result, BrokenExecutor):
            raise GmagenError(
                "A worker was killed, perhaps for lack of memory. Run the command again to resume, "
                "with fewer --jobs if need be."
            ) from result
        if isinstance(result, BaseException):
            raise result
        with self._lock:
            self._owed -= 1
        return result
