import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.cli.linear import write_model
from tests.report.pages import Page
from torchabstract.cli import main

# Output 0 is 2a - b/2 + d. With d in {0, 1}, it crosses 1.1 where 0.1 < 2a - b/2 ≤ 1.1.
ROWS = "id,d,c,b,a\n7,0,1,0,0\n8,1,0,0,0.25\n9,0,0,1,0.5\n5,1,1,1,1\n"
BASE = "net.onnx --rows rows.csv --inputs d --output 0 --decision 1.1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("net.onnx", names=list("abcd"))
    Path("rows.csv").write_text(ROWS)


def run(line, status=0):
    result = CliRunner().invoke(main, ["audit", *line.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def verdicts(line):
    return json.loads(run(f"{line} --json -").stdout)["inputs"][0]["verdicts"]


def test_the_rows_give_the_ranges_and_are_matched_by_name():
    result = run(f"{BASE} --csv cells.csv --html page.html --title Spring")
    assert result.stdout.splitlines()[3].split()[:4] == ["d", "50.0%", "50.0%", "0.0%"]
    cells = list(csv.DictReader(Path("cells.csv").read_text().splitlines()))
    assert [cell["verdict"] for cell in cells] == ["stable", "flips", "flips", "stable"]
    assert (cells[1]["a"], cells[1]["b"]) == ("1", "0")
    assert "Spring" in Page(Path("page.html").read_text(encoding="utf-8")).text


@pytest.mark.parametrize(
    ("radius", "first"), [("0.04", "stable"), ("0.06", "flips"), ("0.5 --radius a=0.01", "stable")]
)
def test_a_radius(radius, first):
    assert verdicts(f"{BASE} --radius {radius}")[0] == first


def test_table_options_describe_the_rows():
    Path("rows.csv").write_text("0;0;0;1;9\n0,25;0;0;1;9\n")
    assert verdicts(f"{BASE} --bounds 0 1 --integer d --target 4 --decimal ,") == ["stable", "flips"]


def test_the_rows_need_not_be_laid_out_as_the_data():
    Path("data.csv").write_text("y,a,b,c,d\n3,0,0,0,0\n4,1,1,1,1\n5,0.5,0.5,0.5,1\n")
    for option in ("--target y", "--columns 1,2,3,4"):
        assert verdicts(f"{BASE} --data data.csv {option}") == ["stable", "flips", "flips", "stable"]


@pytest.mark.parametrize(
    ("gate", "status", "word"),
    [("0.5", 0, "PASS"), ("0.4", 1, "FAIL"), ("0.5 --confidence 0.9", 3, "UNDECIDED")],
)
def test_the_gate(gate, status, word):
    assert run(f"{BASE} --max-share {gate}", status).stdout.splitlines()[-1].startswith(word)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{BASE} --radius a=wide", "give a share"),
        (f"{BASE} --decision high", "neither a threshold"),
        (f"{BASE} --confidence 0.9", "needs --max-share"),
        (f"{BASE} --csv rows.csv", "are the same file"),
        ("net.onnx --rows rows.csv --inputs d --max-share 0.1", "needs a decision"),
    ],
)
def test_bad_input(line, message):
    assert message in run(line, 2).stderr
