"""The structural theorem: rewriting a few units makes any network nearly constant."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..arguments import count
from ..errors import ModelError
from .arguments import share
from .check import begin
from .evaluate import enumerable, layer_output
from .oracle import Oracle
from .shares import Share, inputs, share_of
from .trial import Target, Trial
from .weights import Lazy, Matrix, Weights, read

MEAN_SAMPLES = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    weights: Weights  # the edits, laid over the original weights, which it still reads
    pattern: tuple[int, ...]  # the class aimed at, per output: 0 for zero, 1 for OR
    units: tuple[int, ...]  # rewritten, per hidden layer
    edits: tuple[int, ...]  # weights and biases rewritten, per layer
    disagreement: Share  # of inputs on which some output misses its class
    bound: float | None  # the theorem's bound on that share, where the theorem applies
    scales: tuple[float, ...]  # per layer, the size of a rewritten weight

    @functools.cached_property
    def model(self) -> nn.Sequential:
        """The edited network as a module that shares nothing with the original."""
        return self.weights.to_module(self.weights.dtype)

    def __repr__(self) -> str:
        target = "OR" if self.pattern == (1,) else "".join(map(str, self.pattern))
        bound = "The theorem does not apply" if self.bound is None else f"The theorem allows {self.bound:.3g}"
        return (
            f"Rewriting {', '.join(map(str, self.units))} units ({sum(self.edits):,} weights) leaves a "
            f"disagreement with {target} of {self.disagreement}. {bound}."
        )


def repair(
    model: Any,
    *,
    eps: float = 0.1,
    target: str | Sequence[int] | None = None,
    samples: int = 2000,
    risk: float = 0.05,
    seed: int | None = 0,
    device: Any = None,
) -> Repair:
    """Rewrite at most an eps share of each layer so that the network nearly computes 0 or OR in each output.

    `target` forces "zero", "or" or a pattern of bits. The disagreement is measured on `samples` fresh inputs,
    or on all inputs of a tiny network. This reads every weight; the model is not changed.
    """
    rewriter = Rewriter(model, target, eps=eps, risk=risk, seed=seed, device=device)
    return rewriter.apply(eps, rewriter.forced, count("samples", samples), risk)


def theorem_bound(units: int, m: int, n: int) -> float:
    """McDiarmid: the mean clears 0 by units·n/2, and one input moves the output by at most m."""
    return math.exp(-((units / m) ** 2) * n / 2)


class Rewriter:
    """Repairs of one network at any number of sizes."""

    def __init__(self, model: Any, target: str | Sequence[int] | None, **settings: Any) -> None:
        self.forced: Tensor | None = None
        if target is None:
            self.trial = Trial(model, timeout=math.inf, **settings)
        else:
            self.trial, wanted, _ = begin(model, target, timeout=math.inf, **settings)
            self.forced = wanted.bits
        self.oracle = self.trial.oracle
        if self.oracle.depth < 2:
            raise ModelError("the model has no hidden layer, so it has no units to rewrite")
        self.scales = tuple(self.oracle.scale(layer) for layer in range(self.oracle.depth))
        self._means: dict[tuple[int, ...], Tensor] = {}

    @property
    def theorem_applies(self) -> bool:
        return self.oracle.shallow and not self.oracle.biased

    def apply(self, eps: float, bits: Tensor | None, samples: int, risk: float) -> Repair:
        oracle, original = self.oracle, self.oracle.weights
        units = tuple(share(eps, width) for width in oracle.widths[1:-1])
        matrices, biases = list(original.matrices), list(original.biases)

        def all_ones(layer: int, chosen: Tensor) -> None:
            mask = _mask(chosen, oracle.widths[layer + 1])
            matrices[layer] = _overlay(matrices[layer], self.scales[layer], mask, None)
            if (bias := biases[layer]) is not None:
                biases[layer] = bias.masked_fill(mask.to(bias.device), self.scales[layer])

        def edited() -> Oracle:
            weights = Weights(matrices, biases, relu=original.relu[:-1])
            return Oracle(weights, device=oracle.device, paired=oracle.paired)

        for layer, size in enumerate(units[:-1]):
            all_ones(layer, torch.arange(size, device="cpu"))
        if units[:-1] not in self._means:
            self._means[units[:-1]] = self._mean_activations(edited())
        chosen, bits = self._choose(self._means[units[:-1]], units[-1], bits)
        all_ones(len(units) - 1, chosen)
        signs = 2 * bits.double().cpu() - 1
        column = torch.cat([-signs, signs]) if oracle.paired else signs
        last = self.scales[-1] / (2 if oracle.paired else 1)
        matrices[-1] = _overlay(matrices[-1], last, _mask(chosen, oracle.widths[-2]), column)
        result = edited()
        result.weights.device, result.weights.dtype = original.device, original.dtype
        target = Target(bits, oracle.biased)
        wrong = torch.cat([target.wrong(result, x) for x in inputs(oracle, samples, self.trial.rng)])
        rows = zip(units, oracle.widths, original.biases, strict=False)
        return Repair(
            weights=result.weights,
            pattern=tuple(bits.int().tolist()),
            units=units,
            edits=(*(k * (n + (bias is not None)) for k, n, bias in rows), units[-1] * oracle.widths[-1]),
            disagreement=share_of(int(wrong.sum()), len(wrong), risk, exact=enumerable(oracle)),
            bound=self._bound(units[-1]),
            scales=(*self.scales[:-1], last),
        )

    def _bound(self, units: int) -> float | None:
        if not self.theorem_applies or self.forced is not None:
            return None
        n, m, _ = self.oracle.widths
        return min(1.0, self.oracle.n_outputs * theorem_bound(units, m, n))

    def _mean_activations(self, oracle: Oracle) -> Tensor:
        """Of the last hidden layer, over uniform inputs."""
        total, seen = oracle.tensor(np.zeros(oracle.widths[-2])), 0
        for x in inputs(oracle, MEAN_SAMPLES, self.trial.rng):
            for layer in range(oracle.depth - 1):
                x = layer_output(oracle, layer, x)
            total, seen = total + x.sum(0), seen + len(x)
        return total / seen

    def _choose(self, means: Tensor, units: int, bits: Tensor | None) -> tuple[Tensor, Tensor]:
        """The units most opposed to the target; and the target, which follows the sign of what remains."""
        oracle, last = self.oracle, self.oracle.depth - 1
        parts = means[:, None] * oracle.readout(oracle.block(last).T)
        total = parts.sum(0) + oracle.readout(oracle.bias(last))
        aim = total >= 0 if bits is None else bits
        chosen = (parts @ (2 * aim.double() - 1)).argsort(stable=True)[:units]
        return chosen.cpu(), total - parts[chosen].sum(0) >= 0 if bits is None else bits


def _mask(chosen: Tensor, width: int) -> Tensor:
    return torch.zeros(width, dtype=torch.bool, device="cpu").index_fill_(0, chosen, True)


def _overlay(matrix: Matrix, size: float, mask: Tensor, signs: Tensor | None) -> Lazy:
    """The matrix with the masked rows set to size; or, given signs, the masked columns to size·signs."""

    def block(rows: Tensor, cols: Tensor) -> Tensor:
        values = read(matrix, _compact(rows), _compact(cols)).double()
        if signs is None:
            return values.masked_fill(mask[rows, None].to(values.device), size)
        return torch.where(mask[cols].to(values.device), size * signs[rows, None].to(values), values)

    return Lazy((matrix.shape[0], matrix.shape[1]), block, size)


def _compact(index: Tensor) -> slice | np.ndarray:
    """A run of positions as a slice, which reads without a gather."""
    return slice(int(index[0]), int(index[-1]) + 1) if (index.diff() == 1).all() else index.numpy()
