import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch

from gmagen import cluster, workers
from gmagen.files import read_json
from gmagen.hardware import copies_that_fit
from gmagen.opening import open_run
from gmagen.tensors import read_tensors

OUTPUT = ("synthetic", "filtered")


@pytest.fixture
def alone(run, gmagen, contents):
    """What one process makes, in a copy of the run. The run itself is left with no clips."""

    def make(count):
        for stage in (*OUTPUT, "listener/scores"):
            shutil.rmtree(run / stage)
        copy = shutil.copytree(run, run.parent / "alone")
        assert gmagen("synthesize", "--n", count, "--jobs", 1, "--run", copy) is None
        assert gmagen("filter", "--jobs", 1, "--run", copy) is None
        return contents(copy, *OUTPUT)

    return make


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_helper_does_the_same_work(run, gmagen, alone, contents, corpus, monkeypatch):
    expected, test = alone(16) | contents(run, "tokens"), corpus / "test.jsonl"
    assert gmagen("evaluate", "--test", test, "--jobs", 1, "--run", "alone") is None
    shutil.rmtree(run / "tokens")
    start, work, done_here = workers.Job.start, workers.Job._work, Counter()

    def start_together(job, *size):
        """Or this process would do everything while its helper starts."""
        start(job, *size)
        for helper in job._helpers:
            helper.submit(int).result()

    def work_slowly(job, arguments):
        done_here[getattr(job._task, "func", job._task).__name__] += 1
        time.sleep(0.3)
        return work(job, arguments)

    monkeypatch.setattr(workers.Job, "start", start_together)
    monkeypatch.setattr(workers.Job, "_work", work_slowly)
    assert gmagen("run", "--n", 16, "--device", "cpu,cpu") is None
    assert gmagen("evaluate", "--test", test, "--jobs", 2) is None
    calls = {"_Describer": 2, "_ShardMaker": 4, "Scorer": 4, "Teacher": 6}
    assert all(0 < done_here[task] < count for task, count in calls.items()), done_here
    assert contents(run, "tokens", *OUTPUT) == expected
    spread, single = (contents(r, "evaluation") for r in (run, run.parent / "alone"))
    untimed = [name for name in single if name.endswith((".safetensors", ".jsonl"))]
    assert len(untimed) > 9 and all(spread[name] == single[name] for name in untimed)


def helpers_of(command):
    children = psutil.Process(command.process.pid).children()
    return [child for child in children if "LokyProcess" in " ".join(child.cmdline())]


def test_helpers_do_not_outlive_a_killed_command(run, launch):
    command = launch("synthesize", "--n", 100_000, "--jobs", 2)
    command.wait_for(lambda: helpers_of(command))
    (helper,) = helpers_of(command)
    command.wait_for(lambda: helper.num_threads() > 1)
    command.process.kill()
    deadline = time.monotonic() + 30
    while not has_ended(helper) and time.monotonic() < deadline:
        time.sleep(0.05)
    has_outlived = not has_ended(helper)
    command.end(signal.SIGKILL)
    assert not has_outlived


def test_a_killed_helper_is_reported(run, launch):
    command = launch("synthesize", "--n", 100_000, "--jobs", 2)
    command.wait_for(lambda: helpers_of(command) and "Synthesizing" in command.output)
    helpers_of(command)[0].kill()
    assert command.end() == 1
    assert "A worker was killed" in command.output
    assert "Traceback" not in command.output


@pytest.mark.parametrize(
    ("jobs", "limit", "free_gb", "shards", "cost_s", "processes", "threads"),
    [
        (None, "", 64, 100, 300, 8, 1),
        (None, "3", 64, 100, 300, 3, 1),
        (None, "", 3.5, 100, 300, 2, 1),
        (None, "", 0.5, 100, 300, 1, 1),
        (None, "", 64, 3, 300, 3, 1),
        (None, "", 64, 100, 9, 1, 1),
        (2, "", 1, 100, 1, 2, 4),
        (2, "", 64, 1, 1, 1, 4),
    ],
)
def test_how_many_workers(monkeypatch, jobs, limit, free_gb, shards, cost_s, processes, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr(workers, "_free_bytes", lambda: int(free_gb * 1e9))
    crew = workers.Workers(["cpu"], jobs)
    assert 1 + len(crew.helpers(shards, cost_s)) == processes
    assert crew.threads() == threads
    crew.stop_helpers()


def test_tokenizing_counts_on_more_memory_for_a_worker(gmagen, configure, monkeypatch):
    configure()
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.setattr(workers, "_free_bytes", lambda: 4 * 10**9)
    monkeypatch.setattr(workers, "_START_UP_S", 1e-6)
    monkeypatch.setattr(workers.Workers, "warm_up", lambda *_: None)
    monkeypatch.setattr("joblib.externals.loky.ProcessPoolExecutor", None)  # so no helper can start
    assert gmagen("tokenize") is None


@pytest.mark.parametrize(
    ("gpus", "weights_gb", "free_gb", "processes"),
    [
        (1, 0.1, 80, 8),
        (1, 0.1, 7, 2),
        (2, 0.1, 7, 4),
        (1, 13, 66, 1),
        (2, 13, 66, 2),
        (1, 0, 80, 1),
    ],
)
def test_workers_share_a_gpu_that_has_room(monkeypatch, gpus, weights_gb, free_gb, processes):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.setattr(workers, "_free_bytes", lambda: 64 * 10**9)
    held = [10**8]
    monkeypatch.setattr("torch.cuda.memory_allocated", lambda _: sum(held))
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (free_gb * 10**9, 0))
    room = copies_that_fit(torch.device("cuda"), lambda: held.append(int(weights_gb * 1e9)))
    crew = workers.Workers([f"cuda:{number}" for number in range(gpus)], None)
    assert 1 + len(crew.helpers(100, 300, room)) == processes
    crew.stop_helpers()


