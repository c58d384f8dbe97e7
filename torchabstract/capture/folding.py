"""Fold a tape into tiers: one for each depth of activations, and one for the output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..activations import kind_of
from ..errors import ModelError
from ..network import Head, Layer, Network
from . import limits
from .balancing import balanced
from .forms import Form, NodeForms, same
from .scalers import Scalers
from .steps import (
    ONE,
    ZERO,
    Array,
    Box,
    Curves,
    Ids,
    Kinks,
    Norm,
    Products,
    Softmax,
    Step,
    Sums,
    TableRows,
    weighted,
)
from .tape import Tape
from .tiers import Normalisation, Tier, spelling

SQUASHES = ("sigmoid", "tanh")  # the curves that can be a head


@dataclass(frozen=True, eq=False)
class Origin:
    """The nodes that a tier stands for."""

    arguments: Ids  # of its first plain neurons; the other plain ones carry
    products: Ids
    norms: tuple[Norm, ...]


@dataclass(frozen=True, eq=False)
class FoldedTape:
    tape: Tape
    dtype: torch.dtype
    tiers: tuple[Tier, ...]
    origins: tuple[Origin, ...]
    gains: tuple[Array, ...]  # per tier, what each row has been multiplied by
    squash: Curves | Softmax | None  # the first step of the head
    head: Head | None  # a log-softmax is given as a softmax; `squash` tells them apart
    inexact: Array  # per node, whether float64 may have rounded while its form was worked out

    @cached_property
    def spelling(self) -> list[list[Layer]]:
        return spelling(self.tiers)

    @cached_property
    def network(self) -> Network:
        """Without the head."""
        return Network(tuple(layer for layers in self.spelling for layer in layers), dtype=self.dtype)

    @property
    def curved_inside(self) -> bool:
        """Whether anything but the head is not piecewise linear."""
        return not all(isinstance(step, Sums | Kinks) or step is self.squash for step in self.tape.steps)

    @property
    def may_drift(self) -> bool:
        """Whether the network may differ from the model in exact arithmetic."""
        return self.curved_inside or bool(self.inexact.any())

    @property
    def logits(self) -> Ids:
        """The nodes that the network's outputs stand for."""
        return self.origins[-1].arguments


def _may_round(forms: NodeForms, step: Sums) -> Array | np.bool_ | bool:
    """False for rows whose every coefficient is a copy of one stored number."""
    if step.roundings:
        return True
    if forms.plain(step.index):
        ordered = np.sort(step.index, 1)
        return ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != ZERO)).any(1)
    if step.weight.size * len(forms.columns(step.index)) > 2**23:
        return True  # finding out would take longer than it is worth
    form, rows = forms.sources(step.index)
    used, given = step.weight != 0, form.matrix != 0
    terms = weighted(used * 1.0, rows, given * 1.0)
    products = weighted((used & (abs(step.weight) != 1)) * 1.0, rows, (given & (abs(form.matrix) != 1)) * 1.0)
    return ((terms > 1) | (products > 0)).any(1)


def _tensors(*parts: Array, copy: bool = True) -> list[torch.Tensor]:
    if not all(np.isfinite(part).all() for part in parts):
        raise ModelError("the model's weights overflow float64 when its layers are folded; rescale them")
    return [torch.from_numpy(part.copy() if copy else np.require(part, None, ["C", "W"])) for part in parts]


def _on(form: Form, columns: Ids) -> Array:
    """The form's coefficients on these ascending columns."""
    if not (len(form.columns) and len(columns)):
        return np.zeros((len(form.matrix), len(columns)))
    places = np.minimum(form.columns.searchsorted(columns), len(form.columns) - 1)
    if same(form.columns[(run := slice(places[0], places[-1] + 1))], columns):
        return form.matrix[:, run]
    return np.where(form.columns[places] == columns, form.matrix.take(places, 1), 0.0)


def _bias(form: Form) -> Array:
    """ONE is the first node that a form can read."""
    reads_one = len(form.columns) and form.columns[0] == ONE
    return form.matrix[:, 0] if reads_one else np.zeros(len(form.matrix))


def _joined(forms: list[Form]) -> Form:
    """The rows of all forms, in order."""
    forms = [form for form in forms if len(form.matrix)]
    if len(forms) == 1:
        return forms[0]
    columns = np.unique(np.concatenate([form.columns for form in forms]))
    rows = sum(len(form.matrix) for form in forms)
    limits.require_at_most(rows * len(columns), limits.WEIGHTS, "weights as dense layers")
    return Form(columns, np.vstack([_on(form, columns) for form in forms]))


