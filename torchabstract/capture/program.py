"""A graph read from a file, and the module that runs it on flat rows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import Error, ModelError
from .encoding import Encoding

FEW_ROWS = 32  # up to here a loop beats vmap, whose first call takes a while
LIVE_DROPOUT = (
    "is a dropout that is switched on, so the file's outputs are random; call model.eval() before exporting, "
    "and give F.dropout training=self.training"
)
BATCH_STATISTICS = (
    "normalises by the statistics of its batch, so a row's output depends on the other rows; call "
    "model.eval() before exporting, and keep running statistics"
)


class WrongShape(ModelError):
    """A loaded model was called on rows of another width."""


class Refused(Exception):
    """Why an operation cannot be analysed, worded to follow its name."""


class Supplied(Enum):
    """An argument that the running module supplies."""

    DTYPE = 1  # stands for the file's floating-point type, so that .double() converts the whole model
    DEVICE = 2
    FROZEN_BATCH = 3  # the batch size that the exporter wrote into shapes, where one row runs in its place


@dataclass(frozen=True)
class Ref:
    """An argument that is an input, a constant or the result of an earlier operation."""

    name: str


def _resolve(value: Any, values: Mapping[Any, Any]) -> Any:
    if isinstance(value, list):
        return [_resolve(item, values) for item in value]
    if isinstance(value, Ref):
        return values[value.name]
    return values[value] if isinstance(value, Supplied) else value


@dataclass(frozen=True, eq=False)
class Operation:
    function: Callable[..., Any]
    args: list[Any]
    named: dict[str, Any]
    outputs: Sequence[str]
    origin: str  # how messages name it

    def run(self, values: dict[Any, Any]) -> None:
        try:
            named = {key: _resolve(value, values) for key, value in self.named.items()}
            result = self.function(*_resolve(self.args, values), **named)
        except Error:
            raise
        except Refused as reason:
            raise ModelError(f"{self.origin} {reason}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise ModelError(f"{self.origin} cannot be run ({cause}); export the model again") from error
        values.update(
            zip(self.outputs, result if isinstance(result, list | tuple) else [result], strict=False)
        )


@dataclass(frozen=True)
class GraphInput:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    batched: bool = False  # the first axis is dynamic; `shape` gives it as 1
    text: bool = False


def row_dtype(inputs: Sequence[GraphInput], constants: Mapping[str, Tensor]) -> torch.dtype:
    """The widest floating-point type among the inputs, or else among the weights."""
    floats = [x.dtype for x in inputs if x.dtype.is_floating_point]
    floats = floats or [x.dtype for x in constants.values() if x.is_floating_point()]
    return max(floats, key=lambda dtype: dtype.itemsize, default=torch.float32)


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[GraphInput, ...]
    constants: dict[str, Tensor]
    operations: tuple[Operation, ...]
    outputs: tuple[str, ...]
    names: tuple[str, ...] | None = None  # of the input columns
    plain: bool = False  # one chain of matrix products, biases, activations and reshapes
    reference: Callable[[list[Tensor]], list[Tensor]] | None = None  # evaluates the file without our code
    encoding: Encoding | None = None  # from a table's columns, which `names` then names, to `inputs`
    classes: Sequence[str] | None = None  # a classifier's labels
    categories: Mapping[str, tuple[Any, ...]] | None = None  # the labels of inputs that hold codes


def with_one_row(x: Tensor, shape: Sequence[int], frozen: int | None) -> list[int]:
    """The target of a reshape, for one row where the file names a fixed batch size."""
    return [1, *shape[1:]] if x.shape[:1] == (1,) and list(shape[:1]) == [frozen] else list(shape)


def split_row(row: Tensor, inputs: Sequence[GraphInput]) -> Iterator[tuple[GraphInput, Tensor]]:
    return zip(inputs, row.split([math.prod(x.shape) for x in inputs], -1), strict=True)


def flat_rows(x: Tensor, width: int) -> Tensor:
    if math.prod(x.shape[1:]) == width:
        return x.reshape(len(x), width)
    if x.numel() == width:
        return x.reshape(1, width)
    raise WrongShape(f"the model takes a batch of rows of {width} inputs, not the shape {tuple(x.shape)}")


class Loaded:
    """What every module from ta.load says about itself."""

    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    model_name: str | None = None
    categories: Mapping[str, tuple[Any, ...]] = MappingProxyType({})


class LoadedGraph(Loaded, nn.Module):
    """Maps (batch, n) to (batch, m): a row holds the file's inputs, flattened, and gives its outputs so."""

    like: Tensor

    def __init__(self, graph: Graph, frozen_batch: int | None = None) -> None:
        super().__init__()
        shapes = [x.shape if frozen_batch is None else (1, *x.shape[1:]) for x in graph.inputs]
        self.inputs = [
            GraphInput(x.name, shape, x.dtype) for x, shape in zip(graph.inputs, shapes, strict=True)
        ]
        self.n_inputs = sum(map(math.prod, shapes))
        self.input_names = graph.names
        self.operations, self.outputs, self.frozen_batch = graph.operations, graph.outputs, frozen_batch
        self.constant_names = tuple(graph.constants)
        self.constants = nn.ParameterList(
            nn.Parameter(x, x.is_floating_point()) for x in graph.constants.values()
        )
        self.file_dtype = row_dtype(graph.inputs, graph.constants)
        self.register_buffer("like", torch.zeros((), dtype=self.file_dtype, device="cpu"), persistent=False)

    @property
    def example_input_array(self) -> Tensor:
        return self.like.expand(1, self.n_inputs)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The file's outputs for the file's inputs."""
        values: dict[Any, Any] = dict(zip(self.constant_names, self.constants.parameters(), strict=True))
        values |= {Supplied.DTYPE: self.like.dtype, Supplied.DEVICE: self.like.device}
        values[Supplied.FROZEN_BATCH] = self.frozen_batch
        for spec, x in zip(self.inputs, inputs, strict=True):
            values[spec.name] = x.to(
                self.like.dtype if spec.dtype == self.file_dtype else spec.dtype, copy=True
            )
        for operation in self.operations:
            operation.run(values)
        return [values[name] for name in self.outputs]

    def _run_row(self, row: Tensor) -> Tensor:
        outputs = self.run([part.reshape(spec.shape) for spec, part in split_row(row, self.inputs)])
        return torch.cat([y.reshape(-1) for y in outputs])

    def forward(self, x: Tensor) -> Tensor:
        rows = flat_rows(x, self.n_inputs)
        if not len(rows):
            return self._run_row(rows.new_zeros(self.n_inputs))[None][:0]
        if len(rows) > FEW_ROWS:
            try:
                return torch.vmap(self._run_row)(rows)
            except ModelError:
                pass  # vmap cannot write a row into a tensor that the graph made; a real fault recurs below
        return torch.stack([self._run_row(row) for row in rows])


class LoadedChain(Loaded, nn.Sequential):
    """A file that is one chain of layers, as those layers. Like LoadedGraph, it converts what it is given."""

    @property
    def n_inputs(self) -> int:
        return next(self.parameters()).shape[1]

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, Tensor):  # torch.fx passes a stand-in
            x = flat_rows(x, self.n_inputs) if x.ndim > 2 else x
            x = x.to(next(self.parameters(), x).dtype)
        return super().forward(x)
