"""The abstraction of Backeman et al. as transforms of an FX graph. docs/methods.md explains it."""

from .approximate import difference, overapproximate, underapproximate
from .drawing import draw
from .graph import Color
from .rewrite import color, remove_inputs, split

__all__ = [
    "Color",
    "color",
    "difference",
    "draw",
    "overapproximate",
    "remove_inputs",
    "split",
    "underapproximate",
]
