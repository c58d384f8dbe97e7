"""Checks of the arguments that the public functions share."""

import math
from numbers import Integral
from typing import Any

import torch

from .errors import ArgumentError


def amount(name: str, value: Any, *, finite: bool = True) -> float:
    """value as a float that is at least 0."""
    try:
        number = math.nan if isinstance(value, bool | str) else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        number = math.nan
    if not number >= 0 or (finite and number == math.inf):
        raise ArgumentError(f"{name} is {value!r}; give a {'finite ' * finite}number that is at least 0")
    return number


def count(name: str, value: Any, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} is {value!r}; give a whole number of at least {least}")
    return int(value)


def checked_device(device: Any) -> torch.device:
    try:
        return torch.zeros(1, dtype=torch.float64, device=device).add(1).cpu().to(device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ArgumentError(
            f"device {device!r} cannot compute in float64 here ({reason}); use device='cpu'"
        ) from error
