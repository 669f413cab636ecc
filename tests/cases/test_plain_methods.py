"""Formulas as users write them, at the edges of their domains."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from cases.checks import assert_certified, assert_solved, quietly
from scipy.optimize import LinearConstraint, brentq
from scipy.special import entr, logsumexp
from support import declare

from ratioopt import ConvergenceWarning, ProblemError, Status, SumOfRatios, solve
from ratioopt._tape import record
from ratioopt.domains import Ball, Box, Constrained, Simplex, Sparse
from ratioopt.terms import L1, Dot, L2p, Linear

FIRST = np.array([True, False])


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda x: np.sqrt(x)[1], [0, 0.5]),
        (lambda x: np.sqrt(x * [0, 4]).sum(), [0, 1]),
        (lambda x: (np.sqrt(x) ** 2).sum(), [1, 1]),
        (lambda x: np.sqrt(x[[0, 0]])[0], [np.inf, 0]),
        (lambda x: np.where(FIRST, x, np.log(x)).sum(), [1, 1]),
    ],
)
def test_a_vertical_slope_that_meets_a_zero_gives_the_limit(function, slope):
    with np.errstate(all="ignore"):
        assert record(function, (2,)).jacobian(np.array([0.0, 1.0]))[0] == pytest.approx(slope)


def test_an_entry_that_where_drops_may_be_undefined():
    def numerator(x):
        return np.where(FIRST, np.sqrt(x), x**2).sum() + 1

    problem = declare(Box([0, -1], [3, -0.5]), numerator, lambda x: 1 + x[0], "max")
    assert_solved(problem, 1 + 5**0.5 / 2)


@pytest.mark.parametrize("several", [False, True])
def test_a_random_method_does_not_converge(several):
    rng = np.random.default_rng(1)

    class Noisy(SumOfRatios):
        domain, denominator = Box(-1, 1, shape=2), 1.0

        def numerator(self, x):
            return (x - 0.3) ** 2 + 1 + 1e-4 * rng.random()

    single = declare(Noisy.domain, lambda x: Noisy().numerator(x).sum(), 1.0)
    with pytest.warns(ConvergenceWarning, match="different values"):
        assert solve(Noisy() if several else single, x0=[0, 0]).status is Status.STALLED


def test_the_calmar_ratio_is_certified():
    returns = np.random.default_rng(0).normal(0.005, 0.03, (25, 4))
    wealth, mean = returns.cumsum(axis=0), returns.mean(axis=0)
    falls = (wealth[:, None] - wealth)[np.triu_indices(25)]

    def calmar(drawdown):
        return declare(Simplex(4), lambda w: mean @ w, drawdown, "max")

    best = solve(calmar(lambda w: np.max(falls @ w))).ratio
    assert_certified(calmar(lambda w: np.max(np.maximum.accumulate(wealth @ w) - wealth @ w)), best)


def test_the_densest_subgraph_is_proved_although_the_empty_one_has_no_density():
    pytest.importorskip("pyscipopt")
    edges = np.triu(np.random.default_rng(0).random((13, 13)) < 0.3, 1)
    sets = np.array(list(product([0.0, 1.0], repeat=13)))[1:]
    best = ((sets @ edges * sets).sum(axis=1) / sets.sum(axis=1)).max()
    problem = declare(Box(0, 1, shape=13, integrality=True), lambda x: x @ edges @ x, np.sum, "max")
    assert_certified(problem, best, gap=1e-4)


@pytest.mark.parametrize(
    ("lower", "gain", "optimum"),
    [(0, lambda v: abs(v) - 9 * v**2, 1 + 1 / 36), (-1, lambda v: v**2 - v**4, 1.25)],
)
def test_an_entry_is_added_although_its_slope_at_0_is_0(lower, gain, optimum):
    def numerator(x):
        return 1 - 9 * (x[0] - 0.5) ** 2 + gain(x[1])

    problem = declare(Sparse(Box(lower, 1, shape=3), 2), numerator, 1.0, "max")
    assert_solved(problem, optimum, x0=[0.5, 0, 0])


def budget(n):
    return Constrained(Box(0, 1, shape=n), LinearConstraint(np.ones(n), ub=1.5))


def test_a_start_on_a_saddle_is_left_under_constraints_with_a_loose_tolerance():
    problem = declare(budget(2), lambda x: (x[0] - 0.25) ** 2 - (x[1] - 0.5) ** 2 + 2, 1.0)
    assert_solved(problem, 1.75, rel=1e-5, x0=[0.25, 0.5], tol=1e-6)


def test_a_geometric_mean_leaves_the_corner_of_a_polytope():
    problem = declare(
        budget(4), lambda x: np.prod(x) ** 0.25 + 1, lambda x: 1 + x.sum() / 10, "max"
    )
    assert_solved(problem, 1.375 / 1.15, x0=np.zeros(4))


def test_a_convex_power_of_norms_is_certified():
    problem = declare(Simplex(2), L2p(p=1.5), 1.0)
    assert_certified(problem, 0.5**0.5)


def test_a_denominator_without_cones_ends_no_solve_when_the_ratio_changes_its_sign():
    class Own(L2p):
        def of_norms(self, norms):
            return super().of_norms(norms)

    above = L1() - 1.5 * L1(Linear([[0, 1]])) + Dot([0.5, -1]) - 0.3
    own, ours = (declare(Box(-1, 1, shape=2), above, kind(p=1.5) + 0.1) for kind in (Own, L2p))
    t = np.linspace(0, 1, 100_001)
    best = assert_solved(ours, np.min(-(1.5 * t + 0.3) / (t**1.5 + 0.1)), x0=[1, 0]).ratio
    result = quietly(own, x0=[1, 0])
    assert not result.converged or result.ratio == pytest.approx(best)


def test_a_ridge_is_followed_to_the_boundary_of_a_ball():
    def numerator(x):
        return np.clip([[-2, -2], [0, 1], [2, 2]] @ x + [2, 1, 0], 0, 1).sum() ** 2

    problem = declare(Ball(2), numerator, lambda x: x[0] - x[1] + 7, "max")
    result = quietly(problem, x0=[-0.411, 0.911])
    assert not result.converged or result.ratio == pytest.approx(9 / (7 - 7**0.5 / 2))


def test_units_that_underflow_beside_a_pole_end_no_solve():
    def numerator(x):
        return np.log(np.ptp(x[0] * np.array([1.0, -1, 2])))

    assert quietly(declare(Box([-1, 0], [2, 0]), numerator, 8.0), x0=[2, 0]).ratio < -10


def test_a_ratio_that_underflows_to_0_stalls():
    domain = Box(0.5, np.inf, shape=1)
    problem = declare(domain, lambda x: 1 / np.exp(abs(x[0]) / 2), lambda x: np.expm1(x[0]))
    with pytest.warns(ConvergenceWarning, match="underflow"):
        assert solve(problem, x0=[600]).status is Status.STALLED


def test_series_in_different_orders_are_never_matched_by_position():
    rate, cap = pd.Series({"a": 1.0, "b": 1.0}), pd.Series({"b": 50.0, "a": 200.0})

    def profit(x):
        return x.sum() - 5 * np.sum(np.maximum(rate * x - cap, 0))

    problem = declare(Box(0, [500, 40]), profit, lambda x: 1000 + x.sum(), "max")
    with pytest.raises(ProblemError, match="labels in different orders"):
        solve(problem)
    cap = cap[rate.index]
    assert_certified(problem, 240 / 1240)


def test_the_sharpe_ratio_of_a_frame_has_the_deviation_that_pandas_gives():
    returns = pd.DataFrame(np.random.default_rng(0).normal(0.02, 0.05, size=(900, 3)))
    mean = returns.mean()
    problem = declare(Simplex(3), lambda w: mean @ w, lambda w: (returns @ w).std(), "max")
    assert_certified(problem, np.sqrt(mean @ np.linalg.solve(returns.cov(), mean)))


def test_entropy_by_scipy_and_kinks_by_python_are_certified():
    costs = np.array([1.0, 2, 3, 50])
    problem = declare(Simplex(4), lambda p: entr(p).sum(), lambda p: costs @ p, "max")
    assert_certified(problem, brentq(lambda t: logsumexp(-t * costs), 0, 5))
    problem = declare(Box(0, 9, shape=2), lambda x: math.log(1 + min(x)), lambda x: 1 + max(x))
    problem.sense = "max"
    assert_certified(problem, 1 / math.e)


def test_differences_serve_any_smooth_code_in_any_units():
    units = np.array([1e-9, 1e7])

    def numerator(x):
        u, v = map(float, x / units)
        return math.gamma(1 + u) + math.sqrt(v) ** 3 + v

    problem = declare(Box(0, 3 * units), numerator, 1, autodiff="differences")
    assert_solved(problem, 0.8856031944108887)  # the least value of the gamma function
