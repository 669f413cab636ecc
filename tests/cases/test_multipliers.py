"""Multipliers are the derivatives of the optimal ratio by the active limits."""

from functools import cache

import autograd.numpy as anp
import cvxpy as cp
import numpy as np
import pytest
from cases.checks import of_kind, quietly
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, minimize
from support import declare

from ratioopt import SumOfRatios, WorstRatio, explain, solve
from ratioopt.domains import Box, Constrained, Euclidean, Simplex, Sphere
from ratioopt.problems import CvxpyRatio, LinearFractional, SharpeRatio
from ratioopt.terms import L1, L2, Dot, Linear


def differences(optimum, limits, step=1e-4):
    steps = step * np.eye(len(limits))
    return np.array([optimum(limits + h) - optimum(limits - h) for h in steps]) / (2 * step)


def assert_multipliers(result, expected, units=1):
    assert result.converged
    found = np.concatenate([np.ravel(each) for each in result.multipliers])
    np.testing.assert_allclose(found * units, expected, rtol=2e-3, atol=2e-5)


# The limits: a row, a slack row, a row on one variable, an equation, a bound and a norm.
LIMITS = np.array([0.84, 9.0, 0.3, 0.1, 0.25, 1.0])
ROWS = np.array([[1, 1, 0, 0, 0, 0], [1] * 6, [0, 0, -2, 0, 0, 0], [1, 0, 0, -1, 0, 0]], float)
C = np.array([[3, 2, -1, 1, 4, 2], [2, 3, -2, 1, 3, 2.5]])
D = np.array([[1, 2, 1, 1, 1, 2], [2, 1, 1, 2, 1, 1]]) / 10


def ratios(x):
    return (C @ x + 1) / (D @ x + 2)


@cache
def bare_multipliers(kind):
    def optimum(b):
        def rules(u):
            x, rows = u[:6], ROWS @ u[:6]
            each = {"one": ratios(x)[:1], "sum": [ratios(x).sum()], "worst": ratios(x)}[kind]
            return [*b[:3] - rows[:3], b[4] - x[4], b[5] - np.linalg.norm(x), *each - u[6]]

        stated = [
            {"type": "ineq", "fun": rules},
            {"type": "eq", "fun": lambda u: ROWS[3] @ u[:6] - b[3]},
        ]
        return -minimize(lambda u: -u[6], np.full(7, 0.1), constraints=stated, tol=1e-13).fun

    return differences(optimum, LIMITS)


def mixed(kind, style, sense, scaled):
    """The problem, and the unit of each multiplier's limit."""
    u = np.array([1e3, 1e-3, 1, 1e4, 1e-2, 10]) if scaled else np.ones(6)
    r = np.array([1e-4, 1, 1e5, 1e2]) if scaled else np.ones(4)
    b, sign = LIMITS, 1 if sense == "max" else -1
    norm = L2(Linear(np.diag(1 / u))) if style == "terms" else lambda x: np.linalg.norm(x / u)
    constraints = [
        LinearConstraint(r[:, None] * ROWS / u, r * [-np.inf, -9, -np.inf, b[3]], r * b[:4]),
        Bounds(-5 * u, u * [5, 5, 5, 5, b[4], 5]),
        NonlinearConstraint(norm, -np.inf, b[5]),
    ]
    domain, F, G = Constrained(Euclidean(6), constraints), sign * C / u, D / u
    if kind == "one":
        parts = Dot(F[0]) + sign, Dot(G[0]) + 2
        plain = (lambda x: F[0] @ x + sign), (lambda x: G[0] @ x + 2)
        problem = declare(domain, *(parts if style == "terms" else plain), sense)
    else:
        parts = Linear(F, offset=[sign, sign]), Linear(G, offset=[2, 2])
        plain = (lambda x: F @ x + sign), (lambda x: G @ x + 2)
        several = SumOfRatios if kind == "sum" else WorstRatio
        problem = of_kind(several, domain, *(parts if style == "terms" else plain), sense)
    return problem, sign * np.r_[r, u, 1]


def expected_of(kind):
    m = bare_multipliers(kind)
    return [*m[:4], 0, 0, 0, 0, m[4], 0, m[5]]


