"""The inputs that users bring, for both estimators that learn from links."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import peak_bytes

from ratioopt import ConvergenceWarning, DataWarning, InputError
from ratioopt.estimators import RobustMetricLearner, TraceRatioLDA
from ratioopt.links import sample_links

rng = np.random.default_rng(0)
y = np.arange(120) % 3
# Small counts with many zeros, which every dtype and storage holds exactly.
X = rng.poisson(np.array([0.2, 0.4, 3, 8, 20, 40]) * rng.uniform(0.3, 2, (3, 6))[y]).astype(float)
MUST, CANNOT = sample_links(y, 150, 150)
LINKS = {"must_link": MUST, "cannot_link": CANNOT}
ESTIMATORS = {
    "robust": RobustMetricLearner(),
    "paper": RobustMetricLearner(2, stages=()),
    "lda": TraceRatioLDA(),
}


@pytest.fixture(params=ESTIMATORS)
def model(request):
    return clone(ESTIMATORS[request.param])


def learn(model, data=X, labels=None, **links):
    return (
        clone(model).fit(data, labels, **(LINKS | links if labels is None else links)).components_
    )


def assert_close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@parametrize_with_checks([RobustMetricLearner(), TraceRatioLDA()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search(model):
    pipeline = make_pipeline(model, KNeighborsClassifier())
    grid = {f"{pipeline.steps[0][0]}__n_components": [1, 2]}
    assert GridSearchCV(pipeline, grid, cv=3).fit(*load_iris(return_X_y=True)).best_score_ > 0.93


def test_a_pipeline_passes_links_on(model):
    pipeline = make_pipeline(clone(model))
    pipeline.fit(X, **{f"{pipeline.steps[0][0]}__{kind}": links for kind, links in LINKS.items()})
    np.testing.assert_array_equal(pipeline[0].components_, learn(model))


def read_only(data):
    data = data.copy()
    data.flags.writeable = False
    return data


@pytest.mark.parametrize(
    "form",
    [
        lambda data: data.astype(np.uint8),
        lambda data: data.astype(np.float32),
        lambda data: np.repeat(data, 2, axis=1)[:, ::2],
        lambda data: pd.DataFrame(data, index=np.arange(len(data))[::-1]),
        lambda data: pl.DataFrame(data),
        np.asfortranarray,
        np.ndarray.tolist,
        read_only,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
    ],
)
def test_the_form_of_the_data_does_not_matter(model, form):
    expected = learn(model)
    model.fit(form(X), **LINKS)
    assert_close(model.components_, expected)
    assert_close(model.transform(form(X)), X @ expected.T, 1e-5)


def test_booleans_count_as_zeros_and_ones(model):
    bits = np.median(X, axis=0) < X
    assert_close(learn(model, bits), learn(model, bits.astype(float)))


def test_wide_sparse_data_give_the_dense_result(model):
    labels = np.arange(90) % 3
    rates = np.random.default_rng(1).gamma(0.3, 0.2, (3, 900))
    counts = np.random.default_rng(2).poisson(rates[labels] + 3 * (np.arange(900) < 5))
    model.set_params(n_components=3, n_links=300)
    assert_close(learn(model, sparse.csr_array(counts), labels), learn(model, counts, labels), 1e-4)


@pytest.mark.parametrize(("factor", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e8)])
def test_scale_and_offset_do_not_matter(model, factor, offset):
    expected = clone(model).fit(X, **LINKS)
    model.fit(factor * X + offset, **LINKS)
    assert model.result_.ratio == pytest.approx(expected.result_.ratio, rel=1e-6)
    assert_close(*(m.components_ / np.linalg.norm(m.components_) for m in (model, expected)), 1e-4)


@pytest.mark.parametrize(
    "form",
    [
        lambda links: [tuple(link) for link in links],
        lambda links: links.astype(float),
        lambda links: links[:, ::-1],
        lambda links: np.vstack([links, [[5, 5]]]),
        pd.DataFrame,
    ],
)
def test_the_form_of_the_links_does_not_matter(model, form):
    actual = learn(model, must_link=form(MUST), cannot_link=form(CANNOT))
    np.testing.assert_array_equal(actual, learn(model))


def test_text_labels_give_the_same_fit(model):
    np.testing.assert_array_equal(learn(model, X, np.array(list("zam"))[y]), learn(model, X, y))


def test_minus_one_is_unlabelled(model):
    partial = np.where(np.arange(120) < 60, y, -1)
    must, cannot = sample_links(partial, 1000, 1000)
    model.set_params(n_components=2)
    if "shrinkage" in model.get_params():
        model.set_params(shrinkage=0.1)
    expected = learn(model, must_link=must, cannot_link=cannot)
    assert_close(learn(model, X, partial), expected, 1e-3)


def test_labels_supply_the_missing_kind_of_link(model):
    one_of_each = np.where(np.arange(120) < 3, y, -1)
    model.set_params(n_components=2)
    actual = learn(model, X, one_of_each, must_link=MUST)
    assert np.linalg.matrix_rank(actual) == 2


def test_duplicate_rows_and_a_class_of_one_row(model):
    components = learn(model, np.vstack([X, X, X[:1] + 1]), np.r_[y, y, 7])
    assert np.isfinite(components).all()
    assert np.linalg.norm(components, axis=1).all()


def test_constant_and_repeated_columns_get_no_direction_of_their_own(model):
    padded = np.column_stack([X, np.zeros(120), np.full(120, 0.1), X[:, 3]])
    components = learn(model, padded)
    np.testing.assert_allclose(components[:, 6:8], 0, atol=1e-9)
    np.testing.assert_allclose(components[:, 3], components[:, 8], atol=1e-7)


def test_two_classes_give_the_two_named_columns_asked_for(model):
    data, labels = make_classification(random_state=0)
    frame = pd.DataFrame(data).add_prefix("x").rename(index=str)
    model.set_params(n_components=2).set_output(transform="pandas")
    output = model.fit_transform(frame, labels)
    assert list(model.feature_names_in_) == list(frame.columns)
    assert list(output.columns) == [f"{type(model).__name__.lower()}{i}" for i in range(2)]
    assert output.index.equals(frame.index)
    assert np.linalg.matrix_rank(output - output.mean(), tol=1e-3) == 2


def test_a_rank_above_the_span_warns_and_pads(model):
    flat = X[:, 2:5] @ np.random.default_rng(0).normal(size=(3, 6))
    with pytest.warns(DataWarning, match=r"span of the links, 3\. The last 2 output"):
        components = learn(model.set_params(n_components=5), flat)
    assert np.linalg.matrix_rank(components[:3]) == 3
    assert components.shape == (5, 6)
    assert not components[3:].any()


def test_very_wide_data_warn_of_overfitting_and_need_no_square_matrix(model):
    wide, labels = np.random.default_rng(0).normal(size=(20, 5000)), np.arange(20) % 4
    with pytest.warns(DataWarning, match="overfitting"):
        assert peak_bytes(lambda: model.set_params(n_components=2).fit(wide, labels))[1] < 20e6
    Z = model.transform(wide)
    assert np.ptp(Z[labels == 0], axis=0).max() < 0.1 * np.ptp(Z, axis=0).min()


def test_many_rows_need_no_square_matrix(model):
    labels = np.arange(65_000) % 3
    tall = np.random.default_rng(0).normal(size=(65_000, 4)) + labels[:, None]
    assert peak_bytes(lambda: model.set_params(n_links=500).fit(tall, labels))[1] < 20e6


def test_a_seed_fixes_the_output_in_any_thread_and_spares_global_state(model):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    with ThreadPoolExecutor(3) as pool:
        for components in pool.map(lambda _: learn(model, X, y), range(3)):
            np.testing.assert_array_equal(components, learn(model, X, y))
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_all_the_distances_agree(model):
    Z, M = model.fit_transform(X, y), model.get_mahalanobis_matrix()
    differences = X[CANNOT[:, 0]] - X[CANNOT[:, 1]]
    expected = np.sqrt(np.einsum("ij,jk,ik->i", differences, M, differences))
    metric = pickle.loads(pickle.dumps(model.get_metric()))
    assert_close(model.pair_distance(X[CANNOT].astype(np.uint8)), expected)
    assert_close(np.linalg.norm(Z[CANNOT[:, 0]] - Z[CANNOT[:, 1]], axis=1), expected)
    assert_close(cdist(X[:9], X[:9], metric), cdist(Z[:9], Z[:9]))
    assert metric(*X[CANNOT[0]].astype(np.uint8), squared=True) == pytest.approx(expected[0] ** 2)
    with pytest.raises(InputError, match=r"shape \(m, 2, 6\).*X\[pairs\]"):
        model.pair_distance(CANNOT)


def test_a_pickle_holds_a_version_and_no_training_data(model):
    labels = np.arange(3000) % 3
    model.set_params(n_links=300).fit(np.tile(X, (25, 1)), labels)
    stored = pickle.dumps(model)
    assert b"format_version" in stored
    assert b"ratioopt.estimators._" not in stored
    assert len(stored) < 10_000
    np.testing.assert_array_equal(pickle.loads(stored).transform(X), model.transform(X))


def test_distances_need_a_fit(model):
    for method in (model.get_metric, model.get_mahalanobis_matrix):
        with pytest.raises(NotFittedError):
            method()


def test_a_contradiction_warns_once_with_the_callers_positions(model):
    with pytest.warns(DataWarning, match=r"\(117, 119\), are both") as caught:
        learn(model, **{kind: np.vstack([links, [117, 119]]) for kind, links in LINKS.items()})
    assert len(caught) == 1


def test_a_spent_budget_warns_and_keeps_the_best_point(model):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.set_params(max_iter=0).fit(X, **LINKS)
    assert np.isfinite(model.transform(X)).all()


def spoiled(value, dtype=float):
    data = X.astype(dtype)
    data[7, 2] = value
    return data


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": spoiled(np.nan)}, "NaN at row 7, column 2"),
        ({"X": sparse.csc_array(spoiled(np.inf))}, "infinity at row 7, column 2"),
        ({"X": spoiled(1j, complex)}, "complex at row 7, column 2"),
        ({"X": spoiled("n/a", object)}, "'n/a' at row 7, column 2"),
        ({"X": np.ones_like(X)}, "cannot.link difference"),
        ({"must_link": [[0, -1]]}, r"must_link\[0\].*negative"),
        ({"must_link": [[0, 1.5]]}, "fractional"),
        ({"cannot_link": [[1, 120]]}, "1-based"),
        ({"must_link": []}, "must_link is empty"),
        ({"must_link": None}, "y is None and so is must_link"),
        ({"cannot_link": [[3, 3]]}, "cannot.link difference"),
        ({"cannot_link": None, "y": np.zeros(120)}, "1 class"),
        ({"must_link": None, "y": np.linspace(0, 1, 120)}, "into bins"),
        ({"must_link": None, "y": y[1:]}, "119 labels, but X has 120 rows"),
    ],
)
def test_wrong_data_are_explained(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.fit(**{"X": X} | LINKS | arguments)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 0}, "n_components must be an integer of at least 1"),
        ({"n_components": 7}, "n_components=7 is above the 6 features"),
        ({"n_links": 0.5}, "n_links must be an integer"),
        ({"inner": "amdm"}, "Did you mean 'admm'"),
        ({"random_state": "seed"}, "random_state must be"),
    ],
)
def test_wrong_parameters_are_explained(model, parameters, message):
    with pytest.raises(InputError, match=message):
        model.set_params(**parameters).fit(X, y)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from(list(ESTIMATORS)),
    shape=st.tuples(st.integers(2, 25), st.integers(2, 12)),
    span=st.integers(1, 12),
    n_links=st.integers(1, 30),
    exponent=st.integers(-30, 30),
    rounded=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_small_input_ends_finite_or_in_a_clear_error(
    name, shape, span, n_links, exponent, rounded, seed
):
    rng, (n, p) = np.random.default_rng(seed), shape
    data = rng.standard_t(2, size=(n, span)) @ rng.normal(size=(span, p))
    data = (np.round(data / 4) if rounded else data) * 10.0**exponent
    must, cannot = rng.integers(n, size=(2, n_links, 2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        if np.array_equal(data[cannot[:, 0]], data[cannot[:, 1]]):
            with pytest.raises(InputError, match=r"cannot.link difference"):
                learn(ESTIMATORS[name], data, must_link=must, cannot_link=cannot)
        else:
            components = learn(ESTIMATORS[name], data, must_link=must, cannot_link=cannot)
            assert np.isfinite(components).all()
            assert components.any()


def test_labels_in_another_order_than_the_rows_are_pointed_out():
    frame = pd.DataFrame(X, [f"row {i}" for i in range(len(X))])
    labels = pd.Series(y, frame.index)[::-1]
    with pytest.warns(DataWarning, match=r"y\.loc\[X\.index\]"):
        TraceRatioLDA().fit(frame, labels)
    TraceRatioLDA().fit(frame, labels.loc[frame.index])
