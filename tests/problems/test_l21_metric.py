from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import scale
from support import (
    blobs,
    differences,
    draw_links,
    equation_6,
    generators,
    orthonormal,
    peak_bytes,
    same_subspace,
)

from ratioopt import ConvergenceWarning, DataWarning, InputError, admm, solve
from ratioopt.forms import Subproblem
from ratioopt.problems import L21Metric, TraceRatio
from ratioopt.solvers import ADMM, Manifold, Reweighted
from ratioopt.solvers._reweighted import _Plan

SOLVERS = ["reweighted", "admm", "manifold"]


@given(generators, st.integers(1, 4))
def test_the_objective_is_equation_6(rng, rank):
    A, B, W = rng.normal(size=(9, 5)), rng.normal(size=(7, 5)), orthonormal(rng, 5, rank)
    problem = L21Metric(A, B, rank)
    assert problem.numerator(W) / problem.denominator(W) == pytest.approx(
        equation_6(A, B, W), rel=1e-9
    )


def test_the_denominator_does_not_cancel():
    problem = L21Metric(np.eye(2), [[1.0, 1e-9]], 1)
    assert problem.denominator([[0.0], [1.0]]) == pytest.approx(0.5e-18, rel=1e-12, abs=0)


@pytest.mark.parametrize("scaled", [False, True])
def test_admm_runs_the_corrected_equations_sweep_by_sweep(scaled):
    rng = np.random.default_rng(0)
    A, B, W = rng.normal(size=(12, 5)), rng.normal(size=(9, 5)), orthonormal(rng, 5, 2)
    lam, mu, H = equation_6(A, B, W), 0.7, W
    splitting = Subproblem(L21Metric(A, B, 2), W, lam).split(scaled=scaled)
    a, b, beta = (splitting.constraints[name].weight for name in ("z0", "z1", "copy"))
    assert scaled or a == b == beta == 1
    Lambda, Sigma, Theta = (splitting.multipliers.get(name, 0) for name in ("z0", "z1", "copy"))

    def shrink_rows(M, threshold):
        return M * np.maximum(1 - threshold / np.linalg.norm(M, axis=1, keepdims=True), 0)

    for state in islice(admm.sweeps(splitting, mu=mu, schedule=admm.Geometric(rho=1.1)), 15):
        F = shrink_rows(A @ W - Lambda / (mu * a), 1 / (mu * a))
        G = shrink_rows(B - B @ W @ H.T - Sigma / (mu * b), lam / (mu * b))
        R = B - G - Sigma / (mu * b)
        U, _, Vt = np.linalg.svd(b * R.T @ B @ W + beta * W + Theta / mu, full_matrices=False)
        H = U @ Vt
        W = np.linalg.solve(
            a * A.T @ A + b * B.T @ B + beta * np.eye(5),
            A.T @ (a * F + Lambda / mu) + b * B.T @ R @ H + beta * H - Theta / mu,
        )
        Lambda = Lambda + mu * a * (F - A @ W)
        Sigma = Sigma + mu * b * (G - B + B @ W @ H.T)
        Theta = Theta + mu * beta * (W - H)
        mu *= 1.1
        ours = [*(state.x[name] for name in ("z0", "z1", "copy", "x")), *state.y.values()]
        for found, expected in zip(ours, (F, G, H, W, Lambda, Sigma, Theta), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-9)


def real_problem(name, standardised):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = scale(X) if standardised else X
    links = draw_links(y, 300, np.random.default_rng(0))
    return L21Metric.from_links(X, *links, 3), *differences(X, *links)


@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_every_solver_reaches_the_best_ratio_of_many_starts(name, standardised):
    problem, A, B = real_problem(name, standardised)
    rng = np.random.default_rng(1)
    best = min(solve(problem, x0=orthonormal(rng, A.shape[1], 3)).ratio for _ in range(8))
    for solver, tolerance in zip(SOLVERS, (1e-5, 1e-4, 1e-4), strict=True):
        result = solve(problem, inner=solver)
        assert result.ratio <= best * (1 + tolerance)
        assert result.ratio == pytest.approx(equation_6(A, B, result.x), rel=1e-7)
        assert np.abs(result.x.T @ result.x - np.eye(3)).max() <= 1e-10
        assert np.all(np.diff([step.ratio for step in result.history]) <= 0)
        assert not result.certified


@pytest.mark.parametrize(
    "solver",
    [
        ADMM(),
        ADMM(schedule=admm.Fixed(), mu=2),
        Reweighted(max_steps=0),
        Manifold(),
        Manifold(method="steepest_descent"),
        Manifold(method="trust_regions"),
    ],
    ids=repr,
)
def test_each_solver_returns_to_the_optimum_by_itself(solver, monkeypatch):
    problem, *_ = real_problem("wine", False)
    optimum = solve(problem)
    start = problem.domain.project(optimum.x + 0.02 * np.random.default_rng(0).normal(size=(13, 3)))
    for other in {ADMM, Manifold, Reweighted} - {type(solver)}:
        monkeypatch.delattr(other, "minimise")
    result = solve(problem, inner=solver, x0=start)
    assert result.history[0].ratio > 1.01 * optimum.ratio
    assert result.ratio == pytest.approx(optimum.ratio, rel=1e-5)
    assert result.n_starts == 1


