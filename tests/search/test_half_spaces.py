"""Narrowing by the half-space in which a subproblem can exceed the cutoff, and splitting by value."""

import pytest
import torch

from tests.lanes.backends import CPU, both_backends, uncached
from tests.search.oracles import after_rounds, by_torch, precise_value, refined
from tests.search.test_effort import around_a_row, network_of
from tests.soundness.blind import after_raising, blind_search, lost_pairs
from torchabstract import lanes, search
from torchabstract.activations import Interval
from torchabstract.budget import Budget
from torchabstract.lanes import record
from torchabstract.question import Question, Stop, output_rows
from torchabstract.search import bounding, tree
from torchabstract.search.chain import Chain
from torchabstract.search.proof.half_space import HalfSpace

QUESTION = Question((0,), output_rows(0, 1))


def _most(member, chain, boxes, planes, needed, forms, found):
    box, plane = record(Interval, boxes, member), record(torch.Tensor, planes, member)
    found[member] = HalfSpace(chain, box, plane, needed[member]).most(record(torch.Tensor, forms, member))


MOST = uncached(_most)


def knapsack(form, normal, level, box):
    """max form·x with normal·x ≥ level: from the best corner, make the cheapest moves until that holds."""
    x, other = (box.gather(0, (signs > 0).long()[None])[0] for signs in (form, normal))
    for i in (form / normal).abs().argsort():
        if x[i] != other[i] and (missing := level - normal @ x) > 0:
            x[i] = x[i].lerp(other[i], (missing / (normal[i] * (other[i] - x[i]))).clamp(max=1))
    return form @ x


@both_backends
def test_the_bound_on_a_form_is_just_above_the_linear_program(backend):
    generator, count, n = torch.Generator().manual_seed(0), 60, 20
    middle, radius, normal, forms = torch.randn(4, count, n, generator=generator, dtype=torch.float64)
    boxes, offset = torch.stack([middle - radius.abs(), middle + radius.abs()], 1), middle[:, 0] * 3
    needed = (
        offset + (normal * middle).sum(1) + (normal * radius).abs().sum(1) * torch.linspace(0, 0.95, count)
    )
    found, chain = torch.empty_like(needed), Chain.of(network_of([n, 1], 0))
    with backend():
        MOST(CPU, count, chain, boxes, torch.cat([normal, offset[:, None]], 1), needed, forms, found)
    best = torch.stack(list(map(knapsack, forms, normal, needed - offset, boxes)))
    excess = (found - best) / (forms * radius).abs().sum(1)
    assert excess.min() >= -1e-9 and excess.median() <= 0.01


def faults(seed, curve, rounds, share):
    """Of a search without witnesses that is asked to prove a share of the truth."""
    network, domain = network_of([24, 24, 16, 1], seed, curve), around_a_row(24, 0.08)
    pairs = refined(by_torch(network), domain, QUESTION)
    value = precise_value(network, QUESTION, pairs[0])
    upper, finished = blind_search(network, domain, QUESTION, share * value, rounds)
    return (upper < value) + lost_pairs(finished, pairs[:48])


@pytest.mark.parametrize("curve", [None, "silu", "tanh"])
def test_no_pair_above_the_cutoff_is_lost(curve):
    runs = (8, 0.9), (20, 0.8), (40, 0.995)
    assert [faults(seed, curve, *run) for seed in range(3) for run in runs] == [0] * 9


def test_a_cutoff_that_rises_stands_for_what_it_cuts_off():
    """As when a better witness turns up. Few networks show it, so this takes many."""
    for seed in range(25):
        network, domain = network_of([4, 8, 8, 1], seed), around_a_row(4, 0.3)
        value = float(precise_value(network, QUESTION, refined(by_torch(network), domain, QUESTION)[0]))
        upper, finished = blind_search(network, domain, QUESTION, 0.8 * value, 3)
        assert value <= after_raising(finished, value + 0.9 * (upper - value), 20) <= upper


def test_a_plane_that_lies_too_low_is_caught(monkeypatch):
    save = bounding.save_planes

    def lowered(chain, pairs, box, cost, bound, *rest):
        return save(chain, pairs, box, cost, 0.8 * bound, *rest)

    monkeypatch.setattr(bounding, "save_planes", lowered)
    with lanes.interpreted():
        assert any(faults(seed, None, 30, 0.995) for seed in range(3))


def test_splitting_by_value_lowers_a_bound_that_other_splits_leave_stalled(monkeypatch):
    network, domain = network_of([40, 32, 32, 1], 0, "silu"), around_a_row(40, 0.05)

    def gap():
        (answer,) = search.solve(network, domain, [QUESTION], Stop(Budget()), progress=after_rounds(100))
        return answer.upper / answer.lower - 1

    with_values = gap()
    monkeypatch.setattr(tree, "STALLED", -1)
    assert 0 < with_values < 0.7 * gap()
