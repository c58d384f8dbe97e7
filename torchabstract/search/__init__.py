"""Batched branch and bound on two copies of a network. docs/engine.md explains how it works."""

from .api import find_witnesses, maximize, neuron_bounds, prepare, replay, root_of, slope_bounds, solve
from .driver import Progress
from .roots import Root

__all__ = [
    "Progress",
    "Root",
    "find_witnesses",
    "maximize",
    "neuron_bounds",
    "prepare",
    "replay",
    "root_of",
    "slope_bounds",
    "solve",
]
