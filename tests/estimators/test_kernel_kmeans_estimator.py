import pickle
import tracemalloc
from functools import cache

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine, make_blobs, make_circles
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import (
    euclidean_distances,
    kernel_metrics,
    pairwise_kernels,
    rbf_kernel,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

from ratioopt import DataWarning, InputError
from ratioopt.estimators import OrthogonalKernelKMeans

PIXELS = (load_iris().data * 30).round()[::2]  # whole numbers below 256
X, NEW = PIXELS / 30, load_iris().data[1::2]
EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": "as for KMeans, labels follow the row order"
    for kind in ("dense", "sparse")
}


def fit(X, k=3, sample_weight=None, **options):
    return OrthogonalKernelKMeans(k, **options).fit(X, sample_weight=sample_weight)


def squared_distances(K, labels, cross, diagonal):
    clusters = [labels == c for c in range(labels.max() + 1)]
    return np.transpose([diagonal - 2 * cross[:, c].mean(1) + K[c][:, c].mean() for c in clusters])


def inertia(K, labels):
    return squared_distances(K, labels, K, K.diagonal())[np.arange(len(K)), labels].sum()


@pytest.mark.filterwarnings("ignore::ratioopt.DataWarning")
@parametrize_with_checks(
    [OrthogonalKernelKMeans(2, effort="low")], expected_failed_checks=lambda _: EXCUSED
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", sorted(kernel_metrics()))
def test_named_kernels_give_the_textbook_values(kernel):
    model = fit(X, kernel=kernel, gamma=0.01, degree=2, coef0=0.5)
    full = pairwise_kernels(
        np.r_[X, NEW], metric=kernel, filter_params=True, gamma=0.01, degree=2, coef0=0.5
    )
    n = len(X)
    expected = squared_distances(full[:n, :n], model.labels_, full[n:, :n], full.diagonal()[n:])
    assert model.inertia_ == pytest.approx(inertia(full[:n, :n], model.labels_))
    np.testing.assert_allclose(model.transform(NEW) ** 2, expected.clip(0), atol=1e-9)
    np.testing.assert_array_equal(model.predict(NEW), expected.argmin(axis=1))
    assert model.score(NEW) == pytest.approx(-expected.min(axis=1).sum())
    if kernel != "sigmoid":
        np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(
    "kernel", [rbf_kernel, lambda x, y, gamma: np.exp(-gamma * np.sum((x - y) ** 2))]
)
def test_callables_take_matrices_or_rows(kernel):
    model, named = fit(X, kernel=kernel, kernel_params={"gamma": 0.3}), fit(X, gamma=0.3)
    np.testing.assert_allclose(model.transform(NEW), named.transform(NEW))


@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_dot_product_is_not_taken_for_a_function_of_matrices(width):
    rows = X[:, :width]
    assert fit(rows, kernel=np.dot).inertia_ == pytest.approx(fit(rows, kernel="linear").inertia_)


def test_a_precomputed_kernel_gives_the_named_result():
    model, named = fit(rbf_kernel(X, gamma=0.3), kernel="precomputed"), fit(X, gamma=0.3)
    np.testing.assert_allclose(model.transform(rbf_kernel(NEW, X, gamma=0.3)), named.transform(NEW))

    model, named = fit(X @ X.T, kernel="precomputed"), fit(X, kernel="linear")
    cross, diagonal = NEW @ X.T, (NEW**2).sum(axis=1)
    np.testing.assert_array_equal(model.predict(cross), named.predict(NEW))
    np.testing.assert_allclose(model.transform(cross, diagonal=diagonal), named.transform(NEW))
    assert model.score(X @ X.T) == pytest.approx(-named.inertia_)
    assert model.score(cross) == pytest.approx(named.score(NEW) + diagonal.sum())
    with pytest.raises(InputError, match="diagonal="):
        model.transform(cross)


@pytest.mark.parametrize("k", [8, 25])
def test_the_linear_kernel_is_never_above_ten_restarts_of_kmeans(k):
    for data in (load_wine().data, np.random.default_rng(0).normal(size=(80, 40))):
        model = fit(data, k, kernel="linear")
        assert model.inertia_ <= KMeans(k, n_init=10, random_state=0).fit(data).inertia_ * (
            1 + 1e-10
        )
        assert model.inertia_ == pytest.approx(
            ((data - model.cluster_centers_[model.labels_]) ** 2).sum()
        )
        assert model.inertia_ - model.result_.gap > -1e-6 * model.inertia_


@pytest.mark.parametrize(
    "options", [{}, {"n_landmarks": 100}, {"inner": "admm"}, {"inner": "manifold"}]
)
def test_two_rings_are_told_apart(options):
    rings, truth = make_circles(200, factor=0.3, noise=0.05, random_state=0)
    assert adjusted_rand_score(truth, fit(rings, 2, gamma=4, **options).labels_) == 1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_weights_count_as_repeats(kernel):
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    weighted, repeated = fit(X, 3, counts, kernel=kernel), fit(X.repeat(counts, 0), kernel=kernel)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)
    assert weighted.score(X, sample_weight=counts) == pytest.approx(-weighted.inertia_)
    np.testing.assert_array_equal(weighted.labels_, repeated.predict(X))
    precomputed = fit(
        pairwise_kernels(X, metric=kernel, filter_params=True, gamma=weighted.gamma_),
        3,
        counts,
        kernel="precomputed",
    )
    np.testing.assert_array_equal(precomputed.labels_, weighted.labels_)


