import math
import sys
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import matplotlib.pyplot as plt
import pytest

import torchabstract as ta
from tests.report.examples import HOSTILE, example, significance
from torchabstract.report.axis import Axis
from torchabstract.report.curve import witness_curve
from torchabstract.text import printable

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def shape(self):
        return [(tag, sorted(attributes)) for tag, attributes in self.tags]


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


@pytest.mark.parametrize("values", [[0], [5, 5], [-1, 3], [1e-9, 3e-9], [1e9, 1e9 + 1], [0, math.inf, 1e300]])
def test_ticks_are_distinct_and_stand_where_they_say(values):
    axis = Axis.around(values, 0, 100)
    ticks = axis.ticks()
    assert 2 <= len(ticks) == len({label for _, label in ticks}) <= 6
    assert all(axis(float(label)) == pytest.approx(place, abs=0.02) for place, label in ticks)


def test_the_page_states_the_claim_and_stands_alone(tmp_path):
    significance().to_html(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    for expected in (
        "ab" * 32,
        "1.999",
        "2.001",
        "threshold 1.75",
        "one-hot (colour)",
        "A note.",
        "undecided",
    ):
        assert expected in page.text
    assert "dose\xa0=\xa00.5, age\xa0=\xa020, red\xa0=\xa01" in page.text
    ids = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    assert {attributes["href"] for _, attributes in page.tags if "href" in attributes} <= ids
    assert not any(tag in ("script", "link", "img") for tag, _ in page.tags)
    widths = [a["width"] for tag, a in page.tags if tag == "rect" and a["class"] == "possible" and "y" in a]
    assert [float(width[:-1]) / 96 * 3.5 for width in widths] == pytest.approx([3.5, 3, 2, 1.6], abs=1e-3)


@pytest.mark.parametrize("view", [ta.Report.to_html, ta.Report._repr_html_])
@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_html(name, view):
    page = Page(view(example([name, "age", "red", "green", "blue"])))
    assert page.shape() == Page(view(example())).shape()
    assert printable(name) in page.text


@pytest.mark.parametrize("bounds", [(0.0, 0.0), (1.0, math.inf), (5e-324, 1e-320), (1e300, 1.7e308), None])
def test_extreme_reports_can_be_shown(bounds):
    entries = (replace(example()[0], lower=bounds[0], upper=bounds[1]),) if bounds else ()
    report = replace(example(), entries=entries)
    assert "nan" not in report.to_html() + report._repr_html_() + str(report)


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


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ta.Error, match=r"torchabstract\[plot\]"):
        example().plot()
