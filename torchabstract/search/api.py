"""The engine's entry points. All run on the network's device and return tensors on the CPU."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from .. import lanes
from ..budget import Budget
from ..domain import Domain
from ..lanes import Workers
from ..network import Layer, Network
from ..precision import without_autocast
from ..question import Answer, Question, Status, Stop, output_rows
from . import exhaustive
from .capacity import one_torch_thread
from .chain import Chain
from .driver import Progress, Search
from .parts import pairings
from .problem import Problem, samples
from .region import Region, covering, require_whole_groups
from .roots import Root, narrowed, root_box, substituted
from .witnesses import proved_change, snapped


def prepare() -> None:
    """Have the machine code ready, so that no timeout has to cover the one-off compilation."""
    lanes.prepare(_rehearse)


def _rehearse() -> None:
    """Call every kernel. The second range is too narrow for float32."""
    weight = torch.tensor([[1.0, 2.0], [3.0, -1.0]], dtype=torch.float64, device="cpu")
    network = Network((Layer.relu(weight, -weight[0]), Layer.affine(weight[:1], weight[0, :1])))
    for low in (-1.0, 0.9999):
        domain, question = Domain([low, low], [1.0, 1.0]), Question((0,), output_rows(0, 1))
        with _working_on(network) as workers:
            search = Search(Problem(network, domain, [question], Budget(), workers), Stop(Budget()))
            search.bound_by_slopes()
            search.hunt(torch.ones_like(search.problem.still))
            search.tree.grow(search.witnesses.lower, torch.ones_like(search.witnesses.goal))
        replay(network, domain, question, weight)


@contextmanager
def _working_on(network: Network, threads: int = 1) -> Iterator[Workers]:
    device = network.device
    with (
        torch.inference_mode(),
        without_autocast(device.type),
        one_torch_thread(device),
        Workers(device, threads) as workers,
    ):
        yield workers


def root_of(network: Network, outer: Domain, budget: Budget, threads: int = 1) -> Root:
    """For a domain that is rounded outward. Past the deadline the remaining neurons get interval bounds."""
    with _working_on(network, threads) as workers:
        chain = Chain.of(network)
        spans = [chain.span(layer + 1) for layer in range(len(network.layers))]
        return Root(outer, root_box(workers, chain, outer, [], budget), spans)


def solve(
    network: Network,
    domain: Domain,
    questions: Sequence[Question],
    stop: Stop,
    *,
    known: list[Answer] | None = None,
    progress: Progress | None = None,
    threads: int = 1,
    root: Root | None = None,
) -> list[Answer]:
    """An interval for each question, valid whenever the search stops.

    `known` answers give it a start, and the `root` of this network and domain spares it some work.
    """
    if not questions:
        return []
    with _working_on(network, threads) as workers:
        return _solve(workers, network, domain, questions, stop, 0.0, known, progress, root)


def _solve(
    workers: Workers,
    network: Network,
    domain: Domain,
    questions: Sequence[Question],
    stop: Stop,
    offset: float,
    known: list[Answer] | None = None,
    progress: Progress | None = None,
    root: Root | None = None,
) -> list[Answer]:
    require_whole_groups(domain, questions)
    if domain.is_box and exhaustive.worthwhile(network, domain, questions, stop.budget.remaining()):
        known, sharp = exhaustive.solve(network, domain, questions, stop)
        if sharp:
            return known
    search = Search(Problem(network, domain, questions, stop.budget, workers, shared=root), stop, offset)
    if known:
        search.resume(known)
    return search.run(progress)


def find_witnesses(
    network: Network, domain: Domain, questions: Sequence[Question], stop: Stop
) -> list[Answer]:
    """A few hunts for each question's witness, ending early at the deadline. The upper bounds are crude."""
    if not questions:
        return []
    with _working_on(network) as workers:
        search = Search(Problem(network, domain, questions, stop.budget, workers), stop)
        while (wanted := search.hunter.hunts < 3).any() and not stop.budget.spent:
            search.hunt(wanted)
        return search.answers(Status.TIMEOUT, torch.ones_like(wanted))


def slope_bounds(
    network: Network, domain: Domain, questions: Sequence[Question], budget: Budget
) -> list[float]:
    """A proved upper bound for each question from slopes alone, in some milliseconds each."""
    with _working_on(network) as workers:
        search = Search(Problem(network, domain, questions, budget, workers), Stop(budget, rtol=0.0))
        search.bound_by_slopes()
        return [answer.upper for answer in search.answers(Status.TIMEOUT, search.ceiling)]


def maximize(network: Network, domain: Domain, stop: Stop) -> Answer:
    """The maximum of output 0 over the domain, which witness[0] comes within the interval of."""
    row = output_rows(0, network.n_outputs)
    with _working_on(network) as workers:
        # The change from one fixed point is a question like any other.
        origin = domain.inward(network.dtype).sample(1, torch.Generator().manual_seed(0))[0]
        point = origin.to(network.device)
        low, high = (float(end[0]) for end in network.output_interval(point, point))
        question = Question(tuple(range(len(domain))), row, origin, signed=True)
        margin = 2 * (high - low)
        inner = replace(stop, prove=stop.prove - margin, refute=stop.refute + margin)
        (change,) = _solve(workers, network, domain, [question], inner, low)
    lower, upper = (
        math.nextafter(change.lower + low, -math.inf),
        math.nextafter(change.upper + high, math.inf),
    )
    reason = Status.LOOSE if change.status in (Status.CLOSED, Status.DECIDED) else change.status
    return Answer(lower, upper, change.witness, stop.status(lower, upper, reason))


def replay(network: Network, domain: Domain, question: Question, pair: Tensor) -> tuple[float, Tensor]:
    """Move a pair (2, n) into the question's region; return its proved value, and the moved pair."""
    with _working_on(network) as workers:
        inner = domain.inward(network.dtype)
        region = Region.of(inner, [question], network.dtype, network.device, inward=True)
        pair, column, rows = pair.to(region.step), question.columns[0], question.outputs
        if not question.signed and question.ordered and pair[0, column] < pair[1, column]:
            pair = pair.flip(0)
        # It is tried in each pairing. The last resort is some point inside.
        pairing = pair.new_tensor([*pairings(inner, [question])[0], 0])
        tried = pair.repeat(len(pairing), 1, 1)
        if not domain.is_box:
            tried[-1] = samples(inner, network.dtype, 16)[0]
        found, inside = snapped(
            workers, inner, region, torch.zeros_like(pairing).long(), pairing, tried, network.dtype
        )
        pair = found[inside][0]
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
    with _working_on(network) as workers:
        domain, questions = covering(domain, [question] if question else [])
        chain, outer = Chain.of(network), domain.outward(network.dtype)
        box = root_box(workers, chain, outer, questions, budget)
        if question:
            region = Region.of(outer, [question], network.dtype, network.device, inward=False)
            if question.fill is None:
                (box,) = narrowed(workers, chain, region, box, region.box_of.new_zeros(1), region.tracked)
            else:
                box = substituted(workers, chain, region, box, region.tracked, budget)
    with torch.inference_mode(False):
        ends = box.cpu().clone()
        return [(ends[::2, span], ends[1::2, span]) for span in map(chain.span, range(1, chain.depth + 1))]
