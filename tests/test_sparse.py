"""Sparse rows against dense matrices, and wide models, which must never get dense tables."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import torchabstract as ta
from torchabstract.sparse import SparseRows

HEADS = [nn.Identity(), nn.Sigmoid(), nn.Tanh(), nn.Softmax(1)]


def whole_numbers(seed, *shape, share=1.0):
    """Their sums are exact in any order."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(-9, 10, shape, generator=generator).double()
    return values * (torch.rand(shape, generator=generator) < share)


@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("share", [0.0, 0.05, 1.0])
def test_sparse_rows_act_as_their_matrix(count, share):
    first, second = whole_numbers(0, count, 20, share=share), whole_numbers(1, 40, 20, share=0.2).abs()
    rest = whole_numbers(2, 40)
    shifted = replace(SparseRows.of(second), rest=rest)
    joined = SparseRows.cat([-SparseRows.of(first), shifted]), torch.cat([-first, second + rest[:, None]])
    vectors = whole_numbers(3, 3, 20)
    for rows, matrix in (SparseRows.of(first), first), joined:
        chosen = torch.arange(len(matrix)) % 3
        assert torch.equal(rows.dense(), matrix)
        assert torch.equal(rows[chosen % 2].dense(), matrix[chosen % 2])
        assert torch.equal(rows.map(torch.relu).dense(), matrix.relu())
        assert torch.equal(rows.abs() @ vectors[0], matrix.abs() @ vectors[0])
        assert torch.equal(rows @ vectors.T, matrix @ vectors.T)
        assert torch.equal(rows.dot(vectors, chosen), (matrix * vectors[chosen]).sum(1))
        assert all(map(torch.equal, rows.ends(), matrix.aminmax(dim=1)))


def wide_model(outputs, head):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, outputs), head).double()


@pytest.mark.parametrize("head", HEADS, ids=str)
@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("output", [None, 0, 77, whole_numbers(0, 120), whole_numbers(0, 120, share=0.03)])
def test_a_wide_model_is_bounded_around_a_grid(head, integer, output):
    model, domain = wide_model(120, head), ta.Domain([-2, -2], [2, 2], integer=integer)
    side = torch.linspace(-2, 2, 5 if integer else 41).double()
    with torch.no_grad():
        values = model(torch.cartesian_prod(side, side)).view(len(side), len(side), -1)
    if output is not None:
        values = values[..., output] if isinstance(output, int) else values @ output
    rounds = iter(range(10))
    report = ta.impact(model, domain, output=output, timeout=None, progress=lambda *_: next(rounds))
    for axis, entry in enumerate(report):
        reached = float((values.amax(axis) - values.amin(axis)).max())
        assert reached <= entry.upper < torch.inf
        assert 0.9 * reached <= entry.lower <= (1.0 if integer else 1.1) * reached


class Squares(TorchFunctionMode):
    """Collects the tensors of at least some size that torch makes."""

    def __init__(self, size):
        super().__init__()
        self.size, self.found = size, {}

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor) and result.ndim == 2 and min(result.shape) >= self.size:
            self.found[result.data_ptr()] = result
        return result


@pytest.mark.parametrize("head", HEADS, ids=str)
@pytest.mark.parametrize("integer", [False, True])
def test_a_wide_model_gets_no_square_table_but_its_rows_and_its_head(head, integer):
    model, domain = wide_model(600, head), ta.Domain([-2, -2], [2, 2], integer=integer)
    rounds = iter(range(2))
    with Squares(600) as squares:
        ta.impact(model, domain, [0], timeout=None, progress=lambda *_: next(rounds))
    assert 1 <= len(squares.found) <= 2
