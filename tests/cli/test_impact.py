import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch
from click.testing import CliRunner

import torchabstract as ta
from tests.cli.linear import write_model
from torchabstract.cli import console, main

ROOT = Path(__file__).parents[2]
BOX = "net.onnx --bounds -1 1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("net.onnx")


def run(line, command="impact", status=0):
    result = CliRunner().invoke(main, [command, *line.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def impacts(line):
    """Each input's impact, once both of its bounds are known to agree on it."""
    entries = json.loads(run(f"{line} --json -").stdout)["inputs"]
    assert all(entry["lower"] == pytest.approx(entry["upper"], rel=0.011, abs=1e-4) for entry in entries)
    return pytest.approx({entry["name"]: entry["upper"] for entry in entries}, rel=0.011, abs=1e-4)


def test_the_table_is_ranked():
    result = run(BOX)
    assert [line.split()[0] for line in result.stdout.splitlines()[3:7]] == ["x0", "x3", "x1", "x2"]
    assert not result.stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {"x0": 12, "x1": 3, "x2": 0, "x3": 6}),
        ("--output 0 --inputs x3,0", {"x3": 2, "x0": 4}),
        ("--output 1,1 --inputs x0+1 --inputs x[23]", {"x0+x1": 10, "x2": 0, "x3": 4}),
        ("--output 0 --step x1=1 --step 0.25", {"x0": 0.5, "x1": 0.5, "x2": 0, "x3": 0.25}),
        ("--output 0 --integer x0 --step x0=1.5 --inputs 0", {"x0": 2}),
        ("--output 0 --one-hot g=x0,x3 --inputs x3", {"g": 1}),
        ("--output 0 --at-most-one g=x0,x3 --inputs g", {"g": 2}),
        ("--output 0 --inputs 0 --method abstraction --device cpu", {"x0": 4}),
    ],
)
def test_options_reach_the_analysis(line, expected):
    assert impacts(f"{BOX} {line}") == expected


def test_logits():
    write_model("net.onnx", sigmoid=True)
    assert impacts(f"{BOX} --output 0 --inputs 0 --logits") == {"x0": 4}
    assert impacts(f"{BOX} --output 0 --inputs 0") == {"x0": 0.7616}  # tanh(4 / 4)


def test_files_are_written():
    run(f"{BOX} --output 0 --json r.json --html r.html --csv r.csv")
    report = ta.Report.load("r.json")
    model = ta.load("net.onnx")
    x, x_other = (model(point[None])[0, 0].item() for point in report[0].witness)
    assert abs(x - x_other) == pytest.approx(report[0].lower, abs=report.rounding)
    assert report.model_hash in Path("r.html").read_text(encoding="utf-8")
    assert Path("r.csv").read_text() == report.to_csv()


def test_threshold():
    data = json.loads(run(f"{BOX} --output 0 --threshold 1.5 --json -").stdout)
    assert (data["proved"], data["refuted"], data["unknown"]) == (["x1", "x2"], ["x0", "x3"], [])
    assert "undecided" in run(f"{BOX} --output 0 --threshold 1 --inputs 1 --timeout 0", status=1).stdout


