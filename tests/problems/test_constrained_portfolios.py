"""Portfolios under constraints, against their homogenised programmes in cvxpy."""

import numpy as np
import pytest
from catalogue import sharpe_oracle
from scipy.optimize import Bounds, LinearConstraint

from benchmarks import portfolios
from ratioopt import ConvergenceWarning, InputError, Status, solve
from ratioopt.domains import Affine, Box, Constrained, Simplex
from ratioopt.problems import SharpeRatio
from ratioopt.terms import L2, Dot, Linear

N, RNG = 20, np.random.default_rng(0)
RETURNS = RNG.normal(0.004, 0.03, (120, N)) + RNG.normal(0, 0.02, (120, 1))
MEAN, COVARIANCE = RETURNS.mean(axis=0), np.cov(RETURNS.T)


@pytest.mark.parametrize("mandate", portfolios.MANDATES)
@pytest.mark.parametrize("measure", ["Sharpe", "Omega", "CVaR"])
def test_each_is_certified_in_one_step(measure, mandate):
    stated = measure, (MEAN, COVARIANCE) if measure == "Sharpe" else RETURNS
    rules = portfolios.MANDATES[mandate]
    result = solve(portfolios.problem(*stated, rules))
    assert (result.certified, len(result.history)) == (True, 2)
    assert result.ratio == pytest.approx(portfolios.by_cvxpy(*stated, rules), rel=1e-6)
    assert rules.lower <= result.x.min() <= result.x.max() <= rules.upper
    assert np.abs(result.x - 1 / N).sum() <= (rules.turnover or np.inf) + 1e-10


def test_a_start_that_loses_takes_no_further_solves():
    returns = RETURNS - MEAN.mean() - 5e-4
    result = solve(portfolios.problem("Omega", returns, portfolios.MANDATES["long only"]))
    assert result.history[0].ratio < 0 < result.ratio
    assert (result.certified, result.n_starts, len(result.history)) == (True, 1, 2)


def test_turnover_by_further_variables():
    """The trades have no return and no risk, but are not cash to be left out."""
    eye, rules = np.eye(N), portfolios.Mandate(turnover=0.5)
    constraints = [
        LinearConstraint(np.kron(np.eye(2), np.ones(N)), [1, 0], [1, 0.5]),
        LinearConstraint(np.block([[eye, -eye], [-eye, -eye]]), ub=np.repeat([1, -1], N) / N),
    ]
    domain = Constrained(Box(0, np.inf, shape=2 * N), constraints)
    result = solve(SharpeRatio(np.pad(MEAN, (0, N)), np.pad(COVARIANCE, (0, N)), domain=domain))
    assert result.certified
    assert result.ratio == pytest.approx(portfolios.by_cvxpy("Sharpe", (MEAN, COVARIANCE), rules))


def test_assets_that_are_not_held_or_capped_are_exactly_so():
    x = solve(SharpeRatio(MEAN, COVARIANCE, domain=Constrained(Simplex(N), Bounds(0, 0.15)))).x
    assert {0, 0.15} <= set(x)
    assert ((x == 0) | (x == 0.15) | (abs(x - 0.075) < 0.075 - 1e-6)).all()


def test_short_sales_without_limits_give_the_tangency_portfolio():
    result = solve(SharpeRatio(MEAN, COVARIANCE, domain=Affine(np.ones((1, N)), [1])))
    tangency = np.linalg.solve(COVARIANCE, MEAN)
    assert result.certified
    np.testing.assert_allclose(result.x, tangency / tangency.sum(), atol=1e-7)


def test_cash_under_caps_changes_no_ratio():
    domain = Constrained(Simplex(N + 1), Bounds(0, [*[0.02] * N, 1]))
    result = solve(SharpeRatio(np.pad(MEAN, (0, 1)), np.pad(COVARIANCE, (0, 1)), domain=domain))
    assert result.ratio == pytest.approx(sharpe_oracle(MEAN, COVARIANCE), rel=1e-8)


def test_a_riskless_gain_within_the_caps_is_unbounded():
    domain = Constrained(Simplex(3), Bounds(0, 0.6))
    hedged = [[1, -1, 0], [-1, 1, 0], [0, 0, 1]]
    with pytest.warns(ConvergenceWarning):
        assert solve(SharpeRatio([1, 1, 1], hedged, domain=domain)).status is Status.UNBOUNDED


def test_many_assets_need_no_cone_programme(monkeypatch):
    monkeypatch.setattr("ratioopt._conic.engines.run", None)
    factors = RNG.normal(size=(200, 5))
    mean, covariance = RNG.normal(0.5, 1, 200), factors @ factors.T + np.eye(200)
    result = solve(SharpeRatio(mean, covariance))
    assert (result.certified, result.ratio) == (
        True,
        pytest.approx(sharpe_oracle(mean, covariance)),
    )


@pytest.mark.parametrize(
    ("upper", "coefficient", "budget"), [(np.inf, 1, 1), (1, 1, 1), (1, -2, -2), (1e6, 1, 1e6)]
)
def test_a_simplex_stated_by_constraints_needs_none_either(monkeypatch, upper, coefficient, budget):
    invested = LinearConstraint(np.full(N, coefficient), budget, budget)
    domain = Constrained(Box(0, upper, shape=N), invested)
    monkeypatch.setattr("ratioopt._conic.engines.run", None)
    result = solve(SharpeRatio(MEAN, COVARIANCE, domain=domain))
    assert result.certified
    assert result.ratio == pytest.approx(sharpe_oracle(MEAN, COVARIANCE), rel=1e-9)
    assert result.x.sum() == pytest.approx(budget / coefficient, rel=1e-12)


@pytest.mark.parametrize(("lower", "upper"), [(-0.05, 1), (0.01, 1), (0, 0.1)])
def test_other_limits_are_not_taken_for_a_simplex(lower, upper):
    stated = "Sharpe", (MEAN, COVARIANCE), portfolios.Mandate(lower, upper)
    result = solve(portfolios.problem(*stated))
    assert result.certified
    assert result.ratio == pytest.approx(portfolios.by_cvxpy(*stated), rel=1e-6)


@pytest.mark.parametrize("prices", [np.ones(N), np.linspace(1, 3, N)])
@pytest.mark.parametrize("least", [0.5, 1])
def test_other_budgets_are_not_taken_for_a_simplex(prices, least):
    """With a fee that does not scale, the size of a portfolio matters as well as its direction."""
    fee, domain = 1e-3, Constrained(Box(0, 1, shape=N), LinearConstraint(prices, least, 1))
    problem = portfolios.ReturnOverRisk(RETURNS, L2(Linear(RETURNS - MEAN)), domain)
    problem.numerator = Dot(MEAN) - fee
    result = solve(problem)
    best = sharpe_oracle(MEAN - fee * prices, (len(RETURNS) - 1) * COVARIANCE)
    assert (result.certified, result.ratio) == (True, pytest.approx(best, rel=1e-7))


def test_a_domain_of_another_size_is_refused():
    with pytest.raises(InputError, match="20 weights"):
        SharpeRatio(MEAN, COVARIANCE, domain=Simplex(3))
