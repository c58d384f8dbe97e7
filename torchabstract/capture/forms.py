"""Nodes of a tape as linear combinations of other nodes."""

from dataclasses import dataclass

import numpy as np

from . import limits
from .steps import Array, Ids, weighted

FEW = 256  # ids, among which repeats cost less than taking them out


@dataclass(frozen=True, eq=False)
class Form:
    """Row i is matrix[i] · node[columns]."""

    columns: Ids  # ascending
    matrix: Array


def same(ids: Ids, others: Ids) -> bool:
    return ids.shape == others.shape and ids.tobytes() == others.tobytes()


def distinct(ids: Ids) -> Ids:
    """np.unique, which takes several times as long."""
    ordered = ids.flatten()
    ordered.sort()
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


class NodeForms:
    """A node stands for its stored form if it has one, plus itself if it is a `variable`."""

    def __init__(self, size: int) -> None:
        self.variable = np.zeros(size, bool)
        self.entries = 0  # of the stored matrices
        self._start = np.full(size, -1)
        self._stored: dict[int, Form] = {}

    def store(self, nodes: slice, form: Form) -> None:
        self.entries += form.matrix.size
        limits.require_at_most(self.entries, 4 * limits.WEIGHTS, "coefficients in all of its steps")
        self._start[nodes] = nodes.start
        self._stored[nodes.start] = form

    def _blocks(self, ids: Ids) -> list[int]:
        return sorted(set(self._start[ids].tolist()) - {-1})

    def columns(self, index: Ids) -> Ids:
        ids = index.ravel() if index.size < FEW else distinct(index)
        stored = [self._stored[start].columns for start in self._blocks(ids)]
        return distinct(np.concatenate([ids[self.variable[ids]], *stored]))

    def plain(self, index: Ids) -> bool:
        return not np.count_nonzero(self._start[index] >= 0)

    def of(self, ids: Ids) -> Form:
        block = self._stored.get(ids[0]) if len(ids) and not np.count_nonzero(self.variable[ids]) else None
        if block and same(ids, ids[0] + np.arange(len(block.matrix))):
            return block
        columns, starts = self.columns(ids), self._start[ids]
        limits.require_at_most(len(ids) * len(columns), limits.WEIGHTS, "weights as dense layers")
        matrix = np.zeros((len(ids), len(columns)))
        for start in self._blocks(ids):
            rows, form = (starts == start).nonzero()[0], self._stored[start]
            if len(form.columns) == len(columns):
                matrix[rows] = form.matrix[ids[rows] - start]
            else:
                matrix[rows[:, None], columns.searchsorted(form.columns)] = form.matrix[ids[rows] - start]
        rows = self.variable[ids].nonzero()[0]
        matrix[rows, columns.searchsorted(ids[rows])] = 1
        return Form(columns, matrix)

    def sources(self, index: Ids) -> tuple[Form, Ids]:
        """The forms of the distinct nodes in index, and index as rows of those."""
        ids = distinct(index)
        return self.of(ids), ids.searchsorted(index)

    def combine(self, weight: Array, index: Ids) -> Form:
        """The form of a Sums step."""
        if not self.plain(index):
            form, rows = self.sources(index)
            limits.require_at_most(len(weight) * len(form.columns), limits.WEIGHTS, "weights as dense layers")
            return Form(form.columns, weighted(weight, rows, form.matrix))
        columns = self.columns(index)
        limits.require_at_most(len(weight) * len(columns), limits.WEIGHTS, "weights as dense layers")
        if same(index, columns[None]):
            return Form(columns, weight)
        # A spare last column takes the terms that stand for nothing.
        matrix = np.zeros((len(weight), len(columns) + 1))
        places = np.where(self.variable[index], columns.searchsorted(index), len(columns))
        np.add.at(matrix, (np.arange(len(weight))[:, None], places), weight)
        return Form(columns, matrix[:, :-1])
