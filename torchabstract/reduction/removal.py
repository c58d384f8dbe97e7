"""All that a certificate's claim rests on. `reduce` and `check` prove it with the same code.

The error of a reduced model is at most the sum of four parts: the original's floating-point error, the
effect of the fill values, predictions and shift in exact arithmetic, what folding them in and rounding the
weights changes, and the reduced model's floating-point error. A method proves the second, as `posing` puts
it; the rest is the allowance.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .. import search
from ..analysis.study import Study
from ..budget import Budget
from ..capture import Lowered, fingerprint, lower, to_module
from ..capture.loading import from_onnx
from ..capture.tiers import alike
from ..domain import Domain
from ..export import onnx_bytes
from ..network import UNIT, Head, Layer, Network
from ..question import Answer, Question, Stop, output_rows
from ..rewrites import combine_outputs, other_columns
from .choice import Choice
from .deviation import Tiers, deviation
from .folding import Masks, Ranges, fold, needed
from .pace import Pace
from .posing import Posed, filled_point, on_residuals, pose, residual_error
from .residuals import with_constant_inputs
from .stored import as_stored, file_dtype

_BOUNDED_CURVES = {"log", "sqrt", "rsqrt", "reciprocal", "exp"}  # their limits hold only within the box


@dataclass(frozen=True, eq=False)
class Reduced:
    """The reduced model of a choice."""

    choice: Choice
    module: nn.Sequential
    neurons: tuple[tuple[int, ...], ...]  # those that stay, of each hidden layer
    gap: float  # what the two foldings, of the question and of the module, change in exact arithmetic
    size: Tensor  # bound on each output's magnitude in exact arithmetic


@dataclass(frozen=True)
class Allowance:
    rounding: float  # all of the error but the method's part
    ceiling: float = math.inf  # what the error cannot exceed, as both models end in a range this wide

    def claim(self, upper: float) -> float:
        """The error to claim. It leaves room for `check` to get other last digits on another machine."""
        return min(upper * (1 + 1e-6) + self.rounding * 1.02, self.ceiling)

    def room(self, budget: float) -> float:
        """What a budget leaves for the method to prove."""
        return math.inf if budget >= self.ceiling else (budget - self.rounding * 1.02) * (1 - 2e-6)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Ordinary tensors without gradients, whatever the caller's mode. Autocast leaves float64 alone."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class Removal:
    """A study's chosen outputs as one network, ready to lose inputs."""

    def __init__(self, study: Study, pace: Pace) -> None:
        self.study, self.pace = study, pace
        self.domain = study.domain.replace(step=None) if study.domain.step.isfinite().any() else study.domain
        rows = study.rows.to(study.network.device)
        self.plain = study.network if study.output is None else combine_outputs(study.network, rows)
        self.rows = study.rows if study.output is None else output_rows(None, 1)
        self.ranges = self._ranges(study.network, self.domain, share=0.2)
        # The study counts errors for two runs of the original, and a reduction compares one.
        self.drift = (
            study.for_a_pair(study.lowered.drift_given(self.ranges[1:])) / 2 + self._combining_error()
        )
        self.own_error = study.for_a_pair(study.lowered.rounding(self.ranges[1:])) / 2 + self.drift

    @property
    def can_predict(self) -> bool:
        """A predicted value may leave the input's range, so the model must be defined there."""
        curves = {name for tier in Tiers.of(self.plain).tiers for name in tier.layer.curves}
        return not curves & _BOUNDED_CURVES

    def kept(self, choice: Choice) -> list[int]:
        return other_columns(len(self.domain), choice.columns)

    def pose(self, choice: Choice) -> Posed:
        return pose(self.plain, self.domain, choice, self.rows)

    def solve(
        self,
        posed: Posed,
        stop: Stop,
        known: list[Answer],
        progress: search.Progress | None,
        questions: Sequence[Question] = (),
    ) -> list[Answer]:
        """Answer the posed question, or others about its network."""
        # A budget of its own, so that stopping this search interrupts nothing else.
        stop = replace(stop, budget=Budget.of(stop.budget.remaining()))
        problem = posed.network, posed.domain, questions or [posed.question]
        return self.study.solver.solve(*problem, stop, known, progress)

    def screen(self, choice: Choice, clock: Budget) -> float:
        """A quick bound on the choice's error, for comparing choices."""
        posed = self.pose(choice)
        return search.slope_bounds(posed.network, posed.domain, [posed.question], clock)[0]

    def inside(self, x: Tensor) -> Tensor:
        """A point of the domain near x, which the model's dtype holds exactly."""
        x = x.cpu().to(self.plain.dtype).double()
        if self.domain.contains(x):
            return x
        question = Question(tuple(range(len(x))), self.rows[:1], x)
        return search.replay(self.plain, self.domain, question, x.repeat(2, 1))[1][0]

    def fold(self, choice: Choice, neurons: Sequence[Sequence[int]] | None = None) -> Reduced:
        """Build the reduced model, with the given neurons or else with those that are needed."""
        kept, dtype = self.kept(choice), self.plain.dtype
        network = self._with_dropped_last(choice)
        fill = filled_point(choice, len(self.domain))[list(choice.columns)]
        if not kept:
            return self._constant(choice, network, fill.to(network.device))
        pinned = with_constant_inputs(self.domain.subset(kept), fill) if choice.columns else self.domain
        ranges = self._ranges(network, pinned)
        masks = _masks([range(len(kept)), *(neurons or [])], ranges)
        masks = needed(network, ranges, masks[0]) if neurons is None else masks
        small = fold(network, pinned.inner_point.to(network.device), masks)
        gap = deviation(network, ranges, Tiers.of(small).rounded(dtype), masks) + self._posing_error(choice)
        if head := network.head:
            size = head.sizes + head.bias.abs()
        else:
            size = torch.maximum(-ranges[-1][0], ranges[-1][1])
        module = to_module(small, dtype).to(self.study.lowered.device)
        staying = tuple(tuple(mask.nonzero()[:, 0].tolist()) for mask in masks[1:-1])
        return Reduced(choice, module, staying, float(gap.max()), (size + gap).cpu())

    def _with_dropped_last(self, choice: Choice) -> Network:
        """The question's network with the shift added, and with its inputs in the order kept, dropped."""
        layers = list(on_residuals(self.plain, choice).layers)
        if choice.columns:
            layers[0] = replace(layers[0], weight=layers[0].weight[:, [*self.kept(choice), *choice.columns]])
        layers[-1] = Layer.affine(layers[-1].weight, layers[-1].bias + choice.shift.to(self.plain.device))
        return replace(self.plain, layers=tuple(layers))

    def _constant(self, choice: Choice, network: Network, fill: Tensor) -> Reduced:
        low, high = network.output_interval(fill, fill)
        value = network(fill).to(network.dtype).double()
        gap = torch.maximum(high - value, value - low) * (1 + 4 * UNIT)
        module = to_module(Network((Layer.affine(value.new_zeros(len(value), 0), value),)), network.dtype)
        size = (value.abs() + gap).cpu()
        return Reduced(choice, module.to(self.study.lowered.device), (), float(gap.max()), size)

    def _posing_error(self, choice: Choice) -> float:
        """How far the network on residuals can be from the original, in exact arithmetic."""
        if not choice.prediction:
            return 0.0
        size = torch.maximum(-self.ranges[0][0], self.ranges[0][1]).cpu()
        start = float(residual_error(self.plain.layers[0], choice, size).max())
        network = self.study.network
        return (
            self.study.for_a_pair(deviation(network, self.ranges, Tiers.of(network), start=start).cpu()) / 2
        )

    def _combining_error(self) -> float:
        """What float64 loses when it folds weights on the outputs into the last layer or the head."""
        network, rows = self.study.network, self.study.rows.to(self.plain.device)
        if not isinstance(self.study.output, tuple):
            return 0.0
        if head := network.head:
            size = head.sizes + head.bias.abs()
        else:
            *hidden, last = network.layers
            low, high = hidden[-1].post_interval(*self.ranges[-2]) if hidden else self.ranges[0]
            size = last.weight.abs() @ torch.maximum(-low, high) + last.bias.abs()
        return 2 * UNIT * (rows.shape[1] + 2) * float((rows.abs() @ size).max())

    def _ranges(self, network: Network, domain: Domain, share: float = 0.15) -> Ranges:
        with self.pace.share(share) as clock:
            bounds = search.neuron_bounds(network, domain, budget=clock)
        outer = domain.outward(network.dtype)
        ends = [(outer.lower, outer.upper), *((low[0], high[0]) for low, high in bounds)]
        return [(low.to(network.device), high.to(network.device)) for low, high in ends]

    def lower(self, module: nn.Module, domain: Domain | None = None) -> Lowered:
        """A reduced module with its weights as they are."""
        return lower(module, domain, balance=False, mixed_head=self.study.mixed_head)

    def allowance(self, reduced: Reduced, given: nn.Module | None = None) -> Allowance:
        """For a module that is given to stand for `reduced`, or else for its own module and its ONNX file."""
        kept, rounding = self.kept(reduced.choice), self.own_error + reduced.gap
        if not kept:  # a stored constant takes no arithmetic
            nothing = torch.zeros(0, dtype=torch.float64, device="cpu")
            own_value, value = (
                self.lower(m).network(nothing) for m in (reduced.module, given or reduced.module)
            )
            rounding += float((value - own_value).abs().max())
            return self._capped(rounding, [(value, value)])
        domain = self.domain.subset(kept) if reduced.choice.columns else self.domain
        own = self.lower(reduced.module, domain)
        if file_dtype(dtype := self.plain.dtype) != dtype:  # the file is also run on the original's inputs
            domain = domain.outward(dtype)
        runs = [own if given is None else self.lower(given, domain)]
        if given is None and (file := self._as_file(reduced.module, own.network)) is not None:
            runs.append(self.lower(file, domain))
        rounding += max(self._running_error(own, run, domain) for run in runs)
        return self._capped(rounding, [_confined(run.network.head, run) for run in runs])

    def _as_file(self, module: nn.Module, network: Network) -> nn.Module | None:
        """The module as `ta.load` reads its ONNX file, unless that is the same."""
        if network.curves:  # a file spells some curves with several operations, each of which rounds
            return from_onnx(onnx_bytes(module))
        stored = as_stored(network)
        return None if _same(stored, network) else to_module(stored, stored.dtype)

    def _running_error(self, own: Lowered, run: Lowered, domain: Domain) -> float:
        """How far `run`, as it really runs, can be from `own` in exact arithmetic."""
        network = run.network.to(self.plain.device)
        ranges = self._ranges(network, domain)
        error = run.rounding(ranges[1:]) + run.drift_given(ranges[1:])
        error += own.drift_given(ranges[1:] if _same(own.network, run.network) else None)
        error += self._distance(network, ranges, own.network, domain)
        return float(error.nan_to_num(math.inf, math.inf).max())

    def _distance(self, network: Network, ranges: Ranges, own: Network, domain: Domain) -> Tensor | float:
        """Between a form of the reduced model and its own network, in exact arithmetic."""
        if _same(own, network.to(own.device)):
            return 0.0
        # A half-precision model rounds its inputs, and its float32 file does not. Version 1 left that out.
        rounds_less = network.dtype != own.dtype and not self.study.mixed_head
        moved = domain.cast_error(own.dtype).to(network.device) if rounds_less else 0.0
        for form in (own, as_stored(own)):
            if (reference := Tiers.of(form.to(network.device))).outline() == Tiers.of(network).outline():
                return deviation(network, ranges, reference, moved=moved).cpu()
        return math.inf

    def _capped(self, rounding: float, ends: Sequence[tuple[Tensor, Tensor] | None]) -> Allowance:
        """`ends` confine the outputs of the reduced forms. A model that may overflow has no ceiling."""
        rounding, study = rounding * (1 + 1e-9), self.study
        original = _confined(study.network.head, study.lowered) and _confined(self.plain.head, study.lowered)
        if not math.isfinite(rounding) or not original or not all(ends):
            return Allowance(rounding)
        low, high = original
        inside = all(((low <= end[0]) & (end[1] <= high)).all() for end in ends if end)
        return Allowance(rounding, float((high - low).max()) if inside else math.inf)

    def is_copy(self, module: nn.Module) -> bool:
        """Whether module does the original's operations on its weights, and all its outputs are studied."""
        study = self.study
        whole = study.output is None or study.rows.tolist() == [[1.0]]
        return whole and not study.logits and fingerprint(module, study.domain) == study.model_hash

    def reached(self, small: Network, kept: Sequence[int], x: Tensor) -> Tensor:
        """For points (batch, n), a proved lower bound on the models' distance in exact arithmetic."""
        x = x.to(self.plain.device)
        low, high = self.plain.output_interval(x, x)
        least, most = small.to(x.device).output_interval(x[:, list(kept)], x[:, list(kept)])
        distance = torch.maximum(low - most, least - high).amax(1).cpu() * (1 - 4 * UNIT)
        return (distance - 2 * self.drift).nan_to_num(0.0, 0.0).clamp(min=0)


