"""Small convex programs over a part. A solver only proposes: what it returns is checked or recomputed."""

import math

import numpy as np
import torch
from torch import Tensor

from ..precision import summing_error
from .constraints import most_on_box
from .part import Part

_SECONDS = 10.0
_ROOMY = 0.9  # a guess is taken if it is no further out in the ellipsoid than this


class _Program:
    """HiGHS over a part's box and constraints, in variables s with x = lower + unit·s."""

    def __init__(self, part: Part, *, whole: bool) -> None:
        import highspy

        self.part, self.highs = part, highspy.Highs()
        options = {"output_flag": False, "time_limit": _SECONDS, "mip_rel_gap": 0.5}
        options |= {"primal_feasibility_tolerance": 1e-10, "mip_feasibility_tolerance": 1e-9}
        for name, value in options.items():
            self.highs.setOptionValue(name, value)
        width = part.upper - part.lower
        self.unit = torch.where(part.integer | (width == 0), 1.0, width)
        self.highs.addVars(len(part), np.zeros(len(part)), (width / self.unit).numpy())
        for column in part.integer.nonzero().flatten().tolist() if whole else ():
            self.highs.changeColIntegrality(column, highspy.HighsVarType.kInteger)

    def add(self, row: Tensor, low: float, high: float, extra: Tensor | None = None) -> float:
        """low ≤ row·x + extra·(the further variables) ≤ high. Returns what the row was divided by."""
        offset, scaled = float(row @ self.part.lower), row * self.unit
        norm = float(scaled.abs().max())
        entries = (scaled if extra is None else torch.cat([scaled, extra])).numpy() / norm
        (used,) = entries.nonzero()
        self.highs.addRow((low - offset) / norm, (high - offset) / norm, len(used), used, entries[used])
        return norm

    def solve(self) -> Tensor | None:
        self.highs.run()
        solution = self.highs.getSolution()
        return self.unit.new_tensor(solution.col_value) if solution.value_valid else None

    def point(self, solution: Tensor) -> Tensor:
        return self.part.nearest_in_box(self.part.lower + self.unit * solution[: len(self.part)])


def inner_point(part: Part) -> Tensor | None:
    """A point of a part, away from its edges where there is room. None if there is none to be found."""
    guess = part.nearest_in_box(part.lower / 2 + part.upper / 2 if part.typical is None else part.typical)
    if ellipsoid := part.ellipsoid:
        guess[list(ellipsoid.columns)] = ellipsoid.centre
    rows, limits = part.linear
    room = (limits - rows @ guess > 0.01 * (rows.abs() @ ((part.upper - part.lower) * ~part.integer))).all()
    if room and part.in_part(guess):
        return guess
    program = _with_margin(part, whole=True)
    program.highs.changeColCost(len(part), -1.0)
    if (deepest := program.solve()) is None:
        return None
    point = program.point(deepest)
    if ellipsoid and ellipsoid.distance(point) > _ROOMY:
        margins = (float(deepest[-1]) * share for share in (0.5, 0.01, 0.0))
        points = (_most_central(part, point, margin) for margin in margins)
        point = next((x for x in points if x is not None and part.in_part(x)), point)
    return point if part.in_part(point) else None


def _with_margin(part: Part, *, whole: bool) -> _Program:
    """The part, with a further variable: the share of its play that every real limit keeps free."""
    program, width = _Program(part, whole=whole), (part.upper - part.lower) * ~part.integer
    program.highs.addVar(0.0, 0.5)
    for row, low, high in zip(*part.slabs, strict=True):
        play = torch.minimum(row.abs() @ width, high - low)[None]
        program.add(row, -math.inf, float(high), play)
        program.add(row, float(low), math.inf, -play)
    for column in width.nonzero().flatten().tolist():
        both = np.array([column, len(part)])
        program.highs.addRow(0.0, math.inf, 2, both, np.array([1.0, -1.0]))
        program.highs.addRow(-math.inf, 1.0, 2, both, np.array([1.0, 1.0]))
    for group in part.one_hot.values():
        members = torch.zeros_like(width)
        members[list(group.columns)] = 1
        program.add(members, float(not group.at_most_one), 1.0)
    return program


def _most_central(part: Part, start: Tensor, margin: float) -> Tensor | None:
    """The point nearest to the ellipsoid's centre that keeps a margin and the integers of `start`."""
    assert part.ellipsoid is not None
    program, ellipsoid, first = _with_margin(part, whole=False), part.ellipsoid, len(part) + 1
    count, highs = len(ellipsoid.columns), program.highs
    highs.setOptionValue("primal_feasibility_tolerance", 1e-8)
    highs.changeColBounds(len(part), margin, margin)
    for column in part.integer.nonzero().flatten().tolist():
        highs.changeColBounds(column, *[float(start[column] - part.lower[column])] * 2)
    highs.addVars(count, -np.ones(count), np.ones(count))  # u / radius
    for column, centre, axis in zip(
        ellipsoid.columns, ellipsoid.centre.tolist(), ellipsoid.axes, strict=True
    ):
        row = torch.zeros_like(start)
        row[column] = 1
        program.add(row, centre, centre, torch.cat([axis.new_zeros(1), -ellipsoid.radius * axis]))
    starts = np.concatenate([np.zeros(first), np.arange(count + 1)]).astype(np.int32)
    diagonal = np.arange(first, first + count, dtype=np.int32)
    highs.passHessian(first + count, count, 1, starts, diagonal, np.ones(count))
    solution = program.solve()
    return None if solution is None else program.point(solution)


def most(part: Part, weights: Tensor) -> Tensor:
    """An upper bound on each row of weights·x over a part.

    For any λ ≥ 0, weights·x ≤ λ·b + (weights − λA)·x, and the last term is bounded on the box or ellipsoid.
    """
    rows, limits = part.linear
    multipliers = weights.new_zeros(len(weights), len(rows))
    plain = _dual_bound(part, weights, multipliers)
    if not len(rows):
        return plain
    program = _Program(part, whole=False)
    norms = [program.add(row, -math.inf, float(limit)) for row, limit in zip(rows, limits, strict=True)]
    for costs, found in zip(-weights * program.unit, multipliers, strict=True):
        scale = float(costs.abs().max()) or 1.0
        program.highs.changeColsCost(len(part), np.arange(len(part)), costs.numpy() / scale)
        if program.solve() is not None:
            found -= (
                scale * limits.new_tensor(program.highs.getSolution().row_dual) / limits.new_tensor(norms)
            )
    return plain.minimum(_dual_bound(part, weights, multipliers.clamp(min=0)))


def _dual_bound(part: Part, weights: Tensor, multipliers: Tensor) -> Tensor:
    rows, limits = part.linear
    rest = weights - multipliers @ rows
    bound = most_on_box(rest, part.lower, part.upper)
    if ellipsoid := part.ellipsoid:
        columns, others = list(ellipsoid.columns), rest.clone()
        others[:, columns] = 0
        bound = bound.minimum(ellipsoid.most(rest[:, columns]) + most_on_box(others, part.lower, part.upper))
    size = multipliers @ (limits.abs() + rows.abs() @ part.size) + weights.abs() @ part.size + bound.abs()
    return multipliers @ limits + bound + summing_error(len(rows)) * size
