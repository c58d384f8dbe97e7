"""Choices between numbers. They work on tensors, inside a kernel or not, and on a traced kernel's symbols."""

from typing import Any

import torch
from torch import Tensor

from .symbols import Symbol, select

Number = Tensor | float


def where(condition: Any, chosen: Number, otherwise: Number) -> Tensor:
    """At least one of the two values must be a tensor, which gives the result its precision."""
    if isinstance(condition, Symbol):
        return select(condition, chosen, otherwise)
    if not isinstance(condition, Tensor):
        like: Any = chosen if isinstance(chosen, Tensor) else otherwise
        condition = torch.full((), bool(condition), device=like.device)
    return torch.where(condition, chosen, otherwise)


def maximum(kept: Number, *others: Number) -> Tensor:
    """A NaN among `others` is ignored, so a bound that failed to compute narrows nothing."""
    result: Any = kept
    for other in others:
        result = where(other > result, other, result)
    return result


def minimum(kept: Number, *others: Number) -> Tensor:
    """A NaN among `others` is ignored."""
    result: Any = kept
    for other in others:
        result = where(other < result, other, result)
    return result


def clamp(value: Number, low: Number, high: Number) -> Tensor:
    return minimum(maximum(value, low), high)


def ratio(numerator: Number, denominator: Tensor, otherwise: Number = 0.0) -> Tensor:
    """numerator / denominator where the denominator is positive."""
    return where(denominator > 0, numerator / denominator, otherwise)
