"""The open subproblems, in a fixed amount of memory."""

from typing import NamedTuple

import torch
from torch import Tensor


class Nodes(NamedTuple):
    """A batch of subproblems. The batch is the last axis of every field."""

    goal: Tensor
    bound: Tensor  # on the output's change
    change: Tensor  # on the goal's linear objective; the same as bound without a head
    box: Tensor
    beta: Tensor  # (rows, 2, batch): multipliers for the children to start from
    choice: Tensor  # (k, batch): the most promising splits, as 3·row + column of the box
    promise: Tensor  # (k, batch): their raw scores


class Pool:
    """Entry i has goal[i] and bound[i]; its other fields are in row slot[i] of the store.

    A goal that nobody has looked at yet has slot −1 and takes no room.
    """

    def __init__(self, bounds: Tensor, memory: int) -> None:
        self.bound, self.memory = bounds, memory
        self.goal = torch.arange(len(bounds), device=bounds.device)
        self.slot = torch.full_like(self.goal, -1)
        self._store: list[Tensor] = []
        self._free = self.goal[:0]
        self._used = 0
        self.capacity = 1 << 62

    def __len__(self) -> int:
        return len(self.goal)

    @property
    def room(self) -> int:
        return self.capacity - self._used + len(self._free)

    def push(self, nodes: Nodes, keep: Tensor) -> None:
        """Add the members `keep` of a batch. There must be room."""
        if not self._store:
            each = sum(field[..., 0].numel() * field.element_size() for field in nodes)
            self.capacity = max(self.memory // each, 4 * len(keep) + 4)
            # Untouched pages of an empty tensor take no memory, so a small search stays small.
            self._store = [field.new_empty(self.capacity, *field.shape[:-1]) for field in nodes]
        reused = min(len(keep), len(self._free))
        fresh = torch.arange(self._used, self._used + len(keep) - reused, device=keep.device)
        slots = torch.cat([self._free[:reused], fresh])
        self._free, self._used = self._free[reused:], self._used + len(fresh)
        for store, field in zip(self._store, nodes, strict=True):
            rows = field.reshape(-1, field.shape[-1]).T.index_select(0, keep)
            store.view(self.capacity, -1).index_copy_(0, slots, rows)
        self.goal = torch.cat([self.goal, nodes.goal[keep]])
        self.bound = torch.cat([self.bound, nodes.bound[keep]])
        self.slot = torch.cat([self.slot, slots])

    def read(self, entries: Tensor) -> Nodes:
        slots = self.slot[entries]
        return Nodes(*(
            store.view(self.capacity, -1).index_select(0, slots).T.contiguous().view(*store.shape[1:], -1)
            for store in self._store
        ))

    def remove(self, gone: Tensor) -> None:
        """Drop the entries where the mask is set."""
        slots, stay = self.slot[gone], (~gone).nonzero()[:, 0]
        self._free = torch.cat([slots[slots >= 0], self._free])
        self.goal, self.bound, self.slot = (x.index_select(0, stay) for x in (self.goal, self.bound, self.slot))
