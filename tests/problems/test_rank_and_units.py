"""Rank, definiteness and bounds hold in any units, and at the precision of the data."""

import warnings

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from support import blobs, spd

from ratioopt import ConvergenceWarning, DataWarning, InputError, Status, solve
from ratioopt.domains import Affine
from ratioopt.problems import L21Metric, RayleighQuotient, SharpeRatio, SparseTraceRatio, TraceRatio

SINGLE = {
    "float64": lambda M: M,
    "float32": np.float32,
    "once float32": lambda M: M.astype(np.float32).astype(float),
}


def referenced(rng, blocks):
    """aa' and aa' + bb' for blocks of channels, each less its mean, and their eigenvalues."""
    centring = scipy.linalg.block_diag(*(np.eye(n) - 1 / n for n in blocks))
    a, b = (centring @ rng.normal(size=(len(centring), 200)) for _ in range(2))
    A, B, span = a @ a.T, a @ a.T + b @ b.T, scipy.linalg.orth(centring)
    return A, B, scipy.linalg.eigvalsh(span.T @ A @ span, span.T @ B @ span)


@pytest.mark.parametrize("stored", SINGLE)
@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize(
    ("blocks", "units"),
    [
        ([16], np.ones(16)),
        ([6, 6], np.repeat([1e-13, 1e-5], 6)),
        ([4, 4, 4], np.repeat([1e6, 1e-6, 1], 4)),
        ([12], np.geomspace(1e-6, 1e6, 12)),
    ],
)
def test_a_rank_deficient_quotient_in_any_units(blocks, units, sense, stored):
    A, B, values = referenced(np.random.default_rng(len(blocks)), blocks)
    problem = RayleighQuotient(
        *(SINGLE[stored](M * np.outer(units, units)) for M in (A, B)), sense=sense
    )
    result, optimum = solve(problem), values[-(sense == "max")]
    assert problem.span_dimension == len(values)
    assert result.ratio == pytest.approx(optimum, rel=1e-9 if stored == "float64" else 1e-5)
    assert result.certified
    x = result.x * units
    assert x @ A @ x / (x @ B @ x) == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("stored", SINGLE)
def test_a_denominator_that_vanishes_up_to_rounding_is_a_pole(stored):
    B = referenced(np.random.default_rng(0), [8])[1]
    with pytest.warns(ConvergenceWarning, match="UNBOUNDED"):
        result = solve(RayleighQuotient(np.eye(8), SINGLE[stored](B), sense="max"))
    assert (result.status, result.bound) == (Status.UNBOUNDED, None)


def long_short_sharpe(A, B):
    mean = A[0].astype(float) / np.sqrt(A[0, 0]) + 1e-2 * np.sqrt(B.diagonal())
    budget = Affine(mean[None], [1])
    return SharpeRatio(mean, B, domain=budget)


def hermitian_quotient(A, B):
    turns = np.exp(1j * np.arange(len(A))).astype(np.result_type(A, np.complex64))
    return RayleighQuotient(*(M * np.outer(turns, turns.conj()) for M in (A, B)), sense="max")


@pytest.mark.parametrize(
    "build",
    [
        lambda A, B: RayleighQuotient(A, B, sense="max"),
        lambda A, B: RayleighQuotient(A, np.eye(len(A))),
        lambda A, B: TraceRatio(A, B, 2, sense="max"),
        lambda A, B: SparseTraceRatio(A, np.eye(len(A)), 2, gamma=0),
        hermitian_quotient,
        long_short_sharpe,
    ],
    ids=["quotient", "least eigenvalue", "trace ratio", "sparse", "hermitian", "sharpe"],
)
@pytest.mark.parametrize("weakest", [1e-1, 3e-3, 1e-3])
def test_float32_gives_the_float64_ratio_or_says_why_not(build, weakest):
    rng = np.random.default_rng(1)
    mixing = np.linalg.qr(rng.normal(size=(12, 12)))[0] * np.geomspace(1, weakest, 12)
    a, b = mixing @ rng.normal(size=(12, 200)), mixing @ rng.normal(size=(12, 8))
    A, B = a @ a.T, a @ a.T + b @ b.T
    clean = solve(build(A, B)).ratio
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ratio = solve(build(np.float32(A), np.float32(B))).ratio
    warned = any("single precision" in str(each.message) for each in caught)
    assert warned or ratio == pytest.approx(clean, rel=1e-4)
    assert not (warned and weakest == 1e-1)


@pytest.mark.parametrize("large", [1e7, 1e30])
def test_a_small_negative_eigenvalue_is_no_tie(large):
    result = solve(RayleighQuotient(np.diag([large, -1, 0]), np.eye(3)))
    assert (result.ratio, result.certified) == (pytest.approx(-1), True)


@pytest.mark.parametrize("kind", [TraceRatio, SparseTraceRatio])
@pytest.mark.parametrize(
    "B", [np.diag([1e7, 1, -1]), [[1e6, 0, 0], [0, 1e-9, 2e-9], [0, 2e-9, 1e-9]]]
)
def test_an_indefinite_denominator_is_refused(kind, B):
    with pytest.raises(InputError, match="B must be positive semidefinite"):
        kind(np.eye(3), B, 1)


