"""What a neuron does to its input, behind one interface. A new curve is a class and an entry in `CURVES`."""

from .activation import Activation, Lines, Passage, Vertex
from .curve import Curve
from .intervals import TINY, UNIT, Hexagon, Interval, Pair
from .kink import Kink
from .registry import CURVES, KINK, AnyCurve, activation_of, kind_of
from .squashing import sigmoid

__all__ = [
    "CURVES",
    "KINK",
    "TINY",
    "UNIT",
    "Activation",
    "AnyCurve",
    "Curve",
    "Hexagon",
    "Interval",
    "Kink",
    "Lines",
    "Pair",
    "Passage",
    "Vertex",
    "activation_of",
    "kind_of",
    "sigmoid",
]
