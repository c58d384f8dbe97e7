import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import torchabstract as ta

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TOWNS = ["north", "south", "coast"]


def applicants(count, seed):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.uniform(18, 90, count), "sex": rng.choice(["m", "f"], count)}
    return pd.DataFrame(columns | {"town": rng.choice(TOWNS, count), "income": rng.normal(40, 12, count)})


def fitted(classes):
    train = applicants(300, 0)
    score = train.income + train.age / 10 + 4 * (train.sex == "m") + 6 * (train.town == "coast")
    columns = make_column_transformer(
        (StandardScaler(), ["age", "income"]), (OneHotEncoder(), ["sex", "town"])
    )
    pipeline = make_pipeline(columns, MLPClassifier(random_state=0))
    return pipeline.fit(train, pd.qcut(score, len(classes), classes).astype(str)), ta.Domain.from_data(train)


@pytest.fixture(scope="module")
def binary():
    return fitted(["refuse", "grant"])


def swapped(pipeline, rows, name, labels):
    decisions = np.stack([pipeline.predict(rows.assign(**{name: label})) for label in labels])
    return (decisions != decisions[0]).any(0)


@pytest.mark.parametrize("classes", [None, ["low", "middle", "high"]])
def test_flips_equal_a_plain_swap(binary, classes):
    (pipeline, domain), rows = fitted(classes) if classes else binary, applicants(10_000, 1)
    audit = ta.audit(pipeline, domain, rows, inputs=["sex", "town"], timeout=None)
    expected = np.stack([swapped(pipeline, rows, "sex", "mf"), swapped(pipeline, rows, "town", TOWNS)], 1)
    assert np.array_equal(audit.flips, expected) and np.array_equal(audit.stable, ~expected)
    assert expected.any(0).all() and audit.outside.any()
    pair = pd.DataFrame(map(domain.labelled, audit.witness(audit.worst("town")[0], "town")))
    assert len(set(pipeline.predict(pair))) == 2


def test_a_threshold_is_on_the_second_class(binary):
    (pipeline, domain), rows = binary, applicants(500, 1)
    audit = ta.audit(pipeline, domain, rows, inputs=["sex"], decision=0.8)
    m, f = (pipeline.predict_proba(rows.assign(sex=sex))[:, 1] for sex in "mf")
    assert np.array_equal(audit.flips[:, 0], (m > 0.8) != (f > 0.8)) and "P(refuse) exceeds 0.8" in str(audit)
    assert np.allclose(audit.lower[:, 0], abs(m - f)) and np.allclose(audit.upper[:, 0], abs(m - f))


def test_rows_are_matched_by_name_and_label(binary, tmp_path):
    (pipeline, domain), rows = binary, applicants(50, 1)
    expected = ta.audit(pipeline, domain, rows, inputs=["sex"]).upper
    rows.iloc[:, ::-1].assign(note="x").to_csv(tmp_path / "rows.csv", index=False)
    for form in (tmp_path / "rows.csv", domain.encode(rows).numpy()):
        assert torch.equal(ta.audit(pipeline, domain, form, inputs=["sex"]).upper, expected)
    rows.loc[7, "town"] = "hills"
    with pytest.raises(ta.DomainError, match="row 8.*'hills'|'hills'.*row 8"):
        ta.audit(pipeline, domain, rows, inputs=["sex"])
