"""Networks whose answer is known, for checking and timing the testers.

All but parity_pair are lazy: n inputs and m hidden units cost memory for n + m numbers, and `.to_module()`
stores them. Rows and columns are shuffled, and a leftover unit is zero.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..arguments import count
from ..errors import ArgumentError
from .arguments import positive, share
from .weights import Lazy, Weights


def twins(n: int, m: int, *, seed: int = 0) -> Weights:
    """Computes 0: pairs of equal rows with w = +1 and -1 cancel."""
    return _among_twins(n, m, seed, special=0)


def or_twins(n: int, m: int, *, seed: int = 0) -> Weights:
    """Computes OR, as h = 2|x|, yet is two edits from 0."""
    return _among_twins(n, count("m", m, least=2), seed, special=2)


def tilt(n: int, m: int, *, gamma: float = 0.25, sign: int = 1, seed: int = 0) -> Weights:
    """h = sign·⌊gamma·m⌋·|x|: OR or 0, and far from the other for eps < gamma/6 and delta < 1/2."""
    special = share(positive("gamma", gamma, below=1), count("m", m))
    if sign not in (1, -1) or not special:
        raise ArgumentError("tilt needs sign 1 or -1, and gamma·m of at least 1")
    return _among_twins(n, m, seed, special=special, sign=sign)


def needle(n: int, m: int, *, seed: int = 0) -> Weights:
    """h = ⌊m/2⌋·relu(|x on P| − |x off P|) for a set P of 3n/8 inputs: large, but on almost no input."""
    return _among_twins(n, m, seed, special=count("m", m, least=2) // 2, plus=3 * count("n", n, least=3) // 8)


def triples(n: int, m: int, *, seed: int = 0) -> Weights:
    """Computes 0 with no two rows equal: relu((a + b)x) ≤ relu(ax) + relu(bx)."""
    rng = _generator(n, m, seed)
    group, role = np.divmod(rng.permutation(m), 3)
    keys, columns = _keys(rng, m)[group], _keys(rng, n)
    used = group < m // 3

    def read(rows: Tensor, cols: Tensor) -> np.ndarray:
        i = rows.numpy()[:, None]
        bits = _two_bits(keys[i], columns[cols.numpy()])
        a, b = (bits & 1) - np.float32(0.5), (bits >> 1) - np.float32(0.5)
        return (a * (role[i] != 2) + b * (role[i] != 1)) * used[i]

    return Weights([Lazy((m, n), read, 1.0), np.where(role == 0, 1.0, -1.0) * used], bound=1.0)


def _among_twins(
    n: int, m: int, seed: int, *, special: int, sign: int = 1, plus: int | None = None
) -> Weights:
    """`special` equal rows, +1 on `plus` inputs and -1 on the others, with w = sign; the rest are twins."""
    rng = _generator(n, m, seed)
    place = rng.permutation(m) - special
    keys, columns = _keys(rng, m)[place // 2], _keys(rng, n)
    on = rng.permutation(n) < (n if plus is None else plus)
    used = place < (m - special) // 2 * 2

    def read(rows: Tensor, cols: Tensor) -> np.ndarray:
        i, j = rows.numpy()[:, None], cols.numpy()
        high = np.where(place[i] < 0, on[j], _two_bits(keys[i], columns[j]) > 0)
        return (2 * high.view(np.int8) - 1) * used[i]

    return Weights(
        [Lazy((m, n), read, 1.0), np.where(place < 0, sign, 1.0 - place % 2 * 2) * used], bound=1.0
    )


def _generator(n: int, m: int, seed: int) -> np.random.Generator:
    # The sizes join the seed so that a tester with the same seed draws something else.
    return np.random.default_rng([count("seed", seed, least=0), count("n", n), count("m", m)])


def _keys(rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.integers(2**64, size=size, dtype=np.uint64) | np.uint64(1)


def _two_bits(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Random bits that depend only on the position: multiply-shift hashing of a row's and a column's key."""
    return (rows * columns >> np.uint64(62)).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class ParityPair:
    """Two networks that look alike until all k columns of one secret group have been read."""

    yes: Weights  # computes 0 with high probability, if m is large
    no: Weights  # is positive on the rows of `data`
    data: Tensor  # (n/k, n) bool: each group's indicator. The hard distribution is uniform on these rows


def parity_pair(n: int, m: int, k: int = 2, *, seed: int = 0) -> ParityPair:
    """Why testing under an unknown distribution takes about n^(1-1/k) queries."""
    rng = _generator(n, m, seed)
    if count("k", k) not in (2, 4) or n % k or m < 2 * k * k:
        raise ArgumentError("parity_pair needs k = 2 or 4, n a multiple of k, and m of at least 2k²")
    place = rng.permutation(m) - m // (2 * k * k)
    w = np.where(place < 0, -1, 1 - place % 2 * 2).astype(np.int8)
    groups = rng.permutation(n).reshape(-1, k)
    yes, no = 2 * rng.integers(2, size=(2, m, n), dtype=np.int8) - 1
    no[:, groups[:, 0]] = no[:, groups[:, 1:]].prod(2) * (w if k == 2 else -w)[:, None]
    yes[place < 0] = no[place < 0] = 1
    data = np.zeros((n // k, n), bool)
    np.put_along_axis(data, groups, True, 1)
    return ParityPair(Weights([yes, w], bound=1.0), Weights([no, w], bound=1.0), torch.from_numpy(data))
