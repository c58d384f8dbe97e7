import pandas as pd
import pytest
import torch

import torchabstract as ta

PEOPLE = {"age": [30.0, 45.0, 18.0], "town": ["Ulm", "Bad Ems 2", "Ulm"], "owns": [True, False, True]}
CODES = [[30, 1, 1], [45, 0, 0], [18, 1, 1]]


@pytest.fixture(params=["pandas", "polars", "csv"])
def table(request, tmp_path):
    def make(columns):
        if request.param == "polars":
            return pytest.importorskip("polars").DataFrame(columns)
        pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv" if request.param == "csv" else pd.DataFrame(columns)

    return make


def test_text_becomes_one_input(table):
    domain = ta.Domain.from_data(table(PEOPLE))
    assert domain.categories == {"town": ("Bad Ems 2", "Ulm")} and domain.typical[1] == 1
    assert domain.integer.tolist() == [False, True, True]
    assert domain.encode(table(dict(reversed(PEOPLE.items())) | {"y": [0, 1, 2]})).tolist() == CODES
    assert domain.encode(torch.tensor(CODES)).tolist() == CODES
    assert domain.labelled(CODES[1]) == {"age": 45, "town": "Bad Ems 2", "owns": 0}
    assert ta.Domain.from_dict(domain.to_dict()) == domain
    assert domain.subset([1]).replace(names=["city"]).uncoded == {"city"}


@pytest.mark.parametrize(("label", "message"), [("Ulmm", "unknown label 'Ulmm'.*'Ulm'"), (None, "no label")])
def test_a_bad_label_names_its_row(table, label, message):
    domain = ta.Domain.from_data(table(PEOPLE))
    with pytest.raises(ta.DomainError, match=f"(row 3|line 4).*{message}"):
        domain.encode(table(PEOPLE | {"town": ["Ulm", "Ulm", label]}))


def test_a_torch_model_needs_the_order_of_the_labels(table):
    model = torch.nn.Linear(3, 1)
    with pytest.raises(ta.DomainError, match="which number each of its labels"):
        ta.impact(model, ta.Domain.from_data(table(PEOPLE)))
    domain = ta.Domain.from_data(table(PEOPLE), categories={"town": ["Ulm", "Jena", "Bad Ems 2"]})
    assert domain.encode(table(PEOPLE))[:, 1].tolist() == [0, 2, 0]
    assert ta.impact(model, domain)["town"].upper == pytest.approx(
        2 * abs(model.weight[0, 1].item()), rel=0.01
    )


def test_a_table_of_labels_only(table):
    domain = ta.Domain.from_data(table({"cap": ["flat", "bell"], "smell": ["none at all", "foul"]}))
    assert domain.categories == {"cap": ("bell", "flat"), "smell": ("foul", "none at all")}


def test_labels_match_whatever_their_spaces_and_accents(table):
    domain = ta.Domain([0, 0], [1, 1], ["x", "town"], categories={"town": [" Bad Ems", " K\u00f6ln"]})
    rows = table({"x": [0, 1], "town": ["Ko\u0308ln", "Bad\u00a0Ems"]})
    assert domain.encode(rows)[:, 1].tolist() == [1, 0]


def test_numbers_as_labels(table):
    rows = table({"zip": [30, 10, 30], "x": [0.5, 1, 2]})
    domain = ta.Domain.from_data(rows, categories={"zip": [30, 10]})
    assert domain.encode(rows)[:, 0].tolist() == [0, 1, 0]
    assert ta.Domain.from_data(rows, categories=["zip"]).encode(rows)[:, 0].tolist() == [1, 0, 1]
    with pytest.raises(ta.DomainError, match="one of 2 labels, but is 30.0 in row 1"):
        domain.encode([[30, 1]])


def test_a_categorical_column_gives_the_order():
    sizes = pd.Categorical(["S", "L"], categories=["S", "M", "L"])
    domain = ta.Domain.from_data(pd.DataFrame({"size": sizes, "floor": pd.Categorical([10, 20])}))
    assert domain.categories == {"size": ("S", "M", "L"), "floor": (10, 20)}
    assert domain.uncoded == {"floor"}  # the model may take 10 and 20, or 0 and 1
    pl = pytest.importorskip("polars")
    kinds = {"size": pl.Enum(["S", "M", "L"]), "fit": pl.Categorical}
    domain = ta.Domain.from_data(pl.DataFrame({"size": ["S", "L"], "fit": ["wide", "slim"]}, kinds))
    assert domain.categories == {"size": ("S", "M", "L"), "fit": ("slim", "wide")} and domain.uncoded == {
        "fit"
    }


@pytest.mark.parametrize("cells", [["45%", "50%"], ["2024-01-02"] * 2, ["?"] * 70 + ["1.5"], ["1", "3+"]])
def test_a_file_of_odd_numbers_is_not_taken_for_labels(tmp_path, cells):
    (tmp_path / "rows.csv").write_text("a,b\n" + "".join(f"0.5,{cell}\n" for cell in cells))
    with pytest.raises(ta.DomainError, match="'b'.*--category"):
        ta.Domain.from_data(tmp_path / "rows.csv")


def test_dummy_columns_are_one_group():
    frame = pd.DataFrame({"sex": ["F", "M", "M"], "job_kind": ["a_1", "a_2", "a_3"], "sex_known": [1, 1, 0]})
    dummies = pd.get_dummies(frame)
    domain = ta.Domain.from_data(dummies)
    assert domain.one_hot == {"sex": ta.OneHot((1, 2)), "job_kind_a": ta.OneHot((3, 4, 5))}
    assert domain.labelled(domain.encode(dummies)[1]) == {"sex_known": 1, "sex": "M", "job_kind_a": "2"}
    assert domain.select(["sex_[FM]", "job*"]) == [("sex", (1, 2)), ("job_kind_a", (3, 4, 5))]
    assert domain.select([("sex_*",)]) == [("sex_known+sex", (0, 1, 2))]
    packed = dummies.drop(columns=["sex_F", "sex_M"]).assign(sex=frame["sex"])
    assert torch.equal(domain.encode(packed), domain.encode(dummies))
    assert not ta.Domain.from_data(dummies, one_hot={}).one_hot


def test_changing_a_dummy_moves_its_whole_group():
    model = torch.nn.Linear(2, 1)
    model.weight.data = torch.tensor([[-0.25, 0.5]])
    domain = ta.Domain.from_data(pd.get_dummies(pd.DataFrame({"sex": ["F", "M"]})))
    assert ta.impact(model, domain, inputs=["sex_M"])[0].lower == pytest.approx(0.75)


def test_a_long_file_comes_in_chunks(tmp_path):
    domain = ta.Domain([0, 0], [1, 1], ["x", "side"], categories={"side": ["left", "right"]})
    (tmp_path / "rows.csv").write_text(
        "side;x\n" + "right;1.234\n" * 110_000 + "left;0,5\n" * 110_000 + "up;1\n"
    )
    chunks = domain.encode_chunks(tmp_path / "rows.csv")
    assert next(chunks)[0].tolist() == [1234, 1]
    with pytest.raises(ta.DomainError, match="line 220002, column 'side' has the unknown label 'up'"):
        list(chunks)
