"""ta.load: a model file as an nn.Module, checked against an evaluation of the file itself."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import Error, ModelError
from ..reading import read_bytes, read_text
from ..text import printable
from . import agreement, limits
from .borrowing import borrowed
from .folding import FoldedTape
from .lowering import read
from .modules import to_module
from .program import Graph, LoadedChain, LoadedGraph, split_row
from .steps import ONE, Sums
from .table_model import TableModel

REFERENCE_ROWS = 8


def _parse(content: bytes | str, folder: Path) -> Graph:
    if isinstance(content, str):
        from .nnet_file import read_nnet

        return read_nnet(content)
    if content.startswith(b"PK\x03\x04"):
        from .pt2_file import read_pt2

        return read_pt2(content)
    from .onnx_file import read_onnx

    return read_onnx(content, folder)


def _as_the_file_runs(graph: Graph, program: LoadedGraph) -> Callable[[Tensor], Tensor]:
    """Flat rows through the file's graph, stacked along its batch axis."""
    evaluate = graph.reference or LoadedGraph(graph).run

    def run(rows: Tensor) -> Tensor:
        inputs = []
        for spec, x in split_row(rows, program.inputs):
            shape = (len(rows) * spec.shape[0], *spec.shape[1:]) if spec.shape else ()
            inputs.append(x.reshape(shape).to(spec.dtype))
        outputs = evaluate(inputs)
        return torch.cat([y.reshape(len(rows), -1) for y in outputs], 1)

    return run


def _checked(graph: Graph, frozen_batch: int | None) -> tuple[LoadedGraph, FoldedTape]:
    program = LoadedGraph(graph, frozen_batch).eval()
    limits.require_at_most(program.n_inputs, limits.COLUMNS, "inputs")
    with borrowed(program):
        signature, folded = read(program, None)
        points = agreement.free_points(folded).to(signature.dtype)
        if not len(points):
            raise ModelError("it takes indices that are not whole numbers, or that do not start at 0 or 1")
        count = frozen_batch or REFERENCE_ROWS
        limits.require_at_most(count * folded.tape.size, limits.WEIGHTS, "values in a batch")
        points = points[torch.linspace(0, len(points) - 1, count).long()]
        run = _as_the_file_runs(graph, program)
        if frozen_batch:
            outputs = agreement.outputs_of(run, [points])
        else:
            outputs = agreement.any_outputs_of(run, points, batched=all(x.batched for x in graph.inputs))
        agreement.require_agreement(folded, points, outputs, "its graph")
    return program, folded


def _interpret(graph: Graph) -> tuple[LoadedGraph, FoldedTape]:
    """A fixed first axis is the batch if the graph treats its rows alike and apart, else part of a row."""
    if not graph.inputs or any(size < 0 for spec in graph.inputs for size in spec.shape):
        raise ModelError("it has no input, or one of negative size; export it again")
    leading = {spec.shape[0] for spec in graph.inputs if len(spec.shape) > 1}
    if leading - {1} and len(graph.outputs) > 1:
        raise ModelError(
            "it has several outputs and no ordinary batch axis, so what makes one row is ambiguous; export "
            "it with a dynamic batch axis or a batch of 1, or keep one output with onnx.utils.extract_model"
        )
    frozen = {spec.shape[:1] for spec in graph.inputs}
    if leading - {1} and len(frozen) == 1:
        try:
            return _checked(graph, max(leading))
        except Error as refusal:
            try:
                return _checked(graph, None)
            except Error:
                raise refusal from None
    return _checked(graph, None)


def _layer_for_layer(folded: FoldedTape) -> bool:
    """Whether a chain's folded layers hold its own weights, and round as its own steps do."""
    sums = [step for step in folded.tape.steps if isinstance(step, Sums)]
    products = [step for step in sums if len(step.index) == 1 and step.index[0, 0] == ONE]
    return not folded.inexact.any() and len(products) == len(folded.network.layers)


def _output_names(graph: Graph, folded: FoldedTape) -> tuple[str, ...] | None:
    count = len(folded.tape.outputs)
    if graph.classes:
        return (
            tuple(f"P({label})" for label in graph.classes)
            if folded.head and count == len(graph.classes)
            else None
        )
    # Exporters number the values that nobody has named.
    return (
        graph.outputs if count == len(graph.outputs) and all(map(str.isidentifier, graph.outputs)) else None
    )


def _module(graph: Graph) -> Any:
    program, folded = _interpret(graph)
    model: Any = program
    if graph.encoding:
        model, program.input_names = TableModel(program, graph.encoding, program.like), None
    elif graph.names and len(graph.names) != program.n_inputs:
        raise ModelError(f"it names {len(graph.names)} inputs but takes {program.n_inputs}; export it again")
    elif graph.plain and _layer_for_layer(folded):
        model = LoadedChain(*to_module(replace(folded.network, head=folded.head), program.file_dtype)).eval()
        model.input_names = graph.names
    if graph.categories:
        model.categories = graph.categories
    model.output_names = _output_names(graph, folded)
    return model


def from_onnx(data: bytes) -> nn.Module:
    """A graph that this process has made, and that holds all of its weights."""
    return _module(_parse(data, Path()))


def data_files(path: str | os.PathLike[str]) -> list[Path]:
    """The files in which an ONNX model keeps its weights. None for any other file."""
    from google.protobuf.message import DecodeError

    from .onnx_tensors import locations

    try:
        return [Path(path).parent / name for name in locations(read_bytes(path, limits.FILE_BYTES))]
    except (Error, DecodeError):
        return []


def load(path: str | os.PathLike[str]) -> nn.Module:
    """An ONNX, .pt2 or .nnet file as a module from (batch, n) to (batch, m), in eval mode.

    The module has `n_inputs`, and `input_names` (None unless the file names its columns). An input in
    `categories` holds the position of one of its labels there. A model that cannot be analysed is refused
    here. No pickle is run, and nothing outside the file's folder is read.
    """
    is_text = str(path).lower().removesuffix(".gz").endswith(".nnet")
    content = (read_text if is_text else read_bytes)(path, limits.FILE_BYTES)
    label = printable(os.fspath(path))
    try:
        with torch.inference_mode(False), torch.device("cpu"):
            model = _module(_parse(content, Path(path).parent))
    except Error as error:
        raise type(error)(f"{label}: {error}") from error
    except Exception as error:  # protobuf, zipfile, json and numpy each have their own ways to reject bytes
        cause = printable(f"{type(error).__name__}: {error}".splitlines()[0][:200])
        raise ModelError(
            f"{label} is not a readable ONNX or .pt2 model ({cause}). If it is a pickle, a checkpoint or a "
            "Keras file, export the model to ONNX; otherwise it is damaged, so export it again"
        ) from error
    model.model_name = Path(path).name
    return model
