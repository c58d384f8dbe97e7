"""Running a kernel on symbols, which writes its LLVM code."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import torch

from .memory import Array, Column, Memory, Records, whole
from .symbols import CODE, Code, Symbol, literal, select

CACHE_LINE = 64


class Tracer:
    """The backend of `language`, which describes each method. `used` counts the bytes of working memory."""

    def __init__(self, code: Code) -> None:
        self.code, self.used = code, whole(0)

    def _label(self, name: str) -> None:
        self.code.body += [f"br label %{name}", f"{name}:"]

    def only_if(self, condition: Any) -> Iterator[None]:
        taken, after = self.code.name(), self.code.name()
        condition = literal(condition, torch.bool, uniform=True)
        self.code.body += [f"br {condition.typed}, label %{taken}, label %{after}", f"{taken}:"]
        yield
        self._label(after)

    def repeat(self) -> Callable[[], None]:
        """Mark this place, and return what jumps back to it."""
        self._label(start := self.code.name())
        return lambda: self.code.body.extend([f"br label %{start}", f"{self.code.name()}:"])

    def sequence(self, start: Any, stop: Any, step: int = 1, *, plain: bool = False) -> Iterator[Symbol]:
        """Unless `plain`, an empty instruction hides the counter from LLVM's strength reduction.

        With dozens of tables in nested loops, that pass takes nine tenths of the compile time and gains
        nothing.
        """
        counter = self.code.emit("alloca i64", fixed=True)
        self.code.body.append(f"store {whole(start).typed}, ptr {counter}")
        again, index = self.repeat(), Memory(counter, torch.int64).read(0)
        for _ in self.only_if(index < stop):
            yield index
            following = (index + step).typed
            if not plain:
                following = "i64 " + self.code.emit(
                    f'call i64 asm "", "=r,0"({following}) nounwind memory(none)'
                )
            self.code.body.append(f"store {following}, ptr {counter}")
            again()

    rows = sequence

    def listed(self, indices: Array, start: Any, stop: Any) -> Iterator[Symbol]:
        return (indices.memory.read(place * indices.strides[0]) for place in self.sequence(start, stop))

    def _across_lanes(self, how: str, value: Symbol) -> Symbol:
        code = self.code
        name, result = f"vector.reduce.{how}.{code.suffix(value.dtype)}", code.type(value.dtype, uniform=True)
        return Symbol(code.emit(code.intrinsic(result, name, (value.type, value.name))), value.dtype, True)

    def if_any(self, mask: Symbol) -> Iterator[None]:
        return self.only_if(self._across_lanes("or", mask))

    def largest(self, value: Symbol) -> Symbol:
        return self._across_lanes("smax", value.long())

    def constant(self, value: Any, dtype: torch.dtype = torch.float64) -> Symbol:
        return literal(value, dtype, uniform=False)

    number = constant

    def cell(self, dtype: torch.dtype) -> Memory:
        return Memory(self.code.emit(f"alloca {self.code.type(dtype)}, align 64", fixed=True), dtype)

    def column(self, length: Any, dtype: torch.dtype) -> Column:
        assert whole(length).fixed, "the length of a table must follow from the kernel's arguments"
        address = self.code.emit(f"getelementptr i8, ptr %memory, {self.used.typed}", fixed=True)
        # An odd number of cache lines keeps the tables' rows out of each other's way in the cache.
        size = whole(length) * (self.code.lanes * dtype.itemsize)
        self.used += (size + CACHE_LINE - 1) & -CACHE_LINE | CACHE_LINE
        return Column(Memory(address, dtype))

    def records(self, array: Array, index: Symbol) -> Iterator[Records]:
        starts = index.long() * array.strides[0]
        return (Records(array.memory.after(k * array.strides[1]), starts, array.strides[-1]) for k in count())

    def matrix(self, flat: Array, start: Any, height: Any, width: Any) -> Array:
        return Array(flat.memory.after(start), (height, width), (width, 1))

    def _call(self, key: Any, body: Callable[..., None], *arguments: Symbol | Memory) -> None:
        """Call body as a function of its own, which is written once for each key."""

        def text(items: Sequence[Symbol | Memory]) -> str:
            return ", ".join(x.typed if isinstance(x, Symbol) else f"ptr {x.address}" for x in items)

        code, name = self.code, f"f{abs(hash(key))}"
        if key not in code.definitions:
            own = [
                Symbol(f"%a{k}", x.dtype, x.uniform) if isinstance(x, Symbol) else Memory(f"%a{k}", x.dtype)
                for k, x in enumerate(arguments)
            ]
            with code.function(key, f"internal fastcc void @{name}({text(own)})"):
                body(*own)
                code.body.append("ret void")
        code.body.append(f"call fastcc void @{name}({text(arguments)})")

    def switch(self, index: Any, functions: Sequence[Callable[..., Any]], values: Sequence[Symbol]) -> Any:
        dtype = values[0].dtype
        scrap = CODE.set(Code(self.code.lanes))  # only to count the results
        cells = len(functions[0](*values))
        CODE.reset(scrap)
        results = [self.cell(dtype) for _ in range(cells)]

        def body(chosen: Symbol, *rest: Any) -> None:
            for position, function in enumerate(functions):
                for _ in self.only_if(chosen == position):
                    for cell, value in zip(rest[:cells], function(*rest[cells:]), strict=True):
                        cell.set(value)
                    self.code.body += ["ret void", f"{self.code.name()}:"]

        self._call((id(functions), dtype), body, whole(index), *results, *(v.to(dtype) for v in values))
        return tuple(cell.get() for cell in results)

    def multiply(self, weight: Array, sources: list[Column], targets: list[Column], absolute: bool) -> None:
        layout = map(whole, (*weight.shape, *weight.strides))
        shared: list[Any] = [weight.memory, *layout]
        for first in range(0, len(sources), 2):
            columns = [column.memory for column in (*sources[first : first + 2], *targets[first : first + 2])]
            assert all(column.dtype == weight.dtype for column in columns)
            key = ("multiply", weight.dtype, len(columns), absolute)
            self._call(key, lambda *arguments: self._product(absolute, *arguments), *shared, *columns)

    def _product(self, absolute: bool, weight: Memory, *rest: Any) -> None:
        """A few rows at a time, so that their sums stay in registers. Rows past the end repeat the last."""
        (height, width, down, across), columns = rest[:4], [Column(memory) for memory in rest[4:]]
        sources, targets = columns[: len(columns) // 2], columns[len(columns) // 2 :]
        registers = self.code.lanes if self.code.lanes > 8 else 12
        together = min(8, registers * 4 // (len(sources) * weight.dtype.itemsize))
        for top in self.sequence(0, height, together):
            rows = [select(top + k < height, top + k, height - 1) for k in range(together)]
            sums = [[self.cell(weight.dtype) for _ in sources] for _ in rows]
            for cell in sum(sums, []):
                cell.set(0.0)
            for column in self.sequence(0, width, plain=True):
                values, entries = [source[column] for source in sources], weight.after(column * across)
                for row, cells in zip(rows, sums, strict=True):
                    entry = entries.read(row * down).spread()
                    for cell, value in zip(cells, values, strict=True):
                        cell.set(cell.get() + (entry.abs() if absolute else entry) * value)
            for row, cells in zip(rows, sums, strict=True):
                for target, cell in zip(targets, cells, strict=True):
                    target[row] = cell.get()
