"""Loose limits, tiny coefficients and hidden nonconvexity earn no false certificate."""

import autograd.numpy as anp
import numpy as np
import pytest
from cases.checks import (
    assert_certified,
    assert_refused_or_unproved,
    assert_solved,
    of_kind,
    quietly,
)
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from support import declare

from ratioopt import InputError, Status, SumOfRatios, WorstRatio, solve
from ratioopt.domains import Box, Constrained, Euclidean
from ratioopt.problems import LinearFractional, SharpeRatio
from ratioopt.terms import L1, L2, Dot, Linear, Quadratic, RowPenalty, SquaredL2

STYLES = ["builtin", "terms", "worst", "methods"]


def linear(style, c, d, domain, sense="max"):
    """The ratio c'x / (1 + d'x)."""
    if style == "builtin":
        return LinearFractional(c, d, domain, d0=1, sense=sense)
    if style == "terms":
        return declare(domain, Dot(c), Dot(d) + 1, sense)
    if style == "worst":
        return of_kind(WorstRatio, domain, Linear([c, c]), Linear([d, d], offset=[1, 1]), sense)
    return declare(domain, lambda x: np.array(c) @ x, lambda x: 1 + np.array(d) @ x, sense)


def check(style):
    return assert_solved if style == "methods" else assert_certified


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("loose", "sense"), [(1e20, "max"), (1e12, "min"), (1e30, "max")])
def test_a_fixed_variable_beside_a_loose_limit(style, loose, sense):
    sign = 1 if sense == "max" else -1
    domain = Constrained(Box(0, [4, 0]), LinearConstraint([[1, 1]], -loose, 3))
    result = check(style)(linear(style, [sign, 0], [0, 1], domain, sense), 3 * sign)
    assert result.x.sum() <= 3 + 1e-7


@pytest.mark.parametrize("style", STYLES[:3])
@pytest.mark.parametrize("size", [1e16, 1e10, 1e19])
def test_a_tiny_coefficient_of_a_huge_variable_counts(style, size):
    rows = LinearConstraint([[1, -1 / size], [1, -1]], ub=1)
    assert_certified(linear(style, [1, 0], [0, 0], Constrained(Box(0, [np.inf, size]), rows)), 2)


@pytest.mark.parametrize("style", STYLES[:3])
@pytest.mark.parametrize(("loose", "sense"), [(1e20, "max"), (1e14, "min"), (1e9, "max")])
def test_a_loose_row_does_not_spoil_the_bound(style, loose, sense):
    sign, rows = 1 if sense == "max" else -1, LinearConstraint([[1, -1], [1, 1]], ub=[1, loose])
    domain = Constrained(Box(0, np.inf, shape=2), rows)
    assert_certified(linear(style, [sign, -sign], [0, 1], domain, sense), sign)


class CappedNorm(RowPenalty):
    def of_norms(self, norms):
        return np.minimum(norms, 1).sum()

    def row_weights(self, norms):
        return np.where(norms < 1, 0.5 / norms, 0)

    def prox(self, v, step):
        near = np.sign(v) * np.maximum(np.abs(v) - step, 0)
        cost = step * np.minimum(np.abs(near), 1) + (near - v) ** 2 / 2
        return np.where(cost < step, near, v)


class UnknownCappedNorm(CappedNorm):
    curvature = "unknown"


@pytest.mark.parametrize("penalty", [CappedNorm, UnknownCappedNorm])
@pytest.mark.parametrize("centres", [(0, 2, 2), (1, 7, 7, 7), (5, 9, 9)])
@pytest.mark.parametrize("from_the_worse_well", [False, True])
def test_a_capped_norm_is_not_taken_for_convex(penalty, centres, from_the_worse_well):
    term = penalty(Linear(np.ones((len(centres), 1)), offset=-np.array(centres, float)))
    x0 = [centres[0]] if from_the_worse_well else None
    result = quietly(declare(Box(0, 10, shape=1), term, 1), x0=x0)
    assert result.bound is None or result.bound <= 1 + 1e-9
    assert not result.certified or result.ratio == pytest.approx(1)


WIDE = Box(-2, 2, shape=1)


@pytest.mark.parametrize(
    "problem",
    [
        declare(WIDE, Dot([1]) + 3, 1 - SquaredL2()),
        declare(WIDE, Dot([1]) + 3, 1 - L1()),
        declare(Euclidean(2), SquaredL2() + 1, 2 - L2()),
        declare(Box(-2, 2, shape=2), 5 - SquaredL2(), Quadratic(np.eye(2)) - 1, "max"),
        of_kind(WorstRatio, WIDE, [Dot([1]) + 3, 1], [1 - SquaredL2(), 1]),
    ],
)
def test_a_denominator_that_is_negative_elsewhere_earns_no_certificate(problem):
    assert_refused_or_unproved(problem)


@pytest.mark.parametrize(
    ("mean", "variances", "gross"),
    [
        ([-0.01, 0.05], [0.04, 0.04], 1),
        ([0.05, -0.01], [0.04, 0.04], 1e6),
        ([-0.03, -0.02, 0.04], [0.01, 0.04, 0.09], 1),
        ([0.02, -0.07, -0.01], [0.04, 0.01, 0.02], 2),
    ],
)
def test_sharpe_at_a_fixed_gross_exposure_crosses_the_corners(mean, variances, gross):
    domain = Constrained(Euclidean(len(mean)), NonlinearConstraint(L1(), gross, gross))
    best = np.divide(mean, variances)
    problem = SharpeRatio(mean, np.diag(variances), domain=domain)
    result = assert_solved(problem, np.sqrt(best @ mean))
    np.testing.assert_allclose(result.x / gross, best / np.abs(best).sum(), atol=1e-4)


@pytest.mark.parametrize(
    "constraint",
    [
        LinearConstraint([1, 1], ub=1, keep_feasible=True),
        LinearConstraint([[1, 1], [1, 0]], ub=[1, 5], keep_feasible=[True, False]),
        NonlinearConstraint(np.sum, -np.inf, 1, keep_feasible=True),
    ],
)
def test_keep_feasible_is_honoured_or_refused(constraint):
    seen = []

    def numerator(x):
        if isinstance(x, np.ndarray):
            seen.append(x.sum())
        return anp.sum(anp.log1p(3 * x))

    try:
        solve(declare(Constrained(Box(0, 2, shape=2), constraint), numerator, 1, "max"))
    except InputError as error:
        refusal = str(error)
    else:
        refusal = ""
    assert "keep_feasible" in refusal or max(seen) <= 1 + 1e-8


def test_a_sum_of_ratios_keeps_a_row_beside_a_loose_limit():
    limits = [LinearConstraint([[1, 1]], -1e20, 3), Bounds(-1e20, 1e20)]
    domain = Constrained(Box(0, [4, 0]), limits)
    problem = of_kind(SumOfRatios, domain, [Dot([1, 0]), 1], [Dot([0, 1]) + 1, 1], "max")
    assert assert_solved(problem, 4).status is Status.CONVERGED
