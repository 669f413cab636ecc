"""Plain methods under constraints, and the evidence for their optima."""

import autograd.numpy as anp
import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, brentq
from support import Rayleigh, declare, opaque, spd

from ratioopt import ConvergenceWarning, Status, compare, explain, solve
from ratioopt.domains import Ball, Box, Constrained, Euclidean, Sphere, Stiefel
from ratioopt.problems import LinearFractional
from ratioopt.solvers import InnerResult, SciPy, Solver
from ratioopt.terms import Map, Max
from ratioopt.testing import check_problem

INF = np.inf
POLYGON = Constrained(Box(0, [INF, 6]), LinearConstraint([[-1, 1], [2, 1]], ub=[4, 14]))
WEDGE = Constrained(Box(0, INF, shape=2), LinearConstraint([-1, 1], ub=1))


class Idle(Solver):
    def minimise(self, subproblem):
        return InnerResult(subproblem.x)


@pytest.mark.parametrize("solver", ["auto", SciPy(method="trust-constr")])
def test_the_textbook_programme(solver):
    problem = declare(POLYGON, lambda x: x[1] - 2 * x[0] + 2, lambda x: x[0] + 3 * x[1] + 4)
    if solver == "auto":
        problem.numerator = opaque(problem.numerator)
    result = solve(problem, inner=solver, x0=[1, 1])
    assert (result.solver, result.ratio) == ("scipy", pytest.approx(-12 / 11, rel=1e-8))
    check_problem(problem)


def test_both_solvers_take_part_in_compare_and_explain():
    problem = LinearFractional([-2, 1], [1, 3], POLYGON, c0=2, d0=4)
    assert compare(problem, ["convex", "scipy"]).agree
    assert explain(problem).default == "convex"
    assert "scipy" in explain(problem).fitting
    assert "would take a solver" in explain(problem).obstacles["projected_gradient"]


def test_a_root_under_an_exponential_constraint():
    above = NonlinearConstraint(lambda x: np.exp(x[0]) - x[1], -INF, 0)
    problem = declare(
        Constrained(Box([0, 1], INF), above), lambda x: -anp.sqrt(x[0]), lambda x: x[1]
    )
    assert solve(problem).ratio == pytest.approx(-np.sqrt(0.5 / np.e), rel=1e-9)


@pytest.mark.parametrize(("unit", "budget"), [(1, 0.5), (1e-6, 0.5), (1e6, 5)])
def test_energy_efficiency_with_a_budget_and_rates(unit, budget):
    """Water-filling above each channel's least power, to the best level that the budget allows."""
    gains, rate, circuit = np.array([1.0, 3, 10, 30, 100]), 0.3, 2.0

    def power(level):
        return np.maximum(level - 1 / gains, (2**rate - 1) / gains)

    def surplus(level):
        return level * np.log1p(gains * power(level)).sum() - circuit - power(level).sum()

    best = power(min(brentq(surplus, 0, 9), brentq(lambda t: power(t).sum() - budget, 0, 9)))
    rules = [
        LinearConstraint(np.ones(5), ub=budget * unit),
        NonlinearConstraint(lambda p: np.log2(1 + gains * p / unit), rate, INF),
    ]
    result = solve(
        declare(
            Constrained(Box(0, INF, shape=5), rules),
            lambda p: anp.sum(anp.log2(1 + gains * p / unit)),
            lambda p: circuit + anp.sum(p) / unit,
            "max",
        ),
        x0=None if unit == 1e-6 else 1.1 * unit * power(0),
    )
    assert result.ratio == pytest.approx(np.log2(1 + gains * best).sum() / (circuit + best.sum()))
    assert result.x.sum() <= budget * unit * (1 + 1e-10)
    assert np.log2(1 + gains * result.x / unit).min() >= rate * (1 - 1e-10)


def test_a_sphere_with_a_linear_constraint():
    rng = np.random.default_rng(0)
    A, B, normal = spd(rng, 5), spd(rng, 5), rng.normal(size=(1, 5))
    plane = scipy.linalg.null_space(normal)
    result = solve(
        Rayleigh(A, B, Constrained(Sphere(5), LinearConstraint(normal, 0, 0))), x0=plane[:, 0]
    )
    best = scipy.linalg.eigh(plane.T @ A @ plane, plane.T @ B @ plane)[0][-1]
    assert result.ratio == pytest.approx(best, rel=1e-9)
    assert np.linalg.norm(result.x) == pytest.approx(1, abs=1e-11)


def test_stiefel_with_a_row_of_zeros():
    A, free = spd(np.random.default_rng(0), 4), np.array([[0], [1], [1], [1]])
    result = solve(Rayleigh(A, np.eye(4), Constrained(Stiefel(4, 2), Bounds(-free, free))))
    assert result.ratio == pytest.approx(np.linalg.eigvalsh(A[1:, 1:])[1:].mean(), rel=1e-9)
    np.testing.assert_allclose(result.x.T @ result.x, np.eye(2), atol=1e-11)


def test_dependent_equations():
    rows = LinearConstraint([[1, 1, 0], [0, 1, 1], [1, 2, 1]], [1, 1, 2], [1, 1, 2])
    result = solve(declare(Constrained(Euclidean(3), rows), lambda x: x @ x, 1))
    assert result.ratio == pytest.approx(2 / 3, rel=1e-9)


class Squares(Map):
    def __call__(self, x):
        return (x - 2) ** 2

    def pullback(self, x, Z):
        return 2 * (x - 2) * Z


@pytest.mark.parametrize("domain", [Ball(3), Sphere(3), Constrained(Ball(3), Bounds(0, 1))])
def test_the_maximum_of_a_smooth_map_is_an_epigraph(domain):
    result = solve(declare(domain, Max(Squares()), 1))
    assert (result.solver, result.ratio) == ("scipy", pytest.approx((2 - 3**-0.5) ** 2, rel=1e-9))


def test_a_point_without_multipliers_is_not_converged():
    problem = declare(POLYGON, lambda x: x[1] - 2 * x[0] + 2, lambda x: x[0] + 3 * x[1] + 4)
    with pytest.warns(ConvergenceWarning, match="STALLED"):
        assert solve(problem, inner=Idle(), x0=[4, 6]).stationarity > 1e-2
    assert solve(problem, inner=Idle(), x0=[7, 0]).converged


def test_a_saddle_on_a_constraint_is_left():
    outside = Constrained(Euclidean(2), NonlinearConstraint(lambda x: x @ x, 1, INF))
    problem = declare(outside, lambda x: 2 * x[0] ** 2 + x[1] ** 2, 1)
    assert solve(problem, x0=[1, 0]).ratio == pytest.approx(1)


def test_plain_ratios_without_an_optimum():
    with pytest.warns(ConvergenceWarning, match="UNBOUNDED"):
        solve(declare(WEDGE, lambda x: x[0], lambda x: x[1] + 1, "max"), x0=[1, 1])
    with pytest.warns(ConvergenceWarning):
        result = solve(declare(WEDGE, lambda x: x[0], lambda x: x[0] + x[1] + 1, "max"), x0=[1, 1])
    assert result.status is Status.STALLED
