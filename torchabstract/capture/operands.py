"""What a rule is given: one call of an operator, on operands that are constant or traced."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .steps import ONE, Array, Ids, Unsupported
from .tape import Tape

WAY_ROUND = (
    "which is not supported; replace it with a layer that docs/models.md lists and retrain, or analyse the "
    "part of the model before it"
)


@dataclass(frozen=True, eq=False)
class Traced:
    """Stands for a tensor that depends on the input. Any other operand is a constant."""

    ids: Ids
    dtype: torch.dtype


def numbers(constant: Any) -> Array:
    if isinstance(constant, Traced):
        raise Unsupported(f"has a weight, bound or setting that depends on the input, {WAY_ROUND}")
    if isinstance(constant, Tensor):
        # Moved first: from Apple's MPS, moving and converting in one copy writes nothing.
        return constant.detach().cpu().to(torch.float64, copy=True).numpy()
    return np.asarray(constant, np.float64)


@dataclass(frozen=True, eq=False)
class Call:
    """One call of an operator, which has already run. Rules take it, then the operator's own arguments."""

    tape: Tape
    operator: Callable[..., Any]
    out: Tensor
    layer: Callable[[], str]

    def ids(self, x: Any) -> Ids:
        """The nodes of an operand once it is converted to the result's type."""
        dtype = self.out.dtype
        if not isinstance(x, Traced):
            return self.tape.constant(numbers(torch.as_tensor(x, dtype=dtype)))
        if x.dtype.is_floating_point and not dtype.is_floating_point:
            x = Traced(self.tape.whole(x.ids, (-math.inf, math.inf), self.layer()), torch.int64)
        alike = x.dtype.is_floating_point == dtype.is_floating_point
        if alike and torch.promote_types(x.dtype, dtype) == dtype:
            return x.ids
        ids = self.tape.sum((1, x.ids), dtype=dtype, roundings=1)
        if not x.dtype.is_floating_point:
            self.tape.from_integers.update(ids.ravel().tolist())
        return ids

    def gathered(self, x: Traced, dim: Sequence[int] | int | None) -> Ids:
        """The nodes of x, with the axes that a reduction takes (by default all) joined as the last one."""
        ids = np.atleast_1d(self.ids(x))
        axes = [dim] if isinstance(dim, int) else list(dim or range(ids.ndim))
        ids = np.moveaxis(ids, axes, range(-len(axes), 0))
        return ids.reshape(*ids.shape[: -len(axes)], -1)

    def curve(self, ids: Ids, kind: str, **details: Any) -> Ids:
        return self.tape.curve(ids, kind, self.out.dtype, self.layer(), **details)

    def scaled(self, ids: Ids, factor: float) -> Ids:
        """factor·ids, for a factor that the kernel works out and applies in its own way."""
        return ids if factor == 1 else self.tape.sum((factor, ids), dtype=self.out.dtype, roundings=4)

    def rounds(self, *constants: Any) -> bool:
        """Whether a constant changes when it is converted to the result's type."""
        values = (numbers(c) for c in constants if getattr(c, "dtype", None) != self.out.dtype)
        return any((numbers(torch.from_numpy(v).to(self.out.dtype)) != v).any() for v in values)

    def sum(self, *terms: tuple[Any, Any], roundings: int = 0) -> Ids:
        """Σ factor·operand, as the model computes it."""
        pairs: list[tuple[Any, Any]] = []
        for factor, x in terms:
            traced = isinstance(x, Traced)
            pairs.append((numbers(factor), self.ids(x)) if traced else (numbers(factor) * numbers(x), ONE))
            roundings += self.rounds(factor) + (not traced and self.rounds(x) + (abs(factor) != 1))
        return self.tape.sum(*pairs, dtype=self.out.dtype, roundings=roundings)
