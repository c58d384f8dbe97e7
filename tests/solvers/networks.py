"""Small networks for the tests of the passes, the exports and the solvers."""

import itertools
import math

import torch

from tests.capture.models import all_points
from tests.search.oracles import enumerated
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
    points = all_points(domain)
    if domain.is_box or question.fill is not None:
        return enumerated(network, points, domain, question)
    change, values = points[:, None] - points, network(points) @ question.outputs.T
    reach = torch.zeros_like(domain.step)
    reach[list(question.columns)] = domain.step[list(question.columns)]
    allowed = (change.abs() <= reach).all(2)
    if question.signed and question.ordered:
        allowed &= (change >= 0).all(2)
    return float((values[:, None] - values)[allowed].max())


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
