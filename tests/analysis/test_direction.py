import math

import pytest
import torch

import torchabstract as ta
from tests.analysis.models import by_hand, mlp
from tests.capture.models import Apply
from tests.search.oracles import after_rounds

BOX = ta.Domain([0, 0, 0], [1, 1, 1], names=["a", "b", "c"])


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


def verdicts(*arguments, **options):
    return [found.verdict for found in ta.direction(*arguments, **options).values()]


@pytest.mark.parametrize("scale", [1.0, 1e3])
@pytest.mark.parametrize(("slope", "expected"), [(-1, "both"), (1, "increasing"), (0, "increasing")])
def test_each_output_has_its_own_tolerance(scale, slope, expected):
    model = by_hand(([[2e6 * scale, 1e3 * scale, 0], [0, slope, 0]], [0, 1]))
    assert verdicts(model, BOX) == ["increasing", expected, "constant"]


@pytest.mark.parametrize("step", [5e-4, 1e-7])
def test_a_step_shrinks_the_tolerance(step):
    found = ta.direction(by_hand(([[-1]], [0])).double(), ta.Domain([0], [1000], step=[step]))["x0"]
    assert found.verdict == "decreasing" and found.tolerance <= 1.01e-3 * step


@pytest.mark.parametrize("timeout", [0, None])
def test_a_wide_input_does_not_make_another_constant(timeout):
    found = verdicts(by_hand(([[1, -0.5]], [0])).double(), ta.Domain([0, 0], [1e9, 1]), timeout=timeout)
    assert found == ["increasing", "decreasing"] or (timeout == 0 and "constant" not in found)


def test_a_given_tolerance_holds_for_all_outputs():
    model = by_hand(([[5, 0.1, 0], [-0.1, 0, 0]], [0, 0]))
    assert verdicts(model, BOX, tolerance=0.2) == ["increasing", "constant", "constant"]


def test_rise_and_fall_stay_within_the_impact(monkeypatch):
    monkeypatch.setattr("torchabstract.analysis.direction._IMPACT_SECONDS", math.inf)
    model, domain = mlp(3, 12, 12, 1), ta.Domain([-3] * 3, [3] * 3)
    found, report = ta.direction(model, domain, timeout=None), ta.impact(model, domain, timeout=None)
    assert "both" in {result.verdict for result in found.values()}
    for entry in report:
        rise, fall = found[entry.name].rise, found[entry.name].fall
        assert max(rise.upper, fall.upper) <= entry.upper <= 1.011 * max(rise.lower, fall.lower)


def test_a_one_hot_group_of_two_goes_from_its_first_label_to_its_second():
    names = ["age", "sex_f", "sex_m", "red", "green", "blue"]
    domain = ta.Domain([0] * 6, [1] * 6, names, one_hot={"sex": names[1:3], "colour": names[3:]})
    model = by_hand(([[1, 3, 1, 1, 2, 3]], [0]))
    found = ta.direction(model, domain)
    sex = found["sex"]
    assert list(found) == ["age", "sex"] and (sex.verdict, sex.labels) == ("decreasing", ("sex_f", "sex_m"))
    assert sex.fall.lower == pytest.approx(2) and sex.fall.upper == pytest.approx(2, rel=0.01)
    assert [point[1:3].tolist() for point in sex.fall.witness] == [[0, 1], [1, 0]]
    assert domain.contains(torch.stack([*sex.rise.witness, *sex.fall.witness])).all()
    with pytest.raises(ta.ArgumentError, match="two labels"):
        ta.direction(model, domain, ["colour"])


def test_a_category_has_a_direction_if_it_has_two_labels():
    labels = {"smoker": ["no", "yes"], "ward": ["a", "b", "c"]}
    domain = ta.Domain([0, 0], [1, 2], names=list(labels), categories=labels)
    (name, found), *others = ta.direction(by_hand(([[2, 1]], [0])), domain).items()
    assert (name, found.verdict, found.labels, others) == ("smoker", "increasing", ("no", "yes"), [])


def test_the_witness_of_a_group_stays_in_the_region():
    """Only the second label may have a dose above 1, where the label matters most."""
    limit = ta.Constraint({"dose": 1, "second": -9}, upper=1)
    names = ["dose", "first", "second"]
    domain = ta.Domain([0] * 3, [10, 1, 1], names, one_hot={"kind": names[1:]}, constraints=[limit])
    model = by_hand(([[1, -20, 0]], [0]), ([[1]], [0]))
    found = ta.direction(model, domain, ["kind"])["kind"]
    assert found.verdict in ("increasing", "unknown") and found.rise.lower <= 1 <= found.rise.upper <= 10.2
    assert domain.contains(torch.stack([*found.rise.witness, *found.fall.witness])).all()


def test_an_unused_input_of_a_model_with_large_outputs():
    """Folding the scalers leaves a drift above the default atol."""
    model = Apply(lambda x, net: 1.1e9 * net((x - 0.3) / 7.1) + 3e9, by_hand(([[2, -1, 0]], [0])))
    assert verdicts(model, BOX) == ["increasing", "decreasing", "constant"]
    report = ta.impact(model, BOX, ["c"], timeout=None)
    assert report.atol < report["c"].upper < 0.01 and report["c"].status == "loose"
