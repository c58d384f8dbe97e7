"""Bounds on the neurons over a whole domain, or over one question's pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..activations import Hexagon
from ..budget import Budget
from ..domain import Domain
from ..errors import ModelError
from ..lanes import Pack, Variable, Workers, kernel, record, rows, table, where
from ..question import Question
from . import capacity
from .chain import Chain
from .proof.propagate import Propagation
from .region import Pairs, Region

LARGEST = 1e140
"""Products of two values below this do not overflow."""

MOST_PARTS = 8
"""A union with more parts starts from the bounds over its box."""


@dataclass(frozen=True, eq=False)
class Root:
    """Where the search starts on one network and domain. One serves any number of searches."""

    domain: Domain  # rounded outward
    box: Tensor  # (6, rows)
    spans: list[slice]  # the rows of each of the network's own layers

    @staticmethod
    def serves(questions: Sequence[Question]) -> bool:
        """A fill value or a question's own box may lie outside the domain."""
        return all(question.fill is None and question.within is None for question in questions)

    @property
    def neurons(self) -> list[tuple[Tensor, Tensor]]:
        """Proved lower and upper bounds on each layer's pre-activations."""
        low, high = self.box[:2].cpu()
        return [(low[span], high[span]) for span in self.spans]


@dataclass(frozen=True, eq=False)
class _Narrowing(Pack):
    """Member k substitutes back for the rows of one layer whose numbers are first + k modulo stride."""

    box: Tensor  # (1, 6, rows)
    question: Tensor
    narrowed: Tensor  # (batch, 6, rows)
    size: Tensor  # the largest of each member's partial sums
    tracked: int
    layer: int
    first: int
    stride: int


@kernel
def _narrow(member: Tensor, chain: Chain, region: Region, job: _Narrowing) -> None:
    box, size = table(Hexagon, chain.rows), Variable()
    for i in rows(chain.everything):
        box[i] = record(Hexagon, job.box, member * 0)[i]
    found = Propagation(chain, Pairs(region, job.question[member]), box, job.tracked, with_cuts=True)
    turn = (member + job.first).double()
    found.run(
        slice(job.layer, job.layer + 1),
        lambda row: row - (row / job.stride).floor() * job.stride == turn,
        chain.rows,
    )
    for i in rows(chain.everything):
        record(Hexagon, job.narrowed, member)[i] = box[i]
        size.raise_to(where(found.sizes.z[i] < LARGEST, found.sizes.z[i], LARGEST))
    job.size[member] = size.value


def narrowed(
    workers: Workers, chain: Chain, region: Region, box: Tensor, question: Tensor, tracked: int, *share: int
) -> Tensor:
    """A box (6, rows), narrowed for each of some questions.

    `share` is the layer, first and stride of above.
    """
    result, size = box.new_empty(len(question), *box.shape), box.new_empty(len(question))
    job = _Narrowing(box[None], question, result, size, tracked, *(share or (0, 0, 1)))
    _narrow(workers, len(question), chain, region, job)
    if size.max() >= LARGEST:
        raise ModelError(f"the model's values may exceed {LARGEST:g} on this domain; rescale it")
    return result


def substituted(
    workers: Workers, chain: Chain, region: Region, box: Tensor, tracked: int, budget: Budget
) -> Tensor:
    """The same for question 0, with back-substitution while the budget lasts. The lanes share the neurons."""
    lanes = capacity.root_lanes(chain, workers)
    question, layers = (
        region.box_of.new_zeros(lanes),
        range(1 if region.groups.count or region.cuts.used else 2, chain.depth + 1),
    )
    shares = []
    for layer in layers:
        width = int(chain.width(layer))
        calls = -(-width // (lanes * capacity.substitutions_per_call(chain, layer, region.cuts.count)))
        shares += [(layer, call * lanes, calls * lanes) for call in range(calls)]
    for position, share in enumerate(shares or [()]):
        if position and budget.spent:
            break
        boxes = narrowed(workers, chain, region, box, question, tracked, *(() if budget.spent else share))
        box = boxes.amax(0)
        box[1::2] = boxes[:, 1::2].amin(0)
    return box


def root_box(
    workers: Workers, chain: Chain, domain: Domain, questions: Sequence[Question], budget: Budget
) -> Tensor:
    """A box (6, rows) that holds every question's pairs.

    Its second copy also covers all their fill values.
    """
    box = _over_the_box(workers, chain, domain.box, questions, budget if domain.is_box else budget.share(0.3))
    if domain.is_box or budget.spent or len(domain.parts) > MOST_PARTS:
        return box
    ranges = torch.stack([_over_all_points(workers, chain, part, box, budget)[:2] for part in domain.parts])
    for copy in range(2 if all(question.fill is None for question in questions) else 1):
        box[2 * copy], box[2 * copy + 1] = ranges[:, 0].amin(0), ranges[:, 1].amax(0)
    if len(questions) == 1 and questions[0].fill is not None and domain.is_cut and not budget.spent:
        region = Region.of(domain, questions, torch.float64, workers.device, inward=False)
        box = substituted(workers, chain, region, box, 0, budget)
    return box


def _over_the_box(
    workers: Workers, chain: Chain, domain: Domain, questions: Sequence[Question], budget: Budget
) -> Tensor:
    low, high = domain.lower, domain.upper
    filled = [question for question in questions if question.fill is not None]
    if filled:
        columns = torch.tensor([column for question in filled for column in question.columns], device="cpu")
        fill = torch.cat([question.fill.cpu() for question in filled if question.fill is not None])
        low = low.scatter_reduce(0, columns, fill, "amin")
        high = high.scatter_reduce(0, columns, fill, "amax")
    if not Root.serves(questions):
        domain = Domain(low, high)  # neither integrality nor one-hot groups bind such values
    box = chain.bias.new_tensor([[-4 * LARGEST], [4 * LARGEST]] * 3).expand(6, chain.rows)
    return _over_all_points(workers, chain, domain, box, budget)


def _over_all_points(workers: Workers, chain: Chain, domain: Domain, box: Tensor, budget: Budget) -> Tensor:
    everything = Question(tuple(range(chain.n)) * 2, chain.bias)  # twice, as one column alone implies x ≥ x'
    region = Region.of(domain.without_steps(), [everything], torch.float64, workers.device, inward=False)
    return substituted(workers, chain, region, box, 0, budget)
