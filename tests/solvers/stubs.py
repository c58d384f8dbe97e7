"""Stand-ins for a solver, to be run in the child process."""

import os
import signal
import time


def hang(emit, *_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)


def report_then_hang(emit):
    emit(os.getpid())
    hang(emit)


def crash(emit, *_):
    os.kill(os.getpid(), signal.SIGKILL)


def fail(emit):
    raise ValueError("no licence")


def time_out(emit, *_):
    emit(("TIMEOUT", None))


def chatter(emit, value):
    os.write(1, b"noise from C++\n")
    emit(value)
