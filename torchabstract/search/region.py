"""The pairs of inputs that the questions range over."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..activations import UNIT, Hexagon, Interval, Pair
from ..domain import Domain
from ..errors import ArgumentError
from ..lanes import (
    Index,
    Pack,
    Table,
    Variable,
    clamp,
    constant,
    maximum,
    minimum,
    only_if,
    record,
    rows,
    sequence,
    table,
    where,
)
from ..precision import round_down, round_up
from ..question import Question
from . import parts
from .cuts import Cuts, Cutting
from .one_hot import Group, Groups
from .tuning import TUNING


@dataclass(frozen=True, eq=False)
class Region(Pack):
    """A domain and a list of questions as tensors."""

    boxes: Tensor  # (boxes, 2, n): the domain's, and then its parts' or those that questions bring
    inner_points: Tensor  # (parts, n), if there are cuts
    step: Tensor  # (n, 1)
    integer: Tensor  # (n, 1), 0 or 1
    groups: Groups
    cuts: Cuts
    box_of: Tensor  # for each question, like the fields below
    columns: Tensor  # (questions, most), padded by repeating the first
    fill: Tensor  # (questions, most)
    reach: Tensor  # (questions, most): the steps that the cuts allow
    counts: Tensor
    filled: Tensor  # 0 or 1
    ordered: Tensor  # 0 or 1
    n: int
    most: int
    discrete: int
    union: int
    spacing: float  # between the model's numbers, relative to their size
    tiny: float  # its least normal number

    @classmethod
    def of(
        cls,
        domain: Domain,
        questions: Sequence[Question],
        dtype: torch.dtype,
        device: torch.device,
        *,
        inward: bool,
    ) -> "Region":
        """For a domain that is rounded to dtype already: inward for witnesses, or else outward for proofs."""
        union, cuts = len(domain.parts) > 1, Cuts.of(domain, dtype, device)
        listed = [domain, *domain.parts] if union else [domain]
        boxes = torch.stack([torch.stack([part.lower, part.upper]) for part in listed])
        inner_points = torch.stack([part.inner_point for part in listed]) if cuts.used else boxes[:0, 0]
        if own := [question.within for question in questions if question.within is not None]:
            boxes = torch.cat([boxes, _rounded(torch.stack([box.cpu() for box in own]), dtype, inward)])
        if not all(0 <= column < len(domain) for question in questions for column in question.columns):
            raise ArgumentError("a question names a column that the domain lacks")  # kernels check no index
        most = max(len(question.columns) for question in questions)
        columns, fills = [], []
        for question in questions:
            spare = most - len(question.columns)
            fill = [0.0] * len(question.columns) if question.fill is None else question.fill.tolist()
            columns.append(question.columns + question.columns[:1] * spare)
            fills.append(fill + fill[:1] * spare)
        facts = [(q.within is not None, len(q.columns), q.fill is not None, q.ordered) for q in questions]
        within, counts, filled, ordered = torch.tensor(facts, dtype=torch.float64, device=device).T
        info = torch.finfo(dtype if dtype.is_floating_point else torch.float64)
        return cls(
            boxes.to(device),
            inner_points.to(device),
            domain.step.to(device)[:, None],
            domain.integer.to(device, torch.float64)[:, None],
            Groups.of(domain, device),
            cuts,
            (within.cumsum(0) * within).long(),
            (padded := torch.tensor(columns, device="cpu")).to(device),
            counts.new_tensor(fills),
            parts.reach(domain, questions, padded).to(device),
            counts,
            filled,
            ordered,
            len(domain),
            most,
            int(domain.integer.any()),
            int(union),
            info.eps,
            info.tiny,
        )

    @property
    def tracked(self) -> int:
        """How many of a question's columns get a linear form of δ: all, unless some question has too many."""
        return self.most if self.most <= TUNING.most_tracked else 0

    @property
    def uncut(self) -> "Region":
        return replace(self, cuts=replace(self.cuts, balls=0, count=0, used=0)) if self.cuts.used else self

    def changes(self) -> Interval:
        """The range (questions, most) of x − x' on each of `columns`, up to one rounding; 0 for padding."""
        low, high = self.boxes[self.box_of[:, None], :, self.columns].unbind(2)
        reach = torch.minimum(high - low, self.step[self.columns, 0]).minimum(self.reach)
        free = Interval(reach * (self.ordered[:, None] - 1), reach)
        counted = torch.arange(self.most, device=low.device) < self.counts[:, None]
        return (
            Interval(low - self.fill, high - self.fill).where(self.filled[:, None] > 0, free).scaled(counted)
        )

    def cast(self, pairs: Tensor, question: Tensor, dtype: torch.dtype) -> Tensor:
        """Projected pairs (batch, 2, n) as the model holds them. They stay inside."""
        pairs, columns = pairs.to(dtype).double(), self.columns[question]
        pinned = torch.where(
            self.filled[question, None] > 0, self.fill[question], pairs[:, 1].gather(1, columns)
        )
        pairs[:, 1].scatter_(1, columns, pinned)
        return pairs


