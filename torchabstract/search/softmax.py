"""A softmax as sigmoids, for which bounds tighten with the box.

    p[k] = sigmoid(z[k] − log Σ exp z[j]) over j ≠ k,    log(exp a + exp b) = a + softplus(b − a).

The other classes meet in pairs, as in a tournament. All weights are 0 or ±1, so the function stays the same.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..activations import KINK, kind_of
from ..network import Head, Layer, Network
from ..question import Question

MOST_PLAYERS = 100
"""In all tournaments together. A larger softmax keeps the bound of goals.py."""


def as_sigmoid(network: Network, questions: Sequence[Question]) -> Network:
    """The same on the questions' output rows, if they are few and each picks one class; else unchanged."""
    head = network.head
    if not head or head.kind != "softmax" or (count := head.weight.shape[1]) < 2:
        return network
    if count == 2:  # one sigmoid serves any row
        margin = Layer.affine(head.weight.new_tensor([[1.0, -1.0]]), head.weight.new_zeros(1))
        sigmoid = Head("sigmoid", head.weight[:, :1] - head.weight[:, 1:], head.bias + head.weight[:, 1])
        return replace(network, layers=(*network.layers, margin), head=sigmoid)
    if count > MOST_PLAYERS:
        return network
    rows = torch.cat(list({id(question.outputs): question.outputs for question in questions}.values()))
    picked = rows.to(head.weight).abs() @ head.weight.abs() > 0
    classes = picked.any(0).nonzero()[:, 0]
    if picked.sum(1).max() != 1 or len(classes) * count > MOST_PLAYERS:
        return network
    layers = _margins(torch.eye(count).to(head.weight), classes)
    return replace(
        network, layers=(*network.layers, *layers), head=Head("sigmoid", head.weight[:, classes], head.bias)
    )


def _margins(logits: Tensor, classes: Tensor) -> list[Layer]:
    """Layers that give each of the classes its logit less the log-sum-exp of the others.

    Each value is a row of weights on the last layer's outputs, like `logits`.
    """
    others = torch.stack([logits[logits[k] == 0] - logits[k] for k in classes])  # (classes, players, ·)
    layers = []
    while (players := others.shape[1]) > 1:
        games = players // 2
        carried, gaps = others[:, games:], others[:, :games] - others[:, games : 2 * games]
        weight = torch.cat([carried.flatten(0, 1), gaps.flatten(0, 1)])
        is_gap = torch.arange(len(weight), device=weight.device) >= carried.shape[:2].numel()
        kind = torch.where(is_gap, kind_of("softplus"), KINK)
        layers.append(Layer(weight, weight.new_zeros(len(weight)), (~is_gap).to(weight), kind))
        unit = torch.eye(len(weight)).to(weight)
        others = unit[~is_gap].unflatten(0, carried.shape[:2])
        others[:, :games] += unit[is_gap].unflatten(0, gaps.shape[:2])
    return [*layers, Layer.affine(-others[:, 0], logits.new_zeros(len(classes)))]
