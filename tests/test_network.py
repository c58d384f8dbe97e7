"""A layer's shortcuts against its activations, and its rounding against exact fractions."""

from dataclasses import replace
from fractions import Fraction

import pytest
import torch

from tests.search.test_exact import cancelling
from torchabstract.network import Layer


@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_relu_and_the_identity_agree_with_any_other_kink(slope):
    generator = torch.Generator().manual_seed(0)
    low, high = torch.randn(2, 9, 4, generator=generator, dtype=torch.float64).sort(0).values
    quick = Layer(low[:4], low[0], torch.full_like(low[0], slope))
    general, before = replace(quick, kind=quick.kinds), low.clone()
    assert all(map(torch.equal, quick.post_interval(low, high), general.post_interval(low, high)))
    assert torch.equal(quick.activate(low.clone(), overwrite=True), general.activate(low))
    quick.activate(low).zero_()
    assert torch.equal(low, before)


@pytest.mark.parametrize("seed", range(16))
def test_rounding_covers_sums_that_cancel(seed):
    network, domain = cancelling(seed)
    (x,) = domain.sample(1, torch.Generator().manual_seed(seed))
    exact, size, error = list(map(Fraction, x.tolist())), domain.size, torch.zeros_like(x)
    for layer in network.layers:
        x, (size, error) = layer.activate(layer.pre(x)), layer.rounding(size, error)
        sums = [
            Fraction(bias) + sum(Fraction(w) * h for w, h in zip(row, exact, strict=True))
            for row, bias in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
        ]
        exact = [z if z > 0 else z * Fraction(s) for z, s in zip(sums, layer.slope.tolist(), strict=True)]
        for true, computed, most, off in zip(exact, x.tolist(), size.tolist(), error.tolist(), strict=True):
            assert abs(true - Fraction(computed)) <= off < 1e-13 * most
            assert max(abs(true), abs(computed)) <= most