def _nodes(steps: list[Any]) -> Ids:
    return np.concatenate([np.zeros(0, np.int64), *(np.arange(s.nodes.start, s.nodes.stop) for s in steps)])


def as_folded(step: Step) -> Step:
    """The network has a hidden softmax only as its spelling."""
    if isinstance(step, Softmax) and step.spelling is not None:
        return Sums(step.nodes, step.spelling[:, None], np.ones((len(step.spelling), 1)), None, 0, None)
    return step


def _is_squash(step: Step) -> bool:
    return isinstance(step, Softmax) or (
        isinstance(step, Curves) and step.kind in SQUASHES and bool(step.dtype)
    )


def unsquashed(tape: Tape) -> Ids | None:
    """The outputs, except that a scaler of a sigmoid, tanh or softmax gives way to what goes into that.

    None if no output is one.
    """
    if not any(map(_is_squash, tape.steps)):
        return None
    result, reached = tape.outputs.copy(), tape.outputs.copy()
    for step in reversed(tape.steps):
        here = np.flatnonzero((reached >= step.nodes.start) & (reached < step.nodes.stop))
        rows = reached[here] - step.nodes.start
        if _is_squash(step):
            result[here] = step.index[rows]
        elif isinstance(step, Sums) and len(here):
            index = np.broadcast_to(step.index, step.weight.shape)[rows]
            reached[here] = np.where((index > ONE).sum(1) == 1, index.max(1), ZERO)
    return None if np.array_equal(result, tape.outputs) else result


