from dataclasses import replace

import pytest
import torch

from tests.search.oracles import after_rounds, by_torch, refined, values_of
from tests.search.test_effort import network_of, real
from torchabstract import search
from torchabstract.budget import Budget
from torchabstract.network import Head
from torchabstract.question import Question, Status, Stop, output_rows
from torchabstract.search.softmax import as_sigmoid


def classifier(classes, seed=0):
    scales = torch.linspace(1, 2, classes).double()
    return replace(network_of([3, 8, classes], seed), head=Head("softmax", scales.diag(), scales))


@pytest.mark.parametrize("classes", [2, 3, 4, 6, 7, 10])
@pytest.mark.parametrize("output", [None, 1])
def test_the_sigmoids_give_the_same_outputs(classes, output):
    network, rows = classifier(classes), output_rows(output, classes)
    spelt = as_sigmoid(network, [Question((0,), rows)])
    x = 30 * torch.randn(200, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert spelt.head.kind == "sigmoid"
    torch.testing.assert_close(by_torch(spelt)(x) @ rows.T, by_torch(network)(x) @ rows.T, rtol=0, atol=1e-8)


@pytest.mark.parametrize(("classes", "output"), [(11, None), (101, 0), (3, [1, -1, 0])])
def test_a_large_softmax_or_a_mixed_row_stays(classes, output):
    network = classifier(classes)
    assert as_sigmoid(network, [Question((0,), output_rows(output, classes))]) is network


@pytest.mark.parametrize(("classes", "output"), [(3, None), (5, 2), (12, 0)])
def test_a_probability_closes(classes, output):
    network, question = classifier(classes), Question((0,), output_rows(output, classes))
    (answer,) = search.solve(network, real(3), [question], Stop(Budget()), progress=after_rounds(400))
    best = values_of(by_torch(network), question, refined(by_torch(network), real(3), question)[:1])
    assert answer.status == Status.CLOSED
    assert float(best) <= answer.upper <= 1.011 * float(best)
