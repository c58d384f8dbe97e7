"""The domain that some rows stand for."""

import math
from numbers import Real
from typing import Any

import numpy as np

from ..errors import ArgumentError, DomainError
from ..messages import quote
from . import coverage as sizing
from .box import Box
from .ellipsoid import MAX_COLUMNS
from .fields import checked_fields
from .names import as_list
from .one_hot import found_groups
from .rows import Rows, require_valid

SHAPES = ("box", "correlated")
DEFAULT_COVERAGE = 0.99
_FEWEST_ROWS = 5


def arguments(
    rows: Rows,
    *,
    integer: Any = None,
    one_hot: Any = None,
    step: Any = None,
    shape: str = "box",
    coverage: float | None = None,
    margin: float | None = None,
) -> dict[str, Any]:
    """The arguments of Domain for some rows."""
    _check_options(shape, coverage, margin)
    values = rows.values
    lower, upper = values.min(0), values.max(0)
    for i, name in enumerate(rows.names):
        if labels := rows.categories.get(name):
            lower[i], upper[i] = 0, len(labels) - 1

    def box_of(integer: Any, one_hot: Any, step: Any) -> Box:
        return Box(
            **checked_fields(
                lower, upper, rows.names, integer, one_hot, step, rows.categories, rows.uncoded, None
            )
        )

    binary = ((values == 0) | (values == 1)).all(0)
    if integer is None or all(isinstance(key, str) for key in as_list(integer)):
        integer = box_of(binary, None, None).integer_with(() if integer is None else as_list(integer))
    labelled = np.isin(rows.names, list(rows.categories))
    whole = box_of(integer, None, None).integer.numpy()
    if one_hot is None:
        one_hot = found_groups(values, rows.names, np.flatnonzero(binary & whole & ~labelled).tolist())
    box = box_of(integer, one_hot, step)
    require_valid(box, values)
    typical = values.mean(0).clip(lower, upper)
    typical[labelled] = [np.bincount(column.astype(int)).argmax() for column in values[:, labelled].T]
    measured = ~labelled & ~(binary & box.integer.numpy()) & (lower < upper)
    if shape == "correlated" and coverage is None:
        coverage = DEFAULT_COVERAGE
    real = np.flatnonzero(measured & ~box.integer.numpy()).tolist() if shape == "correlated" else []
    return (
        vars(box)
        | {"typical": typical}
        | _sized(values, np.stack([lower, upper]), measured, real, coverage, margin)
    )


def _check_options(shape: Any, coverage: Any, margin: Any) -> None:
    if shape not in SHAPES:
        raise ArgumentError(f'shape is {quote(shape)}; give "box" or "correlated"')
    if coverage is not None and not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ArgumentError(f"coverage is {quote(coverage)}; give a share between 0 and 1, such as 0.99")
    if margin is not None and not (isinstance(margin, Real) and 0 <= float(margin) < math.inf):
        raise ArgumentError(f"margin is {quote(margin)}; give a share of each range, such as 0.05")
    if shape == "box" and coverage is not None and margin is not None:
        raise ArgumentError("coverage and margin both size the box; give one of them")


def _sized(
    values: np.ndarray,
    ends: np.ndarray,
    measured: np.ndarray,
    real: list[int],
    coverage: float | None,
    margin: float | None,
) -> dict[str, Any]:
    """The ranges, wider on the `measured` columns, and an ellipsoid over the `real` ones."""
    if coverage is not None and len(values) < _FEWEST_ROWS:
        raise DomainError(f"{len(values)} rows cannot show a coverage; give at least {_FEWEST_ROWS}")
    if len(real) > MAX_COLUMNS:
        raise DomainError(f'shape="correlated" takes at most {MAX_COLUMNS} real columns, not {len(real)}')
    misses, missed = 1 - (coverage or 1), np.zeros(len(values), bool)
    wider = (margin or 0) * (ends[1] - ends[0])[measured]
    if coverage is not None and margin is None:  # beside an ellipsoid, the box may miss half of the rows
        wider, missed = sizing.widening(values[:, measured], misses / 2 if len(real) > 1 else misses)
    ends[:, measured] += np.array([[-1], [1]]) * wider
    if len(real) < 2:
        return {"lower": ends[0], "upper": ends[1]}
    ellipsoid = sizing.fitted_ellipsoid(values, real, misses, missed)
    low, high = (end.numpy() for end in ellipsoid.bounds())
    ends[:, real] = ends[:, real].clip(low, high)
    return {"lower": ends[0], "upper": ends[1], "ellipsoid": ellipsoid}
