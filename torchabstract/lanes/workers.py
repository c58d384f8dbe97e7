"""Running machine code on one thread or several.

A search calls a kernel every millisecond or two. Waking a thread takes a good part of that, and may put it on
the caller's own core. So helper threads wait in machine code, watching a *board* of five words, as OpenMP's
do.
"""

import array
import ctypes
import functools
import os
import threading
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from . import machine
from .tracing import CACHE_LINE

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
"""Takes some words, and working memory with its size.

Does nothing but return a larger size if it needs one.
"""

INTERPRETED = ContextVar("interpreted", default=False)

JOB, BUSY, FUNCTION, WORDS, COUNT = range(5)
"""The open job's number (0 for none, −1 for the end), the helpers at work, the call, and the jobs so far."""

_PLACES = "\n".join(f"%at{place} = getelementptr i64, ptr %board, i64 {place}" for place in range(5))
_CALL = f"""%function = load ptr, ptr %at{FUNCTION}
%words = load ptr, ptr %at{WORDS}
%needed = call i64 %function(ptr %words, ptr %memory, i64 %size)"""

# Open a job, work on it, close it, and wait for the helpers that have joined.
_LEAD = f"""define i64 @run(ptr %board, ptr %memory, i64 %size) {{
{_PLACES}
%earlier = atomicrmw add ptr %at{COUNT}, i64 1 seq_cst
%job = add i64 %earlier, 1
store atomic i64 %job, ptr %at{JOB} seq_cst, align 8
{_CALL}
store atomic i64 0, ptr %at{JOB} seq_cst, align 8
br label %wait
wait:
%busy = load atomic i64, ptr %at{BUSY} seq_cst, align 8
%alone = icmp eq i64 %busy, 0
br i1 %alone, label %done, label %wait
done:
ret i64 %needed
}}"""

# Join each new job that is still open once this thread counts as busy. Give up after some milliseconds of
# none.
_HELP = f"""define i64 @run(ptr %board, ptr %memory, i64 %size) {{
start:
{_PLACES}
br label %watch
watch:
%last = phi i64 [0, %start], [%last, %idle], [%job, %leave]
%waited = phi i64 [0, %start], [%longer, %idle], [0, %leave]
%job = load atomic i64, ptr %at{JOB} seq_cst, align 8
%new = icmp sgt i64 %job, %last
br i1 %new, label %join, label %idle
idle:
%longer = add i64 %waited, 1
%patient = icmp slt i64 %longer, 30000000
%running = icmp sge i64 %job, 0
%stay = and i1 %patient, %running
br i1 %stay, label %watch, label %done
join:
atomicrmw add ptr %at{BUSY}, i64 1 seq_cst
%now = load atomic i64, ptr %at{JOB} seq_cst, align 8
%open = icmp eq i64 %now, %job
br i1 %open, label %work, label %leave
work:
{_CALL}
br label %leave
leave:
%wanted = phi i64 [0, %join], [%needed, %work]
atomicrmw sub ptr %at{BUSY}, i64 1 seq_cst
%fits = icmp sle i64 %wanted, %size
br i1 %fits, label %watch, label %done
done:
%result = phi i64 [0, %idle], [%wanted, %leave]
ret i64 %result
}}"""

_local = threading.local()


@functools.cache
def _roles() -> list[tuple[Any, object]]:
    loaded = machine.load("lead", lambda: _LEAD), machine.load("help", lambda: _HELP)
    return [(SIGNATURE(address), engine) for address, engine in loaded]


def _run(function: Any, words: "array.array[int]") -> None:
    """Each thread keeps its working memory between calls."""
    address, size, _ = getattr(_local, "span", (0, 0, None))
    while (needed := function(words.buffer_info()[0], address, size)) > size:
        memory = np.empty(needed + CACHE_LINE, np.uint8)
        address, size = -(-memory.ctypes.data // CACHE_LINE) * CACHE_LINE, needed
        _local.span = address, size, memory  # in one step, so that Ctrl-C leaves no address of freed memory


class Workers:
    """Where kernels run: a device and, on the CPU, up to a thread for each core. Use it as a context."""

    def __init__(self, device: torch.device, threads: int = 1) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.device, self.threads = device, min(threads, cores)
        self._board, self._wake = array.array("q", [0] * 5), threading.Event()
        self._helpers: list[threading.Thread] = []

    @property
    def compiled(self) -> bool:
        return self.device.type == "cpu" and not INTERPRETED.get()

    def run(self, function: Any, words: "array.array[int]", blocks: int) -> None:
        """Call a function that takes blocks of lanes until none is left."""
        if min(self.threads, blocks) <= 1:
            return _run(function, words)
        (lead, _), (help_, _) = _roles()
        while len(self._helpers) < self.threads - 1:
            self._helpers.append(threading.Thread(target=self._help, args=(help_,), daemon=True))
            self._helpers[-1].start()
        self._board[FUNCTION] = ctypes.cast(function, ctypes.c_void_p).value or 0
        self._board[WORDS] = words.buffer_info()[0]
        self._wake.set()
        return _run(lead, self._board)

    def _help(self, function: Any) -> None:
        while self._board[JOB] >= 0:
            self._wake.wait()
            _run(function, self._board)
            self._wake.clear()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self._board[JOB] = -1
        for helper in self._helpers:
            while helper.is_alive():
                self._wake.set()
                helper.join(0.01)
