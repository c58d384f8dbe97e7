"""The MILP against enumeration, which is exact on integer domains."""

import itertools
import math
import time
from importlib.util import find_spec

import pytest
import torch

from tests.solvers.networks import chain, random_network
from torchabstract.domain import Domain, OneHot
from torchabstract.question import Question, Status, Stop
from torchabstract.solvers import milp

BACKENDS = [
    "highs",
    pytest.param("gurobi", marks=pytest.mark.skipif(not find_spec("gurobipy"), reason="no Gurobi")),
]
ONE = torch.ones(1, 1, dtype=torch.float64)


def exactly(seconds=30.0):
    return Stop(time.monotonic() + seconds, rtol=1e-6, atol=1e-6)


def enumerate_answer(network, domain, question):
    ranges = [range(int(low), int(high) + 1) for low, high in zip(domain.lower, domain.upper, strict=True)]
    points = torch.tensor(list(itertools.product(*ranges)), dtype=torch.float64)
    points = points[domain.contains(points)]
    columns = list(question.columns)
    if question.fill is None:
        x, other = points.repeat_interleave(len(points), 0), points.repeat(len(points), 1)
        reach = torch.zeros(len(domain), dtype=torch.float64)
        reach[columns] = domain.step[columns]
        allowed = ((x - other).abs() <= reach).all(1)
        if question.signed and len(columns) == 1:
            allowed &= (x >= other).all(1)
        x, other = x[allowed], other[allowed]
    else:
        x, other = points, points.clone()
        other[:, columns] = question.fill
    change = (network(x) - network(other)) @ question.outputs.T
    return float((change if question.signed else change.abs()).max())


def random_case(seed):
    generator = torch.Generator().manual_seed(seed)
    network = random_network([5, 4, 3, 2], generator, slopes=[0.0, 0.0, 0.0, 0.1, 1.0, -1.0, 2.0])
    domain = Domain(
        [-2, 0, 0, 0, 0],
        [2, 3, 1, 1, 1],
        integer=[True] * 5,
        one_hot={"kind": OneHot((2, 3, 4), at_most_one=seed % 2 == 0)},
        step=[2, math.inf, math.inf, math.inf, math.inf],
    )
    columns = [(0,), (1,), (2, 3, 4), (0, 1), (0, 2, 3, 4)][seed % 5]
    fill = torch.rand(len(columns), generator=generator, dtype=torch.float64) if seed % 3 == 0 else None
    outputs = torch.randn(1 + seed % 2, 2, generator=generator, dtype=torch.float64)
    return network, domain, Question(columns, outputs, fill, signed=seed % 4 == 1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("relational", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_every_kind_of_question_matches_enumeration(seed, relational, backend):
    network, domain, question = random_case(seed)
    truth = enumerate_answer(network, domain, question)
    answer = milp.optimize(network, domain, question, exactly(), relational=relational, backend=backend)
    assert answer.upper >= truth - 1e-12
    assert (answer.lower, answer.upper) == pytest.approx((truth, truth), rel=1e-4, abs=1e-4)
    assert domain.contains(answer.witness[0])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("layers", "low", "high", "truth"),
    [
        ([([[1e6]], [0]), ([[1]], [0])], 0, 1e-6, 1),
        ([([[1e-12]], [0]), ([[1e12]], [0])], -1, 1, 1),
        ([([[1]], [0]), ([[1000]], [0])], 0, 8e-6, 8e-3),
        ([([[1], [-1]], [0, 0]), ([[-1e-9, -1e-9]], [1e3])], -1, 1, 1e-9),
        ([([[1]], [-1e6]), ([[1]], [0])], 1e6 - 1, 1e6 + 1, 1),
        ([([[1]], [-0.999999]), ([[1e6]], [0])], 0, 1, 1),
        ([([[3]], [1])], -1, 1, 6),
    ],
)
def test_badly_scaled_networks_keep_their_impact(layers, low, high, truth, backend):
    answer = milp.optimize(
        chain(layers), Domain([low], [high]), Question((0,), ONE), Stop(math.inf), backend=backend
    )
    assert truth * (1 - 1e-9) <= answer.upper <= truth * 1.02


def test_a_known_value_leaves_only_the_proof():
    network, domain, question = random_case(1)
    truth = enumerate_answer(network, domain, question)
    answer = milp.optimize(network, domain, question, Stop(math.inf), known=truth)
    assert answer.status is Status.CLOSED
    assert truth <= answer.upper <= 1.01 * truth


def test_no_time_still_gives_a_valid_interval():
    network, domain, question = random_case(2)
    answer = milp.optimize(network, domain, question, exactly(0.0))
    assert answer.status is Status.TIMEOUT
    assert answer.lower <= enumerate_answer(network, domain, question) <= answer.upper < math.inf
