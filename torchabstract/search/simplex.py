"""One-hot groups. All tensors have the inputs first: (n, ·, ·)."""

import torch
from torch import Tensor

from ..domain import Domain


class Simplices:
    """Each group's columns sum to 1, or to at most 1."""

    def __init__(self, domain: Domain, device: torch.device) -> None:
        self.groups = [
            (torch.tensor(group.columns, device=device), group.at_most_one)
            for group in domain.one_hot.values()
        ]

    def tighten(self, box: Tensor, applies: Tensor) -> None:
        """Narrow each column by the others' bounds, which are 0 or 1 wherever `applies` is 1."""
        for columns, at_most_one in self.groups:
            old = box[:, columns]
            implied = (1 - old.sum(1, keepdim=True) + old).flip(0)
            if at_most_one:
                implied[0] = 0
            new = torch.stack([old[0].maximum(implied[0]), old[1].minimum(implied[1])])
            box[:, columns] = old.lerp(new, applies[columns])

    def shift(self, cost: Tensor, upper: Tensor, applies: Tensor) -> Tensor:
        """Lower cost, in place, so that its maximum over a box is that over the groups; return the rest.

        Subtracting ν from a group's costs and adding ν back is valid for any ν (ν ≥ 0 for "at most one"),
        and exact for ν between the two best costs that are still possible.
        """
        total = torch.zeros_like(cost[0])
        for columns, at_most_one in self.groups:
            costs = cost[columns]
            allowed = upper[columns] > 0.5
            possible = torch.where(allowed, costs, (costs * allowed).amin(0))
            level = possible.topk(min(2, len(columns)), dim=0).values.mean(0) * applies[columns[0]]
            if at_most_one:
                level.clamp_(min=0)
            cost[columns] = costs - level
            total += level
        return total

    def normalize(self, x: Tensor) -> None:
        """Move points of the unit box close to the groups' constraints, in place."""
        for columns, at_most_one in self.groups:
            values = x[columns] + 1e-6
            x[columns] = values / values.sum(0).clamp(min=1 if at_most_one else 0)

    def snap(self, x: Tensor, lower: Tensor, upper: Tensor) -> None:
        """Set the largest column of each group that its bounds allow, in place."""
        for columns, at_most_one in self.groups:
            value, chosen = (x + 2 * (lower + upper - 1))[columns].max(0, keepdim=True)
            ones = (value > 0.5).to(x.dtype) if at_most_one else torch.ones_like(value)
            x[columns] = torch.zeros_like(x[columns]).scatter_(0, chosen, ones)

    def repair(self, x: Tensor, other: Tensor) -> None:
        """Where other breaks a group, give it the category of x."""
        for columns, at_most_one in self.groups:
            ones = other[columns].sum(0)
            valid = ones <= 1 if at_most_one else ones == 1
            other[columns] = torch.where(valid, other[columns], x[columns])
