"""Turning the arguments of Domain into checked tensors."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import ArgumentError, DomainError, EmptyRegion
from ..messages import listing, quote
from .categories import checked_categories
from .names import as_list, checked_names, position
from .numbers import as_numbers
from .one_hot import checked_groups, tighten


def checked_fields(
    lower: Any,
    upper: Any,
    names: Any,
    integer: Any,
    one_hot: Any,
    step: Any,
    categories: Any,
    uncoded: Any,
    typical: Any,
) -> dict[str, Any]:
    """The attributes of a Box. They share no memory with the arguments."""
    names = _labels(lower, upper, names)
    lower, upper = as_numbers(lower, "lower"), as_numbers(upper, "upper")
    count = next((side.numel() for side in (lower, upper) if side.ndim), None)
    if count is None:
        count = len(names) if hasattr(names, "__len__") else 1
    lower, upper = _per_input(lower, count, "lower"), _per_input(upper, count, "upper")
    names = checked_names(names, count)
    positions = {name: i for i, name in enumerate(names)}
    integer, step = _flags(integer, positions), _steps(step, positions)
    groups = checked_groups(one_hot, positions)
    grouped = torch.zeros_like(integer)
    grouped[[i for group in groups.values() for i in group.columns]] = True
    categories = checked_categories(categories, positions)
    counts = lower.new_tensor([len(categories.get(name, ())) for name in names])
    labelled = counts > 0
    integer |= grouped | labelled

    def refuse(wrong: Tensor, reason: str, error: type[DomainError] = DomainError) -> None:
        for i in wrong.nonzero().flatten().tolist():
            limit = f" and step {step[i].item()}" if step[i] != math.inf else ""
            span = f"[{lower[i].item()}, {upper[i].item()}]"
            raise error(f"input {quote(names[i])} has range {span}{limit}: {reason}")

    refuse(~(lower.isfinite() & upper.isfinite()), "both ends must be finite numbers")
    refuse(lower > upper, "lower is above upper; swap them", EmptyRegion)
    refuse(~(step >= 0), "a step cannot be negative or NaN")
    refuse(grouped & ((lower < 0) | (upper > 1)), "a one-hot column must lie within [0, 1]")
    refuse(grouped & (step < 1) & (lower < upper), "a one-hot column takes no step limit")
    refuse(grouped & labelled, "a one-hot column takes no labels")
    refuse(
        labelled & ((lower < 0) | (upper >= counts)), "it holds a label's position, from 0 to the last one"
    )
    refuse(
        integer & (lower.ceil() > upper.floor()),
        "it is an integer, but no whole number lies there",
        EmptyRegion,
    )
    lower = torch.where(integer, lower.ceil(), lower) + 0.0  # adding zero turns -0.0 into 0.0
    upper = torch.where(integer, upper.floor(), upper) + 0.0
    step = torch.where(integer, step.floor(), step)
    for name, group in groups.items():
        tighten(name, group, lower, upper)
    step[grouped & (lower < upper)] = math.inf
    if typical is not None:
        typical = _per_input(as_numbers(typical, "typical"), count, "typical")
        refuse(~typical.isfinite(), "its typical value must be a finite number")
    return {
        "lower": lower,
        "upper": upper,
        "names": names,
        "integer": integer,
        "one_hot": groups,
        "step": step,
        "categories": categories,
        "uncoded": frozenset(uncoded).intersection(categories),
        "typical": typical,
    }


def _labels(lower: Any, upper: Any, names: Any) -> Any:
    """`names`, or else the labels of bounds such as frame.min(). Labelled bounds must agree on the order."""
    labelled = [list(side.keys()) for side in (lower, upper) if hasattr(side, "keys")]
    for labels in labelled:
        for other in labelled[0], list(map(str, names)) if hasattr(names, "__len__") else []:
            if labels != other and set(labels) == set(other):
                raise DomainError(
                    f"the bounds and names list the inputs in different orders ({listing(labels)} and "
                    f"{listing(other)}); give all in the model's order"
                )
    if names is None and labelled and all(isinstance(label, str) for label in labelled[0]):
        return labelled[0]
    return names


def _per_input(values: Tensor, count: int, what: str) -> Tensor:
    if values.ndim and values.numel() != count:
        raise DomainError(f"{what} has {values.numel()} values for {count} inputs; give one for each input")
    return values.flatten().expand(count).clone()


def _columns(what: str, keys: Iterable[Any], positions: Mapping[str, int]) -> list[int]:
    try:
        return [position(key, positions) for key in keys]
    except ArgumentError as error:
        raise DomainError(f"{what}: {error}") from error


def _flags(integer: Any, positions: Mapping[str, int]) -> Tensor:
    if (keys := as_list(integer)) and all(isinstance(key, str) for key in keys):
        chosen = _columns("integer", keys, positions)
        return torch.isin(torch.arange(len(positions), device="cpu"), torch.tensor(chosen, device="cpu"))
    flags = _per_input(
        as_numbers(False if integer is None else integer, "integer"), len(positions), "integer"
    )
    if not ((flags == 0) | (flags == 1)).all():
        raise DomainError(f"integer is {quote(integer)}; give one bool for each input, or names")
    return flags.bool()


def _steps(step: Any, positions: Mapping[str, int]) -> Tensor:
    if isinstance(step, Mapping):
        limits = dict(zip(_columns("step", step, positions), step.values(), strict=True))
        step = [limits.get(i) for i in range(len(positions))]
    if isinstance(step, list | tuple):
        step = [math.inf if limit is None else limit for limit in step]
    return _per_input(as_numbers(math.inf if step is None else step, "step"), len(positions), "step")
