"""What identifies a model. Certificates store these hashes, so they must never change."""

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
from .tape import Tape


def _description(tape: Tape) -> Iterator[Any]:
    number = np.zeros(tape.size, np.int64)  # counts only the nodes in use
    for nodes in slice(tape.inputs.stop), *(step.nodes for step in tape.steps):
        number[nodes] = 1
    number = number.cumsum()
    yield from (tape.inputs, number[tape.outputs])
    for step in tape.steps:
        yield number[step.index]
        yield from (v for key, v in vars(step).items() if key not in ("nodes", "index", "layer", "within"))


def _hash(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr(getattr(part, "shape", part)).encode())
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()


def tape_hash(tape: Tape, dtype: torch.dtype) -> str:
    return _hash([dtype, *_description(tape)])


def fingerprint(model: nn.Module, domain: Domain | None = None) -> str:
    """The SHA-256 of every operation and weight between the model's input and its output.

    Names, modes and devices do not count, but hooks and the code of `forward` do. A model that cannot be
    recorded is identified by its weights and the types of its layers.
    """
    with borrowed(model):
        try:
            signature, tape = next(tapes(model, None if domain is None else domain.lower))
        except Error:
            types = [type(module).__name__ for module in model.modules()]
            return _hash(
                types + [t.detach().cpu().double().numpy() for t in (*model.parameters(), *model.buffers())]
            )
    return tape_hash(tape, signature.dtype)
