"""Running a kernel as torch operations on the whole batch. Values are (batch,) or (rows, batch)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Column:
    values: Tensor  # (rows, batch)

    def __getitem__(self, index: Any) -> Tensor:
        return self.values[index].clone()

    def __setitem__(self, index: Any, value: Any) -> None:
        self.values[index] = value.to(self.values.dtype) if isinstance(value, Tensor) else value

    def _own(self, row: Tensor) -> tuple[Tensor, Tensor]:
        return row.long(), torch.arange(self.values.shape[1], device=row.device)

    def at(self, row: Tensor) -> Tensor:
        return self[self._own(row)]

    def put(self, row: Tensor, value: Any) -> None:
        self[self._own(row)] = value

    def shifted(self, start: int) -> "Column":
        return Column(self.values[start:])


@dataclass(frozen=True, eq=False)
class Records:
    tensor: Tensor  # (count, rows)
    index: Tensor  # (batch,)

    def _place(self, rows: Any) -> tuple[Tensor, Any]:
        if isinstance(rows, slice):
            rows = torch.arange(rows.start, rows.stop, device=self.index.device)
        return self.index, rows[:, None] if isinstance(rows, Tensor) else rows

    def __getitem__(self, rows: Any) -> Tensor:
        return self.tensor[self._place(rows)]

    def __setitem__(self, rows: Any, value: Any) -> None:
        self.tensor[self._place(rows)] = value.to(self.tensor.dtype) if isinstance(value, Tensor) else value

    def at(self, row: Tensor) -> Tensor:
        return self.tensor[self.index, row.long()]

    def shifted(self, start: int) -> "Records":
        return Records(self.tensor[:, start:], self.index)


@dataclass(eq=False)
class Cell:
    zero: Tensor
    value: Tensor

    def get(self) -> Tensor:
        return self.value

    def set(self, value: Any) -> None:
        self.value = (self.zero + value).to(self.zero.dtype)

    def total(self, value: Tensor) -> Tensor:
        return value.sum(0) if value.ndim == 2 else value

    def highest(self, value: Tensor) -> Tensor:
        return value.masked_fill(value.isnan(), -torch.inf).amax(0) if value.ndim == 2 else value


@dataclass(frozen=True)
class Eager:
    """The backend of `language`, which describes each method."""

    batch: int
    device: torch.device

    def rows(self, start: int, stop: int) -> Iterator[slice]:
        return iter([slice(int(start), int(stop))] * int(start < stop))

    def listed(self, indices: Tensor, start: int, stop: int) -> Iterator[Tensor]:
        return (indices[span] for span in self.rows(start, stop))

    def sequence(self, start: int, stop: int) -> Iterator[int]:
        return iter(range(start, stop))

    def only_if(self, condition: bool) -> Iterator[None]:
        return iter([None] * int(condition))

    def if_any(self, mask: Tensor) -> Iterator[None]:
        yield  # finding out would make the host wait for the device

    def number(self, index: slice | Tensor | int) -> Tensor:
        if not isinstance(index, slice | Tensor):
            return self.constant(index, torch.float64)
        if isinstance(index, slice):
            index = torch.arange(index.start, index.stop, device=self.device)
        return index.double()[:, None]

    def constant(self, value: float, dtype: torch.dtype) -> Tensor:
        return torch.full((self.batch,), value, dtype=dtype, device=self.device)

    def largest(self, count: Tensor) -> int:
        return int(count.max())

    def switch(self, index: int, functions: Sequence[Callable[..., Any]], values: Sequence[Tensor]) -> Any:
        return functions[index](*values)

    def cell(self, dtype: torch.dtype) -> Cell:
        return Cell(*[self.constant(0, dtype)] * 2)

    def column(self, count: int, dtype: torch.dtype) -> Column:
        return Column(torch.full((count, self.batch), torch.nan, dtype=dtype, device=self.device))

    def records(self, tensor: Tensor, index: Tensor) -> list[Records]:
        return [
            Records(field, index.long()) for field in (tensor.unbind(1) if tensor.ndim == 3 else [tensor])
        ]

    def matrix(self, flat: Tensor, start: int, height: int, width: int) -> Tensor:
        return flat[start : start + height * width].view(height, width)

    def multiply(self, weight: Tensor, sources: list[Column], targets: list[Column], absolute: bool) -> None:
        (height, width), weight = weight.shape, weight.abs() if absolute else weight
        for source, target in zip(sources, targets, strict=True):
            torch.mm(weight, source.values[:width], out=target.values[:height])
