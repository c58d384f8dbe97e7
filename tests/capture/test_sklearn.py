"""scikit-learn models and their ONNX files, against the models' own predictions and onnxruntime."""

import itertools
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from skl2onnx import to_onnx
from sklearn.compose import (
    ColumnTransformer,
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import LinearSVC
from torch import nn

import torchabstract as ta
from tests.capture.graphs import assert_loads_as_it_runs, saved
from torchabstract.capture import as_module, lower
from torchabstract.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")

TABLE = np.random.default_rng(0).normal([0, 100, -5], [1, 30, 0.1], (60, 3))
RANGES = ta.Domain(TABLE.min(0), TABLE.max(0))
SETTINGS = {"hidden_layer_sizes": (5, 4), "max_iter": 5, "random_state": 0}


@pytest.mark.parametrize(
    ("scaler", "dtype", "estimator", "target"),
    [
        (None, np.float32, MLPRegressor, TABLE[:, 0]),
        (StandardScaler(), np.float32, MLPRegressor, TABLE[:, :2]),
        (StandardScaler(), np.float64, MLPRegressor, TABLE[:, 0]),
        (MinMaxScaler(clip=True), np.float32, MLPClassifier, TABLE[:, 0] > 0),
        (RobustScaler(), np.float32, MLPClassifier, np.array(["low", "mid", "high"] * 20)),
        (StandardScaler(), np.float32, MLPClassifier, (TABLE[:, 1] > 100).astype(int)),
    ],
)
def test_scikit_learn(scaler, dtype, estimator, target, tmp_path):
    pipeline = make_pipeline(*filter(None, [scaler, estimator(**SETTINGS)])).fit(TABLE, target)
    model = assert_loads_as_it_runs(saved(to_onnx(pipeline, TABLE.astype(dtype)), tmp_path), RANGES)
    expected = pipeline.predict_proba(TABLE) if estimator is MLPClassifier else pipeline.predict(TABLE)
    outputs = model(torch.from_numpy(TABLE)).detach()
    np.testing.assert_allclose(outputs, expected.reshape(len(TABLE), -1), atol=1e-4, rtol=1e-4)


def test_an_imputer_fills_gaps_and_changes_nothing_in_the_domain(tmp_path):
    gaps = np.where(np.eye(60, 3), np.nan, TABLE).astype(np.float32)
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), MLPRegressor(**SETTINGS)).fit(
        gaps, TABLE[:, 0]
    )
    model = assert_loads_as_it_runs(saved(to_onnx(pipeline, gaps), tmp_path), RANGES)
    np.testing.assert_allclose(
        model(torch.from_numpy(gaps)).detach()[:, 0], pipeline.predict(gaps), atol=1e-4
    )


def test_an_imputer_that_replaces_a_number_is_refused(tmp_path):
    pipeline = make_pipeline(SimpleImputer(), MLPRegressor(**SETTINGS)).fit(TABLE, TABLE[:, 0])
    graph = to_onnx(pipeline, TABLE.astype(np.float32))
    (marker,) = (a for node in graph.graph.node for a in node.attribute if a.name == "replaced_value_float")
    marker.f = 0
    with pytest.raises(ta.ModelError, match="makes a jump"):
        ta.load(saved(graph, tmp_path))


def test_a_pipeline_on_a_data_frame_names_its_columns(tmp_path):
    frame = pd.DataFrame(TABLE.astype(np.float32), columns=["a", "b", "c"])
    columns = ColumnTransformer([("scale", StandardScaler(), ["c", "b"])], remainder="passthrough")
    pipeline = make_pipeline(columns, MLPRegressor(**SETTINGS)).fit(frame, TABLE[:, 0])
    model = assert_loads_as_it_runs(saved(to_onnx(pipeline, frame), tmp_path), RANGES)
    assert model.input_names == ("a", "b", "c")


