"""One run of a tester: its oracle, parameters and randomness, and the target that it holds outputs to."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import amount, count
from ..errors import ModelError
from .arguments import positive, resolve_seed
from .evaluate import classify, forward
from .oracle import Expired, Oracle
from .result import VERDICTS, Finding, Guarantee, Result


class Trial:
    def __init__(
        self,
        model: Any,
        *,
        eps: float = 0.1,
        delta: float = 0.1,
        risk: float = 0.05,
        seed: int | None = 0,
        budget: int | None = None,
        timeout: float = 60.0,
        device: Any = None,
        paired: bool = True,
    ) -> None:
        self._start = time.monotonic()
        self.eps = positive("eps", eps, below=1)
        self.delta = positive("delta", delta, below=1)
        self.risk = positive("risk", risk, below=1)
        self.seed = resolve_seed(seed)
        self.rng = np.random.default_rng(self.seed)
        self.budget = None if budget is None else count("budget", budget, least=0)
        deadline = self._start + amount("timeout", timeout, finite=False)
        self.oracle = Oracle(model, device=device, paired=paired, deadline=deadline)
        self._scales: tuple[float, ...] | None = None

    def require_one_output(self) -> None:
        if self.oracle.n_outputs != 1:
            raise ModelError(
                f"the model has {self.oracle.n_outputs} outputs, and this takes one, or two logits; "
                "check_near_constant (--property 0110...) holds each output to a bit of its own"
            )

    def draw(self, size: int, level: int) -> np.ndarray:
        """Up to `size` distinct inputs (level 0) or units of a hidden layer, in ascending order."""
        width = self.oracle.widths[level]
        return np.sort(self.rng.choice(width, min(size, width), replace=False))

    def affords(self, weights: int) -> bool:
        return self.budget is None or self.oracle.queries + weights <= self.budget

    def over_budget(self, weights: int) -> Finding:
        return Finding(Guarantee.NONE, notes=(f"The next step reads {weights:,} weights: over the budget.",))

    def scales(self) -> tuple[float, ...] | None:
        """Each layer's scale, or None if none was declared and the budget forbids reading every weight."""
        if None not in self.oracle.weights.bounds or self.budget is None or self.budget >= self.oracle.total:
            self._scales = tuple(self.oracle.scale(layer) for layer in range(self.oracle.depth))
        return self._scales

    def run(self, claim: str, method: str, work: Callable[[], Finding], *notes: str) -> Result:
        try:
            finding = work()
        except Expired:
            finding = Finding(Guarantee.NONE, notes=("Time ran out.",))
        witness = finding.witness
        return Result(
            verdict=VERDICTS[finding.guarantee],
            guarantee=finding.guarantee,
            claim=self.oracle.weights.reading + claim,
            method=method,
            witness=None if witness is None else witness.to("cpu", self.oracle.weights.dtype, copy=True),
            queries=self.oracle.queries,
            total=self.oracle.total,
            eps=self.eps,
            delta=self.delta,
            risk=self.risk,
            seed=self.seed,
            scales=self._scales,
            seconds=time.monotonic() - self._start,
            notes=(*notes, *finding.notes),
        )


NO_SCALE = Finding(
    Guarantee.NONE,
    notes=("The budget forbids finding the largest weight; declare it with Weights(bound=) or --bound.",),
)


@dataclass(frozen=True, eq=False)
class Target:
    """The class that each output should have on every nonzero input, and on x = 0 too if `at_zero`."""

    bits: Tensor  # (outputs,) bool
    at_zero: bool = False

    @property
    def signs(self) -> Tensor:
        """The direction in which each output goes wrong."""
        return 1 - 2 * self.bits.double()

    def counts(self, x: Tensor) -> Tensor:
        return x.any(1) | self.at_zero

    def wrong(self, oracle: Oracle, x: Tensor) -> Tensor:
        return (classify(oracle, x) != self.bits).any(1) & self.counts(x)

    def violation(self, oracle: Oracle, batches: Iterable[Tensor]) -> Tensor | None:
        """An input on which some output is wrong in exact arithmetic: the clearest of its batch."""
        for batch in batches:
            x = batch[self.counts(batch)]
            if not len(x):
                continue
            values, error = forward(oracle, x)
            margin = (values * self.signs - error).nan_to_num(-1).amax(1)
            if margin.max() > 0:
                return x[margin.argmax()]
            wrong = (classify(oracle, x, (values, error)) != self.bits).any(1)
            if wrong.any():
                return x[wrong][0]
        return None


def lift(oracle: Oracle, columns: np.ndarray, x: Tensor) -> Tensor:
    """A whole input from its values on some columns, with the others 0."""
    whole = x.new_zeros(oracle.widths[0])
    whole[torch.as_tensor(columns, device=x.device)] = x
    return whole
