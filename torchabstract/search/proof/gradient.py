"""A bound in proportion to the step of one input, for showing that an output never rises with it.

As the step shrinks, the output's change does too, but the error of tuned multipliers does not. Per unit of
the step, each neuron's δ is a *rate* t, and its output changes by s·t for some slope s on its range. Rates go
forward as intervals. Going backward, a cost c on the output becomes some cost α on the rate, at the price of
the largest (c·s − α)·t, which lies at a corner.
"""

import math
from typing import NamedTuple

from torch import Tensor

from ...activations import TINY, Hexagon, Interval
from ...lanes import Table, Variable, maximum, ratio, rows, table, where
from ..chain import Chain
from ..goals import Goal
from ..region import Pairs


class Flow(NamedTuple):
    rate: Interval
    slope: Interval
    size: Tensor  # bounds every partial sum of the rate


def _flows(chain: Chain, pairs: Pairs, box: Table[Hexagon]) -> Table[Flow]:
    found = table(Flow, chain.rows)
    centre, radius, size = (table(Tensor, chain.rows) for _ in range(3))
    for i in rows(chain.inputs):
        centre[i] = size[i] = pairs.varies(i).double()
        radius[i] = 0.0
    for layer in chain.layers():
        chain.forward(layer, centre, centre)
        for part in radius, size:
            chain.forward(layer, part, part, absolute=True)
        for activation, i in chain.neurons(layer):
            own_size = size[i] + TINY / chain.gamma
            rate = Interval.around(centre[i], radius[i] + chain.gamma * own_size)
            slope = activation.slopes(box.first[i].join(box.second[i]))
            found[i], passed = Flow(rate, slope, own_size), rate.times(slope)
            centre[i], radius[i] = passed.middle, passed.radius
            size[i] = own_size * slope.magnitude
    return found


def by_gradient(chain: Chain, pairs: Pairs, box: Table[Hexagon], goal: Goal) -> Tensor:
    """A bound on a − a'. It is infinite unless the pairs are ordered."""
    flows, cost = _flows(chain, pairs, box), table(Tensor, chain.rows)
    steepest, terms, step = Variable(), Variable(), Variable()
    for i in rows(goal.logits):
        cost.shifted(chain.logits.start)[i] = goal.row[i]
    for layer in chain.layers_back(chain.depth):
        for i in rows(chain.span(layer)):
            rate, slope, size = flows[i]
            costs, above, below = slope.scaled(cost[i]), maximum(rate.high, 0.0), maximum(-rate.low, 0.0)
            cost[i] = on_rate = costs.low + ratio(above, above + below) * costs.width
            steepest.add(Interval(costs.low - on_rate, costs.high - on_rate).times(rate).high)
            terms.add((costs.magnitude + TINY / chain.gamma) * size)
        chain.backward(layer, cost, cost)
    for i in rows(chain.inputs):
        steepest.add(where(pairs.varies(i), cost[i], 0.0))
        step.add(where(pairs.varies(i), box.delta.high[i], 0.0))
    most = steepest.value + 4 * chain.gamma * terms.value + TINY
    bound = maximum(most, 0.0) * step.value * (1 + chain.gamma) + TINY
    return where(pairs.ordered & (most > -math.inf), bound, math.inf)