RANDOM = np.random.default_rng(1)
PEOPLE = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 22, 90),
        "net-pay": RANDOM.normal(2000, 500, 90),
        "sex": RANDOM.choice(["Male", "Female"], 90),
        "region": RANDOM.choice(["north", "south", "east", "süd"], 90, p=[0.4, 0.4, 0.1, 0.1]),
        "owner": RANDOM.random(90) > 0.5,
        "rooms": RANDOM.choice([1, 2, 5], 90),
    }
)
SCORE = (
    (PEOPLE["sex"] == "Male") + (PEOPLE["region"] == "east") + PEOPLE["net-pay"] / 500 - PEOPLE["rooms"] / 3
)
TWO, THREE = np.where(SCORE.median() < SCORE, "yes", "no"), pd.qcut(SCORE, 3, labels=False)
NUMBERS, TEXT = ["age", "net-pay"], ["sex", "region"]
# Neither the columns nor the labels are in any model's order.
LABELS = {"sex": ["Male", "Female"], "region": ["süd", "north", "east", "south"], "rooms": [5, 1, 2]}


def people(columns=None, **labels):
    return ta.Domain.from_data(PEOPLE[columns or list(PEOPLE)[::-1]], categories=LABELS | labels)


def fitted(*steps, target=TWO, **branches):
    """Each branch is a transformer with its columns."""
    columns = make_column_transformer((StandardScaler(), NUMBERS), *branches.values())
    return make_pipeline(columns, *steps).fit(PEOPLE, target)


def mlp():
    return MLPClassifier(**SETTINGS)


def default_pipeline():
    return fitted(mlp(), text=(OneHotEncoder(), TEXT))


def assert_predicts(model, domain, expected, tolerance, table=PEOPLE):
    x, expected = domain.encode(table), np.reshape(np.asarray(expected, float), (len(table), -1))
    module = as_module(model, domain)
    assert as_module(module, domain) is module
    for outputs in module(x).detach(), lower(model, domain).network(x):
        np.testing.assert_allclose(outputs, expected, atol=tolerance, rtol=tolerance)


def imputed(encoder, **options):
    return make_pipeline(SimpleImputer(strategy="most_frequent", **options), encoder)


PIPELINES = {
    "one_hot": default_pipeline,
    "mixed_types": lambda: fitted(mlp(), all=(OneHotEncoder(drop="if_binary"), [*TEXT, "owner", "rooms"])),
    "imputed_and_rare": lambda: fitted(
        mlp(), target=THREE, text=(imputed(OneHotEncoder(min_frequency=20)), TEXT)
    ),
    "ordinal_then_scaled": lambda: fitted(
        LogisticRegression(),
        text=(make_pipeline(OrdinalEncoder(), MinMaxScaler()), TEXT),
        rest=("passthrough", ["owner", "rooms"]),
    ),
    "target": lambda: fitted(PCA(3), Ridge(), target=SCORE, text=(TargetEncoder(), TEXT)),
    "target_of_three": lambda: fitted(LogisticRegression(), target=THREE, text=(TargetEncoder(), TEXT)),
    "selector_and_remainder": lambda: make_pipeline(
        make_column_transformer(
            (OneHotEncoder(sparse_output=False), make_column_selector(dtype_exclude="number")),
            ("drop", [0]),
            remainder=RobustScaler(),
        ).set_output(transform="pandas"),
        LinearRegression(),
    ).fit(PEOPLE, SCORE),
    "three_scores": lambda: fitted(LinearSVC(), target=THREE, text=(OneHotEncoder(), TEXT)),
    "logarithms": lambda: fitted(mlp(), pay=(FunctionTransformer(np.log1p), ["net-pay", "rooms"])),
    "products": lambda: fitted(PolynomialFeatures(), Ridge(), target=SCORE, text=(OrdinalEncoder(), ["sex"])),
    "counts": lambda: fitted(PoissonRegressor(), target=SCORE, text=(OneHotEncoder(), TEXT)),
    "tanh": lambda: fitted(
        MLPRegressor(activation="tanh", **SETTINGS), target=SCORE, text=(OneHotEncoder(), TEXT)
    ),
    "scaled_target": lambda: TransformedTargetRegressor(
        fitted(MLPRegressor(**SETTINGS), target=SCORE, text=(OneHotEncoder(), TEXT)),
        transformer=StandardScaler(),
    ).fit(PEOPLE, SCORE),
    "log_target": lambda: fitted(
        TransformedTargetRegressor(func=np.log1p, inverse_func=np.expm1), target=SCORE
    ),
    "scores": lambda: fitted(LinearSVC(), text=(OneHotEncoder(), TEXT)),
    "ridge_scores": lambda: fitted(RidgeClassifier(), text=(OneHotEncoder(), TEXT)),
    "sgd": lambda: fitted(SGDClassifier("log_loss", random_state=0), text=(OneHotEncoder(), TEXT)),
    "search": lambda: GridSearchCV(default_pipeline(), {"mlpclassifier__alpha": [1]}, cv=2).fit(PEOPLE, TWO),
}


