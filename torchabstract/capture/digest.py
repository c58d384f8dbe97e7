"""What identifies a model. Certificates store these hashes, so they must never change.

The hash is the SHA-256 of a sequence of parts. A part is text, or an array: its shape as a tuple, then its
little-endian 8-byte numbers in row order. Only what `_fields` lists counts, so a step may gain other fields.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from ..domain import Domain
from ..errors import Error
from .borrowing import borrowed
from .calling import tapes
from .intake import by_label
from .operands import numbers
from .steps import Array, Curves, Kinks, Norm, Products, Softmax, Step, Sums, Whole
from .tape import Tape


def _fields(step: Step) -> tuple[Any, ...]:
    """What a step does to the nodes that it reads."""
    match step:
        case Whole(allowed=(low, high)):
            return step.weight, step.dtype, step.roundings, f"({low}, {high})"
        case Sums():
            return step.weight, step.dtype, step.roundings
        case Kinks():
            return step.slope, step.dtype
        case Softmax() | Curves(kind="sigmoid" | "tanh"):
            return f"'{step.kind}'", step.dtype
        case Curves():
            return step.kind, step.dtype, np.array([step.alpha, step.spelt, step.gap, step.gap_from], float)
        case Products():
            return "product", step.dtype
        case Norm():
            return "norm", step.dtype, np.array([step.weight, step.eps, step.one_pass], float)
    raise TypeError(f"a {type(step).__name__} has no serialisation")


def _parts(tape: Tape) -> Iterator[Any]:
    number = np.zeros(tape.size, np.int64)  # counts only the nodes in use
    for nodes in slice(tape.inputs.stop), *(step.nodes for step in tape.steps):
        number[nodes] = 1
    number = number.cumsum()
    yield f"slice({tape.inputs.start}, {tape.inputs.stop}, None)"
    yield number[tape.outputs]
    for step in tape.steps:
        yield number[step.index]
        yield from _fields(step)


def _hash(parts: Iterable[Array | Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(str(part.shape).encode())
            digest.update(np.ascontiguousarray(part, "<f8" if part.dtype.kind == "f" else "<i8").data)
        else:
            digest.update(str(part).encode())
    return digest.hexdigest()


def tape_hash(tape: Tape, dtype: torch.dtype) -> str:
    return _hash([dtype, *_parts(tape)])


def fingerprint(model: nn.Module, domain: Domain | None = None) -> str:
    """The SHA-256 of every operation and weight between the model's input and its output.

    Names, modes and devices do not count, but hooks and the code of `forward` do. A model that cannot be
    recorded is identified by its weights and the types of its layers.
    """
    model = by_label(model, domain)
    with borrowed(model):
        try:
            signature, tape = next(tapes(model, None if domain is None else domain.lower))
        except Error:
            types = [repr(type(module).__name__) for module in model.modules()]
            return _hash([*types, *map(numbers, (*model.parameters(), *model.buffers()))])
    return tape_hash(tape, signature.dtype)
