"""Properties that hold many functions: those closed upwards, and those that every network is close to."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import count
from ..errors import ArgumentError, ModelError
from .arguments import share
from .evaluate import batch_size, classify, enumerable, forward, to_bits, truth_table, uniform_inputs
from .oracle import Oracle
from .paper import samples_needed
from .result import Finding, Guarantee, Result
from .rewrite import theorem_bound
from .trial import Trial

Generator = Callable[[Tensor], Any]


def check_generated(
    model: Any,
    generators: Sequence[Generator],
    *,
    sample: tuple[int, int] | None = None,
    delta: float = 0.1,
    risk: float = 0.05,
    seed: int | None = 0,
    timeout: float = 60.0,
    device: Any = None,
) -> Result:
    """Test a monotone property: that for some generator g, the class is 1 wherever g is 1.

    A generator maps a (batch, n) tensor of zeros and ones to (batch,) truth values. REJECT gives one witness
    per generator. This reads every weight, unless `sample` gives numbers of inputs and hidden units to read
    (thousands of each); then the verdict is REJECT_STATISTICAL or UNDECIDED.
    """
    if not isinstance(generators, Sequence) or not generators or not all(map(callable, generators)):
        raise ArgumentError("generators must be a list of one or more callables")
    trial = Trial(model, delta=delta, risk=risk, seed=seed, timeout=timeout, device=device)
    trial.require_one_output()
    oracle = trial.oracle
    total = samples_needed(trial.delta, trial.risk / len(generators))

    def work() -> Finding:
        negative = _sampled(trial, sample, total) if sample else lambda x: ~classify(oracle, x)[:, 0]
        witnesses: dict[int, Tensor] = {}
        for x in uniform_inputs(oracle, total, trial.rng):
            low = negative(x)
            for index in set(range(len(generators))) - set(witnesses):
                refuting = x[low & _truth(generators[index], x, index, oracle)]
                if len(refuting):
                    witnesses[index] = refuting[0].clone()
            if len(witnesses) == len(generators):
                if sample:
                    return Finding(Guarantee.STATISTICAL)
                return Finding(Guarantee.WITNESS, torch.stack([witnesses[i] for i in sorted(witnesses)]))
        standing = min(set(range(len(generators))) - set(witnesses))
        note = f"None of {total:,} inputs refuted generator {standing}."
        return Finding(Guarantee.NONE if sample else Guarantee.CLOSE, notes=(note,))

    return trial.run("lies above one of the generators", "sampled" if sample else "vanilla", work)


def _truth(generator: Generator, x: Tensor, index: int, oracle: Oracle) -> Tensor:
    values = torch.as_tensor(generator(x.to(oracle.weights.dtype, copy=True)), device=x.device)
    if values.shape not in ((len(x),), (len(x), 1)) or not ((values == 0) | (values == 1)).all():
        raise ArgumentError(f"generator {index} must return one 0 or 1 (or bool) for each row of its input")
    return values.bool().flatten()


def sampled_margin(inputs: int, units: int, points: int, risk: float) -> float:
    """How far below the true h/(nm) a sample's h/(st) can fall, on any of `points` inputs, but for `risk`."""
    log = 2 * math.log(2 * points / risk)
    return (1 + math.sqrt(log)) / math.sqrt(inputs) + math.sqrt(log / units)


def _sampled(trial: Trial, sample: tuple[int, int], points: int) -> Callable[[Tensor], Tensor]:
    """A test that the output is negative, from one sub-network."""
    if not isinstance(sample, Sequence) or len(sample) != 2:
        raise ArgumentError(f"sample is {sample!r}; give (inputs, units)")
    if not trial.oracle.shallow or trial.oracle.biased:
        raise ModelError("sampling takes one hidden ReLU layer and no biases; leave `sample` out")
    columns, units = (trial.draw(count("sample", size), level) for level, size in enumerate(sample))
    view = trial.oracle.view(columns, units)
    margin = sampled_margin(len(columns), len(units), points, trial.risk)
    limit = -margin * len(columns) * len(units) * math.prod(trial.scales() or ())
    return lambda x: torch.add(*forward(view, x[:, columns]))[:, 0] < limit


