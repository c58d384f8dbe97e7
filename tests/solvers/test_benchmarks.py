"""The two benchmark scripts run, and their summaries say what the runs hold."""

import importlib
import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import torchabstract as ta
from tests.solvers.networks import random_network
from torchabstract.capture import to_module


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    threads = torch.get_num_threads()
    with torch.random.fork_rng():
        yield importlib.import_module
    torch.set_num_threads(threads)


def test_the_papers_example(script):
    result = CliRunner().invoke(
        script("paper").main, ["--tables", "example", "--methods", "search,abstraction"]
    )
    assert result.exit_code == 0, result.output
    assert result.output.count("significant ['x1'], insignificant ['x2']") == 2


def test_a_comparison_without_a_reference(script, tmp_path):
    network = random_network([3, 4, 3, 1], torch.Generator().manual_seed(0))
    ta.export_onnx(to_module(network, torch.float32), tmp_path / "tiny.onnx")
    ta.Domain([-1] * 3, [1] * 3).save(tmp_path / "tiny.domain.json")
    options = ["--peers", "highs", "--json", tmp_path / "runs.json", "--plot", tmp_path / "gap.png"]
    result = CliRunner().invoke(script("compare").main, list(map(str, [tmp_path, *options])))
    assert result.exit_code == 0, result.output
    assert "Where the peers close, we close: 1 of 1" in result.output
    assert set(json.loads((tmp_path / "runs.json").read_text())["tiny"]["live"]) == {"search", "highs"}
    assert (tmp_path / "gap.png").read_bytes().startswith(b"\x89PNG")


def test_the_measures(script):
    def runs(*points):
        return [
            {"limit": limit, "seconds": seconds, "lower": 1.0, "upper": upper}
            for limit, seconds, upper in points
        ]

    def case(ours, theirs):
        return {"input": 0, "known": 1.0, "live": {"search": ours}, "recorded": {"crown_input": theirs}}

    results = {
        "easy": case(runs((10, 0.5, 1.005)), runs((10, 2.0, 1.01))),
        "won": case(runs((1, 1, 2.9), (10, 10, 1.9)), runs((10, 10, 3.0))),
        "lost": case(runs((1, 1, 3.1), (10, 10, 2.1)), runs((10, 10, 3.0))),
    }
    summary = script("comparison.summary")
    text = summary.measures(results, 10)
    assert "speed-up there: 4.0×" in text and text.count("1 of 2 (not on lost)") == 3
    assert "crown_input (recorded)" in summary.table(results)
    assert summary.unsound(results | {"wrong": case(runs((10, 1, 0.9)), runs((10, 10, 3.0)))}) == [
        "wrong (search)"
    ]
