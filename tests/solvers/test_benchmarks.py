"""The benchmark scripts run, and their summaries say what the runs hold."""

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
    options = [
        "--peers",
        "highs",
        "--release",
        Path(ta.__file__).parents[1],
        "--json",
        tmp_path / "runs.json",
        "--plot",
        tmp_path / "gap.png",
    ]
    result = CliRunner().invoke(script("compare").main, list(map(str, [tmp_path, *options])))
    assert result.exit_code == 0, result.output
    assert "Closed to 1% in 10 s: 1 of 1" in result.output
    live = json.loads((tmp_path / "runs.json").read_text())["tiny"]["live"]
    assert set(live) == {"search", "release", "highs"}
    assert live["release"][-1]["upper"] == pytest.approx(live["search"][-1]["upper"], rel=0.01)
    assert (tmp_path / "gap.png").read_bytes().startswith(b"\x89PNG")


def test_the_measures(script):
    def runs(*points):
        return [
            {"limit": limit, "seconds": seconds, "lower": 1.0, "upper": upper}
            for limit, seconds, upper in points
        ]

    def case(ours, theirs):
        live = {"search": ours, "release": theirs}
        return {"input": "a", "known": 1.0, "slack": 1e-7, "live": live, "recorded": {"crown_input": theirs}}

    results = {
        "easy": case(runs((10, 0.5, 1.005)), runs((10, 2.0, 1.01))),
        "won": case(runs((3, 3, 1.5), (10, 10, 1.2)), runs((10, 10, 3.0))),
        "lost": case(runs((3, 3, 6.0), (10, 10, 4.8)), runs((10, 10, 3.0))),
    }
    measures = script("comparison.measures")
    text = measures.lines(results, 10)
    assert text.count("closes: median 4.0×, least 4.0× (easy)") == 2
    assert "1.000 after 3 s, 0.800 after 10 s" in text
    assert "earlier release: 2 of 3 (not on lost)" in text and "the best: 1 of 2 (not on lost)" in text
    assert "| won | a | 1.20× | 3.00× | 3.00× † |" in script("comparison.summary").table(results)
    wrong = case(runs((10, 1, 0.9)), runs((10, 10, 3.0)))
    assert measures.unsound(results | {"wrong": wrong}) == ["wrong (search)"]


def test_the_page_rewrites_only_what_was_measured(script, tmp_path):
    page, path = script("page"), tmp_path / "page.md"
    first, second = (section["title"] for section in list(page.SECTIONS.values())[:2])
    page.rewrite(path, {second: f"## {second}\n\n### Kept\n\nkept", first: f"## {first}\n\nstale"})
    page.rewrite(path, {first: f"## {first}\n\nfresh"})
    assert path.read_text().endswith(f"|\n\n## {first}\n\nfresh\n\n## {second}\n\n### Kept\n\nkept\n")
    assert page.spelt("a.py CORPUS [--lirpa LIRPA]", {"CORPUS": "c"}) == "a.py CORPUS"
    assert page.spelt("a.py [--lirpa LIRPA]", {"LIRPA": "p"}) == "a.py --lirpa LIRPA"
    result = CliRunner().invoke(page.main, ["reports", "--page", str(path)])
    assert result.exit_code == 2 and "needs --corpus" in result.output
