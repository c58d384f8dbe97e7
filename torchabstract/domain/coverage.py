"""Sizing a box and an ellipsoid so that a given share of fresh rows falls inside.

Rows that shaped a region lie deeper inside it than fresh ones will. So each row is scored against the region
that all the others give, and the size is a quantile of those scores. Both scores have a closed form.
"""

import math

import numpy as np

from .ellipsoid import Ellipsoid

_TIED = 3  # an end that so many rows share, such as a count of 0, is a true limit
# As shares of each column's variance. Thinner than 0.03% of a column's spread, its rounding sets the radius.
_RIDGES = 10.0 ** np.arange(-7, 1.1, 0.5)
_NOISE = 2.0**-19  # an ellipsoid is at least this thick beside a column's magnitude: 16 steps of float32
_TAIL = 5


def quantile(scores: np.ndarray, misses: float) -> float:
    """The score that a fresh row passes with the chance `misses`.

    The k-th largest of n scores is passed with the chance k / (n + 1). For a smaller chance than the rows can
    show, the largest few are continued as an exponential tail.
    """
    ranked, rank = np.sort(scores)[::-1], misses * (len(scores) + 1)
    if rank >= 1:
        return float(np.interp(rank - 1, np.arange(len(ranked)), ranked))
    top = ranked[: _TAIL + 1]
    return float(ranked[0] - (top[:-1] - top[-1]).mean() * math.log(rank))


def widening(values: np.ndarray, misses: float) -> tuple[np.ndarray, np.ndarray]:
    """How far to move the (2, columns) ends of the ranges out, and which rows that would have missed.

    A row's score is the share of the other rows' range by which it passes that range, on its worst column.
    """
    ordered, scores = np.sort(values, axis=0), np.zeros(len(values))
    loose = np.stack([ordered[0] < ordered[_TIED - 1], ordered[-_TIED] < ordered[-1]])
    for rows, gap, others in (
        (values.argmin(0), ordered[1] - ordered[0], ordered[-1] - ordered[1]),
        (values.argmax(0), ordered[-1] - ordered[-2], ordered[-2] - ordered[0]),
    ):
        np.maximum.at(scores, rows[others > 0], gap[others > 0] / others[others > 0])
    margin = quantile(scores, misses)
    return margin * loose * (ordered[-1] - ordered[0]), scores > margin


def fitted_ellipsoid(values: np.ndarray, columns: list[int], misses: float, missed: np.ndarray) -> Ellipsoid:
    """Hotelling's T² over some columns that vary. The rows `missed` by the box count towards `misses`.

    With d = x − mean, M = Σ d·dᵀ + n·ridge and h = dᵀM⁻¹d, a row's squared distance under the mean and M of
    the others is k²h / (1 − kh), where k = n / (n − 1). The ridge makes M invertible for duplicated columns
    and for fewer rows than columns. Of those tried, the one that gives the least volume is taken.
    """
    x = values[:, columns]
    count, centre = len(x), x.mean(0)
    size = np.abs(x).max(0)
    floor = _NOISE * size
    scale = np.maximum((x / size).std(0) * size, floor)
    centred, k = (x - centre) / scale, count / (count - 1)
    spread, turn = np.linalg.eigh(centred.T @ centred + np.diag(count * (floor / scale) ** 2))
    squares = (centred @ turn) ** 2

    def sized(ridge: float) -> tuple[float, float, np.ndarray]:
        scatter = spread.clip(min=0) + count * ridge
        leverage = squares @ (1 / scatter)
        distance = k * np.sqrt(leverage / (1 - k * leverage).clip(min=1e-15))
        radius = quantile(np.where(missed, distance.max(), distance), misses)
        return len(columns) * math.log(radius) + np.log(scatter).sum() / 2, radius, scatter

    _, radius, scatter = min(map(sized, _RIDGES), key=lambda found: found[0])
    triangle = np.linalg.qr((turn * np.sqrt(scatter / count)).T).R
    axes = scale[:, None] * triangle.T * np.sign(np.diag(triangle)) + 0.0
    return Ellipsoid(columns, centre, axes, radius * math.sqrt(count))
