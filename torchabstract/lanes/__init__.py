"""Kernels that are written once, and run as SIMD machine code on a CPU or as torch operations elsewhere.

A kernel is a Python function about one member of a batch, its *lane*. Its numbers look like tensors. On a GPU
they are tensors, with the batch as their last axis, and a loop over `rows` runs once, for all rows together.
On a CPU the function runs once on symbols, and LLVM compiles what it did. docs/architecture.md has the rules.
"""

from .arithmetic import clamp, maximum, minimum, ratio, where
from .kernel import Pack, interpreted, kernel, prepare
from .language import (
    Index,
    Table,
    Variable,
    constant,
    if_any,
    largest,
    listed,
    matrix,
    multiply,
    number,
    only_if,
    record,
    rows,
    sequence,
    switch,
    table,
    take_largest,
)
from .workers import Workers

__all__ = [
    "Index",
    "Pack",
    "Table",
    "Variable",
    "Workers",
    "clamp",
    "constant",
    "if_any",
    "interpreted",
    "kernel",
    "largest",
    "listed",
    "matrix",
    "maximum",
    "minimum",
    "multiply",
    "number",
    "only_if",
    "prepare",
    "ratio",
    "record",
    "rows",
    "sequence",
    "switch",
    "table",
    "take_largest",
    "where",
]
