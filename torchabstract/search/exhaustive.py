"""Small discrete domains: one pass over all points answers every question."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..activations import KINK, Interval, curve
from ..domain import Domain
from ..network import TINY, UNIT, Network
from ..question import Answer, Question, Status, Stop
from .witnesses import proved_change

MAX_VALUES, MAX_AXIS, BLOCK = 1 << 23, 1 << 12, 1 << 16
OPERATIONS_PER_SECOND = 4e9
"""A cautious rate for one core, counted as in `worthwhile`."""


class Axis(NamedTuple):
    """An input, or a one-hot group, and the values that it takes."""

    columns: list[int]
    values: list[list[float]]


def worthwhile(network: Network, domain: Domain, questions: Sequence[Question], seconds: float) -> bool:
    """Whether enumeration applies and is quicker than a search is likely to be."""
    width, size = domain.upper - domain.lower, torch.maximum(-domain.lower, domain.upper)
    exact = (domain.lower.to(network.dtype) == domain.lower) & (size * torch.finfo(network.dtype).eps <= 1)
    if not (exact & ((width == 0) | (domain.integer & (domain.step >= width)))).all():
        return False
    if any((question.signed and question.ordered) or question.within is not None for question in questions):
        return False
    counts = width + 1
    if any(len(group.columns) ** 2 > BLOCK for group in domain.one_hot.values()):
        return False
    for group in domain.one_hot.values():
        counts[list(group.columns)] = (len(group.columns) + group.at_most_one) ** (1 / len(group.columns))
    if counts.max() > MAX_AXIS:
        return False
    points, rows = float(counts.prod()), [len(question.outputs) for question in questions]
    passes = 1 + sum(question.fill is not None for question in questions) / 2
    each = passes * sum(layer.weight.numel() / 6 + 3 * len(layer.bias) for layer in network.layers) + 8 * sum(
        rows
    )
    affordable = min(seconds / 4, 0.05 * len(questions)) * OPERATIONS_PER_SECOND
    return points * max(rows) <= MAX_VALUES and points * each <= affordable


def solve(
    network: Network, domain: Domain, questions: Sequence[Question], stop: Stop
) -> tuple[list[Answer], bool]:
    """Exact answers up to rounding, and whether the bound on that is small; in deep networks it is not."""
    error, axes = _rounding(network, domain, questions), _axes(domain)
    if not error.max() < 1e100:
        return [], False
    sharp = True
    table, tabled, uppers, pairs, rows = error, None, [], [], []
    for question in questions:
        outputs = question.outputs.to(error)
        if question.outputs is not tabled:
            table, tabled = _values(network, axes, outputs), question.outputs
            values = Interval(table.amin(1), table.amax(1))
            scale = (values.width + 1e-4 * values.magnitude).max()
            sharp &= bool((outputs.abs() @ error).max() <= 1e-7 * scale)
        value, pair, row = _answer(network, axes, question, outputs, table)
        uppers.append(value + 2 * float((outputs.abs() @ error).max()) + TINY)
        pairs.append(pair)
        rows.append(row)
    with torch.inference_mode(False):  # They leave the search.
        witnesses = error.new_tensor(pairs)
    lowers = proved_change(network, witnesses, torch.stack(rows)).tolist()
    lowers = [
        low if question.signed else max(low, 0.0) for low, question in zip(lowers, questions, strict=True)
    ]
    return [
        Answer(low, high, witness, stop.of(question).status(low, high, Status.LOOSE))
        for low, high, witness in zip(lowers, uppers, witnesses.cpu(), strict=True)
    ], sharp


def _axes(domain: Domain) -> list[Axis]:
    lower, upper, axes = domain.lower.tolist(), domain.upper.tolist(), []
    for group in domain.one_hot.values():
        columns = list(group.columns)
        choices = [[float(i == chosen) for i in columns] for chosen in columns + [-1] * group.at_most_one]
        allowed = [
            x for x in choices if all(lower[i] <= v <= upper[i] for i, v in zip(columns, x, strict=True))
        ]
        axes.append(Axis(columns, allowed))
    for i in sorted(set(range(len(domain))).difference(*(axis.columns for axis in axes))):
        axes.append(Axis([i], [[lower[i] + k] for k in range(int(upper[i] - lower[i]) + 1)]))
    return axes


def _values(network: Network, axes: list[Axis], outputs: Tensor) -> Tensor:
    """(rows, points): the outputs on the whole grid, the last axis running fastest."""
    first, widest = network.layers[0], max(len(layer.bias) for layer in network.layers)
    # The first layer is a sum of one term for each axis: a block of the grid plus an offset for each block.
    block, offsets = first.bias[:, None], first.bias.new_zeros(len(first.bias), 1)
    for columns, values in reversed(axes):
        term = (first.weight[:, columns] @ outputs.new_tensor(values).T)[:, :, None]
        if offsets.shape[1] == 1 and block.shape[1] * len(values) * widest <= BLOCK:
            block = (term + block[:, None]).flatten(1)
        else:
            offsets = (term + offsets[:, None]).flatten(1)
    results, rectified = [], [not (layer.curves or layer.slope.any()) for layer in network.layers]
    for part in offsets.split(max(1, BLOCK // (widest * block.shape[1])), 1):
        z = (part[:, :, None] + block[:, None]).flatten(1)
        for layer, after, relu in zip(network.layers, network.layers[1:], rectified, strict=False):
            h = z.clamp_(min=0) if relu else layer.activate(z.T).T
            z = torch.addmm(after.bias[:, None], after.weight, h)
        results.append(outputs @ (network.head(z.T).T if network.head else z))
    return torch.cat(results, 1)


def _answer(
    network: Network, axes: list[Axis], question: Question, outputs: Tensor, table: Tensor
) -> tuple[float, list[list[float]], Tensor]:
    """The question's value as computed, a pair that reaches it, and the output row with its sign."""
    moves = [axis.columns[0] in question.columns for axis in axes]
    moving, kept = (
        [axis for axis, m in zip(axes, moves, strict=True) if m == side] for side in (True, False)
    )
    # Axes of one value are left out, as torch limits the number of dimensions.
    shown = [(len(axis.values), m) for axis, m in zip(axes, moves, strict=True) if len(axis.values) > 1]
    order = sorted(range(len(shown) + 1), key=lambda dim: dim == 0 or not shown[dim - 1][1])
    grid = table.view(-1, *(count for count, _ in shown)).permute(order).reshape(_count(moving), -1)
    highest, lowest = grid.amax(0), grid.amin(0)
    if question.fill is None:
        pinned, changes = [], highest - lowest
    else:
        pinned = [Axis(list(question.columns), [question.fill.tolist()])]
        filled = _values(network, pinned + kept, outputs).flatten()
        changes = highest - filled if question.signed else torch.cat([highest - filled, filled - lowest])
    best = int(changes.argmax())
    falls, place = divmod(best, grid.shape[1])
    row, rest = divmod(place, _count(kept))
    ends = [int(grid[:, place].argmax()), int(grid[:, place].argmin())]
    x = _point(kept + moving, rest * _count(moving) + ends[falls])
    other = _point(kept + pinned, rest) if pinned else _point(kept + moving, rest * _count(moving) + ends[1])
    return float(changes[best]), [x, other], -outputs[row] if falls else outputs[row]


