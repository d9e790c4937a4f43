"""Real gmagen processes, forked from one that has done the slow imports."""

import itertools
import multiprocessing
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

from gmagen import shards

SHARD_CLIPS = 4
SCRIPT = """
import os, signal, sys
from gmagen import cli, shards
from gmagen.models import training
os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
os.environ.update(environment)
for stream in (1, 2):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
shards.SHARD_CLIPS, training.CHECKPOINT_S, sys.argv = shard_clips, 0.0, argv
cli.main()
"""


class Command:
    def __init__(self, log, arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["gmagen.pipeline", "gmagen.cli"])
        names = {"argv": ["gmagen", *map(str, arguments)], "environment": dict(os.environ)}
        names |= {"log": str(log), "shard_clips": SHARD_CLIPS}
        self.log, self.process = log, context.Process(target=exec, args=(SCRIPT, names))
        self.process.start()

    def wait_for(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(0.005)

    def end(self, how=None):
        """The exit code. A signal goes to the whole group, as Ctrl-C does."""
        if how:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, how)
        self.process.join(300)
        return self.process.exitcode

    @property
    def output(self):
        return self.log.read_text()


@pytest.fixture
def launch(tmp_path_factory):
    logs, numbers, started = tmp_path_factory.mktemp("logs"), itertools.count(), []

    def start(*arguments):
        started.append(Command(logs / f"{next(numbers)}.log", arguments))
        return started[-1]

    yield start
    for command in started:
        if command.process.is_alive():
            command.end(signal.SIGKILL)


@pytest.fixture(autouse=True)
def small_shards(finished_project, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CLIPS", SHARD_CLIPS)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that --jobs does not change the threads


@pytest.fixture(scope="session")
def contents():
    """Every file under some folders of a run, apart from those that record times."""

    def read(run, *folders):
        found = {
            str(path.relative_to(run)): path.read_bytes()
            for folder in folders
            for path in Path(run, folder).rglob("*")
            if path.is_file() and path.name != "stage.json"
        }
        assert found
        return found

    return read


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
