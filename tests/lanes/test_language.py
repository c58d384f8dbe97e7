"""Each primitive gives the same in machine code, on any processor, as in torch."""

import math
import pickle
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor

from tests.lanes.backends import CPU, both_backends, elementwise, every_processor, uncached
from torchabstract import lanes
from torchabstract.lanes import Variable, clamp, maximum, minimum, number, ratio, record, rows, table, where

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -3.0, 1e-30, 1e30, math.inf, -math.inf, math.nan]


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def _arithmetic(count, a, b):
    choices = maximum(a, b), minimum(a, b), maximum(0.0, a), clamp(a, -1.0, b), ratio(a, b, 7.0)
    tests = a < b, a <= b, a > b, a >= b, a == b, a != b, ~(a < b) & (b > 0) | (a == 0), (a > 0) ^ (b > 0)
    simple = a + b, a - b, 1 - a, a * b, a / b, 2 / a, -a, a * count, where(count > 2, a, 0.25)
    whole = where(a.abs() < 9, a, 0.0).long()
    bits = whole << 3, whole >> 1, (whole * 0x5851F42D4C957F2D >> 45) & 1023
    return [
        x.to(a.dtype) for x in (*choices, *tests, *simple, a.abs(), a.floor(), a.ceil(), a.round(), *bits)
    ]


@every_processor
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_arithmetic_is_that_of_torch_also_for_nan_and_infinity(dtype, processor):
    a, b = torch.cartesian_prod(*[torch.tensor(SPECIAL, dtype=dtype)] * 2).T
    expected = torch.stack(_arithmetic(3, a, b))
    with processor():
        same(elementwise(_arithmetic, len(expected))(3, a, b), expected)


def test_a_nan_counts_only_in_the_first_place():
    nan, one = torch.tensor([math.nan, 1.0])
    assert maximum(one, nan) == minimum(one, nan) == 1
    assert maximum(nan, one).isnan() and minimum(nan, one).isnan()


class Three(NamedTuple):
    a: Tensor
    b: Tensor
    c: Tensor


@dataclass(frozen=True, eq=False)
class Job(lanes.Pack):
    values: Tensor  # (batch, 3, width)
    weights: Tensor
    chosen: Tensor
    sizes: np.ndarray
    factor: float
    products: Tensor  # (batch, 3, 2·height + width)
    totals: Tensor


OPTIONS = [lambda x: (x + 1,), lambda x: (x * 2,), lambda x: (x * x,)]


def _work(member, job, height, width):
    values, out = table(Three, width), table(Three, 2 * height + width)
    total, highest, listed, turns, skipped = (
        Variable(),
        Variable(-math.inf),
        Variable(),
        Variable(),
        Variable(),
    )
    for i in rows(slice(0, width)):
        values[i] = record(Three, job.values, member)[i]
        total.add(values.a[i] * number(i) * job.factor)
        highest.raise_to(where(number(i) == 1, math.nan, values.b[i]))
    weight = lanes.matrix(job.weights, 1, height, width)
    lanes.multiply(weight, values, out)
    lanes.multiply(weight, values, out.shifted(height), absolute=True)
    lanes.multiply(weight.T, out, out.shifted(2 * height))
    for i in rows(slice(0, 2 * height + width)):
        record(Three, job.products, member)[i] = out[i]
    for i in lanes.listed(job.chosen, slice(1, job.sizes[1])):
        listed.add(values.c[i])
    for step in lanes.sequence(0, lanes.largest(values.a[0].abs())):
        turns.add((values.a[0].abs() > step).double())
    for _ in lanes.only_if(width > 4):
        for _ in lanes.if_any(values.a[0] > 3):
            skipped.set(where(values.a[0] > 3, values.a[0], 0.0))
    row, value = lanes.take_largest(values.c, slice(0, width))
    values.a.put(row, values.b.at(row))
    (switched,) = lanes.switch(job.sizes[0], OPTIONS, values.a.at(row))
    found = (*(x.value for x in (total, highest, listed, turns, skipped)), row, value, switched)
    for place, result in enumerate(found):
        record(Tensor, job.totals, member)[place] = result


def job_of(batch, height, width):
    """Whole numbers, so that the order of a sum does not matter. The outputs have a spare line."""
    generator = torch.Generator().manual_seed(batch)
    values = torch.randint(-4, 5, (width, 3, batch), generator=generator).double().permute(2, 1, 0)
    weights = torch.randint(-9, 9, (1 + height * width,), generator=generator).double()
    outputs = (torch.full((batch + 1, *shape), -77.0).double() for shape in ((3, 2 * height + width), (8,)))
    return Job(values, weights, torch.arange(width).flip(0), np.array([batch % 3, width]), 0.5, *outputs)


def check(job, height, width):
    weight, (a, b, c) = job.weights[1:].view(height, width), job.values.unbind(1)
    product = job.values @ weight.T
    same(job.products[:-1], torch.cat([product, job.values @ weight.abs().T, product @ weight], 2))
    row, first = width - 1 - c.flip(1).argmax(1), a[:, 0]
    expected = [
        a @ torch.arange(width).double() / 2,
        b[:, torch.arange(width) != 1].amax(1),
        c[:, :-1].sum(1),
        first.abs(),
        first * (first > 3) * (width > 4),
        row.double(),
        c.amax(1),
        *OPTIONS[job.sizes[0]](b.gather(1, row[:, None])[:, 0]),
    ]
    same(job.totals[:-1], torch.stack(expected, 1))
    assert (job.products[-1] == -77).all() and (job.totals[-1] == -77).all()


SHAPES = [(1, 1, 1), (7, 3, 2), (8, 8, 5), (17, 9, 4), (33, 13, 20), (500, 2, 30)]
WORK = uncached(_work)


def check_all(work, workers=CPU):
    for batch, height, width in SHAPES:
        work(workers, batch, job := job_of(batch, height, width), height, width)
        check(job, height, width)


@every_processor
def test_loops_tables_and_products_in_machine_code(processor):
    with processor():
        check_all(uncached(_work))


def test_loops_tables_and_products_in_torch():
    with lanes.interpreted():
        check_all(WORK)


def test_threads_share_the_members():
    with lanes.Workers(CPU.device, 3) as workers:
        check_all(WORK, workers)


@both_backends
def test_a_copy_of_a_pack_does_not_use_the_addresses_of_the_original(backend):
    with backend():
        WORK(CPU, 7, job := job_of(7, 3, 2), 3, 2)
        copy = pickle.loads(pickle.dumps(job))
        copy.values.neg_()
        WORK(CPU, 7, copy, 3, 2)
    check(copy, 3, 2)
    check(job, 3, 2)


def test_a_kernel_cannot_branch_on_its_numbers():
    with pytest.raises(TypeError, match="cannot branch"):
        elementwise(lambda _, x: [x if x > 0 else -x], 1)(0, torch.ones(2))
