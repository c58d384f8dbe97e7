import pickle
from fractions import Fraction

import pytest
import torch

import torchabstract as ta
from torchabstract.domain import Ellipsoid

NAMES = ["a", "b", "c"]
BOX = ta.Domain([-1, 0, 100], [1, 2, 104], NAMES)
THIN = Ellipsoid([2, 0], [102, 0.1], [[2.5, 0], [0.9, 0.002]])
ORDERED = ta.Constraint({"a": 1, "b": -1}, upper=0)
SWITCHES = ta.Domain.binary(30).replace(one_hot={"g": [0, 1, 2]})

REGIONS = {
    "constraint": BOX.replace(constraints=[ORDERED]),
    "corner": BOX.replace(constraints=[ta.Constraint({0: 1, 1: 1, 2: 1}, lower=106.99)]),
    "equality": BOX.replace(constraints=[ta.Constraint({"a": 0.3, "b": 0.7, "c": 0.1}, 11, 11)]),
    "ellipsoid": BOX.replace(ellipsoid=THIN),
    "cap": BOX.replace(ellipsoid=THIN, constraints=[ta.Constraint({"a": 1, "b": -1}, lower=0.8)]),
    "slice": BOX.replace(lower=[0.5, 0, 100], upper=[0.5, 2, 104], ellipsoid=THIN),
    "integer": BOX.replace(integer=["c"], constraints=[ta.Constraint({"b": 1, "c": -1}, lower=-100.5)]),
    "count": SWITCHES.replace(constraints=[ta.Constraint(dict.fromkeys(range(30), 1), 3, 3)]),
    "union": ta.Domain.union(
        [BOX.replace(upper=[-0.5, 1, 101]), BOX.replace(lower=[0, 0, 100], constraints=[ORDERED])]
    ),
}
every_region = pytest.mark.parametrize("domain", REGIONS.values(), ids=REGIONS)


def points(domain, count=300):
    return domain.sample(count, torch.Generator().manual_seed(0))


def test_contains():
    x = [[0.5, 0.5, 100], [0.6, 0.5, 100], [-1, 0.5, 100.5], [-1, 1.5, 100.5], [0.1, 1, 102], [0.11, 1, 102]]
    assert REGIONS["constraint"].contains(x).tolist() == [True, False, True, True, True, True]
    assert REGIONS["union"].contains(x).tolist() == [True, False, True, False, True, True]
    assert REGIONS["ellipsoid"].contains(x).tolist() == [False] * 4 + [True, False]


@every_region
def test_samples_lie_inside_and_differ(domain):
    x = points(domain)
    assert domain.contains(x).all() and len(x.unique(dim=0)) > 100
    assert torch.equal(x, points(domain)) and points(domain, 0).shape == (0, len(domain))


@every_region
def test_round_trips(domain, tmp_path):
    domain.save(tmp_path / "domain.json")
    assert ta.Domain.load(tmp_path / "domain.json") == domain == pickle.loads(pickle.dumps(domain))
    assert domain.to_dict()["version"] == 2 and domain != domain.box and domain.box.is_box
    backwards = list(reversed(range(len(domain))))
    assert domain.subset(backwards).subset(backwards) == domain
    renamed = domain.replace(names=domain.names[::-1])
    assert renamed.replace(names=domain.names) == domain and renamed.contains(points(domain)).all()


@every_region
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_outward_holds_every_cast_point(domain, dtype):
    x, outer = points(domain), domain.outward(dtype)
    assert outer.contains(x).all() and outer.contains(x.to(dtype)).all() and not outer.is_box
    assert domain.uncovered(domain, dtype) is None


