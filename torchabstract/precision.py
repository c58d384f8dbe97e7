"""Directed rounding of float64 values to a model's input dtype."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def round_down(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The largest value of dtype at or below each value, as float64."""
    if not dtype.is_floating_point:
        return values.floor()
    nearest = values.to(dtype)
    below = torch.nextafter(nearest, torch.full_like(nearest, -math.inf))
    return torch.where(nearest.double() > values, below, nearest).double()


def round_up(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The smallest value of dtype at or above each value, as float64."""
    return 0.0 - round_down(-values, dtype)


def round_out(lower: Tensor, upper: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """round_down(lower) and round_up(upper), in one pass."""
    low, negated = round_down(torch.stack([lower, -upper]), dtype)
    return low, 0.0 - negated


def without_autocast(device_type: str) -> AbstractContextManager[object]:
    enabled = torch.is_autocast_enabled(device_type)
    return torch.autocast(device_type, enabled=False) if enabled else nullcontext()


def spacing(size: Tensor, dtype: torch.dtype) -> Tensor:
    """A bound on the gap between neighbouring values of dtype up to size in magnitude."""
    if not dtype.is_floating_point:
        return torch.ones_like(size)
    info = torch.finfo(dtype)
    return info.eps * size.clamp(min=info.tiny)


def summing_error(terms: int) -> float:
    """A bound on the error of a float64 sum of products, in any order, as a share of Σ|product|.

    It is twice the textbook bound, which also pays for the few operations that apply it.
    """
    return (terms + 4) * 2.0**-52