def test_the_default_width_is_the_median_distance():
    assert fit(X).gamma_ == pytest.approx(1 / np.median(pdist(X, "sqeuclidean")), rel=1e-2)
    assert fit(X, kernel="laplacian").gamma_ == pytest.approx(1 / np.median(pdist(X, "cityblock")))


def test_landmarks_report_the_exact_inertia_about_their_centres():
    K, model = rbf_kernel(X, gamma=0.3), fit(X, gamma=0.3, n_landmarks=20)
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert inertia(K, model.labels_) <= model.inertia_ <= 1.1 * fit(X, gamma=0.3).inertia_
    every_row = fit(X, gamma=0.3, n_landmarks=1000)
    np.testing.assert_allclose(
        every_row.transform(NEW), fit(X, gamma=0.3).transform(NEW), atol=1e-5
    )


@pytest.mark.parametrize("n_landmarks", [None, 30])
def test_an_indefinite_kernel_ends_with_true_figures(n_landmarks):
    centred = X - X.mean(axis=0)
    model = fit(centred, kernel="sigmoid", n_landmarks=n_landmarks)
    assert np.isfinite(model.transform(centred)).all()
    assert model.result_.bound >= model.result_.ratio
    if n_landmarks is None:
        assert model.inertia_ == pytest.approx(
            inertia(np.tanh(centred @ centred.T / 4 + 1), model.labels_)
        )


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"n_landmarks": 30}])
def test_many_rows_need_no_square_matrix(options):
    blobs, truth = make_blobs(10_000, centers=10 * np.eye(3), random_state=0)
    tracemalloc.start()
    model = fit(blobs, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the kernel matrix would take 800e6
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert len(pickle.dumps(model)) < 10_000 * 8 * 5  # labels and G, but not the rows


@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
def test_wide_sparse_data_give_the_result_without_the_empty_columns(kernel):
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 10**5))], format="csr")
    model, clean = fit(wide, kernel=kernel), fit(X, kernel=kernel)
    np.testing.assert_allclose(model.transform(wide), clean.transform(X))


@cache
def clean_fit(kernel):
    return fit(PIXELS, kernel=kernel, effort="low")


def read_only(array):
    return np.broadcast_to(array, array.shape)


