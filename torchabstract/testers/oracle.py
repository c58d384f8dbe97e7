"""The one way to a network's weights, which counts what is read."""

import copy
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import checked_device
from ..errors import ModelError
from .sources import as_weights
from .weights import ALL, TILE, Index, read

KEEP = 2**21
"""A view of at most this many weights keeps its tiles, since most testers pass over it more than once."""


class Expired(Exception):
    """The deadline has passed. The testers turn this into UNDECIDED."""


def _with_float64(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type == "mps" else device


class Ledger:
    """Which weights of one matrix have been read, and the largest of them."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape
        self.peak = 0.0
        self._reads: dict[bytes | str, tuple[np.ndarray, Index]] = {}

    def record(self, rows: Index, cols: Index) -> None:
        key = repr(cols) if isinstance(cols, slice) else cols.tobytes()
        if key not in self._reads:
            self._reads[key] = np.zeros(self.shape[0], bool), cols
        self._reads[key][0][rows] = True

    def count(self) -> int:
        """The area of the union of all blocks, by grouping the rows that saw the same columns."""
        groups = [(np.ones(self.shape[0], bool), np.zeros(self.shape[1], bool))]
        for rows, cols in self._reads.values():
            mask = np.zeros(self.shape[1], bool)
            mask[cols] = True
            halves = [half for r, c in groups for half in ((r & rows, c | mask), (r & ~rows, c))]
            groups = [(r, c) for r, c in halves if r.any()]
        return sum(int(np.count_nonzero(r)) * int(np.count_nonzero(c)) for r, c in groups)


class Oracle:
    """Reads blocks of a model's weights as float64 on `device`, and counts the distinct weights read.

    With `paired`, a model of two outputs is read as one: the second logit minus the first.
    """

    def __init__(
        self, model: Any, *, device: Any = None, paired: bool = True, deadline: float = math.inf
    ) -> None:
        self.weights = weights = as_weights(model)
        self.device = checked_device(_with_float64(weights.device) if device is None else device)
        self.paired = paired and weights.widths[-1] == 2
        self.deadline = deadline
        self.depth = len(weights.matrices)
        self.biased = any(bias is not None for bias in weights.biases)
        self.widths = weights.widths
        self._units: tuple[np.ndarray | None, ...] = (None,) * (self.depth + 1)
        self._ledgers = [Ledger(matrix.shape) for matrix in weights.matrices]
        self._bias_ledgers = [Ledger((width, 1)) for width in self.widths[1:]]
        self._kept: dict[tuple[int, int], Tensor] = {}

    @property
    def n_outputs(self) -> int:
        return 1 if self.paired else self.widths[-1]

    @property
    def shallow(self) -> bool:
        """Whether there is exactly one hidden layer, of ReLUs, as the paper's theorems assume."""
        return self.weights.relu == (True, False)

    @property
    def total(self) -> int:
        """How many weights and biases this view has."""
        layers = zip(self.widths, self.widths[1:], self.weights.biases, strict=False)
        return sum(rows * (cols + (bias is not None)) for cols, rows, bias in layers)

    @property
    def queries(self) -> int:
        """How many distinct weights and biases have been read, through any view."""
        return sum(ledger.count() for ledger in self._ledgers + self._bias_ledgers)

    @property
    def room(self) -> int:
        """How many numbers a temporary tensor should hold: a CPU wants them cached, a GPU wants many."""
        return TILE if self.device.type == "cpu" else 64 * TILE

    def view(self, *units: np.ndarray | None) -> "Oracle":
        """The sub-network on these inputs, then these units of each hidden layer. None or omitted is all."""
        view = copy.copy(self)
        view._units = units + (None,) * (self.depth + 1 - len(units))
        pairs = zip(view._units, self.weights.widths, strict=True)
        view.widths = tuple(width if chosen is None else len(chosen) for chosen, width in pairs)
        view._kept = {}
        return view

    def block(self, layer: int, rows: Index = ALL, cols: Index = ALL) -> Tensor:
        """The weights of a layer at these rows and columns. Do not write to them."""
        rows, cols = self._original(layer + 1, rows), self._original(layer, cols)
        block = read(self.weights.matrices[layer], rows, cols).to(self.device).double()
        low, high = torch.stack(block.aminmax()).tolist()
        peak, bound = max(-low, high), self.weights.bounds[layer]
        if not math.isfinite(peak):
            raise ModelError(f"layer {layer} has a weight that is not finite")
        if bound is not None and peak > bound:
            raise ModelError(f"layer {layer} has a weight of size {peak}, above its declared bound {bound}")
        ledger = self._ledgers[layer]
        ledger.record(rows, cols)
        ledger.peak = max(ledger.peak, peak)
        return block

    def bias(self, layer: int) -> Tensor:
        """A layer's biases, zero if it has none."""
        bias = self.weights.biases[layer]
        if bias is None:
            return torch.zeros(self.widths[layer + 1], dtype=torch.float64, device=self.device)
        rows = self._original(layer + 1, ALL)
        self._bias_ledgers[layer].record(rows, ALL)
        return bias[rows].to(self.device)

    def tiles(self, layer: int) -> Iterator[tuple[slice, Tensor]]:
        """A whole layer as (rows, block), a few rows at a time."""
        cols, rows = self.widths[layer : layer + 2]
        # A matrix product wants a few hundred rows, but huge tiles are slow to allocate.
        step = max(self.room // cols, min(256, 8 * TILE // cols), 1)
        for start in range(0, rows, step):
            self.check_time()
            chosen = slice(start, start + step)
            block = self._kept.get((layer, start))
            if block is None:
                block = self.block(layer, chosen)
                if self.total <= KEEP:
                    self._kept[layer, start] = block
            yield chosen, block

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise Expired

    def peak(self, layer: int) -> float:
        """The largest absolute weight that has been read in a layer so far."""
        return self._ledgers[layer].peak

    def scale(self, layer: int) -> float:
        """What to divide a layer by to bring it into [-1, 1]. Reads the layer unless a bound is declared."""
        bound = self.weights.bounds[layer]
        ledger = self._ledgers[layer]
        if bound is None:
            if ledger.count() < math.prod(ledger.shape):
                for _ in self.view().tiles(layer):
                    pass
            bound = ledger.peak
        return (bound or 1.0) * (2 if self.paired and layer == self.depth - 1 else 1)

    def readout(self, logits: Tensor) -> Tensor:
        """The outputs, from the last layer's values on the last axis."""
        return logits[..., 1:] - logits[..., :1] if self.paired else logits

    def tensor(self, values: np.ndarray | Iterable[float]) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.device)

    def _original(self, level: int, index: Index) -> Index:
        index = index if isinstance(index, slice) else np.array(index, dtype=np.int64)
        units = self._units[level]
        return index if units is None else units[index]
