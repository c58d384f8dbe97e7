"""Networks made directly of every activation, with each neuron's range put where its bounds are hard."""

import math
import random
from dataclasses import replace

import torch

from tests.activations.references import NAMES
from tests.search.oracles import activated
from torchabstract.activations import CURVES, KINK
from torchabstract.domain import Domain, OneHot
from torchabstract.network import Head, Layer, Network
from torchabstract.question import Question

ORDINARY = [(0, 1), (0, 3), (-1, 2), (2, 2), (0, 6)]
DIPS = [(-0.75, 0.3), (-1.2, 0.4), (-1.5, 0.1), (1.4, 0.3), (2.4, 0.5), (-3, 0.5), (3, 0.5)]
EXTREME = [(25, 2), (-25, 2), (-45, 10), (0, 1e-6), (1, 1e-6), (-0.7518, 1e-4), (0, 40), (0, 1e4), (1e5, 1)]
"""The middle and the radius of a neuron's range."""

PARAMETERS = {"kink": (0.0, 0.0, 0.1, 1.0, -1.0, 3.0), "elu": (1.0, 1.6732632423543772, 0.3, -0.5)}


def random_box(rng):
    """Two or three inputs, some of them whole or fixed, and at times a one-hot group and step limits."""
    lower, upper, integer, step = [], [], [], []
    for position in range(rng.randint(2, 3)):
        integer.append(rng.random() < 0.15)
        scale = 1 if integer[-1] else 10.0 ** rng.choice([0, 0, 0, 0, -6, 2, 5])
        low, width = (
            (rng.randint(-2, 1), rng.randint(1, 6))
            if integer[-1]
            else (rng.uniform(-2, 1), rng.uniform(0.1, 3))
        )
        lower.append(scale * low)
        upper.append(scale * (low + width * (not position or rng.random() > 0.05)))
        step.append(scale * rng.choice([1, 1 if integer[-1] else 0.01, *[math.inf] * 8]))
    n, extra = len(lower), 3 * (rng.random() < 0.2)
    return Domain(
        lower + [0] * extra,
        upper + [1] * extra,
        integer=integer + [True] * extra,
        one_hot={"kind": OneHot((n, n + 1, n + 2), at_most_one=rng.random() < 0.5)} if extra else None,
        step=step + [math.inf] * extra,
    )


def _placed(rng, generator, h, kinds, ranges):
    """A layer whose pre-activations on the samples h span about the chosen ranges."""
    weight = torch.randn(len(kinds), h.shape[1], generator=generator, dtype=torch.float64)
    weight /= (h.amax(0) - h.amin(0)).maximum(1e-6 * (1e-3 + h.abs().amax(0)))
    middle, radius = torch.tensor([rng.choice(ranges) for _ in kinds], dtype=torch.float64).T
    z = h @ weight.T
    weight *= (2 * radius / (z.amax(0) - z.amin(0)).clamp(min=0.1))[:, None]
    z = h @ weight.T
    parameter = [rng.choice(PARAMETERS.get(NAMES[kind], (0.0,))) for kind in kinds]
    return Layer(weight, middle - (z.amax(0) + z.amin(0)) / 2, h.new_tensor(parameter), torch.tensor(kinds))


def _keep_defined(rng, layer, low, high):
    """Move and scale in place, so that intervals keep the arguments of powers positive and of exp small."""
    centre, radius = layer.pre((low + high) / 2), layer.weight.abs() @ (high - low) / 2
    for row, kind in enumerate(layer.kinds.tolist()):
        if NAMES[kind] == "exp":
            shrink = 12 / (centre[row].abs() + radius[row]).clamp(min=12)
            layer.weight[row] *= shrink
            layer.bias[row] *= shrink
        elif kind != KINK and CURVES[kind].positive_only:
            floor = rng.choice([1e-4, 1e-2, 0.3, 0.3, 1, 1e3]) * radius[row] + 1e-7 * (
                1 + layer.bias[row].abs()
            )
            if NAMES[kind] == "sqrt" and rng.random() < 0.5:  # right up to its infinite slope
                floor = 1e-13 * (radius[row] + centre[row].abs() + layer.bias[row].abs())
            layer.bias[row] += radius[row] - centre[row] + floor


