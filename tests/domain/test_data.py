import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torchabstract as ta

ROWS = [[30, -1.5, 0], [45, 1234.25, 1], [18, 0.5, 1]]
NAMES = ["age", "dose", "on"]
EXPECTED = ta.Domain([18, -1.5, 0], [45, 1234.25, 1], NAMES, [False, False, True])
UNNAMED = EXPECTED.replace(names=None)
BODY = "30,-1.5,0\n45,1234.25,1\n18,0.5,1\n"
PLAIN = "age,dose,on\n" + BODY
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return ta.Domain.from_data(tmp_path / "data.csv", **options)

    return read


def test_tensors_arrays_and_frames():
    for table in (ROWS, np.array(ROWS), torch.tensor(ROWS, requires_grad=True), pd.DataFrame(ROWS)):
        assert ta.Domain.from_data(table) == UNNAMED
    frame = pd.DataFrame(ROWS, columns=NAMES).astype({"on": bool}).assign(label=list("abc"))
    assert ta.Domain.from_data(frame, target="label") == EXPECTED
    assert ta.Domain.from_data(frame, columns=["on", "age"]) == EXPECTED.subset([2, 0])
    with pytest.raises(ta.DomainError, match="'label' in row 3 of the data is 'c', not a number"):
        ta.Domain.from_data(frame.assign(label=[1, 2.5, "c"]))
    with pytest.raises(ta.DomainError, match="position and another's name"):
        ta.Domain.from_data(pd.DataFrame(ROWS, columns=[1, 2, 3]), target=1)
    assert len(ta.Domain.from_data(torch.zeros(5, 1, 4, 4))) == 16


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[1, 2], [3, np.nan]], "'x1' is nan in row 2"),
        (pd.DataFrame({"a": pd.array([1, None], dtype="Int64")}), "'a'"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), "'day'"),
        (np.zeros((0, 3)), "no rows"),
        ([1, 2, 3], "one row for each sample"),
        ([[1, 2], [3]], "real numbers"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(ta.DomainError, match=message):
        ta.Domain.from_data(table)


def test_declarations_are_held_against_the_data():
    assert ta.Domain.from_data(ROWS, names=NAMES, integer=["age"]).integer.tolist() == [True, False, True]
    assert not ta.Domain.from_data(ROWS, integer=[False] * 3).integer.any()
    with pytest.raises(ta.DomainError, match="'x1' is declared an integer, but is -1.5"):
        ta.Domain.from_data(ROWS, integer=True)
    baseline = [[0, 1], [1, 0], [0, 0]]
    with pytest.raises(ta.DomainError, match="0 ones in row 3.*at most one"):
        ta.Domain.from_data(baseline, one_hot={"g": [0, 1]})
    assert ta.Domain.from_data(baseline, one_hot={"g": ta.OneHot((0, 1), True)}).contains(baseline).all()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        GERMAN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " | "),
        PLAIN.replace(",", "   "),
        PLAIN.replace(",", ", "),
        "sep=;\n" + GERMAN,
        "# " + PLAIN,
        "2024\n" + PLAIN,
        "Patients, spring 2024\n\n" + PLAIN,
        "Patients;;\nYear;2024;\n;;\n" + GERMAN + ";;\nSource: ward 3;;\n",
        PLAIN.replace("\n", "\n\n,,\n"),
        PLAIN.replace("\n", ",,\n"),
        "".join(f",{line}\n" for line in PLAIN.splitlines()),
        PLAIN + PLAIN,
        PLAIN.replace("1234.25", '"1,234.25"').replace("-", "\u2212"),
        GERMAN.replace("1234", "1.234"),
        GERMAN.replace("1234", "1\u202f234").replace(",25", ",25 €"),
        'age,dose,on\n30,"-1,5",FALSE\n45,"1234,25",TRUE\n18,"5E-1",True',
    ],
)
def test_csv_as_people_save_it(read, content):
    assert read(content) == EXPECTED


def test_csv_without_a_header(read):
    assert read(BODY) == read("# a comment\n" + BODY) == read(BODY.replace(",", " ")) == UNNAMED
    assert read(BODY, target=-1) == UNNAMED.subset([0, 1])


def test_one_column_with_decimal_commas(read):
    assert read("dose\n1,5\n2,25\n") == ta.Domain([1.5], [2.25], ["dose"])


