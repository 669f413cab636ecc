"""Sums of ratios and the worst ratio, against oracles that share nothing with the solvers."""

import pickle
from functools import partial
from itertools import product

import autograd.numpy as anp
import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linprog, minimize

from ratioopt import (
    ConvergenceWarning,
    DataWarning,
    ProblemError,
    Status,
    SumOfRatios,
    WorstRatio,
    compare,
    explain,
    solve,
)
from ratioopt.domains import Box, Constrained, Euclidean, Simplex, Sphere
from ratioopt.problems import CvxpyRatio
from ratioopt.terms import L1, L2, Dot, Linear, Quadratic, SquaredL2
from ratioopt.testing import CheckError, check_problem


def several(base, domain, numerator, denominator, sense="max", **members):
    problem = type("Several", (base,), members)()
    vars(problem).update(domain=domain, numerator=numerator, denominator=denominator, sense=sense)
    return problem


def network(n, seed):
    """Direct gains, cross gains and noise."""
    rng = np.random.default_rng(seed)
    return (
        rng.uniform(0.5, 2, n),
        rng.random((n, n)) * (1 - np.eye(n)) / n,
        rng.uniform(0.05, 0.2, n),
    )


def sinr(base, n, seed, style, unit=1.0, **members):
    direct, cross, noise = network(n, seed)
    direct, cross = direct / unit, cross / unit
    if style == "methods":
        parts = (lambda p: direct * p), (lambda p: cross @ p + noise)
    elif style == "maps":
        parts = Linear(np.diag(direct)), Linear(cross, offset=noise)
    else:
        parts = (
            [*map(Dot, np.diag(direct))],
            [Dot(c) + s for c, s in zip(cross, noise, strict=True)],
        )
    return several(base, Box(0, unit, shape=n), *parts, **members)


def perron(n, seed):
    """The best common SINR with powers up to 1: one over the largest of n Perron roots."""
    direct, cross, noise = network(n, seed)
    extended = ((cross + np.outer(noise, axis)) / direct[:, None] for axis in np.eye(n))
    return 1 / max(np.abs(np.linalg.eigvals(M)).max() for M in extended)


def grid_optimum(value, lower, upper):
    """The greatest value on a box: a grid, and then a polish."""
    grid = sorted(product(*np.linspace(lower, upper, 25).T), key=lambda x: -value(np.array(x)))
    limits, options = np.transpose([lower, upper]), {"xatol": 1e-10, "fatol": 1e-13}
    return max(
        -minimize(lambda x: -value(x), x, method="Nelder-Mead", bounds=limits, options=options).fun
        for x in grid[:4]
    )


@pytest.mark.parametrize(("n", "style"), [(50, "maps"), (6, "terms"), (12, "methods")])
def test_max_min_sinr_is_the_perron_solution(n, style):
    result = solve(sinr(WorstRatio, n, 0, style))
    assert result.ratio == pytest.approx(perron(n, 0), rel=1e-8)
    np.testing.assert_allclose(result.ratios, result.ratio, rtol=1e-6)
    assert result.certified
    assert result.n_iter < 12