def random_network(rng, box, kind, *, alone=False):
    """It is defined up to a width beyond the box. Unless `alone`, other activations are mixed in."""
    generator = torch.Generator().manual_seed(rng.getrandbits(31))
    width = box.upper - box.lower + 1e-6 * box.size  # a fixed input moves when it is cast
    h, low, high = box.sample(64, generator), box.lower - width, box.upper + width
    ranges = rng.choice([ORDINARY, ORDINARY + DIPS, DIPS, ORDINARY + DIPS + EXTREME, EXTREME])
    kinds, layers = (
        [kind] if alone or rng.random() < 0.5 else [kind, kind, KINK, rng.choice(list(CURVES))],
        [],
    )
    for _ in range(rng.choice([1, 2, 2, 2, 3])):
        layer = _placed(rng, generator, h, sorted(rng.choices(kinds, k=rng.randint(1, 4))), ranges)
        _keep_defined(rng, layer, low, high)
        z = layer.pre_interval(low, high)
        h, (low, high) = activated(layer, layer.pre(h)), layer.post_interval(*z)
        # As in a lowered model, a power or a logarithm comes with limits on its argument.
        layers.append(replace(layer, limits=torch.stack(z)) if layer.known.low.isfinite().any() else layer)
    squash = rng.choice([None] * 6 + ["sigmoid", "tanh", "softmax", "softmax"])
    logits = rng.choice([2, 3, 17] if squash == "softmax" else [1, 1, 2])
    last = _placed(rng, generator, h, [KINK] * logits, [(0, 1), (0, 1), (0, 1e-4), (6, 3), (0, 30)])
    mixing = torch.randn(2, logits, generator=generator, dtype=torch.float64)
    mixing = rng.choice([mixing, torch.eye(logits).double()[:2]])
    return Network(
        (*layers, Layer.affine(last.weight, last.bias)),
        Head(squash, mixing, mixing[:, 0].clone()) if squash else None,
        rng.choice([torch.float64, torch.float64, torch.float32]),
    )


def random_question(network, domain, rng, *, own_box=False):
    features = [columns for _, columns in domain.select(None)]
    columns = tuple(sorted(sum(rng.sample(features, min(rng.choice([1, 1, 1, 2, 3]), len(features))), ())))
    rows = torch.eye(network.n_outputs, dtype=torch.float64)
    if rng.random() < 0.5:
        rows = torch.tensor([[rng.uniform(-1, 1) for _ in rows]], dtype=torch.float64)
    fill = None
    if rng.random() < 0.3:
        fill = domain.lower.lerp(domain.upper, rng.random())[list(columns)].to(network.dtype).double()
    within = _own_box(domain, rng) if own_box else None
    return Question(columns, rows, fill, signed=rng.random() < 0.25, within=within)


def _own_box(domain, rng):
    """Around one point. On real inputs it may stick out of the domain."""
    point = domain.sample(1, torch.Generator().manual_seed(rng.getrandbits(31)))[0]
    radius = (domain.upper - domain.lower) * point.new_tensor(
        [rng.choice([0, 1e-5, 0.05, 0.5]) for _ in point]
    )
    box = torch.stack([point - radius, point + radius])
    whole = box.round().clamp(domain.lower, domain.upper)
    for group in domain.one_hot.values():
        columns, free = list(group.columns), rng.random() < 0.5
        whole[:, columns] = point.new_tensor([[0], [1]]) if free else point[columns]
    return torch.where(domain.integer, whole, box)


def random_case(seed, kind=None):
    """A network and its box. A given kind of curve is used alone."""
    rng = random.Random(seed)
    box = random_box(rng)
    return random_network(rng, box, kind or rng.choice(list(CURVES)), alone=bool(kind)), box
