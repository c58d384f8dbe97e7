"""The range of every node over a box, and how far folding in float64 can have moved it."""

import numpy as np
import torch

from ..network import TINY, UNIT
from .folding import Folded
from .tape import ONE, Affine, Array, Kink, Squash, Step, Tape, Whole, absolute, weighted

Box = tuple[Array, Array]

# How far an output of each squashing function moves when no input of it moves by more than 1.
STEEPNESS = {"sigmoid": 0.25, "tanh": 1.0, "softmax": 0.5, "log_softmax": 2.0}


def magnitude(lower: Array, upper: Array) -> Array:
    return np.maximum(abs(lower), abs(upper))


def through_squash(step: Squash, error: Array) -> Array:
    moved = error[step.index]
    return STEEPNESS[step.kind] * (np.full_like(moved, moved.max()) if "softmax" in step.kind else moved)


def _gamma(step: Affine) -> float:
    return 2 * UNIT * (step.weight.shape[1] + min(step.roundings, 16) + 8)


def _range(step: Step, lower: Array, upper: Array) -> Box:
    if isinstance(step, Affine):
        centre = weighted(step.weight, step.index, lower / 2 + upper / 2)
        reach = upper / 2 - lower / 2 + _gamma(step) * magnitude(lower, upper)
        radius = absolute(step.weight, step.index, reach) + TINY
        if step.within:
            return np.fmax(centre - radius, step.within[0]), np.fmin(centre + radius, step.within[1])
        return centre - radius, centre + radius
    low, high = lower[step.index], upper[step.index]
    if isinstance(step, Kink):
        corners = np.stack([low, np.clip(0, low, high), high])
        values = np.where(corners < 0, step.slope * corners, corners)
        low, high = values.min(0), values.max(0)
        return low - 4 * UNIT * abs(low), high + 4 * UNIT * abs(high)
    assert isinstance(step, Squash)
    least = {"tanh": -1.0, "log_softmax": 2 * (low.min() - high.max()) - len(low)}.get(step.kind, 0.0)
    return np.full_like(low, least), np.ones_like(high)


def node_ranges(tape: Tape, box: Box, known: Box | None = None) -> Box:
    """Bounds on every node in exact arithmetic. `known` holds further bounds, which may be infinite."""
    lower, upper = np.zeros(tape.size), np.zeros(tape.size)
    lower[ONE] = upper[ONE] = 1
    lower[tape.inputs], upper[tape.inputs] = box
    for step in tape.steps:
        low, high = _range(step, lower[: step.nodes.start], upper[: step.nodes.start])
        if known:
            low, high = np.fmax(low, known[0][step.nodes]), np.fmin(high, known[1][step.nodes])
        lower[step.nodes], upper[step.nodes] = low, high
    return lower, upper


def node_drift(folded: Folded, box: Box) -> Array:
    """Per node, a bound on |its form on the network's neurons − its value in the model|, both exact."""
    drift = np.zeros(folded.tape.size)
    if not folded.inexact.any():
        return drift
    lower, upper = node_ranges(folded.tape, box)
    extent = magnitude(lower, upper)
    size = extent.copy()  # of the node's form with every term made positive
    for step in folded.tape.steps:
        if isinstance(step, Affine):
            gamma = _gamma(step)
            size[step.nodes] = absolute(step.weight, step.index, size) * (1 + gamma)
            underflow = TINY * (1 + extent[: step.nodes.start].sum())
            fresh = np.where(folded.inexact[step.nodes], gamma * size[step.nodes] + underflow, 0)
            drift[step.nodes] = absolute(step.weight, step.index, drift) * (1 + gamma) + fresh
            continue
        if isinstance(step, Kink):
            negative = upper[step.index] + drift[step.index] < 0
            steepest = np.maximum(abs(step.slope), ~negative)
            drift[step.nodes] = steepest * drift[step.index] * (1 + 4 * UNIT)
        elif isinstance(step, Squash):
            drift[step.nodes] = through_squash(step, drift)
        size[step.nodes] += drift[step.nodes]
    return drift


def _largest_whole(dtype: torch.dtype | None) -> float:
    """Up to here, arithmetic on whole numbers is exact."""
    if dtype is None:
        return 2.0**53
    return 2 / torch.finfo(dtype).eps if dtype.is_floating_point else min(torch.iinfo(dtype).max, 2.0**53)


def broken_index(tape: Tape, box: Box, integer: Array) -> tuple[Whole, int] | None:
    """The first integer cast or table look-up, and a node of it, that may get a value it does not allow."""
    if not any(isinstance(step, Whole) for step in tape.steps):
        return None
    lower, upper = node_ranges(tape, box)
    extent = magnitude(lower, upper)
    fraction = np.zeros(tape.size)  # positive where the node may not be a whole number
    fraction[tape.inputs] = ~integer & ((box[0] != box[1]) | (box[0] % 1 != 0))
    for step in tape.steps:
        if isinstance(step, Affine):
            weight = abs(step.weight)
            large = weighted(weight, step.index, extent) > _largest_whole(step.dtype)
            own = (weight % 1).any(1) | large | (step.roundings > 1)
            fraction[step.nodes] = own | (weighted(weight, step.index, fraction) > 0)
        elif isinstance(step, Kink):
            fraction[step.nodes] = fraction[step.index] + ~np.isin(step.slope, (-1, 0, 1))
        else:
            fraction[step.nodes] = 1
        if isinstance(step, Whole):
            inside = (lower[step.nodes] > step.allowed[0] - 1) & (upper[step.nodes] < step.allowed[1] + 1)
            if (bad := ~inside | (fraction[step.nodes] != 0)).any():
                return step, int(step.index[bad.argmax(), 0])
    return None
