import pytest
import torch

import torchabstract as ta
from tests.analysis.models import by_hand, mlp
from tests.capture.models import Apply
from tests.search.oracles import after_rounds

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


def test_directions():
    model = by_hand(
        ([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, -1, 0]], [0] * 4), ([[2, -1, 1, 1]], [0])
    )
    found = ta.direction(model, ta.Domain([-1] * 4, [1] * 4))
    assert [result.verdict for result in found.values()] == ["increasing", "decreasing", "both", "constant"]
    for side, sign in ((found["x2"].rise, 1), (found["x2"].fall, -1)):
        x, other = side.witness
        assert x[2] > other[2] and sign * (model(x) - model(other)).item() >= side.lower * 0.999 > 0


def test_a_narrow_dip_is_not_called_increasing():
    dip = by_hand(([[1], [1], [1]], [0, -0.5, -0.501]), ([[1, -3, 3]], [0]))
    assert ta.direction(dip, ta.Domain([0], [1]))["x0"].verdict == "both"


def test_a_group_has_no_direction():
    with pytest.raises(ta.ArgumentError, match="single inputs"):
        ta.direction(mlp(3, 1), BOX, [("a", "b")])


def test_a_large_offset_does_not_make_an_input_constant():
    model = by_hand(([[1, 0.25, 0]], [1e12])).double()
    found = ta.direction(model, BOX, ["b"], progress=after_rounds(50))["b"]
    assert found.verdict != "constant" and found.fall.status == "loose"
