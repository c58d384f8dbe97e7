"""Small discrete domains: one pass over all points answers every question."""

import math

import torch
from torch import Tensor

from ..domain import Domain
from ..network import TINY, UNIT, Network, activate
from ..question import Question
from .problem import Problem
from .space import is_ordered
from .witnesses import Witnesses

MAX_VALUES = 1 << 23
OPERATIONS_PER_SECOND = 4e9
"""A cautious rate for one core, counted as in `worthwhile`."""

Axis = tuple[list[int], Tensor]
"""Columns that vary together, and the values (count, columns) that they take."""


def worthwhile(problem: Problem, seconds: float) -> bool:
    """Whether enumeration applies and is quicker than a search is likely to be."""
    domain, questions = problem.outer, problem.questions
    if problem.domain != domain.replace(step=problem.domain.step):
        return False
    width = domain.upper - domain.lower
    if ((width > 0) & (~domain.integer | (domain.step < width))).any():
        return False
    if any(question.signed and is_ordered(question) for question in questions):
        return False
    counts = width + 1
    for group in domain.one_hot.values():
        counts[list(group.columns)] = len(group.columns) ** (1 / len(group.columns))
    points, chain = float(counts.prod()), problem.chain
    rows = sum(len(question.outputs) for question in questions)
    operations = points * (chain.weights / 6 + 3 * chain.rows + 8 * rows)
    budget = min(seconds / 4, 0.05 * len(questions)) * OPERATIONS_PER_SECOND
    return points * max(len(q.outputs) for q in questions) <= MAX_VALUES and operations <= budget


def enumerate_all(problem: Problem, witnesses: Witnesses) -> Tensor:
    """Record the best pair of every question, and return upper bounds."""
    network, axes = problem.network, _axes(problem.outer, problem.device)
    error = _error(problem)
    tables: dict[int, Tensor] = {}
    uppers, pairs, rows = [], [], []
    for question in problem.questions:
        outputs = question.outputs.to(error)
        if id(question.outputs) not in tables:
            tables = {id(question.outputs): _values(network, axes, outputs)}
        value, pair, row = _answer(network, axes, question, tables[id(question.outputs)])
        uppers.append(value + 2 * (outputs.abs() @ error).max())
        pairs.append(pair)
        rows.append(row)
    witnesses.record(torch.stack(pairs, 2), problem.goals.first, torch.stack(rows, 1))
    return torch.stack(uppers)


def _axes(domain: Domain, device: torch.device) -> list[Axis]:
    axes = []
    for _, group in domain.select(None):
        columns = list(group)
        lower, upper = domain.lower[columns], domain.upper[columns]
        one_hot = next((g for g in domain.one_hot.values() if g.columns[0] in columns), None)
        if one_hot:
            values = torch.eye(len(columns) + one_hot.at_most_one, len(columns)).to(lower)
            values = values[((lower <= values) & (values <= upper)).all(1)]
        else:
            values = lower + torch.arange(int(upper - lower) + 1, device="cpu")[:, None]
        axes.append((columns, values.to(device)))
    return axes


def _values(network: Network, axes: list[Axis], outputs: Tensor) -> Tensor:
    """(rows, points): the outputs on the whole grid, the last axis running fastest."""
    first = network.layers[0]
    # The first layer is a sum of one term for each axis: a block of the grid plus an offset for each block.
    block, offsets = first.bias[:, None], first.bias.new_zeros(len(first.bias), 1)
    widest = max(len(layer.bias) for layer in network.layers)
    for columns, values in reversed(axes):
        term = (first.weight[:, columns] @ values.T)[:, :, None]
        if offsets.shape[1] == 1 and block.shape[1] * len(values) * widest <= 1 << 16:
            block = (term + block[:, None]).flatten(1)
        else:
            offsets = (term + offsets[:, None]).flatten(1)
    results = []
    for part in offsets.split(max(1, (1 << 16) // (widest * block.shape[1])), 1):
        z = (part[:, :, None] + block[:, None]).flatten(1)
        for layer, after in zip(network.layers, network.layers[1:], strict=False):
            h = activate(z, layer.slope[:, None]) if layer.slope.any() else z.clamp_(min=0)
            z = torch.addmm(after.bias[:, None], after.weight, h)
        results.append(outputs @ (network.head(z.T).T if network.head else z))
    return torch.cat(results, 1)


def _answer(
    network: Network, axes: list[Axis], question: Question, table: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The question's value as computed, a pair (n, 2) that reaches it, and the signed output row."""
    varying = [bool(set(columns) & set(question.columns)) for columns, _ in axes]
    outputs = question.outputs.to(table)
    # Axes of one value are left out, as torch limits the number of dimensions.
    shown = [i for i, (_, values) in enumerate(axes) if len(values) > 1]
    table = table.view(-1, *(len(axes[i][1]) for i in shown), 1)
    dims = [place + 1 for place, i in enumerate(shown) if varying[i]] + [table.ndim - 1]
    if question.fill is None:
        other = table.amin(dims, keepdim=True)
    else:
        fill = table.new_zeros(network.n_inputs).index_put_(
            (torch.tensor(question.columns, device=table.device),), question.fill.to(table)
        )
        pinned = [
            (axis[0], fill[None, axis[0]]) if moves else axis
            for axis, moves in zip(axes, varying, strict=True)
        ]
        other = _values(network, pinned, outputs).view(
            [1 if i in dims else n for i, n in enumerate(table.shape)]
        )
    change = table - other
    value, position = (change if question.signed else change.abs()).flatten().max(0)
    index = _unravel(int(position), table.shape)
    fibre = table[tuple(slice(None) if i in dims else slice(at, at + 1) for i, at in enumerate(index))]
    lowest = _unravel(int(fibre.argmin()), fibre.shape)
    pair = table.new_zeros(network.n_inputs, 2)
    at = {
        i: (index[place + 1], (lowest if varying[i] else index)[place + 1]) for place, i in enumerate(shown)
    }
    for i, (columns, values) in enumerate(axes):
        pair[columns] = values[list(at.get(i, (0, 0)))].T
    sign = -1 if not question.signed and change[tuple(index)] < 0 else 1
    if is_ordered(question) and pair[question.columns[0], 0] < pair[question.columns[0], 1]:
        pair, sign = pair.flip(1), -sign
    return value, pair, sign * outputs[index[0]]


def _unravel(position: int, shape: torch.Size) -> list[int]:
    return [position // math.prod(shape[i + 1 :]) % size for i, size in enumerate(shape)]


def _error(problem: Problem) -> Tensor:
    """For each output, a bound on the rounding error of one evaluation and of a weighted sum of them."""
    network = problem.network
    size = problem.root[:, problem.chain.inputs, :2].abs().amax((0, 2, 3))
    relative = 2 * UNIT * (network.n_outputs + 4)
    for layer in network.layers:
        size = (layer.weight.abs() @ size + layer.bias.abs()) * layer.slope.abs().clamp(min=1)
        relative += 2 * UNIT * (layer.weight.shape[1] + 4)
    error = size * relative + TINY
    if head := network.head:
        squash = error.max() + relative + 16 * UNIT * sum(head.weight.shape)
        return squash * head.weight.abs().sum(1) + relative * head.bias.abs()
    return error
