"""Run shards on a Dask cluster whose workers see the same run folder."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from gmagen import orders, ui
from gmagen.errors import GmagenError
from gmagen.orders import Order

_CONNECT_S = 10
_QUEUED_CALLS = 1024


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise GmagenError(
                "--cluster needs Dask. Install gmagen with its `cluster` extra, or run "
                "`pip install distributed`."
            ) from error
        self._address = address
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # It logs tracebacks.
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise GmagenError(f"Cannot reach a Dask scheduler at {address!r} ({error}).") from error

    def close(self) -> None:
        self._client.close()

    def map(self, order: Order, calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """Dask gives a dead worker's calls to another."""
        import distributed

        client = self._client
        # Bound up, or Dask would search the arguments for tasks of its own.
        futures = (client.submit(_Call(order, arguments), pure=False) for arguments in calls)
        try:
            queued = list(itertools.islice(futures, _QUEUED_CALLS))
            if queued and not client.nthreads():
                ui.note(f"Waiting for a worker to join the Dask scheduler at {self._address}.")
            pending = distributed.as_completed(queued, loop=client.loop)
            queued.clear()
            for future in pending:
                yield future.result()
                pending.update(itertools.islice(futures, 1))
        except distributed.KilledWorker as error:
            raise GmagenError(
                "Several Dask workers died on one shard, perhaps for lack of memory. Raise their "
                "--memory-limit, and run the command again to resume."
            ) from error
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise GmagenError(
                f"Lost the Dask scheduler at {self._address}. Run the command again to resume."
            ) from error


class _Call:
    def __init__(self, order: Order, arguments: tuple[Any, ...]) -> None:
        self._order, self._arguments = order, arguments

    def __call__(self) -> Any:
        if not (folder := self._order.run.folder).is_dir():
            raise GmagenError(f"A Dask worker cannot see {folder}. Put the run on a shared disk.")
        return orders.work(self._order, self._arguments)
