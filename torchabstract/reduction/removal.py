"""All that a certificate's claim rests on. `reduce` and `check` prove it with the same code.

The error of a reduced model is at most the sum of four parts: the original's floating-point error, the
effect of the fill values and the shift in exact arithmetic, what folding them in and rounding the weights
changes, and the reduced model's floating-point error. A method proves the second; the rest is the allowance.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .. import search
from ..analysis.study import Study
from ..capture import fingerprint, lower, to_module
from ..domain import Domain
from ..network import UNIT, Head, Layer, Network
from ..question import Answer, Question, Stop, output_rows
from ..rewrites import combine_outputs, other_columns, pure_relu
from .choice import Choice, with_shift_inputs
from .folding import Masks, Ranges, deviation, fold, needed, rounded


@dataclass(frozen=True, eq=False)
class Folded:
    """The reduced model of a choice."""

    choice: Choice
    network: Network  # exactly the module's weights
    module: nn.Sequential
    neurons: tuple[tuple[int, ...], ...]  # those that stay, of each hidden layer
    gap: float  # bound on its distance, in exact arithmetic, from the original with the fill values
    size: Tensor  # bound on each output's magnitude in exact arithmetic


@contextmanager
def plain_torch() -> Iterator[None]:
    """Ordinary tensors without gradients, whatever the caller's mode. Autocast leaves float64 alone."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def file_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def file_form(network: Network) -> Network:
    """The network as an ONNX file holds it."""
    return rounded(pure_relu(network), file_dtype(network.dtype))


def weights_hash(network: Network) -> str:
    """A SHA-256 that is the same for a reduced module and for its ONNX file."""
    network = file_form(network)
    digest = hashlib.sha256(network.head.kind.encode() if network.head else b"")
    parts: list[Layer | Head] = [*network.layers, *([network.head] if network.head else [])]
    for part in parts:
        digest.update(repr(tuple(part.weight.shape)).encode())
        for values in (part.weight, part.bias):
            digest.update((values + 0.0).cpu().numpy().astype("<f8").tobytes())  # adding 0 turns -0 into 0
    return digest.hexdigest()


