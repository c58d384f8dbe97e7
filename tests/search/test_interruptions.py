"""Whatever stops or disturbs the search, the intervals hold."""

import math
from unittest.mock import Mock

import pytest
import torch

from tests.lanes.backends import both_backends
from tests.search.oracles import after_rounds, sampled
from tests.solvers.networks import random_network
from tests.soundness.blind import blind_bound
from torchabstract import Domain, ModelError, lanes, search
from torchabstract.budget import Budget
from torchabstract.network import Layer, Network
from torchabstract.question import Question, Status, Stop, output_rows
from torchabstract.search import bounding, capacity, expand
from torchabstract.search.pool import Pool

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
    assert answer.status == Status.INTERRUPTED and reached <= answer.upper < math.inf


def test_the_memory_cap_ends_it_with_the_interval_so_far(reached, monkeypatch):
    monkeypatch.setattr(capacity, "pool_bytes", lambda _: 3_000_000)
    answer = solve(rounds=10_000)
    assert answer.status == Status.MEMORY and reached <= answer.upper < math.inf


@pytest.mark.parametrize("poison", [math.nan, math.inf, -1e30])
def test_broken_multipliers_prove_nothing_false(reached, poison, monkeypatch):
    certify = bounding.certify

    def poisoned(found, cost, chord, multipliers, on_cuts):
        for i in lanes.rows(found.chain.everything):
            multipliers.first[i] = multipliers.first[i] + poison
        return certify(found, cost, chord, multipliers, on_cuts)

    monkeypatch.setattr(bounding, "certify", poisoned)
    with lanes.interpreted():
        assert reached <= blind_bound(NETWORK, DOMAIN, QUESTION, 0.99 * reached, rounds=3) < math.inf


@both_backends
def test_nan_in_the_neuron_bounds_proves_nothing_false(reached, backend, monkeypatch):
    bound = expand.bound

    def poisoned(workers, batch, setting, store, jobs):
        store.box[jobs.parent, :, setting.chain.n + 3] = math.nan
        bound(workers, batch, setting, store, jobs)

    monkeypatch.setattr(expand, "bound", poisoned)
    with backend():
        assert reached <= blind_bound(NETWORK, DOMAIN, QUESTION, 0.99 * reached, rounds=4) < math.inf


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError, MemoryError])
def test_an_exception_gives_no_result(error, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(expand, "bound", fail)
    with pytest.raises(error):
        solve()
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


@pytest.mark.parametrize(("most", "status"), [(40, Status.CLOSED), (0, Status.MEMORY)])
def test_a_full_device_shrinks_the_batch_or_ends_the_search(reached, most, status, monkeypatch):
    bound = expand.bound

    def limited(workers, batch, *arguments):
        if batch > most:
            raise torch.OutOfMemoryError
        bound(workers, batch, *arguments)

    monkeypatch.setattr(expand, "bound", limited)
    answer = solve(Stop(Budget(), rtol=0.5), rounds=100_000)
    assert answer.status == status and reached <= answer.upper < math.inf


def test_values_that_could_overflow_are_refused():
    huge = torch.full((1, 1), 1e100, dtype=torch.float64)
    network = Network((Layer.relu(huge, huge[0]), Layer.affine(huge, huge[0])))
    with pytest.raises(ModelError, match="rescale"):
        search.solve(network, Domain([0], [1]), [Question((0,), output_rows(0, 1))], EXACT)


def test_a_removal_that_runs_out_of_memory_frees_no_slot_in_use(monkeypatch):
    pool = Pool(torch.zeros(6, 3).double(), 1, 0, torch.float32, 1 << 20)
    pool.add(torch.zeros(2).long(), torch.ones(2).double(), pool.take_slots(2), torch.zeros(2).double())
    monkeypatch.setattr(torch, "ones_like", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(torch.OutOfMemoryError):
        pool.remove(torch.tensor([0]))
    assert len(pool) == 2 and not torch.isin(pool.take_slots(2), pool.slot).any()


def test_a_bound_that_failed_to_compute_proves_nothing(reached, monkeypatch):
    bound = expand.bound

    def poisoned(workers, batch, setting, store, jobs):
        bound(workers, batch, setting, store, jobs)
        store.findings[jobs.child, 0] = math.nan

    monkeypatch.setattr(expand, "bound", poisoned)
    with pytest.raises(AssertionError, match="bound of nan"):
        blind_bound(NETWORK, DOMAIN, QUESTION, 0.5 * reached, rounds=4)
