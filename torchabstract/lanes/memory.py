"""Tensors and tables as a traced kernel sees them: addresses."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from .symbols import CODE, TYPES, Symbol, literal


def whole(value: Any) -> Symbol:
    """A position, for all lanes or for each."""
    return literal(value, torch.int64, not isinstance(value, Symbol) or value.uniform)


@dataclass(frozen=True, eq=False)
class Memory:
    """Numbers of one type from an address on."""

    address: str
    dtype: torch.dtype

    def _pointer(self, offset: Symbol) -> tuple[str, str]:
        code = CODE.get()
        pointer = code.emit(f"getelementptr {TYPES[self.dtype]}, ptr {self.address}, {offset.typed}")
        return "ptr" if offset.uniform else f"<{code.lanes} x ptr>", pointer

    def after(self, offset: Any) -> "Memory":
        return Memory(self._pointer(whole(offset))[1], self.dtype)

    def _masked(self, name: str) -> tuple[str, tuple[str, str], tuple[str, str]]:
        code, everyone = CODE.get(), literal(True, torch.bool, uniform=False)
        return (
            f"masked.{name}.{code.suffix(self.dtype)}.v{code.lanes}p0",
            ("i32", "4"),
            (everyone.type, everyone.name),
        )

    def read(self, offset: Any) -> Symbol:
        """The number at an offset, or at each lane's own."""
        code, offset = CODE.get(), whole(offset)
        pointer, kind = self._pointer(offset), code.type(self.dtype, offset.uniform)
        if offset.uniform:
            return Symbol(code.emit(f"load {kind}, ptr {pointer[1]}"), self.dtype, uniform=True)
        name, *options = self._masked("gather")
        return Symbol(code.emit(code.intrinsic(kind, name, pointer, *options, (kind, "poison"))), self.dtype)

    def write(self, offset: Symbol, value: Any) -> None:
        """Each lane's number to its own offset."""
        code, value = CODE.get(), literal(value, self.dtype, uniform=False)
        name, *options = self._masked("scatter")
        code.body.append(
            code.intrinsic("void", name, (value.type, value.name), self._pointer(offset), *options)
        )

    def get(self) -> Symbol:
        """The lanes' numbers, which lie side by side."""
        code = CODE.get()
        return Symbol(code.emit(f"load {code.type(self.dtype)}, ptr {self.address}, align 32"), self.dtype)

    def set(self, value: Any) -> None:
        value = literal(value, self.dtype, uniform=False)
        CODE.get().body.append(f"store {value.typed}, ptr {self.address}, align 32")

    def total(self, value: Symbol) -> Symbol:
        return value  # a compiled loop holds one row at a time

    highest = total


def lane_numbers() -> Symbol:
    return Symbol(f"<{', '.join(f'i64 {lane}' for lane in range(CODE.get().lanes))}>", torch.int64)


@dataclass(frozen=True, eq=False)
class Column:
    """One field of a table in the working memory, row after row."""

    memory: Memory

    def shifted(self, start: Any) -> "Column":
        return Column(self.memory.after(start * CODE.get().lanes))

    def __getitem__(self, row: Any) -> Symbol:
        return self.shifted(row).memory.get()

    def __setitem__(self, row: Any, value: Any) -> None:
        self.shifted(row).memory.set(value)

    def at(self, row: Symbol) -> Symbol:
        return self.memory.read(row.long() * CODE.get().lanes + lane_numbers())

    def put(self, row: Symbol, value: Any) -> None:
        self.memory.write(row.long() * CODE.get().lanes + lane_numbers(), value)


@dataclass(frozen=True, eq=False)
class Array:
    """An argument that is a tensor or, if `on_host`, a NumPy array, whose entries act like Python numbers."""

    memory: Memory
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    on_host: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return self.memory.dtype

    @property
    def T(self) -> "Array":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def __getitem__(self, index: Any) -> Symbol:
        value = self.memory.read(whole(index) * self.strides[0])
        return value if self.on_host else value.spread()

    def __setitem__(self, index: Symbol, value: Any) -> None:
        self.memory.write(index * self.strides[0], value)


@dataclass(frozen=True, eq=False)
class Records:
    """For each lane, one line of a tensor."""

    memory: Memory
    starts: Symbol
    stride: Any

    def shifted(self, start: Any) -> "Records":
        return replace(self, memory=self.memory.after(start * self.stride))

    def __getitem__(self, row: Any) -> Symbol:
        return self.shifted(row).memory.read(self.starts)

    def __setitem__(self, row: Any, value: Any) -> None:
        self.shifted(row).memory.write(self.starts, value)

    def at(self, row: Symbol) -> Symbol:
        return self.memory.read(self.starts + row.long() * self.stride)
