import math
import pickle
from types import SimpleNamespace

import pytest
import torch

import torchabstract as ta
from torchabstract import budget as module
from torchabstract import search
from torchabstract.budget import Budget
from torchabstract.network import Layer, Network
from torchabstract.question import Question, Status, Stop


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(steady=100.0, of_day=5000.0)
    monkeypatch.setattr(
        module, "time", SimpleNamespace(monotonic=lambda: now.steady, time=lambda: now.of_day)
    )
    return now


def test_shares(clock):
    whole = Budget.of(10)
    clock.steady += 2
    shares = whole.share(0.5), whole.share(0.5, 1), whole.share(0.1, least=3), whole.share(0.1, least=30)
    assert [share.remaining() for share in shares] == [4, 1, 3, 8]
    assert whole.less(3).remaining() == 5
    clock.steady += 9
    assert whole.spent and whole.share(1, least=1).spent
    assert Budget.of(None).share(0.1).remaining() == math.inf and Budget().share(0).spent
    with pytest.raises(ta.ArgumentError, match="timeout"):
        Budget.of(-1)


def test_an_interruption_reaches_all_shares_and_no_other_budget():
    whole = Budget()
    first, second = whole.share(0.5), whole.less(1)
    first.interrupt()
    assert whole.interrupted and second.spent and not Budget().interrupted
    assert pickle.loads(pickle.dumps(whole)).interrupted


def test_a_budget_travels_to_a_machine_with_another_clock(clock):
    sent = pickle.dumps(Budget.of(10))
    clock.steady, clock.of_day = 7.0, clock.of_day + 3
    assert pickle.loads(sent).remaining() == 7


def test_a_question_overrides_the_stop():
    torch.manual_seed(0)
    first, last = torch.randn(12, 3).double(), torch.randn(1, 12).double()
    hidden = Layer(first, torch.randn(12).double(), torch.zeros(12).double())
    network, row = Network((hidden, Layer.affine(last, last.new_zeros(1)))), torch.ones(1, 1).double()
    levels = [{}, {"prove": 1e3}, {"atol": 1e3}, {"refute": 1e-3}]
    questions = [Question((0,), row, **level) for level in levels]
    tight, *early = search.solve(network, ta.Domain([-2.0] * 3, [2.0] * 3), questions, Stop(Budget()))
    assert [answer.status for answer in early[:2]] == [Status.DECIDED, Status.CLOSED]
    assert early[2].lower > 1e-3 and tight.upper <= 1.01 * tight.lower
    assert all(tight.upper < answer.upper < 1e3 for answer in early)