class _Folder:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.forms = NodeForms(tape.size)
        self.forms.variable[ONE : tape.inputs.stop] = True
        self.scalers = Scalers(tape.size)
        self.inexact = np.zeros(tape.size, bool)
        self.depth = np.zeros(tape.size, np.int64)
        self.source = np.zeros((tape.size, 2), np.int64)  # a neuron's argument, or a product's factors
        self.slope = np.zeros(tape.size)
        self.kind = np.zeros(tape.size, np.int64)
        self.is_product = np.zeros(tape.size, bool)
        self.norms = [step for step in tape.steps if isinstance(step, Norm)]
        tents = {step.index[0, 0] for step in tape.steps if isinstance(step, TableRows)}
        for step in (as_folded(step) for step in tape.steps if step.nodes.start not in tents):
            if isinstance(step, TableRows):
                self.forms.store(step.nodes, self.forms.combine(*step.direct))
                self.inexact[step.nodes] = True
            elif isinstance(step, Sums):
                self._add_sums(step)
            else:
                self._add_neurons(step)

    def _add_neurons(self, step: Step) -> None:
        read = step.operands if isinstance(step, Norm) else step.index
        self.depth[step.nodes] = self.depth[self.forms.columns(self.scalers.base[read])].max(initial=0) + 1
        self.forms.variable[step.nodes] = True
        self.source[step.nodes] = read.reshape(len(read), -1)
        self.is_product[step.nodes] = isinstance(step, Products)
        if isinstance(step, Kinks):
            self.slope[step.nodes] = step.slope
        elif isinstance(step, Curves):
            self.kind[step.nodes], self.slope[step.nodes] = kind_of(step.kind), step.alpha

    def _add_sums(self, step: Sums) -> None:
        step, rounded = self.scalers.absorb(step, self.forms.variable)
        if not self.scalers.held[step.nodes.start]:
            self.forms.store(step.nodes, self.forms.combine(step.weight, step.index))
        self.inexact[step.nodes] = rounded | _may_round(self.forms, step)

    def _form(self, ids: Ids) -> Form:
        if not self.scalers.held[ids].any():
            return self.forms.of(ids)
        return self.forms.combine(*self.scalers.expand(np.ones((len(ids), 1)), ids[:, None]))

    def head(self, mixed: bool) -> tuple[Curves | Softmax, Head, Ids] | None:
        """The head's first step, the head, and the nodes that go into it.

        Sigmoids or tanhs are a head if all outputs are scalers of them, or with `mixed` any affine map.
        """
        squashes = [s for s in self.tape.steps if _is_squash(s) and getattr(s, "spelling", None) is None]
        if not squashes:
            return None
        form = self._form(self.tape.outputs)
        steps: list[Any] = [
            s for s in squashes if np.diff(form.columns.searchsorted([s.nodes.start, s.nodes.stop]))
        ]
        nodes = _nodes(steps)
        if (
            len({step.kind for step in steps}) != 1
            or _on(form, np.setdiff1d(form.columns, [ONE, *nodes])).any()
        ):
            return None
        weight = _on(form, nodes)
        if steps[0].kind in SQUASHES and not mixed and np.count_nonzero(weight, 1).max() > 1:
            return None
        head = Head(steps[0].kind.removeprefix("log_"), *_tensors(weight, _bias(form), copy=False))
        return steps[0], head, self.source[nodes, 0]

    def _carry(self, form: Form, level: int) -> tuple[Form, Array]:
        """What must pass this level unchanged, and the weights with which `form` reads it afterwards."""
        older = (self.depth[form.columns] < level) & (form.columns != ONE)
        columns, part = form.columns[older], form.matrix[:, older]
        if not len(columns):
            return Form(columns, np.zeros((0, 0))), part
        rows, used = part.any(1), part.any(0)
        if used.sum() <= rows.sum():
            return Form(columns[used], np.eye(used.sum())), part[:, used]
        reader = np.zeros((len(part), rows.sum()))
        reader[rows, np.arange(rows.sum())] = 1
        return Form(columns[used], part[rows][:, used]), reader

    def _origin(self, form: Form, level: int) -> tuple[Ids, Origin]:
        """The plain neurons of this level that the form reads, and all that its tier stands for."""
        own = form.columns[self.depth[form.columns] == level]
        norms = [n for n in self.norms if np.diff(own.searchsorted([n.nodes.start, n.nodes.stop]))]
        plain = own[~self.is_product[own]]
        plain = np.setdiff1d(plain, _nodes(norms)) if norms else plain
        return plain, Origin(self.source[plain, 0], own[self.is_product[own]], tuple(norms))

    def _tier(self, weight: Array, form: Form, plain: Ids, origin: Origin) -> Tier:
        slope, kind = np.ones(len(weight)), np.zeros(len(weight), np.int64)
        slope[: len(plain)], kind[: len(plain)] = self.slope[plain], self.kind[plain]
        norms = tuple(Normalisation(len(n.operands), n.weight, n.eps) for n in origin.norms)
        kinds = torch.from_numpy(kind) if np.count_nonzero(kind) else None
        matrix, bias, slopes = _tensors(weight, _bias(form), slope)
        return Tier(Layer(matrix, bias, slopes, kinds), len(origin.products), norms)

    def tiers(self, logits: Ids) -> tuple[list[Tier], list[Origin]]:
        """Built from the output backwards, so that a value is carried only as far as it is needed."""
        form, plain = self._form(logits), logits[:0]
        tiers, origins, weights = [], [Origin(logits, plain, ())], 0
        while level := self.depth[form.columns].max(initial=0):
            earlier, origin = self._origin(form, level)
            carried, reader = self._carry(form, level)
            joint = origin.products, _nodes(list(origin.norms))
            parts = [
                part for part in (_on(form, earlier), reader, *(_on(form, ids) for ids in joint)) if part.size
            ]
            tiers.append(self._tier(np.hstack(parts) if parts[1:] else parts[0], form, plain, origins[-1]))
            origins.append(origin)
            operands = np.concatenate([self.source[joint[0]].T.ravel(), self.source[joint[1], 0]])
            form, plain = _joined([self._form(origin.arguments), carried, self._form(operands)]), earlier
            weights += form.matrix.size
            limits.require_at_most(weights, limits.WEIGHTS, "weights as dense layers")
        inputs = np.arange(self.tape.inputs.start, self.tape.inputs.stop)
        limits.require_at_most(len(form.matrix) * len(inputs), limits.WEIGHTS, "weights as dense layers")
        tiers.append(self._tier(_on(form, inputs), form, plain, origins[-1]))
        return tiers[::-1], origins[::-1]


def fold(
    tape: Tape,
    dtype: torch.dtype,
    typical: Box | None = None,
    *,
    nodes: Ids | None = None,
    mixed_head: bool = False,
) -> FoldedTape:
    """The tape's outputs, or else these nodes without a head. Products are balanced for `typical` inputs."""
    with np.errstate(all="ignore"):
        folder = _Folder(tape)
        found = folder.head(mixed_head) if nodes is None else None
        squash, head, logits = found or (None, None, tape.outputs if nodes is None else nodes)
        tiers, origins = folder.tiers(logits)
    tiers, gains = balanced(tiers, typical)
    scales = tuple(gain.numpy() for gain in gains)
    return FoldedTape(tape, dtype, tuple(tiers), tuple(origins), scales, squash, head, folder.inexact)
