"""Spreading questions over joblib's workers, which may be processes here or a Dask or Ray cluster."""

import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing import TimeoutError as WorkerTimeout

from .. import search
from ..domain import Domain
from ..network import Network
from ..question import Answer, Question, Status, Stop
from .methods import Method


def _work(
    method: Method,
    network: Network,
    domain: Domain,
    questions: list[Question],
    stop: Stop,
    known: list[Answer],
    ends: float,
    share: int,
) -> tuple[int, list[Answer]]:
    # Monotonic clocks differ between machines, so the deadline travels as a time of day.
    stop = replace(stop, deadline=time.monotonic() + ends - time.time())
    return share, method.solve(network, domain, questions, stop, known)


def several_workers(n_jobs: int) -> bool:
    if n_jobs == 1:
        return False
    import joblib

    return joblib.effective_n_jobs(n_jobs) > 1


def solve_in_parallel(
    method: Method,
    network: Network,
    domain: Domain,
    questions: Sequence[Question],
    stop: Stop,
    n_jobs: int,
    known: list[Answer] | None,
    progress: search.Progress | None,
) -> list[Answer]:
    """Deal the questions out in turn. Those of a worker that dies or is late keep a crude interval."""
    import joblib

    answers = search.solve(network, domain, questions, replace(stop, deadline=0.0), known=known)
    open_ = [i for i, answer in enumerate(answers) if answer.status == Status.TIMEOUT]
    count = min(joblib.effective_n_jobs(n_jobs), len(open_))
    shares = [open_[first::count] for first in range(count)]
    ends = time.time() + stop.remaining()
    tasks = [
        joblib.delayed(_work)(
            method, network, domain, [questions[i] for i in share], stop, [answers[i] for i in share], ends, k
        )
        for k, share in enumerate(shares)
    ]
    if not tasks or stop.remaining() <= 0:
        return answers
    patience = min(stop.remaining() * 1.05 + 0.1, 1e9)
    parallel = joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1, timeout=patience)
    with suppress(BrokenExecutor, WorkerTimeout, TimeoutError):
        for k, results in parallel(tasks):
            for i, answer in zip(shares[k], results, strict=True):
                answers[i] = answer
                open_.remove(i)
            if progress:
                with suppress(StopIteration):
                    progress(len(answers) - len(open_), len(answers))
    if open_ and stop.remaining() > 0:
        left = [questions[i] for i in open_], stop, [answers[i] for i in open_]
        for i, answer in zip(open_, _work(method, network, domain, *left, ends, 0)[1], strict=True):
            answers[i] = answer
    return answers
