import contextlib
import copy
import json
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.analysis.models import by_hand, mlp
from tests.capture.models import Apply, all_points
from tests.corpus import CORPUS, NAMES, needs_corpus
from tests.search.oracles import after_rounds

LINEAR = by_hand(([[3, -1, 0], [1, 2, 0]], [0, 5]))
UNIT_BOX = ta.Domain([0, 0, 0], [1, 1, 1], names=["a", "b", "c"])


@pytest.mark.parametrize("method", ["search", "milp", "abstraction"])
@pytest.mark.parametrize(
    ("output", "expected"), [(None, [3, 2, 0]), (0, [3, 1, 0]), (-1, [1, 2, 0]), ([1, -1], [2, 3, 0])]
)
def test_outputs(output, expected, method):
    report = ta.impact(LINEAR, UNIT_BOX, output=output, method=method)
    for entry, truth in zip(report, expected, strict=True):
        assert entry.lower <= truth <= entry.upper and entry.status == "closed"


def test_a_group_varies_together():
    report = ta.impact(LINEAR, UNIT_BOX, inputs=[("a", "b"), 1], output=0)
    assert report["a", "b"].lower == pytest.approx(4) and report["b"].lower == pytest.approx(1)


def test_one_relu_closes_with_default_settings():
    entry = ta.impact(by_hand(([[1]], [0]), ([[1]], [0])), ta.Domain([-1], [2]))[0]
    assert entry.lower == pytest.approx(2) and entry.upper == pytest.approx(2)


def test_a_narrow_input_with_a_large_weight():
    entry = ta.impact(by_hand(([[1e6]], [0]), ([[1]], [0])), ta.Domain([0], [1e-6]))[0]
    assert 1 <= entry.upper < 1.011


@pytest.mark.parametrize("upper", [[0.1, 0.1, 0.1], [0.1, 0.9, 0.1]])
def test_fixed_inputs_have_no_impact(upper):
    domain = ta.Domain([0.1] * 3, upper)
    assert ta.impact(mlp(3, 4, 1), domain)[0].upper == 0
    assert {"x0", "x2"} <= set(ta.insignificant(mlp(3, 4, 1), domain, 0.0).proved)


@pytest.mark.parametrize("step", [None, [0.05] * 3])
def test_float32_witnesses_stay_inside_and_replay(step):
    model, domain = mlp(3, 8, 1), ta.Domain([0.1] * 3, [0.3] * 3, step=step)
    report = ta.impact(model, domain)
    for column, entry in enumerate(report):
        x, other = entry.witness
        assert x.dtype == torch.float32 and domain.contains(torch.stack([x, other])).all()
        assert (x != other).nonzero().flatten().tolist() == [column]
        assert ((x.double() - other.double()).abs() <= domain.step).all() and entry.status == "closed"
        assert abs((model(x) - model(other)).item()) == pytest.approx(entry.lower, abs=report.rounding)


def test_a_tent_between_two_integers_has_no_impact():
    tent = by_hand(([[1], [1]], [0, -0.5]), ([[2, -4]], [0]))
    assert ta.impact(tent, ta.Domain.binary(1))[0].upper < 1e-9
    assert ta.impact(tent, ta.Domain([0], [1]))[0].lower > 0.99
    assert "relaxes integers" in ta.impact(tent, ta.Domain.binary(1), method="abstraction").notes[0]


def test_a_one_hot_group_is_one_entry():
    model = mlp(4, 8, 1)
    domain = ta.Domain([0, 0, 0, 0], [5, 1, 1, 1], integer=[True] * 4, one_hot={"colour": [1, 2, 3]})
    report, values = ta.impact(model, domain), model(all_points(domain).float()).view(6, 3)
    assert [entry.name for entry in report] == ["x0", "colour"]
    assert report["colour"].upper == pytest.approx((values.amax(1) - values.amin(1)).max().item(), abs=1e-6)
    assert domain.contains(torch.stack(report["colour"].witness)).all()


