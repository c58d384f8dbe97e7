"""Spreading questions over joblib's workers, which may be processes here or a Dask or Ray cluster."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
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
    share: int,
) -> tuple[int, list[Answer]]:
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

    answers = search.solve(network, domain, questions, stop.share(0), known=known)
    open_ = [i for i, answer in enumerate(answers) if answer.status == Status.TIMEOUT]
    count = min(joblib.effective_n_jobs(n_jobs), len(open_))
    shares = [open_[first::count] for first in range(count)]
    tasks = [
        joblib.delayed(_work)(
            method, network, domain, [questions[i] for i in share], stop, [answers[i] for i in share], k
        )
        for k, share in enumerate(shares)
    ]
    if not tasks or stop.budget.spent:
        return answers
    patience = min(stop.budget.remaining() * 1.05 + 0.1, 1e9)
    parallel = joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1, timeout=patience)
    with suppress(BrokenExecutor, WorkerTimeout, TimeoutError):
        for k, results in parallel(tasks):
            for i, answer in zip(shares[k], results, strict=True):
                answers[i] = answer
                open_.remove(i)
            if progress:
                with suppress(StopIteration):
                    progress(len(answers) - len(open_), len(answers))
    if open_ and not stop.budget.spent:
        left = [questions[i] for i in open_], stop, [answers[i] for i in open_]
        for i, answer in zip(open_, _work(method, network, domain, *left, 0)[1], strict=True):
            answers[i] = answer
    return answers