def test_columns_that_are_left_out_may_hold_anything(read):
    content = 'who,age,note,dose,on\n"Ng, A",30,,-1.5,0\nB,45,"two\nlines",1234.25,1\n,18,n/a,0.5,1\n'
    assert read(content, target=["who", "note"]) == read(content, columns=NAMES) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "options", "upper"),
    [
        ("a;b\n1.234;2\n", "could be 1.234 or 1234", {"decimal": ","}, [1234, 2]),
        ('a,b\n"1,234",2\n', "could be 1234 or 1.234", {"decimal": "."}, [1234, 2]),
        ("0,1,2\n0.5,0.5,0.5\n", "line 1 could be a header or data", {"header": 1}, [0.5] * 3),
        ("0,1,2\n-1,-1,-1\n", "line 1 could be a header or data", {"header": 0}, [0, 1, 2]),
        ("2019,2020\n1,2\n3,4\n", "line 1 could be a header or data", {"header": 1}, [3, 4]),
        ("a,2019\n1,2\n", "line 1 could be a header or data", {"header": 1}, [1, 2]),
        ("Sales, May\na,b\n1,2\n", "line 2.*--header", {"header": 2}, [1, 2]),
        (",a,b\n0,5,6\n1,7,8\n", "row index", {"target": 0}, [7, 8]),
        ("ID,a\n7,5\n9,6\n", "row index", {"columns": ["ID", "a"]}, [9, 6]),
        ("größe\n3\n".encode("cp1252"), "UTF-8", {"encoding": "cp1252"}, [3]),
    ],
)
def test_doubt_is_an_error_that_an_option_settles(read, content, message, options, upper):
    with pytest.raises(ta.Error, match=message):
        read(content)
    assert read(content, **options).upper.tolist() == upper


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (PLAIN + "50,,1\n", {}, "line 5, column 'dose' is empty"),
        (PLAIN + "50,NA,1\n", {}, "line 5, column 'dose': 'NA'"),
        (PLAIN + "50,45%,1\n", {}, "'45%'"),
        (PLAIN + "50,1_0,1\n", {}, "'1_0'"),
        (PLAIN + "50,1e999,1\n", {}, "'dose' is inf"),
        (PLAIN + "50,1,5,1\n", {}, "line 5 has 4 cells"),
        (PLAIN + "50,1\n", {"columns": [0, 1]}, "line 5 has 2 cells"),
        (PLAIN + '50,1,"1\n60,1,1\n', {"columns": [0, 1]}, "not valid CSV"),
        (PLAIN + "Total,1233.25,2\n", {"target": 0}, "line 5 is a total"),
        (PLAIN + "Ward 2\n" + BODY, {}, "line 5 holds only 'Ward 2'"),
        (GERMAN + "50;2.5;1\n", {}, "decimal mark"),
        ("age,dose,on\n99,NA,NA\n" + BODY, {}, "line 2, column 'dose'"),
        ("99,,1\n" + BODY, {}, "line 1"),
        ("99,NA,1\n" + BODY, {}, "line 1"),
        ("dose,on\n" + BODY, {}, "line 1"),
        ("age,dose,on\nyears,mg,flag\n" + BODY, {}, "line 2.*'years'"),
        ("age,dose,on\n", {}, "no rows"),
        ("", {}, "no rows"),
        (PLAIN, {"target": "y"}, "no column 'y'"),
        (PLAIN, {"columns": ["age", 0]}, "chosen twice"),
        (PLAIN, {"columns": ["age"], "target": "age"}, "both an input and a target"),
        ("a,a\n1,2\n", {}, "more than one input is named 'a'"),
    ],
)
def test_csv_refusals_name_the_place(read, content, options, message):
    with pytest.raises(ta.DomainError, match=message):
        read(content, **options)


@pytest.mark.parametrize("name", ["target", "Label", "class"])
def test_an_outcome_column_is_no_input_by_default(read, name):
    content = f"id,a,{name}\n1,0.5,3\n2,0.7,4\n"
    with pytest.raises(ta.DomainError, match=f"'{name}' looks like the outcome"):
        read(content, target="id")
    assert read(content, target=["id", name]).names == ("a",)
    assert read(content, columns=["a", name]).names == ("a", name)


def test_the_decimal_mark_may_show_only_far_down_a_long_file(read):
    content = "a;b\n" + "1.234;2\n" * 110_000
    assert read(content + "0.5;2\n").upper.tolist() == [1.234, 2]
    assert read(content + "0,5;2\n").upper.tolist() == [1234, 2]


@settings(max_examples=100)
@given(
    st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(st.floats(-1e20, 1e20), min_size=n, max_size=n), min_size=1, max_size=5)
    ),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (",", ",")]),
)
def test_what_pandas_writes_is_read_back_exactly(tmp_path_factory, rows, dialect):
    frame = pd.DataFrame(rows).add_prefix("c")
    path = tmp_path_factory.getbasetemp() / "frame.csv"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    domain = ta.Domain.from_data(path, decimal=dialect[1])
    assert (domain.lower.tolist(), domain.upper.tolist()) == (frame.min().tolist(), frame.max().tolist())
