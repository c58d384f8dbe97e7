"""Tuning the multipliers β of proof/dual.py, where μ = chord·λ + β. It runs in low precision.

The dual is a sum of maxima. Each neuron's is smoothed to a softmax over its hull, at a temperature τ, with
mean (z̄, h̄) and variance v. One step is

    backward   λ = Wᵀμ
    inputs     u ← clip(u + ρ·λ₀), and x a little beyond u
    forward    z = W·h + bias,  h = h̄ + chord·(z − z̄)
    update     β ← β − m / (damping·v / (τ·w) + w·√s / η)

along each of the axes z, z' and δ, of width w. Here m is a running mean of the gradient (z − z̄) / w, and s
of its square. Inputs take proximal steps, as smoothing them would add a bias that grows with their number.
β and the inputs circle around the solution, so the result is their mean over the last steps.
"""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from ...activations import Activation, Hexagon, Interval, Kink, Pair, Vertex
from ...activations.curve import ACROSS, ALONG
from ...lanes import (
    Index,
    Table,
    Variable,
    clamp,
    constant,
    if_any,
    maximum,
    minimum,
    only_if,
    ratio,
    rows,
    sequence,
    table,
    where,
)
from ..chain import Chain
from ..proof.objective import weigh
from ..region import Pairs
from ..tuning import DualTuning
from .splitting import Splitting
from .tilt import Tilt

GRID = (ALONG + 1) * (ACROSS + 1)


class Axes(NamedTuple):
    first: Tensor
    second: Tensor
    delta: Tensor

    @staticmethod
    def of(first: Tensor, second: Tensor) -> "Axes":
        return Axes(first, second, first - second)


class Input(NamedTuple):
    """A shared input is middle + u·radius."""

    middle: Tensor
    radius: Tensor
    u: Tensor
    rate: Tensor


def _smoothed(vertices: list[Vertex], on_h: Pair, on_z: Pair, sharpness: Tensor) -> tuple[Vertex, Axes]:
    """The mean and the variance under a softmax, with (1 + x/8)^8 for e^x."""
    a, b, c, d = (weight * (sharpness * 0.125) for weight in (*on_h, *on_z))
    scores = [(a * v.h - c * v.z) + (b * v.h_other - d * v.z_other) for v in vertices]
    base, shares = 1 - maximum(*scores), []
    for score in scores:
        share = maximum(0.02, score + base)
        for _ in range(3):
            share = share * share
        shares.append(share)
    scale = 1 / sum(shares[1:], shares[0])

    def mean(values: Iterable[Tensor]) -> Tensor:
        first, *rest = (share * value for share, value in zip(shares, values, strict=True))
        return sum(rest, first) * scale

    centre = Vertex(*map(mean, zip(*vertices, strict=True)))
    axes = zip(*(Axes.of(v.z, v.z_other) for v in vertices), strict=True)
    squares = (mean(value * value for value in axis) for axis in axes)
    middles = Axes.of(centre.z, centre.z_other)
    return centre, Axes(*(maximum(0.0, square - x * x) for square, x in zip(squares, middles, strict=True)))


