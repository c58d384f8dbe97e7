"""The engine's entry points. All run on the network's device and return tensors on the CPU."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from ..budget import Budget
from ..domain import Domain
from ..network import Network
from ..question import Answer, Question, Status, Stop, output_rows
from . import exhaustive
from .budget import threads
from .chain import Chain
from .driver import Progress, Search
from .problem import Problem, root_box
from .propagate import propagate
from .space import Space, require_whole_groups
from .witnesses import proved_change


@contextmanager
def _plain(network: Network) -> Iterator[None]:
    if network.curves:
        raise NotImplementedError("curves")
    with torch.inference_mode(), torch.autocast(network.device.type, enabled=False), threads(network):
        yield


def solve(
    network: Network,
    domain: Domain,
    questions: Sequence[Question],
    stop: Stop,
    *,
    known: list[Answer] | None = None,
    progress: Progress | None = None,
) -> list[Answer]:
    """An interval for each question, valid whenever the search stops. `known` answers give it a start."""
    if not questions:
        return []
    with _plain(network):
        return _solve(network, domain, questions, stop, 0.0, known, progress)


def _solve(
    network: Network,
    domain: Domain,
    questions: Sequence[Question],
    stop: Stop,
    offset: float,
    known: list[Answer] | None = None,
    progress: Progress | None = None,
) -> list[Answer]:
    if any(question.within is not None for question in questions):
        raise NotImplementedError("a question's own box")
    if not domain.is_box:
        answers = _solve(network, domain.box, questions, stop, offset, None, progress)
        return [_inside(network, domain, *pair, stop) for pair in zip(questions, answers, strict=True)]
    require_whole_groups(domain, questions)
    if exhaustive.worthwhile(network, domain, questions, stop.budget.remaining()):
        known, sharp = exhaustive.solve(network, domain, questions, stop)
        if sharp:
            return known
    search = Search(Problem(network, domain, questions, stop.budget.deadline), stop, offset)
    if known:
        search.resume(known)
    return search.run(progress)


def _inside(network: Network, domain: Domain, question: Question, answer: Answer, stop: Stop) -> Answer:
    """An answer over the bounding box, with a witness that lies in the region."""
    lower, pair = replay(network, domain, question, answer.witness)
    return Answer(lower, answer.upper, pair, stop.of(question).status(lower, answer.upper, Status.LOOSE))


def find_witnesses(
    network: Network, domain: Domain, questions: Sequence[Question], stop: Stop
) -> list[Answer]:
    """A few hunts for each question's witness, ending early at the deadline. The upper bounds are crude."""
    if not questions:
        return []
    with _plain(network):
        search = Search(Problem(network, domain, questions, stop.budget.deadline), stop)
        while (wanted := search.hunts < 3).any() and not stop.budget.spent:
            search.hunt(wanted)
        answers = search.answers(Status.TIMEOUT, torch.ones_like(wanted))
    if domain.is_box:
        return answers
    return [_inside(network, domain, *pair, stop) for pair in zip(questions, answers, strict=True)]


def maximize(network: Network, domain: Domain, stop: Stop) -> Answer:
    """The maximum of output 0 over the domain, which witness[0] comes within the interval of."""
    row = output_rows(0, network.n_outputs)
    with _plain(network):
        # The change from one fixed point is a question like any other.
        origin = domain.inward(network.dtype).sample(1, torch.Generator().manual_seed(0))[0]
        point = origin.to(network.device)
        low, high = (float(end[0]) for end in network.output_interval(point, point))
        question = Question(tuple(range(len(domain))), row, origin, signed=True)
        margin = 2 * (high - low)
        inner = replace(stop, prove=stop.prove - margin, refute=stop.refute + margin)
        (change,) = _solve(network, domain, [question], inner, low)
    lower, upper = (
        math.nextafter(change.lower + low, -math.inf),
        math.nextafter(change.upper + high, math.inf),
    )
    reason = Status.LOOSE if change.status in (Status.CLOSED, Status.DECIDED) else change.status
    return Answer(lower, upper, change.witness, stop.status(lower, upper, reason))


def replay(network: Network, domain: Domain, question: Question, pair: Tensor) -> tuple[float, Tensor]:
    """Move a pair (2, n) into the question's region; return its proved value, and the moved pair."""
    with _plain(network):
        space, rows = Space(domain.inward(network.dtype), [question], network.device), question.outputs
        pair = pair.to(space.lower)
        if (
            not question.signed
            and question.ordered
            and pair[0, question.columns[0]] < pair[1, question.columns[0]]
        ):
            pair = pair.flip(0)
        pair = space.snap(pair.T[:, :, None], space.columns.new_zeros(1), network.dtype)[:, :, 0].T
        if not domain.is_box and not domain.contains(pair[: 1 + (question.fill is None)]).all():
            pair = domain.inner_point.to(network.dtype).to(pair).repeat(2, 1)
            if question.fill is not None:
                pair[1, list(question.columns)] = question.fill.to(pair)
        rows = (rows if question.signed else torch.cat([rows, -rows])).to(pair)
        value = float(proved_change(network, pair[None], rows).max())
    with torch.inference_mode(False):
        return value if question.signed else max(value, 0.0), pair.cpu().clone()


def neuron_bounds(
    network: Network,
    domain: Domain,
    question: Question | None = None,
    budget: Budget = Budget(),  # noqa: B008
) -> list[tuple[Tensor, Tensor]]:
    """For each layer, proved lower and upper bounds (3, width) on z, z' and δ = z − z'.

    A question of one column and no fill value is taken with x ≥ x' on that column. Past the deadline
    the remaining neurons get interval bounds.
    """
    with _plain(network):
        chain, outer = Chain(network), domain.outward(network.dtype)
        box = root_box(chain, outer, [question] if question else [], budget.deadline)
        if question:
            space = Space(outer, [question], network.device)
            which = space.columns.new_zeros(1)
            box[:, chain.inputs] = space.box(which)
            depth = len(chain.stages) if question.fill is not None else 0
            propagate(chain, space, box, which, substitute=depth, deadline=budget.deadline)
    with torch.inference_mode(False):
        ends = box[..., 0].transpose(1, 2).cpu().clone()
        return [(ends[0, :, stage.rows], ends[1, :, stage.rows]) for stage in chain.stages]