class Removal:
    """A study's chosen outputs as one network, ready to lose inputs."""

    def __init__(self, study: Study) -> None:
        self.study, self.clock = study, study.budget
        rows = study.rows.to(study.network.device)
        self.plain = study.network if study.output is None else combine_outputs(study.network, rows)
        self.network, self.domain = with_shift_inputs(self.plain, study.domain)
        # The study's allowances are for two runs of the original, and a reduction compares one.
        self.own_error = (study.rounding + study.drift) / 2 + _combining_error(study, rows)

    def solve(
        self,
        questions: Sequence[Question],
        stop: Stop,
        known: list[Answer] | None = None,
        progress: search.Progress | None = None,
    ) -> list[Answer]:
        return self.study.solver.solve(self.network, self.domain, questions, stop, known, progress)

    def pair(self, x: Tensor) -> Tensor:
        """A point of the user's domain as a starting witness for the methods."""
        return nn.functional.pad(x.cpu(), (0, len(self.domain) - len(x))).repeat(2, 1)

    def kept(self, choice: Choice) -> list[int]:
        return other_columns(len(self.study.domain), choice.columns)

    def fold(self, choice: Choice, neurons: Sequence[Sequence[int]] | None = None) -> Folded:
        """Build the reduced model, with the given neurons or else with those that are needed."""
        network, pinned, kept = self.network, choice.pinned(self.domain), self.kept(choice)
        ranges = self._ranges(network, pinned)
        low, high = network.output_interval(*ranges[0])
        point = pinned.lower.to(network.device)
        if kept:
            masks = self._masks([kept, *(neurons or [])], ranges)
            masks = needed(network, ranges, masks[0]) if neurons is None else masks
            small = fold(network, point, masks)
            gap = deviation(network, ranges, small, masks)
        else:
            masks, value = [], network(point)
            small = rounded(Network((Layer.affine(value.new_zeros(len(value), 0), value),)), network.dtype)
            gap = torch.maximum(high - small.layers[0].bias, small.layers[0].bias - low) * (1 + 4 * UNIT)
        if head := network.head:
            size = head.weight.abs().sum(1) + head.bias.abs()
        else:
            size = torch.maximum(-ranges[-1][0], ranges[-1][1])
        module = to_module(small, network.dtype).to(self.study.lowered.device)
        staying = tuple(tuple(mask.nonzero()[:, 0].tolist()) for mask in masks[1:-1])
        return Folded(choice, small, module, staying, float(gap.max()), (size + gap).cpu())

    def _masks(self, positions: Sequence[Sequence[int]], ranges: Ranges) -> Masks:
        masks = [torch.zeros_like(low, dtype=torch.bool) for low, _ in ranges]
        for mask, chosen in zip(masks, positions, strict=False):
            mask[list(chosen)] = True
        masks[-1][:] = True
        return masks

    def _ranges(self, network: Network, domain: Domain) -> Ranges:
        bounds = search.neuron_bounds(network, domain, budget=self.clock.share(0.1))
        outer = domain.outward(network.dtype)
        ends = [(outer.lower, outer.upper), *((low[0], high[0]) for low, high in bounds)]
        return [(low.to(network.device), high.to(network.device)) for low, high in ends]

    def allowance(self, folded: Folded, modules: Sequence[nn.Module] | None = None) -> float:
        """All of the error but the method's part, for the worst of some modules that stand for `folded`.

        By default those are its own module and its ONNX file.
        """
        kept = self.kept(folded.choice)
        if not kept:  # a stored constant takes no arithmetic
            bias = folded.network.layers[0].bias.cpu()
            constants = [lower(module).network(bias.new_zeros(0)) for module in modules or []]
            extra = max((float((value - bias).abs().max()) for value in constants), default=0.0)
            return (self.own_error + folded.gap + extra) * (1 + 1e-9)
        domain = self.study.domain.subset(kept)
        own = lower(folded.module, domain)
        if modules is None:
            modules, stored = [folded.module], file_form(own.network)
            if not _alike(stored, folded.network) or stored.dtype != own.network.dtype:
                modules.append(to_module(stored, stored.dtype))
        errors = []
        for module in modules:
            run = own if module is folded.module else lower(module, domain)
            reference = own.network if _alike(own.network, run.network) else pure_relu(own.network)
            if not _alike(reference, run.network):
                return math.inf
            ranges = self._ranges(run.network, domain)
            masks = [torch.ones_like(low, dtype=torch.bool) for low, _ in ranges]
            distance = deviation(run.network, ranges, reference, masks) + own.drift + run.drift
            errors.append(float((distance + run.rounding(ranges[1:])).nan_to_num(math.inf, math.inf).max()))
        return (self.own_error + folded.gap + max(errors)) * (1 + 1e-9)

    def is_copy(self, module: nn.Module) -> bool:
        """Whether module does the original's operations on its weights, and all its outputs are studied."""
        study, identity = self.study, output_rows(None, self.study.network.n_outputs)
        whole = study.rows.equal(identity) and not study.logits
        return whole and fingerprint(module, study.domain) == study.model_hash

    def reached(self, small: Network, kept: Sequence[int], x: Tensor) -> Tensor:
        """For points (batch, n), a proved lower bound on the models' distance in exact arithmetic."""
        x = x.to(self.plain.device)
        low, high = self.plain.output_interval(x, x)
        least, most = small.to(x.device).output_interval(x[:, list(kept)], x[:, list(kept)])
        distance = torch.maximum(low - most, least - high).amax(1).cpu() * (1 - 4 * UNIT)
        return (distance - self.study.drift).clamp(min=0)


def _alike(a: Network, b: Network) -> bool:
    """Whether two networks have the same shapes, the same kind of head and their ReLUs in the same places."""

    def outline(network: Network) -> list[object]:
        layers = [(layer.weight.shape, (layer.slope == 0).tolist()) for layer in network.layers]
        return [layers, network.head and (network.head.kind, network.head.weight.shape)]

    return outline(a) == outline(b)


def _combining_error(study: Study, rows: Tensor) -> float:
    """What float64 loses when it folds weights on the outputs into the last layer or the head."""
    if not isinstance(study.output, tuple):
        return 0.0
    network, outer = study.network, study.domain.outward(study.network.dtype)
    size = torch.maximum(-outer.lower, outer.upper).to(rows)
    for layer in network.layers:
        size = (layer.weight.abs() @ size + layer.bias.abs()) * layer.slope.abs().clamp(min=1)
    if head := network.head:
        size = head.weight.abs().sum(1) + head.bias.abs()
    return 2 * UNIT * (rows.shape[1] + 2) * float((rows.abs() @ size).max())
