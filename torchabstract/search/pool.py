"""The open subproblems, in a capped amount of memory."""

from typing import NamedTuple

import torch
from torch import Tensor


class Nodes(NamedTuple):
    """A batch of subproblems. The batch is the last axis of every field."""

    goal: Tensor
    bound: Tensor  # on the output's change
    change: Tensor  # on the goal's linear objective; the same as bound without a head
    box: Tensor
    state: Tensor  # where the children's multipliers start
    choice: Tensor  # (k, batch): the most promising splits, as 3·row + column of the box
    promise: Tensor  # (k, batch): their raw scores, negative for a split that is not possible


class Pool:
    """Entry i has goal[i] and bound[i]; its other fields are in row slot[i] of the store.

    A goal that has not been looked at yet has slot −1 and takes no room.
    """

    def __init__(self, bounds: Tensor, memory: int) -> None:
        self.bound, self._memory = bounds.clone(), memory
        self.goal = torch.arange(len(bounds), device=bounds.device)
        self.slot = torch.full_like(self.goal, -1)
        self._store: list[Tensor] = []
        self._free, self._used = self.goal[:0], 0
        self.capacity = memory

    def __len__(self) -> int:
        return len(self.goal)

    @property
    def room(self) -> int:
        return self.capacity - self._used + len(self._free)

    def _reserve(self, nodes: Nodes, count: int) -> None:
        if not self._store:
            self.capacity = self._memory // sum(
                field[..., 0].numel() * field.element_size() for field in nodes
            )
        if self._store and count <= len(self._store[0]):
            return
        # Growing eightfold keeps a small search small, and the copy a small part of the cap.
        size = max(self.capacity, count)
        while size // 8 >= max(count, 1024):
            size //= 8
        old, self._store = self._store, [field.new_empty(size, *field.shape[:-1]) for field in nodes]
        for store, earlier in zip(self._store, old, strict=False):
            store[: len(earlier)] = earlier

    def push(self, nodes: Nodes, keep: Tensor) -> None:
        """Add the members `keep` of a batch. Earlier entries keep their numbers."""
        reused = min(len(keep), len(self._free))
        fresh = torch.arange(self._used, self._used + len(keep) - reused, device=keep.device)
        slots = torch.cat([self._free[:reused], fresh])
        self._free, self._used = self._free[reused:], self._used + len(fresh)
        self._reserve(nodes, self._used)
        for store, field in zip(self._store, nodes, strict=True):
            rows = field.reshape(-1, field.shape[-1]).T.index_select(0, keep)
            store.view(len(store), -1).index_copy_(0, slots, rows)
        self.goal = torch.cat([self.goal, nodes.goal[keep]])
        self.bound = torch.cat([self.bound, nodes.bound[keep]])
        self.slot = torch.cat([self.slot, slots])

    def read(self, entries: Tensor) -> Nodes:
        slots = self.slot[entries]
        rows = (store.view(len(store), -1).index_select(0, slots).T.contiguous() for store in self._store)
        return Nodes(*(row.view(*store.shape[1:], -1) for row, store in zip(rows, self._store, strict=True)))

    def remove(self, entries: Tensor) -> None:
        slots = self.slot[entries]
        self._free = torch.cat([slots[slots >= 0], self._free])
        stay = torch.ones_like(self.slot, dtype=torch.bool).index_fill_(0, entries, False).nonzero()[:, 0]
        self.goal, self.bound, self.slot = (
            x.index_select(0, stay) for x in (self.goal, self.bound, self.slot)
        )
