"""One root serves the allowances and every search of a call."""

from unittest.mock import Mock

import pytest
import torch
from torch import nn

import torchabstract as ta
from torchabstract import search
from torchabstract.budget import Budget
from torchabstract.capture import lower
from torchabstract.question import Question, Stop, output_rows
from torchabstract.search import roots

DOMAIN = ta.Domain([-1.0] * 3, [1.0] * 3)


def classifier(*head):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 2), *head)


@pytest.mark.parametrize("head", [(), (nn.Softmax(1),)])
@pytest.mark.parametrize(
    "details",
    [{}, {"fill": torch.tensor([40.0]).double()}, {"within": torch.tensor([[-9.0] * 3, [9.0] * 3]).double()}],
)
def test_a_shared_root_changes_no_answer(head, details):
    lowered = lower(classifier(*head), DOMAIN)
    problem = lowered.network, DOMAIN, [Question((1,), output_rows(0, 2), **details)], Stop(Budget())
    root = search.root_of(lowered.network, lowered.outer, Budget())
    (alone,), (shared,) = search.solve(*problem), search.solve(*problem, root=root)
    assert (shared.lower, shared.upper) == (alone.lower, alone.upper)
    assert [len(low) for low, _ in root.neurons] == [6, 5, 2]


@pytest.mark.parametrize("call", [ta.impact, ta.direction])
def test_a_call_bounds_the_neurons_once(call, monkeypatch):
    search.prepare()
    monkeypatch.setattr(roots, "substituted", counted := Mock(wraps=roots.substituted))
    call(classifier(), DOMAIN)
    assert counted.call_count == 1
