"""`CvxpyRatio`, against water-filling, enumeration and closed forms."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq, linprog, minimize_scalar

from ratioopt import (
    ConvergenceWarning,
    InputError,
    ProblemError,
    SolverMismatchError,
    Status,
    compare,
    explain,
    solve,
)
from ratioopt.problems import CvxpyRatio


def efficiency(n, seed=0):
    gains, p = 10 * np.random.default_rng(seed).exponential(size=n), cp.Variable(n, nonneg=True)
    budget = cp.Parameter(value=n / 10)
    rate = cp.sum(cp.log1p(cp.multiply(gains, p)))
    return CvxpyRatio(rate, 1 + cp.sum(p), [cp.sum(p) <= budget], sense="max"), gains, budget


def water_filling(gains, budget):
    def power(level):
        return np.maximum(level - 1 / gains, 0)

    def loss(level):
        return -np.log1p(gains * power(level)).sum() / (1 + power(level).sum())

    highest = brentq(lambda level: power(level).sum() - budget, 0, 1e9, xtol=1e-15)
    limits = 1 / gains.max(), highest
    best = minimize_scalar(loss, bounds=limits, method="bounded", options={"xatol": 1e-12})
    return -min(best.fun, loss(highest))


def assert_certified(result, optimum, sense):
    assert result.certified
    assert result.ratio == pytest.approx(optimum, rel=2e-8)
    assert (result.bound >= optimum) if sense == "max" else (result.bound <= optimum)
    assert result.feasibility <= 1e-8


@pytest.mark.parametrize("n", [20, 200])
def test_energy_efficiency_equals_water_filling_as_a_parameter_changes(n):
    problem, gains, budget = efficiency(n)
    for budget.value in (n / 10, 0.1):
        result = solve(problem)
        assert_certified(result, water_filling(gains, budget.value), "max")
        np.testing.assert_array_equal(problem.variables[0].value, result.x)
        assert problem.numerator.value == result.numerator


@pytest.mark.parametrize("sense", ["min", "max"])
def test_a_binary_ratio_equals_enumeration(sense):
    rng = np.random.default_rng(1)
    c, (d, weights), x = (
        rng.normal(size=12),
        rng.uniform(1, 3, (2, 12)),
        cp.Variable(12, boolean=True),
    )
    result = solve(CvxpyRatio(c @ x, d @ x, [weights @ x >= 7], sense=sense))
    points = np.array([p for p in itertools.product([0, 1], repeat=12) if weights @ p >= 7])
    ratios = (points @ c) / (points @ d)
    assert_certified(result, getattr(ratios, sense)(), sense)
    np.testing.assert_array_equal(x.value, points[getattr(ratios, f"arg{sense}")()])


def test_the_worst_ratio_equals_the_perron_solution():
    rng, p = np.random.default_rng(2), cp.Variable(10, nonneg=True)
    G = rng.uniform(0, 0.2, (10, 10)) * (1 - np.eye(10))
    result = solve(CvxpyRatio(p, G @ p + 0.1, [cp.sum(p) <= 4], sense="max"))
    assert_certified(result, 1 / np.linalg.eigvals(G + 0.1 / 4).real.max(), "max")
    assert result.n_iter < 10
    np.testing.assert_allclose(result.ratios, p.value / (G @ p.value + 0.1))


def test_several_variables_cones_and_complex_values():
    X, z, t = cp.Variable((2, 2), PSD=True), cp.Variable(2, complex=True), cp.Variable()
    h, A = np.array([3, 4j]), np.array([[2.0, 1.0], [1.0, 2.0]])
    above = cp.trace(A @ X) + cp.real(h @ z) + cp.sqrt(t)
    problem = CvxpyRatio(above, 1 + t, [cp.trace(X) == 1, cp.norm(z) <= 1], sense="max")
    result = solve(problem)
    assert_certified(result, 4 + np.sqrt(16.25), "max")
    assert [np.shape(value) for value in result.x] == [(2, 2), (2,), ()]
    assert solve(problem, x0=result.x).n_iter <= 2
    assert explain(problem).fitting == ["cvxpy"]
    report = compare(problem, ["cvxpy", "SCS"], progress=True)
    assert report.agree
    assert t.value == report.results[report.best].x[2]


x = cp.Variable(name="x")


@pytest.mark.parametrize(
    ("above", "below", "constraints", "sense", "optimum"),
    [
        (cp.square(x) - 4, x, [x >= 1], "min", -3),
        (-cp.square(x) - 4, x, [x >= 1], "max", -4),
        (x, 1 + cp.square(x), [], "max", 0.5),
        (x - 1, 1 + cp.square(x), [], "min", -(1 + np.sqrt(2)) / 2),
        (cp.abs(x) + 1, cp.sqrt(x), [], "min", 2),
        (cp.maximum(x, 30 * x - 2900) + 3900, x, [x >= 1, x <= 200], "min", 35),
        (cp.abs(x - 1e6) + 10, 1 + x, [x >= 0], "min", 10 / (1e6 + 1)),
        (1e-9 * x, 1 + 1e-9 * x, [1e-20 * x <= 3e-11, x >= 0], "max", 0.75),
        (x, 1 + cp.exp(x - 1), [x <= 1e6, 1e-12 * x <= 1e-12], "max", 0.5),
        (1e-9 * (cp.square(x) + 4), 1e6 * x, [x >= 1], "min", 4e-15),
    ],
)
def test_either_sign_where_that_is_convex(above, below, constraints, sense, optimum):
    assert_certified(solve(CvxpyRatio(above, below, constraints, sense=sense)), optimum, sense)


def test_small_coefficients_count_for_a_named_solver():
    rng, y = np.random.default_rng(0), cp.Variable(6)
    A, c, d = rng.uniform(0, 1, (4, 6)), rng.normal(size=6), rng.uniform(1, 2, 6)
    problem = CvxpyRatio(c / 1e9 @ y + 0.3, d / 1e9 @ y + 1, [A @ y <= 1e9, y >= 0], sense="max")
    rows, total = np.c_[A, -np.ones(4)], [[*d, 1]]
    optimum = -linprog([*-c, -0.3], rows, np.zeros(4), total, [1]).fun
    assert_certified(solve(problem, inner="CLARABEL"), optimum, "max")


def test_a_ratio_of_zero_and_a_ratio_on_a_cone_converge():
    assert solve(CvxpyRatio(cp.abs(x - 2), cp.sqrt(x), [x >= 1])).ratio == pytest.approx(
        0, abs=1e-9
    )
    y = cp.Variable(3, nonneg=True)
    assert solve(CvxpyRatio([3, 4, -1] @ y, cp.norm(y), sense="max")).ratio == pytest.approx(5)


@pytest.mark.parametrize(
    ("above", "below", "constraints", "status"),
    [
        (x, 2, [], Status.UNBOUNDED),
        (1 + x, x, [x >= 0, x <= 1], Status.UNBOUNDED),
        (1 + cp.sqrt(x), x, [x <= 1], Status.UNBOUNDED),
        (cp.log(x), 1, [], Status.UNBOUNDED),
        (x, 1 + x, [x >= 0], Status.STALLED),
    ],
)
def test_a_ratio_without_an_optimum(above, below, constraints, status):
    with pytest.warns(ConvergenceWarning):
        result = solve(CvxpyRatio(above, below, constraints, sense="max"))
    assert result.status is status
    assert not result.certified


@pytest.mark.parametrize(
    ("above", "below", "constraints", "cause"),
    [
        (cp.sqrt(x), 1, [], "numerator must be convex, but .* is concave"),
        (3 + cp.exp(cp.sqrt(x)), 1, [], r"numerator .* verify the curvature of exp\("),
        (cp.abs(x), cp.square(x), [], "denominator must be concave"),
        (x + 1, cp.square(x), [x >= 1, x <= 2], "best ratio is positive"),
        (x - 3, cp.sqrt(x), [x >= 1, x <= 9], "best ratio is negative"),
        (x, 1, [x >= 0, cp.square(x) >= 1], r"constraints\[1\]"),
        (x, 1, [x >= 1, x <= 0], "empty"),
        (x, x - 2, [x >= 0, x <= 1], "denominator must be positive"),
        (x, 1, [True], "no cvxpy constraint"),
        (x + cp.Parameter(), 1, [x >= 0], "has no value"),
    ],
)
def test_a_refusal_names_the_part(above, below, constraints, cause):
    with pytest.raises((ProblemError, InputError), match=cause):
        solve(CvxpyRatio(above, below, constraints))


def test_solvers_that_do_not_fit():
    with pytest.raises(SolverMismatchError, match="cvxpy"):
        solve(efficiency(3)[0], inner="admm")
    with pytest.raises(SolverMismatchError, match="integers and cones"):
        solve(CvxpyRatio(cp.exp(cp.Variable(integer=True)), 1))


def test_budgets_and_callbacks():
    problem = efficiency(20)[0]
    assert solve(problem, callback=lambda result: True).status is Status.STOPPED
    for budget, status in ({"max_iter": 0}, Status.MAX_ITER), ({"max_time": 0}, Status.MAX_TIME):
        with pytest.warns(ConvergenceWarning):
            result = solve(problem, **budget)
        assert result.status is status
        assert result.n_iter <= 1
        np.testing.assert_array_equal(problem.variables[0].value, result.x)


def test_an_affine_denominator_that_changes_sign_is_refused():
    x = cp.Variable()
    with pytest.raises(ProblemError, match="denominator is negative"):
        solve(CvxpyRatio(1, x - 0.1, [x >= 0, x <= 1]))


@pytest.mark.parametrize("size", [1e3, 1e5, 1e7])
def test_a_far_optimum_on_an_open_set_is_not_taken_for_infinity(size):
    x = cp.Variable(2, nonneg=True)
    result = solve(CvxpyRatio(size - 4 * cp.sum(x), size + x[0] + 3 * x[1], [x[0] <= size]))
    assert result.converged
    assert result.ratio == pytest.approx(-1.5, rel=1e-8)


@pytest.mark.parametrize("wealth", [1, 1e6, 1e9])
def test_holdings_in_any_currency(wealth):
    rng = np.random.default_rng(0)
    mean, risks = rng.uniform(1e-4, 1e-3, 30), rng.uniform(0.01, 0.03, 30)
    x = cp.Variable(30, nonneg=True)
    risk = cp.norm(cp.multiply(risks, x))
    result = solve(CvxpyRatio(mean @ x, risk, [cp.sum(x) == wealth], sense="max"))
    assert result.converged
    assert result.ratio == pytest.approx(np.linalg.norm(mean / risks), rel=1e-7)


def test_a_start_is_found_on_a_whole_subspace():
    x = cp.Variable(2)
    result = solve(CvxpyRatio(np.array([3, 4]) @ x, cp.norm(x), [cp.sum(x) == 0], sense="max"))
    assert result.ratio == pytest.approx(0.5**0.5, rel=1e-7)


def test_a_diagonal_variable():
    D = cp.Variable((3, 3), diag=True)
    result = solve(CvxpyRatio(cp.trace(D), 1 + D[0, 0], [cp.diag(D) >= 1, cp.diag(D) <= 2]))
    np.testing.assert_allclose(result.x, np.diag([2, 1, 1]), atol=1e-7)


def test_a_finite_set_equals_enumeration():
    y, values = cp.Variable(2), [-1, 0.5, 4]
    rules = [cp.FiniteSet(y, values), cp.sum(y) <= 5]
    problem = CvxpyRatio(y[0] + 3 * y[1], 6 + y[0] + y[1], rules, sense="max")
    best = max((a + 3 * b) / (6 + a + b) for a in values for b in values if a + b <= 5)
    for x0 in (None, [0.5, 0.5]):
        assert_certified(solve(problem, x0=x0), best, "max")


def test_an_atom_that_holds_variables_of_its_own():
    y, s = cp.Variable(), cp.Variable(nonneg=True)
    problem = CvxpyRatio(cp.perspective(cp.square(y), s) + s, 1, [y >= 2, s <= 9])
    assert solve(problem).ratio == pytest.approx(4, rel=1e-7)
