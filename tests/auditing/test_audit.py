import itertools

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.auditing.models import DOMAIN, check, linear, network, table
from torchabstract.auditing import auditor, witnesses


def above(level):
    return lambda outputs: outputs > level


def largest(outputs):
    return outputs.argmax(-1, keepdim=True)


def test_a_case_worked_by_hand():
    """x0 + 10·x1 - 5.5 crosses 0 as x0 goes from 0 to 1 only where 0.45 < x1 ≤ 0.55."""
    model, domain = linear(1, 10, bias=-5.5), ta.Domain([0, 0], [1, 1])
    rows = [[0.3, x1] for x1 in (0.1, 0.42, 0.44, 0.5, 0.565, 0.58)]
    still = ta.audit(model, domain, rows, inputs=[0], decision=0)
    moved = ta.audit(model, domain, rows, inputs=[0], decision=0, radius=0.02)
    assert still.flips[:, 0].tolist() == [False, False, False, True, False, False]
    assert moved.flips[:, 0].tolist() == [False, False, True, True, True, False]
    for audit in (still, moved):
        assert torch.equal(audit.stable, ~audit.flips) and not audit.unfinished.any()
        assert 0.99 <= audit.lower.min() <= 1 <= audit.upper.max() <= 1.02


@pytest.mark.parametrize(
    ("outputs", "head", "options", "decide"),
    [
        (1, nn.Sigmoid(), {}, above(0.5)),
        (1, nn.Sigmoid(), {"decision": 0.8}, above(0.8)),
        (2, nn.Sigmoid(), {}, above(0.5)),
        (1, nn.Tanh(), {"decision": -0.3}, above(-0.3)),
        (1, None, {"decision": 0.25}, above(0.25)),
        (3, nn.Softmax(-1), {}, largest),
        (3, None, {"decision": "largest"}, largest),
    ],
)
@pytest.mark.parametrize("radius", [0.0, 0.03])
def test_bounds_verdicts_and_witnesses_hold(outputs, head, options, decide, radius):
    model = network(outputs, head)
    inputs = ["age", "sex", "town", ("sex", "rooms")]
    audit = ta.audit(model, DOMAIN, table(12), inputs, radius, rtol=0.05, timeout=None, **options)
    check(audit, model, radius, decide)
    assert audit.stable.any() and audit.flips.any() and not audit.undecided.any()
    closed = (audit.upper <= 1.051 * audit.lower + 1e-6)[audit.stable]
    assert closed.all() or (isinstance(head, nn.Softmax) and closed.double().mean() > 0.7)


def test_a_threshold_on_one_class_of_a_softmax():
    model = network(3, nn.Softmax(-1))
    audit = ta.audit(
        model, DOMAIN, table(12), ["score"], 0.02, output=2, decision=0.3, rtol=0.05, timeout=None
    )
    check(audit, model, 0.02, lambda y: y[..., 2:] > 0.3, lambda a, b: (a - b)[..., 2].abs())
    assert audit.stable.any() and audit.flips.any() and not audit.undecided.any()


@pytest.mark.parametrize("activation", [nn.Tanh, nn.GELU])
def test_smooth_networks(activation):
    model = network(1, nn.Sigmoid(), activation)
    audit = ta.audit(model, DOMAIN, table(12), ["age", "town"], 0.01, rtol=0.05, timeout=None)
    check(audit, model, 0.01, above(0.5))
    assert (audit.upper / audit.lower).median() <= 1.051 and not audit.undecided.any()


