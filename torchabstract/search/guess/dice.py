"""Random numbers inside kernels, the same on every device."""

from itertools import count

from torch import Tensor

from ...lanes import Index, number


class Dice:
    """Uniform numbers in [0, 1) from a hash of the lane, the row and the place in the code."""

    def __init__(self, seed: Tensor) -> None:
        self._seed, self._throws = seed, count(1)

    def __call__(self, row: Index = 0) -> Tensor:
        bits = (self._seed + next(self._throws) * 0x2545F4914F6CDD) * 0x5851F42D4C957F2D + number(row).long()
        for factor in 0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35:
            bits = (bits ^ (bits >> 29)) * factor
        return ((bits >> 20) & (2**40 - 1)).double() * 2.0**-40
