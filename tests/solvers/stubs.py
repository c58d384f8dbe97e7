"""Jobs for the child process, mostly stand-ins for a solver. This module does not import torch."""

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


def marabou_on_files(emit, network, query):
    from maraboupy import Marabou

    options = Marabou.createOptions(verbosity=0)
    emit(
        Marabou.read_onnx(str(network)).solve(verbose=False, options=options, propertyFilename=str(query))[0]
    )
