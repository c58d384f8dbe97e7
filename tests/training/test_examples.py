import io
import re
import runpy
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, "out"])
        with torch.random.fork_rng(), suppress(SystemExit), redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return printed.getvalue(), {path.name for path in (tmp_path / "out").iterdir()}

    return run


@pytest.mark.filterwarnings("ignore")
def test_post_training_hook(run):
    pytest.importorskip("lightning")
    printed, files = run("post_training_hook.py")
    assert "Kept: speed load slope\n" in printed
    assert {"impact.html", "reduced.onnx", "reduced.certificate.json"} < files


def test_export_step(run):
    printed, files = run("export_step.py")
    assert "Kept: camera radio motor display log\nProved:" in printed
    assert files == {"load.onnx", "load.certificate.json", "load.html"}


def test_research_script(run):
    pytest.importorskip("pandas")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    printed, files = run("research_script.py")
    pyplot.close("all")
    (plain_error, plain_kept), (error, kept) = re.findall(r"test error ([\d.]+), (\d+) inputs", printed)
    assert (int(plain_kept), int(kept)) == (10, 2) and float(error) <= 1.1 * float(plain_error)
    assert len(files) == 4


def test_demo(capsys):
    with torch.random.fork_rng():
        report = runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")["report"]
    assert [entry.name for entry in report.ranked()] == ["area", "location", "age", "house_number"]
    assert "'location': 'centre'" in capsys.readouterr().out
