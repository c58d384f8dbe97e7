"""How large a model may be. Each limit is checked before the memory is taken."""

import itertools
import math
from typing import Any

from torch import Tensor

from ..errors import ModelError

FILE_BYTES = 256 * 2**20
GRAPH_BYTES = 32 * 2**20  # of the JSON in a .pt2 file
WEIGHTS = 30_000_000  # stored, and again once convolutions and skip connections are dense layers
COLUMNS = 100_000  # inputs, and outputs
VALUES = 2_000_000  # computed from one input row
OPERATIONS = 20_000


def require_at_most(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise ModelError(f"the model has more than {limit:,} {what}, which is the limit; use a smaller model")


def result_size(name: str, args: tuple[Any, ...], pointwise: bool) -> float:
    """At least the number of elements that an ATen kernel will allocate, if it can outgrow its operands."""
    shapes = [tuple(x.shape) for x in args if isinstance(x, Tensor)]
    if pointwise:
        return math.prod(map(max, itertools.zip_longest(*map(reversed, shapes), fillvalue=1)))
    match name:
        case "mm" | "bmm" | "addmm":
            return math.prod(shapes[-2][:-1]) * math.prod(shapes[-1][-1:])
        case "cat" | "stack":
            return sum(part.numel() for part in args[0])
        case "index" | "index_put" | "index_put_":
            picks = [(axis, x.shape) for axis, x in enumerate(args[1]) if x is not None]
            rest = (size for axis, size in enumerate(shapes[0]) if axis not in dict(picks))
            spans = itertools.zip_longest(*(reversed(shape) for _, shape in picks), fillvalue=1)
            return math.prod(map(max, spans)) * math.prod(rest)
        case "index_select" | "embedding":
            axis = args[1] if name == "index_select" else 0
            return math.prod(shapes[1]) * math.prod(shapes[0]) / max((shapes[0] or (1,))[axis], 1)
        case "repeat":
            return math.prod(shapes[0]) * math.prod(args[1])
        case "convolution" | "_convolution":
            sides = (side + 2 * max(args[4], default=0) for side in shapes[0][2:])
            return shapes[0][0] * shapes[1][0] * math.prod(sides) * math.prod(args[3] if args[6] else ())
        case "_adaptive_avg_pool2d" | "_adaptive_avg_pool3d":
            return math.prod(shapes[0][: -len(args[1])]) * math.prod(args[1])
        case "arange":
            return abs((args[1] - args[0]) / (args[2] or 1) if args[2:] else args[-1] - sum(args[:-1]))
        case "zeros" | "ones" | "full" | "empty" | "new_zeros" | "new_ones" | "new_full" | "new_empty":
            return math.prod(args[len(shapes)])
    if "_pad" in name:
        margins = [abs(a) + abs(b) for a, b in zip(args[1][::2], args[1][1::2], strict=False)]
        return math.prod(map(sum, itertools.zip_longest(reversed(shapes[0]), margins, fillvalue=0)))
    return 0
