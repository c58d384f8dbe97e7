"""Exact signs of a network's outputs, from big integers held as tensors of 16-bit digits.

Every float is an integer times a power of two, so the whole forward pass is integer arithmetic. Products of
digits are so small that float64 matrix products sum them without rounding, in any order and on any device.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from .oracle import Oracle

BITS = 16
SHIFT = 2
"""Weights are multiplied by 2^SHIFT, which puts the smallest float64, 2^-1074, on a digit's boundary."""
TERMS = 2**20
"""So many products of two digits sum to less than 2^53."""

Digits = dict[int, Tensor]
"""The numbers Σ digits[place] · 2^(BITS·place), element by element."""


def exact_positive(oracle: Oracle, x: Tensor) -> Tensor:
    """Whether each output is above 0 in exact arithmetic, for a batch of inputs of zeros and ones."""
    digits = {0: x}
    for layer in range(oracle.depth - 1):
        digits, negative = _carry(_affine(oracle, layer, digits), rectify=oracle.weights.relu[layer])
        digits = {place: digit.double() for place, digit in digits.items() if digit.any()}
        digits = digits or {0: torch.zeros_like(negative, dtype=torch.float64)}
    sums = _affine(oracle, oracle.depth - 1, digits)
    return _carry({place: -oracle.readout(total) for place, total in sums.items()}, rectify=True)[1]


def _split(values: Tensor) -> Iterator[tuple[int, Tensor]]:
    """The signed digits of 2^SHIFT · values, highest first, without the places that are zero throughout."""
    while peak := float(torch.stack(values.aminmax()).abs().max()):
        place = (math.frexp(peak)[1] - 1 + SHIFT) // BITS
        # A tensor, because a GPU divides by a scalar through its reciprocal, which can overflow.
        unit = values.new_tensor([math.ldexp(1, BITS * place - SHIFT)])
        digit = (values / unit).trunc_()
        yield place, digit
        values = torch.addcmul(values, digit, unit, value=-1)


def _affine(oracle: Oracle, layer: int, inputs: Digits) -> Digits:
    """A layer's pre-activations times 2^(SHIFT·(layer + 1)), as int64 sums that still need carrying."""
    shape = len(next(iter(inputs.values()))), oracle.widths[layer + 1]
    sums: Digits = defaultdict(lambda: torch.zeros(shape, dtype=torch.int64, device=oracle.device))
    for rows, block in oracle.tiles(layer):
        for place, weight in _split(block):
            for other, digit in inputs.items():
                for left, right in zip(digit.split(TERMS, 1), weight.split(TERMS, 1), strict=True):
                    sums[place + other][:, rows] += (left @ right.T).long()
    places, bits = divmod(SHIFT * layer, BITS)
    for place, bias in _split(oracle.bias(layer)):
        sums[place + places] += bias.long() << bits
    return dict(sums) or {0: sums[0]}


def _carry(sums: Digits, *, rectify: bool) -> tuple[Digits, Tensor]:
    """Digits below 2^BITS in size for the same numbers, or for their ReLU; and which numbers are negative."""
    digits = {}
    place = min(sums)
    carry = torch.zeros_like(sums[place])
    while place <= max(sums) or carry.min() < -1 or carry.max() > 0:
        if place in sums:
            carry += sums[place]
        digits[place] = carry & (2**BITS - 1)
        carry >>= BITS
        place += 1
    # As in two's complement, what is left is -1 for a negative number and 0 for any other.
    if rectify:
        keep = ~carry
        return {at: digit.bitwise_and_(keep) for at, digit in digits.items()}, carry < 0
    return digits | {place: carry}, carry < 0