def _rounded(boxes: Tensor, dtype: torch.dtype, inward: bool) -> Tensor:
    low, high = boxes.unbind(1)
    if not inward:
        return torch.stack([round_down(low, dtype), round_up(high, dtype)], 1)
    inner = torch.stack([round_up(low, dtype), round_down(high, dtype)], 1)
    return inner.where(inner[:, :1] <= inner[:, 1:], boxes.mean(1, keepdim=True).to(dtype).double())


class Pairs:
    """Inside a kernel, the region of each lane's question and pairing. `box` encloses it."""

    def __init__(self, region: Region, question: Tensor, pairing: Tensor | None = None) -> None:
        self.region, self.inputs = region, slice(0, region.n)
        self.filled, self.ordered = region.filled[question] > 0, region.ordered[question] > 0
        self.columns, self.count = record(Tensor, region.columns, question), region.counts[question]
        own = parts.parts_of(constant(0.0) if pairing is None else pairing)
        self.cutting = Cutting(region.cuts, own, self.filled)
        self.box, self._varies = table(Hexagon, region.n), table(Tensor, region.n)
        self._whole = table(Tensor, region.n)
        for i in rows(self.inputs):
            self._varies[i] = self.box.second.low[i] = self.box.delta.high[i] = 0.0
        for place in sequence(0, region.most):
            self._varies.put(self.columns[place], 1.0)
            self.box.second.low.put(self.columns[place], record(Tensor, region.fill, question)[place])
            self.box.delta.high.put(self.columns[place], record(Tensor, region.reach, question)[place])
        ranges, others = (
            record(Interval, region.boxes, region.box_of[question] + part.long()) for part in own
        )
        for i in rows(self.inputs):
            x, fill = ranges[i], Interval(self.box.second.low[i], self.box.second.low[i])
            other, varies = others[i], self.varies(i)
            reach = minimum(x.join(other).width * (1 + 4 * UNIT), region.step[i], self.box.delta.high[i])
            x, other = (side.where(varies, x.meet(other)) for side in (x, other))
            free = Interval(where(self.ordered, 0.0, -reach), reach)
            pinned = self.pinned(i)
            self.box[i] = Hexagon(
                x, fill.where(pinned, other), x.minus(fill).outward(4 * UNIT).where(pinned, free)
            )
            # A question's own box may put an integer input between two whole numbers.
            self._whole[i] = where(
                (x.low == x.low.floor()) & (x.high == x.high.floor()), region.integer[i], 0.0
            )

    def varies(self, row: int) -> Tensor:
        """Whether x and x' may differ."""
        return self._varies[row] > 0

    def pinned(self, row: int) -> Tensor:
        """Whether x' is a fill value."""
        return self.varies(row) & self.filled

    def whole(self, row: int) -> tuple[Tensor, Tensor, Tensor]:
        """Whether x, x' and their difference are integers."""
        first = self._whole[row] > 0
        second = first & ~self.pinned(row)
        return first, second, second

    def groups(self) -> Iterator[tuple[Group, Pair]]:
        """Each one-hot group, and whether it binds each copy.

        It does not where the box fixes all its columns.
        """
        for group in self.region.groups:
            yield (
                group,
                Pair(*(group.total(x.high) > group.total(x.low) for x in (self.box.first, self.box.second))),
            )

    def narrow(self, box: Table[Hexagon]) -> None:
        """Cut from the inputs' rows of a box what lies outside."""
        for i in rows(self.inputs):
            box[i] = box[i].meet(self.box[i]).tight()
        self.cutting.narrow(box)
        for _ in only_if(self.region.discrete != 0):
            for i in rows(self.inputs):
                sides = zip(box[i], self.whole(i), strict=True)
                box[i] = Hexagon(
                    *(Interval(x.low.ceil(), x.high.floor()).where(whole, x) for x, whole in sides)
                )
            for group, binds in self.groups():
                group.narrow(box.first, binds.first)
                group.narrow(box.second, binds.second)
            for i in rows(self.inputs):
                box[i] = box[i].tight()

    def sharpen(self, cost: Table[Tensor], box: Table[Hexagon], copy: int) -> Tensor:
        """Change a linear form on one copy, so that its maximum over the box nears that over the region.

        On the region, the old form is at most the new one plus the constant that this returns.
        """
        total = Variable()
        for group, binds in self.groups():
            total.add(group.shift(cost, (box.first, box.second)[copy].high, binds[copy]))
        return total.value

    def sharpen_both(self, cost: Table[Pair], box: Table[Hexagon]) -> Tensor:
        """The same for a form on both copies. A shared input's cost moves onto x."""
        for _ in only_if(self.region.groups.count > 0):
            for i in rows(self.inputs):
                first, second = cost[i]
                cost[i] = Pair(
                    where(self.varies(i), first, first + second), where(self.varies(i), second, 0.0)
                )
        return self.sharpen(cost.first, box, 0) + self.sharpen(cost.second, box, 1)

    def most(self, cost: Callable[[Index], Pair], box: Table[Hexagon]) -> Tensor:
        """A bound on a form on both copies from the cuts on x, but for the rounding of a sum of its terms."""
        form, rest = self.cutting.table(Tensor, per_input=True), Variable()
        for i in rows(self.inputs):
            (first, second), pinned = cost(i), self.pinned(i)
            form[i] = where(pinned, first, first + second)
            rest.add(where(pinned, box.second[i].support(second), box.delta[i].support(-second)))
        return self.cutting.most(form, box.first) + rest.value

    def attract(self, point: Table[Pair]) -> None:
        """Move a pair into a convex set around the region."""
        for i in rows(self.inputs):
            box = self.box[i]
            x, other = map(Interval.nearest, box.copies, point[i])
            over = (x - other - box.delta.nearest(x - other)) * 0.5
            point[i] = Pair(x - over, other + over)
        for group, binds in self.groups():
            group.normalise(point.first, binds.first)
            group.normalise(point.second, binds.second)

    def project(self, point: Table[Pair]) -> None:
        """Move a pair of float64 points into the region, far enough for `Region.cast` to leave it there."""
        region = self.region
        for i in rows(self.inputs):
            point[i] = Pair(*(where(x.abs() < 1e300, x, 0.0) for x in point[i]))
        for group, binds in self.groups():
            group.choose(point.first, self.box.first, binds.first)
            group.choose(point.second, self.box.second, binds.second)
        for i in rows(self.inputs):
            box, whole, step = self.box[i], self.whole(i)[0], region.step[i]
            x, other = map(Interval.nearest, box.copies, (where(whole, x.round(), x) for x in point[i]))
            width = box.first.join(box.second).width
            rounding = (x.abs() + step + region.tiny) * (2 * region.spacing)
            safe = where(whole & (rounding < 2), step, maximum(step - rounding, 0.0))
            reach = where(step >= width, 2 * width, where(whole, safe.floor(), safe))
            reach = where(self.varies(i), reach, 0.0)
            point[i] = Pair(x, clamp(other, x - reach, where(self.ordered, x, x + reach)))
        for group, _ in self.groups():
            valid = group.holds(point.second)
            for i in group.columns():
                point.second[i] = where(valid, point.second[i], point.first[i])
        for i in rows(self.inputs):
            point.second[i] = where(self.pinned(i), self.box.second.low[i], point.second[i])


