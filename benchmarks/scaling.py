"""Time for each subproblem and peak memory as the network grows tenfold in width, depth or inputs.

    python benchmarks/scaling.py [--device cuda]

Each shape runs in a process of its own, on one thread, with random weights and a box of radius 0.5.
"""

import argparse
import dataclasses
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from torchabstract import Domain
from torchabstract.activations import kind_of
from torchabstract.budget import Budget
from torchabstract.lanes import Workers
from torchabstract.network import Layer, Network
from torchabstract.question import Question, Stop, output_rows
from torchabstract.search import prepare
from torchabstract.search.driver import Search
from torchabstract.search.problem import Problem

SHAPES = {
    "base": ([16, 48, 48, 1], None),
    "10x width": ([16, 480, 480, 1], None),
    "10x depth": ([16, *[48] * 20, 1], None),
    "10x inputs": ([160, 48, 48, 1], None),
    "base with tanh": ([16, 48, 48, 1], "tanh"),
    "base with GELU": ([16, 48, 48, 1], "gelu"),
}


def measure(sizes: list[int], curve: str | None, seconds: float, device: str) -> str:
    prepare()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    parts = [
        (torch.randn(b, a).double() * (2 / a) ** 0.5, torch.randn(b).double() / 10)
        for a, b in zip(sizes, sizes[1:], strict=False)
    ]
    hidden = [Layer.relu(*part) for part in parts[:-1]]
    if curve:
        kinds = [torch.full(layer.bias.shape, kind_of(curve)) for layer in hidden]
        hidden = [dataclasses.replace(layer, kind=kind) for layer, kind in zip(hidden, kinds, strict=True)]
    network = Network((*hidden, Layer.affine(*parts[-1]))).to(torch.device(device))
    domain, question = Domain([-0.5] * sizes[0], [0.5] * sizes[0]), Question((0,), output_rows(0, 1))
    start, budget = time.monotonic(), Budget.of(seconds)
    with torch.inference_mode(), Workers(network.device, 1) as workers:
        search = Search(Problem(network, domain, [question], budget, workers), Stop(budget, rtol=0.0))
        search.run()
    spent, count = time.monotonic() - start, search.tree.bounded
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    weights = sum(weight.numel() for weight, _ in parts)
    return f"{sum(sizes)} | {weights} | {spent:.2f} | {count} | {spent / count * 1e6:.1f} | {peak:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(
        "| Shape | Inputs and neurons | Weights | Seconds | Subproblems | µs each | Peak MB |\n"
        + "|---" * 7
        + "|"
    )
    for name, shape in SHAPES.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            print(
                f"| {name} | {child.submit(measure, *shape, args.seconds, args.device).result()} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
