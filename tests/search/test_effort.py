"""How many subproblems it takes to close a question. Each limit is two or three times what it needs."""

from dataclasses import replace

import pytest
import torch

from tests.search.oracles import after_rounds, sampled
from tests.solvers.networks import random_network
from torchabstract import Domain, search
from torchabstract.activations import kind_of
from torchabstract.budget import Budget
from torchabstract.network import Head
from torchabstract.question import Question, Status, Stop, output_rows
from torchabstract.search.driver import Search


def network_of(widths, seed, curve=None, head=None, rank=None):
    """With a `rank`, the first layer's neurons point mostly along that many directions, as after training."""
    network = random_network(widths, torch.Generator().manual_seed(seed))
    if rank:
        first, *rest = network.layers
        left, sizes, right = torch.linalg.svd(first.weight, full_matrices=False)
        sizes[rank:] *= 0.15
        network = replace(network, layers=(replace(first, weight=left * sizes @ right), *rest))
    if curve:
        *hidden, last = network.layers
        kinds = (torch.full(layer.bias.shape, kind_of(curve)) for layer in hidden)
        network = replace(
            network, layers=(*(replace(a, kind=b) for a, b in zip(hidden, kinds, strict=True)), last)
        )
    one = torch.ones(1, 1).double()
    return replace(network, head=Head(head, one, one[0])) if head else network


def real(n, radius=1.5):
    return Domain([-radius] * n, [radius] * n)


def around_a_row(n, radius):
    """Input 0 takes its whole range."""
    return Domain([-1.5] + [0.3 - radius] * (n - 1), [1.5] + [0.3 + radius] * (n - 1))


ONE_HOT = {"kind": range(6, 14)}
CASES = {
    "two_layers": ([8, 16, 16, 1], real(8), {}, 32_000),
    "deep": ([4, 12, 12, 12, 12, 1], real(4), {}, 17_000),
    "one_wide_layer": ([8, 48, 1], real(8), {}, 25_000),
    "many_inputs": ([60, 16, 8, 1], real(60), {}, 1_500),
    "similar_neurons": ([30, 15, 10, 1], real(30), {"rank": 3}, 25_000),
    "integers": ([16, 22, 10, 1], Domain([0] * 16, [3] * 16, integer=True), {}, 18_000),
    "one_hot": (
        [14, 20, 10, 1],
        Domain([-1] * 6 + [0] * 8, [1] * 14, integer=[False] * 6 + [True] * 8, one_hot=ONE_HOT),
        {},
        6_000,
    ),
    "sigmoid_head": ([8, 16, 8, 1], real(8), {"head": "sigmoid"}, 7_000),
    "tanh": ([4, 10, 10, 1], real(4), {"curve": "tanh"}, 3_000),
    "gelu": ([6, 16, 1], real(6), {"curve": "gelu"}, 1_200),
    "row": ([40, 64, 32, 1], around_a_row(40, 0.05), {}, 4_500),
    "smooth_row": ([40, 32, 32, 1], around_a_row(40, 0.03), {"curve": "silu"}, 1_500),
}


def subproblems(name, monkeypatch):
    """Over three networks, since one alone may be lucky."""
    (widths, domain, options, _), searches, run = CASES[name], [], Search.run
    monkeypatch.setattr(Search, "run", lambda self, progress: searches.append(self) or run(self, progress))
    question = Question((0,), output_rows(0, 1))
    for seed in range(3):
        network = network_of(widths, seed, **options)
        (answer,) = search.solve(network, domain, [question], Stop(Budget()), progress=after_rounds(800))
        assert answer.status == Status.CLOSED
        assert domain.one_hot or sampled(network, domain, question) <= answer.upper
    return sum(finished.tree.bounded for finished in searches)


@pytest.mark.parametrize("name", CASES)
def test_few_subproblems_close_a_question(name, monkeypatch):
    assert 0 < subproblems(name, monkeypatch) <= CASES[name][3]


@pytest.mark.parametrize("curve", [None, "tanh", "silu"])
def test_the_slope_bound_is_near_the_witness_with_many_inputs(curve):
    network, domain, question = (
        network_of([100, 32, 32, 1], 0, curve),
        real(100),
        Question((0,), output_rows(0, 1)),
    )
    (answer,) = search.find_witnesses(network, domain, [question], Stop(Budget()))
    (bound,) = search.slope_bounds(network, domain, [question], Budget())
    assert answer.lower <= bound <= 2 * answer.lower