def _count(axes: list[Axis]) -> int:
    return math.prod(len(axis.values) for axis in axes)


def _point(axes: list[Axis], position: int) -> list[float]:
    point: dict[int, float] = {}
    for columns, values in reversed(axes):
        position, index = divmod(position, len(values))
        point.update(zip(columns, values[index], strict=True))
    return [point[i] for i in range(len(point))]


def _rounding(network: Network, domain: Domain, questions: Sequence[Question]) -> Tensor:
    """For each output, a bound on the rounding error of one evaluation and of a weighted sum of them."""
    size = torch.maximum(-domain.lower, domain.upper)
    for question in questions:
        if question.fill is not None:
            size[list(question.columns)] = size[list(question.columns)].maximum(question.fill.abs().to(size))
    size, relative = size.to(network.device), 2 * UNIT * (network.n_outputs + 4)
    error = torch.zeros_like(size)
    for layer in network.layers:
        reach = layer.weight.abs() @ size + layer.bias.abs()
        error = layer.weight.abs() @ error + 2 * UNIT * (layer.weight.shape[1] + 4) * reach
        reach = reach + 2 * error
        if layer.curves:
            size, steepness = layer.post_interval(-reach, reach).magnitude, layer.steepness(-reach, reach)
            noise = curve.ERROR * (size + (layer.kinds != KINK) * (1 + layer.slope.abs()))
        else:  # the same for kinks alone, in a tenth of the time
            size = reach * (steepness := layer.slope.abs().clamp(min=1))
            noise = 2 * UNIT * size
        error = error * steepness + noise
        size = size + error
    error = error + size * relative + TINY
    if head := network.head:
        squash = error.max() + relative + 16 * UNIT * sum(head.weight.shape)
        return squash * head.weight.abs().sum(1) + relative * head.bias.abs()
    return error
