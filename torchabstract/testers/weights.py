"""A chain of weight matrices that stay where they are: in a module, in a file or behind a callable."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..arguments import count
from ..errors import ModelError
from .arguments import positive

Index = slice | np.ndarray
"""Rows or columns: a slice, or an int64 vector of positions."""

ALL = slice(None)
DTYPES = (
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)
TILE = 2**18
"""Numbers to handle at a time, so that they stay in a CPU's cache."""


@dataclass(frozen=True, eq=False)
class Lazy:
    """A matrix that is never stored.

    read(rows, cols) takes two int64 CPU tensors and returns the (len(rows), len(cols)) block. No weight may
    exceed `bound` in absolute value; it is declared because finding it would read every weight.
    """

    shape: tuple[int, int]
    read: Callable[[Tensor, Tensor], Any]
    bound: float

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Sequence) or len(self.shape) != 2 or not callable(self.read):
            raise ModelError("a lazy matrix needs a shape (rows, columns) and a callable read(rows, cols)")
        for size in self.shape:
            count("each side of a lazy matrix", size)
        positive("bound", self.bound)


Matrix = Tensor | np.ndarray | Lazy


def read(matrix: Matrix, rows: Index, cols: Index) -> Tensor:
    """One block of a matrix, on the matrix's device. Nothing outside the block is touched."""
    if isinstance(matrix, Lazy):
        i, j = positions(rows, matrix.shape[0]), positions(cols, matrix.shape[1])
        block = _stored(matrix.read(torch.from_numpy(i), torch.from_numpy(j)), "a lazy matrix's block")
        if tuple(block.shape) != (len(i), len(j)):
            raise ModelError(f"a lazy matrix gave shape {tuple(block.shape)} for {len(i)} × {len(j)} weights")
        return read(block, ALL, ALL)
    if isinstance(matrix, Tensor) and isinstance(rows, slice) and isinstance(cols, np.ndarray):
        # Three times as fast as indexing, and unlike index_select it never copies a strided matrix.
        band = matrix[rows]
        return band.gather(1, torch.as_tensor(cols, device=band.device).expand(len(band), -1))
    if isinstance(rows, np.ndarray) and isinstance(cols, np.ndarray):
        rows = rows[:, None]
    if isinstance(matrix, np.ndarray):
        return torch.from_numpy(np.array(matrix[rows, cols], dtype=np.float64))
    return matrix[rows, cols]


def positions(index: Index, size: int) -> np.ndarray:
    return np.arange(*index.indices(size)) if isinstance(index, slice) else index.copy()


class Weights:
    """A network given by its matrices, each (outputs, inputs) as in nn.Linear. Nothing is copied or read.

    A matrix is a tensor, a NumPy array (memory-mapped or not) or a `Lazy`; a vector is one row. `biases` has
    a vector or None per matrix. `bound` declares that no stored weight exceeds it in absolute value, which
    spares the testers that need a scale a pass over all weights. `relu` says after which of the hidden layers
    a ReLU follows; by default, all.
    """

    reading = ""  # what a result has to say of how the network was read

    def __init__(
        self,
        matrices: Sequence[Any],
        biases: Sequence[Any] | None = None,
        *,
        bound: float | None = None,
        relu: Sequence[bool] | None = None,
    ) -> None:
        self.matrices = tuple(_matrix(matrix, f"layer {i}") for i, matrix in enumerate(matrices))
        depth = len(self.matrices)
        biases = [None] * depth if biases is None else biases
        self.relu = (*([True] * (depth - 1) if relu is None else relu), False)
        if not depth == len(biases) == len(self.relu):
            raise ModelError("give at least one matrix, one bias per matrix and one relu per hidden layer")
        self.widths = (self.matrices[0].shape[1], *(matrix.shape[0] for matrix in self.matrices))
        for i, matrix in enumerate(self.matrices):
            if matrix.shape[1] != self.widths[i]:
                raise ModelError(
                    f"layer {i} takes {matrix.shape[1]} inputs, but layer {i - 1} gives {self.widths[i]}; "
                    "each matrix must be (outputs, inputs)"
                )
        self.biases = tuple(_bias(bias, self.widths[i + 1], i) for i, bias in enumerate(biases))
        bound = None if bound is None else positive("bound", bound)
        self.bounds = tuple(matrix.bound if isinstance(matrix, Lazy) else bound for matrix in self.matrices)
        first = self.matrices[0]
        self.device = first.device if isinstance(first, Tensor) else torch.device("cpu")
        self.dtype = first.dtype if isinstance(first, Tensor) and first.is_floating_point() else torch.float64

    def __repr__(self) -> str:
        return f"Weights({'-'.join(map(str, self.widths))})"

    def to_module(self, dtype: torch.dtype = torch.float32) -> nn.Sequential:
        """A copy of the whole network as Linear and ReLU layers."""
        layers: list[nn.Module] = []
        for matrix, bias, relu in zip(self.matrices, self.biases, self.relu, strict=True):
            rows, cols = matrix.shape
            weight = torch.empty(rows, cols, dtype=dtype, device=self.device)
            step = math.ceil(TILE / cols)
            for start in range(0, rows, step):
                weight[start : start + step] = read(matrix, slice(start, start + step), ALL).cpu().to(dtype)
            linear = nn.Linear(cols, rows, bias=bias is not None, device="meta")  # meta draws no randomness
            linear.weight = nn.Parameter(weight)
            if bias is not None:
                linear.bias = nn.Parameter(bias.to(dtype, copy=True).to(self.device))
            layers += [linear, nn.ReLU()] if relu else [linear]
        return nn.Sequential(*layers)


def _stored(values: Any, name: str) -> Tensor | np.ndarray:
    if isinstance(values, Tensor):
        if nn.parameter.is_lazy(values) or values.is_meta:
            raise ModelError(f"{name} has no values yet; load or initialise the model first")
        if values.is_complex() or values.is_quantized or values.layout != torch.strided:
            raise ModelError(f"{name} is complex, quantized or sparse; give a dense real tensor")
        if values.dtype not in DTYPES:
            raise ModelError(f"{name} has dtype {values.dtype}; convert it to float32")
        return values.detach()
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"{name} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise ModelError(f"{name} has dtype {array.dtype}; give real numbers of at most 64 bits")
    return array


def _matrix(values: Any, name: str) -> Matrix:
    if isinstance(values, Lazy):
        return values
    matrix = _stored(values, name)
    if matrix.ndim not in (1, 2) or 0 in matrix.shape:
        raise ModelError(f"{name} has shape {tuple(matrix.shape)}; give a matrix (outputs, inputs)")
    return matrix[None] if matrix.ndim == 1 else matrix


def _bias(values: Any, width: int, layer: int) -> Tensor | None:
    if values is None:
        return None
    stored = _stored(values, f"the bias of layer {layer}")
    if tuple(stored.shape) != (width,):
        raise ModelError(f"the bias of layer {layer} has shape {tuple(stored.shape)}, not ({width},)")
    bias = read(stored[None], ALL, ALL)[0].cpu().double()
    if not bias.isfinite().all():
        raise ModelError(f"the bias of layer {layer} is not finite")
    return bias if bias.any() else None  # a zero bias keeps the guarantees of a network without one
