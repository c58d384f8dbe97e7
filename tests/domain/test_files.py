import gzip

import pytest
import torch

import torchabstract as ta
from tests.corpus import CORPUS, needs_corpus

DECLARED = "(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)\n"
SECOND = "(assert (<= 2 X_1 3))\n"


@pytest.fixture
def load(tmp_path):
    def load(content, name="domain.json"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ta.Domain.load(tmp_path / name)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json(load, encoding):
    text = """{"inputs": [{"name": "größe", "lower": 1, "upper": 2.5, "step": 0.5, "unit": "m"},
      {"name": "a", "lower": 0, "upper": 1, "type": "integer"}, {"lower": 0, "upper": 1}],
      "one_hot": {"g": {"columns": ["a", 2], "at_most_one": true}}}"""
    groups = {"g": ta.OneHot((1, 2), True)}
    expected = ta.Domain([1, 0, 0], [2.5, 1, 1], ["größe", "a", "x2"], None, groups, {0: 0.5})
    assert load(text.encode(encoding)) == expected


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ('"lower": 0', "missing required field `upper`.*'a'"),
        ('"lower": 0, "uper": 1', "did you mean 'upper'"),
        ('"lower": 0, "upper": "1,5"', r"got `str` at `inputs\[0\].upper` \('a'\)"),
        ('"lower": 0, "upper": true', "got `bool`"),
        ('"lower": 0, "upper": 1, "upper": 2', "'upper' twice"),
        ('"lower": 0, "upper": NaN', "finite"),
        ('"lower": 0, "upper": 1' + "0" * 400, "out of range"),
        ('"lower": 0, "upper": 1, "type": "int"', "'int' at.*type.*choose from 'integer', 'real'$"),
        ('"lower": 0, "upper": 1,', "not valid JSON.*line 1.*no comma before a closing bracket"),
        ('"lower": 0, "upper": 1 // metres', "at '// metres.*no comments"),
        ('"lower": 0, "upper": 1, "remarks": ""', r"'remarks' at `inputs\[0\]` \('a'\); choose from 'lower'"),
    ],
)
def test_json_mistakes(load, item, message):
    with pytest.raises(ta.Error, match=f"domain.json.*{message}"):
        load(f'{{"inputs": [{{"name": "a", {item}}}]}}')


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('"version": "2"', "'2'; give a whole number from 1 to 2, without quotes"),
        ('"version": 0', "give a whole number"),
        ('"version": 3', "upgrade torchabstract"),
        ('"union": [{"constraints": [{"weights": {}, "max": 1}]}]', "'max' at .*choose from 'weights'"),
        ('"ellipsoid": {"center": [0]}', "did you mean 'centre'"),
        ('"onehot": {}', "did you mean 'one_hot'"),
    ],
)
def test_mistakes_beside_the_inputs(load, rest, message):
    with pytest.raises(ta.DomainError, match=message):
        load(f'{{"inputs": [{{"lower": 0, "upper": 1}}], {rest}}}')


@pytest.mark.parametrize(("name", "message"), [("a.json", "is empty"), ("a.vnnlib", "declares no input")])
def test_an_empty_file(load, name, message):
    with pytest.raises(ta.Error, match=message):
        load("\n", name)


