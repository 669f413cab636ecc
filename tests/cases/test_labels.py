"""Labelled inputs meet by label, whatever their order."""

import numpy as np
import pandas as pd
import pytest
from cases.checks import assert_certified, of_kind
from scipy.optimize import NonlinearConstraint
from support import declare

from ratioopt import InputError, SumOfRatios, WorstRatio, solve
from ratioopt.domains import Affine, Box, Constrained, Simplex
from ratioopt.problems import LinearFractional, SharpeRatio
from ratioopt.terms import L1, Dot, Linear

NAMES = ["bond", "gold"]
MEAN = pd.Series({"gold": 0.04, "bond": 0.03})
COVARIANCE = pd.DataFrame([[0.0025, 0], [0, 0.04]], NAMES, NAMES)
BOND, CAPS = pd.Series({"bond": 1, "gold": 0}), pd.Series({"bond": 0.2, "gold": 1})
EACH = pd.DataFrame(np.eye(2), NAMES, NAMES)


def capped(function, limit):
    return Constrained(Simplex(2), NonlinearConstraint(function, -np.inf, limit))


AT_MOST_A_FIFTH_IN_BONDS = {
    "dot": lambda: capped(Dot(BOND), 0.2),
    "sum": lambda: capped(2 * Dot(BOND) + 1, 1.4),
    "norm": lambda: capped(L1(Linear(EACH.iloc[:1])), 0.2),
    "limits": lambda: capped(Linear(EACH), CAPS),
    "reversed limits": lambda: capped(Linear(EACH), CAPS[::-1]),
    "box": lambda: Constrained(Box(0, CAPS), NonlinearConstraint(Dot([1, 1]), 1, 1)),
    "nested": lambda: Constrained(capped(Dot(BOND), 0.2), NonlinearConstraint(L1(), 0, 2)),
    "affine": lambda: Affine(pd.DataFrame([[1, 0], [1, 1]], columns=NAMES), [0.2, 1]),
}


@pytest.mark.parametrize("domain", AT_MOST_A_FIFTH_IN_BONDS)
def test_a_portfolio_limit_falls_on_the_asset_that_it_names(domain):
    result = solve(SharpeRatio(MEAN, COVARIANCE, domain=AT_MOST_A_FIFTH_IN_BONDS[domain]()))
    np.testing.assert_allclose(result.x, [0.8, 0.2], atol=1e-6)


@pytest.mark.parametrize("domain", ["dot", "limits", "box"])
@pytest.mark.parametrize("style", ["builtin", "terms"])
def test_a_limit_on_a_linear_ratio_falls_on_the_entry_that_it_names(style, domain):
    domain = AT_MOST_A_FIFTH_IN_BONDS[domain]()
    if style == "builtin":
        problem = LinearFractional(MEAN, 2 - BOND, domain, sense="max")
    else:
        problem = declare(domain, Dot(MEAN), Dot(2 - BOND), "max")
    np.testing.assert_allclose(assert_certified(problem, 0.038 / 1.8).x, [0.8, 0.2], atol=1e-6)


def test_a_box_of_series_follows_the_labels():
    box = Box(pd.Series({"gold": 0.5, "bond": 0.1}), CAPS)
    problem = LinearFractional(MEAN, [0, 0], box, d0=1)
    np.testing.assert_allclose(assert_certified(problem, 0.023).x, [0.5, 0.1])


@pytest.mark.parametrize(
    ("kind", "sense", "optimum"),
    [(WorstRatio, "max", 1 / 2.5), (WorstRatio, "min", 1 / 2.5), (SumOfRatios, "max", 1)],
)
def test_the_rows_of_several_ratios_follow_the_labels(kind, sense, optimum):
    above = pd.DataFrame([[1.0, 0], [0, 2]], ["a", "b"], NAMES)
    below = pd.DataFrame([[3.0, 3], [1, 1]], ["b", "a"], NAMES)
    problem = of_kind(kind, Simplex(2), Linear(above), Linear(below), sense)
    assert solve(problem).ratio == pytest.approx(optimum)


def test_a_limit_on_an_unknown_asset_is_refused():
    domain = capped(Dot(pd.Series({"bond": 1, "oil": 0})), 0.2)
    with pytest.raises(InputError, match="only one has"):
        solve(SharpeRatio(MEAN, COVARIANCE, domain=domain))
