"""Numbers that write LLVM instructions in place of computing. They imitate a part of Tensor."""

import functools
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch

from . import elementary

TYPES = {torch.bool: "i1", torch.int64: "i64", torch.float32: "float", torch.float64: "double"}
_SUFFIXES = {torch.bool: "i1", torch.int64: "i64", torch.float32: "f32", torch.float64: "f64"}


@dataclass
class Code:
    """The text of a module. `entry` runs once a call, before `body`."""

    lanes: int
    entry: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    definitions: dict[Any, str] = field(default_factory=dict)
    names: Iterator[int] = field(default_factory=count)

    def name(self) -> str:
        return f"v{next(self.names)}"

    def emit(self, instruction: str, *, fixed: bool = False) -> str:
        name = f"%{self.name()}"
        (self.entry if fixed else self.body).append(f"{name} = {instruction}")
        return name

    def type(self, dtype: torch.dtype, uniform: bool = False) -> str:
        return TYPES[dtype] if uniform else f"<{self.lanes} x {TYPES[dtype]}>"

    def suffix(self, dtype: torch.dtype, uniform: bool = False) -> str:
        return _SUFFIXES[dtype] if uniform else f"v{self.lanes}{_SUFFIXES[dtype]}"

    def intrinsic(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        """The text of a call, for arguments given as (type, value)."""
        self.definitions[name] = f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in arguments)})"
        return f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"

    @contextmanager
    def function(self, key: Any, header: str) -> Iterator[None]:
        """Send what is emitted into a function of its own."""
        outer, (self.entry, self.body) = (self.entry, self.body), ([], [])
        yield
        attributes = 'noinline nounwind "no-builtins" "min-legal-vector-width"="512"'
        self.definitions[key] = "\n".join([f"define {header} {attributes} {{", *self.entry, *self.body, "}"])
        self.entry, self.body = outer


CODE: ContextVar[Code] = ContextVar("code")