def _masks(positions: Sequence[Sequence[int]], ranges: Ranges) -> Masks:
    masks = [torch.zeros_like(low, dtype=torch.bool) for low, _ in ranges]
    for mask, chosen in zip(masks, positions, strict=False):
        mask[list(chosen)] = True
    masks[-1][:] = True
    return masks


def _same(a: Network, b: Network) -> bool:
    shapes = a.dtype == b.dtype and len(a.layers) == len(b.layers)
    return shapes and _same_head(a.head, b.head) and all(map(alike, a.layers, b.layers))


def _same_head(a: Head | None, b: Head | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    return a.kind == b.kind and torch.equal(a.weight, b.weight) and torch.equal(a.bias, b.bias)


def _confined(head: Head | None, model: Lowered) -> tuple[Tensor, Tensor] | None:
    """The range of outputs such as p and 1 − p, which not even rounding can carry past their ends."""
    if head is None or (head.sparse.values.count_nonzero(1) != 1).any() or model.head_drift.max() > 1e-200:
        return None
    scale, bias = head.sparse.values.sum(1).cpu(), head.bias.cpu()
    if (scale.abs() != 1).any() or (bias.abs() > 1).any() or bias.frac().any():
        return None
    ends = torch.stack([bias - scale * (head.kind == "tanh"), bias + scale])
    return ends.amin(0), ends.amax(0)
