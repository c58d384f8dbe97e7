"""The compiled exp, log and erfc against 40-digit arithmetic."""

import functools
import math

import mpmath
import pytest
import torch

from tests.lanes.backends import elementwise, every_processor

ULP = 2.0**-52


def functions():
    return elementwise(lambda _, a, b, c: (a.exp(), b.log(), c.erfc()), 3)


@functools.cache
@mpmath.workdps(40)
def cases():
    """Arguments over the whole range, with those where the argument reduction changes over."""
    share = torch.rand(200, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 2 - 1
    a = torch.cat([708 * share, share**9, ((share * 900).round() + 0.5) * math.log(2)])
    b = torch.cat(
        [10 ** (315 * share - 7), 1 + share**9 / 2, 2 ** ((share * 9).round() + 0.5 + share * 1e-15)]
    )
    c = torch.cat([7 * share, share**9, 30 * share])
    pairs = (mpmath.exp, a), (mpmath.log, b), (mpmath.erfc, c)
    return (a, b, c), a.new_tensor(
        [[float(function(x)) for x in places.tolist()] for function, places in pairs]
    )


@every_processor
def test_the_errors_are_as_small_as_stated(processor):
    places, exact = cases()
    with processor():
        error = (functions()(0, *places) - exact).abs()
    assert (error[:2] <= 7 * ULP * exact[:2].abs()).all() and (error[2] <= 2.0**-47).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_ends_of_the_ranges(dtype):
    x = torch.tensor([0.0, 1.0, 0.3, 20.0, 1e4, math.inf, math.nan], dtype=dtype)
    both = torch.cat([x, -x])
    found = functions()(0, both, x.repeat(2), both)
    expected = torch.stack([both.exp(), x.repeat(2).log(), both.erfc()])
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert (found[0][both < 0] > 0).all()
