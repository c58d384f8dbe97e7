"""Fold a tape into a chain of layers: one for each depth of kinks, and one for the output."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from ..errors import ModelError
from ..network import Head, Layer, Network
from . import limits
from .forms import Form, Forms
from .scalers import Scalers
from .tape import ONE, ZERO, Affine, Array, Ids, Kink, Squash, Tape, weighted


@dataclass(frozen=True, eq=False)
class Folded:
    tape: Tape
    network: Network  # without the head
    squash: Squash | None  # the first step of the head
    head: Head | None  # a log-softmax is given as a softmax; `squash` tells them apart
    logits: Ids  # the nodes that the network's outputs stand for
    neurons: tuple[Ids, ...]  # per hidden layer, the kink node of each of its first neurons; the rest carry
    inexact: Array  # per node, whether float64 may have rounded while its form was worked out


def _may_round(forms: Forms, step: Affine) -> Array | np.bool_ | bool:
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


def _hidden_squash(step: Squash) -> ModelError:
    return ModelError(
        f"{step.layer} applies {step.kind} inside the model, but it is supported only at the end, on all "
        "outputs, with at most a scaler after it; return only its result or only the logits, or replace it "
        "with ReLU and retrain"
    )


def _layer(weight: Array, bias: Array, slope: Array) -> Layer:
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        raise ModelError("the model's weights overflow float64 when its layers are folded; rescale them")
    return Layer(*(torch.from_numpy(np.array(part, order="C")) for part in (weight, bias, slope)))


def _on(form: Form, columns: Ids) -> Array:
    """The form's coefficients on these ascending columns."""
    if not len(form.columns):
        return np.zeros((len(form.matrix), len(columns)))
    places = form.columns.searchsorted(columns).clip(max=len(form.columns) - 1)
    if len(columns) and np.array_equal(form.columns[(run := slice(places[0], places[-1] + 1))], columns):
        return form.matrix[:, run]
    return np.where(form.columns[places] == columns, form.matrix.take(places, 1), 0.0)


def _bias(form: Form) -> Array:
    return _on(form, np.array([ONE]))[:, 0]


class _Folder:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.forms = Forms(tape.size)
        self.forms.variable[ONE : tape.inputs.stop] = True
        self.scalers = Scalers(tape.size)
        self.inexact = np.zeros(tape.size, bool)
        self.depth = np.zeros(tape.size, np.int64)
        self.source = np.zeros(tape.size, np.int64)  # of a kink or squash node
        self.slope = np.zeros(tape.size)
        self.squashes: list[Squash] = []
        for step in tape.steps:
            if isinstance(step, Affine):
                self._add_sums(step)
                continue
            columns = self.forms.columns(self.scalers.base[step.index])
            for squash in self.squashes:
                if ((columns >= squash.nodes.start) & (columns < squash.nodes.stop)).any():
                    raise _hidden_squash(squash)
            self.forms.variable[step.nodes] = True
            self.source[step.nodes] = step.index
            if isinstance(step, Kink):
                self.depth[step.nodes] = self.depth[columns].max(initial=0) + 1
                self.slope[step.nodes] = step.slope
            else:
                self.squashes.append(cast(Squash, step))

    def _add_sums(self, step: Affine) -> None:
        step, rounded = self.scalers.absorb(step, self.forms.variable)
        if not self.scalers.held[step.nodes.start]:
            self.forms.store(step.nodes, self.forms.combine(step.weight, step.index))
        self.inexact[step.nodes] = rounded | _may_round(self.forms, step)

    def _form(self, ids: Ids) -> Form:
        if not self.scalers.held[ids].any():
            return self.forms.of(ids)
        return self.forms.combine(*self.scalers.expand(np.ones((len(ids), 1)), ids[:, None]))

    def head(self) -> tuple[Head | None, Ids]:
        """The head, and the nodes that go into it."""
        if not self.squashes:
            return None, self.tape.outputs
        first = self.squashes[0]
        for other in self.squashes[1:]:
            if other.kind != first.kind or "softmax" in first.kind:
                raise _hidden_squash(first)
        nodes = np.concatenate([np.arange(step.nodes.start, step.nodes.stop) for step in self.squashes])
        form = self._form(self.tape.outputs)
        if _on(form, np.setdiff1d(form.columns, [ONE, *nodes])).any():
            raise _hidden_squash(first)
        after = _layer(_on(form, nodes), _bias(form), np.ones(1))
        kind: Any = first.kind.removeprefix("log_")
        return Head(kind, after.weight, after.bias), self.source[nodes]

    def _carry(self, form: Form, level: int) -> tuple[Form, Array]:
        """What must pass this level unchanged, and the weights with which `form` reads it afterwards."""
        older = (self.depth[form.columns] < level) & (form.columns != ONE)
        columns, part = form.columns[older], form.matrix[:, older]
        rows, used = part.any(1), part.any(0)
        if used.sum() <= rows.sum():
            return Form(columns[used], np.eye(used.sum())), part[:, used]
        reader = np.zeros((len(part), rows.sum()))
        reader[rows, np.arange(rows.sum())] = 1
        return Form(columns[used], part[rows][:, used]), reader

    def layers(self, logits: Ids) -> tuple[list[Layer], list[Ids]]:
        """Built from the output backwards, so that a value is carried only as far as it is needed."""
        form, slope = self._form(logits), np.ones(len(logits))
        layers, neurons, weights = [], [], 0
        while level := self.depth[form.columns].max(initial=0):
            own = form.columns[self.depth[form.columns] == level]
            carried, reader = self._carry(form, level)
            weight = np.hstack([_on(form, own), reader]) if reader.size else _on(form, own)
            layers.append(_layer(weight, _bias(form), slope))
            neurons.append(own)
            form = self._form(self.source[own])
            slope = np.append(self.slope[own], np.ones(len(carried.matrix)))
            columns = np.union1d(form.columns, carried.columns)
            weights += len(slope) * len(columns)
            limits.require_at_most(weights, limits.WEIGHTS, "weights as dense layers")
            if len(carried.matrix):
                form = Form(columns, np.vstack([_on(form, columns), _on(carried, columns)]))
        inputs = np.arange(self.tape.inputs.start, self.tape.inputs.stop)
        limits.require_at_most(len(slope) * len(inputs), limits.WEIGHTS, "weights as dense layers")
        layers.append(_layer(_on(form, inputs), _bias(form), slope))
        return layers[::-1], neurons[::-1]


def fold(tape: Tape, dtype: torch.dtype) -> Folded:
    with np.errstate(all="ignore"):
        folder = _Folder(tape)
        head, logits = folder.head()
        layers, neurons = folder.layers(logits)
    network = Network(tuple(layers), dtype=dtype)
    squash = next(iter(folder.squashes), None)
    return Folded(tape, network, squash, head, logits, tuple(neurons), folder.inexact)
