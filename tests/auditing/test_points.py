"""The pieces that a verdict rests on, against exact fractions and 50-digit arithmetic."""

from fractions import Fraction

import mpmath
import pytest
import torch

from torchabstract.auditing.decisions import LargestClass, SquashedThreshold, rule_for
from torchabstract.auditing.points import evaluate
from torchabstract.network import Head, Layer, Network


def exactly(network, point):
    x = list(map(Fraction, point.tolist()))
    for layer in network.layers:
        rows = zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
        z = [sum(Fraction(w) * v for w, v in zip(row, x, strict=True)) + Fraction(bias) for row, bias in rows]
        x = [v if v > 0 else v * Fraction(slope) for v, slope in zip(z, layer.slope.tolist(), strict=True)]
    return x


def test_outputs_enclose_the_exact_values():
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        values = torch.randn(2, *shape, generator=generator, dtype=torch.float64)
        return values[0] * (3 * values[1]).exp()

    hidden = [Layer(random(6, width), random(6), random(6)) for width in (4, 6, 6)]
    network, points = Network((*hidden, Layer.affine(random(2, 6), random(2)))), random(40, 4)
    values, error = evaluate(network, points)
    for point, centres, radii in zip(points, values.tolist(), error.tolist(), strict=True):
        for truth, centre, radius in zip(exactly(network, point), centres, radii, strict=True):
            assert abs(truth - Fraction(centre)) <= radius
    assert error.max() < 1e-9 * values.abs().max()


@pytest.mark.parametrize("kind", ["sigmoid", "tanh"])
@pytest.mark.parametrize("factor", [3.0, -0.7])
def test_a_bound_on_the_logit_gives_the_clearance_of_the_output(kind, factor):
    one = torch.ones(1, 1, dtype=torch.float64)
    network = Network((Layer.affine(one, 0 * one[0]),), Head(kind, factor * one, 0.2 * one[0]))
    level = 0.2 + 0.4 * factor
    rule = rule_for(level, network, one, all_outputs=True)
    logits = torch.linspace(-30, 30, 41, dtype=torch.float64)[:, None]
    decisions = rule.decide(network(logits))
    highest = (rule.aims(decisions) * logits[:, None]).sum(-1)
    clearance = rule.clearance(decisions, highest)
    assert isinstance(rule, SquashedThreshold)
    with mpmath.workdps(50):
        for z, found in zip(logits[:, 0].tolist(), clearance.tolist(), strict=True):
            truth = abs(factor * getattr(mpmath, kind)(z) + 0.2 - level)
            assert truth - 1e-10 <= found <= truth
    near = logits[:, 0].abs() < 5
    assert torch.allclose(rule.limits(decisions, clearance[:, None])[near], highest[near])
    assert (rule.clearance(decisions, highest + 100) < 0).all()


def test_bounds_on_the_logits_give_the_lead_of_a_class():
    rule, logits = (
        LargestClass(4),
        3 * torch.randn(200, 4, generator=torch.Generator().manual_seed(0)).double(),
    )
    decisions = rule.decide(logits)
    highest = (rule.aims(decisions) * logits[:, None]).sum(-1)
    lead, clearance = rule.gap(logits.softmax(1)), rule.clearance(decisions, highest)
    assert (clearance < lead).all() and torch.allclose(clearance, lead, atol=1e-10)
    assert (rule.clearance(decisions, highest + 1000) < 0).all()