def test_a_head_is_in_output_units_unless_logits_are_asked_for():
    model, domain = nn.Sequential(*by_hand(([[4]], [0])), nn.Sigmoid()), ta.Domain([-1], [1])
    assert ta.impact(model, domain)[0].upper == pytest.approx(math.tanh(2), rel=0.01)
    assert ta.impact(model, domain, logits=True)[0].upper == pytest.approx(8, rel=0.01)
    assert 8 <= ta.impact(model, domain, method="milp", logits=True)[0].upper < 8.1


@pytest.mark.parametrize("timeout", [0, 0.3])
def test_every_input_has_an_interval_when_time_runs_out(timeout):
    model, domain = mlp(200, 32, 32, 3), ta.Domain([0] * 200, [1] * 200)
    x = domain.sample(1, torch.Generator().manual_seed(0)).float().repeat(200, 1)
    seen = (model(x.clone().fill_diagonal_(1)) - model(x.clone().fill_diagonal_(0))).abs().amax(1)
    for entry, value in zip(ta.impact(model, domain, timeout=timeout), seen.tolist(), strict=True):
        assert max(entry.lower, value) <= entry.upper < math.inf


@contextlib.contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode",
    [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), default_float64],
)
def test_modes_change_nothing_and_nothing_is_changed(mode):
    model = mlp(3, 8, 8, 1).train()
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with mode():
        report = ta.impact(model, UNIT_BOX)
    assert torch.equal(state, torch.get_rng_state()) and model.training
    assert all(torch.equal(p, weights[name]) and p.grad is None for name, p in model.named_parameters())
    for entry, plain in zip(report, ta.impact(model, UNIT_BOX), strict=True):
        assert (entry.lower, entry.upper) == (plain.lower, plain.upper)


def test_a_saved_report_resumes_and_only_tightens(tmp_path):
    model, domain = mlp(6, 24, 24, 1), ta.Domain([-3] * 6, [3] * 6)
    ta.impact(model, domain, progress=after_rounds(6)).save(tmp_path / "report.json")
    first = ta.Report.load(tmp_path / "report.json")
    for rounds in (0, 200):
        second = ta.impact(model, domain, resume=first, progress=after_rounds(rounds))
        assert all(a.lower <= b.lower <= b.upper <= a.upper for a, b in zip(first, second, strict=True))
    assert sum(entry.upper for entry in second) < sum(entry.upper for entry in first)
    with pytest.raises(ta.ArgumentError, match="another model"):
        ta.impact(mlp(6, 24, 24, 1, seed=1), domain, resume=first)
    with pytest.raises(ta.ArgumentError, match="another domain"):
        ta.impact(model, ta.Domain([-4] * 6, [3] * 6), resume=first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": -1}, "timeout"),
        ({"timeout": math.nan}, "timeout"),
        ({"rtol": "0.1"}, "rtol"),
        ({"atol": math.inf}, "atol"),
        ({"method": "crown"}, "'search'"),
        ({"output": 2}, "index below 2"),
        ({"output": [1, 2, 3]}, "vector of 2"),
        ({"inputs": ["d"]}, "'d'"),
        ({"device": "abacus"}, "abacus"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"resume": "report.json"}, "Report.load"),
        ({"domain": [(0, 1)] * 3}, "ta.Domain"),
        ({"domain": ta.Domain.binary(4)}, "4"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ta.Error, match=message):
        ta.impact(**{"model": LINEAR, "domain": UNIT_BOX} | options)


@needs_corpus
@pytest.mark.parametrize("name", NAMES)
def test_no_bound_is_below_the_corpus_reference(name):
    model, domain = ta.load(CORPUS / f"{name}.onnx"), ta.Domain.load(CORPUS / f"{name}.domain.json")
    known = json.loads((CORPUS / "reference.json").read_text())[name]["lower"]
    for entry, value in zip(ta.impact(model, domain, output=0, timeout=0.3), known, strict=True):
        assert math.inf > entry.upper >= (value or 0) * (1 - 1e-7)


