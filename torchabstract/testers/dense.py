"""The default tester where reading every weight is cheap: the probe, then inputs with many ones."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from .evaluate import batch_size
from .paper import samples_needed, vanilla
from .probe import INPUTS, UNITS, probe
from .result import Finding, Guarantee
from .trial import Target, Trial

CHEAP = 2**27
"""Weights that the default method reads whole."""
DENSITIES = np.linspace(0, 1, 17)[1:]
MOST_SAMPLES = 1000
"""Uniform inputs to run, however small delta is."""


def dense(
    trial: Trial, target: Target, *, inputs: int = INPUTS, units: int = UNITS, repeats: int = 1
) -> Finding:
    """The probe sets few inputs to 1, and a bias can hide every violation from those."""
    oracle = trial.oracle
    if not trial.affords(oracle.total):
        return trial.over_budget(oracle.total)
    sparse = probe(trial, target, inputs=inputs, units=units, repeats=repeats)
    if sparse.witness is not None:
        return sparse
    witness = target.violation(oracle, _of_every_density(trial))
    if witness is not None:
        return Finding(Guarantee.WITNESS, witness)
    return vanilla(trial, target, samples=min(samples_needed(trial.delta, trial.risk), MOST_SAMPLES))


def _of_every_density(trial: Trial) -> Iterator[Tensor]:
    oracle = trial.oracle
    for start in range(0, len(DENSITIES), step := batch_size(oracle)):
        shares = DENSITIES[start : start + step, None]
        yield oracle.tensor(trial.rng.random((len(shares), oracle.widths[0])) < shares)
