import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.analysis.models import by_hand, mlp
from tests.capture.models import Apply

BOX = ta.Domain([0, 0, 0], [1, 1, 1], names=["a", "b", "c"])


@pytest.mark.parametrize("method", ["search", "milp", "abstraction"])
def test_inputs_are_sorted_by_the_threshold(method):
    found = ta.insignificant(by_hand(([[100, 1, 0.999]], [0])), BOX, threshold=0.9995, method=method)
    assert (found.proved, found.refuted, found.unknown) == (["c"], ["a", "b"], [])


def test_no_time_proves_nothing_false():
    model = mlp(3, 16, 16, 1)
    found = ta.insignificant(
        model, BOX, min(entry.lower for entry in ta.impact(model, BOX)) * 0.99, timeout=0
    )
    assert found.proved == [] and len(found.unknown + found.refuted) == 3


def test_rounding_alone_can_block_a_proof():
    model = Apply(lambda x: (x[:, :1] * 1e-4 + 1e4) - 1e4 + x[:, 1:2])
    found = ta.insignificant(model, BOX, threshold=2e-4, inputs=["a"])
    assert found.unknown == ["a"] and "float64" in found.report.notes[0]
    assert found.report["a"].upper <= 2e-4


def test_a_proof_holds_for_the_float32_run():
    model = Apply(lambda x: (x[:, :1] * 6e-4 + 1e4) - 1e4)
    really = (model(torch.ones(1, 3)) - model(torch.zeros(1, 3))).item()
    assert really > 9e-4 and "a" not in ta.insignificant(model, BOX, threshold=9e-4).proved


@pytest.mark.parametrize("method", ["milp", "milp:gurobi", "abstraction", "marabou"])
def test_no_method_moves_to_the_logits_unasked(method):
    model = nn.Sequential(*by_hand(([[1, 0], [0, 10]], [0, 0])), nn.Softmax(1))
    domain = ta.Domain([-1, -1], [1, 1], names=["a", "b"])
    with pytest.raises(ta.ArgumentError, match="final softmax.*logits=True"):
        ta.insignificant(model, domain, 0.01, ["b"], output=0, method=method)
    with pytest.raises(ta.ArgumentError, match="final softmax.*logits=True"):
        ta.impact(model, domain, method=method)


@pytest.mark.parametrize("head", [False, True])
def test_a_witness_that_rounding_swallows_refutes_nothing(head):
    """In float32, 1e4 + 1e-4·a is 1e4 for every a. The change by b is real, though below the allowance."""
    model = Apply(lambda x: (x[:, :1] * 1e-4 + 1e4) - 1e4 + 1e-4 * x[:, 1:2])
    model = nn.Sequential(model, nn.Sigmoid()) if head else model
    found = ta.insignificant(model, BOX, threshold=5e-5, inputs=["a", "b"], logits=True)
    assert (found.refuted, found.unknown) == (["b"], ["a"]) and found.report.rounding > 1e-4
    assert found.report["a"].lower > 5e-5 and "not seen to when the model ran" in found.report.notes[0]