def _arithmetic(real: str, whole: str, *, swapped: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def operation(self: "Symbol", other: Any) -> "Symbol":
        a, b = alike(other, self) if swapped else alike(self, other)
        name = real if a.dtype.is_floating_point else whole
        fixed = a.fixed and b.fixed
        result = CODE.get().emit(f"{name} {a.typed}, {b.name}", fixed=fixed)
        return Symbol(result, torch.bool if "cmp" in name else a.dtype, a.uniform, fixed)

    return operation


def _function(name: str) -> Callable[["Symbol"], "Symbol"]:
    def operation(self: "Symbol") -> "Symbol":
        code = CODE.get()
        full = f"{name}.{code.suffix(self.dtype, self.uniform)}"
        result = code.emit(code.intrinsic(self.type, full, (self.type, self.name)))
        return Symbol(result, self.dtype, self.uniform)

    return operation


@dataclass(frozen=True, eq=False)
class Symbol:
    """One number for each lane or, if `uniform`, one for all, which then acts like a Python number.

    A `fixed` one depends on the kernel's arguments alone. A product and a sum may fuse into one operation,
    which rounds once instead of twice; nothing is reordered.
    """

    name: str
    dtype: torch.dtype
    uniform: bool = False
    fixed: bool = False

    __add__ = __radd__ = _arithmetic("fadd contract", "add")
    __mul__ = __rmul__ = _arithmetic("fmul contract", "mul")
    __sub__, __rsub__ = _arithmetic("fsub contract", "sub"), _arithmetic("fsub contract", "sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    __lt__, __le__ = _arithmetic("fcmp olt", "icmp slt"), _arithmetic("fcmp ole", "icmp sle")
    __gt__, __ge__ = _arithmetic("fcmp ogt", "icmp sgt"), _arithmetic("fcmp oge", "icmp sge")
    __eq__, __ne__ = _arithmetic("fcmp oeq", "icmp eq"), _arithmetic("fcmp une", "icmp ne")  # type: ignore[assignment]
    __and__ = __rand__ = _arithmetic("", "and")
    __or__ = __ror__ = _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    abs, sqrt = _function("fabs"), _function("sqrt")
    floor, ceil, round = _function("floor"), _function("ceil"), _function("nearbyint")

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch with `if` on its numbers; use where, only_if or if_any")

    def __neg__(self) -> "Symbol":
        return self * -1

    def __invert__(self) -> "Symbol":
        return self ^ True

    def exp(self) -> "Symbol":
        return elementary.exp(self)

    def log(self) -> "Symbol":
        return elementary.log(self.double()).to(self.dtype)

    def erfc(self) -> "Symbol":
        return elementary.erfc(self)

    def where(self, condition: "Symbol", otherwise: Any) -> "Symbol":
        return select(condition, self, otherwise)

    def double(self) -> "Symbol":
        return self.to(torch.float64)

    def long(self) -> "Symbol":
        return self.to(torch.int64)

    def to(self, dtype: torch.dtype) -> "Symbol":
        if dtype == self.dtype:
            return self
        if self.dtype == torch.bool:
            return select(self, literal(1, dtype, self.uniform), literal(0, dtype, self.uniform))
        if self.dtype.is_floating_point and dtype.is_floating_point:
            return self._cast("fpext" if dtype == torch.float64 else "fptrunc", dtype)
        return self._cast("sitofp" if dtype.is_floating_point else "fptosi", dtype)

    def _cast(self, how: str, dtype: torch.dtype) -> "Symbol":
        code = CODE.get()
        return Symbol(
            code.emit(f"{how} {self.typed} to {code.type(dtype, self.uniform)}"), dtype, self.uniform
        )

    def view(self, dtype: torch.dtype) -> "Symbol":
        """The same 64 bits as another type."""
        return self._cast("bitcast", dtype)

    def spread(self) -> "Symbol":
        """The same number in every lane."""
        if not self.uniform:
            return self
        code = CODE.get()
        vector = code.type(self.dtype)
        first = code.emit(f"insertelement {vector} poison, {self.typed}, i64 0")
        mask = f"<{code.lanes} x i32> zeroinitializer"
        return Symbol(code.emit(f"shufflevector {vector} {first}, {vector} poison, {mask}"), self.dtype)

    @property
    def type(self) -> str:
        return CODE.get().type(self.dtype, self.uniform)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.name}"


def literal(value: Any, dtype: torch.dtype, uniform: bool) -> Symbol:
    """A Python number, or a symbol, with this type."""
    if isinstance(value, Symbol):
        return value.to(dtype) if uniform else value.to(dtype).spread()
    if dtype.is_floating_point:
        text = "0x" + struct.pack(">d", torch.tensor(value, dtype=dtype, device="cpu").item()).hex()
    else:
        text = str(int(value))
    if not uniform:
        text = f"<{', '.join([f'{TYPES[dtype]} {text}'] * CODE.get().lanes)}>"
    return Symbol(text, dtype, uniform, fixed=uniform)


def _dtype(value: Any) -> torch.dtype:
    if isinstance(value, Symbol):
        return value.dtype
    return {bool: torch.bool, int: torch.int64}.get(type(value), torch.float64)


def alike(*values: Any, uniform: bool = True) -> list[Symbol]:
    """The values with one type. As in torch, a uniform number does not widen a vector's precision."""
    vectors = [value for value in values if isinstance(value, Symbol) and not value.uniform]
    real = [vector for vector in vectors if vector.dtype.is_floating_point]
    dtype = functools.reduce(torch.promote_types, map(_dtype, real or values))
    return [literal(value, dtype, uniform and not vectors) for value in values]


def select(condition: Symbol, chosen: Any, otherwise: Any) -> Any:
    a, b = alike(chosen, otherwise, uniform=condition.uniform)
    return Symbol(CODE.get().emit(f"select {condition.typed}, {a.typed}, {b.typed}"), a.dtype, a.uniform)
