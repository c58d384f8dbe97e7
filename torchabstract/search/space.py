"""The input pairs that the questions range over."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..domain import Domain
from ..errors import ArgumentError
from ..network import UNIT
from ..question import Question
from . import polygon
from .simplex import Simplices


class Space:
    """A domain and a list of questions as tensors. Methods take `which`, a question for each batch member."""

    def __init__(self, domain: Domain, questions: Sequence[Question], device: torch.device) -> None:
        self.lower, self.upper = domain.lower.to(device)[:, None], domain.upper.to(device)[:, None]
        self.step = domain.step.to(device)[:, None].minimum((self.upper - self.lower) * (1 + 4 * UNIT))
        self.integer = domain.integer.to(device, torch.float64)[:, None]
        self.discrete = bool(domain.integer.any())
        self.simplices = Simplices(domain, device) if domain.one_hot else None
        # Each question's columns, padded by repeating the first; `counted` is 0 for the repeats.
        most = max(len(question.columns) for question in questions)
        columns, fills, counted = [], [], []
        for question in questions:
            count = len(question.columns)
            fill = [0.0] * count if question.fill is None else question.fill.tolist()
            columns.append([*question.columns] + [question.columns[0]] * (most - count))
            fills.append(fill + fill[:1] * (most - count))
            counted.append([1.0] * count + [0.0] * (most - count))
        self.columns = torch.tensor(columns, device=device).T
        self.fill, self.counted = self.lower.new_tensor(fills).T, self.lower.new_tensor(counted).T
        self.filled = self.lower.new_tensor([question.fill is not None for question in questions])
        self.ordered = self.lower.new_tensor([question.ordered for question in questions])

    def __len__(self) -> int:
        return len(self.lower)

    def _spread(self, values: Tensor, which: Tensor) -> Tensor:
        columns = self.columns[:, which]
        return self.lower.new_zeros(len(self), len(which)).scatter_(0, columns, values.expand_as(columns))

    def varies(self, which: Tensor) -> Tensor:
        """(n, batch), 1 where x and x' may differ."""
        return self._spread(self.lower.new_ones(()), which)

    def pinned(self, which: Tensor) -> Tensor:
        """(n, batch), 1 where x' is a fill value."""
        return self._spread(self.filled[which], which)

    def whole(self, which: Tensor) -> Tensor:
        """(n, 3, batch), 1 where x, x' and their difference are integers."""
        unless_pinned = self.integer * (1 - self.pinned(which))
        return torch.stack([self.integer.expand_as(unless_pinned), unless_pinned, unless_pinned], 1)

    def reach(self) -> Tensor:
        """How far x and x' can differ on each of `columns`, up to one rounding."""
        lower, upper, step = (values[self.columns, 0] for values in (self.lower, self.upper, self.step))
        from_fill = torch.maximum(upper - self.fill, self.fill - lower)
        return torch.where(self.filled > 0, from_fill, step) * self.counted

    def box(self, which: Tensor) -> Tensor:
        """The whole input region of each question, as a box."""
        varies, pinned = self.varies(which), self.pinned(which)
        x = torch.stack([self.lower, self.upper]).expand(-1, -1, len(which))
        fill, step = self._spread(self.fill[:, which], which), self.step * varies
        free = torch.stack([step * (self.ordered[which] - 1), step])
        reach = 2 * ((x - fill).abs().amax(0))
        other = torch.where(pinned > 0, fill, x)
        box = torch.stack([x, other, torch.where(pinned > 0, torch.stack([-reach, reach]), free)], 2)
        polygon.tighten(box)
        return box

    def tighten(self, box: Tensor, which: Tensor) -> None:
        """Narrow an input box, in place, by all that integers and one-hot groups imply."""
        polygon.tighten(box)
        if not self.discrete:
            return
        whole = self.whole(which)
        box[0].lerp_(box[0].ceil(), whole)
        box[1].lerp_(box[1].floor(), whole)
        if self.simplices:
            self.simplices.tighten(box[:, :, :2], whole[:, :2])
        polygon.tighten(box)

    def snap(self, pairs: Tensor, which: Tensor, dtype: torch.dtype) -> Tensor:
        """Move pairs (n, 2, batch) to nearby ones that their questions allow and dtype holds exactly.

        The domain's own bounds must be values of dtype.
        """
        pairs = pairs.double().nan_to_num().clamp(self.lower[:, None], self.upper[:, None])
        if self.simplices:
            self.simplices.snap(pairs, self.lower[:, None], self.upper[:, None])
        x, other = pairs.lerp(pairs.round(), self.integer[:, None]).to(dtype).double().unbind(1)
        # Stop short of the step limit by all that the cast to dtype can add.
        info = torch.finfo(dtype)
        rounding = (x.abs() + self.step + info.tiny) * (2 * info.eps)
        exact = self.integer * (rounding < 2)
        step = (self.step - rounding).clamp(min=0).lerp(self.step, exact)
        step = step.lerp(step.floor(), self.integer)
        step = step.maximum((self.step >= self.upper - self.lower) * self.step * 2) * self.varies(which)
        other = other.clamp(x - step, x + step * (1 - self.ordered[which])).to(dtype).double()
        if self.simplices:
            self.simplices.repair(x, other)
        other.lerp_(self._spread(self.fill[:, which], which), self.pinned(which))
        return torch.stack([x, other], 1)


def require_whole_groups(domain: Domain, questions: Sequence[Question]) -> None:
    for name, group in domain.one_hot.items():
        for question in questions:
            if 0 < len(set(group.columns) - set(question.columns)) < len(group.columns):
                raise ArgumentError(f"the one-hot group {name!r} varies as a whole or not at all")