FORMS = {
    "uint8": lambda A: A.astype(np.uint8),
    "int64": lambda A: A.astype(np.int64),
    "float32": lambda A: A.astype(np.float32),
    "longdouble": lambda A: A.astype(np.longdouble),
    "fortran": np.asfortranarray,
    "view": lambda A: A.repeat(2, axis=1)[:, ::2],
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "pandas": lambda A: pd.DataFrame(A, index=np.arange(len(A))[::-1], columns=list("abcd")),
    "polars": lambda A: pl.DataFrame(A, schema=list("abcd"), orient="row"),
    "csr matrix": sparse.csr_matrix,
    "csc array": sparse.csc_array,
    "coo array": sparse.coo_array,
    "constant column": lambda A: np.c_[A, np.full(len(A), 7.0)],
    "offset": lambda A: A + 1e8,
}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_gives_the_clean_result(form, kernel):
    data, clean = FORMS[form](PIXELS), clean_fit(kernel)
    model = fit(data, kernel=kernel, effort="low")
    np.testing.assert_array_equal(model.labels_, clean.labels_)
    np.testing.assert_allclose(model.transform(data), clean.transform(PIXELS))
    assert model.inertia_ == pytest.approx(clean.inertia_)


def test_booleans_and_memory_maps_work_and_are_not_changed(tmp_path):
    flags = np.median(X, axis=0) < X
    assert fit(flags).inertia_ == pytest.approx(fit(flags.astype(float)).inertia_)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r+")
    np.testing.assert_array_equal(
        fit(mapped, kernel="linear").labels_, fit(X, kernel="linear").labels_
    )
    np.testing.assert_array_equal(mapped, X)


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {}, {"n_landmarks": 30}])
@pytest.mark.parametrize("scale", [1e-8, 1e3, 1e8])
def test_the_scale_of_the_data_does_not_matter(options, scale):
    np.testing.assert_array_equal(fit(scale * X, **options).labels_, fit(X, **options).labels_)


def test_a_distant_outlier_does_not_blur_the_rest():
    model = fit(np.r_[X, [[1e6, 0, 0, 0]]], 4, kernel="linear")
    assert model.inertia_ == pytest.approx(fit(X, kernel="linear").inertia_)


def test_few_rows_of_many_features():
    wide = np.random.default_rng(0).normal(size=(20, 5000))
    model = fit(wide, kernel="linear")
    np.testing.assert_allclose(
        model.transform(wide), cdist(wide, model.cluster_centers_), atol=1e-5
    )


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {}, {"n_landmarks": 4}])
@pytest.mark.parametrize("rows", [[[0.1, 0.2], [0.7, 0.3]] * 3, [[0.3, 0.3]] * 6])
def test_too_few_distinct_rows_give_labels_and_a_warning(rows, options):
    with pytest.warns(DataWarning, match="same centre"):
        model = fit(rows, **options)
    assert set(model.labels_) == {0, 1, 2}
    assert model.inertia_ == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
def test_distances_in_place_of_a_kernel_give_a_warning(metric):
    with pytest.warns(DataWarning, match="looks like distances"):
        fit(cdist(X, X, metric).astype(np.float32), kernel="precomputed", effort="low")


def test_a_distance_function_gives_the_warning_and_its_advice_works():
    with pytest.warns(DataWarning, match=r"looks like distances.*-D\*\*2 / 2"):
        fit(X, kernel=euclidean_distances, effort="low")
    model = fit(-(cdist(X, X) ** 2) / 2, kernel="precomputed")
    assert model.inertia_ == pytest.approx(fit(X, kernel="linear").inertia_)


def test_a_graph_or_groups_of_copies_give_no_warning():
    truth = np.arange(30) % 3
    for K in (truth[:, None] == truth, (truth[:, None] == truth) - np.eye(30)):
        assert adjusted_rand_score(truth, fit(K, kernel="precomputed", effort="low").labels_) == 1


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (1000 * load_iris().data, {}),
        (1000 * X.repeat(2, axis=0), {"kernel": "laplacian"}),
        (1000 * X, {"kernel": "chi2"}),
        (1000 * X, {"n_landmarks": 20}),
        (1000 * X, {"kernel": rbf_kernel}),
        (rbf_kernel(1000 * X), {"kernel": "precomputed"}),
    ],
)
def test_a_kernel_that_is_nearly_the_identity_gives_a_warning(data, options):
    with pytest.warns(DataWarning, match="nearly the identity"):
        fit(data, gamma=1, effort="low", **options)


