"""The Lagrangian bound on a subproblem.

Give each neuron any weights μ, μ' on its pre-activations. Going backwards, λ = Wᵀμ is then the weight on the
layer before, and for the logits λ is the objective. Summed over both copies and all neurons,

    objective = Σ μ·bias + Σ (λ·σ(z) − μ·z) + λ₀·x.

Each neuron's term is at most its largest value on its hexagon, and the last is largest at the
edge of the inputs' region. With the best weights, this is the bound of the convex relaxation.
"""

import math

from torch import Tensor

from ...activations import TINY, Hexagon, Interval, Pair
from ...lanes import Table, Variable, maximum, rows, table, where
from .propagate import Propagation


def certify(
    found: Propagation, cost: Table[Pair], chord: Table[Pair], multipliers: Table[Pair], on_cuts: Table[Pair]
) -> Tensor:
    """A bound in exact arithmetic on the objective that `cost` holds in the logits' rows.

    The weights are μ = chord·λ + multiplier. `cost` ends up as λ: at any point, the objective is below the
    bound by at least what that point loses on the inputs' costs.
    """
    chain, box, sizes = found.chain, found.box, found.sizes
    weight, bound, terms = table(Pair, chain.rows), Variable(), Variable()
    for layer in chain.layers_back(chain.depth):
        for activation, i in chain.neurons(layer):
            on_h = cost[i]
            weight[i] = on_z = Pair(
                *(c * h + m for c, h, m in zip(chord[i], on_h, multipliers[i], strict=True))
            )
            best = activation.support(box[i], on_h, on_z)
            bound.add(best + (on_z.first + on_z.second) * chain.bias[i])
            terms.add(_size(on_h) * sizes.h[i] + _size(on_z) * sizes.z[i] + best.abs())
        chain.backward(layer, weight, cost)
    bound.add(within_cuts := found.pairs.cutting.sharpen(cost, on_cuts))
    terms.add(within_cuts.abs())
    bound.add(level := found.pairs.sharpen_both(cost, box))
    for i in rows(chain.inputs):
        bound.add(box[i].support(cost[i]))
        terms.add(_size(cost[i]) * sizes.z[i])
    total = bound.value + 4 * chain.gamma * (terms.value + level.abs()) + TINY
    return where(total > -math.inf, total, math.inf)


def _size(pair: Pair) -> Tensor:
    return pair.first.abs() + pair.second.abs()


def clip(found: Propagation, cost: Table[Pair], slack: Tensor) -> None:
    """Cut off the values of each input that alone lose more than slack."""
    gamma = found.chain.gamma
    for i in rows(found.chain.inputs):
        sides = []
        for x, own in zip(found.box[i], Hexagon.costs(cost[i]), strict=True):
            reach = (maximum(slack, 0.0) / own.abs() + gamma * x.magnitude) * (1 + gamma)
            kept = Interval(where(own > 0, x.high - reach, x.low), where(own < 0, x.low + reach, x.high))
            sides.append(x.meet(kept))
        found.box[i] = Hexagon(*sides)