def test_the_paper_s_schedule_freezes_short_and_says_so():
    problem, *_ = real_problem("wine", False)
    paper = ADMM(scaled=False, schedule=admm.Geometric(rho=1.1))
    with pytest.warns(ConvergenceWarning):
        result = solve(
            problem, inner=paper, x0=orthonormal(np.random.default_rng(0), 13, 3), max_iter=8
        )
    assert result.ratio > 1.001 * solve(problem).ratio


@given(generators, st.sampled_from([1e-8, 1.0, 1e8]))
def test_scale_and_rotation_change_nothing(rng, factor):
    A, B = differences(*blobs())
    turn, plain = orthonormal(rng, 5, 5), solve(L21Metric(A, B, 2))
    moved = solve(L21Metric(factor * A @ turn, factor * B @ turn, 2))
    assert moved.ratio == pytest.approx(plain.ratio, rel=1e-8)
    assert same_subspace(turn @ moved.x, plain.x, 1e-3)


def test_a_weight_of_two_is_a_repeated_link_and_zero_a_missing_one():
    X, must, cannot = blobs()
    weights = np.arange(80) % 3
    weighted = L21Metric.from_links(
        X, must, cannot, 2, must_weights=weights, cannot_weights=weights[::-1]
    )
    repeated = L21Metric.from_links(X, must.repeat(weights, 0), cannot.repeat(weights[::-1], 0), 2)
    for solver in SOLVERS:
        assert solve(weighted, inner=solver).ratio == pytest.approx(solve(repeated).ratio, rel=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_problem_lives_on_the_span(solver):
    X, must, cannot = blobs()
    embedding = orthonormal(np.random.default_rng(0), 9, 5)
    problem = L21Metric.from_links(X @ embedding.T, must, cannot, 3)
    result = solve(problem, inner=solver)
    assert problem.span_dimension == 5
    assert result.ratio == pytest.approx(
        solve(L21Metric.from_links(X, must, cannot, 3)).ratio, rel=1e-6
    )
    outside = problem.domain.project(result.x + 0.05)
    assert same_subspace(solve(problem, inner=solver, x0=outside).x, embedding, 1e-10)
    with pytest.raises(InputError, match=r"rank=6 is above .* span .* 5"):
        L21Metric.from_links(X @ embedding.T, must, cannot, 6)


def test_features_in_very_different_units_all_count_in_the_span():
    X, must, cannot = blobs()
    assert L21Metric.from_links(X * [1e4, 1, 1, 1, 1e-5], must, cannot, 2).span_dimension == 5


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_rank_that_fills_the_span_gives_a_constant(solver):
    A, B = differences(*blobs())
    result = solve(L21Metric(A, B, 5), inner=solver)
    assert result.converged
    assert result.ratio == pytest.approx(equation_6(A, B, np.eye(5)), rel=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("x0", [None, np.full((3, 1), 3**-0.5)])
def test_a_tie_at_zero_goes_to_the_largest_denominator(solver, x0):
    with pytest.warns(DataWarning, match="overfitting"):
        problem = L21Metric([[1, 0, 0]], [[0, 1, 0], [0, 0, 3], [1, 0, 0]], 1)
    result = solve(problem, inner=solver, x0=x0)
    assert (result.ratio, result.denominator) == (0, pytest.approx(3))
    assert result.converged


def test_many_links_race_on_a_sample_that_overfits_rare_features():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    X = np.c_[3 * np.eye(3)[y] + rng.normal(size=(3000, 3)), np.eye(3000, 30) * 0.1]
    pairs = rng.integers(3000, size=(40_000, 2))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    problem = L21Metric.from_links(X, pairs[same], pairs[~same], 2)
    assert problem.sample(rng) is not None
    assert solve(problem).ratio <= solve(problem, x0=np.eye(33, 2)).ratio * (1 + 1e-5)


@pytest.mark.parametrize("from_x0", [False, True])
def test_the_shortcuts_for_costly_matrices_reach_the_same_optimum(from_x0, monkeypatch):
    problem = L21Metric.from_links(*blobs(n=600, p=12, count=7000), 3)
    x0 = problem.domain.random(np.random.default_rng(0)) if from_x0 else None
    plain = solve(problem, inner=Reweighted(max_steps=0), x0=x0)
    monkeypatch.setattr("ratioopt.forms._curvature._CHEAP", 0)
    monkeypatch.setattr("ratioopt.problems._link_problem._SEARCH_BUDGET", 0)
    assert solve(problem, x0=x0).ratio == pytest.approx(plain.ratio, rel=1e-8)


def test_a_matrix_extrapolated_too_far_gives_way_to_the_true_one():
    problem = L21Metric.from_links(*blobs(n=200, p=6, count=300), 2)
    W = problem.domain.random(np.random.default_rng(0))
    subproblem = Subproblem(problem, W, problem.numerator(W) / problem.denominator(W))
    matrix = subproblem.majoriser().quadratic
    # Extrapolation from this turns the matrix into its negative.
    misled = replace(subproblem, memory=_Plan(matrix.n_rows, earlier=3 * matrix.toarray()))
    found, expected = (Reweighted().minimise(each).x for each in (misled, subproblem))
    assert same_subspace(found, expected)


def test_large_float32_data_agree_and_their_differences_are_never_stored():
    rng = np.random.default_rng(0)
    y = np.arange(22_000) % 4
    X = rng.normal(size=(22_000, 200)) + 2 * np.eye(4, 200)[y]
    first = rng.integers(22_000, size=60_000)
    must = np.c_[first, (first + 4 * rng.integers(1, 5000, 60_000)) % 22_000]
    cannot = np.c_[first, (must[:, 1] + rng.integers(1, 4, 60_000)) % 22_000]
    double, peak = peak_bytes(lambda: solve(L21Metric.from_links(X, must, cannot, 3)))
    assert double.n_starts < 30
    assert peak < 60_000 * 200 * 8 * 0.6
    for variant in (X.astype(np.float32), X + 1e8):
        result = solve(L21Metric.from_links(variant, must, cannot, 3))
        assert result.ratio == pytest.approx(double.ratio, rel=1e-4)
        assert np.abs(result.x.T @ result.x - np.eye(3)).max() < 1e-12


def test_wide_sparse_data_give_the_dense_result_without_becoming_dense():
    X, must, cannot = blobs(n=90, p=12, count=300)
    mixing = sparse.random_array((12, 100_000), density=1e-3, random_state=0).tocsr()
    wide = sparse.csr_array(X) @ mixing
    result, peak = peak_bytes(lambda: solve(L21Metric.from_links(wide, must, cannot, 2)))
    narrow = wide[:, np.unique(wide.indices)].toarray()
    assert result.ratio == pytest.approx(solve(L21Metric.from_links(narrow, must, cannot, 2)).ratio)
    assert peak < 90 * 100_000 * 8 / 2


def test_the_matrix_free_path_agrees_with_the_dense_one(monkeypatch):
    X, must, cannot = blobs(n=90, p=30, count=300)
    dense = solve(L21Metric.from_links(X, must, cannot, 2))
    for module in ("problems._subspace.span", "solvers._reweighted"):
        monkeypatch.setattr(f"ratioopt.{module}.DENSE_LIMIT", 10)
    problem = L21Metric.from_links(X, must, cannot, 2)
    assert problem.span_dimension is None
    assert solve(problem).ratio == pytest.approx(dense.ratio, rel=1e-6)


@pytest.mark.parametrize("kind", [L21Metric, TraceRatio])
@pytest.mark.parametrize("from_x0", [False, True])
def test_a_tie_is_broken_without_a_basis_too(monkeypatch, kind, from_x0):
    X, must, cannot = blobs(n=90, p=200, count=300)
    X[1], X[4] = X[0], X[1] + 1e-3 * X[4]  # equal and nearly equal rows
    with pytest.warns(DataWarning, match="overfitting"):
        dense = solve(kind.from_links(X, must, cannot, 1))
    for module in ("problems._subspace.span", "solvers._reweighted"):
        monkeypatch.setattr(f"ratioopt.{module}.DENSE_LIMIT", 10)
    with pytest.warns(DataWarning, match="overfitting"):
        problem = kind.from_links(X, must, cannot, 1)
    result = solve(problem, x0=np.eye(200, 1) if from_x0 else None)
    assert problem.span_dimension is None
    assert result.certified
    assert np.abs((X[must[:, 0]] - X[must[:, 1]]) @ result.x).max() < 1e-8
    assert result.denominator == pytest.approx(dense.denominator, rel=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_narrow_minimum_along_rare_features_is_found(solver):
    X, y = datasets.load_digits(return_X_y=True)
    X, links = scale(X), draw_links(y, 300, np.random.default_rng(1))
    A, B = differences(X, *links)
    problem = L21Metric.from_links(X, *links, 3)
    rare = [j for j in range(64) if B[:, j].any() and np.count_nonzero(A[:, j]) < 12]
    on_axes = min(equation_6(A, B, np.eye(64)[:, axes]) for axes in combinations(rare, 3))
    assert on_axes < solve(problem, x0=problem.domain.random(np.random.default_rng(0))).ratio
    assert solve(problem, inner=solver).ratio <= on_axes


@pytest.mark.parametrize("seed", range(4))
def test_admm_raises_a_penalty_at_which_it_cycles(seed):
    problem, *_ = real_problem("iris", True)
    best = solve(problem)
    x0 = problem.domain.project(best.x + 0.01 * np.random.default_rng(seed).normal(size=(4, 3)))
    result = solve(problem, inner=ADMM(mu=0.1), x0=x0, tol=1e-6)
    assert result.ratio == pytest.approx(best.ratio, rel=1e-4)
