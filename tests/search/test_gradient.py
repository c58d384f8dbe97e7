"""The bound in proportion to the step, against exact fractions and sampled pairs."""

from dataclasses import replace

import pytest
import torch

from tests.lanes.backends import CPU, both_backends, uncached
from tests.search.oracles import after_rounds, by_torch
from tests.search.test_effort import network_of, real
from tests.search.test_exact import ONE, SEEDS, cancelling, corner_pairs
from torchabstract import search
from torchabstract.activations import Hexagon
from torchabstract.budget import Budget
from torchabstract.lanes import rows, table
from torchabstract.question import Question, Stop
from torchabstract.search.chain import Chain
from torchabstract.search.goals import Goal, Goals
from torchabstract.search.proof.gradient import by_gradient
from torchabstract.search.proof.propagate import Propagation
from torchabstract.search.region import Pairs, Region


@uncached
def _bound(member, chain, margins, region, goals, bounds):
    box, pairs = table(Hexagon, chain.rows), Pairs(region, member * 0)
    for i in rows(chain.everything):
        for side in box.first, box.second, box.delta:
            side.low[i], side.high[i] = -1e100, 1e100
    Propagation(chain, pairs, box, region.most, with_cuts=False).run(slice(1, 0), lambda row: row >= 0, 0)
    bounds[member] = by_gradient(margins, pairs, box, Goal(goals, member))


def bounds_of(network, domain, columns=(0,), margins=True):
    """On the rise and on the fall."""
    chain, question, bounds = Chain.of(network), Question(columns, ONE), torch.empty(2).double()
    region = Region.of(domain, [question], torch.float64, CPU.device, inward=False)
    goals = Goals.of(network, [replace(question, outputs=torch.cat([ONE, -ONE]), signed=True)], [[0]])
    _bound(CPU, 2, chain, chain if margins else replace(chain, gamma=1e-40), region, goals, bounds)
    return bounds.tolist()


def holds(seed, margins=True):
    network, domain = cancelling(seed)
    rise, fall = bounds_of(network, domain, margins=margins)
    return all(-fall <= pair[-1][2] <= rise for pair in corner_pairs(network, domain, Question((0,), ONE)))


@both_backends
def test_it_holds_in_exact_arithmetic(backend):
    with backend():
        assert all(map(holds, SEEDS))


def test_without_its_margins_it_does_not():
    assert not all(holds(seed, margins=False) for seed in SEEDS)


@pytest.mark.parametrize("curve", [None, "tanh", "gelu", "elu"])
@pytest.mark.parametrize("radius", [1e-3, 0.1, 1.5])
def test_no_sampled_pair_beats_it(curve, radius):
    network, domain = network_of([3, 6, 5, 4, 1], 1, curve), real(3, radius)
    x, other = (domain.sample(2000, torch.Generator().manual_seed(seed)) for seed in (0, 1))
    other[:, 1:], x[:500, 0], other[:500, 0] = x[:, 1:], radius, -radius
    change = (by_torch(network)(x) - by_torch(network)(other))[:, 0] * (x - other)[:, 0].sign()
    rise, fall = bounds_of(network, domain)
    assert -fall <= change.min() and change.max() <= rise
    assert radius > 0.01 or max(rise, fall) <= 1.1 * change.abs().max()


def test_it_says_nothing_of_several_inputs():
    assert bounds_of(network_of([3, 6, 1], 0), real(3), (0, 1)) == [torch.inf] * 2


@pytest.mark.parametrize("curve", ["tanh", "silu"])
def test_it_shows_that_a_smooth_network_never_falls(curve):
    """The neurons disagree, but one that passes input 0 on outweighs them."""
    network = network_of([3, 12, 1], 0, curve)
    first, last = network.layers
    first.weight[0], first.kind[0], first.slope[0], last.weight[0, 0] = torch.eye(3)[0], 0, 1.0, 0.45
    question = Question((0,), -ONE, signed=True, prove=1e-9, refute=1e-9)
    (answer,) = search.solve(network, real(3), [question], Stop(Budget(), 0.0), progress=after_rounds(200))
    assert answer.upper <= 1e-9
