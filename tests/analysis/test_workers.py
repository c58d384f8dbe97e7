import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import psutil
import pytest
from joblib.parallel import ThreadingBackend

import torchabstract as ta
from tests.analysis import tasks
from tests.analysis.models import mlp
from tests.search.oracles import after_rounds
from torchabstract import search
from torchabstract.analysis.workers import spread
from torchabstract.budget import Budget

MODEL, DOMAIN = mlp(4, 6, 6, 1), ta.Domain([-2] * 4, [2] * 4)


def assert_closed_and_consistent(report):
    for entry, alone in zip(report, ta.impact(MODEL, DOMAIN), strict=True):
        assert entry.status == "closed" and max(entry.lower, alone.lower) <= min(entry.upper, alone.upper)


def test_another_method_runs_in_worker_processes():
    assert_closed_and_consistent(ta.impact(MODEL, DOMAIN, timeout=None, method="milp", n_jobs=2))


def test_the_search_runs_on_threads_that_progress_can_stop(monkeypatch):
    threads, solve = [], search.solve
    monkeypatch.setattr(search, "solve", lambda *a, **k: threads.append(k.get("threads")) or solve(*a, **k))
    model, domain = mlp(6, 24, 24, 1), ta.Domain([-3] * 6, [3] * 6)
    report = ta.impact(model, domain, [0], timeout=None, n_jobs=2, progress=after_rounds(2))
    assert threads == [2] and report[0].status == "interrupted"
    assert_closed_and_consistent(ta.impact(MODEL, DOMAIN, timeout=None, n_jobs=2))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_backend_that_cannot_return_results_one_by_one():
    with joblib.parallel_config(backend="multiprocessing"):
        assert_closed_and_consistent(ta.impact(MODEL, DOMAIN, timeout=None, n_jobs=2))


def test_a_task_that_kills_its_worker_runs_here():
    found = dict(spread(tasks.die_unless_in, [(os.getpid(),)] * 2, 2, Budget()))
    assert found == {0: os.getpid(), 1: os.getpid()}


def test_dask_answers_and_a_task_that_keeps_killing_its_worker_runs_here():
    distributed = pytest.importorskip("distributed")
    import dask

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        cluster = distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
    with cluster, distributed.Client(cluster), joblib.parallel_config(backend="dask"):
        assert_closed_and_consistent(ta.impact(MODEL, DOMAIN, timeout=None, n_jobs=2))
        assert list(spread(tasks.die_unless_in, [(os.getpid(),)], 2, Budget())) == [(0, os.getpid())]


def test_a_late_worker_does_not_hold_up_the_call():
    release = threading.Event()

    class Stalled(ThreadingBackend):
        def submit(self, *args, **kwargs):
            release.wait()
            return super().submit(*args, **kwargs)

        apply_async = submit

    model, domain = mlp(6, 24, 24, 1), ta.Domain([-3] * 6, [3] * 6)
    try:
        with joblib.parallel_config(backend=Stalled()):
            report = ta.impact(model, domain, timeout=0.5, n_jobs=2)
    finally:
        release.set()
    assert all(entry.status == "timeout" and entry.lower < entry.upper < 1e3 for entry in report)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_no_worker_outlives_a_terminated_caller():
    script = "import torchabstract as ta; from tests.analysis.models import mlp; "
    script += (
        "ta.impact(mlp(9, 64, 64, 1), ta.Domain([-9] * 9, [9] * 9), None, 0, 0, 0, 600, 'milp', n_jobs=2)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as caller:
        parent, children = psutil.Process(caller.pid), []
        while caller.poll() is None and not set(children) - set(parent.children()):
            time.sleep(0.05)  # until a worker has started its solver
            children = parent.children(recursive=True)
        caller.send_signal(signal.SIGTERM)
        try:
            for _ in range(1200):
                if not any(map(alive, children)):
                    break
                time.sleep(0.05)
        finally:
            survivors = list(filter(alive, children))
            for child in survivors:
                child.kill()
    assert len(children) >= 3 and not survivors and caller.returncode == -signal.SIGTERM
