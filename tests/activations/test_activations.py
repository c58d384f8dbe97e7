"""Each activation's bounds against 40-digit arithmetic and dense grids, on both backends."""

import functools

import mpmath
import pytest
import torch

from tests.activations.references import EXACT, NAMES, reference
from tests.lanes.backends import both_backends, elementwise
from torchabstract.activations import (
    CURVES,
    KINK,
    AnyCurve,
    Hexagon,
    Interval,
    Kink,
    Pair,
    activation_of,
    curve,
    kind_of,
)

ALPHAS = (1.0, 1.6732632423543772, 0.3, -0.5)


each_curve = pytest.mark.parametrize("kind", CURVES, ids=NAMES.get)
each_activation = pytest.mark.parametrize("kind", NAMES, ids=NAMES.get)


def uniform(generator, *shape):
    return torch.rand(*shape, generator=generator, dtype=torch.float64)


def parameters(kind, count):
    choices = {"kink": (0.0, 0.1, 1.0, -1.0, 3.0), "elu": ALPHAS}.get(NAMES[kind], (0.0,))
    return torch.tensor(choices, dtype=torch.float64).repeat(count)[:count]


DERIVATIVES = elementwise(lambda kind, parameter, z: AnyCurve(parameter, kind).derivatives(z), 3)


@functools.cache
def exact_derivatives(kind):
    size = torch.cat(
        [uniform(torch.Generator().manual_seed(kind), 30) * 9, torch.logspace(-12, 2.4, 20).double()]
    )
    z = size if CURVES[kind].positive_only else torch.cat([size, -size])
    alpha, function = parameters(kind, len(z)), EXACT[NAMES[kind]]
    with mpmath.workdps(40):
        places = zip(z.tolist(), alpha.tolist(), strict=True)
        found = [list(mpmath.diffs(lambda t, a=a: function(t, a), mpmath.mpf(x), 2)) for x, a in places]
        return (
            z,
            alpha,
            torch.tensor([[float(value) for value in row] for row in found], dtype=torch.float64).T,
        )


@both_backends
@each_curve
def test_derivatives_err_by_under_half_of_what_the_bounds_allow(kind, backend):
    z, alpha, exact = exact_derivatives(kind)
    with backend():
        found = DERIVATIVES(kind, alpha, z)
    allowed = curve.ERROR * (exact.abs() + CURVES[kind].unit * (1 + alpha.abs()))
    assert ((found - exact).abs() <= allowed / 2).all()


@each_curve
def test_the_profile_holds_every_derivative_on_a_dense_grid(kind):
    ends = uniform(torch.Generator().manual_seed(kind), 2, 400).sort(0).values * 12
    ends += 0.01 if CURVES[kind].positive_only else -6
    activation = activation_of(kind, parameters(kind, 400))
    z = ends[0].lerp(ends[1], torch.linspace(0, 1, 300).double()[:, None]).requires_grad_()
    profile, found = activation.profile(Interval(*ends)), activation.derivatives(z)
    for bounds, values in zip(profile, found, strict=False):
        assert ((bounds.low <= values) & (values <= bounds.high)).all()
    (third,) = torch.autograd.grad(found.curvature.sum(), z)
    assert (third.abs() <= profile.twist).all()
    assert (profile.value.width <= 1.05 * (found.value.amax(0) - found.value.amin(0)) + 1e-9).all()


