"""Small discrete domains: one pass over all points answers every question."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..domain import Domain
from ..network import TINY, UNIT, Layer, Network
from ..question import Answer, Question, Status, Stop
from ..sparse import SparseRows
from .witnesses import proved_change

MAX_VALUES, MAX_AXIS, MAX_GROUP = 1 << 23, 1 << 12, 1 << 8

BLOCK = 1 << 15
"""Values of one layer that are worked on at once, so that they stay in the cache."""

LONG_RUN = 256
"""Points in a row that are enough to add at full speed."""

OPERATIONS_PER_SECOND = 4e9
"""A cautious rate for one core, counted as in `worthwhile`."""


class Axis(NamedTuple):
    """An input, or a one-hot group, and the values that it takes."""

    columns: list[int]
    values: list[list[float]]


def worthwhile(network: Network, domain: Domain, questions: Sequence[Question], seconds: float) -> bool:
    """Whether enumeration applies and is quicker than a search is likely to be."""
    lower, upper, step = domain.lower.numpy(), domain.upper.numpy(), domain.step.numpy()
    if max(-lower.min(), upper.max()) > 1 / torch.finfo(network.dtype).eps:
        return False
    if not ((lower == upper) | (domain.integer.numpy() & (step >= upper - lower))).all():
        return False
    if not torch.equal(domain.lower.to(network.dtype).double(), domain.lower):
        return False
    if any((question.signed and question.ordered) or question.within is not None for question in questions):
        return False
    counts = upper - lower + 1
    if any(len(group.columns) > MAX_GROUP for group in domain.one_hot.values()):
        return False
    for group in domain.one_hot.values():
        counts[list(group.columns)] = (len(group.columns) + group.at_most_one) ** (1 / len(group.columns))
    if counts.max() > MAX_AXIS:
        return False
    points, rows = math.prod(counts.tolist()), [len(question.outputs) for question in questions]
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
    if not float(error.max()) < 1e100:
        return [], False
    axes.sort(key=lambda axis: axis.columns[0] not in questions[0].columns)  # which spares `_answer` a copy
    sharp = True
    tabled, uppers, pairs, rows = None, [], [], []
    for question in questions:
        if question.outputs is not tabled:
            outputs, tabled = SparseRows.of(question.outputs.to(error)), question.outputs
            table, noise = _values(network, axes, outputs), float((outputs.abs() @ error).max())
            ends = zip(table.amin(1).tolist(), table.amax(1).tolist(), strict=True)
            sharp &= noise <= 1e-7 * max(high - low + 1e-4 * max(-low, high) for low, high in ends)
        value, pair, row = _answer(network, axes, question, outputs, table)
        uppers.append(value + 2 * noise + TINY)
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


def _values(network: Network, axes: list[Axis], outputs: SparseRows) -> Tensor:
    """(rows, points): the outputs on the whole grid, the last axis running fastest."""
    layers, widest = network.layers, max(len(layer.bias) for layer in network.layers)
    like = outputs.values
    block, offsets = (
        torch.from_numpy(part).to(like) for part in _first_sums(layers[0], axes, BLOCK // widest)
    )
    table = like.new_empty(len(outputs), offsets.shape[1] * block.shape[1])
    count, block = max(1, BLOCK // (widest * block.shape[1])), block[:, None]
    steps = [(before, layer.bias, layer.weight.T) for before, layer in pairwise(layers)]

    @functools.cache  # fresh memory, and even fresh views of it, cost more than the sums
    def rooms(blocks: int) -> tuple[Tensor, list[Tensor]]:
        """For the first layer's sums, and each layer's as (points, neurons), with points running fastest."""
        grids = [like.new_empty(len(layer.bias), blocks, block.shape[2]) for layer in layers]
        return grids[0], [grid.flatten(1).T for grid in grids]

    parts = zip(offsets[:, :, None].split(count, 1), table.split(count * block.shape[2], 1), strict=True)
    for part, values in parts:
        first, (z, *later) = rooms(part.shape[1])
        torch.add(part, block, out=first)
        for (before, bias, weight), room in zip(steps, later, strict=True):
            z = torch.addmm(bias, before.activate(z, overwrite=True), weight, out=room)
        values.copy_(outputs @ (network.head(z) if network.head else z).T)
    return table


def _first_sums(first: Layer, axes: list[Axis], most: int) -> tuple[np.ndarray, np.ndarray]:
    """The first layer's sums, each (neurons, points): a block of the grid, and an offset for each block.

    They take one term for each axis. NumPy is quicker than torch at so many small steps.
    """
    weight, block = first.weight.cpu().numpy(), first.bias.cpu().numpy()[:, None]
    offsets = np.zeros_like(block)
    for columns, values in reversed(axes):
        term = (weight.take(columns, 1) @ np.array(values).T)[:, :, None]
        if offsets.shape[1] == 1 and block.shape[1] < min(LONG_RUN, (most + 1) / len(values)):
            block = (term + block[:, None]).reshape(len(weight), -1)
        else:
            offsets = (term + offsets[:, None]).reshape(len(weight), -1)
    return block, offsets


def _answer(
    network: Network, axes: list[Axis], question: Question, outputs: SparseRows, table: Tensor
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
        pinned, changes = [], highest.sub_(lowest)
    else:
        pinned = [Axis(list(question.columns), [question.fill.tolist()])]
        filled = _values(network, pinned + kept, outputs).flatten()
        changes = highest - filled if question.signed else torch.cat([highest - filled, filled - lowest])
    found = changes.cpu().numpy()  # torch's argmax takes ten times as long
    best = int(found.argmax())
    falls, place = divmod(best, grid.shape[1])
    row, rest = divmod(place, _count(kept))
    line = grid[:, place].cpu().numpy()
    ends = [int(line.argmax()), int(line.argmin())]
    x = _point(kept + moving, rest * _count(moving) + ends[falls])
    other = _point(kept + pinned, rest) if pinned else _point(kept + moving, rest * _count(moving) + ends[1])
    return float(found[best]), [x, other], question.outputs[row].to(table) * (-1 if falls else 1)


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
        size, error = layer.rounding(size, error)
    error = error + size * relative + TINY
    if head := network.head:
        squash = error.max() + relative + 16 * UNIT * sum(head.weight.shape)
        return squash * head.sizes + relative * head.bias.abs()
    return error
