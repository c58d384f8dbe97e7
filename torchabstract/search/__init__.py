"""Batched branch and bound on two copies of a network. docs/engine.md explains how it works."""

from .api import find_witnesses, maximize, neuron_bounds, prepare, replay, slope_bounds, solve
from .driver import Progress

__all__ = [
    "Progress",
    "find_witnesses",
    "maximize",
    "neuron_bounds",
    "prepare",
    "replay",
    "slope_bounds",
    "solve",
]
