"""Inputs that users bring, for every problem that can meet them. Estimators are tested apart."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from support import blobs, differences, draw_links, same_subspace, spd

from ratioopt import DataWarning, InputError, compare, registry, solve
from ratioopt.domains import Affine, Box, Projected, Simplex, Sphere, Stiefel
from ratioopt.estimators import (
    KernelMetricLearner,
    OrthogonalKernelKMeans,
    RobustMetricLearner,
    TraceRatioLDA,
)
from ratioopt.problems import (
    KernelKMeans,
    L1Metric,
    L21Metric,
    L21Ratio,
    LinearFractional,
    RayleighQuotient,
    SharpeRatio,
    SparseRecovery,
    SparseTraceRatio,
    TraceRatio,
)
from ratioopt.solvers import ADMM, Manifold

X, MUST, CANNOT = blobs(p=4, count=40)
X = np.round(20 * (X - X.min()))  # whole numbers below 256, so every dtype holds them exactly
A, B = differences(X, MUST, CANNOT)
S, T = np.round(A.T @ A / 1e3), np.round(B.T @ B / 1e3)
LINKED = [L21Metric, TraceRatio, L21Ratio, L1Metric]


def ratio(problem):
    # The objective, not the solver, is under test; Manifold is quickest on the kinked ones.
    kinked = isinstance(problem, L1Metric | L21Ratio)
    return solve(problem, inner="manifold" if kinked else "auto", tol=1e-7).ratio


def read_only(M):
    M = M.copy()
    M.flags.writeable = False
    return M


FORMS = {
    "int64": lambda M: M.astype(np.int64),
    "float32": lambda M: M.astype(np.float32),
    "longdouble": lambda M: M.astype(np.longdouble),
    "fortran": np.asfortranarray,
    "view": lambda M: np.repeat(M, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "objects": lambda M: M.astype(object),
    "pandas": lambda M: pd.DataFrame(M, index=[f"r{-i}" for i in range(len(M))]),
    "nullable pandas": lambda M: pd.DataFrame(M).astype("Float64"),
    "polars": lambda M: pl.DataFrame(M, orient="row"),
    **{
        name: getattr(sparse, name)
        for name in (
            "csr_matrix",
            "csc_matrix",
            "coo_matrix",
            "csr_array",
            "csc_array",
            "coo_array",
        )
    },
}
BUILDERS = {
    "l21_metric": lambda f: L21Metric(f(A), f(B), 2),
    "l21_metric links": lambda f: L21Metric.from_links(f(X), MUST, CANNOT, 2),
    "l21_ratio": lambda f: L21Ratio(f(A), f(B), 3),
    "l1_metric": lambda f: L1Metric.from_links(f(X[:, :2]), MUST, CANNOT, 1),
    "trace_ratio": lambda f: TraceRatio(f(S), f(T), 2),
    "trace_ratio links": lambda f: TraceRatio.from_links(f(X), MUST, CANNOT, 2),
    "rayleigh": lambda f: RayleighQuotient(f(S), f(T)),
    "sparse_trace_ratio": lambda f: SparseTraceRatio(f(S), f(T), 2),
    "sparse_recovery": lambda f: SparseRecovery(f(A[:8].T), 2 * A[1]),
    "sharpe": lambda f: SharpeRatio([1, 2, 3, 1], f(S)),
    "kernel_kmeans": lambda f: KernelKMeans(f(A @ A.T), 3),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_every_container_gives_the_clean_result(name, subtests):
    expected = ratio(BUILDERS[name](np.copy))
    for label, form in FORMS.items():
        with subtests.test(label):
            assert ratio(BUILDERS[name](form)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN"), (np.inf, "infinity"), (1j, "complex"), ("n/a", "text 'n/a'"), (None, "None")],
)
def test_a_bad_entry_is_located(name, value, message):
    def spoil(M):
        M = M.astype(type(value) if isinstance(value, float | complex) else object)
        M[2, 1] = value
        return M

    if (name, message) == ("sparse_recovery", "complex"):  # its equations may be
        assert BUILDERS[name](spoil).domain.dtype is complex
        return
    with pytest.raises(InputError, match=f"{message} at row 2, column 1"):
        BUILDERS[name](spoil)


@pytest.mark.parametrize("form", [sparse.csc_array, pd.DataFrame, np.ma.masked_invalid])
def test_missing_values_are_located_in_any_container(form):
    with pytest.raises(InputError, match="X contains NaN at row 7, column 3"):
        L21Metric.from_links(
            form(np.where(np.arange(240).reshape(60, 4) == 31, np.nan, X)), MUST, CANNOT, 2
        )


def test_unsorted_sparse_indices_are_left_as_they_are():
    M = sparse.csr_array((np.arange(1.0, 5.0), [1, 0, 1, 0], [0, 2, 4]))
    L21Metric(M, M, 1)
    assert M.indices.tolist() == [1, 0, 1, 0]


ZERO_LINKS = np.array([[3, 3], [0, 60]])
SAME_FIT = {
    "uint8": (X.astype(np.uint8), MUST, CANNOT),
    "tuples": (X, [tuple(pair) for pair in MUST], set(map(tuple, CANNOT))),
    "frames": (X, pd.DataFrame(MUST), pl.DataFrame(CANNOT, orient="row")),
    "floats": (X, MUST.astype(float), CANNOT.astype(np.uint8)),
    "reversed": (X, MUST[:, ::-1], CANNOT[:, ::-1]),
    "zero differences": (np.r_[X, X[:1]], np.r_[MUST, ZERO_LINKS], np.r_[CANNOT, ZERO_LINKS[:1]]),
    "constant columns": (np.c_[X, np.zeros(60), np.full(60, 0.1)], MUST, CANNOT),
    "tiny": (X * 1e-8, MUST, CANNOT),
    "huge": (X * 1e8, MUST, CANNOT),
    "offset": (X + 1e8, MUST, CANNOT),
    "unlinked rows": (np.r_[X, np.ones((65_000, 4))], MUST, CANNOT),
}


@pytest.mark.parametrize("kind", LINKED)
def test_equivalent_data_and_links_give_the_same_fit(kind, subtests):
    rank = 1 if kind is L1Metric else 2
    expected = ratio(kind.from_links(X, MUST, CANNOT, rank))
    for label, arguments in SAME_FIT.items():
        with subtests.test(label):
            assert ratio(kind.from_links(*arguments, rank)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", [L21Metric, TraceRatio])
def test_booleans_and_memory_maps(kind, tmp_path):
    bits = np.median(X, axis=0) < X
    np.save(tmp_path / "bits.npy", bits)
    mapped = np.load(tmp_path / "bits.npy", mmap_mode="r")
    assert ratio(kind.from_links(mapped, MUST, CANNOT, 2)) == ratio(
        kind.from_links(1.0 * bits, MUST, CANNOT, 2)
    )


@pytest.mark.parametrize("kind", [L21Metric, TraceRatio])
@pytest.mark.parametrize("form", [np.float64, np.float32, lambda M: M + 1e8])
def test_redundant_features_give_no_empty_direction(kind, form):
    data, y = make_classification(
        200, 8, n_informative=3, n_redundant=2, n_repeated=1, random_state=0
    )
    problem = kind.from_links(form(data), *draw_links(y, 200, np.random.default_rng(0)), 3)
    assert problem.span_dimension == 5
    assert same_subspace(solve(problem).x, np.linalg.svd(data)[2][:5].T, 1e-5)


@pytest.mark.parametrize("kind", LINKED)
def test_wide_data_are_solved_in_the_span_with_a_warning(kind):
    wide, must, cannot = blobs(n=20, p=5000)
    with pytest.warns(DataWarning, match="overfitting"):
        problem = kind.from_links(wide, must, cannot, 2)
    result = solve(problem)
    assert (problem.span_dimension, result.ratio, result.x.shape) == (19, 0, (5000, 2))
    assert np.abs(differences(wide, must)[0] @ result.x).max() < 1e-9 * result.denominator


@pytest.mark.parametrize("kind", LINKED)
def test_a_contradiction_is_a_warning(kind):
    with pytest.warns(DataWarning, match="1 pair.* both a must-link and a cannot-link"):
        kind.from_links(X, MUST, np.r_[CANNOT, MUST[:1, ::-1]], 2)


@pytest.mark.parametrize("kind", LINKED)
@pytest.mark.parametrize(
    ("must", "cannot", "rank", "message"),
    [
        ([[0, -1]], CANNOT, 2, r"must_link\[0\].* negative"),
        (MUST, [[0, 1], [0, 1.5]], 2, r"cannot_link\[1\].* fractional"),
        ([[1, 60]], CANNOT, 2, "out of range.* 1-based"),
        ([[1, 61]], CANNOT, 2, r"from 0 to 59\.$"),
        ([], CANNOT, 2, "must_link is empty"),
        (MUST, np.empty((0, 2)), 2, "cannot_link is empty"),
        (MUST, None, 2, "cannot_link is empty"),
        (MUST.T, CANNOT, 2, "Transpose"),
        (MUST, [[4, 4]], 2, "Every cannot-link difference .* is zero"),
        (MUST, CANNOT, 0, "rank must be an integer of at least 1"),
        (MUST, CANNOT, 2.5, "rank must be an integer"),
        (MUST, CANNOT, 5, "rank=5 is above the 4 features"),
        (MUST[:1], CANNOT[:1], 3, "rank=3 is above .* span"),
    ],
)
def test_wrong_links_and_ranks(kind, must, cannot, rank, message):
    with pytest.raises(InputError, match=message):
        kind.from_links(X, must, cannot, rank)


PROBLEM = L21Metric(A, B, 2)
SKEWED = S + np.triu(np.ones((4, 4)), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: L21Metric(A.T, B[:30].T, 2), "Rows are differences, so transpose"),
        (lambda: L21Metric(A, B[:30, :3], 2), r"same number of columns.*\(30, 3\)\.$"),
        (lambda: L21Metric([[1, 2], [3]], B, 2), "A is ragged"),
        (lambda: L21Metric(A[0], B, 2), "A must be 2-dimensional"),
        (lambda: L21Metric(A * 1e200, B, 2), "Rescale A"),
        (lambda: L21Metric(A, B, 2, must_weights=-np.ones(40)), "must_weights must be nonnegative"),
        (lambda: TraceRatio(A, B, 2), r"A must be square.*D\.T @ D"),
        (lambda: TraceRatio(SKEWED, T, 2), "A must be symmetric"),
        (lambda: TraceRatio(S, -T, 2), "B must be positive semidefinite"),
        (lambda: TraceRatio(S, T, 2, sense="maximum"), "sense 'maximum'.* 'max'"),
        (lambda: RayleighQuotient(S, T[:3, :3]), "of one size"),
        (lambda: SparseTraceRatio(S, SKEWED, 2), "B must be symmetric"),
        (lambda: SparseTraceRatio(S, T, 2, gamma=-1), "gamma must be"),
        (lambda: SharpeRatio([1, 1, 1, 1], SKEWED), "covariance must be symmetric"),
        (lambda: SharpeRatio([1, np.nan, 1, 1], S), "mean contains NaN at position 1"),
        (lambda: SparseRecovery(A.T, np.zeros(4)), "b is zero"),
        (lambda: LinearFractional([1, 2], [1, 1], Simplex(3)), "c and d need the shape"),
        (lambda: KernelKMeans(sparse.eye_array(200_000), 2), "Not enough memory"),
        (lambda: Affine([[1, 1], [2, 2]], [1, 3]), "no solution"),
        (lambda: Box(0, 1), r"Box\(0, 1, shape=n\)"),
        (lambda: Box([0, 2], 1), "lower must be at most upper"),
        (lambda: Stiefel(2, 3), "rank=3 is above"),
        (lambda: Sphere(0), "n must be an integer"),
        (lambda: solve(PROBLEM, x0=np.eye(2, 4)), r"x0 has shape \(2, 4\).*Transpose"),
        (lambda: solve(PROBLEM, x0=np.ones((4, 2))), "x0 is off the domain.*project"),
        (lambda: solve(PROBLEM, inner="amdm"), "Did you mean 'admm'"),
        (lambda: solve(PROBLEM, inner=ADMM), r"ADMM\(\)"),
        (lambda: solve(PROBLEM, tol=-1), "tol must be"),
        (lambda: solve(PROBLEM, max_iter=1.5), "max_iter must be"),
        (lambda: solve(PROBLEM, rng="seed"), "rng must be"),
        (lambda: compare(PROBLEM, "admm"), "must be a list"),
        (lambda: Manifold(method="trust_region"), "Did you mean 'trust_regions'"),
        (lambda: registry.problems["l21metric"], "Did you mean 'l21_metric'"),
        (lambda: registry.proximal["hubber"], "Did you mean 'huber'"),
        (lambda: Projected(3, "simplx"), "Did you mean 'simplex'"),
    ],
)
def test_a_wrong_argument_is_named_with_its_mend(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_rounding_level_asymmetry_is_fine():
    M = spd(np.random.default_rng(0), 4)
    assert ratio(TraceRatio(M + 1e-12 * SKEWED, T, 2)) == pytest.approx(ratio(TraceRatio(M, T, 2)))


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (TraceRatioLDA(), "y"),
        (RobustMetricLearner(n_links=40), "y"),
        (KernelMetricLearner(n_links=40), "y"),
        (OrthogonalKernelKMeans(2), "sample_weight"),
    ],
)
def test_rows_sorted_away_from_the_default_index_are_pointed_out(estimator, name):
    frame, values = pd.DataFrame(X), pd.Series(1 + (X[:, 0] > np.median(X[:, 0])))
    ordered = frame.sort_values(1)
    for rows, given in (ordered, values), (frame, values.sort_values()):
        with pytest.warns(DataWarning, match=rf"{name}\.loc\[X\.index\]"):
            estimator.fit(rows, **{name: given})
    # Warnings are errors here: none is due for one order, for an array, or for other labels.
    matched = values.loc[ordered.index]
    for given in matched, matched.to_numpy(), matched.rename("row {}".format):
        estimator.fit(ordered, **{name: given})