@pytest.mark.parametrize("kernel", sorted(kernel_metrics()))
def test_a_read_only_model_transforms_read_only_rows(kernel, tmp_path):
    model = fit(X, kernel=kernel, effort="low")
    joblib.dump((model, NEW), tmp_path / "model")
    loaded, rows = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_allclose(loaded.transform(rows), model.transform(NEW))


def test_a_fit_that_raised_leaves_no_fitted_model():
    model = fit(X, effort="low")
    with pytest.raises(InputError):
        model.fit(X[:2, :3])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


def test_a_seed_repeats_and_leaves_the_global_generator_alone():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, second = (fit(X, 9, n_landmarks=20, random_state=5) for _ in range(2))
    fit(X, random_state=None)
    np.testing.assert_array_equal(first.transform(NEW), second.transform(NEW))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_pipelines_searches_and_named_outputs():
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), OrthogonalKernelKMeans(2)).set_output(
        transform="pandas"
    )
    assert list(pipeline.fit_transform(frame)) == [
        "orthogonalkernelkmeans0",
        "orthogonalkernelkmeans1",
    ]
    assert list(pipeline[-1].feature_names_in_) == list("abcd")
    for kernel, data in [("linear", X), ("precomputed", X @ X.T)]:
        search = GridSearchCV(OrthogonalKernelKMeans(kernel=kernel), {"n_clusters": [1, 3]}, cv=2)
        assert search.fit(data).best_params_ == {"n_clusters": 3}


def test_a_pickle_holds_a_format_version_and_predicts():
    model = fit(X)
    assert model.__getstate__()["format_version"] == 2
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).transform(NEW), model.transform(NEW)
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[0, 1], [np.nan, 2], [3, 4]], {}, "NaN at row 1, column 0"),
        ([[0, 1], [1, np.inf], [3, 4]], {}, "infinity at row 1, column 1"),
        ([[0, 1], [1, 2j], [3, 4]], {}, "complex"),
        ([[0, 1], [1, "a"], [3, 4]], {}, "text 'a' at row 1, column 1"),
        (X[:2], {}, "n_clusters=3 is above n_samples=2"),
        (X, {"kernel": "precomputed"}, "must be square.*not features"),
        (X[:4], {"kernel": "precomputed"}, "must be symmetric.*not features"),
        (X, {"kernel": lambda x, y: x[0]}, "must be symmetric"),
        (X, {"kernel": lambda x, y: x * y}, "one real number"),
        (X, {"kernel": lambda x, y: np.nan}, "NaN or infinity"),
        (X, {"kernel": "poly", "degree": 900}, "NaN or infinity"),
        (-X, {"kernel": "chi2"}, "negative entries"),
        (X, {"kernel": "rfb"}, "Did you mean 'rbf'"),
        (X, {"inner": "amdm"}, "Did you mean 'admm'"),
        (X, {"effort": "hihg"}, "Did you mean 'high'"),
        (X, {"gamma": 0}, "gamma must be"),
        (X, {"n_landmarks": 0}, "n_landmarks must be"),
        (X, {"kernel_params": {"gamma": 1}}, "for a callable kernel"),
        (X @ X.T, {"kernel": "precomputed", "n_landmarks": 5}, "needs features"),
        (X, {"sample_weight": -np.ones(len(X))}, "nonnegative"),
        (np.zeros((10**6, 1)), {}, "Not enough memory.*n_landmarks"),
        (np.zeros((10**6, 1)), {"n_landmarks": 10**6}, "Lower n_landmarks"),
    ],
)
def test_wrong_input_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        fit(data, **options)
