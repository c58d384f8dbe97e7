"""A model is analysed as its own eval() leaves it, and comes back as it was."""

import threading
import types

import pytest
import torch
from torch import nn

import torchabstract as ta
from torchabstract.capture import lower
from torchabstract.capture.borrowing import borrowed

UNIT = ta.Domain([0.0], [1.0])


class Switching(nn.Linear):
    """Ten times as steep in eval mode, by way of `switch`."""

    def __init__(self, switch):
        super().__init__(1, 1, bias=False)
        nn.init.ones_(self.weight)
        self.switch, self.gain, self.after = switch, 1.0, nn.Identity()
        self.settings = types.SimpleNamespace(gain=1.0)

    def train(self, mode=True):
        if mode != self.training:
            self.switch(self, mode)
        return super().train(mode)

    def forward(self, x):
        return self.after(super().forward(x)) * self.gain * self.settings.gain


def merge(module, mode):
    module.weight.data *= 0.0999 if mode else 10  # as with low-rank adapters, undoing it is not exact


def swap(module, mode):
    if not mode:
        module.after = nn.Linear(1, 1, bias=False)
        nn.init.constant_(module.after.weight, 10)


SWITCHES = {
    "attribute": lambda module, mode: setattr(module, "gain", 1 if mode else 10),
    "nested": lambda module, mode: setattr(module.settings, "gain", 1 if mode else 10),
    "weights": merge,
    "layers": swap,
}


@pytest.mark.parametrize("name", SWITCHES)
def test_an_overridden_train_counts(name):
    model = nn.Sequential(Switching(SWITCHES[name]), nn.Dropout().eval())
    address = model[0].weight.data_ptr()
    assert ta.impact(model, UNIT, timeout=None)[0].upper == pytest.approx(10, rel=0.01)
    assert model(torch.ones(1, 1)) == 1 and model[0].weight.data_ptr() == address
    assert [module.training for module in model.modules()] == [True, True, True, False]


class KeepsDropout(nn.Sequential):
    def eval(self):
        super().eval()[1].train()
        return self


def test_a_dropout_that_eval_leaves_on_is_refused():
    with pytest.raises(ta.ModelError, match="random in eval mode"):
        lower(KeepsDropout(nn.Linear(1, 1), nn.Dropout()), UNIT)


def overlap(first, second):
    """Borrow `first`, let another thread try for `second`, and leave first, which mixes up states."""
    entered, left = threading.Event(), threading.Event()

    def other():
        with borrowed(second):
            entered.set()
            left.wait()

    thread = threading.Thread(target=other)
    with borrowed(first):
        thread.start()
        entered.wait(0.2)  # in vain, since threads take turns
    left.set()
    thread.join()


def test_two_threads_leave_one_model_as_it_was():
    model = nn.BatchNorm1d(1)
    buffer = model.running_mean
    overlap(model, model)
    assert model.training and model.running_mean is buffer


def test_two_threads_leave_torch_compile_on():
    graphs = []
    compiled = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    overlap(nn.Linear(1, 1), nn.Linear(1, 1))
    compiled(torch.ones(1))
    assert graphs
