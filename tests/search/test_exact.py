"""The proof core against exact fractions, where sums cancel and only the rounding margins keep a bound true.

Each check also runs with its margins taken away, and must then fail.
"""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import mpmath
import pytest
import torch

from tests.lanes.backends import CPU, both_backends, elementwise, uncached
from torchabstract import Domain, lanes
from torchabstract.activations import Hexagon, Interval, Pair
from torchabstract.lanes import record, rows, table
from torchabstract.network import Layer, Network
from torchabstract.question import Question
from torchabstract.search.chain import Chain
from torchabstract.search.proof import heads
from torchabstract.search.proof.dual import certify, clip
from torchabstract.search.proof.half_space import save_planes
from torchabstract.search.proof.heads import Logits, Squash
from torchabstract.search.proof.propagate import Propagation
from torchabstract.search.proof.slopes import SlopeForms
from torchabstract.search.region import Pairs, Region

ONE = torch.ones(1, 1, dtype=torch.float64)
SEEDS = range(16)


def normal(generator, *shape):
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def cancelling(seed):
    """Neurons come in near twins whose large outgoing weights are opposite. Ranges are far from zero."""
    generator, layers, fan_in = torch.Generator().manual_seed(seed), [], 3
    low = normal(generator, 3) * 10.0 ** (seed % 4 * 2)
    high = low + normal(generator, 3).abs() * 10.0 ** (seed % 3 * -3)
    h = (low + high) / 2
    for width in 2, 2, 1:
        weight = normal(generator, width, fan_in)
        if layers:
            weight[:, fan_in // 2 :] = -weight[:, : fan_in // 2]
            weight = weight * 1e4 + normal(generator, width, fan_in)
        slope = torch.tensor([0.0, 0.1, -1.0, 3.0]).double()[torch.randint(4, (width,), generator=generator)]
        bias = normal(generator, width) - (weight @ h) * (seed % 2)
        if width == 1:
            break
        weight = torch.cat([weight, weight * (1 + 1e-9 * normal(generator, width, fan_in))])
        layers.append(Layer(weight, bias.repeat(2), slope.repeat(2)))
        h, fan_in = layers[-1].activate(layers[-1].pre(h)), 2 * width
    return Network((*layers, Layer.affine(weight, bias))), Domain(low, high)


def exact_rows(network, x):
    found = h = list(map(Fraction, x))
    for layer in network.layers:
        neurons = zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
        z = [sum(Fraction(w) * v for w, v in zip(row, h, strict=True)) + Fraction(b) for row, b in neurons]
        h = [v if v > 0 else v * Fraction(slope) for v, slope in zip(z, layer.slope.tolist(), strict=True)]
        found = found + z
    return found


def corner_pairs(network, domain, question):
    """z, z' and δ of each row, for all pairs of corners."""
    corners = itertools.product(*zip(domain.lower.tolist(), domain.upper.tolist(), strict=True))
    exact = {x: exact_rows(network, x) for x in corners}
    for x, other in itertools.product(exact, repeat=2):
        same = all(a == b for i, (a, b) in enumerate(zip(x, other, strict=True)) if i not in question.columns)
        if same and not (question.ordered and x < other):
            yield [(a, b, a - b) for a, b in zip(exact[x], exact[other], strict=True)]


def _prove(member, chain, region, stop, multipliers, cutoff, boxes, clipped, halved, bounds):
    box, cost, chord, beta = table(Hexagon, chain.rows), *(table(Pair, chain.rows) for _ in range(3))
    for i in rows(chain.everything):
        box[i], beta[i] = record(Hexagon, boxes, member)[i], record(Pair, multipliers, member)[i]
    pairs = Pairs(region, member * 0)
    found = Propagation(chain, pairs, box, region.most, with_cuts=False)
    found.run(slice(1, stop), lambda row: row >= 0, chain.rows)
    for layer in chain.layers():
        for activation, i in chain.neurons(layer):
            chord[i] = Pair(*map(activation.chord, box[i].copies))
    for i in rows(chain.logits):
        cost.first[i], cost.second[i] = 1.0, -1.0
    for i in rows(chain.everything):
        record(Hexagon, boxes, member)[i] = box[i]
    bounds[member] = bound = certify(found, cost, chord, beta, pairs.cutting.table(Pair))
    save_planes(chain, pairs, box, cost, bound, planes := table(Pair, chain.n + 1), torch.float64)
    clip(found, cost, bound - cutoff)
    for i in rows(chain.inputs):
        record(Hexagon, clipped, member)[i] = box[i]
    for i in rows(chain.everything):
        box[i] = record(Hexagon, boxes, member)[i]
    found = Propagation(chain, pairs, box, region.most, with_cuts=False)
    found.keep_above(bound * 0 + cutoff, planes)
    found.run(slice(1, stop), lambda row: row >= 0, chain.rows)
    for i in rows(chain.everything):
        record(Hexagon, halved, member)[i] = box[i]


PROVE = uncached(_prove)


def holds(box, exact):
    return all(
        ends[2 * side] <= value <= ends[2 * side + 1]
        for ends, values in zip(box.T.tolist(), exact, strict=False)
        for side, value in enumerate(values)
    )


def failures(seed, margins=True):
    """The names of the steps that lose a pair of corners."""
    (network, domain), question = cancelling(seed), Question((0,) if seed < 10 else (0, 2), ONE)
    chain, generator = Chain.of(network), torch.Generator().manual_seed(seed)
    chain = chain if margins else replace(chain, gamma=1e-40)
    region = Region.of(domain, [question], torch.float64, CPU.device, inward=False)
    pairs = list(corner_pairs(network, domain, question))
    best = max(pairs, key=lambda pair: pair[-1][2])
    sizes = torch.tensor([0.0, 1e-12, 1e-6, 1.0, 1e9]).double()[:, None, None]
    found, cutoff = set(), math.nextafter(float(best[-1][2]), -math.inf)
    for name, stop in ("propagate", 0), ("substitute", chain.depth + 1):
        boxes = torch.tensor([-1e100, 1e100] * 3, dtype=torch.float64)[:, None].repeat(5, 1, chain.rows)
        clipped, halved, bounds = boxes[:, :, :3].clone(), boxes.clone(), boxes.new_empty(5)
        PROVE(
            CPU,
            5,
            chain,
            region,
            stop,
            sizes * normal(generator, 5, 2, chain.rows),
            cutoff,
            boxes,
            clipped,
            halved,
            bounds,
        )
        assert bounds.isfinite().all() and boxes.abs().max() < 1e50
        checks = {
            name: all(holds(boxes[0], pair) for pair in pairs),
            "certify": float(bounds.min()) >= best[-1][2],
            "clip": all(holds(box, best) for box in clipped),
            "half-space": all(holds(box, best) for box in halved),
        }
        found |= {step for step, passed in checks.items() if not passed}
    return found


@both_backends
def test_boxes_the_dual_bound_and_clipping_hold_in_exact_arithmetic(backend):
    with backend():
        assert [failures(seed) for seed in SEEDS] == [set() for _ in SEEDS]


def test_without_their_margins_they_do_not():
    found = set().union(*(failures(seed, margins=False) for seed in SEEDS))
    assert found == {"propagate", "substitute", "certify", "clip", "half-space"}


def slope_bound_holds(seed, multiplier, scale=1.0, margins=True):
    network, domain = cancelling(seed)
    best = max(pair[-1][2] for pair in corner_pairs(network, domain, Question((0,), ONE)))
    ranges = network.intervals(domain.lower, domain.upper)
    slopes = [layer.slopes(*z) for layer, z in zip(network.layers, ranges, strict=True)]
    first = (network.layers[0].weight[:, :1] * (domain.upper - domain.lower)[0])[None]
    forms = SlopeForms(network, slopes, ONE * scale, first, first[:, :, 0].abs())
    forms.gamma *= margins
    on_neurons, nothing = [ONE.expand(1, 4) * multiplier * scale] * 2, ONE[:, :0]
    bound = float(forms.bound(on_neurons, nothing, nothing, torch.tensor([0])))
    assert math.isfinite(bound)
    return max(bound, 0) >= best * Fraction(scale)  # The step may shrink to nothing.


@pytest.mark.parametrize("scale", [1.0, 1e-200])
@pytest.mark.parametrize("multiplier", [1e-40, 1e-6, 1.0, 1e9])
def test_the_slope_check_holds_for_any_multipliers(multiplier, scale):
    assert all(slope_bound_holds(seed, multiplier, scale) for seed in SEEDS)


def test_without_its_margin_the_slope_check_does_not():
    assert not all(slope_bound_holds(seed, 1e-40, margins=False) for seed in SEEDS)


@pytest.mark.parametrize("scale", [1.0, 1e-200])
def test_the_slope_check_is_sharp_for_one_neuron(scale):
    network = Network((Layer.relu(ONE, 0 * ONE[0]), Layer.affine(ONE, ONE[0])))
    forms = SlopeForms(network, [Interval(0 * ONE[0], ONE[0])], ONE * scale, ONE[None], ONE)
    bound = forms.bound([ONE * scale / 4], ONE[:, :0], ONE[:, :0], torch.tensor([0]))
    assert 1 <= float(bound) / scale <= 1 + 1e-11


def _head(gain, scale, first, second, change, value, tilt, low, high, tilted):
    squash, total = Squash(gain > 0, gain, scale), Interval(low, high)
    plain = squash.value(change), squash.value(change, Interval(second, first))
    turned = Logits(total, total, total).retilted(tilted, tilt, 0 * tilt)
    return (
        *plain,
        squash.tilted_value(tilted, tilt, total, value, scale),
        squash.needed(value, tilt, total),
        turned,
    )


HEAD = elementwise(_head, 5)


def rounded(values, towards):
    return torch.tensor([math.nextafter(float(value), towards) for value in values], dtype=torch.float64)


@mpmath.workdps(80)
def head_failures(gain):
    """Each pair of logits meets a cutoff just below its own change of the output.

    Every other pair gets the tilt whose line touches the contour at that very pair.
    """
    generator = torch.Generator().manual_seed(0)
    change, middle, scale, spread = (10 ** (normal(generator, 300) * spread) for spread in (5, 1, 3, 3))
    middle = middle * normal(generator, 300).sign() * (torch.arange(300) % 3 > 0)
    first, second = middle + change / 2, middle - change / 2
    touching = torch.arange(300) % 2 == 0
    log_slopes = [-(gain * z).abs() - 2 * (-(gain * z).abs()).exp().log1p() for z in (first, second)]
    tilt = ((log_slopes[1] - log_slopes[0]) / 2).tanh().where(touching, normal(generator, 300).tanh())
    a, b, s, t = ([*map(mpmath.mpf, column.tolist())] for column in (first, second, scale, tilt))
    exact = [
        s * (mpmath.sigmoid(gain * a) - mpmath.sigmoid(gain * b)) for s, a, b in zip(s, a, b, strict=True)
    ]
    changes, totals = ([a + sign * b for a, b in zip(a, b, strict=True)] for sign in (-1, 1))
    objectives = [d - t * m for d, t, m in zip(changes, t, totals, strict=True)]
    low, high = rounded(totals, -math.inf) - spread, rounded(totals, math.inf) + spread * (tilt < 0.5)
    change, cutoff = rounded(changes, math.inf), rounded(exact, -math.inf)
    *bounds, needed, turned = HEAD(
        gain, scale, first, second, change, cutoff, tilt, low, high, rounded(objectives, math.inf)
    )
    near = [bound <= cutoff + share * scale for bound, share in zip(bounds[1:], (1e-6, 2e-4), strict=True)]
    assert near[0][change < 1e6].all() and near[1][touching & (change < 10) & (spread < 1e6)].all()
    pairs = [*((bound, exact) for bound in bounds), (turned, changes), (-needed, [-j for j in objectives])]
    return sum(
        bound < value for found, values in pairs for bound, value in zip(found.tolist(), values, strict=True)
    )


@both_backends
@pytest.mark.parametrize("gain", [1.0, 2.0])
def test_a_head_keeps_every_pair_that_exceeds_the_cutoff(gain, backend):
    with backend():
        assert head_failures(gain) == 0


def test_without_its_margin_a_head_does_not(monkeypatch):
    monkeypatch.setattr(heads, "ROUNDING", 0.0)
    with lanes.interpreted():
        assert head_failures(1.0) > 0
