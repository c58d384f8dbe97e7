"""A mistaken argument is an error of ours that names the fix, whichever function gets it."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.zoo import BOX, mlp, seeded
from torchabstract.export import query_files


def remove_inputs(model, domain, inputs):
    graph = ta.trace(model)
    ta.passes.color(graph)
    ta.passes.split(graph)
    ta.passes.remove_inputs(graph, domain, inputs)


def queries(model, domain, inputs):
    query_files(model, domain, inputs, 1.0)


@pytest.mark.parametrize("domain", [None, "net.domain.json", torch.zeros(2, 4)])
@pytest.mark.parametrize("function", [ta.impact, ta.overapproximate, ta.difference, remove_inputs, queries])
def test_what_is_not_a_domain(function, domain):
    with pytest.raises(ta.DomainError, match="make one with ta.Domain"):
        function(seeded(mlp), domain, [0])


def test_an_example_input_is_not_a_domain():
    with pytest.raises(ta.DomainError, match="make one with ta.Domain"):
        ta.trace(seeded(mlp), torch.zeros(1, 4))


@pytest.mark.parametrize("names", ["abcd", 4, ["a", "a", "b", "c"], ["a"]])
def test_input_names_that_no_domain_could_have(names, tmp_path):
    with pytest.raises(ta.ArgumentError, match="input_names"):
        ta.export_onnx(model=seeded(mlp), path=tmp_path / "net.onnx", input_names=names)


def test_the_numbers_of_a_plot():
    report = ta.impact(seeded(mlp), BOX, timeout=0)
    assert len(report.plot(top=np.int64(2)).axes[0].get_yticks()) == 2
    with pytest.raises(ta.ArgumentError, match="threshold is 'high'"):
        report.plot(threshold="high")


def test_a_tester_takes_its_rows_from_a_frame():
    model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.ReLU(), nn.Linear(1, 1, bias=False))
    model[0].weight.data, model[2].weight.data = torch.tensor([[1.0, -1.0]]), torch.ones(1, 1)
    rows = pd.DataFrame({"a": [False, True], "b": [1, 0]})
    assert ta.testers.check_zero(model, method="vanilla", data=rows).witness.tolist() == [1, 0]
