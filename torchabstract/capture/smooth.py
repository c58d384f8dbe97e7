"""How curves, products and normalisations are written on the tape."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import patterns
from .operands import WAY_ROUND, Call, Traced, numbers
from .piecewise import in_pairs
from .steps import ONE, ZERO, Ids, Unsupported
from .tape import Tape

MAX_POWER = 16  # whole powers up to this are products; any other needs a positive base


def multiply(call: Call, a: Ids, b: Ids) -> Ids:
    a, b = np.broadcast_arrays(a, b)
    if not call.out.dtype.is_floating_point:
        raise Unsupported("multiplies integers that depend on the input; convert them with .float() first")
    if np.array_equal(a, b):
        return call.curve(a, "square")
    for pattern in patterns.scaled_square, patterns.gated_curve, patterns.normalisation:
        for first, second in (a, b), (b, a):
            if (found := pattern(call, first.ravel(), second.ravel())) is not None:
                return found.reshape(a.shape)
    return call.tape.product(a, b, call.out.dtype)


def reciprocal(call: Call, ids: Ids) -> Ids:
    radicand = patterns.argument(call, ids, "sqrt")
    return call.curve(ids, "reciprocal") if radicand is None else call.curve(radicand, "rsqrt", spelt=True)


def _power(call: Call, ids: Ids, exponent: float) -> Ids:
    if exponent in (0.5, -0.5):
        return call.curve(ids, "sqrt" if exponent > 0 else "rsqrt")
    if exponent % 1 or abs(exponent) > MAX_POWER:
        return call.curve(call.scaled(call.curve(ids, "log"), exponent), "exp")
    if exponent < 0:
        return reciprocal(call, _power(call, ids, -exponent))
    if exponent <= 1:
        return ids if exponent else np.full(ids.shape, ONE)
    even = call.curve(_power(call, ids, exponent // 2), "square")
    return call.tape.product(even, ids, call.out.dtype) if exponent % 2 else even


def _pow(call: Call, base: Any, exponent: Any) -> Ids:
    constant = np.unique(numbers(exponent if isinstance(base, Traced) else base))
    if len(constant) != 1 or not np.isfinite(constant[0]) or not call.out.dtype.is_floating_point:
        raise Unsupported(f"takes a power with several exponents or of integers, {WAY_ROUND}")
    if isinstance(base, Traced):
        return _power(call, call.ids(base), float(constant[0]))
    return call.curve(call.scaled(call.ids(exponent), np.log(constant[0])), "exp")


def _shifted(call: Call, ids: Ids, shift: float) -> Ids:
    return call.tape.sum((1, ids), (shift, ONE), dtype=call.out.dtype)


def _elu(call: Call, x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Ids:
    """scale·z where z is positive, and else scale·alpha·(exp(input_scale·z) − 1)."""
    if not (0 < alpha < math.inf and 0 < input_scale < math.inf):
        raise Unsupported(f"is an ELU whose alpha is not positive, {WAY_ROUND}")
    slope = alpha * input_scale
    gap = 0.0 if input_scale == 1 else math.ulp(slope)
    bent = call.curve(call.scaled(call.ids(x), input_scale), "elu", alpha=slope, gap=gap)
    return call.scaled(bent, scale / input_scale)


def _celu(call: Call, x: Any, alpha: float = 1) -> Ids:
    if not 0 < alpha < math.inf:
        raise Unsupported(f"is a CELU whose alpha is not positive, {WAY_ROUND}")
    return call.scaled(call.curve(call.scaled(call.ids(x), 1 / alpha), "elu", alpha=1.0), alpha)


def _softplus(call: Call, x: Any, beta: float = 1, threshold: float = 20) -> Ids:
    if not beta:
        raise Unsupported("divides by zero; give it a beta that is not 0")
    bent = call.curve(call.scaled(call.ids(x), beta), "softplus", **patterns.softplus_gap(threshold))
    return call.scaled(bent, 1 / beta)


def _gelu(call: Call, x: Any, approximate: str = "none") -> Ids:
    return call.curve(call.ids(x), {"none": "gelu", "tanh": "gelu_tanh"}[approximate])


def _erf(call: Call, x: Any) -> Ids:
    return call.tape.fragment(
        call.ids(x), f"{call.layer()} uses erf outside a GELU, {WAY_ROUND}", "erf", call.out.dtype
    )


def _glu(call: Call, x: Traced, dim: int = -1) -> Ids:
    values, gates = np.split(x.ids, 2, dim)
    return multiply(call, values, call.curve(gates, "sigmoid"))


def _log_sum_exp(tape: Tape, ids: Ids, layer: str) -> Ids:
    """Over the last axis, exactly. log(eᵃ + eᵇ) = b + softplus(a − b), so that nothing can overflow."""

    def joined(a: Ids, b: Ids) -> Ids:
        return tape.sum((1, b), (1, tape.curve(tape.sum((1, a), (-1, b)), "softplus", None, layer)))

    return in_pairs(joined, ids)


def _logsumexp(call: Call, x: Traced, dim: Sequence[int], *_: Any, **__: Any) -> Ids:
    """The kernel adds the largest value to the logarithm of a sum from 1 to n, which errs by n roundings."""
    ids = call.gathered(x, dim)
    # The two constants cancel, and make the rounding relative to 2 + |result|.
    terms = (1, _log_sum_exp(call.tape, ids, call.layer())), (1, ONE), (-1, ONE)
    return call.tape.sum(*terms, dtype=call.out.dtype, roundings=2 * ids.shape[-1] + 32).reshape(
        call.out.shape
    )


def _spelt_softmax(tape: Tape, ids: Ids, kind: str, layer: str) -> Ids:
    """Over the last axis, exactly."""
    if kind == "softmax" and ids.shape[-1] == 2:
        return tape.curve(tape.sum((1, ids), (-1, ids[..., ::-1])), "sigmoid", None, layer)
    negative = np.full(ids.size, -math.inf), np.zeros(ids.size)
    logs = tape.sum((1, ids), (-1, _log_sum_exp(tape, ids, layer)[..., None]), within=negative)
    return tape.curve(logs, "exp", None, layer) if kind == "softmax" else logs


def _softmax(kind: str) -> Callable[..., Ids]:
    def rule(call: Call, x: Traced, dim: int, half_to_float: bool) -> Ids:
        ids, layer = call.gathered(x, dim), call.layer()
        groups = ids.reshape(-1, ids.shape[-1])
        pairs = zip(groups, _spelt_softmax(call.tape, groups, kind, layer), strict=True)
        result = [
            call.tape.softmax(group, kind, call.out.dtype, layer, spelling) for group, spelling in pairs
        ]
        return np.moveaxis(np.reshape(result, ids.shape), -1, dim).reshape(call.out.shape)

    return rule


def _normalised(call: Call, groups: Ids, eps: float, centre: bool) -> Ids:
    """Each row of groups over its root mean square, after its mean is taken off if `centre` is set."""
    if not 0 < eps < math.inf:
        raise Unsupported("may divide by zero, since its eps is not positive; give it a positive eps")
    v, means = patterns.centred(call.tape, groups) if centre else (groups, np.full(len(groups), ZERO))
    weight = 1 / groups.shape[1]
    return np.stack(
        [call.tape.norm(*pair, weight, eps, call.out.dtype) for pair in zip(v, means, strict=True)]
    )


def _rescaled(call: Call, ids: Ids, weight: Any, bias: Any, shape: Sequence[int]) -> Ids:
    if weight is None and bias is None:
        return ids
    scale = 1 if weight is None else numbers(weight).reshape(shape)
    shift = 0 if bias is None else numbers(bias).reshape(shape)
    return call.tape.sum((scale, ids), (shift, ONE), dtype=call.out.dtype, roundings=2)


def _layer_norm(call: Call, x: Any, shape: list[int], weight: Any, bias: Any, eps: float) -> Ids:
    ids = _normalised(call, call.ids(x).reshape(-1, math.prod(shape)), eps, centre=True)
    return _rescaled(call, ids.reshape(call.out.shape), weight, bias, shape)


def _group_norm(call: Call, x: Any, weight: Any, bias: Any, batch: int, *rest: Any) -> Ids:
    *_, groups, eps = rest
    ids = _normalised(call, call.ids(x).reshape(batch * groups, -1), eps, centre=True)
    return _rescaled(call, ids.reshape(call.out.shape), weight, bias, (-1,) + (1,) * (call.out.ndim - 2))


def _sum_of_squares(call: Call, ids: Ids, weight: float) -> Ids:
    squares, weights = call.curve(ids, "square"), np.full(ids.shape[-1], weight)
    return call.tape.affine(squares, weights, call.out.dtype, roundings=4).reshape(call.out.shape)


def _spread(root: bool, with_mean: bool) -> Callable[..., Ids | tuple[Ids, ...]]:
    """var, std, var_mean and std_mean."""

    def rule(call: Call, x: Traced, dim: Any = None, *, correction: Any = None, **_: Any) -> Any:
        ids = call.gathered(x, dim)
        count, dtype = ids.shape[-1], call.out.dtype
        freedom = count - (1 if correction is None else correction)
        if freedom <= 0:
            raise Unsupported("takes the variance of too few values; each row must be treated by itself")
        # Welford's updates round the running mean at each value, and then the value's distance from it.
        mean = call.tape.affine(ids, np.full(count, 1 / count), dtype, roundings=2 * count)
        v = call.tape.sum((1, ids), (-1, mean[..., None]), dtype=dtype, roundings=2 * count)
        variance = _sum_of_squares(call, v, 1 / freedom)
        spread = call.curve(variance, "sqrt") if root else variance
        return (spread, mean.reshape(call.out.shape)) if with_mean else spread

    return rule


def _vector_norm(call: Call, x: Traced, order: float = 2, dim: Any = None, *_: Any, **__: Any) -> Ids:
    if order != 2:
        raise Unsupported(f"takes a norm of order {order}, {WAY_ROUND}")
    return call.curve(_sum_of_squares(call, call.gathered(x, dim), 1.0), "sqrt")


def _curve(kind: str) -> Callable[..., Ids]:
    return lambda call, x: call.curve(call.ids(x), kind)


def _logarithm(base: float) -> Callable[..., Ids]:
    return lambda call, x: call.scaled(call.curve(call.ids(x), "log"), 1 / math.log(base))


def _log_sigmoid(call: Call, x: Any) -> Ids:
    return call.scaled(call.curve(call.scaled(call.ids(x), -1), "softplus"), -1)


RULES: dict[str, Callable[..., Ids | tuple[Ids, ...]]] = {
    **{k: _curve(k) for k in ("sigmoid", "tanh", "silu", "mish", "hardswish", "exp", "log", "sqrt", "rsqrt")},
    "gelu": _gelu,
    "erf": _erf,
    "elu": _elu,
    "celu": _celu,
    "softplus": _softplus,
    "log_sigmoid_forward": _log_sigmoid,
    "log1p": lambda call, x: call.curve(_shifted(call, call.ids(x), 1), "log"),
    "expm1": lambda call, x: _shifted(call, call.curve(call.ids(x), "exp"), -1),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "reciprocal": lambda call, x: reciprocal(call, call.ids(x)),
    "pow": _pow,
    "glu": _glu,
    "_softmax": _softmax("softmax"),
    "_log_softmax": _softmax("log_softmax"),
    "logsumexp": _logsumexp,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "var": _spread(root=False, with_mean=False),
    "std": _spread(root=True, with_mean=False),
    "var_mean": _spread(root=False, with_mean=True),
    "std_mean": _spread(root=True, with_mean=True),
    "linalg_vector_norm": _vector_norm,
}