def predictions(estimator, table=PEOPLE):
    methods = (getattr(estimator, name, None) for name in ("predict_proba", "decision_function", "predict"))
    return next(filter(None, methods))(table)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_is_matched_by_name_and_label_in_float64(name):
    pipeline = PIPELINES[name]()
    assert_predicts(pipeline, people(), predictions(pipeline), 1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bare_estimator_keeps_its_precision(dtype):
    table = TABLE.astype(dtype)
    estimator = MLPRegressor(**SETTINGS).fit(table, table[:, 0])
    assert_predicts(estimator, RANGES, estimator.predict(table), 1000 * np.finfo(dtype).eps, table)
    assert lower(estimator, RANGES).network.dtype == torch.from_numpy(table).dtype


FILES = {
    "dropped_and_passed": lambda: fitted(
        mlp(), text=(OneHotEncoder(drop="first"), TEXT), rest=("passthrough", ["owner", "rooms"])
    ),
    "ordinal_and_numbers": lambda: fitted(
        LogisticRegression(), text=(OrdinalEncoder(), TEXT), rooms=(OneHotEncoder(), ["rooms"])
    ),
    "imputed": lambda: fitted(
        LogisticRegression(), target=THREE, text=(imputed(OneHotEncoder(), missing_values="?"), TEXT)
    ),
    "target": lambda: fitted(Ridge(), target=SCORE, text=(TargetEncoder(), TEXT)),
}


def as_exported(table):
    return table.astype({"age": np.float32, "net-pay": np.float32})


@pytest.mark.parametrize("name", FILES)
def test_a_pipelines_file_is_matched_by_name_and_label(name, tmp_path):
    pipeline, table = FILES[name](), as_exported(PEOPLE)
    path = saved(to_onnx(pipeline, table), tmp_path)
    session = onnxruntime.InferenceSession(path)
    feeds = {
        spec.name: table[[column]].to_numpy()
        for spec, column in zip(session.get_inputs(), table, strict=True)
    }
    outputs = session.run(None, feeds)[-1]
    model = pickle.loads(pickle.dumps(ta.load(path)))
    assert_predicts(model, people(), pd.DataFrame(outputs) if isinstance(outputs, list) else outputs, 1e-5)
    assert_predicts(model, people(), predictions(pipeline), 1e-4)
    own = table.assign(**{key: table[key].map(labels.index) for key, labels in model.categories.items()})
    x = torch.tensor(own.to_numpy(float))
    np.testing.assert_allclose(model(x).detach(), predictions(pipeline).reshape(90, -1), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", [mlp(), LogisticRegression()])
@pytest.mark.parametrize("zipmap", [True, False])
def test_a_file_of_two_classes_has_one_logit_and_names_them(dtype, estimator, zipmap, tmp_path):
    table = PEOPLE[NUMBERS].astype(dtype)
    pipeline = make_pipeline(StandardScaler(), estimator).fit(table, TWO)
    graph = to_onnx(pipeline, table, options={type(estimator): {"zipmap": zipmap}})
    assert "FeatureVectorizer" in {node.op_type for node in graph.graph.node}
    model, domain = ta.load(saved(graph, tmp_path)), ta.Domain.from_data(table)
    assert_predicts(model, domain, pipeline.predict_proba(table), 1e-5, table)
    assert (model.model_name, model.output_names) == ("model.onnx", ("P(no)", "P(yes)"))
    assert lower(model, domain, logits=True).network.n_outputs == 1


def test_the_impact_of_a_category_is_that_of_enumeration():
    columns = ["age", *TEXT, "owner", "rooms"]
    encoders = make_column_transformer((OneHotEncoder(), columns[1:]), remainder=StandardScaler())
    pipeline, domain = make_pipeline(encoders, mlp()).fit(PEOPLE[columns], TWO), people(columns[::-1])
    values = [PEOPLE[column].unique() for column in columns]
    everyone = pd.DataFrame(itertools.product(*values), columns=columns)
    chances = pipeline.predict_proba(everyone)[:, 1].reshape([len(own) for own in values])
    report = ta.impact(pipeline, domain, inputs=TEXT, timeout=30)
    for axis, name in enumerate(TEXT, 1):
        truth = np.ptp(chances, axis).max()
        assert (
            truth * 0.98 <= report[name].lower <= truth + 1e-12 <= report[name].upper + 2e-12 <= truth * 1.02
        )
        pair = pd.DataFrame(domain.labelled(point) for point in report[name].witness)
        assert np.ptp(pipeline.predict_proba(pair[columns])[:, 1]) == pytest.approx(report[name].lower)


def test_a_pipeline_goes_wherever_a_module_does(tmp_path):
    pipeline, domain = fitted(MLPRegressor(**SETTINGS), target=SCORE, text=(OneHotEncoder(), TEXT)), people()
    assert ta.insignificant(pipeline, domain, 1e-6, ["owner"]).proved
    assert ta.direction(pipeline, domain, ["owner"], timeout=None)["owner"].verdict == "constant"
    small = ta.reduce(pipeline, domain, drop=["owner", "rooms"], timeout=None)
    x = domain.encode(PEOPLE)
    np.testing.assert_allclose(
        small.model(x[:, small.kept]).detach()[:, 0], pipeline.predict(PEOPLE), atol=1e-9
    )
    assert ta.check(pipeline, small.model, small.certificate, timeout=None)
    np.testing.assert_allclose(
        ta.trace(pipeline, domain)(x).detach()[:, 0], pipeline.predict(PEOPLE), atol=1e-9
    )
    module = as_module(default_pipeline(), domain)
    assert (module.model_name, module.output_names) == ("Pipeline(MLPClassifier)", ("P(no)", "P(yes)"))


@pytest.mark.parametrize("exported", [False, True])
def test_a_label_that_the_encoder_never_saw_counts_as_the_encoder_takes_it(exported, tmp_path):
    def model(unknown):
        pipeline = fitted(mlp(), text=(OneHotEncoder(handle_unknown=unknown), [*TEXT]))
        return pipeline, ta.load(
            saved(to_onnx(pipeline, as_exported(PEOPLE)), tmp_path)
        ) if exported else pipeline

    domain, table = people(region=["west", *LABELS["region"]]), PEOPLE.assign(region="west")
    pipeline, lenient = model("ignore")
    assert_predicts(lenient, domain, pipeline.predict_proba(table), 1e-5, table)
    with pytest.raises(ta.DomainError, match="'region' knows .* fails on the domain's 'west'"):
        as_module(model("error")[1], domain)


def test_an_encoded_number_may_be_a_plain_integer_and_a_file_may_respell_labels(tmp_path):
    padded = PEOPLE.assign(sex=" " + PEOPLE["sex"], age=PEOPLE["age"].astype(str))
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["sex", "age", "rooms"]))
    pipeline = make_pipeline(encoder, mlp()).fit(padded, TWO)
    domain = ta.Domain.from_data(PEOPLE, categories={"age": [21, 20, 19, 18]}, integer=["rooms"])
    assert_predicts(pipeline, domain, pipeline.predict_proba(padded), 1e-10)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PEOPLE.drop(columns="sex"), "reads column 'sex', and the domain has no input"),
        (
            PEOPLE.assign(sex=PEOPLE["owner"].astype(int)),
            "encodes column 'sex' by the labels 'Female', 'Male'",
        ),
        (PEOPLE.assign(sex=PEOPLE["sex"].str[0]), "has none of them but 'F', 'M'"),
        (PEOPLE.assign(age=PEOPLE["region"]), "takes column 'age' as a number"),
    ],
)
def test_no_code_is_guessed(table, message):
    with pytest.raises(ta.DomainError, match=message):
        ta.impact(default_pipeline(), ta.Domain.from_data(table))


