"""What a kernel may use besides arithmetic: loops, tables, running totals and matrix products."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .arithmetic import where

Index = Any
"""What a loop over rows gives: one row in compiled code, and all of them at once in torch."""

BACKEND: ContextVar[Any] = ContextVar("backend")
T = TypeVar("T")


def rows(span: slice) -> Iterator[Index]:
    """A loop whose turns are independent: each touches only its own row of a table that the loop writes."""
    return BACKEND.get().rows(span.start, span.stop)


def listed(indices: Tensor, span: slice) -> Iterator[Index]:
    """The same over the distinct rows indices[span]."""
    return BACKEND.get().listed(indices, span.start, span.stop)


def sequence(start: int, stop: int) -> Iterator[int]:
    """A loop whose turns run in order. Only tables and Variables carry values from one to the next."""
    return BACKEND.get().sequence(start, stop)


def only_if(condition: Any) -> Iterator[None]:
    """A loop that runs once if a condition on the kernel's Python numbers holds."""
    return BACKEND.get().only_if(condition)


def if_any(mask: Tensor) -> Iterator[None]:
    """A loop that runs once, but may be skipped if mask holds in no lane. That must not change the result."""
    return BACKEND.get().if_any(mask)


def number(index: Index) -> Tensor:
    """The row's number, as float64."""
    return BACKEND.get().number(index)


def constant(value: float, dtype: torch.dtype = torch.float64) -> Tensor:
    return BACKEND.get().constant(value, dtype)


def largest(count: Tensor) -> int:
    """The largest whole number in any lane."""
    return BACKEND.get().largest(count)


def switch(index: int, functions: Sequence[Callable[..., tuple[Tensor, ...]]], *values: Tensor) -> Any:
    """functions[index](*values). They are compiled once for all places that pass the same sequence."""
    return BACKEND.get().switch(index, functions, values)


class Variable:
    """One number for each lane, and for each row if it is made inside a loop over rows.

    A loop over rows can gather a value of each row in it, but not read it.
    """

    def __init__(self, start: Tensor | float = 0.0, dtype: torch.dtype = torch.float64) -> None:
        self._cell = BACKEND.get().cell(dtype)
        self.set(start)

    @property
    def value(self) -> Tensor:
        return self._cell.get()

    def set(self, value: Tensor | float) -> None:
        self._cell.set(value)

    def add(self, value: Tensor) -> None:
        self.set(self.value + self._cell.total(value))

    def raise_to(self, value: Tensor) -> None:
        """Ignores NaN."""
        highest = self._cell.highest(value)
        self.set(highest.where(highest > self.value, self.value))


class Table(Generic[T]):
    """A number, or a named tuple of them, for each row and lane. A field of the tuple is a table too."""

    def __init__(self, kind: Any, parts: Sequence[Any]) -> None:
        self._kind, self._parts = kind, parts

    @classmethod
    def of(cls, kind: Any, column: Callable[[], Any]) -> "Table[T]":
        if kind is Tensor:
            return cls(kind, [column()])
        return cls(kind, [cls.of(part, column) for part in kind.__annotations__.values()])

    def _build(self, values: list[Any]) -> T:
        return values[0] if self._kind is Tensor else self._kind(*values)

    def _spread(self, value: Any) -> Iterator[tuple[Any, Any]]:
        values = value if isinstance(value, tuple) else [value] * len(self._parts)
        return zip(self._parts, values, strict=True)

    def __getitem__(self, index: Index) -> T:
        return self._build([part[index] for part in self._parts])

    def __setitem__(self, index: Index, value: T | Tensor | float) -> None:
        """A single number goes to every field."""
        for part, item in self._spread(value):
            part[index] = item

    def at(self, row: Tensor) -> T:
        """The value in each lane's own row."""
        return self._build([part.at(row) for part in self._parts])

    def put(self, row: Tensor, value: T | Tensor | float) -> None:
        for part, item in self._spread(value):
            part.put(row, item)

    def shifted(self, start: int) -> "Table[T]":
        """The rows from `start` on, numbered from 0."""
        return Table(self._kind, [part.shifted(start) for part in self._parts])

    def __getattr__(self, field: str) -> "Table[Any]":
        return self._parts[self._kind._fields.index(field)]

    def columns(self) -> list[Any]:
        return list(self._parts) if self._kind is Tensor else [c for p in self._parts for c in p.columns()]


def take_largest(values: Table[Tensor], span: slice) -> tuple[Tensor, Tensor]:
    """Each lane's row with the largest value, and that value, which is then struck from the table."""
    highest, row = Variable(-math.inf), Variable(constant(0.0) + span.start)
    for i in rows(span):
        highest.raise_to(values[i].double())
    for i in rows(span):
        row.raise_to(where(values[i] == highest.value, number(i), -1.0))
    values.put(row.value, -math.inf)
    return row.value, highest.value


def table(kind: type[T], count: int, dtype: torch.dtype = torch.float64) -> Table[T]:
    """Working memory with undefined content. `count` must follow from the kernel's arguments alone."""
    return Table.of(kind, lambda: BACKEND.get().column(count, dtype))


def record(kind: type[T], tensor: Tensor, index: Tensor) -> Table[T]:
    """tensor[index] as a table, where tensor has the shape (count, rows), or (count, fields, rows)."""
    columns = iter(BACKEND.get().records(tensor, index))
    return Table.of(kind, lambda: next(columns))


def matrix(flat: Tensor, start: int, height: int, width: int) -> Tensor:
    """Some of a vector's entries as a matrix, for `multiply` and `record`. `.T` transposes it."""
    return BACKEND.get().matrix(flat, start, height, width)


def multiply(weight: Tensor, source: Table[Any], target: Table[Any], *, absolute: bool = False) -> None:
    """Set each field of target to weight, or |weight|, times that of source, in any order of summation."""
    BACKEND.get().multiply(weight, source.columns(), target.columns(), absolute)
