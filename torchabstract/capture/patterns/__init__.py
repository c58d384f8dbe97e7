"""Recognise, on the tape, the activations and normalisations that exporters and users spell out.

As a product, a GELU would cost three neurons in two layers and lose most of what is known about it. Each
pattern returns new nodes of the same exact value, up to a stated gap, or None. The spelt-out steps then go
unused, and the new step answers for their rounding. So a pattern takes only spellings that cannot cancel:
few steps, all in the result's type, with positive weights.
"""

from .curves import gated_curve, scaled_square, softplus_gap, softplus_with_threshold
from .norms import centred, normalisation
from .parts import argument

__all__ = [
    "argument",
    "centred",
    "gated_curve",
    "normalisation",
    "scaled_square",
    "softplus_gap",
    "softplus_with_threshold",
]
