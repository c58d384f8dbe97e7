"""Running an outside solver in a process of its own, which is killed if it overruns its deadline."""

import contextlib
import ctypes
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from ..errors import SolverError
from . import backends

_PR_SET_PDEATHSIG = 1

_PATIENCE = 1.2
"""Seconds for a solver to stop by itself, which saves a restart. Marabou counts in whole seconds."""

_LAST_PATIENCE = 0.1
"""The same at the final deadline."""


class Child:
    """A process that starts on the first call, serves later ones, and does not outlive the `with` block."""

    def __init__(self, final_deadline: float = math.inf) -> None:
        self._final_deadline = final_deadline
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def load(self, module: str) -> None:
        """Start the process and import a solver, so that this does not use up the time of a short call."""
        loaded = self.call(backends.load, module, deadline=math.inf)
        if not loaded and time.monotonic() < self._final_deadline:
            raise SolverError(
                f"the solver's process died while importing {module}; try that import in Python"
            )

    def call(self, function: Callable[..., None], *args: Any, deadline: float) -> list[Any]:
        """Run function(emit, *args) and return what it passes to emit. It is killed soon after the deadline.

        A crash of the solver reads like a timeout: the list lacks the final message. An exception comes
        back as a SolverError. The function's module should not import torch, which takes seconds.
        """
        self._process = self._process or _start()
        messages: list[tuple[str, Any]] = []
        # In a thread, because a pipe blocks on writing as well as on reading.
        talk = threading.Thread(target=_exchange, args=(self._process, (function, args), messages))
        talk.start()
        try:
            limit = min(deadline + _PATIENCE, self._final_deadline + _LAST_PATIENCE)
            talk.join(min(limit - time.monotonic(), threading.TIMEOUT_MAX))
        finally:
            if not messages or messages[-1][0] != "end":
                self._process.kill()
                talk.join()
                self._kill()
        for kind, content in messages:
            if kind == "error":
                raise SolverError(content)
        return [content for kind, content in messages if kind == "value"]

    def _kill(self) -> None:
        process, self._process = self._process, None
        if process:
            # Leaving the block closes the pipes and reaps the process. Marabou segfaults on a gentler signal.
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
            process.wait()


def _start() -> "subprocess.Popen[bytes]":
    # Not multiprocessing: it would run the user's main script again, and cannot start from its own workers.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C reaches the parent alone
    )


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _exchange(process: "subprocess.Popen[bytes]", job: object, messages: list[tuple[str, Any]]) -> None:
    assert process.stdin and process.stdout
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):  # the process has died
        _send(process.stdin, job)
        while not messages or messages[-1][0] != "end":
            messages.append(pickle.load(process.stdout))


def _serve() -> None:
    if sys.platform == "linux":  # die with a parent that is killed before it can clean up
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != int(sys.argv[1]):  # it already has been
            return
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # solvers print from C++
    while True:
        function, args = pickle.load(sys.stdin.buffer)
        try:
            function(lambda value: _send(replies, ("value", value)), *args)
        except Exception as error:
            _send(replies, ("error", str(error) if isinstance(error, SolverError) else f"solver: {error!r}"))
        _send(replies, ("end", None))


if __name__ == "__main__":
    _serve()
