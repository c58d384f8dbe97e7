"""Reports of a linear network, whose impacts are known without a search."""

from dataclasses import replace

import torch

import torchabstract as ta
from torchabstract.network import Layer, Network

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "=HYPERLINK(1)",
    "\x1b[2J\x1b]0;title\x07",
    "[bold red]x[/] :smile: {{ 7 * 7 }}",
    r"$\frac{$",
    "two\nlines\u202e",
    "long" * 100,
]


def example(names=("dose", "age", "red", "green", "blue")):
    """Output 0 is 2·dose - 0.1·age + red + 4·green + 2·blue, and output 1 is half of it."""
    domain = ta.Domain(
        [0.5, 20, 0, 0, 0], [1.5, 30, 1, 1, 1], names, [False] + [True] * 4, {"colour": [2, 3, 4]}
    )
    weight = torch.tensor([2, -0.1, 1, 4, 2], dtype=torch.float64) * torch.tensor([[1], [0.5]])
    network = Network((Layer.affine(weight, torch.zeros(2, dtype=torch.float64)),), dtype=torch.float32)
    base = torch.tensor([0.5, 20, 1, 0, 0])

    def entry(name, columns, lower, upper, status, other):
        return ta.Entry(name, columns, lower, upper, ta.Status(status), (base, torch.tensor(other)))

    entries = (
        entry(names[0], (0,), 1.99999, 2.00001, "closed", [1.5, 20, 1, 0, 0]),
        entry(names[1], (1,), 0.99999, 1.6, "timeout", [0.5, 30, 1, 0, 0]),
        entry("colour", (2, 3, 4), 3.0, 3.0, "closed", [0.5, 20, 0, 1, 0]),
        entry(f"{names[0]}+{names[1]}", (0, 1), 0.99999, 3.5, "memory", [1.5, 30, 1, 0, 0]),
    )
    return ta.Report(
        entries,
        domain,
        None,
        "search",
        1.23e-6,
        0.01,
        1e-6,
        0.5,
        "ab" * 32,
        False,
        ("A note.",),
        None,
        network,
    )


def significance():
    return ta.Significance(
        replace(example(), threshold=1.75), 1.75, ["age"], ["dose", "colour"], ["dose+age"]
    )
