"""Calling a kernel: choosing the backend and passing the arguments."""

import array
import dataclasses
import functools
import hashlib
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, Concatenate, Generic, ParamSpec

import numpy as np
import torch
from torch import Tensor

from . import machine
from .arithmetic import minimum
from .eager import Eager
from .language import BACKEND
from .memory import Array, Memory, lane_numbers
from .symbols import CODE, Code, Symbol
from .tracing import Tracer
from .workers import INTERPRETED, SIGNATURE, Workers

P = ParamSpec("P")
_COMPILING = threading.RLock()


class Pack:
    """Base of a frozen dataclass that kernels take. It holds tensors, numbers, NumPy integers and packs."""

    @functools.cached_property
    def _passed(self) -> tuple[list[int], str]:
        return _words([getattr(self, field.name) for field in dataclasses.fields(self)])  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_passed"}  # it holds addresses


def _words(values: Any) -> tuple[list[int], str]:
    """The arguments as 64-bit words, and their types as text."""
    words: list[int] = []
    types = ""
    for value in values:
        if isinstance(value, Pack):
            own, kind = value._passed
        elif isinstance(value, Tensor):
            own, kind = [value.data_ptr(), *value.stride()], f"{value.dtype}[{value.ndim}]"
        elif isinstance(value, np.ndarray):
            own, kind = [value.ctypes.data, value.strides[0] // 8], f"{value.dtype}[]"
        elif isinstance(value, float):
            own, kind = [*struct.unpack("q", struct.pack("d", value))], "real"
        else:
            own, kind = [value], "whole"
        words += own
        types += kind
    return words, types


def _symbolic(value: Any, word: Callable[[str], str]) -> Any:
    """What stands for an argument while the kernel is traced. It reads the words that `_words` writes."""
    if isinstance(value, Pack):
        fields = dataclasses.fields(value)  # type: ignore[arg-type]
        return type(value)(*(_symbolic(getattr(value, field.name), word) for field in fields))
    if isinstance(value, Tensor | np.ndarray):
        memory = Memory(word("ptr"), value.dtype if isinstance(value, Tensor) else torch.int64)
        strides = tuple(_symbolic(0, word) for _ in value.shape)
        return Array(memory, (), strides, on_host=isinstance(value, np.ndarray))
    name, dtype = ("double", torch.float64) if isinstance(value, float) else ("i64", torch.int64)
    return Symbol(word(name), dtype, uniform=True, fixed=True)


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def interpreted() -> Any:
    """A context in which the CPU runs kernels as a GPU does."""
    return _setting(INTERPRETED, True)


def _trace(function: Callable[..., None], arguments: tuple[Any, ...]) -> str:
    """`run(words, memory, size)` takes blocks of lanes until none is left, and returns the memory it needs.

    The first two words are the next member that no thread has taken, and the number of members.
    """
    code, places = Code(machine.lanes()), count(1)
    tracer = Tracer(code)

    def word(kind: str) -> str:
        place = code.emit(f"getelementptr i64, ptr %words, i64 {next(places)}", fixed=True)
        return code.emit(f"load {kind}, ptr {place}", fixed=True)

    header = "i64 @run(ptr %words, ptr noalias %memory, i64 %size)"
    with _setting(CODE, code), _setting(BACKEND, tracer), code.function("run", header):
        batch, *symbols = (_symbolic(value, word) for value in (0, *arguments))
        for _ in tracer.only_if(Symbol("%fits", torch.bool, uniform=True)):
            again = tracer.repeat()
            first = Symbol(
                code.emit(f"atomicrmw add ptr %words, i64 {code.lanes} monotonic"), torch.int64, True
            )
            for _ in tracer.only_if(first < batch):
                member: Any = first + lane_numbers()
                function(minimum(member, batch - 1), *symbols)  # spare lanes repeat the last member
                again()
        code.entry.append(f"%fits = icmp sle {tracer.used.typed}, %size")
        code.body.append(f"ret {tracer.used.typed}")
    return "\n".join(code.definitions.values())


class kernel(Generic[P]):
    """Makes `f(member, ...)` callable as `f(workers, batch, ...)`, which runs it for each member."""

    def __init__(self, function: Callable[Concatenate[Tensor, P], None]) -> None:
        self.function, self.__doc__ = function, function.__doc__
        self.loaded: dict[str, tuple[Any, object]] = {}

    def _machine_code(self, types: str, arguments: tuple[Any, ...]) -> Any:
        with _COMPILING:
            if types not in self.loaded:
                name = f"{self.function.__name__}-{hashlib.sha256(types.encode()).hexdigest()[:12]}"
                address, engine = machine.load(name, lambda: _trace(self.function, arguments))
                self.loaded[types] = SIGNATURE(address), engine
        return self.loaded[types][0]

    def __call__(self, workers: Workers, batch: int, /, *arguments: P.args, **_: P.kwargs) -> None:
        if not workers.compiled:
            with _setting(BACKEND, Eager(batch, workers.device)):
                self.function(torch.arange(batch, device=workers.device), *arguments, **_)
            return
        passed, types = _words(arguments)
        function, words = self._machine_code(types, arguments), array.array("q", [0, batch, *passed])
        workers.run(function, words, -(-batch // machine.lanes()))


@functools.cache
def prepare(rehearse: Callable[[], None]) -> None:
    """Compile now all the kernels that `rehearse` calls, unless an earlier process has left them."""
    with _COMPILING:
        if machine.stored("complete") is None:
            print(
                f"torchabstract: compiling for this processor; the cache is {machine.folder()}",
                file=sys.stderr,
            )
            rehearse()
            machine.store("complete", b"")