def check_trivial(model: Any, *, eps: float = 0.1, delta: float = 0.1) -> Result:
    """Test any property that both 0 and OR have, such as being monotone or symmetric, without a query.

    ACCEPT says nothing about this network: all of its shape are close. find_violation looks at the weights.
    """
    trial = Trial(model, eps=eps, delta=delta)
    trial.require_one_output()
    n, m = trial.oracle.widths[:2]
    if not trial.oracle.shallow or trial.oracle.biased:
        finding = Finding(Guarantee.NONE, notes=("The theorem takes one hidden ReLU layer and no biases.",))
    elif (bound := theorem_bound(share(trial.eps, m), m, n)) <= trial.delta:
        finding = Finding(
            Guarantee.CLOSE, notes=("Every network of this shape passes, whatever its weights.",)
        )
    else:
        finding = Finding(
            Guarantee.NONE, notes=(f"At this shape and eps, delta must be {bound:.3g} or more.",)
        )
    return trial.run("has a property that 0 and OR share", "trivial", lambda: finding)


def find_violation(
    model: Any,
    kind: str,
    *,
    chains: int = 32,
    seed: int | None = 0,
    timeout: float = 60.0,
    device: Any = None,
) -> Result:
    """Search for a pair x, y with f(x) = 1 and f(y) = 0 that shows the class not to be of this kind.

    For "monotone" the pair has x ≤ y, and for "symmetric" it has as many ones in x as in y. A tiny network is
    decided exactly; any other is tried along `chains` random orders of switching the inputs on.
    """
    if kind not in ("monotone", "symmetric"):
        raise ArgumentError(f"kind is {kind!r}; give 'monotone' or 'symmetric'")
    chains = count("chains", chains)
    trial = Trial(model, seed=seed, timeout=timeout, device=device)
    trial.require_one_output()
    tiny = enumerable(trial.oracle)

    def work() -> Finding:
        pair = _pair_in_table(trial.oracle, kind) if tiny else _pair_in_chains(trial, kind, chains)
        if pair is not None:
            return Finding(Guarantee.WITNESS, pair)
        return Finding(Guarantee.EXACT if tiny else Guarantee.SEARCHED)

    return trial.run(f"computes a {kind} function", "exact" if tiny else "chains", work)


def _pair_in_table(oracle: Oracle, kind: str) -> Tensor | None:
    """Adding a one keeps x ≤ y, and swaps of neighbouring inputs generate every permutation."""
    n, table = oracle.widths[0], truth_table(oracle)
    x = torch.arange(len(table), device=table.device)
    for i in range(n if kind == "monotone" else n - 1):
        y = x | 1 << i if kind == "monotone" else x ^ ((x >> i ^ x >> i + 1) & 1) * (3 << i)
        broken = table & ~table[y]
        if broken.any():
            return to_bits(torch.stack([x[broken][0], y[broken][0]]), n)
    return None


def _pair_in_chains(trial: Trial, kind: str, chains: int) -> Tensor | None:
    oracle = trial.oracle
    n = oracle.widths[0]
    sizes = oracle.tensor(np.unique(np.r_[np.geomspace(1, n, 16), np.linspace(0, n, 17)].round()))
    ranks = oracle.tensor(np.stack([trial.rng.permutation(n) for _ in range(chains)]))
    grid = torch.cartesian_prod(*(torch.arange(size, device=oracle.device) for size in (chains, len(sizes))))

    def points(cells: Tensor) -> Tensor:
        return (ranks[cells[:, 0]] < sizes[cells[:, 1], None]).double()

    classes = torch.cat([classify(oracle, points(cells)) for cells in grid.split(batch_size(oracle))])
    classes = classes.view(chains, -1)
    # A fall from 1 to 0 along a chain, or at one size from a chain to the next (the last wraps round).
    axis = 1 if kind == "monotone" else 0
    broken = classes & ~classes.roll(-1, axis)
    broken[:, -1] = False  # all ones: the same point in every chain, and nothing lies above it
    if not broken.any():
        return None
    cells = broken.nonzero()[0].repeat(2, 1)
    cells[1, axis] = (cells[1, axis] + 1) % classes.shape[axis]
    return points(cells)
