import csv
import io
import json
import math
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import torchabstract as ta
from tests.report.examples import HOSTILE, example, significance
from torchabstract.report import Names
from torchabstract.text import down, up

FIXTURE = Path(__file__).with_name("report_v1.json")


def test_lookup_goes_by_the_models_positions():
    report = example()
    dose, age, colour, both = report
    assert report["age"] is report[1] is age
    assert report[3] is report[-1] is report["blue"] is report["colour"] is colour
    assert report["age", 0] is report["dose+age"] is both
    assert len(report) == 4 and report.ranked() == [both, colour, dose, age]
    partial = replace(report, entries=(age,))
    assert partial[1] is age and "age" in partial and 0 not in partial
    with pytest.raises(ta.ArgumentError, match="no entry for 0; it covers 'age'"):
        partial[0]


@settings(max_examples=300)
@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(2, 10))
def test_printing_never_tightens_a_bound(value, digits):
    low, high, exact = Decimal(down(value, digits)), Decimal(up(value, digits)), Decimal(value)
    assert low <= exact <= high
    assert high - low <= abs(exact) * Decimal(10) ** (1 - digits)


def test_the_table_is_ranked_and_rounded_outward():
    rows = [line.split()[:4] for line in str(example()).splitlines()[3:7]]
    assert rows == [
        ["dose+age", "0.9999", "3.500", "memory"],
        ["colour", "3.000", "3.000", "closed"],
        ["dose", "1.999", "2.001", "closed"],
        ["age", "0.9999", "1.601", "timeout"],  # the float 1.6 lies just above 1.6
    ]
    assert "1.3e-6" in str(example()) and "Note: A note." in str(example())
    assert "threshold 1.75 after 0.50 s: 2 significant, 1 insignificant, 1 undecided" in str(significance())


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_the_table(name):
    text = str(example([name, "b", "c", "d", "e"]))
    assert text.replace("\n", "").isprintable()
    assert len(text.splitlines()) == len(str(example()).splitlines())
    assert not name.isprintable() or name[:36] in text


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "\r=1", 'a";=1', "a\n=1"])
def test_csv_holds_no_formula(name):
    rows = list(csv.reader(io.StringIO(example([name, "b", "c", "d", "e"]).to_csv())))
    assert len(rows) == 5 and rows[3][1:] == ["1.99999", "2.00001", "closed"]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row)


def test_dataframe():
    frame = significance().to_dataframe()
    assert frame.loc["age"].tolist() == [0.99999, 1.6, "timeout", "proved"]
    assert list(example().to_dataframe().columns) == ["lower", "upper", "status"]


def test_format_version_1_is_still_read():
    names = {"version": 2, "model_name": "", "output_names": []}
    assert example().to_dict() == json.loads(FIXTURE.read_text()) | names
    report = ta.Report.load(FIXTURE)
    assert report.to_dict() == example().to_dict() and report.domain == example().domain
    assert report["age"].status is ta.Status.TIMEOUT
    assert report["age"].witness[1].dtype == torch.float32


def test_unbounded_values_and_odd_names_survive_strict_json(tmp_path):
    report = example(HOSTILE[2:7])
    report = replace(
        report, entries=(replace(report[0], upper=math.inf),), rounding=math.inf, output=(1.0, -1.0)
    )
    report = replace(report, names=Names("net.onnx", ("a", "b")))
    report.save(tmp_path / "report.json")
    json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    loaded = ta.Report.load(tmp_path / "report.json")
    assert (loaded[0].upper, loaded.rounding, loaded.output) == (math.inf, math.inf, (1, -1))
    assert loaded.domain.names == tuple(HOSTILE[2:7]) and loaded.names == report.names


def test_verdicts_are_saved(tmp_path):
    significance().save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["refuted"] == ["dose", "colour"]
    assert ta.Report.load(tmp_path / "report.json").threshold == 1.75


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "format version 3"),
        ("torchabstract.report", "other", "impact --json"),
        ('"upper": 2.00001', '"upper": 1', "'dose': lower is not"),
        ('"upper": 2.00001', '"upper": NaN', r"inputs\[0\].upper"),
        ('"upper": 2.00001, ', "", "missing required field `upper`"),
        ('"columns": [2, 3, 4]', '"columns": [2]', "columns are not"),
        ('"timeout"', '"proved"', "'proved' at .*status.*choose from 'closed'"),
        ('"version": 1', '"version": "1"', "without quotes"),
        ('"upper": 2.00001', '"upper": Infinity', "Expected a finite number"),
        ('"integer"', '"whole"', "in its \"domain\", unknown value 'whole'"),
        ("[1.5, 20.0, 1.0, 0.0, 0.0]", "[1.5]", "two lists of 5"),
        ("[1.5, 20.0", "[1.1, 20.0", "not exact in torch.float32"),
        ('"float32"', '"nn"', "dtype"),
        ('"rounding": ', '"rounding": -', ">= 0.0 at `rounding`"),
    ],
)
def test_a_damaged_report_is_refused(tmp_path, old, new, message):
    (tmp_path / "report.json").write_text(FIXTURE.read_text().replace(old, new))
    with pytest.raises(ta.FileError, match=message):
        ta.Report.load(tmp_path / "report.json")


def test_a_report_of_the_first_release_resumes():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1), nn.Sigmoid())
    for weights in model.parameters():
        weights.data = (torch.arange(weights.numel()) * 5 % 7 - 2.5).view_as(weights) / 4
    saved = ta.Report.load(FIXTURE.with_name("released_report.json"))
    report = ta.impact(model, saved.domain, rtol=0.001, timeout=None, resume=saved)
    for old, new in zip(saved, report, strict=True):
        assert 0 < old.lower <= new.lower <= new.upper <= min(old.upper, 1.0011 * new.lower)