@torch.no_grad()
def test_listed_regions_equal_a_plain_swap(monkeypatch):
    monkeypatch.setattr(auditor, "_VALUES", 2000)
    monkeypatch.setattr("torchabstract.search.solve", None)
    model, rows = network(3, nn.Softmax(-1)), table(100)
    audit = ta.audit(model, DOMAIN, rows, [("town", "rooms")])
    swapped = []
    for town, rooms in itertools.product(torch.eye(3), range(1, 7)):
        swapped.append(model(torch.cat([rows[:, :4], town.expand(100, 3), torch.full((100, 1), rooms)], 1)))
    outputs = torch.stack(swapped)
    flips = (outputs.argmax(2) != outputs[0].argmax(1)).any(0)
    impacts = (outputs.amax(0) - outputs.amin(0)).amax(1).double()
    assert torch.equal(audit.flips[:, 0], flips) and torch.equal(audit.stable[:, 0], ~flips)
    assert torch.allclose(audit.upper[:, 0], impacts, atol=1e-5)
    assert torch.allclose(audit.lower[~flips, 0], impacts[~flips], atol=1e-5)
    check(audit, model, 0.0, largest)


@pytest.mark.parametrize("radius", [0.0, 0.02])
def test_rows_outside_are_audited_where_they_lie(radius):
    model, rows = network(1, nn.Sigmoid()), table(8)
    rows[1, 0], rows[2, 7], rows[3, 1] = 120, 9, -800
    audit = ta.audit(model, DOMAIN, rows, ["age", "sex", "rooms"], radius, timeout=None)
    assert audit.outside.tolist() == [False, True, True, True] + [False] * 4
    assert "beyond the domain's ranges: 3, first row 1" in str(audit)
    check(audit, model, radius, above(0.5))


def test_the_studied_range_reaches_out_to_the_row():
    domain = ta.Domain([0, 0], [1, 3], integer=[False, True])
    audit = ta.audit(linear(1, 1), domain, [[3, 0], [0, 7]], decision=2.5)
    assert audit.lower.flatten().tolist() == pytest.approx([3, 3, 1, 7], rel=0.011)
    assert audit.flips.tolist() == [[True, False], [False, True]]


class Lossy(nn.Module):
    """Exactly x0/1000 + x1, but float32 keeps only multiples of 1/16 on the way."""

    def forward(self, x):
        return (x[:, :1] / 1000 + x[:, 1:] + 1e6) - 1e6


@pytest.mark.parametrize("integer", [True, False])
def test_verdicts_are_about_the_model_as_it_runs(integer):
    domain = ta.Domain([0, 0], [1, 1], integer=[integer, False])
    rows = [[0, 0.0307], [0, 0.0495], [0, 0.9]]  # the first flips only as it runs, the second only exactly
    audit = ta.audit(Lossy(), domain, rows, inputs=[0], decision=0.05)
    assert audit.flips[:, 0].tolist() == [True, False, False]
    assert audit.stable[:, 0].tolist() == [False, False, True]
    assert "More time will not settle 1 " in str(audit)


def test_the_rounding_of_a_far_row_is_its_own():
    """Beside 2^25, float32 cannot add 1. The other rows lose nothing by it."""
    model, domain = linear(1, 1, -1), ta.Domain([0, 0, 0], [1, 1, 1], integer=[True, False, False])
    rows = [[0, 2**25, 2**25], [0, 0.52, 0.5], [0, 1.52, 1.5]]
    audit = ta.audit(model, domain, rows, inputs=[0], decision=-0.01)
    assert audit.stable[:, 0].tolist() == [False, True, True]


def test_a_radius_for_some_inputs():
    model, domain = linear(1, 10, 10, bias=-10.5), ta.Domain([0] * 3, [1] * 3, names=["a", "b", "c"])
    audit = ta.audit(model, domain, [[0, 0.5, 0.42]], ["a"], {"c": 0.04}, decision=0)
    x, other = audit.witness(0, "a")
    assert audit.flips.item() and x[1] == other[1] == 0.5 and 0.45 < x[2] == other[2] <= 0.46
    assert ta.audit(model, domain, [[0, 0.5, 0.42]], ["a"], {"b": 0.02}, decision=0).stable.item()


def test_no_time_still_gives_valid_answers():
    model = network(1, nn.Sigmoid())
    audit = ta.audit(model, DOMAIN, table(20), radius=0.01, timeout=0)
    check(audit, model, 0.01, above(0.5))
    assert audit.unfinished.all() and audit.upper.max() <= 1 and "stopped early on 120 of" in str(audit)


