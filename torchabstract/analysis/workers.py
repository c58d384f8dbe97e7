"""Independent tasks on worker processes, here or on the cluster that the user has given to joblib."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from ..budget import Budget
from ..errors import ArgumentError

Result = TypeVar("Result")
Task = tuple[Any, ...]

_GRACE_SHARE, _GRACE_SECONDS = 0.05, 0.3
"""How long a worker may take to hand in its result after the deadline."""


def worker_count(n_jobs: Any) -> int:
    """The public `n_jobs` argument as a number of workers."""
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, int) or n_jobs == 0:
        raise ArgumentError(f"n_jobs is {n_jobs!r}; give a number of workers, or -1 for all")
    if n_jobs == 1:
        return 1
    import joblib

    return joblib.effective_n_jobs(n_jobs)


def _backend() -> Any:
    from joblib.parallel import get_active_backend

    return get_active_backend()[0]


def user_chose_workers() -> bool:
    """Whether joblib is set to something other than its default processes or threads."""
    return type(_backend()).__name__ not in ("LokyBackend", "ThreadingBackend", "SequentialBackend")


def spread(
    function: Callable[..., Result], tasks: Sequence[Task], workers: int, budget: Budget
) -> Iterator[tuple[int, Result]]:
    """The position and result of each function(*task), as they finish. Late tasks are left out.

    A task that fails, or whose worker dies, runs again in this process if there is time left.
    """
    if not tasks or budget.spent:
        return
    start = {"LokyBackend": _on_this_machine, "DaskDistributedBackend": _on_dask}.get(
        type(_backend()).__name__, _through_joblib
    )
    patience = min(budget.remaining() * (1 + _GRACE_SHARE) + _GRACE_SECONDS, threading.TIMEOUT_MAX)
    failed = []
    with start(function, tasks, workers, patience) as futures, suppress(TimeoutError):
        positions = {future: position for position, future in enumerate(futures)}
        for future in as_completed(futures, patience):
            if future.cancelled() or future.exception():
                failed.append(positions[future])
            else:
                yield positions[future], future.result()
            if budget.interrupted:
                return
    for position in sorted(failed):
        if not budget.spent:
            yield position, function(*tasks[position])


@contextmanager
def _on_this_machine(
    function: Callable[..., Any], tasks: Sequence[Task], workers: int, patience: float
) -> Iterator[list[Future[Any]]]:
    """Processes that end with the call. Those of joblib's own pool would outlive a caller that is killed."""
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        min(workers, len(tasks)), initializer=_end_with, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
    )
    try:
        yield [pool.submit(function, *task) for task in tasks]
    finally:
        pool.shutdown(kill_workers=True)


def _end_with(caller: int) -> None:
    def watch() -> None:
        while os.getppid() == caller:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _on_dask(
    function: Callable[..., Any], tasks: Sequence[Task], workers: int, patience: float
) -> Iterator[list[Future[Any]]]:
    """Straight to the client, because joblib never learns of a task that Dask has given up on."""
    backend = _backend()
    pool = backend.client.get_executor(**{"pure": False} | backend.submit_kwargs)
    try:
        yield [pool.submit(function, *task) for task in tasks]
    finally:
        pool.shutdown(wait=False)  # which cancels what is left


@contextmanager
def _through_joblib(
    function: Callable[..., Any], tasks: Sequence[Task], workers: int, patience: float
) -> Iterator[list[Future[Any]]]:
    """In a thread, because joblib's own timeout does not hold on every backend."""
    import joblib

    form = "generator_unordered" if _backend().supports_return_generator else "list"
    parallel = joblib.Parallel(workers, return_as=form, batch_size=1, timeout=patience)
    futures: list[Future[Any]] = [Future() for _ in tasks]

    def collect() -> None:
        try:
            calls = [
                joblib.delayed(_numbered)(position, function, task) for position, task in enumerate(tasks)
            ]
            for position, result in parallel(calls):
                futures[position].set_result(result)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)

    threading.Thread(target=collect, daemon=True).start()
    yield futures


def _numbered(position: int, function: Callable[..., Result], task: Task) -> tuple[int, Result]:
    return position, function(*task)