@pytest.mark.parametrize(("sense", "scaled"), [("max", False), ("min", True)])
@pytest.mark.parametrize("style", ["terms", "methods"])
@pytest.mark.parametrize("kind", ["one", "sum", "worst"])
def test_each_kind_of_limit_has_the_slope_that_bare_scipy_shows(kind, style, sense, scaled):
    problem, units = mixed(kind, style, sense, scaled)
    result = solve(problem)
    assert [np.size(each) for each in result.multipliers] == [4, 6, 1]
    assert_multipliers(result, expected_of(kind), units)


@pytest.mark.parametrize("kind", ["one", "worst"])
@pytest.mark.parametrize(("sense", "scaled"), [("min", False), ("max", True)])
def test_each_fitting_solver_gives_the_same_slopes(kind, sense, scaled):
    problem, units = mixed(kind, "terms", sense, scaled)
    for inner in explain(problem).fitting:
        assert_multipliers(solve(problem, inner=inner), expected_of(kind), units)


@pytest.mark.parametrize("inner", ["auto", "scipy"])
@pytest.mark.parametrize("sense", ["min", "max"])
def test_the_active_side_of_a_two_sided_limit_counts(sense, inner):
    limits = [LinearConstraint([[-2, 0]], -8, -2), Bounds([-9, 1], [9, 3])]
    problem = LinearFractional([1, 0], [0, 1], Constrained(Euclidean(2), limits), sense=sense)
    x, y = (4, 1) if sense == "max" else (1, 3)
    assert_multipliers(solve(problem, inner=inner), [-0.5 / y, 0, -x / y**2])


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize(
    ("constraint", "slope"),
    [
        ({"type": "ineq", "fun": lambda x: 4 - x @ x}, -1.25),
        ({"type": "eq", "fun": lambda x: x @ x - 4}, 1.25),
        (NonlinearConstraint(lambda x: -x @ x, -4, np.inf), -1.25),
        (NonlinearConstraint(-3 * L2() + 1, -5, np.inf), -5 / 3),
        (NonlinearConstraint(L1(), -np.inf, 2), 4),
        (NonlinearConstraint(lambda x: x**2, -np.inf, [4, 1]), [0.75, 2]),
    ],
)
def test_the_slope_of_a_nonlinear_limit(constraint, slope, sense):
    problem = declare(Constrained(Euclidean(2), constraint), Dot([3, 4]), 2, sense)
    assert_multipliers(solve(problem), np.ravel(slope) / (2 if sense == "max" else -2))


def test_the_slope_of_a_limit_on_a_sphere():
    domain = Constrained(Sphere(2), LinearConstraint([1, 0], ub=0.6))
    assert_multipliers(solve(declare(domain, Dot([2, 1]), 1, "max")), [2 - 0.6 / 0.8])


@pytest.mark.parametrize(
    ("function", "slope"), [(L2(), 13), (L1(), 12), (lambda x: np.sum(np.abs(x) ** 2), 13 / 4)]
)
def test_the_slope_of_a_limit_on_a_complex_variable(function, slope):
    h, limit = np.array([3 + 4j, 12j]), 2 if slope > 4 else 4
    domain = Constrained(Euclidean(2, dtype=complex), NonlinearConstraint(function, -np.inf, limit))
    assert_multipliers(solve(declare(domain, lambda x: anp.real(h @ x), 1, "max")), [slope])


@pytest.mark.parametrize("inner", ["auto", "convex", "scipy"])
@pytest.mark.parametrize("base", [Simplex(2), Box(0, 1, shape=2)], ids=str)
def test_the_price_of_a_cap_on_a_portfolio(base, inner):
    mean, covariance = np.array([0.03, 0.04]), np.diag([0.0025, 0.04])
    limits = [LinearConstraint([100, 0], ub=20)]
    limits += [] if isinstance(base, Simplex) else [LinearConstraint([1, 1], 1, 1)]

    def optimum(b):
        w = np.array([b[0] / 100, b[1] - b[0] / 100])
        return mean @ w / np.sqrt(w @ covariance @ w)

    result = solve(SharpeRatio(mean, covariance, domain=Constrained(base, limits)), inner=inner)
    assert_multipliers(result, differences(optimum, np.array([20, 1]))[: len(limits)])


def test_a_run_that_did_not_converge_has_no_multipliers():
    assert quietly(mixed("one", "methods", "max", False)[0], max_iter=0).multipliers is None


