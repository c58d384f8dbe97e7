import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import torchabstract as ta
from tests.cli.linear import write_model
from torchabstract.cli import main

NAMES = ["a", "b", "c", "d"]
EXPECTED = ta.Domain([0, 0, 0, 0], [2, 3, 4, 1], NAMES, [False, False, False, True])
COLUMNS = {"a": (0, 2), "b": (3, 0), "c": (0, 4), "d": (1, 0), "y": (70, 80), "": (0, 1), "id": (1, 2)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("plain.onnx")
    write_model("named.onnx", NAMES)


def run(line, header=None):
    if header:
        rows = zip(*((name, *COLUMNS[name.lower()]) for name in header.split(",")), strict=True)
        Path("data.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        line += " --data data.csv"
    return CliRunner().invoke(main, ["impact", *line.split(), "--json", "-"], catch_exceptions=False)


def domain_of(result):
    assert result.exit_code == 0, result.stderr
    return ta.Domain.from_dict(json.loads(result.stdout)["domain"])


@pytest.mark.parametrize(
    ("line", "header"),
    [
        ("plain.onnx", "a,b,c,d"),
        ("plain.onnx --target y", "y,a,b,c,d"),
        ("plain.onnx --target 0,-1", ",a,b,c,d,y"),
        ("plain.onnx --columns a,b --columns c,d", "d,y,c,b,a"),
        ("named.onnx", "d,c,b,a"),
        ("named.onnx", ",y,D,A,c,b"),
        ("named.onnx --columns d,c,b,a", "d,c,b,a,y"),
    ],
)
def test_ranges_land_on_the_right_inputs(line, header):
    assert domain_of(run(line, header)) == EXPECTED


@pytest.mark.parametrize(
    ("line", "header", "message"),
    [
        ("plain.onnx", "y,a,b,c,d", "the model takes 4; name the inputs in the model's order with --columns"),
        ("plain.onnx", "a,b,c", "gives 3 inputs"),
        ("plain.onnx", ",a,b,c", "row index"),
        ("plain.onnx --target y", "id,a,b,c,y", "row index"),
        ("named.onnx", "a,b,c,y", "no column 'd'"),
        ("named.onnx --target d", "a,b,c,d,y", "both an input and a target"),
        ("named.onnx --columns y,a,b,c", "a,b,c,y", "'a' is listed where the model takes 'b'"),
        ("plain.onnx --one-hot g=d", "a,b,c,d", "0 ones in row 2"),
    ],
)
def test_a_table_that_could_shift_the_ranges_is_refused(line, header, message):
    result = run(line, header)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout


def test_the_mapping_is_printed():
    lines = [
        " ".join(line.split()) for line in run("named.onnx --integer a", "y,d,c,b,a").stderr.splitlines()
    ]
    assert {"0 a 4 a integer in [0, 2]", "3 d 1 d binary in [0, 1]", "Columns left out: 0 y"} <= set(lines)


def test_a_domain_file_is_matched_by_name():
    EXPECTED.subset([3, 1, 0, 2]).save("domain.json")
    assert domain_of(run("named.onnx --domain domain.json")) == EXPECTED


def test_a_domain_of_the_wrong_width_is_refused():
    EXPECTED.subset([0, 1, 2]).save("domain.json")
    result = run("plain.onnx --domain domain.json")
    assert result.exit_code == 2 and "3" in result.stderr and "4" in result.stderr


def test_names_with_separators_and_controls():
    EXPECTED.replace(names=["a,b", "c+d", "1", "\x1b]0;x\x07"]).save("domain.json")
    result = run("plain.onnx --domain domain.json --inputs a,b --inputs c+d,1,3")
    assert [entry["columns"] for entry in json.loads(result.stdout)["inputs"]] == [[0], [1], [2], [3]]
    assert r"\x1b]0;x\x07" in result.stderr and "\x07" not in result.stderr


def test_constraints_and_unions():
    EXPECTED.replace(upper=[1, 3, 4, 1]).save("low.json")
    EXPECTED.replace(lower=[1.5, 0, 0, 0]).save("high.json")
    result = run("named.onnx --domain low.json --domain high.json --constraint 0.5<=2*a-b+1<=c")
    x = torch.cartesian_prod(*(torch.arange(0, end + 0.1, 0.25) for end in (2, 3, 4)), torch.zeros(1))
    a, b, c, _ = x.T
    expected = ((a <= 1) | (a >= 1.5)) & (2 * a - b + 1 >= 0.5) & (2 * a - b + 1 <= c)
    assert torch.equal(domain_of(result).contains(x), expected) and "one of 2 parts" in result.stderr


@pytest.mark.parametrize("text", ["a<b", "a<=", "2a<=1", "a*b<=1", "ab<=1", "a"])
def test_a_constraint_that_cannot_be_read(text):
    result = run(f"named.onnx --bounds 0 1 --constraint {text}")
    assert result.exit_code == 2 and "cannot be read" in result.stderr


def test_a_table_with_labels_and_a_shape():
    rows = "".join(f"{i},{i * i},{'SML'[i % 3]},{i % 2}\n" for i in range(20))
    Path("data.csv").write_text("a,b,c,d\n" + rows)
    assert "--category" in run("named.onnx --data data.csv").stderr
    found = domain_of(run("named.onnx --data data.csv --category c=S,M,L --shape correlated --coverage 0.9"))
    assert found == ta.Domain.from_data(
        "data.csv", categories={"c": [*"SML"]}, shape="correlated", coverage=0.9
    )
    assert found.ellipsoid.columns == (0, 1)