def test_progress_counts_cells_and_can_stop(monkeypatch):
    monkeypatch.setattr(auditor, "_QUESTIONS", 4)
    model, calls = network(1, nn.Sigmoid()), []

    def progress(done, total):
        calls.append((done, total))
        if done >= 8:
            raise StopIteration

    audit = ta.audit(model, DOMAIN, table(10), ["age", "score"], 0.01, timeout=None, progress=progress)
    assert calls == sorted(calls) and calls[0] == (0, 20) and 8 <= calls[-1][0] < 20
    assert int((~audit.unfinished).sum()) == calls[-1][0]
    check(audit, model, 0.01, above(0.5))


def test_small_chunks_workers_and_witnesses_on_disk(monkeypatch):
    model, rows = network(1, nn.Sigmoid()), table(9)
    whole = ta.audit(model, DOMAIN, rows, ["age", "town"], 0.01, timeout=None)
    monkeypatch.setattr(auditor, "_QUESTIONS", 2)
    monkeypatch.setattr(witnesses, "MOST_IN_MEMORY", 0)
    parts = ta.audit(model, DOMAIN, rows, ["age", "town"], 0.01, timeout=None, n_jobs=2)
    check(parts, model, 0.01, above(0.5))
    assert torch.equal(parts.flips, whole.flips) and torch.equal(parts.stable, whole.stable)


def test_what_an_audit_leaves_out_is_said():
    domain = ta.Domain(
        [0, 0, 2], [1, 1, 2], constraints=[ta.Constraint({"x0": 1, "x1": -1}, upper=0)], step=0.1
    )
    audit = ta.audit(linear(1, 1, 1), domain, [[0.2, 0.5, 2]])
    assert audit.lower[0, 0] >= 0.99 and audit.upper[0, 2] == 0
    for words in ("not its constraints", "step limits", "only one value for 'x2'", "No decision"):
        assert words in str(audit)
    assert not audit.stable.any() and not audit.flips.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": -1}, "radius is -1"),
        ({"radius": 5}, "0.01 for 1%"),
        ({"radius": {"sex": 0.1}}, "not a real input"),
        ({"radius": {"agee": 0.1}}, "did you mean 'age'"),
        ({"decision": "high"}, "give a threshold"),
        ({"decision": float("nan")}, "give a threshold"),
        ({"decision": 0.5}, "say which"),
        ({"rows": table(1)[:0]}, "no rows"),
        ({"rows": table(3)[:, :5]}, "takes 8"),
        ({"rows": table(3).index_fill(1, torch.tensor([1]), float("nan"))}, "'income' is nan in row 1"),
        ({"rows": table(3).index_fill(1, torch.tensor([7]), 2.5)}, "'rooms' is declared an integer"),
        ({"progress": 3}, "progress is 3"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ta.Error, match=message):
        ta.audit(network(2), DOMAIN, **{"rows": table(3)} | options)


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setattr("torchabstract.auditing.api.MOST_VALUES", 80)
    with pytest.raises(ta.ArgumentError, match="10 rows in one audit"):
        ta.audit(network(), DOMAIN, table(11))


@torch.no_grad()
def test_listed_rows_of_a_network_with_norms_get_verdicts():
    """Over the whole box, the bound on the rounding of two norms is useless."""
    body, rows = network(), table(60)
    model = nn.Sequential(
        *body[:2], nn.LayerNorm(12), nn.GELU(), nn.Linear(12, 12), nn.LayerNorm(12), body[3]
    )
    level = float(model(rows).median()) + 0.01
    audit = ta.audit(model, DOMAIN, rows, ["sex", "town"], decision=level, timeout=None)
    check(audit, model, 0.0, above(level))
    assert audit.flips.any() and audit.undecided.sum() <= 2 and (audit.upper - audit.lower).max() < 1e-4
