"""How many edits lie between a network and a constant."""

import bisect
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..arguments import count
from ..errors import ArgumentError
from ..text import down, table, up
from .arguments import positive
from .evaluate import enumerable, forward
from .rewrite import Rewriter, theorem_bound
from .shares import Share, inputs, log_binomial_cdf

MOST_SAMPLES = 20_000


@dataclass(frozen=True)
class Distance:
    """The network is far for every eps below `lower` and close at `upper`, but for a chance `risk`."""

    lower: float
    upper: float
    delta: float
    risk: float  # 0 if every input was counted

    def __str__(self) -> str:
        trust = f"with confidence {1 - self.risk:g}" if self.risk else "proved"
        return f"At delta = {self.delta:g}, eps lies in [{down(self.lower)}, {up(self.upper)}] ({trust})."


def distance_to_constant(
    model: Any,
    *,
    delta: float = 0.1,
    target: str | None = None,
    risk: float = 0.05,
    seed: int | None = 0,
    device: Any = None,
) -> Distance:
    """Bound the smallest eps at which the network is (eps, delta)-close to "zero", "or" or (None) either.

    The upper end is the smallest successful repair. The lower end comes from the output's margin, and is 0
    for a network with biases or several hidden layers.
    """
    if target not in (None, "zero", "or"):
        raise ArgumentError(f"target is {target!r}; give 'zero', 'or' or None for the nearer")
    rewriter = Rewriter(model, target, delta=delta, risk=risk, seed=seed, device=device)
    rewriter.trial.require_one_output()
    oracle = rewriter.oracle
    m = max(oracle.widths[1:-1])
    # Each fresh sample takes a part of the risk: two targets, doubling then bisection, and the margin.
    part = risk / (4 * m.bit_length() + 8)
    samples = math.ceil(min(4 * math.log(2 / part) / delta, MOST_SAMPLES))
    targets = _both(rewriter) if rewriter.forced is None else [rewriter.forced]

    def succeeds(units: int) -> bool:
        repairs = (rewriter.apply(units / m, bits, samples, part) for bits in targets)
        return any(repair.disagreement.upper <= delta for repair in repairs)

    ladder = _ladder(m)
    top = next((i for i, units in enumerate(ladder[:-1]) if succeeds(units)), len(ladder) - 1)
    units = bisect.bisect_left(range(m), True, ladder[top - 1] + 1, ladder[top], key=succeeds) if top else 0
    lower = 0.0
    if rewriter.theorem_applies:
        lower = _margin_bound(rewriter, targets, samples, part)
        if target is None:
            units = next((k for k in range(units) if theorem_bound(k, m, oracle.widths[0]) <= delta), units)
    return Distance(min(lower, units / m), units / m, delta, 0.0 if enumerable(oracle) else risk)


def _both(rewriter: Rewriter) -> list[Tensor]:
    return list(torch.tensor([[False], [True]], device=rewriter.oracle.device))


def _ladder(m: int) -> list[int]:
    return [0, *(2**i for i in range((m - 1).bit_length())), m]


def _margin_bound(rewriter: Rewriter, targets: list[Tensor], samples: int, risk: float) -> float:
    """An edit of A moves h by at most 2, and one of w by at most 2|x|: all of them by 2·eps·m·(n + |x|)."""
    oracle, delta = rewriter.oracle, rewriter.trial.delta
    n, m, _ = oracle.widths
    signs = 1 - 2 * torch.cat(targets).double()
    ratios = []
    for x in inputs(oracle, samples, rewriter.trial.rng):
        values, error = forward(oracle, x)
        reach = 2 * m * (n + x.sum(1, keepdim=True)) * math.prod(rewriter.scales)
        ratios.append(((values * signs - error) / reach).nan_to_num(0))
    ranked = torch.cat(ratios).sort(0, descending=True).values
    total = len(ranked)
    if enumerable(oracle):
        hits = math.floor(delta * total) + 1
    else:  # the fewest hits that a share of delta gives with probability at most risk
        hits = total + 1 - int((log_binomial_cdf(total, 1 - delta) <= math.log(risk)).sum())
    return max(0.0, float(ranked[hits - 1].min()) * (1 - 1e-12)) if hits <= total else 0.0


@dataclass(frozen=True)
class Collapse:
    """Disagreement with each constant after rewriting more and more units, until none is seen."""

    units: tuple[int, ...]  # of the widest hidden layer; the others lose the same share
    width: int
    zero: tuple[Share, ...]
    or_: tuple[Share, ...]
    delta: float
    threshold: float | None  # the eps from which the structural theorem promises one of the two

    def __str__(self) -> str:
        rows = [
            (str(k), f"{k / self.width:.3g}", str(zero), str(one))
            for k, zero, one in zip(self.units, self.zero, self.or_, strict=True)
        ]
        theorem = "The structural theorem does not cover this network or delta."
        if self.threshold is not None:
            theorem = (
                f"At delta = {self.delta:g} the theorem allows eps = {self.threshold:.3g}: "
                f"{min(self.width, math.floor(self.threshold * self.width))} of {self.width} units."
            )
        grid = table(["units", "eps", "disagreement with 0", "with OR"], rows, right=["units", "eps"])
        return f"{grid}\n{theorem} Closeness says little about accuracy."


def collapse_report(
    model: Any,
    *,
    delta: float = 0.01,
    samples: int = 1000,
    risk: float = 0.05,
    seed: int | None = 0,
    device: Any = None,
) -> Collapse:
    """Edits against disagreement, for both 0 and OR, beside the structural theorem's threshold."""
    delta, samples = positive("delta", delta, below=1), count("samples", samples)
    rewriter = Rewriter(model, None, risk=risk, seed=seed, device=device)
    rewriter.trial.require_one_output()
    n, m = rewriter.oracle.widths[0], max(rewriter.oracle.widths[1:-1])
    rows = []
    for units in _ladder(m):
        zero, one = (rewriter.apply(units / m, bits, samples, risk).disagreement for bits in _both(rewriter))
        rows.append((units, zero, one))
        if zero.value == one.value == 0:
            break
    sizes, zeros, ones = zip(*rows, strict=True)
    covered = rewriter.theorem_applies and delta <= 0.5
    return Collapse(sizes, m, zeros, ones, delta, 2 * math.sqrt(-math.log(delta) / n) if covered else None)
