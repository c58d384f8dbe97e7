"""VNN-LIB 1 queries for "the impact of these inputs exceeds a threshold", with the networks they speak of.

Every query is one box and one inequality. Verifiers have given wrong answers on disjunctions, so each output
and direction has a file of its own.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import capture
from ..arguments import amount
from ..domain import Domain, checked_domain
from ..errors import ArgumentError
from ..network import Network
from ..passes.networks import difference_network
from ..passes.rewrite import selected_columns
from ..question import output_rows
from ..rewrites import combine_outputs, other_columns, pure_relu, require_narrow, require_piecewise_linear
from .onnx_file import network_bytes
from .twin import twin_network


def query_files(
    model: nn.Module,
    domain: Domain,
    inputs: Any,
    threshold: float,
    output: Any = None,
    *,
    logits: bool = False,
) -> dict[str, bytes]:
    """The files, by name, with which a verifier can check that `inputs` together stay below `threshold`.

    The impact is below it if all the queries on either network are unsat. A final sigmoid, tanh or softmax
    needs `logits=True`, and a threshold on the logits. See docs/export.md.
    """
    network = capture.lower(capture.as_module(model, domain), domain, logits=logits).network
    require_exportable(network, domain)
    rows = output_rows(output, network.n_outputs)
    return network_queries(network, domain, selected_columns(domain, inputs), threshold, rows)


def require_exportable(network: Network, domain: Domain) -> None:
    """Refuse what the queries would have to leave out, or could not hold in memory."""
    require_piecewise_linear("a VNN-LIB export", network)
    checked_domain(domain).require_box("a query for another verifier")
    if network.head:
        raise ArgumentError(
            f"the queries cannot express a final {network.head.kind}; pass logits=True (--logits), with a "
            "threshold on the logits"
        )
    widths = [network.n_inputs, *(len(layer.bias) for layer in network.layers)]
    require_narrow("a VNN-LIB export", max(widths), "inputs, neurons in a layer or outputs")


def network_queries(
    network: Network, domain: Domain, columns: Sequence[int], threshold: float, rows: Tensor
) -> dict[str, bytes]:
    """`query_files` for a network."""
    threshold = amount("threshold", threshold)
    if not columns:
        raise ArgumentError("no input is chosen; give at least one name or position")
    require_exportable(network, domain)
    network, outer = combine_outputs(pure_relu(network), rows), domain.outward(network.dtype)
    varied, kept = list(columns), other_columns(len(domain), columns)
    about = (
        f"Can {_quoted([domain.names[i] for i in varied])} move the output by {_number(threshold)} or more?"
    )

    gap = difference_network(network, varied, outer.lower[varied], outer.upper[varied])
    names, lower, upper = [domain.names[i] for i in kept], outer.lower[kept], outer.upper[kept]
    if not kept:
        gap, names, lower, upper = _with_idle_input(gap), ["unused"], torch.zeros(1), torch.ones(1)
    files = {"difference.onnx": network_bytes(gap, names)}
    notes = [
        about,
        "Y is NN+ minus NN-, a bound on the change: unsat proves that it cannot, sat proves nothing.",
    ]
    files |= _queries("difference", notes, names, lower, upper, len(rows), f">= {{}} {_number(threshold)}")

    twin = twin_network(network, outer, varied)
    names = [
        *domain.names,
        *(f"{domain.names[i]}: {'step' if twin.stepped else 'other value'}" for i in varied),
    ]
    files["twin.onnx"] = network_bytes(twin.network)
    notes = [
        about,
        "Y is the output at x minus that at the other point. All inputs are taken as real.",
    ]
    for direction, claim in (
        ("rise", f">= {{}} {_number(threshold)}"),
        ("fall", f"<= {{}} {_number(-threshold)}"),
    ):
        files |= _queries(f"twin.{direction}", notes, names, twin.lower, twin.upper, len(rows), claim)
    return files


def _with_idle_input(network: Network) -> Network:
    """Verifiers cannot read a network without inputs."""
    first, *rest = network.layers
    idle = replace(first, weight=first.bias.new_zeros(len(first.bias), 1))
    return replace(network, layers=(idle, *rest))


def _queries(
    stem: str, notes: list[str], names: list[str], lower: Tensor, upper: Tensor, n_outputs: int, claim: str
) -> dict[str, bytes]:
    """A file for each output Y_k, which asserts the box and `claim` with Y_k in place of its braces."""
    lines = [f"; {note}" for note in notes]
    for i, name in enumerate(names):
        lines += [f"; {_quoted(name)}", f"(declare-const X_{i} Real)"]
    lines += [f"(declare-const Y_{k} Real)" for k in range(n_outputs)]
    for i, (low, high) in enumerate(zip(lower.tolist(), upper.tolist(), strict=True)):
        lines += [f"(assert (>= X_{i} {_number(low)}))", f"(assert (<= X_{i} {_number(high)}))"]
    files = {}
    for k in range(n_outputs):
        name = f"{stem}.y{k}.vnnlib" if n_outputs > 1 else f"{stem}.vnnlib"
        files[name] = "\n".join([*lines, f"(assert ({claim.format(f'Y_{k}')}))", ""]).encode()
    return files


def _quoted(names: str | list[str]) -> str:
    """One line of ASCII without parentheses, since some readers count them inside comments too."""
    return json.dumps(names).replace("(", "\\u0028").replace(")", "\\u0029")


def _number(value: float) -> str:
    """All the digits and no exponent, which SMT-LIB lacks."""
    return np.format_float_positional(float(value) + 0.0, trim="0")