def test_a_file_with_integer_columns_from_python_and_the_command_line(tmp_path):
    pipeline = fitted(mlp(), text=(OneHotEncoder(), TEXT), rest=("passthrough", ["rooms"]))
    path = saved(to_onnx(pipeline, PEOPLE.astype({"net-pay": np.float32})), tmp_path)
    with pytest.raises(ta.DomainError, match="only whole numbers in 'age', 'rooms'"):
        ta.impact(ta.load(path), ta.Domain.from_data(PEOPLE))
    expected = ta.impact(pipeline, ta.Domain.from_data(PEOPLE, integer=["age", "rooms"]), inputs=["sex"])[
        "sex"
    ]
    PEOPLE[list(PEOPLE)[::-1]].assign(target=TWO).to_csv(tmp_path / "people.csv", index=False)
    options = ["--data", str(tmp_path / "people.csv"), "--inputs", "sex", "--json", str(tmp_path / "r.json")]
    run = CliRunner().invoke(main, ["impact", str(path), *options])
    assert run.exit_code == 0, run.output
    assert ta.Report.load(tmp_path / "r.json")["sex"].upper == pytest.approx(expected.upper, rel=0.011)


def test_a_reduced_model_keeps_the_codes_of_its_domain(tmp_path):
    domain = ta.Domain.from_data(PEOPLE)
    small = ta.reduce(default_pipeline(), domain, drop=["owner"], timeout=None)
    small.save(tmp_path / "small.onnx")
    loaded = ta.load(tmp_path / "small.onnx")
    assert loaded.categories == domain.categories and as_module(loaded, small.domain) is loaded
    with pytest.raises(ta.DomainError, match="codes 'sex' as 'Female', 'Male'"):
        ta.impact(small.model, small.domain.replace(categories={**domain.categories, "sex": LABELS["sex"]}))


