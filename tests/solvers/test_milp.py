"""The MILP against enumeration, which is exact on integer domains."""

import math
from importlib.util import find_spec

import pytest
import torch

from tests.solvers.networks import chain, enumerate_answer, random_case
from torchabstract.budget import Budget
from torchabstract.domain import Constraint, Domain
from torchabstract.question import Question, Status, Stop
from torchabstract.solvers import milp

BACKENDS = [
    "highs",
    pytest.param("gurobi", marks=pytest.mark.skipif(not find_spec("gurobipy"), reason="no Gurobi")),
]
ONE = torch.ones(1, 1, dtype=torch.float64)


def exactly(seconds=None):
    return Stop(Budget.of(seconds), rtol=1e-6, atol=1e-6)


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
        chain(layers), Domain([low], [high]), Question((0,), ONE), Stop(Budget()), backend=backend
    )
    assert truth * (1 - 1e-9) <= answer.upper <= truth * 1.02


def test_a_known_value_leaves_only_the_proof():
    network, domain, question = random_case(1)
    truth = enumerate_answer(network, domain, question)
    answer = milp.optimize(network, domain, question, Stop(Budget()), known=truth)
    assert answer.status is Status.CLOSED
    assert truth <= answer.upper <= 1.01 * truth


def test_no_time_still_gives_a_valid_interval():
    network, domain, question = random_case(2)
    answer = milp.optimize(network, domain, question, exactly(0.0))
    assert answer.status is Status.TIMEOUT
    assert answer.lower <= enumerate_answer(network, domain, question) <= answer.upper < math.inf


@pytest.mark.parametrize("seed", range(8))
def test_constraints_match_enumeration(seed):
    network, box, question = random_case(seed)
    weights = torch.randn(len(box), generator=torch.Generator().manual_seed(seed)).double()
    limit = float((box.sample(9, torch.Generator().manual_seed(0)) @ weights).median()) + 0.01
    domain = box.replace(
        constraints=[Constraint(dict(zip(box.names, weights.tolist(), strict=True)), upper=limit)]
    )
    truth, answer = (
        enumerate_answer(network, domain, question),
        milp.optimize(network, domain, question, exactly()),
    )
    assert (answer.lower, answer.upper) == pytest.approx((truth, truth), rel=1e-4, abs=1e-4)
    assert answer.upper >= truth - 1e-12 and domain.contains(answer.witness[0])