def test_parts_run_at_once_and_the_last_one_finishes(run, alone, launch, contents):
    expected = alone(30)
    for arguments in (["synthesize", "--n", 30], ["filter"]):
        parts = [launch(*arguments, "--part", f"{number}/3") for number in (1, 2, 3)]
        assert [part.end() for part in parts] == [0, 0, 0], [part.output for part in parts]
        assert sum("Manifest" in part.output for part in parts) == 1
    assert contents(run, *OUTPUT) == expected


def test_tokenizing_in_parts_clusters_every_part(gmagen, configure, tiny_models, contents):
    configure(units={"model": str(tiny_models / "hubert"), "layer": 1, "count": 12})
    assert gmagen("tokenize", "--part", "2/2") is None
    assert [path.name for path in Path("gmagen-run/tokens/shards").iterdir()] == [
        "00001.safetensors"
    ]
    assert "unfinished" in gmagen("train-l2t")
    assert gmagen("tokenize", "--part", "1/2") is None
    assert gmagen("tokenize", "--run", "whole") is None
    assert contents(Path("gmagen-run"), "tokens") == contents(Path("whole"), "tokens")


def test_a_working_part_admits_only_its_fellows(run, gmagen):
    stray = run / "synthetic/.0123.partial"
    with open_run(None, {"n": 12}, part="1/2") as opened, opened.lock.shared():
        stray.touch()
        assert "Another gmagen command" in gmagen("filter")
        assert "already at work" in gmagen("synthesize", "--n", 12, "--part", "1/2")
        for flags in (["--part", "2/3"], ["--part", "2/2", "--seed", 1]):
            assert "same flags" in gmagen("synthesize", "--n", 12, *flags)
        assert gmagen("synthesize", "--n", 12, "--part", "2/2") is None
        assert stray.exists()
    assert gmagen("synthesize", "--n", 12) is None
    assert not stray.exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        *((["--part", text], "--part takes i/n") for text in ("5/4", "0/4", "2", "a/b", "")),
        (["--device", "cpu,"], "names with commas"),
        (["--device", "cpu,cpu", "--jobs", 1], "too few for 2 devices"),
        (["--jobs", 2, "--cluster", "tcp://127.0.0.1:1"], "not both"),
        (["--cluster", "pigeon://loft"], "Cannot reach a Dask scheduler"),
    ],
)
def test_bad_flags_are_named(run, gmagen, flags, expected):
    assert expected in gmagen("synthesize", *flags)


def test_a_missing_scheduler_or_extra_is_named(run, gmagen, free_port, monkeypatch):
    address = f"tcp://127.0.0.1:{free_port}"
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.5)
    assert f"Cannot reach a Dask scheduler at '{address}'" in gmagen("filter", "--cluster", address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "`cluster` extra" in gmagen("filter", "--cluster", address)


def test_a_cluster_survives_losing_a_worker(run, alone, launch, contents, tmp_path):
    import distributed

    expected = alone(60)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=0, processes=True, **local) as dask:
        address = dask.scheduler_address
        start = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads", "1"]
        start += ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard"]
        start += ["--dashboard-address", "127.0.0.1:0", "--local-directory", str(tmp_path)]
        crew = [subprocess.Popen([*start, "--name", name], cwd=run) for name in ("victim", "other")]
        try:
            dask.wait_for_workers(2, timeout=120)
            (victim,) = (w for w in dask.scheduler.workers.values() if w.name == "victim")
            command = launch("synthesize", "--n", 60, "--cluster", address)
            command.wait_for(lambda: victim.processing and any(run.glob("synthetic/shards/*.json")))
            crew[0].kill()
            assert command.end() == 0, command.output
            assert launch("filter", "--cluster", address).end() == 0
        finally:
            for worker in crew:
                worker.kill()
                worker.wait()
    assert contents(run, *OUTPUT) == expected


TRAIN = """
import os
from gmagen import cli, ranks
from gmagen.tensors import write_tensors
from pathlib import Path

average, seen = ranks.average, {}

def watch(gradients):
    seen["own"] = gradients[0].clone()
    average(gradients)
    write_tensors(Path(f"rank{ranks.own()}.safetensors"), seen | {"shared": gradients[0]})

ranks.average = watch
cli.main()
"""


def test_two_processes_train_one_model_under_accelerate(run, gmagen, free_port, tmp_path):
    shutil.rmtree(run / "l2t")
    (tmp_path / "train.py").write_text(TRAIN)
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    launcher += ["--num_processes", "2", "--main_process_ip", "127.0.0.1"]
    launcher += ["--main_process_port", str(free_port)]
    done = subprocess.run(
        [*launcher, "train.py", "train-l2t", "--device", "cpu"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained the label-to-token LM") == 1
    first, second = (read_tensors(tmp_path / f"rank{rank}.safetensors") for rank in (0, 1))
    assert not first["own"].equal(second["own"])
    assert first["shared"].equal(second["shared"])
    assert first["shared"].allclose((first["own"] + second["own"]) / 2)
    curve = read_json(run / "l2t/stage.json")["summary"]["curve"]
    assert curve[-1]["dev_error"] < curve[0]["dev_error"]
    assert gmagen("synthesize", "--n", 2) is None


def test_only_training_runs_under_a_launcher(run, gmagen, monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert "Only train-l2t and train-t2a" in gmagen("synthesize")
