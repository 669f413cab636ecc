"""CONVERGED is a claim. These inputs once got it wrongly, and each stands for its kind."""

import warnings

import autograd.numpy as anp
import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import LinearConstraint, linprog, minimize, minimize_scalar, nnls
from sklearn.datasets import load_breast_cancer
from support import Rayleigh, declare, opaque, spd

from ratioopt import ConvergenceWarning, DataWarning, ProblemError, Status, SumOfRatios, solve
from ratioopt.domains import Affine, Box, Euclidean, Projected, Simplex, Sphere, Stiefel
from ratioopt.problems import LinearFractional, SparseRecovery
from ratioopt.solvers import InnerResult, Solver
from ratioopt.terms import L1, Linear, Quadratic
from ratioopt.testing import check_problem


class Idle(Solver):
    def minimise(self, subproblem):
        return InnerResult(subproblem.x)


def quietly(problem, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solve(problem, **options)


def assert_solved(result, optimum, rel=1e-6):
    assert (result.ratio, result.converged) == (pytest.approx(optimum, rel=rel), True)
    assert result.stationarity < 1e-4


def bump(unit=1.0):
    return declare(Euclidean(1), lambda x: x[0] / unit, lambda x: 1 + (x[0] / unit) ** 2, "max")


@pytest.mark.parametrize(("seed", "unit"), [*((seed, 1) for seed in range(8)), (4, 1e-6), (4, 1e6)])
def test_a_bump_is_found_from_every_seed(seed, unit):
    assert_solved(solve(bump(unit), rng=seed), 0.5)


@pytest.mark.parametrize(
    ("problem", "x0"),
    [
        (bump(), [-3.0]),
        (declare(Euclidean(1), lambda x: x[0] ** 2, lambda x: 1 + x[0] ** 2, "max"), [1.0]),
        (declare(Euclidean(2), lambda x: 1 + anp.exp(-x[0]) + (x[1] - 1) ** 2, 1), [0.0, 0.0]),
        (declare(Box(0, np.inf, shape=1), lambda x: anp.exp(-x[0]), 1), [1.0]),
        (
            declare(Box(0, np.inf, shape=2), lambda x: 2 + x[0] + 3 * x[1], lambda x: 1 + x[0]),
            [1, 1],
        ),
    ],
)
def test_a_run_that_goes_off_to_infinity_is_never_converged(problem, x0):
    with pytest.warns(ConvergenceWarning, match="no point attains"):
        assert solve(problem, x0=x0).status is Status.STALLED


def test_an_optimum_that_a_flat_region_attains_is_converged():
    problem = declare(Euclidean(1), lambda x: 1 + anp.maximum(1 - x[0], 0) ** 2, 1)
    assert_solved(solve(problem, x0=[-3.0]), 1)


@pytest.mark.parametrize("domain", [Box(0, 2, shape=2), Euclidean(2)], ids=str)
@pytest.mark.parametrize("size", [0, 1e-17, 1e-40])
def test_the_size_of_x_is_no_length(domain, size):
    problem = declare(domain, lambda x: 1 + anp.sum((x - 1) ** 2), 2)
    assert_solved(solve(problem, x0=[size, size]), 0.5)
    assert not quietly(problem, x0=[size, size], inner=Idle()).converged


def test_watts_beside_hertz():
    gains = np.array([1e7, 3e7, 1e8])
    problem = declare(
        Box([0] * 3 + [1e3] * 3, [1] * 3 + [2e7] * 3),
        lambda x: anp.sum(x[3:] * anp.log2(1 + gains * x[:3] / x[3:])),
        lambda x: 0.1 + anp.sum(x[:3]) + 1e-7 * anp.sum(x[3:]),
        "max",
    )
    check_problem(problem, rng=18)
    assert_solved(solve(problem, rng=18), 16_952_666, rel=1e-7)


def test_a_kink_in_small_units():
    problem = declare(Euclidean(2), L1(Linear(np.diag([1, 1e-6]), offset=[-1, -1])) + 1, 1)
    assert_solved(solve(problem), 1)
    assert not quietly(problem, x0=[1, 0], inner=Idle()).converged


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "domain", [Box(0, np.inf, shape=3), Projected(3, "orthant")], ids=["box", "projected"]
)
def test_nonnegative_least_squares_with_a_tiny_column(domain, seed):
    rng = np.random.default_rng(seed)
    A, b = rng.random((8, 3)) * [1, 1, 1e-7], rng.random(8)
    result = solve(declare(domain, lambda x: anp.sum((A @ x - b) ** 2), 1), rng=seed)
    assert_solved(result, nnls(A, b)[1] ** 2)


def test_a_rayleigh_quotient_of_raw_features():
    X, y = load_breast_cancer(return_X_y=True)
    A, B = np.cov(X[y == 0].T), np.cov(X.T)
    assert_solved(solve(Rayleigh(A, B)), scipy.linalg.eigh(A, B)[0][-1])


