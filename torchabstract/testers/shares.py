"""The share of inputs on which something happens: counted if the inputs are few, sampled if not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .evaluate import all_inputs, enumerable, uniform_inputs
from .oracle import Oracle


@dataclass(frozen=True)
class Share:
    """The true share is in [lower, upper]: surely if `exact`, else but for a chance of at most `risk`."""

    value: float
    lower: float
    upper: float
    exact: bool
    risk: float

    def __str__(self) -> str:
        return f"{self.value:.4g}" + (" (exact)" if self.exact else f" [{self.lower:.3g}, {self.upper:.3g}]")


def inputs(oracle: Oracle, samples: int, rng: np.random.Generator) -> Iterator[Tensor]:
    return all_inputs(oracle) if enumerable(oracle) else uniform_inputs(oracle, samples, rng)


def share_of(hits: int, total: int, risk: float, *, exact: bool) -> Share:
    """A Clopper-Pearson interval, unless every input was counted."""
    if exact:
        return Share(hits / total, hits / total, hits / total, True, 0.0)
    lower, upper = 1 - _largest_rate(total - hits, total, risk / 2), _largest_rate(hits, total, risk / 2)
    return Share(hits / total, lower, upper, False, risk)


def log_binomial_cdf(total: int, rate: float, span: range | None = None) -> Tensor:
    """ln P(at most k hits) for k = 0..total, or for the k in `span` if fewer hits are negligible."""
    span = span or range(total + 1)
    k = torch.arange(span.start, span.stop, dtype=torch.float64, device="cpu")
    ways = math.lgamma(total + 1) - (k + 1).lgamma() - (total - k + 1).lgamma()
    return (ways + k * math.log(rate) + (total - k) * math.log1p(-rate)).logcumsumexp(0)


def _largest_rate(hits: int, total: int, risk: float) -> float:
    low, high = hits / total, 1.0
    span = range(max(hits - 20 * math.isqrt(hits) - 50, 0), hits + 1)  # the mean is at least hits
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (
            (middle, high) if log_binomial_cdf(total, middle, span)[-1] > math.log(risk) else (low, middle)
        )
    return high