def test_the_testers_take_an_estimator():
    x = np.array(list(itertools.product([0.0, 1], repeat=3)) * 9)
    result = ta.testers.check_zero(LogisticRegression(C=100).fit(x, x.all(1)))
    assert result.witness.tolist() == [1, 1, 1]


def test_a_module_takes_only_declared_codes():
    model = nn.Linear(2, 1)
    with pytest.raises(ta.DomainError, match="nothing says which number"):
        ta.impact(model, ta.Domain.from_data(PEOPLE[["age", "sex"]]))
    assert (
        as_module(model, ta.Domain.from_data(PEOPLE[["age", "sex"]], categories={"sex": LABELS["sex"]}))
        is model
    )


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (mlp, "not a fitted model"),
        (lambda: StandardScaler().fit(TABLE), "not a fitted model that predicts"),
        (lambda: RandomForestClassifier(2).fit(TABLE, TWO[:60]), "RandomForestClassifier: .*TreeEnsemble"),
        (lambda: make_pipeline(FunctionTransformer(np.sin), Ridge()).fit(TABLE, SCORE[:60]), "applies .*sin"),
    ],
)
def test_other_estimators_are_refused_by_name(estimator, message):
    with pytest.raises(ta.ModelError, match=message):
        ta.impact(estimator(), RANGES)


def test_a_domain_that_leaves_a_logarithm_undefined_is_named():
    estimator = make_pipeline(FunctionTransformer(np.log), Ridge()).fit(abs(TABLE), TABLE[:, 0])
    with pytest.raises(ta.DomainError, match="log"):
        ta.impact(estimator, RANGES)


def test_a_conversion_that_differs_from_the_estimator_is_caught():
    estimator = Ridge().fit(TABLE, TABLE[:, 0])
    estimator.predict = lambda table: Ridge.predict(estimator, table) + 1e-6
    with pytest.raises(ta.ModelError, match="differs from its own predict"):
        as_module(estimator, RANGES)
