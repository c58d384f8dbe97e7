"""Sharing one budget among jobs for a solver that cannot be paused and resumed."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from .. import search
from ..domain import Domain
from ..network import Network
from ..question import Answer, Question, Status, Stop

_SHORTEST_TURN = 1.0
"""Seconds. With many questions it is better to settle some than to start a solver on each in vain."""


def in_turns(count: int, stop: Stop, work: Callable[[int, Stop], bool], least: float = 0.0) -> None:
    """Call work(index, turn) for each job with an equal share of the time; it returns whether it is done.

    A job that ran out of time starts again if the others have left it a clearly longer turn.
    """
    had = dict.fromkeys(range(count), 0.0)
    while had:
        for position, index in enumerate(waiting := list(had)):
            turn = stop.share(1 / (len(waiting) - position), least=least)
            seconds = turn.budget.remaining()
            if seconds <= 1.2 * had[index] or work(index, turn):
                del had[index]
            else:
                had[index] = seconds


def first_answers(network: Network, domain: Domain, questions: list[Question], stop: Stop) -> list[Answer]:
    """Witnesses from the original network and crude bounds, found in a small part of the time."""
    answers = search.find_witnesses(network, domain, questions, stop.share(0.2))
    return [replace(answer, status=stop.status(answer.lower, answer.upper)) for answer in answers]


def improve_all(
    answers: Sequence[Answer], stop: Stop, improve: Callable[[int, Answer, Stop], Answer]
) -> list[Answer]:
    """Give every answer whose status is TIMEOUT to improve(index, answer, turn)."""
    best = list(answers)
    waiting = [index for index, answer in enumerate(best) if answer.status is Status.TIMEOUT]

    def work(position: int, turn: Stop) -> bool:
        index = waiting[position]
        best[index] = improve(index, best[index], turn)
        return best[index].status is not Status.TIMEOUT

    in_turns(len(waiting), stop, work, _SHORTEST_TURN)
    return best