def covering(domain: Domain, questions: Sequence[Question]) -> tuple[Domain, Sequence[Question]]:
    """If any question has a box of its own, all get one, and the domain's ranges just hold them."""
    if all(question.within is None for question in questions):
        return domain, questions
    domain.require_box("a question with a box of its own")
    ranges = torch.stack([domain.lower, domain.upper])
    boxes = [ranges if question.within is None else question.within.cpu() for question in questions]
    questions = [replace(q, within=ranges) if q.within is None else q for q in questions]
    low, high = torch.stack(boxes).unbind(1)
    whole = Interval(low.amin(0).floor(), high.amax(0).ceil())
    for group in domain.one_hot.values():
        whole.low[list(group.columns)], whole.high[list(group.columns)] = 0, 1
    lower, upper = whole.where(domain.integer, Interval(low.amin(0), high.amax(0)))
    return Domain(lower, upper, domain.names, domain.integer, domain.one_hot, domain.step), questions


def require_whole_groups(domain: Domain, questions: Sequence[Question]) -> None:
    asked = {question.columns for question in questions}
    for name, group in domain.one_hot.items():
        if any(0 < len(set(group.columns) - set(columns)) < len(group.columns) for columns in asked):
            raise ArgumentError(f"the one-hot group {name!r} varies as a whole or not at all")
