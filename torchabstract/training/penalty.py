"""A differentiable estimate of each input's impact, for use as a term of the loss."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..capture import as_module, lower
from ..capture.borrowing import borrowed, device_of
from ..capture.calling import Signature
from ..domain import Domain, checked_domain
from ..errors import Error, ModelError
from ..messages import listing
from .paths import path_sums

_KNEE = 0.01
"""The share of the mean bound above which an input's term flattens out."""

_POINTS = 16

_FAILURES = (RuntimeError, TypeError, IndexError, AttributeError, ValueError, KeyError, AssertionError)

_signatures: WeakKeyDictionary[nn.Module, tuple[Signature, int]] = WeakKeyDictionary()
"""How to call a model that takes no batch of flat rows, and on how many. Finding out is slow."""


@functools.lru_cache(4)
def _points(domain: Domain) -> Tensor:
    """A sample in which each integer input takes both ends of its range, so that tables are covered."""
    points, whole = domain.sample(_POINTS, torch.Generator().manual_seed(0)), domain.integer.clone()
    whole[[column for group in domain.one_hot.values() for column in group.columns]] = False
    points[-2:, whole] = torch.stack([domain.lower, domain.upper])[:, whole]
    return points


def path_bounds(model: nn.Module, domain: Domain) -> Tensor:
    """(n,): each input's range, times the sum over its paths of the product of the weights' sizes."""
    model, wanted = as_module(model, domain), torch.is_grad_enabled()
    try:
        return _bounds(model, domain, wanted)
    except _FAILURES as error:
        for count in (_POINTS, 1):
            with suppress(Error, *_FAILURES):
                _signatures[model] = lower(model, domain, logits=True).run.signature, count
                return _bounds(model, domain, wanted)
        _signatures.pop(model, None)
        cause = str(error).partition("\n")[0]
        raise ModelError(
            f"impact_penalty cannot follow the model on rows of shape (batch, {len(domain)}) ({cause}); "
            "check the domain's size, or wrap the model"
        ) from error


def _bounds(model: nn.Module, domain: Domain, differentiable: bool) -> Tensor:
    with borrowed(model), torch.enable_grad():
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
        signature, count = _signatures.get(model, (None, _POINTS))
        points = _points(domain)[:count].to(device_of(model), dtype)
        call = functools.partial(signature.call, model) if signature else model
        bounds = path_sums(call, points, differentiable=differentiable) * (domain.upper - domain.lower).to(
            points
        )
        _require_no_missed_path(call, points, bounds == 0, domain)
    return bounds


@torch.no_grad()
def _require_no_missed_path(
    call: Callable[[Tensor], Any], points: Tensor, idle: Tensor, domain: Domain
) -> None:
    """An input with no path must not move the outputs, or nothing would ever press on it."""
    idle = idle & (domain.lower < domain.upper).to(idle.device)
    if not idle.any():
        return
    before, after = (tree_leaves(call(x)) for x in (points.clone(), points.roll(1, 0).where(idle, points)))
    pairs = [(a, b) for a, b in zip(before, after, strict=True) if isinstance(a, Tensor)]
    if not all(a.allclose(b, equal_nan=True) for a, b in pairs if a.is_floating_point()):
        names = listing(domain.names[i] for i in idle.nonzero()[:, 0].tolist())
        raise ModelError(
            f"impact_penalty finds no gradient for {names}, though the output changes; the model reads them "
            "through an operation with no slope, such as a comparison. Replace it with a layer"
        )


def impact_penalty(model: nn.Module, domain: Domain, inputs: Any = None) -> Tensor:
    """A term for the loss that drives inputs of little use to an impact that `reduce` can prove small.

    It is a sum over `inputs` (by default all; a one-hot group is one) of a bound on the impact, in the
    output's units. Bounds far above the others count only by their logarithm, which leaves the inputs that
    matter almost free. It needs no data, and changes neither the model nor the random state.

    >>> loss = mse(model(x), y) + 0.1 * ta.training.impact_penalty(model, domain)
    """
    bounds = path_bounds(model, checked_domain(domain))
    bounds = bounds.to(torch.promote_types(bounds.dtype, torch.float32))
    knee = (_KNEE * bounds.detach().mean()).clamp(min=1e-30)
    if inputs is not None or domain.one_hot:
        chosen = domain.select(inputs)
        owners = [i for i, (_, columns) in enumerate(chosen) for _ in columns]
        members = [column for _, columns in chosen for column in columns]
        index = torch.tensor(owners, dtype=torch.int64, device=bounds.device)
        bounds = bounds.new_zeros(len(chosen)).index_add(0, index, bounds[members])
    return knee * (bounds / knee).log1p().sum()