@pytest.mark.parametrize("style", ["methods", "terms"])
def test_a_quotient_whose_best_features_are_tiny(style):
    rng, units = np.random.default_rng(3), 10.0 ** np.array([6, 3, -3, -6])
    A, B = spd(rng, 4), spd(rng, 4)
    scaled = [M * np.outer(units, units) for M in (A, B)]
    problem = Rayleigh(*scaled)
    if style == "terms":
        problem = declare(Sphere(4), *map(Quadratic, scaled), "max")
    assert_solved(solve(problem), scipy.linalg.eigh(A, B)[0][-1])


@pytest.mark.parametrize("flat", ["free", "affine"])
def test_a_shallow_valley_of_correlated_variables_is_no_optimum(flat):
    def valley(x):
        return 1 + 1e10 * (x[0] - x[1]) ** 2 + (x[0] + x[1] - 2) ** 2

    domain = Euclidean(3) if flat == "free" else Affine([[1, 1, 1]], [0])
    assert not quietly(declare(domain, valley, 1), x0=[0, 0, 0], inner=Idle()).converged
    assert_solved(solve(declare(domain, valley, 1), x0=[0, 0, 0]), 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_maximum_is_solved(seed):
    inputs, outputs = np.random.default_rng(seed).uniform(1, 10, (2, 8, 2))

    def scores(x):
        return (outputs @ x[:2]) / (inputs @ x[2:])

    problem = declare(
        Box(1e-9, 1, shape=4), lambda x: scores(x)[0], lambda x: anp.max(scores(x)), "max"
    )
    A_ub, A_eq = np.c_[outputs, -inputs], [[0, 0, *inputs[0]]]
    optimum = -linprog([*-outputs[0], 0, 0], A_ub, np.zeros(8), A_eq, [1]).fun
    assert_solved(solve(problem, x0=np.full(4, 0.5)), optimum)


@pytest.mark.parametrize(
    ("domain", "numerator"),
    [
        (Sphere(4), lambda x: anp.sum([1, 2, 3, 4] * x**2, where=[True, True, False, False])),
        (Stiefel(3, 2), lambda W: anp.sum(anp.linalg.norm(np.tri(3) @ W, axis=1, keepdims=True))),
    ],
)
def test_a_gradient_that_autograd_gets_wrong_is_refused(domain, numerator):
    with pytest.raises(ProblemError, match=r"Declared\.numerator"):
        solve(declare(domain, opaque(numerator), lambda x: anp.sum(x**2), "max"))


def test_what_autograd_cannot_follow_is_our_own_error():
    with pytest.raises(ProblemError, match=r"autograd cannot differentiate Declared\.numerator"):
        solve(declare(Sphere(3), lambda x: anp.sum(anp.pad(x, 1, "edge") ** 2), 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_projection_that_is_no_nearest_point_stalls_below_the_optimum(seed):
    rng = np.random.default_rng(seed)
    A, B = spd(rng, 4), spd(rng, 4)

    def whiten(V):
        values, vectors = np.linalg.eigh(V.T @ B @ V)
        return V @ (vectors / np.sqrt(values)) @ vectors.T

    domain = Projected((4, 2), whiten, compact=True)
    result = quietly(declare(domain, lambda W: anp.sum(W * (A @ W)), 1, "max"), max_iter=40)
    assert (result.status, result.certified) == (Status.STALLED, False)
    assert result.ratio < scipy.linalg.eigh(A, B)[0][-2:].sum()


def test_a_projection_by_an_iterative_solver():
    G, h, asked = np.array([[1.0, 2.0], [3.0, 1.0]]), np.array([2.0, 3.0]), []

    def project(v):
        asked.append(np.linalg.norm(v))
        options = {
            "bounds": [(0, None)] * 2,
            "constraints": LinearConstraint(G, ub=h),
            "tol": 1e-12,
        }
        return minimize(lambda z: (z - v) @ (z - v) / 2, 0 * v, jac=lambda z: z - v, **options).x

    problem = declare(
        Projected(2, project), lambda x: 3 * x[0] + 4 * x[1], lambda x: 2 + x @ x, "max"
    )
    on_edge = minimize_scalar(lambda t: -(4 + t) / (2 + t**2 + (1 - t / 2) ** 2), bounds=(0, 0.8))
    assert_solved(solve(problem, x0=[0.1, 0.1]), -on_edge.fun, rel=1e-5)
    assert max(asked) < 1e4


@pytest.mark.parametrize(
    ("problem", "x0", "optimum"),
    [
        (Rayleigh(np.diag([1.0, 2, 3]), np.eye(3)), [1, 0, 0], 3),
        (Rayleigh(np.diag([1.0, 2, 3]), np.eye(3)), [0, 1, 0], 3),
        (declare(Box(-1, 1, shape=2), lambda x: 2 + x[0] * x[1], 1), [0, 0], 1),
        (declare(Box(-1, 1, shape=1), lambda x: 2 + x[0] ** 3, 1), [0], 1),
        (declare(Box(0, 1, shape=3), lambda x: x[0] * x[1] * x[2], 1, "max"), [0, 0, 0], 1),
        (declare(Box(-1, 1, shape=2), 3 - L1(), 1), [0, 0], 1),
        (declare(Stiefel(2, 2), lambda W: anp.sum((W + np.eye(2)) ** 2) + 1, 1), np.eye(2), 1),
    ],
)
def test_a_start_at_a_maximum_or_a_saddle_is_left(problem, x0, optimum):
    assert_solved(solve(problem, x0=x0), optimum)


def test_a_start_in_the_wrong_half_of_the_orthogonal_group_is_left():
    problem = declare(Stiefel(2, 2), lambda W: anp.sum((W - np.diag([1, -1])) ** 2), 1)
    result = quietly(problem, x0=np.eye(2))
    assert (result.status, result.ratio) == (Status.CONVERGED, pytest.approx(0, abs=1e-12))


@pytest.mark.parametrize("inner", ["auto", "projected_gradient"])
def test_a_gain_that_shows_only_at_a_tiny_denominator(inner):
    problem = LinearFractional([9e-11, -0.65], [4.4e-11, 0.43], Simplex(2), sense="max")
    assert_solved(solve(problem, inner=inner, x0=[0.5, 0.5]), 9 / 4.4)


@pytest.mark.parametrize("inner", ["admm", Idle()])
def test_a_solver_that_misses_a_gain_at_a_tiny_denominator_stalls(inner):
    problem = LinearFractional([9e-11, -0.65], [4.4e-11, 0.43], Simplex(2), sense="max")
    result = quietly(problem, inner=inner, x0=[0.5, 0.5])
    assert (result.status, result.certified) == (Status.STALLED, False)


@pytest.mark.parametrize("seed", range(3))
def test_a_denominator_that_is_all_rounding_is_never_converged(seed):
    returns = np.random.default_rng(seed).normal(0.3, 1, (4, 12))
    mean, covariance = returns.mean(axis=0), np.cov(returns.T)
    problem = declare(
        Simplex(12), lambda x: mean @ x, lambda x: anp.sqrt(x @ covariance @ x), "max"
    )
    assert quietly(problem, x0=np.full(12, 1 / 12)).status is Status.UNBOUNDED


def test_a_solution_on_many_kinks_is_converged():
    assert solve(SparseRecovery([[4, 1, 0], [1, 9, 2]], [1, 2])).converged


@pytest.mark.parametrize("numerator", [lambda x: anp.sum(x**2), lambda x: anp.sum((x - 0.3) ** 2)])
def test_an_optimum_of_zero_is_converged_but_a_small_ratio_is_no_evidence(numerator):
    result = solve(declare(Euclidean(2), numerator, 1), x0=[1, 2])
    assert (result.converged, result.ratio < 1e-20) == (True, True)
    tiny = declare(Euclidean(2), lambda x: 1e-30 * (1 + numerator(x)), 1)
    assert not quietly(tiny, x0=[1, 2], inner=Idle()).converged


def test_a_plain_subclass_gets_several_starts_unless_it_names_its_own():
    wells = declare(Box(-2, 2, shape=1), lambda x: 2 + (x[0] ** 2 - 1) ** 2 + x[0] / 4, 1)
    assert all(solve(wells, rng=seed).x[0] < 0 for seed in range(5))
    wells.starts = lambda rng: [np.ones(1)]
    assert solve(wells).n_starts == 1


def test_constraints_on_the_problem_are_pointed_to_the_domain():
    problem = declare(Simplex(2), lambda x: 1 + x @ x, 1, constraints=[LinearConstraint([1, 0], 1)])
    with pytest.warns(DataWarning, match="Constrained"):
        solve(problem)


def peak(x):
    return anp.exp(-anp.sum((x - 300) ** 2))


class Peaks(SumOfRatios):
    sense, domain, denominator = "max", Euclidean(2), 1

    def numerator(self, x):
        return anp.exp(-((x - 300) ** 2))


@pytest.mark.parametrize(
    ("problem", "optimum"),
    [
        (declare(Euclidean(2), peak, lambda x: 1 + anp.sum((x - 300) ** 2), "max"), 1),
        (declare(Box(0, 1000, shape=2), lambda x: 1 + peak(x), 1, "max"), 2),
        (declare(Box(0, 1000, shape=2), 1, lambda x: 1 + peak(x)), 0.5),
        (Peaks(), 2),
    ],
)
def test_a_plateau_of_underflow_is_not_converged(problem, optimum):
    with pytest.warns(ConvergenceWarning, match="STALLED.*underflow"):
        assert not solve(problem).converged
    assert_solved(solve(problem, x0=[299, 301]), optimum)


@pytest.mark.parametrize(
    "numerator",
    [
        lambda x: 1 + 0 * x[0],
        lambda x: 1 + anp.maximum(1 - x[0], 0) ** 2,
        lambda x: 1 + anp.exp(-100 * x[0]),
    ],
    ids=["constant", "hinge", "saturated"],
)
def test_a_level_optimum_is_converged(numerator):
    assert_solved(solve(declare(Box(0, 10, shape=1), numerator, 1), x0=[9]), 1)