@pytest.mark.parametrize(("stored", "typed"), [("\u00e2ge", "a\u0302ge"), ("a\u0302ge", "\u00e2ge")])
def test_a_name_is_found_however_its_accents_are_stored(load, stored, typed):
    ends = '"lower": 0, "upper": 9'
    domain = load(f"""{{"inputs": [{{{ends}}}, {{"name": "{stored}", {ends}}}],
      "constraints": [{{"weights": {{"{typed}": 1, "x0": 2}}, "upper": 5}}]}}""")
    assert dict(domain.constraints[0].weights) == {stored: 1, "x0": 2}
    assert domain.select([typed]) == [(stored, (1,))]
    assert ta.Domain([0, 0], [1, 1], [stored, typed]).select([typed]) == [(typed, (1,))]


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\xfe\x00", b"[" * 100_000, b'{"inputs": [3]}'])
def test_files_that_are_no_domain(load, content):
    with pytest.raises(ta.Error, match="domain.json"):
        load(content)


def test_unreadable_and_oversized_files(load, tmp_path):
    for path in (tmp_path, tmp_path / "absent.json"):
        with pytest.raises(ta.FileError, match="cannot read"):
            ta.Domain.load(path)
    with pytest.raises(ta.FileError, match="limit of 32 MiB"):
        load(gzip.compress(b" " * 33 * 2**20, 1), "bomb.vnnlib.gz")


@pytest.mark.parametrize(
    "asserts",
    [
        "(assert (>= X_0 -0.5)) (assert (<= X_0 1e0)) ; (assert (<= X_0 0))\n",
        "(assert (and (<= (- (/ 1 2)) X_0) (>= 1 X_0) (<= X_0 7)))",
        "(assert (>= 1 X_0 -.5)) (assert (or (<= Y_0 3) (not (>= (* 2 Y_0) 1)))) (check-sat)",
        "(assert (or (and (<= -0.5 X_0 1) (<= Y_0 0)) (and (<= -0.5 X_0 1) (>= Y_0 X_1))))",
        "(assert (or (<= 0 X_0 0.5) (<= -0.5 X_0 1)))",
        "(assert (<= (* -2.0 X_0) 1.0)) (assert (<= (- (/ X_0 10) 0.1) 0))",
        '(set-info :source "a; b) ""c"" (") (set-info :note |d;\n)|) (assert (<= -0.5 X_0 1))',
        "(assert (<= -0.5 X_0 1)) (assert (or (<= X_0 -7) (and (>= X_0 -1) (<= Y_0 0))))",
        "(assert (< -0.5 X_0 1)) (assert (or (<= X_0 0) (<= Y_0 0)))",
    ],
)
def test_vnnlib_boxes(load, asserts):
    expected = ta.Domain([-0.5, 2], [1, 3], ["X_0", "X_1"])
    assert load(DECLARED + SECOND + asserts, "p.vnnlib") == expected
    assert load(gzip.compress((DECLARED + SECOND + asserts).encode()), "p.vnnlib.gz") == expected


def test_vnnlib_orders_inputs_by_number_and_reads_integers(load):
    text = "".join(f"(declare-const X_{i} Int) (assert (< {i - 1} X_{i} 20))" for i in reversed(range(12)))
    domain = load(text, "p.vnnlib")
    assert domain.lower.tolist() == list(range(12)) and set(domain.upper.tolist()) == {19}
    assert domain.integer.all()


@pytest.mark.parametrize(
    ("asserts", "message"),
    [
        ("(assert (<= 0 X_0 9)) (assert (<= (* X_0 X_1) 3))", "line 3.*not linear"),
        ("(assert (<= 0 X_0 9)) (assert (<= (/ X_0 0) 3))", "divides by 0"),
        ("(assert (<= 0 X_0 9)) (assert (<= (+ X_0 X_1) 1))", "region is empty"),
        ("(assert (or " + " ".join(f"(= X_0 {i})" for i in range(65)) + "))", "limit of 64"),
        ("(assert (<= 0 X_0 9)) (assert (not (<= X_0 3)))", "cannot read"),
        ("(assert (<= 0 X_0 9)) (assert (not (and (<= X_0 3) (<= 2 1))))", "cannot read"),
        ("(assert (<= 0 X_0))", "X_0 has no finite upper bound"),
        ("(assert (<= 1 X_0 0))", "lower is above upper"),
        ("(assert (<= 0 X_0 1,5))", "'1,5' is neither a number"),
        ("(assert (<= 0 X_2 1))", "'X_2' is neither"),
        ("(assert (X_0 <= 1))", "operator comes first"),
        ("(assert (<= 0 X_0 1)", "never closed"),
        ("(assert (<= 0 X_0 1)))", "outside any parentheses"),
        ("(declare-const X_3 Real) (assert (<= 0 X_0 1))", "X_2 is not declared"),
        ("(vnnlib-version <2.0>)", "VNN-LIB 2"),
        ("(assert " + "(and " * 10_000, "limit of 100"),
    ],
)
def test_vnnlib_refusals(load, asserts, message):
    with pytest.raises(ta.DomainError, match=message):
        load(DECLARED + SECOND + asserts, "p.vnnlib")


@needs_corpus
def test_corpus_properties():
    domain, expected = (
        ta.Domain.load(CORPUS / name) for name in ("files/prop_3.vnnlib", "acasxu_1_1.domain.json")
    )
    assert domain.lower.tolist() == pytest.approx(expected.lower.tolist(), rel=1e-6)
    assert domain.upper.tolist() == pytest.approx(expected.upper.tolist(), rel=1e-6)
    assert len(ta.Domain.load(CORPUS / "files/gcas_0.vnnlib")) == 14
    assert len(ta.Domain.load(CORPUS / "files/prop_6.vnnlib").parts) == 2


@pytest.mark.parametrize(
    ("asserts", "holds"),
    [
        ("(assert (or (<= X_0 1) (>= X_1 2.5)))", lambda a, b: (a <= 1) | (b >= 2.5)),
        ("(assert (<= X_0 X_1))", lambda a, b: a <= b),
        ("(assert (<= (+ (* -1.5 X_1) X_0) -1.0))", lambda a, b: a - 1.5 * b <= -1),
        (
            "(assert (or (<= X_0 2) (>= X_0 (* 2 X_1)))) (assert (or (<= X_1 2.5) (>= (- X_0 X_1 1) 2)))",
            lambda a, b: ((a <= 2) | (a >= 2 * b)) & ((b <= 2.5) | (a - b >= 3)),
        ),
    ],
)
def test_vnnlib_regions(load, asserts, holds):
    domain = load(DECLARED + SECOND + "(assert (<= 0 X_0 9))" + asserts, "p.vnnlib")
    grid = torch.cartesian_prod(torch.arange(73) / 8, 2 + torch.arange(9) / 8)
    assert torch.equal(domain.contains(grid), holds(*grid.T))


def test_vnnlib_scaled_and_strict_limits_on_integers(load):
    text = """(declare-const X_0 Int) (declare-const X_1 Int)
    (assert (<= 0 (* 0.1 X_0) 0.3)) (assert (<= 0 X_1 3)) (assert (< (* 0.5 X_0) X_1))"""
    grid = torch.cartesian_prod(torch.arange(4), torch.arange(4))
    assert torch.equal(load(text, "p.vnnlib").contains(grid), grid[:, 0] < 2 * grid[:, 1])


def test_a_plain_box_is_written_as_the_first_version_was():
    first = {
        "inputs": [
            {"name": "dose", "lower": 0.0, "upper": 2.5, "type": "real", "step": 0.5},
            {"name": "town", "lower": 0, "upper": 1, "type": "integer"},
        ],
        "one_hot": {"home": {"columns": [1], "at_most_one": True}},
    }
    assert ta.Domain.from_dict(first).to_dict() == first
    with pytest.raises(ta.DomainError, match="version 3"):
        ta.Domain.from_dict(first | {"version": 3})


def test_a_union_written_by_hand(load):
    text = """{"version": 2,
      "inputs": [{"name": "a", "lower": 0, "upper": 9}, {"name": "b", "lower": 0, "upper": 9}],
      "constraints": [{"weights": {"a": 1, "b": 1}, "upper": 12, "comment": "holds in both parts"}],
      "union": [{"ranges": {"a": [0, 1]}}, {"constraints": [{"weights": {"a": 1, "b": -1}, "lower": 2}]}]}"""
    inside = load(text).contains([[1, 9], [7, 5], [8, 5], [5, 5]])
    assert inside.tolist() == [True, True, False, False]
