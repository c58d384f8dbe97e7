import math
import sys
import time

import psutil
import pytest

from tests.solvers import stubs
from torchabstract.errors import SolverError
from torchabstract.solvers.child import Child


def test_a_solver_that_overruns_is_killed_and_what_it_reported_is_kept():
    with Child() as child:
        assert child.call(stubs.chatter, 1, deadline=math.inf) == [1]
        (pid,) = child.call(stubs.report_then_hang, deadline=time.monotonic())
        assert not psutil.pid_exists(pid)
        assert child.call(stubs.chatter, 2, deadline=math.inf) == [2]


def test_a_crash_is_no_answer_and_an_exception_is_an_error():
    with Child() as child:
        assert child.call(stubs.crash, deadline=math.inf) == []
        assert child.call(stubs.chatter, bytes(2**22), deadline=-math.inf) == []
        with pytest.raises(SolverError, match="no licence"):
            child.call(stubs.fail, deadline=math.inf)


def test_a_solver_that_dies_on_import_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "broken_solver.py").write_text("import os; os._exit(1)")
    monkeypatch.syspath_prepend(tmp_path)
    with Child() as child, pytest.raises(SolverError, match="broken_solver"):
        child.load("broken_solver")


def test_a_path_object_among_the_import_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    with Child() as child:
        assert child.call(stubs.chatter, 1, deadline=math.inf) == [1]
