"""Whatever stops or disturbs the search, the intervals hold."""

import math

import pytest
import torch

from tests.search.oracles import after_rounds, sampled
from tests.solvers.networks import random_network
from torchabstract import Domain, ModelError, search
from torchabstract.budget import Budget
from torchabstract.network import Layer, Network
from torchabstract.question import Question, Status, Stop, output_rows
from torchabstract.search import bounding, budget
from torchabstract.search.relaxation import Relaxation

NETWORK = random_network([8, 24, 24, 1], torch.Generator().manual_seed(0))
DOMAIN = Domain([-2.0] * 8, [2.0] * 8)
QUESTION = Question((2,), output_rows(0, 1))
EXACT = Stop(Budget(), rtol=0.0)


@pytest.fixture(scope="module")
def reached():
    (answer,) = search.find_witnesses(NETWORK, DOMAIN, [QUESTION], EXACT)
    assert answer.lower >= sampled(NETWORK, DOMAIN, QUESTION)
    return answer.lower


def solve(stop=EXACT, rounds=12):
    return search.solve(NETWORK, DOMAIN, [QUESTION], stop, progress=after_rounds(rounds))[0]


def test_no_time_at_all(reached):
    answer = solve(Stop(Budget.of(0)))
    assert answer.status == Status.TIMEOUT and reached <= answer.upper < math.inf


def test_a_callback_stops_it(reached):
    answer = solve()
    assert answer.status == Status.INTERRUPTED and reached <= answer.upper


def test_the_memory_cap_ends_it_with_the_interval_so_far(reached, monkeypatch):
    monkeypatch.setattr(budget, "pool_bytes", lambda _: 3_000_000)
    answer = solve(rounds=10_000)
    assert answer.status == Status.MEMORY and reached <= answer.upper


@pytest.mark.parametrize("poison", [math.nan, math.inf, -1e30])
def test_broken_multipliers_prove_nothing_false(reached, poison, monkeypatch):
    certify = Relaxation.certify
    monkeypatch.setattr(Relaxation, "certify", lambda self, beta, size: certify(self, beta + poison, size))
    assert reached <= solve(Stop(Budget(), prove=0.99 * reached)).upper < math.inf


def test_nan_in_the_neuron_bounds_proves_nothing_false(reached, monkeypatch):
    propagate = bounding.propagate

    def poisoned(chain, space, box, *args, **options):
        box[:, chain.n + 3] = math.nan
        return propagate(chain, space, box, *args, **options)

    monkeypatch.setattr(bounding, "propagate", poisoned)
    monkeypatch.setattr("torchabstract.search.driver.Search.hunt", lambda *_: 1)
    assert reached <= solve(Stop(Budget(), prove=0.99 * reached)).upper < math.inf


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError, MemoryError])
def test_an_exception_gives_no_result(error, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(Relaxation, "certify", fail)
    with pytest.raises(error):
        solve()
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


def test_values_that_could_overflow_are_refused():
    huge = torch.full((1, 1), 1e100, dtype=torch.float64)
    network = Network((Layer.relu(huge, huge[0]), Layer.affine(huge, huge[0])))
    with pytest.raises(ModelError, match="rescale"):
        search.solve(network, Domain([0], [1]), [Question((0,), output_rows(0, 1))], EXACT)