def test_a_model_with_integers_has_no_multipliers():
    z = cp.Variable(2, integer=True)
    assert solve(CvxpyRatio(z[0], 1 + z[1], [z >= 0, z <= 2.5], sense="max")).multipliers is None


x, X, S = cp.Variable(2), cp.Variable((2, 2)), cp.Variable((2, 2), symmetric=True)
W = np.array([[1.0, 2.0], [3.0, 4.0]])
GAIN, COST = 3 * x[0] + 4 * x[1] + 1, 2 + x[0] / 10

# The numerator, the denominator, the constraints for given limits, and those limits.
MODELS = {
    "at most": (
        GAIN,
        COST,
        lambda b: [x <= b[:2], cp.sum(x) <= b[2], x >= b[3:]],
        [1, 2, 2.5, 0, 0],
    ),
    "at least": (GAIN, COST, lambda b: [-x >= b[:2], x[0] >= b[2]], [-1, -2, 0]),
    "constant first": (GAIN, COST, lambda b: [cp.Constant(b[:2]) >= x, x[0] >= b[2]], [1, 2, 0]),
    "no constant": (
        GAIN,
        COST,
        lambda b: [x[0] <= x[1] + b[0], x[1] <= b[1], x[0] >= b[2]],
        [1, 2, 0],
    ),
    "equal": (GAIN, COST, lambda b: [x[0] - x[1] == b[0], cp.Constant(b[1]) == x[1]], [1, 2]),
    "norm": (GAIN, COST, lambda b: [cp.norm(x) <= b[0], cp.abs(x) <= b[1:]], [2, 3, 1]),
    "concave": (GAIN, COST, lambda b: [cp.log(3 - x) >= b[:2], x[0] >= b[2]], [0.1, 0.2, 0]),
    "worst": (x, W @ x + 1, lambda b: [cp.sum(x) <= b[0], x >= b[1:]], [2, 0, 0]),
    "matrix": (
        cp.sum(cp.multiply(W, X)),
        cp.Constant(2),
        lambda b: [b.reshape(2, 2) >= X],
        [1, 2, 3, 4],
    ),
}


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize("name", MODELS)
def test_cvxpy_multipliers_are_differences_and_dual_values_are_cvxpys(name, sense):
    above, below, rules, limits = MODELS[name]
    limits, above = np.array(limits, float), above if sense == "max" else -above

    def optimum(b):
        return solve(CvxpyRatio(above, below, rules(b), sense=sense)).ratio

    stated = rules(limits)
    result = solve(CvxpyRatio(above, below, stated, sense=sense))
    duals = [each.dual_value for each in stated]
    assert [np.shape(each) for each in result.multipliers] == [each.shape for each in stated]
    found, direction = (
        np.concatenate([*map(np.ravel, result.multipliers)]),
        np.cos(range(len(limits))),
    )
    slope = differences(lambda t: optimum(limits + t * direction), np.zeros(1))
    assert found @ direction == pytest.approx(slope[0], rel=1e-3)
    if above.size == 1:
        goal = cp.Maximize if sense == "max" else cp.Minimize
        bare = rules(limits)
        cp.Problem(goal((above - result.ratio * below) / result.denominator), bare).solve(
            "CLARABEL"
        )
        for dual, each in zip(duals, bare, strict=True):
            np.testing.assert_allclose(dual, each.dual_value, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-7, 1e8])
def test_cvxpy_multipliers_are_in_the_units_of_their_limits(unit):
    rules = [x[0] <= 4 * unit, unit * x[1] >= 2 * unit]
    result = solve(CvxpyRatio(x[0], x[1], [*rules, x[0] >= 0], sense="max"))
    assert_multipliers(result, [0.5, -1, 0])


@pytest.mark.parametrize("side", ["below", "above"])
def test_a_semidefinite_limit_has_a_matrix_of_slopes(side):
    A, B = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([[1.0, 0.2], [0.2, 2.0]])
    rule, sense = (S >> B, "min") if side == "below" else (S << B, "max")
    result = solve(CvxpyRatio(cp.trace(A @ S), 2, [rule], sense=sense))
    np.testing.assert_allclose(result.multipliers[0], A / 2, atol=1e-5)
    np.testing.assert_allclose(rule.dual_value, A / 2, atol=1e-5)