def test_an_edited_report_is_not_resumed():
    report = ta.impact(LINEAR, UNIT_BOX, inputs=["a"], output=0)
    for edit, message in [({"lower": 3.5, "upper": 4.0}, "replay"), ({"lower": 0.0, "upper": 1.0}, "beats")]:
        edited = replace(report, entries=(replace(report["a"], **edit),))
        with pytest.raises(ta.ArgumentError, match=message):
            ta.impact(LINEAR, UNIT_BOX, output=0, resume=edited)


def test_a_step_on_a_wide_integer_keeps_witnesses_whole():
    domain = ta.Domain([0], [1e7], integer=[True], step=[9e6])
    x, other = ta.impact(by_hand(([[1]], [0])), domain)[0].witness
    assert domain.contains(torch.stack([x, other])).all() and 8.9e6 < x - other <= 9e6


def test_a_deep_network_closes_on_a_small_discrete_domain():
    model, domain = mlp(4, *[64] * 14, 1), ta.Domain.binary(4)
    for layer in model[::2]:
        layer.weight.data *= 6**0.5
    assert all(entry.status == "closed" for entry in ta.impact(model, domain))


def test_the_search_ends_where_the_dtype_keeps_the_interval_open():
    domain = ta.Domain([1.1, 1.1], [1.7, 1.7])
    report = ta.impact(mlp(2, 8, 1).bfloat16(), domain, timeout=None, progress=after_rounds(200))
    assert {entry.status for entry in report} <= {"closed", "loose"}


def test_the_number_of_threads_is_restored():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        ta.impact(mlp(3, 8, 1), UNIT_BOX)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("width", [1e7, 1e12])
def test_a_wide_input_does_not_close_the_interval_of_another(width):
    model = by_hand(
        ([[1, 0], [0, 1], [0, 1], [0, 1]], [0, -0.5, -0.501, -0.502]), ([[1, 500, -1000, 500]], [0])
    )
    for stop in (after_rounds(0), after_rounds(200)):
        report = ta.impact(model.double(), ta.Domain([0, 0], [width, 1]), [1], progress=stop)
        assert report.atol <= 1.01e-6 and report[1].upper >= 0.4999
        assert report[1].status != "closed" or report[1].upper < 1.011 * report[1].lower


@pytest.mark.parametrize(
    ("head", "output", "width"),
    [
        (nn.Sigmoid(), None, 1),
        (nn.Tanh(), 0, 2),
        (nn.Softmax(1), None, 1),
        (nn.Softmax(1), [1, -1, 0], 2),
        (Apply(lambda z: torch.cat([1 - z[:, :1].sigmoid(), z[:, :1].sigmoid()], 1)), None, 1),
    ],
)
@pytest.mark.parametrize("timeout", [0, 0.2])
def test_no_bound_exceeds_the_range_of_the_head(head, output, width, timeout):
    scaled = Apply(lambda x: (x - 0.3) / 0.007)
    model = nn.Sequential(scaled, *by_hand(([[1, 1, 0], [-1, 1, 0], [0, -1, 1]], [0, 0, 0])), head)
    assert 0.999 * width < ta.impact(model, UNIT_BOX, ["a"], output, timeout=timeout)["a"].upper <= width


@pytest.mark.parametrize("output", [0, 1])
def test_no_bound_exceeds_the_range_of_an_output_that_is_squashed_alone(output):
    model = Apply(lambda x: torch.cat([(900 * (x - 0.5))[:, :1].sigmoid(), 7 * x[:, :1]], 1))
    assert ta.impact(model, UNIT_BOX, ["a"], output, timeout=0)["a"].upper == pytest.approx(
        [1, 7][output], abs=1e-6 * output
    )
