"""Formulas as users write them, at the edges of their domains."""

from itertools import product

import numpy as np
import pytest
from cases.checks import assert_certified, assert_solved
from support import declare

from ratioopt import ConvergenceWarning, Status, SumOfRatios, solve
from ratioopt._tape import record
from ratioopt.domains import Box, Simplex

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
