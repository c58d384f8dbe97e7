import csv
import io
import json
import math
import pickle
from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.auditing.models import linear
from tests.report.examples import HOSTILE
from tests.report.pages import Page
from torchabstract.auditing.wording import percent
from torchabstract.text import printable

matplotlib.use("agg")


def example(labels=("f", "m"), name="sex"):
    """The logit is income/10 + sex + 3·(town is b) - 9.55. Of 100 rows, sex flips 10 and town 30."""
    domain = ta.Domain(
        [0, 0, 0, 0],
        [99, 1, 1, 1],
        ["income", name, "town=a", "town=b"],
        categories={name: labels},
        one_hot={"town": [2, 3]},
    )
    model = nn.Sequential(linear(0.1, 1, 0, 3, bias=-9.55), nn.Sigmoid())
    model.model_name, model.output_names = "loans.onnx", ["P(grant)"]
    return ta.audit(model, domain, [[income, 0, 1, 0] for income in range(100)], inputs=[name, "town"])


@pytest.fixture(scope="module")
def audit():
    return example()


def test_the_summary(audit):
    sex, town = audit.summary().values()
    assert (sex.flips.count, sex.stable.count, sex.undecided.count, town.flips.share) == (10, 90, 0, 0.3)
    assert sex.can_flip == pytest.approx((0.04900, 0.17622), abs=1e-5)  # Clopper-Pearson for 10 of 100
    assert sex.undecided.high == pytest.approx(1 - 0.025 ** (1 / 100), abs=1e-6)
    assert audit.summary(0.5)["sex"].flips.high < 0.14
    assert sex.lower[1.0] == pytest.approx(math.tanh(0.25), abs=1e-3) and sex.lower[0.5] <= sex.upper[0.5]
    assert set(audit.worst("sex")) == set(range(86, 96)) and set(audit.worst(1, 2)) == {90, 91}
    lines = [line.split()[:7] for line in str(audit).splitlines()[3:5]]
    assert lines[1] == ["sex", "90.0%", "10.0%", "0.0%", "4.9%", "to", "17.7%"] and lines[0][0] == "town"
    assert "The decision is whether P(grant) exceeds 0.5" in str(audit)


def test_only_none_and_all_read_as_such():
    assert [percent(share) for share in (0, 1e-5, 0.5, 0.99999, 1)] == [
        "0.0%",
        "0.001%",
        "50.0%",
        "99.999%",
        "100.0%",
    ]


def test_the_gate(audit):
    assert audit.gate(0.3) and not audit.gate(0.29) and audit.gate(0.05).failed == ["sex", "town"]
    assert audit.gate(0.3, confidence=0.95).undecided == ["town"]
    unproved = replace(audit, stable=torch.zeros_like(audit.stable)).gate(0.2)
    assert not unproved and (unproved.failed, unproved.undecided) == (["town"], ["sex"])
    with pytest.raises(ta.ArgumentError, match="needs a decision"):
        replace(audit, rule=None).gate(0.1)
    with pytest.raises(ta.ArgumentError, match="0.02 for 2%"):
        audit.gate(2)


def test_witnesses_are_found_by_name_and_position(audit):
    assert [point.tolist() for point in audit.witness(-1, "town=b")] == [[99, 0, 1, 0], [99, 0, 0, 1]]
    assert torch.equal(pickle.loads(pickle.dumps(audit)).witness(7, 1)[1], torch.tensor([7.0, 1, 1, 0]))
    with pytest.raises(ta.ArgumentError, match="covers 'sex', 'town'"):
        audit.witness(0, "income")
    with pytest.raises(ta.ArgumentError, match="from 0 to 99"):
        audit.witness(100, "sex")


def test_the_tables_and_the_json_agree(audit, tmp_path):
    frame = audit.to_dataframe()
    bounds = [audit.lower[70, 1].item(), audit.upper[70, 1].item()]
    assert frame.iloc[170].tolist() == [70, "town", *bounds, "flips", "a", "b", False]
    assert list(csv.reader(io.StringIO(audit.to_csv())))[171] == list(map(str, frame.iloc[170]))
    audit.save(tmp_path / "audit.json")
    town = json.loads((tmp_path / "audit.json").read_text(), parse_constant=pytest.fail)["inputs"][1]
    assert (town["upper"][70], town["verdicts"][70], town["flips"]["count"]) == (bounds[1], "flips", 30)
    assert town["worst"][0]["witness"][1][2:] == [0, 1]


def test_the_page(audit):
    page = Page(audit.to_html(title="Lending, spring"))
    assert all(
        words in page.text for words in ("Lending, spring", "loans.onnx on 100 rows", audit.model_hash)
    )
    assert ["sex", "f", "f", "m"] in page.rows and ["town", "a", "a", "b"] in page.rows
    assert ["decision", "not above", "above"] in page.rows
    assert [{"sex", "town"} <= set(chart) for chart in page.charts()] == [True, True]


def test_the_plot(audit):
    shares, spread = audit.plot().axes
    assert [bar.get_width() for bar in shares.patches] == pytest.approx([30, 10, 0, 0, 70, 90])
    assert spread.get_xlabel() == "change of P(grant)" and len(replace(audit, rule=None).plot().axes) == 1
    plt.close("all")


@pytest.mark.parametrize("first", [0, 2, 4, 6])
def test_labels_stay_text(audit, first):
    labels = HOSTILE[first : first + 2]
    odd = example(labels, labels[0])
    page = Page(odd.to_html())
    assert page.shape() == Page(audit.to_html()).shape() and all(printable(x) in page.text for x in labels)
    assert str(odd).replace("\n", "").isprintable() and len(str(odd).splitlines()) == len(
        str(audit).splitlines()
    )
    cells = [cell for row in csv.reader(io.StringIO(odd.to_csv())) for cell in row]
    assert all(cell.isprintable() and not cell.startswith(tuple("=+-@")) for cell in cells)


def test_unbounded_answers_can_be_shown(audit):
    unbounded = replace(audit, upper=torch.full_like(audit.upper, math.inf), rounding=math.inf)
    assert "nan" not in Page(unbounded._repr_html_()).text + str(unbounded)
    assert json.loads(json.dumps(unbounded.to_dict(), allow_nan=False))["inputs"][0]["upper"][0] is None
