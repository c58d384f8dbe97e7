"""The testers of Czumaj and Sohler, "Property Testing of Computational Networks", and the vanilla one."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import ArgumentError, ModelError
from .arguments import share
from .ascent import gradient_climb, starting_points
from .evaluate import all_inputs, batch_size, enumerable, forward, uniform_inputs
from .oracle import Oracle
from .probe import judge_on_fresh_units
from .result import Finding, Guarantee
from .trial import NO_SCALE, Target, Trial, lift

STARTS = 16
INEXACT = "The sampled inputs are too many to enumerate, so the search is inexact and the guarantee is void."


def two_sided_sizes(eps: float, risk: float) -> tuple[float, float]:
    """How many inputs and hidden units the two-sided tester must sample, before rounding up."""
    log = -math.log(eps) - math.log(risk)
    return 2**20 * log / eps / eps, 2**30 * log / eps / eps / eps / eps


def one_sided_size(eps: float, risk: float, units: int) -> float:
    return 2**20 * max(math.log(units), 1) * -math.log(risk) / eps / eps


def two_sided(
    trial: Trial, target: Target, *, inputs: int | None = None, units: int | None = None
) -> Finding:
    oracle = _in_scope(trial)
    n, m = oracle.widths[:2]
    # Outside these limits a far network need not reach the threshold.
    if trial.delta < math.exp(-n / 16) or not share(trial.eps, m) or oracle.biased:
        reason = (
            "With biases, delta below e^(-n/16) or eps·m below 1, the threshold is 0 and all units are kept."
        )
        return _without_threshold(trial, target, inputs or n, reason)
    need_s, need_t = two_sided_sizes(trial.eps, trial.risk)
    s, t = math.ceil(min(need_s, n)), math.ceil(min(need_t, m))
    columns = trial.draw(inputs or s, 0)
    sample = oracle.view(columns, trial.draw(units or t, 1))
    notes = [
        f"The theorem needs {need_s:.3g} inputs and {need_t:.3g} units, or all that there are; "
        f"{sample.widths[0]:,} of {n:,} and {sample.widths[1]:,} of {m:,} were taken."
    ]
    if not trial.affords(sample.total):
        return trial.over_budget(sample.total)
    scales = trial.scales()
    if scales is None:
        return NO_SCALE
    x, value = _maximise(trial, target, sample)
    if value <= trial.eps / 8 * math.prod(sample.widths[:2]) * math.prod(scales):
        if sample.widths[0] < s or sample.widths[1] < t:
            return Finding(Guarantee.SEARCHED, notes=(*notes, "Smaller samples void the guarantee."))
        if not enumerable(sample):
            return Finding(Guarantee.SEARCHED, notes=(*notes, INEXACT))
        return Finding(Guarantee.CLOSE, notes=tuple(notes))
    # Samples of a practical size can pass the threshold by chance, so the rejection needs a second look.
    whole = oracle.view(columns)
    if trial.budget is not None and whole.total > trial.budget:
        finding = judge_on_fresh_units(trial, target, columns, x)
        return Finding(finding.guarantee, notes=(*notes, *finding.notes))
    if target.violation(whole, [x[None]]) is None:
        return Finding(
            Guarantee.NONE, notes=(*notes, "The sample passed the threshold; the network did not.")
        )
    return Finding(Guarantee.WITNESS, lift(oracle, columns, x), tuple(notes))


def one_sided(trial: Trial, target: Target, *, inputs: int | None = None) -> Finding:
    n, m = _in_scope(trial).widths[:2]
    needed = one_sided_size(trial.eps, trial.risk, m)
    note = f"The theorem needs {needed:.3g} inputs, or all that there are."
    return _without_threshold(trial, target, inputs or math.ceil(min(needed, n)), note)


def _without_threshold(trial: Trial, target: Target, inputs: int, note: str) -> Finding:
    oracle = trial.oracle
    columns = trial.draw(inputs, 0)
    sample = oracle.view(columns if len(columns) < oracle.widths[0] else None)
    notes = note, f"{len(columns):,} of {oracle.widths[0]:,} inputs were taken."
    if not trial.affords(sample.total):
        return trial.over_budget(sample.total)
    if enumerable(sample):
        witness = target.violation(sample, all_inputs(sample))
    else:
        x, _ = gradient_climb(sample, starting_points(sample, STARTS, trial.rng), float(target.signs))
        witness = target.violation(sample, [torch.cat([x, torch.zeros_like(x[:1])])])
    if witness is not None:
        return Finding(Guarantee.WITNESS, lift(oracle, columns, witness), notes)
    if not enumerable(sample):
        return Finding(Guarantee.SEARCHED, notes=(*notes, INEXACT))
    if len(columns) < oracle.widths[0]:
        return Finding(Guarantee.SEARCHED, notes=(*notes, "A smaller sample voids the guarantee."))
    return Finding(Guarantee.EXACT, notes=notes)


def _in_scope(trial: Trial) -> Oracle:
    if not trial.oracle.shallow or trial.oracle.n_outputs != 1:
        raise ModelError("the paper's testers take one hidden ReLU layer and one output; use method 'probe'")
    if max(trial.eps, trial.risk) >= 0.5:
        raise ArgumentError(
            f"eps is {trial.eps} and risk {trial.risk}; the paper's testers need both below 0.5"
        )
    return trial.oracle


def _maximise(trial: Trial, target: Target, sample: Oracle) -> tuple[Tensor, float]:
    sign = float(target.signs)
    if enumerable(sample):
        batches = ((x, sign * forward(sample, x)[0][:, 0]) for x in all_inputs(sample))
        return max(((x[values.argmax()], float(values.max())) for x, values in batches), key=lambda b: b[1])
    x, values = gradient_climb(sample, starting_points(sample, STARTS, trial.rng), sign)
    return x[values.argmax()], float(values.max())


def samples_needed(delta: float, risk: float) -> int:
    """So many uniform inputs all miss a set of share delta with probability at most risk."""
    return math.ceil(min(-math.log(risk) / delta, 1e300))


def vanilla(trial: Trial, target: Target, *, samples: int | None = None, data: Any = None) -> Finding:
    """Run uniform inputs, or the rows of `data`, through the whole network."""
    oracle = trial.oracle
    if not trial.affords(oracle.total):
        return trial.over_budget(oracle.total)
    needed = samples_needed(trial.delta, trial.risk)
    notes: tuple[str, ...] = ()
    if data is None:
        samples = samples or needed
        batches = uniform_inputs(oracle, samples, trial.rng)
    else:
        rows = _rows(data, oracle.widths[0])[:samples]
        samples = len(rows)
        batches = (batch.to(oracle.device).double() for batch in rows.split(batch_size(oracle)))
        notes = ("Delta is a share of the data's distribution, of which the rows must be independent draws.",)
    witness = target.violation(oracle, batches)
    if witness is not None:
        return Finding(Guarantee.WITNESS, witness)
    if samples < needed:
        return Finding(
            Guarantee.SEARCHED, notes=(f"A guarantee takes {needed:.4g} inputs, not {samples:,}.",)
        )
    return Finding(Guarantee.CLOSE, notes=notes)


def _rows(data: Any, n: int) -> Tensor:
    try:
        rows = data.detach() if isinstance(data, Tensor) else torch.from_numpy(np.array(data, np.float64))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError("data is not an array of numbers; give rows of zeros and ones") from error
    if rows.ndim != 2 or rows.shape[1] != n or not len(rows) or not ((rows == 0) | (rows == 1)).all():
        raise ArgumentError(f"data must be rows of {n} zeros and ones; its shape is {tuple(rows.shape)}")
    return rows
