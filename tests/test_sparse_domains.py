"""Sparse sets, the nonnegative Stiefel set, balls by rows and complex equations."""

import pickle
from itertools import combinations, product

import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import Bounds, LinearConstraint
from support import declare

from ratioopt import InputError, RatioProblem, SolverMismatchError, SumOfRatios, registry, solve
from ratioopt.domains import (
    Affine,
    Ball,
    Box,
    Constrained,
    Euclidean,
    Product,
    Simplex,
    Sparse,
    Sphere,
    Stiefel,
)
from ratioopt.problems import SharpeRatio, SparseRecovery
from ratioopt.terms import Dot, Linear, Quadratic, Residual, SquaredL2
from ratioopt.testing import check_operator


def scatters(p, seed=0, dtype=float):
    """Of correlated features in mixed units, on which greedy selection goes wrong."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3 * p, 3)) @ rng.normal(size=(3, p)) + 0.3 * rng.normal(size=(3 * p, p))
    M = rng.normal(size=(3, p)) + (1j * rng.normal(size=(3, p)) if dtype is complex else 0)
    units = 10 ** rng.uniform(-1, 1, p)
    return (M * units).conj().T @ (M * units), (X * units).T @ (X * units)


def trace_ratio(A, B, support, rank):
    """By bisection on the sum of the largest eigenvalues of A - λB."""
    A, B = A[np.ix_(support, support)], B[np.ix_(support, support)]
    low, high = 0.0, scipy.linalg.eigvalsh(A, B)[-1]
    for _ in range(45 * (rank > 1)):
        middle = (low + high) / 2
        gains = np.linalg.eigvalsh(A - middle * B)[-rank:].sum() > 0
        low, high = (middle, high) if gains else (low, middle)
    return high


def support_of(x):
    return set(np.flatnonzero(x.reshape(len(x), -1).any(axis=1)))


class Fisher(RatioProblem):
    sense = "max"

    def __init__(self, A, B, domain):
        self.A, self.B, self.domain = A, B, domain

    def numerator(self, W):
        return (W * (self.A @ W)).sum()

    def denominator(self, W):
        return (W * (self.B @ W)).sum()


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("k", "rank"), [(3, 1), (4, 2)])
def test_sparse_fisher_equals_brute_force(k, rank, plain):
    A, B = scatters(8)
    domain = Sparse(Sphere(8) if rank == 1 else Stiefel(8, rank), k)
    problem = Fisher(A, B, domain) if plain else declare(domain, Quadratic(A), Quadratic(B), "max")
    result = solve(problem)
    best = max(trace_ratio(A, B, support, rank) for support in combinations(range(8), k))
    assert result.ratio == pytest.approx(best, rel=1e-8)
    assert (result.converged, result.certified, len(support_of(result.x))) == (True, False, k)


def test_a_complex_entry_counts_once():
    A, B = scatters(6, dtype=complex)
    domain = Sparse(Sphere(6, dtype=complex), 2)
    result = solve(declare(domain, Quadratic(A), Quadratic(B), "max"))
    best = max(trace_ratio(A, B, support, 1) for support in combinations(range(6), 2))
    assert result.ratio == pytest.approx(best, rel=1e-8)
    assert np.count_nonzero(result.x) == 2


@pytest.mark.parametrize("inner", ["auto", "projected_gradient"])
@pytest.mark.parametrize("seed", range(2))
def test_converged_means_that_no_swap_is_better(inner, seed):
    (A, B), domain = scatters(9, seed), Sparse(Sphere(9), 3)
    result = solve(Fisher(A, B, domain), inner=inner, x0=np.eye(9)[seed])
    held = support_of(result.x)
    swaps = [[*held - {i}, j] for i, j in product(held, set(range(9)) - held)]
    assert result.converged
    assert max(trace_ratio(A, B, support, 1) for support in swaps) <= result.ratio * (1 + 1e-6)


def test_a_ratio_that_is_not_quadratic_is_not_priced_as_one():
    weights = np.array([1.0, 5.0, 2.0, 4.0, 3.0])

    class Quartic(RatioProblem):
        domain, denominator = Sparse(Sphere(5), 2), 1.0

        def numerator(self, x):
            return (weights * x**4).sum()

    assert solve(Quartic()).ratio == pytest.approx(1 / (1 / 1 + 1 / 2))


def test_a_feature_that_is_always_zero_is_passed_over():
    A, B = (np.pad(M, (1, 0)) for M in scatters(5))
    result = solve(Fisher(A, B, Sparse(Sphere(6), 2)))
    best = max(trace_ratio(A, B, support, 1) for support in combinations(range(1, 6), 2))
    assert result.converged
    assert result.ratio == pytest.approx(best, rel=1e-8)


def market(n):
    rng = np.random.default_rng(1)
    returns = rng.normal(size=(40, 2)) @ rng.normal(size=(2, n)) + rng.normal(size=(40, n))
    return rng.uniform(0.02, 0.2, n), np.cov(returns.T)


def test_the_best_three_assets_equal_enumeration():
    (mean, covariance), best = market(6), 0.0
    for held in (list(each) for k in (1, 2, 3) for each in combinations(range(6), k)):
        weights = np.linalg.solve(covariance[np.ix_(held, held)], mean[held])
        best = max(best, np.sqrt(weights @ mean[held]) * (weights.min() > 0))
    result = solve(SharpeRatio(mean, covariance, domain=Sparse(Simplex(6), 3)))
    assert result.ratio == pytest.approx(best, rel=1e-8)
    assert (result.converged, np.count_nonzero(result.x)) == (True, 3)


def test_two_assets_under_constraints_equal_a_grid():
    (mean, covariance), best = market(5), 0.0
    sector = np.array([1.0, 1, 0, 0, 0])
    rules = [Bounds(0, 0.6), LinearConstraint(sector, 0.45, 1)]
    for i, j in combinations(range(5), 2):
        X = np.zeros((201, 5))
        X[:, i], X[:, j] = np.linspace(0.4, 0.6, 201), np.linspace(0.6, 0.4, 201)
        X = X[X @ sector >= 0.45 - 1e-12]
        best = np.max(X @ mean / np.sqrt(((X @ covariance) * X).sum(axis=1)), initial=best)
    result = solve(SharpeRatio(mean, covariance, domain=Sparse(Constrained(Simplex(5), rules), 2)))
    assert result.ratio == pytest.approx(best, rel=1e-5)
    assert (result.converged, np.count_nonzero(result.x)) == (True, 2)
    assert result.x.max() <= 0.6
    assert result.x @ sector >= 0.45 - 1e-9


def test_an_entry_that_cannot_be_zero_stays_in_a_box():
    domain = Sparse(Box([0, 0, 0.5, -1, 0], 1), 2)
    result = solve(declare(domain, Dot([1, 2, -1, -3, 0]) + 5, Dot([0, 1, 0, 0, 0]) + 1, "max"))
    assert result.x == pytest.approx([0, 0, 0.5, -1, 0])


def test_a_sum_of_ratios_takes_a_sparse_set():
    gains = np.array([1.0, 4.0, 2.0, 3.0])

    class Saturating(SumOfRatios):
        sense, domain = "max", Sparse(Box(0, 1, shape=4), 2)

        def numerator(self, x):
            return gains * x

        def denominator(self, x):
            return 1 + x

    assert solve(Saturating()).x == pytest.approx([0, 1, 0, 1])


@pytest.mark.parametrize(
    "domain",
    [Sphere(5), Simplex(5, total=2), Box([-1, 0, 0.2, -2, 0], 0.7), Euclidean(5), Ball(5, 0.8)],
    ids=repr,
)
def test_a_sparse_projection_is_the_nearest_over_all_supports(domain):
    v, least = np.random.default_rng(0).normal(size=5), np.inf
    for support in map(list, combinations(range(5), 2)):
        if isinstance(domain, Box):
            z = np.where(np.isin(range(5), support), domain.project(v), 0.0)
        else:
            (z := np.full(5, -1e3 * isinstance(domain, Simplex)))[support] = v[support]
            z = domain.project(z)
        least = min(least, np.linalg.norm(z - v)) if np.allclose(domain.project(z), z) else least
    assert np.linalg.norm(Sparse(domain, 2).project(v) - v) == pytest.approx(least)


@pytest.mark.parametrize(
    "domain",
    [
        Sparse(Sphere(5), 2),
        Sparse(Stiefel(6, 2), 3),
        Sparse(Stiefel(4, 2, dtype=complex), 3),
        Sparse(Simplex(5), 2),
        Sparse(Box(-1, 2, shape=(3, 2)), 2),
        Stiefel(6, 3, nonnegative=True),
        Stiefel(3, 3, nonnegative=True),
        Ball((3, 2), [1, 2, 0.5], axis=1),
        Ball((3, 2), 0.5, axis=0, centre=1j),
        Affine([[1, 1j, 2], [2, 2j, 4], [0, 1, 1j]], [1, 2, 1j]),
    ],
    ids=repr,
)
def test_the_sets_pass_their_checks_and_pickle(domain):
    check_operator(domain)
    x = domain.random(np.random.default_rng(0))
    assert np.allclose(pickle.loads(pickle.dumps(domain)).project(x), x)


@pytest.mark.parametrize("name", ["sparse", "nonnegative_stiefel"])
def test_the_registered_projections_pass(name):
    check_operator(registry.projections[name])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sparse(Stiefel(5, 3), 2), "at least 3 nonzero rows"),
        (lambda: Sparse(Box(1, 2, shape=3), 2), "at least 3 nonzero entries"),
        (lambda: Sparse(Constrained(Simplex(4), Bounds(0, 0.4)), 2), "seems to be empty"),
        (lambda: Sparse(Sphere(3), 0), "k must be"),
        (lambda: Sparse(Stiefel(3, 2, metric=np.eye(3)), 2), "without a metric"),
        (lambda: Product(Sparse(Sphere(3), 2), Sphere(2)), "cannot be a factor"),
        (lambda: Stiefel(3, 2, nonnegative=True, dtype=complex), "needs real"),
        (lambda: Ball(3, axis=1), "of a matrix"),
        (lambda: Ball((3, 2), [1, 2], axis=1), "or 3 of them"),
        (lambda: Affine([[1, 1j], [1j, -1]], [1, 1]), "no solution"),
    ],
)
def test_a_bad_set_is_refused_with_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    "make", [lambda: Stiefel(7, 2, nonnegative=True), lambda: Constrained(Stiefel(7, 2), Bounds(0))]
)
@pytest.mark.parametrize("plain", [False, True])
def test_orthogonal_nmf_equals_the_best_of_all_partitions(make, plain):
    X = np.random.default_rng(0).random((7, 4)) ** 3

    class Factorisation(RatioProblem):
        domain, denominator = make(), 1.0

        def numerator(self, W):
            return ((X - W @ (W.T @ X)) ** 2).sum()

    result = solve(Factorisation() if plain else declare(make(), SquaredL2(Residual(X.T)), 1.0))
    parts = (np.array([True, *rest]) for rest in product([False, True], repeat=6) if not all(rest))
    kept = max(np.linalg.norm(X[p], 2) ** 2 + np.linalg.norm(X[~p], 2) ** 2 for p in parts)
    assert result.ratio == pytest.approx((X**2).sum() - kept, rel=1e-8)
    assert (result.converged, result.certified) == (True, False)
    assert result.x.min() == 0
    assert np.allclose(result.x.T @ result.x, np.eye(2))


def test_a_row_that_nothing_pulls_stays_zero():
    C = np.array([[3.0, 1], [1, 2], [-1, -1], [4, 0]])
    result = solve(declare(Stiefel(4, 2, nonnegative=True), Dot(C), 1.0, "max"))
    assert result.x == pytest.approx(np.array([[0.6, 0], [0, 1], [0, 0], [0.8, 0]]), abs=1e-5)
    assert not result.x[2].any()
    with pytest.raises(SolverMismatchError, match="swaps"):
        solve(declare(Stiefel(4, 2, nonnegative=True), Dot(C), 1.0), inner="manifold")


@pytest.mark.parametrize("inner", ["auto", "convex", "admm", "scipy"])
@pytest.mark.parametrize(("axis", "dtype"), [(1, complex), (0, float)])
def test_a_linear_gain_fills_each_ball(axis, dtype, inner):
    rng = np.random.default_rng(0)
    C = rng.normal(size=(3, 3)) + (1j * rng.normal(size=(3, 3)) if dtype is complex else 0)
    domain = Ball((3, 3), [1, 2, 0.1], axis=axis, dtype=dtype)
    result = solve(declare(domain, Dot(C), 1.0, "max"), inner=inner)
    assert result.ratio == pytest.approx(np.linalg.norm(C, axis=axis) @ [1, 2, 0.1], rel=1e-6)
    assert result.certified


def test_complex_equations_give_the_distortionless_beam():
    rng = np.random.default_rng(0)
    steering, root = np.exp(1j * np.arange(4)), rng.normal(size=(6, 4, 2)) @ [1, 1j]
    result = solve(declare(Affine([steering.conj()], [1]), SquaredL2(Linear(root)), 1.0))
    power = 1 / (steering.conj() @ np.linalg.solve(root.conj().T @ root, steering)).real
    assert result.ratio == pytest.approx(power, rel=1e-8)
    assert steering.conj() @ result.x == pytest.approx(1)


def test_a_complex_signal_is_recovered_from_fourier_samples():
    A, x = (
        np.exp(2j * np.pi * np.outer([0, 1, 3, 4, 7, 9, 12], np.arange(16)) / 16),
        np.zeros(16) + 0j,
    )
    x[[2, 11]] = 1 + 1j, -2j
    result = solve(SparseRecovery(A, A @ x))
    assert result.x == pytest.approx(x, abs=1e-9)
    assert np.count_nonzero(result.x) == 2
