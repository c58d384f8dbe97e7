"""Small networks for the tests of the passes, the exports and the solvers."""

import itertools
import math

import torch

from torchabstract.domain import Domain, OneHot
from torchabstract.network import Layer, Network
from torchabstract.question import Question


def chain(layers):
    """A ReLU network from (weight, bias) lists."""
    tensors = [[torch.tensor(part, dtype=torch.float64) for part in layer] for layer in layers]
    return Network((*(Layer.relu(*layer) for layer in tensors[:-1]), Layer.affine(*tensors[-1])))


def random_network(widths, generator, slopes=(0.0,)):
    layers = []
    for fan_in, width in itertools.pairwise(widths):
        weight = torch.randn(width, fan_in, generator=generator, dtype=torch.float64) / fan_in**0.5
        bias = torch.randn(width, generator=generator, dtype=torch.float64) / 2
        choice = torch.randint(len(slopes), (width,), generator=generator)
        layers.append(Layer(weight, bias, torch.tensor(slopes, dtype=torch.float64)[choice]))
    return Network((*layers[:-1], Layer.affine(layers[-1].weight, layers[-1].bias)))


def enumerate_answer(network, domain, question):
    ranges = [range(int(low), int(high) + 1) for low, high in zip(domain.lower, domain.upper, strict=True)]
    points = torch.tensor(list(itertools.product(*ranges)), dtype=torch.float64)
    points = points[domain.contains(points)]
    columns = list(question.columns)
    if question.fill is None:
        x, other = points.repeat_interleave(len(points), 0), points.repeat(len(points), 1)
        reach = torch.zeros(len(domain), dtype=torch.float64)
        reach[columns] = domain.step[columns]
        allowed = ((x - other).abs() <= reach).all(1)
        if question.signed and len(columns) == 1:
            allowed &= (x >= other).all(1)
        x, other = x[allowed], other[allowed]
    else:
        x, other = points, points.clone()
        other[:, columns] = question.fill
    change = (network(x) - network(other)) @ question.outputs.T
    return float((change if question.signed else change.abs()).max())


def random_case(seed):
    generator = torch.Generator().manual_seed(seed)
    network = random_network([5, 4, 3, 2], generator, slopes=[0.0, 0.0, 0.0, 0.1, 1.0, -1.0, 2.0])
    domain = Domain(
        [-2, 0, 0, 0, 0],
        [2, 3, 1, 1, 1],
        integer=[True] * 5,
        one_hot={"kind": OneHot((2, 3, 4), at_most_one=seed % 2 == 0)},
        step=[2, math.inf, math.inf, math.inf, math.inf],
    )
    columns = [(0,), (1,), (2, 3, 4), (0, 1), (0, 2, 3, 4)][seed % 5]
    fill = torch.rand(len(columns), generator=generator, dtype=torch.float64) if seed % 3 == 0 else None
    outputs = torch.randn(1 + seed % 2, 2, generator=generator, dtype=torch.float64)
    return network, domain, Question(columns, outputs, fill, signed=seed % 4 == 1)