@pytest.mark.parametrize("style", ["terms", "methods"])
def test_the_worst_ratio_ignores_the_units(style):
    unit = 10.0 ** np.array([-6, 6, 0, 3])
    result = solve(sinr(WorstRatio, 4, 1, style, unit))
    assert result.ratio == pytest.approx(perron(4, 1), rel=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_on_a_worst_ratio_is_true(seed):
    rng = np.random.default_rng(seed)
    C, D = rng.normal(size=(4, 5)), rng.uniform(0.1, 2, (4, 5))
    result = solve(several(WorstRatio, Simplex(5), Linear(C), Linear(D), "min"))
    low, high = -50.0, 50.0
    while high - low > 1e-7:  # bisection on feasibility
        level = (low + high) / 2
        reached = linprog(np.zeros(5), C - level * D, np.zeros(4), np.ones((1, 5)), [1]).success
        low, high = (low, level) if reached else (level, high)
    assert result.certified
    assert result.bound <= result.ratio == pytest.approx(high, abs=1e-6)


@pytest.mark.parametrize("inner", ["auto", "manifold"])
def test_the_worst_weighted_distance_has_kinks_inside_its_maximum(inner):
    sites, weights = np.array([[0.0, 0.0], [3.0, 0.0], [1.0, 0.1]]), [1.0, 2.0, 5.0]
    distances = [L1(Linear(np.eye(2), offset=-site)) for site in sites]
    result = solve(several(WorstRatio, Euclidean(2), distances, weights, "min"), inner=inner)
    assert (result.ratio, result.certified) == (pytest.approx(1, rel=1e-8), True)


def test_a_worst_ratio_of_quadratics_on_the_sphere():
    A = [np.diag([1.0, 0.0, 0.1]), np.diag([0.0, 3.0, 0.1])]
    problem = several(WorstRatio, Sphere(3), [*map(Quadratic, A)], Quadratic(np.eye(3)))
    assert solve(problem).ratio == pytest.approx(0.75, rel=1e-7)


@pytest.mark.parametrize(
    ("style", "method", "inner"),
    [
        ("methods", "auto", "auto"),
        ("maps", "auto", "auto"),
        ("terms", "quadratic_transform", "auto"),
        ("terms", "auto", "convex"),
    ],
)
def test_a_sum_rate_reaches_the_best_of_its_local_optima(style, method, inner):
    weights = np.array([1.0, 1.5])
    direct, cross, noise = np.ones(2), np.array([[0, 0.9], [0.7, 0]]), np.full(2, 0.01)
    parts = {
        "methods": (lambda p: direct * p, lambda p: cross @ p + noise),
        "maps": (Linear(np.eye(2)), Linear(cross, offset=noise)),
        "terms": ([*map(Dot, np.eye(2))], [Dot(row) + 0.01 for row in cross]),
    }[style]
    rate = {"combine": lambda self, ratios: weights @ anp.log2(1 + ratios), "method": method}
    problem = several(SumOfRatios, Box(0, 1, shape=2), *parts, **rate)
    assert solve(problem, x0=[1, 0]).ratio == pytest.approx(np.log2(101))
    result = solve(problem, inner=inner)
    assert result.ratio == pytest.approx(1.5 * np.log2(101))
    np.testing.assert_allclose(result.ratios, [0, 100], atol=1e-5)


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize(("seed", "inner"), [(0, "auto"), (1, "auto"), (2, "convex")])
def test_signed_numerators_and_weights(seed, inner, sense):
    rng = np.random.default_rng(seed)
    C, c, D = rng.normal(size=(3, 2)), rng.normal(size=3), rng.uniform(0, 3, (3, 2))
    weights, sign = np.array([1.0, -0.7, 2.0]), 1 if sense == "max" else -1
    problem = several(
        SumOfRatios,
        Box(0, 1, shape=2),
        Linear(C, offset=c),
        Linear(D, offset=np.full(3, 0.3)),
        sense,
        combine=lambda self, ratios: weights @ ratios,
    )
    best = grid_optimum(lambda x: sign * weights @ ((C @ x + c) / (D @ x + 0.3)), [0, 0], [1, 1])
    assert solve(problem, inner=inner).ratio == pytest.approx(sign * best, rel=1e-6)


@pytest.mark.parametrize("sense", ["min", "max"])
def test_a_sum_with_kinks_goes_through_the_quadratic_transform(sense):
    risks = [1 + L1(Linear(np.eye(2), offset=[-0.3, -0.6])), 0.5 + L2(Linear(np.diag([1.0, 2.0])))]
    gains = [Dot([1.0, 0.5]) + 0.2, Dot([0.2, 1.0]) + 0.1]
    parts, sign = ((gains, risks), 1) if sense == "max" else ((risks, gains), -1)
    result = solve(several(SumOfRatios, Box(0, 1, shape=2), *parts, sense))

    def value(x):
        first = (x[0] + x[1] / 2 + 0.2) / (1 + abs(x[0] - 0.3) + abs(x[1] - 0.6))
        second = (x[0] / 5 + x[1] + 0.1) / (0.5 + np.hypot(x[0], 2 * x[1]))
        return sign * (first**sign + second**sign)

    assert result.solver == "convex"
    assert result.ratio == pytest.approx(sign * grid_optimum(value, [0, 0], [1, 1]), rel=1e-6)


def test_a_constrained_sum_with_one_denominator_for_all():
    domain = Constrained(Box(0, np.inf, shape=2), LinearConstraint([[1, 1]], ub=1))
    problem = several(SumOfRatios, domain, lambda x: anp.array([3, 4]) * x, lambda x: 4 + x @ x)
    t = np.linspace(0, 1, 10_001)  # the ratio rises along each ray, so the budget is spent
    assert solve(problem).ratio == pytest.approx(max((4 - t) / (4 + t**2 + (1 - t) ** 2)))


def test_the_tools_take_several_ratios():
    squares = [1 + SquaredL2(Linear(np.eye(2), offset=[-1, s])) for s in (-1, 1)]
    for base, solvers in ((SumOfRatios, ["manifold", "admm"]), (WorstRatio, ["scipy", "manifold"])):
        problem = several(base, Euclidean(2), squares, [1, 1], "min")
        check_problem(problem)
        report = compare(problem, ["auto", *solvers])
        assert report.agree
        assert set(solvers) <= set(explain(problem).fitting)
        result = pickle.loads(pickle.dumps(report.results["auto"]))
        np.testing.assert_allclose(result.ratios, [2, 2], rtol=1e-4)
        assert "of the ratios" in repr(result)


@pytest.mark.parametrize("base", [SumOfRatios, WorstRatio])
def test_gradients_by_hand_are_used_and_checked(base):
    direct, cross, _ = network(3, 0)
    given = sinr(base, 3, 0, "methods", numerator_gradient=lambda self, p: np.diag(direct))
    given.numerator = lambda p: [float(gain * power) for gain, power in zip(direct, p, strict=True)]
    assert solve(given).ratio == pytest.approx(solve(sinr(base, 3, 0, "maps")).ratio)
    wrong = sinr(base, 3, 0, "methods", denominator_gradient=lambda self, p: cross.T)
    with pytest.raises(ProblemError, match=r"gradient of Several\.denominator is wrong"):
        solve(wrong)
    with pytest.raises(CheckError, match=r"gradient of Several\.denominator is wrong"):
        check_problem(wrong)


@pytest.mark.parametrize(
    ("numerator", "denominator", "message"),
    [
        (lambda x: x, [1, 2, 3], "has 2 entries, but .* has 3"),
        (lambda x: anp.outer(x, x), 1, r"numerator returned float64 of shape \(2, 2\)"),
        (lambda x: x, lambda x: -x, "denominator is negative"),
        ([Dot([1, 2, 3])], 1, "c needs the shape of x"),
        (["a", "b"], 1, "list of terms"),
    ],
)
def test_an_authors_slip_is_explained(numerator, denominator, message):
    with pytest.raises(ProblemError, match=message):
        solve(several(WorstRatio, Simplex(2), numerator, denominator))


@pytest.mark.parametrize("in_terms", [True, False])
def test_a_denominator_that_touches_zero_is_no_optimum(in_terms):
    F, G = np.eye(2)[::-1], np.eye(2)
    parts = Linear(F, offset=[1, 2]), Linear(G, offset=[-0.1, 1])
    if not in_terms:
        parts = (lambda x: F @ x + np.array([1, 2])), (lambda x: x + np.array([-0.1, 1]))
    with pytest.warns(ConvergenceWarning):
        result = solve(several(SumOfRatios, Box([0.1, 0], 1), *parts), x0=[0.5, 0.5])
    assert result.status is Status.UNBOUNDED


def test_a_sum_without_a_best_point_is_not_converged():
    parts = Linear(np.eye(2)), Linear(np.eye(2), offset=1)
    with pytest.warns(ConvergenceWarning, match="no point attains"):
        solve(several(SumOfRatios, Box(0, np.inf, shape=2), *parts))


def test_a_denominator_that_changes_sign_gets_no_certificate():
    problem = several(WorstRatio, Box(0, 1, shape=1), 1 + Dot([0.1]), Dot([1.0]) - 0.1, "min")
    with pytest.warns(DataWarning, match="negative on a part"):
        result = solve(problem, x0=[0.5], inner="convex")
    assert (result.certified, result.bound) == (False, None)


@pytest.mark.parametrize("seed", [2, 7])
def test_a_plain_worst_ratio_whose_ratios_span_many_orders(seed):
    rng = np.random.default_rng(seed)
    senders = rng.uniform(0, 500, (6, 2))
    receivers = senders + rng.uniform(-60, 60, (6, 2))
    gains = np.linalg.norm(receivers[:, None] - senders, axis=2) ** -4.5
    own, cross, noise = np.diag(gains), gains - np.diag(np.diag(gains)), 1e-14
    radii = [abs(np.linalg.eigvals((cross + noise * e) / own[:, None])).max() for e in np.eye(6)]
    problem = several(
        WorstRatio, Box(0, 1, shape=6), lambda p: own * p, lambda p: cross @ p + noise
    )
    assert solve(problem).ratio == pytest.approx(1 / max(radii), rel=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_a_sum_rate_is_at_least_that_of_every_choice_of_on_and_off(seed):
    gains = np.random.default_rng(seed).exponential(size=(6, 6))
    own, cross = np.diag(gains), gains - np.diag(np.diag(gains))
    problem = several(
        SumOfRatios,
        Box(0, 1, shape=6),
        lambda p: own * p,
        lambda p: cross @ p + 1e-4,
        combine=lambda _, ratios: anp.sum(anp.log2(1 + ratios)),
    )
    powers = np.array(list(product([0, 1], repeat=6)))
    best = np.log2(1 + own * powers / (powers @ cross.T + 1e-4)).sum(axis=1).max()
    assert solve(problem).ratio >= best * (1 - 1e-9)


@pytest.mark.parametrize("style", ["terms", "methods", "cvxpy"])
@pytest.mark.parametrize("seed", range(2))
def test_some_denominators_of_a_worst_ratio_may_vanish_on_the_boundary(seed, style):
    """Von Neumann's growth model: beyond the best rate, a linear system is infeasible."""
    rng = np.random.default_rng(seed)
    outputs, inputs = rng.random((5, 8)), rng.random((5, 8)) * (rng.random((5, 8)) < 0.4)
    inputs[np.arange(8) % 5, np.arange(8)] += 0.3
    if style == "cvxpy":
        x = cp.Variable(8, nonneg=True)
        problem = CvxpyRatio(outputs @ x, inputs @ x, [cp.sum(x) == 1], sense="max")
    else:
        parts = (Linear(M) if style == "terms" else partial(anp.dot, M) for M in (outputs, inputs))
        problem = several(WorstRatio, Simplex(8), *parts)
    result = solve(problem)
    assert result.converged
    for rate, feasible in ((result.ratio * (1 - 1e-5), True), (result.ratio * (1 + 1e-5), False)):
        found = linprog(np.zeros(8), rate * inputs - outputs, np.zeros(5), np.ones((1, 8)), [1])
        assert found.success == feasible


def test_the_worst_of_many_rates_is_certified():
    """Each ratio takes one entry of a vector of logarithms, whose cones must not be repeated."""
    G = np.random.default_rng(0).random((150, 3))

    class Fair(WorstRatio):
        sense, domain = "max", Box(0, 1, shape=3)

        def numerator(self, x):
            return np.log1p(G @ x)

        def denominator(self, x):
            return 1 + G[::-1] @ x

    assert solve(Fair()).certified


def test_a_sum_with_a_denominator_that_is_negative_elsewhere_says_so():
    class Partly(SumOfRatios):
        domain = Box(0, 1, shape=2)

        def numerator(self, x):
            return x + 1

        def denominator(self, x):
            return x + np.array([-0.02, 1])

    with pytest.warns(DataWarning, match="negative on a part"):
        result = solve(Partly())
    assert result.ratio == pytest.approx(2 / 0.98 + 1)
    assert not result.certified