def random_hexagons(kind, count=600):
    """Saturated, tiny and wide ranges, and ranges across the dips, with points (points, count) inside."""
    generator = torch.Generator().manual_seed(kind)
    scales = 10 ** (uniform(generator, 3, count) * torch.tensor([[6.0], [6], [6]]) - 4.5)
    scales[:, ::2] = uniform(generator, 3, count // 2) * 3
    shared, own, other = (uniform(generator, 3, 900, count) * 1.6 - 0.3).clamp(0, 1) * scales[:, None]
    centre = (uniform(generator, count) - 0.7) * 10 ** (uniform(generator, count) * 2 - 0.3)
    shift = (uniform(generator, count) - 0.5) * 10 ** (uniform(generator, count) * 5 - 4)
    z, z_other = centre + shared + own + shift, centre + shared + other
    if kind != KINK and CURVES[kind].positive_only:
        least = torch.minimum(z, z_other).amin(0) - 10 ** (uniform(generator, count) * 5 - 4)
        z, z_other = z - least, z_other - least
    return Hexagon(*(Interval(side.amin(0), side.amax(0)) for side in (z, z_other, z - z_other))), z, z_other


def _bounds(activation, cost, other_cost, weight, other_weight, *ends):
    pair = Hexagon(*map(Interval, ends[::2], ends[1::2]))
    image, passage = activation.image(pair, cost * 0)
    support = activation.support(pair, Pair(cost, other_cost), Pair(weight, other_weight))
    return support, *activation.lines(pair.first), *passage, *image.first, *image.delta


KINK_BOUNDS = elementwise(lambda _, slope, *rest: _bounds(Kink(slope), *rest), 12)
CURVE_BOUNDS = elementwise(lambda kind, parameter, *rest: _bounds(AnyCurve(parameter, kind), *rest), 12)


@both_backends
@each_activation
def test_hull_lines_and_image_hold_at_points_of_the_hexagon(kind, backend):
    pair, z, z_other = random_hexagons(kind)
    parameter, generator = parameters(kind, z.shape[1]), torch.Generator().manual_seed(1)
    h, h_other = reference(kind, z, parameter), reference(kind, z_other, parameter)
    # The forms that the dual meets: nearly opposite in the two copies, and nearly flat along the curve.
    cost = uniform(generator, z.shape[1]) - 0.5
    other_cost = -cost * (1 + (uniform(generator, z.shape[1]) - 0.5) ** 5 * 80)
    flat = activation_of(kind, parameter).chord(Interval(*pair.first.join(pair.second)))
    weights = flat * (1 + (uniform(generator, 2, z.shape[1]) - 0.5) ** 5) * torch.stack([cost, other_cost])
    with backend():
        bounds = KINK_BOUNDS if kind == KINK else CURVE_BOUNDS
        found = bounds(kind, parameter, cost, other_cost, *weights, *(end for side in pair for end in side))
    support, slope, slope_gap, level, level_gap, through, offset, error, low, high, least, most = found
    noise = 1e-14 * (h.abs() + h_other.abs() + (flat.abs() + 3) * (z.abs() + z_other.abs()))
    assert found.isfinite().all()
    assert (cost * h + other_cost * h_other - weights[0] * z - weights[1] * z_other <= support + noise).all()
    assert ((h - slope * z - level).abs() <= slope_gap * z + level_gap + noise).all()
    assert ((h - h_other - through * (z - z_other) - offset).abs() <= error + noise).all()
    assert ((low - noise <= h) & (h <= high + noise)).all()
    assert ((least - noise <= h - h_other) & (h - h_other <= most + noise)).all()


@each_curve
@pytest.mark.parametrize(
    ("low", "high", "delta"), [(1, 1.2, 1e-6), (0.5, 40, 0.5), (-30, 30, 0.1), (-6, 6, 3)]
)
def test_the_support_is_sharp_beside_the_change_that_delta_makes(kind, low, high, delta):
    if NAMES[kind] in ("exp", "square") or CURVES[kind].positive_only:
        low, high = max(low, 0.5), min(high, 4)
    other = torch.linspace(low, high, 20_001, dtype=torch.float64)[:, None]
    z, one = other + delta * torch.linspace(0, 1, 21).double(), torch.ones(1).double()
    change = reference(kind, z, one) - reference(kind, other, one)
    ends = low, high + delta, low, high, 0, delta
    support = CURVE_BOUNDS(kind, *(one * x for x in (1, 1, -1, 0.3, -0.3, *ends)))[0]
    allowed = 0.25 if NAMES[kind] == "hardswish" else 0.08  # its slope jumps
    assert 0 <= support - (change - 0.3 * (z - other)).max() <= allowed * change.abs().max()


@both_backends
@each_curve
def test_the_support_of_a_tiny_form_is_that_of_the_form_scaled_up(kind, backend):
    """Squares of such weights underflow."""
    pair, z, _ = random_hexagons(kind, 48)
    parameter, one, scale = parameters(kind, z.shape[1]), torch.ones_like(z[0]), 2.0**-600
    form = torch.stack([one, -0.9 * one, 0.3 * one, -0.3 * one])
    ends = [end.repeat(2) for side in pair for end in side]
    with backend():
        found = CURVE_BOUNDS(kind, parameter.repeat(2), *torch.cat([form, form * scale], 1), *ends)[0]
    torch.testing.assert_close(found[48:] / scale, found[:48], rtol=1e-9, atol=0)


@both_backends
@pytest.mark.parametrize("shift", [0.0, 1e-17, 1e-9, 0.3])
def test_the_support_of_a_root_is_sharp_down_to_zero(shift, backend):
    """There its slope is infinite. The largest √z − √z' with z − z' ≤ shift is √shift."""
    one = torch.ones(1).double()
    with backend():
        support = CURVE_BOUNDS(kind_of("sqrt"), *(one * x for x in (0, 1, -1, 0, 0, 0, 1, 0, 1, -1, shift)))[
            0
        ]
    assert shift**0.5 <= support <= shift**0.5 + 0.1
