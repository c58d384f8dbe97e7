"""A method and its workers: the one way from questions about a network to answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import search
from ..domain import Domain
from ..errors import ArgumentError
from ..network import Network
from ..question import Answer, Question, Status, Stop
from .methods import Method, method_named
from .workers import spread, user_chose_workers, worker_count


@dataclass(frozen=True)
class Solver:
    method: Method
    workers: int = 1

    @classmethod
    def of(cls, method: Any, n_jobs: Any = 1) -> "Solver":
        """From the public `method` and `n_jobs` arguments."""
        return cls(method_named(method), worker_count(n_jobs))

    def solve(
        self,
        network: Network,
        domain: Domain,
        questions: Sequence[Question],
        stop: Stop,
        known: list[Answer] | None = None,
        progress: search.Progress | None = None,
        root: search.Root | None = None,
    ) -> list[Answer]:
        """An interval for each question about `network`, in exact arithmetic.

        The search's workers are threads on one shared tree, unless the user has given joblib a backend.
        """
        if progress is not None and not callable(progress):
            raise ArgumentError(f"progress is {progress!r}; give a function of (finished, total)")
        if self.method.is_search and self.workers > 1 and not user_chose_workers():
            return search.solve(
                network,
                domain,
                questions,
                stop,
                known=known,
                progress=progress,
                threads=self.workers,
                root=root,
            )
        if self.workers == 1 or len(questions) <= 1:
            return self.method.solve(network, domain, questions, stop, known, progress, root)
        return self._deal(network, domain, questions, stop, known, progress)

    def _deal(
        self,
        network: Network,
        domain: Domain,
        questions: Sequence[Question],
        stop: Stop,
        known: list[Answer] | None,
        progress: search.Progress | None,
    ) -> list[Answer]:
        """Deal the questions out in turn. Those of a worker that is late keep a crude interval."""
        answers = search.solve(network, domain, questions, stop.share(0), known=known)
        waiting = [i for i, answer in enumerate(answers) if answer.status is Status.TIMEOUT]
        hands = [waiting[first :: self.workers] for first in range(min(self.workers, len(waiting)))]
        tasks = [
            (self.method, network, domain, [questions[i] for i in hand], stop, [answers[i] for i in hand])
            for hand in hands
        ]
        finished = len(answers) - len(waiting)
        for position, results in spread(_work, tasks, self.workers, stop.budget):
            for i, answer in zip(hands[position], results, strict=True):
                answers[i] = answer
            finished += len(results)
            try:
                if progress:
                    progress(finished, len(answers))
            except StopIteration:
                stop.budget.interrupt()
        return answers


def _work(method: Method, *problem: Any) -> list[Answer]:
    search.prepare()
    return method.solve(*problem)