@pytest.mark.parametrize("links", [0, 3, 100], ids=["matrices", "wide", "tall"])
def test_a_feature_too_small_to_tell_from_rounding_is_named(links):
    X, pairs = np.random.default_rng(0).normal(size=(400, 8)), np.arange(400).reshape(2, -1, 2)

    def build(X):
        if links:
            return TraceRatio.from_links(X, *pairs[:, :links], 6 if links == 3 else 1)
        return RayleighQuotient(np.cov(X[:200].T), np.cov(X[200:].T))

    with pytest.warns(DataWarning, match=r"Feature\(s\) \[2\] vary by under 1e-14"):
        build(X * np.r_[1e8, 1e8, 1e-9, np.full(5, 1e8)])
    build(X * np.r_[1e6, 1e6, 1e-6, np.full(5, 1e6)])
    if links:  # their offset shows that the last bits of a constant are rounding
        build(np.c_[X, 1 + 2e-16 * np.sign(X[:, 0])])


def test_cancellation_in_a_constant_feature_is_not_a_feature():
    X, y = np.random.default_rng(0).normal(size=(300, 3)), np.arange(300) % 2
    X[:, 0] += y

    def quotient(X):
        within = sum(np.cov(X[y == c].T) for c in (0, 1))
        return RayleighQuotient(np.cov(X.T), within, sense="max")

    for constant in (0.1, 1234.567):
        padded = quotient(np.c_[X, np.full(300, constant)])
        assert padded.span_dimension == 3
        assert solve(padded).ratio == pytest.approx(solve(quotient(X)).ratio)


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize("n", [8, 60])
def test_a_trace_ratio_finds_its_optimum_among_small_features(n, sense):
    """Columns in the large features, which are all worse, would swamp those in the small ones."""
    rng, sign = np.random.default_rng(n), 1 if sense == "min" else -1
    A, B = sign * spd(rng, 2 * n), spd(rng, 2 * n)
    A[:n, :n] += 1e3 * np.eye(n)
    small = solve(TraceRatio(A[n:, n:], B[n:, n:], 3, sense="min")).ratio
    order, units = rng.permutation(2 * n), np.repeat([1e4, 1e-4], n)
    A, B = ((M * np.outer(units, units))[np.ix_(order, order)] for M in (A, B))
    result = solve(TraceRatio(sign * A, B, 3, sense=sense))
    assert sign * result.ratio <= small
    assert result.certified


@pytest.mark.parametrize(("form", "small"), [(aslinearoperator, 0.01), (sparse.csr_array, 1e-14)])
def test_the_lowest_eigenvalue_is_not_lost_without_a_matrix(form, small):
    a, b = np.r_[1, np.linspace(2, 3, 2999), small / 2], np.r_[np.ones(3000), small]
    A, B = form(sparse.diags_array(a)), form(sparse.diags_array(b))
    assert solve(RayleighQuotient(A, B)).ratio == pytest.approx(0.5)
    assert solve(TraceRatio(A, B, 2)).ratio == pytest.approx((1 + small / 2) / (1 + small))


def test_a_rank_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="Not enough memory for rank=50,000"):
        TraceRatio(sparse.eye_array(100_000), sparse.eye_array(100_000), 50_000)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("copies", [2, 40])
def test_the_span_of_links_does_not_depend_on_units(copies, dtype):
    X, must, cannot = blobs(n=60, p=6)
    units = np.tile(np.geomspace(1e-6, 1e6, 6), copies)
    problem = L21Metric.from_links((np.tile(X, copies) * units).astype(dtype), must, cannot, 2)
    assert problem.span_dimension == 6


def test_a_tie_is_found_in_a_small_feature():
    A, B = np.array([[1e6, 0, 1], [2e6, 0, -1]]), np.array([[1e6, 1e-6, 0], [0, 0, 1], [1, 0, 0]])
    for build in (lambda: L21Metric(A, B, 1), lambda: TraceRatio(A.T @ A, B.T @ B, 1)):
        with pytest.warns(DataWarning, match="overfitting"):
            assert np.abs(solve(build()).x.ravel()) == pytest.approx([0, 1, 0], abs=1e-20)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(5))
def test_equations_hold_in_any_units(seed, dtype):
    rng = np.random.default_rng(seed)
    M, units = rng.normal(size=(5, 12)) * (rng.random((5, 12)) < 0.7), 10 ** rng.uniform(-6, 6, 12)
    M, x = np.r_[M, M[:1] + M[1:2]] * 10 ** rng.uniform(-6, 6, (6, 1)), rng.normal(size=12)
    domain = Affine((M / units).astype(dtype), (M @ x).astype(dtype))
    assert domain.normals.shape == (12, 5)
    np.testing.assert_allclose(domain.normals.T @ domain.normals, np.eye(5), atol=1e-14)
    nearest = domain.project(units * rng.normal(size=12)) / units
    errors = np.abs(M @ (nearest - x)) / (np.abs(M) @ (np.abs(nearest) + np.abs(x)))
    assert errors.max() < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("offset", [0, 1e6])
def test_features_that_few_of_many_rows_have_count_in_the_span(offset):
    X = np.c_[np.random.default_rng(0).normal(size=(9000, 3)), np.zeros((9000, 4))]
    X[[1001, 2002, 3003], [3, 4, 5]] = 1e-3, 1, 1e3
    X = np.c_[X, X[:, 4] - X[:, 0]] + offset
    must, cannot = (np.c_[np.arange(9000 - gap), np.arange(gap, 9000)] for gap in (1, 2))
    assert L21Metric.from_links(X, must, cannot, 2).span_dimension == 6
