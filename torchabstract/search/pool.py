"""The open subproblems, in a capped amount of memory."""

from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from ..activations import Interval
from .bounding import Findings, Store
from .guess.branch import CANDIDATES, Split

ROOT = 0
"""The slot of the box that holds every question's pairs."""


def _untouched(like: Tensor, count: int) -> Tensor:
    """NumPy asks the system for huge pages, which take far less time to touch first."""
    if like.device.type != "cpu":
        return like.new_empty(count, *like.shape[1:])
    return torch.from_numpy(np.empty((count, *like.shape[1:]), like.numpy().dtype))


class Pool:
    """Entry i has goal[i] and bound[i]; the rest of it is in slot[i] of the store.

    It answers only for values above floor[i], if that is finite: another entry covers the rest.

    A goal that has not been looked at yet has the slot ROOT and takes no room.
    """

    def __init__(self, root: Tensor, inputs: int, cuts: int, dtype: torch.dtype, memory: int) -> None:
        low, high = (
            Interval(root[::2], root[1::2])
            .outward(2 * torch.finfo(dtype).eps)
            .widened(torch.finfo(dtype).tiny)
        )
        state = torch.zeros_like(root[:2], dtype=dtype)
        state[:, :inputs] = (low[:2, :inputs] + high[:2, :inputs]) / 2
        self.store = Store(
            torch.stack([low, high], 1).view(1, *root.shape).to(dtype),
            state[None],
            state.new_zeros(1, 2, cuts),
            root.new_zeros(1, len(Split._fields), CANDIDATES),
            root.new_full((1, len(Findings._fields), 1), torch.inf),
            torch.nn.functional.pad(state.new_zeros(1, 2, inputs), (0, 1), value=torch.inf),
        )
        first = Findings(*self.store.findings[ROOT])
        first.tilt[0] = first.unsolved[0] = 0
        self.capacity = memory // sum(part.nbytes for part in self._parts())
        self.restart(root[0, :0])

    def _parts(self) -> list[Tensor]:
        return [getattr(self.store, field.name) for field in fields(self.store)]

    def restart(self, bounds: Tensor) -> None:
        """Leave one entry for each goal."""
        goal = torch.arange(len(bounds), device=bounds.device)
        slot, floor = torch.full_like(goal, ROOT), torch.full_like(bounds, -torch.inf)
        self.goal, self.bound, self.slot, self.floor = goal, bounds, slot, floor
        self._free, self._used = self.goal[:0], 1

    def __len__(self) -> int:
        return len(self.goal)

    @property
    def room(self) -> int:
        return self.capacity - self._used + len(self._free)

    def findings(self, entries: Tensor) -> Findings:
        return Findings(*self.store.findings[self.slot[entries], :, 0].T)

    def _reserve(self, count: int) -> None:
        """A small search stays small. A large one takes its whole cap at once, so that little is copied."""
        if count <= len(self.store.box):
            return
        size = max(self.capacity // 64 if count <= self.capacity // 64 else self.capacity, count)
        try:
            larger = [_untouched(part, size) for part in self._parts()]
        except torch.OutOfMemoryError:
            self.capacity = max(size // 2, len(self.store.box))
            raise
        for new, old in zip(larger, self._parts(), strict=True):
            new[: self._used] = old[: self._used]
        self.store = Store(*larger)

    def take_slots(self, count: int) -> Tensor:
        slots, missing = self._free[:count], count - len(self._free)
        if missing > 0:
            self._reserve(self._used + missing)
            slots = torch.cat([slots, torch.arange(self._used, self._used + missing, device=slots.device)])
            self._used += missing
        self._free = self._free[count:]
        return slots

    def release(self, slots: Tensor) -> None:
        self._free = torch.cat([slots, self._free])

    def add(self, goal: Tensor, bound: Tensor, slot: Tensor, floor: Tensor) -> None:
        """Earlier entries keep their numbers."""
        self.goal, self.bound, self.slot, self.floor = map(
            torch.cat, ((self.goal, goal), (self.bound, bound), (self.slot, slot), (self.floor, floor))
        )

    def remove(self, entries: Tensor) -> None:
        """The slots are freed last: if the device runs out of memory, no entry is left on a free one."""
        slots = self.slot[entries]
        stay = torch.ones_like(self.slot, dtype=torch.bool).index_fill_(0, entries, False).nonzero()[:, 0]
        self.goal, self.bound, self.slot, self.floor = (
            x.index_select(0, stay) for x in (self.goal, self.bound, self.slot, self.floor)
        )
        self.release(slots[slots != ROOT])