def test_resume_takes_the_question_from_the_saved_report():
    run(f"{BOX} --output 0 --inputs x0,x1+x3 --timeout 0 --json first.json")
    assert impacts("net.onnx --resume first.json") == {"x0": 4, "x1+x3": 3}
    assert "domain" in run("net.onnx --bounds -2 2 --resume first.json", status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.onnx", "one of --domain"),
        (f"{BOX} --data d.csv", "one of --domain"),
        ("absent.onnx --bounds 0 1", "absent.onnx"),
        ("net.onnx --domain absent.json", "absent.json"),
        ("net.onnx --bounds 1 0", "lower is above upper"),
        ("net.onnx --bounds 0 nan", "finite"),
        (f"{BOX} --target y", "needs --data"),
        (f"{BOX} --inputs x9", "no input is named 'x9'"),
        (f"{BOX} --output 2", "index below 2"),
        (f"{BOX} --output first", "neither an index"),
        (f"{BOX} --timeout nan", "finite"),
        (f"{BOX} --threshold -1", "at least 0"),
        (f"{BOX} --threshold 1 --rtol 0.1", "no --rtol"),
        (f"{BOX} --step x0=far", "give a size"),
        (f"{BOX} --one-hot x0,x1", "colour=r,g,b"),
        (f"{BOX} --device abacus", "abacus"),
        (f"{BOX} --jobs 0", "jobs"),
        (f"{BOX} --resume net.onnx", "JSON"),
    ],
)
def test_bad_input_is_one_message_and_status_2(line, message):
    result = run(line, status=2)
    assert message in result.stderr and result.stderr.count("Error:") == 1 and not result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--json ./net.onnx", "same file"),
        ("--html link", "same file"),
        ("--json d.json --domain d.json", "same file"),
        ("--json out --html out", "same file"),
        ("--json absent/r.json", "no folder"),
        ("--html .", "not a regular file"),
        ("--json pipe", "not a regular file"),
        ("--html -", "standard output"),
    ],
)
def test_bad_output_paths_are_refused_before_the_model_is_read(line, message):
    Path("net.onnx").write_text("not a model")
    os.symlink("net.onnx", "link")
    os.mkfifo("pipe")
    assert message in run(f"{BOX} {line}", status=2).stderr
    assert Path("net.onnx").read_text() == "not a model"


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("impact", f"{BOX} --json net.data"),
        ("impact", f"--html net.data {BOX}"),
        ("reduce", f"{BOX} --drop x2 -o net.data"),
        ("test", "net.onnx --property zero --json net.data"),
    ],
)
def test_a_models_external_weights_are_not_overwritten(command, line):
    model = onnx.load("net.onnx")
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    weights = Path("net.data").read_bytes()
    assert "the weights of MODEL" in run(line, command, status=2).stderr
    assert Path("net.data").read_bytes() == weights


@pytest.mark.parametrize("damaged", [False, True])
def test_any_other_file_that_exists_may_be_replaced(damaged):
    Path("r.json").write_text("old")
    if damaged:
        Path("net.onnx").write_text("not a model")
    run(f"{BOX} --json r.json", status=2 * damaged)
    assert (Path("r.json").read_text() == "old") == damaged


def test_ctrl_c_keeps_valid_bounds(monkeypatch):
    progress = console.CtrlC.progress

    def press(self, done, total):
        signal.raise_signal(signal.SIGINT)
        progress(self, done, total)

    monkeypatch.setattr(console.CtrlC, "progress", press)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert "bounds above hold" in run(f"{BOX} --output 0 --json r.json", status=130).stderr
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    for entry, impact in zip(ta.Report.load("r.json"), [4, 1, 0, 2], strict=True):
        assert entry.lower <= impact <= entry.upper < math.inf


def test_direction():
    data = json.loads(run(f"{BOX} --output 1 --json -", "direction").stdout)
    verdicts = [entry["verdict"] for entry in data["inputs"]]
    assert verdicts == ["decreasing", "increasing", "constant", "decreasing"]
    assert data["inputs"][0]["fall"]["upper"] >= 12
    assert "x0     increasing" in run(f"{BOX} --output 0 --inputs 0", "direction").stdout


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "torchabstract", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_heavy_packages_are_imported_only_where_they_are_needed():
    assert not {"torch", "numpy", "rich"} & imported("--help")
    modules = imported("impact", *BOX.split(), "--json", "r.json")
    assert "torch" in modules and not {"jinja2", "matplotlib", "pandas", "sympy", "torch._dynamo"} & modules


def test_queries_move_to_the_logits_only_on_request():
    ta.export_onnx(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Softmax(1)), "soft.onnx")
    arguments = "soft.onnx --bounds 0 1 --threshold 0.1 --out queries"
    assert "--logits" in run(arguments, "export", status=2).stderr and not Path("queries").exists()
    assert "about the logits" in run(f"{arguments} --logits", "export").stdout
