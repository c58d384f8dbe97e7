import os
import signal
from pathlib import Path

import joblib
import pytest

import torchabstract as ta
from tests.analysis.models import mlp
from torchabstract.analysis import jobs

MODEL, DOMAIN = mlp(4, 12, 12, 1), ta.Domain([-2] * 4, [2] * 4)


def assert_closed_and_consistent(report):
    for entry, alone in zip(report, ta.impact(MODEL, DOMAIN), strict=True):
        assert entry.status == "closed" and max(entry.lower, alone.lower) <= min(entry.upper, alone.upper)


@pytest.fixture
def killed(monkeypatch, tmp_path):
    """Makes the first worker that gets a task kill itself. The file says that one has."""
    marker, parent = str(tmp_path / "killed"), os.getpid()

    def work(*args):
        if os.getpid() != parent and args[-1] == 0 and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        from torchabstract.analysis.jobs import _work

        return (_work if os.getpid() != parent else real)(*args)

    real = jobs._work
    monkeypatch.setattr(jobs, "_work", work)
    return Path(marker)


def test_local_workers():
    assert_closed_and_consistent(ta.impact(MODEL, DOMAIN, n_jobs=2))


def test_a_local_worker_dies(killed):
    assert_closed_and_consistent(ta.impact(MODEL, DOMAIN, n_jobs=2))
    assert killed.exists()


def test_a_dask_worker_dies(killed):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config(backend="dask"):
        assert_closed_and_consistent(ta.impact(MODEL, DOMAIN, n_jobs=2))
    assert killed.exists()