@every_region
def test_subsets_and_spans_hold_the_points(domain):
    x = points(domain)
    for kept in ([0], [2, 1], [0, 1], []):
        assert domain.subset(kept).contains(x[:, kept]).all()
    rows = torch.randn(5, len(domain), generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    low, high = domain.span(rows)
    assert ((low <= x @ rows.T) & (x @ rows.T <= high)).all()


@every_region
def test_projection(domain):
    x = points(domain.box)
    moved, inside = domain.project(x), domain.contains(x)
    assert domain.contains(moved).all() and torch.equal(moved[inside], x[inside])


def test_a_span_uses_the_constraints():
    low, high = REGIONS["constraint"].span(torch.tensor([[2.0, -1, 0]]).double())
    assert (float(low), float(high)) == pytest.approx((-4, 1))


def test_a_mapped_ellipsoid_holds_the_edge_in_exact_arithmetic():
    weight, bias = THIN.regression([0], [1, 2])
    assert weight[0].tolist() == pytest.approx([0, 0.36])
    matrix, offset = torch.tensor([[1, 0], [-weight[0, 1], 1]]).double(), torch.tensor([0, -bias]).double()
    image = THIN.mapped(matrix, offset, [0, 1])
    assert image.bounds()[1].tolist() == pytest.approx([104.5, 0.002], rel=1e-8)

    def exact(rows, vector, shift):
        pairs = zip(rows.tolist(), shift.tolist(), strict=True)
        return [Fraction(row[0]) * vector[0] + Fraction(row[1]) * vector[1] + Fraction(s) for row, s in pairs]

    (a, b), (c, d) = ([Fraction(value) for value in row] for row in image.axes.tolist())
    for t in (Fraction(k, 7) for k in range(-30, 30)):
        edge = exact(THIN.axes, [(1 - t * t) / (1 + t * t), 2 * t / (1 + t * t)], THIN.centre)
        p, q = (
            y - Fraction(m) for y, m in zip(exact(matrix, edge, offset), image.centre.tolist(), strict=True)
        )
        assert (d * p - b * q) ** 2 + (a * q - c * p) ** 2 <= (Fraction(image.radius) * (a * d - b * c)) ** 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"constraints": [ta.Constraint({"a": 1, "b": 1}, lower=3.001)]}, "empty"),
        ({"constraints": [ORDERED, ta.Constraint({"a": -1, "b": 1}, upper=-0.1)]}, "empty"),
        ({"constraints": [ta.Constraint({"a": 2, "b": 2}, 1, 1)], "integer": ["a", "b"]}, "empty"),
        ({"constraints": [ta.Constraint({"a": 1, "c": -0.36}, lower=-36.6)], "ellipsoid": THIN}, "empty"),
        ({"lower": [0.8, 0, 100], "upper": [1, 2, 101], "ellipsoid": THIN}, "empty"),
        ({"constraints": [ta.Constraint({"d": 1}, upper=0)]}, "constraint 0: no input is named 'd'"),
        ({"constraints": [ta.Constraint({"a": 1})]}, "lower or upper"),
        ({"constraints": [ta.Constraint({"a": 0}, upper=1)]}, "no weight"),
        ({"constraints": [ta.Constraint({"a": float("nan")}, upper=1)]}, "weight of 'a' is nan"),
        ({"constraints": ["a <= b"]}, "give ta.Constraint"),
        ({"ellipsoid": THIN, "integer": ["c"]}, "'c' is an integer"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(ta.DomainError, match=message):
        BOX.replace(**changes)


def test_a_region_of_one_point():
    corner = BOX.replace(constraints=[ta.Constraint({0: 1, 1: 1, 2: 1}, lower=107)])
    assert points(corner, 3).flatten().tolist() == pytest.approx([1, 2, 104] * 3)


def test_the_parts_of_a_union_must_agree():
    assert ta.Domain.union([BOX, BOX]) == BOX
    assert ta.Domain.union([REGIONS["union"], BOX]).parts == (*REGIONS["union"].parts, BOX)
    for other, message in [
        (BOX.subset([1, 0, 2]), "same order"),
        (BOX.replace(integer=["c"]), "'c' is an integer in only some"),
        (BOX.replace(step={"b": 1}), "'b' has different steps"),
    ]:
        with pytest.raises(ta.DomainError, match=message):
            ta.Domain.union([BOX, other])


def test_narrowing_a_union_drops_the_parts_that_it_empties():
    narrowed = REGIONS["union"].replace(lower=[0.5, 0, 100])
    assert narrowed == BOX.replace(lower=[0.5, 0, 100], constraints=[ORDERED])


def test_containment_is_at_the_models_precision():
    typed, cast = ta.Domain([0], [6.981], ["ph"]), ta.Domain([0], torch.tensor([6.981]), ["ph"])
    assert cast.uncovered(typed, torch.float32) is None is typed.uncovered(cast, torch.float32)
    reason = cast.uncovered(typed, torch.float64)
    assert "'ph'" in reason and "6.98099994" in reason and "6.981]" in reason


def test_containment_of_regions():
    def covers(proved, wanted):
        return proved.uncovered(wanted, torch.float32) is None

    cut, union, oval = REGIONS["constraint"], REGIONS["union"], REGIONS["ellipsoid"]
    stricter = BOX.replace(constraints=[ta.Constraint({"a": 2, "b": -1}, upper=0)])
    smaller = BOX.replace(ellipsoid=Ellipsoid(THIN.columns, THIN.centre, THIN.axes, 0.999))
    grouped = SWITCHES.replace(one_hot={"g": ta.OneHot((0, 1, 2), True)})
    for large, small in [
        (BOX, cut),
        (cut, stricter),
        (cut, union),
        (union, union.parts[1]),
        (oval, smaller),
        (BOX, BOX.replace(integer=["c"])),
        (grouped, SWITCHES),
        (ta.Domain.binary(30), grouped),
    ]:
        assert covers(large, small) and not covers(small, large)
    assert "a - b <= 0" in cut.uncovered(BOX, torch.float32)
    assert not covers(BOX, BOX.replace(names=["b", "a", "c"]))


def test_words():
    assert BOX.region_in_words() == ""
    assert "only points count where a - b <= 0." in REGIONS["constraint"].region_in_words()
    assert "one of 2 parts" in REGIONS["union"].region_in_words()


@pytest.mark.parametrize("method", ["milp", "abstraction"])
def test_a_method_that_knows_only_boxes_says_so(method):
    with pytest.raises(ta.DomainError, match="has an ellipsoid; pass domain.box"):
        ta.impact(torch.nn.Linear(3, 1), REGIONS["ellipsoid"], method=method)