class Relaxation:
    """`state` holds the inputs where the relaxation is largest, and then β. `cost` is λ, and `weight` μ.

    A neuron is *open* if it needs multipliers: it bends, or it has limits of its own.
    """

    def __init__(
        self,
        fast: Chain,
        pairs: Pairs,
        box: Table[Hexagon],
        state: Table[Pair],
        on_cuts: Table[Pair],
        tilt: Tilt,
        tuning: DualTuning,
    ) -> None:
        self._splitting, self._cut_rate, self.tilt = Splitting(pairs, on_cuts), Variable(), tilt
        self.fast, self.pairs, self.state, self.tuning, self.dtype = fast, pairs, state, tuning, fast.dtype
        self.exact_box, self.box = box, table(Hexagon, fast.rows, fast.dtype)
        self.chord, self.cost, self.values = (table(Pair, fast.rows, fast.dtype) for _ in range(3))
        self.slack, self._mean = (table(Pair, fast.rows, fast.dtype) for _ in range(2))
        self.weight, self._inputs = table(Pair, fast.rows, fast.dtype), table(Input, fast.n, fast.dtype)
        self._per_width, self._moment, self._square = (table(Axes, fast.rows, fast.dtype) for _ in range(3))
        self._grids = table(Vertex, GRID * fast.rows * fast.curved, fast.dtype)
        self._origin, self._count = table(Vertex, fast.rows * fast.curved, fast.dtype), Variable()

    def open(self, sizes: Table[Tensor], every: Tensor) -> None:
        """Choose the neurons that get multipliers.

        One whose range is mere rounding of its `sizes`, as behind a dead ReLU, stays closed: the proof would
        pay for a multiplier in proportion to that.

        A half-space or a tried split can make a neuron stable although the open ones do not imply it. The
        relaxation may then peak outside that neuron's range, and only opening `every` neuron lowers it.
        """
        fast, reach = self.fast, self.values  # how far the layer before can move each neuron
        for i in rows(fast.inputs):
            self.box[i] = self.exact_box[i]
            self._count.add(self.pairs.varies(i).double())
            reach[i] = Pair(*(x.width for x in self.box[i].copies))
        for layer in fast.layers():
            fast.forward(layer, reach, reach, absolute=True)
            for activation, i in fast.neurons(layer):
                self.box[i] = z = self.exact_box[i]
                self.chord[i] = Pair(*map(activation.chord, z.copies))
                limited = (z.first.low <= fast.least[i]) | (z.first.high >= fast.most[i])
                limited |= (z.second.low <= fast.least[i]) | (z.second.high >= fast.most[i])
                is_open = activation.bends(z.first) | activation.bends(z.second) | limited
                is_open |= every & (layer < fast.depth)
                is_open &= maximum(*(side.width for side in z)) > 256 * fast.gamma * sizes[i]
                self._per_width[i] = Axes(*(where(is_open, 1 / w, 0.0) for w in self._widths(z, reach[i])))
                reach[i] = Pair(
                    z.first.width * self.chord[i].first.abs(), z.second.width * self.chord[i].second.abs()
                )
                self.state[i] = Pair(*(where(is_open, beta, 0.0) for beta in self.state[i]))
                self._count.add(is_open.double())
                if not isinstance(activation, Kink):
                    self._keep_grid(i, activation.vertices(z))

    def _widths(self, z: Hexagon, reach: Pair) -> Axes:
        """The w of each axis. If splits have left a neuron far narrower than its reach, steps to the scale of
        its own width would throw the inputs about."""
        least = maximum(1e-18, self.tuning.least_width * maximum(*(side.width for side in z)))
        first, second = (
            maximum(least, side.width, self.tuning.least_reach * own)
            for side, own in zip(z.copies, reach, strict=True)
        )
        return Axes(first, second, maximum(least, z.delta.width))

    def _keep_grid(self, row: Index, vertices: list[Vertex]) -> None:
        """A curve's hull is dear, so it is stored, and measured from its middle for precision."""
        self._origin[row] = origin = vertices[GRID // 2]
        for place, vertex in enumerate(vertices):
            self._grid(place)[row] = Vertex(*(a - b for a, b in zip(vertex, origin, strict=True)))

    def _grid(self, place: int) -> Table[Vertex]:
        return self._grids.shifted(place * self.fast.rows)

    def _vertices(self, activation: Activation, row: Index) -> tuple[list[Vertex], Vertex | None]:
        if isinstance(activation, Kink):
            return activation.vertices(self.box[row]), None
        # The second copy is the same across the grid, and reading it once keeps more of that in the cache.
        stations = [self._grid(place)[row] for place in range(0, GRID, ACROSS + 1)]
        grids = [(self._grid(place), stations[place // (ACROSS + 1)]) for place in range(GRID)]
        return [own._replace(z=grid.z[row], h=grid.h[row]) for grid, own in grids], self._origin[row]

    def _maximiser(self, activation: Activation, row: Index, sharpness: Tensor) -> tuple[Vertex, Axes]:
        vertices, origin = self._vertices(activation, row)
        mean, variance = _smoothed(vertices, self.cost[row], self.weight[row], sharpness)
        return Vertex(*(a + b for a, b in zip(mean, origin, strict=True))) if origin else mean, variance

    def tune(self, distance: Tensor, bound: Tensor, steps: int) -> None:
        """Continue from `state`, for a bound of about this size that should fall by `distance`."""
        fast, tuning, count = self.fast, self.tuning, maximum(self._count.value, 1.0)
        fineness = ratio(count, distance + tuning.least_distance * bound, 1.0).to(self.dtype)
        # A long run is for a bound that short ones left stuck, as they were too hot or the inputs overshot.
        brevity = minimum(tuning.usual_steps / constant(steps), 1.0).log()
        heat = tuning.heat * (brevity * tuning.long_cooling).exp()
        sharpness = ratio(count, heat * (distance + tuning.least_heat * bound), 1.0).to(self.dtype)
        crowding = maximum(constant(fast.n) / tuning.usual_inputs, 1.0).log()
        slowing = brevity * tuning.long_slowing - crowding * tuning.crowd_slowing
        self._start_inputs((tuning.input_rate * slowing.exp()).to(self.dtype) * fineness)
        for i in rows(fast.everything):
            self._moment[i] = self._square[i] = self._mean[i] = 0.0
        cooling, decay = (constant(factor, self.dtype).log() for factor in (tuning.cooling, tuning.decay))
        for step in sequence(0, steps + 1):
            progress = constant(step, self.dtype) / steps
            sharp = sharpness * (cooling * progress).exp()
            self._backward()
            self._move_inputs((cooling * progress * tuning.input_growth).exp(), sharp, step < steps)
            for _ in only_if(step < steps):
                caution = fineness / (tuning.rate * (decay * progress).exp())
                self._forward(sharp, caution, novelty := 1 / (constant(step, self.dtype) + 1))
                share = minimum(1.0, tuning.recency * novelty)
                self._average(fast.all_neurons, self.state, share)
                self._average(fast.inputs, self.values, maximum(novelty, share * tuning.input_recency))
                self.tilt.step(self.values.shifted(fast.logits.start), caution, novelty, share)
            for _ in only_if(step == steps - 1):
                for i in rows(fast.all_neurons):
                    self.state[i] = self._mean[i]
                self.tilt.finish()
        for _ in self.pairs.cutting.present():
            self._splitting.finish()
        self._assess(sharpness * tuning.cooling)

    def _average(self, span: slice, latest: Table[Pair], share: Tensor) -> None:
        for i in rows(span):
            parts = zip(self._mean[i], latest[i], strict=True)
            self._mean[i] = Pair(*(mean + share * (own - mean) for mean, own in parts))

    def _start_inputs(self, rate: Tensor) -> None:
        """An input that many neurons depend on must move slowly, or it would throw them all off at once."""
        fast, scratch = self.fast, self.values.first
        for i in rows(fast.inputs):
            scratch[i] = self.box.first[i].radius
        fast.forward(1, scratch, scratch, absolute=True)
        for i in rows(fast.span(1)):
            scratch[i] = ratio(1.0, scratch[i])
        fast.backward(1, scratch, scratch, absolute=True)
        for i in rows(fast.inputs):
            x = self.box.first[i]
            share = scratch[i] * x.radius / fast.width(1) + 0.1 / constant(fast.n, self.dtype)
            u = clamp(ratio(self.state.first[i] - x.middle, x.radius), -1.0, 1.0)
            self._inputs[i] = Input(x.middle, x.radius, u, x.radius * rate / share)
        for _ in self.pairs.cutting.present():
            self._splitting.start(self.exact_box, self.state, (self.tuning.cut_middle, self.tuning.cut_step))
            self._cut_rate.set(rate * self.tuning.cut_rate)

    def _backward(self) -> None:
        weigh(self.tilt.goal, self.tilt.value, self.cost.shifted(self.fast.logits.start))
        for layer in self.fast.layers_back(self.fast.depth):
            for i in rows(self.fast.span(layer)):
                parts = zip(self.chord[i], self.cost[i], self.state[i], strict=True)
                self.weight[i] = Pair(*(chord * cost + beta for chord, cost, beta in parts))
            self.fast.backward(layer, self.weight, self.cost)
        self.pairs.sharpen_both(self.cost, self.exact_box)

    def _move_inputs(self, speed: Tensor, sharpness: Tensor, ahead: bool) -> None:
        beyond = where(ahead, constant(self.tuning.extrapolation, self.dtype), 0.0)
        for i in rows(self.fast.inputs):
            middle, radius, old, rate = self._inputs[i]
            cost, varies = self.cost[i], self.pairs.varies(i)
            self._inputs.u[i] = u = clamp(old + (cost.first + cost.second) * rate * speed, -1.0, 1.0)
            self.values[i] = x = middle + (u + beyond * (u - old)) * radius
            for _ in if_any(varies):
                corners = Kink(x * 0 + 1).vertices(self.box[i])[:6]
                mean, _variance = _smoothed(corners, cost, Pair(x * 0, x * 0), sharpness)
                self.values[i] = Pair(where(varies, mean.z, x), where(varies, mean.z_other, x))
        for _ in self.pairs.cutting.present():
            self._splitting.step(self.cost, self._cut_rate.value * speed)
            for i in rows(self.fast.inputs):
                self._splitting.overwrite(
                    self.values, i, where(ahead, constant(self.tuning.cut_extrapolation), 0.0)
                )
                rest = zip(self._splitting.rest[i], self.cost[i], strict=True)
                self.cost[i] = Pair(
                    *(where(self._splitting.moves(i), new.to(self.dtype), old) for new, old in rest)
                )

    def _forward(self, sharpness: Tensor, caution: Tensor, novelty: Tensor) -> None:
        """`sharpness` is 1/τ and `caution` 1/η. `novelty` is this step's share in s."""
        fast, stiffness = self.fast, self.tuning.damping * sharpness
        for layer in fast.layers():
            fast.forward(layer, self.values, self.values)
            for activation, i in fast.neurons(layer):
                z, chord = Pair(*(value + fast.bias[i] for value in self.values[i])), self.chord[i]
                self.values[i] = Pair(chord.first * z.first, chord.second * z.second)
                for _ in if_any(self._per_width.first[i] > 0):
                    mean, variance = self._maximiser(activation, i, sharpness)
                    miss = Axes.of(z.first - mean.z, z.second - mean.z_other)
                    self.values[i] = Pair(
                        mean.h + chord.first * miss.first, mean.h_other + chord.second * miss.second
                    )
                    self._update(i, miss, variance, stiffness, caution, novelty)

    def _update(
        self, row: Index, misses: Axes, variances: Axes, stiffness: Tensor, caution: Tensor, novelty: Tensor
    ) -> None:
        moves = []
        for axis, miss, v in zip(Axes._fields, misses, variances, strict=True):
            moment, square = getattr(self._moment, axis), getattr(self._square, axis)
            per_width = getattr(self._per_width, axis)[row]
            gradient = miss * per_width
            moment[row] = m = gradient + self.tuning.momentum * (moment[row] - gradient)
            square[row] = s = square[row] + novelty * (gradient * gradient + 1e-3 - square[row])
            moves.append(m * per_width / (stiffness * (v * per_width) * per_width + caution * s.sqrt()))
        move, beta = Axes(*moves), self.state[row]
        self.state[row] = Pair(beta.first - move.first - move.delta, beta.second - move.second + move.delta)

    def _assess(self, sharpness: Tensor) -> None:
        """Leave in `slack` what each neuron's relaxation adds to the objective."""
        fast = self.fast
        for i in rows(fast.inputs):
            self.state[i], self.slack[i] = self._mean[i], 0.0
        for layer in fast.layers():
            for activation, i in fast.neurons(layer):
                self.slack[i], is_open = 0.0, self._per_width.first[i] > 0
                for _ in if_any(is_open):
                    slack = self._slack(activation, i, sharpness)
                    self.slack[i] = Pair(*(where(is_open, maximum(0.0, own), 0.0) for own in slack))
        for i in rows(fast.everything):
            self.state[i] = Pair(*(where(value.abs() < 1e30, value, 0.0) for value in self.state[i]))

    def _slack(self, activation: Activation, row: Index, sharpness: Tensor) -> list[Tensor]:
        (z, z_other, *hs), _ = self._maximiser(activation, row, sharpness)
        box, costs = self.box[row], self.cost[row]
        gains = [
            cost * (h - activation.value(at)) for cost, h, at in zip(costs, hs, (z, z_other), strict=True)
        ]
        # The two copies' gains partly cancel. What is left goes to the copy that gains.
        own = [maximum(0.0, gain) for gain in gains]
        left, slack = ratio(maximum(0.0, gains[0] + gains[1]), own[0] + own[1]), []
        for gain, cost, side, chord in zip(own, costs, box.copies, self.chord[row], strict=True):
            cut = Interval.nearest(side, activation.cut(side))
            sag = activation.value(side.low) + chord * (cut - side.low) - activation.value(cut)
            worst = clamp(cost * sag, 0.0, cost.abs() * box.delta.width * self.tuning.worst_reach)
            slack.append(gain * left + self.tuning.worst_share * worst)
        # In a copy that is all but a point, slack is rounding, and would look large beside that width.
        least = 1e-7 * maximum(box.first.width, box.second.width)
        return [where(side.width > least, part, 0.0) for side, part in zip(box.copies, slack, strict=True)]
