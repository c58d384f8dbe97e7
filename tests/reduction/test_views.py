import json

import pytest
from click.testing import CliRunner

import torchabstract as ta
from tests.reduction.models import example, mlp
from tests.report.pages import Page
from torchabstract.cli import main

HOSTILE = ["<script>alert(1)</script>", "\x1b[2J", "$\\frac$", "=1+1", "e", "f"]


@pytest.fixture(scope="module")
def small():
    model, domain = example()
    return ta.reduce(model, domain.replace(names=HOSTILE), max_error=0.02)


def test_names_stay_text(small):
    assert "\x1b" not in str(small) and "\\x1b[2J" in str(small)
    for page in (small.to_html(), small._repr_html_()):
        assert "<script" not in page and "&lt;script&gt;" in page and "http:" not in page
        assert "certified error" in Page(page).charts()[0]


def test_the_page_states_the_claim(small):
    page = small.to_html()
    assert small.certificate.model_hash in page and small.certificate.reduced_hash in page
    assert "4 of 6 inputs" in page and "budget 0.02" in Page(page).charts()[0]


def test_the_table_and_the_plot_show_the_curve(small):
    pytest.importorskip("pandas")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    frame = small.to_dataframe()
    assert (
        frame.loc[2, "chosen"]
        and frame.loc[2, "error"] == small.error
        and frame["error"].is_monotonic_increasing
    )
    figure = small.plot()
    figure.canvas.draw()
    assert figure.axes[0].lines[0].get_xydata().tolist() == [
        [point.dropped, point.error] for point in small.tradeoff
    ]
    pyplot.close(figure)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, domain = example()
    ta.export_onnx(model, "net.onnx")
    domain.save("domain.json")
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


REDUCE = "reduce net.onnx --domain domain.json"
CHECK = "check net.onnx --certificate small.certificate.json"


def test_reduce_then_check(run, tmp_path):
    result = run(f"{REDUCE} --max-error 0.02 -o small.onnx --html page.html --json -")
    assert result.exit_code == 0 and json.loads(result.stdout)["kept_names"] == list("acdf")
    assert list(ta.load("small.onnx").input_names) == list("acdf") and (tmp_path / "page.html").exists()
    proved = run(f"{CHECK} --domain domain.json --max-error 0.02 --json -")
    assert proved.exit_code == 0 and json.loads(proved.stdout)["verdict"] == "proved"
    assert run(f"{CHECK} --max-error 0.0001").exit_code == 1
    assert run(f"{CHECK} --bounds 0 2").exit_code == 1
    assert run(f"{CHECK} --reduced net.onnx").exit_code == 1
    assert run(f"{CHECK} --json small.onnx").exit_code == 2
    ta.export_onnx(mlp([6, 8, 6, 1], seed=1), "net.onnx")
    changed = run(CHECK)
    assert changed.exit_code == 1 and "Failed: the model is not" in changed.stdout


def test_fill_and_test_rows(run, tmp_path):
    (tmp_path / "rows.csv").write_text(
        "target,f,e,d,c,b,a\n5,0,1,0,1,0,1\n6,1,0,0,1,1,0\n7,0,0,0,0,0,2\n8,1,1,1,1,1,1\n"
    )
    result = run(f"{REDUCE} --drop b,e --fill b=1 --test rows.csv --json - --html page.html --title Pumps")
    found = json.loads(result.stdout)
    assert found["dropped"][0] == {"position": 1, "name": "b", "fill": 1.0} and found["shift"] == [0.0]
    assert (found["observed"]["rows"], found["observed"]["inside"]) == (4, 0.75)
    assert 0 < found["observed"]["largest_inside"] <= found["error"]
    assert "<title>Pumps</title>" in (tmp_path / "page.html").read_text()
    for text in (result.stderr, (tmp_path / "page.html").read_text()):
        assert "Observed on 4 rows, not proved" in text and "75% of them lie in the domain" in text


def test_test_rows_for_inputs_without_names(run, tmp_path):
    (tmp_path / "rows.csv").write_text("y,p,q,r,s,t,u\n5,0,1,0,1,0,1\n6,1,0,0,1,1,0\n")
    result = run("reduce net.onnx --bounds 0 1 --drop 1 --rtol 1 --test rows.csv --target y")
    assert result.exit_code == 0 and "Observed on 2 rows" in result.output


def test_undecided_has_its_own_exit_status(run):
    ta.export_onnx(mlp([8, 16, 16, 1]), "net.onnx")
    assert run("reduce net.onnx --bounds 0 1 --drop 0,1 --rtol 0.2 --logits -o small.onnx").exit_code == 0
    assert run(f"{CHECK} --timeout 0").exit_code == 3
    assert run("check net.onnx --bounds 0 1 --threshold 2 --inputs 0 --timeout 0").exit_code == 3
    assert run(f"{CHECK} --bounds 0 1 --output 0 --logits").exit_code == 0


def test_check_a_threshold(run):
    gate = "check net.onnx --domain domain.json --threshold 0.05 --inputs"
    assert run(f"{gate} b,e").exit_code == 0
    failed = run(f"{gate} a,b")
    assert failed.exit_code == 1 and "above the threshold: a." in failed.stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{REDUCE} -o small.onnx", 2, "say what may go"),
        (f"{REDUCE} --drop a -o net.onnx", 2, "same file"),
        (f"{REDUCE} --drop a -o small.onnx --json small.certificate.json", 2, "same file"),
        (f"{REDUCE} --drop a --certificate c.json", 2, "add -o"),
        (f"{REDUCE} --drop a --max-error 0.001 -o small.onnx", 1, "not shown to fit"),
        (f"{REDUCE} --max-error 0 -o small.onnx", 1, "No input could be dropped"),
        (f"{REDUCE} --fill b -o small.onnx", 2, "as in age=40"),
        (f"{REDUCE} --fill b=7 -o small.onnx", 2, "from 0 to 1"),
        (f"{REDUCE} --drop b --test absent.csv -o small.onnx", 2, "absent.csv"),
        ("check net.onnx", 2, "give one of"),
        (CHECK, 2, "cannot read"),
        ("check net.onnx --certificate domain.json", 2, "not a usable certificate"),
    ],
)
def test_failures_write_nothing(run, tmp_path, line, status, message):
    result = run(line)
    assert result.exit_code == status and message in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["domain.json", "net.onnx"]
