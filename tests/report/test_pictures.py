import math
from dataclasses import replace
from functools import cache

import matplotlib
import matplotlib.pyplot as plt
import pytest
import torch

import torchabstract as ta
from tests.report.examples import HOSTILE, example, significance
from tests.report.pages import Page
from torchabstract.report.curve import witness_curve
from torchabstract.text import printable, shortened

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@cache
def shape_of(view):
    return Page(view(example())).shape()


def test_curves_follow_the_model():
    report = example()
    dose, age, colour, both = (witness_curve(report, entry) for entry in report)
    assert dose.joined and [y for _, y in dose.points] == pytest.approx([2 * x - 1 for x, _ in dose.points])
    assert not age.joined and [x for x, _ in age.points] == list(range(20, 31))
    assert colour.categories == ("red", "green", "blue") and colour.points == [(0, 0), (1, 3), (2, 1)]
    assert colour.marks == [(0, 0), (1, 3)] and colour.y_label == "output 0"
    assert both.marks == [both.points[0], both.points[-1]] == [(0, 0), (1, 1)]
    margin = witness_curve(replace(report, output=(1.0, -1.0)), report["colour"])
    assert margin.marks == [(0, 0), (1, 1.5)] and margin.y_label == "output 0 - output 1"


def test_the_page_states_the_claim_and_stands_alone(tmp_path):
    significance().to_html(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    for expected in (
        "ab" * 32,
        "1.999",
        "2.001",
        "threshold 1.75",
        "A note.",
        "undecided",
    ):
        assert expected in page.text
    assert ["dose", "0.5", "1.5"] in page.rows and ["age", "20", "20"] in page.rows
    assert ["colour", "red", "green"] in page.rows and [
        "2 to 4",
        "colour",
        "one-hot",
        "red, green, blue",
    ] in page.rows
    ids = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    assert {attributes["href"] for _, attributes in page.tags if "href" in attributes} <= ids
    assert not any(tag in ("script", "link") for tag, _ in page.tags)
    bars, *curves = page.charts()
    assert {"dose+age", "colour", "threshold 1.75"} <= set(bars) and len(curves) == 4
    assert {"red", "green", "blue", "A", "B"} <= set(curves[1])


def test_the_page_names_the_model_and_its_outputs():
    model = torch.nn.Linear(1, 2)
    model.model_name, model.output_names = "<i>risk.onnx", ["stroke", "bleeding"]
    report = ta.impact(model, ta.Domain.binary(1), output=1)
    page = Page(report.to_html(title="<b>Trial 7"))
    assert page.text.count("<b>Trial 7") == 2 and "can move bleeding of <i>risk.onnx" in page.text
    assert "can move stroke - 2 * bleeding" in str(replace(report, output=(1.0, -2.0)))


def test_categories_and_constraints_are_spelled_out():
    report = example()
    domain = report.domain.replace(
        lower=[0.5, 0, 0, 0, 0],
        upper=[1.5, 2, 1, 1, 1],
        categories={"age": ["young", "adult", "old"]},
        constraints=[ta.Constraint({"dose": 1, "red": 1}, upper=2.25)],
    )
    pair = torch.tensor([0.5, 0, 1, 0, 0]), torch.tensor([0.5, 2, 1, 0, 0])
    entries = tuple(replace(entry, witness=pair) for entry in report.entries[:2])
    report = replace(report, domain=domain, entries=entries)
    page = Page(report.to_html())
    assert ["age", "young", "old"] in page.rows and str(domain.constraints[0]) in page.text
    assert {"young", "adult", "old"} <= set(page.charts()[2])
    assert max(x for x, y in witness_curve(report, report["dose"]).points if not math.isnan(y)) == 1.25


def test_a_page_ignores_the_users_style_and_leaves_no_figure():
    report = replace(example(), network=None)
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        styled = report.to_html()
    assert styled == report.to_html() and not plt.get_fignums()


@pytest.mark.parametrize("view", [ta.Report.to_html, ta.Report._repr_html_])
@pytest.mark.parametrize("names", [HOSTILE[:2], HOSTILE[2:4], HOSTILE[4:6], HOSTILE[6:]])
def test_names_stay_text_in_html(names, view):
    page = Page(view(example([*names, "red", "green", "blue"])))
    assert page.shape() == shape_of(view)
    assert all(printable(name) in page.text and shortened(name, 28) in page.charts()[0] for name in names)


@pytest.mark.parametrize("bounds", [(0.0, 0.0), (1.0, math.inf), (5e-324, 1e-320), (1e300, 1.7e308), None])
def test_extreme_reports_can_be_shown(bounds):
    entries = (replace(example()[0], lower=bounds[0], upper=bounds[1]),) if bounds else ()
    report = replace(example(), entries=entries)
    assert "nan" not in Page(report.to_html() + report._repr_html_()).text + str(report)


def test_plot():
    bars, curve = significance().plot("dose", top=3).axes
    assert [label.get_text() for label in bars.get_yticklabels()] == ["dose+age", "colour", "dose"]
    assert [bar.get_width() for bar in bars.patches] == [3.5, 3, 2.00001, 0.99999, 3, 1.99999]
    assert list(bars.lines[0].get_xdata()) == [1.75, 1.75] and "3 of 4" in bars.get_title("left")
    assert curve.get_xlabel() == "dose" and curve.lines[0].get_ydata()[-1] == 2
    assert len(replace(example(), network=None).plot().axes) == 1


def test_names_are_not_read_as_tex():
    figure = example([r"$\frac{$", "b", r"$\oops$", "d", "e"]).plot(0)
    figure.canvas.draw()
    assert figure.axes[1].get_xlabel() == r"$\frac{$"
