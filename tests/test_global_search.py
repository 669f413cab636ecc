"""Proved optima of sums of linear ratios, and what `gap=` promises, against independent truth."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

from ratioopt import (
    ConvergenceWarning,
    InputError,
    RatioProblem,
    SolverMismatchError,
    Status,
    SumOfRatios,
    solve,
)
from ratioopt._search import linear_ratios
from ratioopt._search.linear_programme import LinearProgramme
from ratioopt.domains import Box, Constrained, Simplex
from ratioopt.terms import Dot, Linear


def declared(kind, domain, sense="max", **parts):
    own = {name: staticmethod(part) if callable(part) else part for name, part in parts.items()}
    return type("Ratios", (kind,), {"sense": sense, "domain": domain, **own})()


def drawn(seed, p=3, n=2):
    """Signed ratios on the unit box, whose constants come last, and a row that cuts the box."""
    rng = np.random.default_rng(seed)
    F, G, row = rng.normal(size=(p, n + 1)), rng.normal(size=(p, n + 1)), rng.normal(size=n)
    G[:, -1] = 0.05 - G[:, :-1].clip(max=0).sum(axis=1)
    return F, G, rng.normal(size=p), row, row.sum() / 2 + 0.2


def stated(F, G, weights, row, limit, sense="max", units=1.0):
    box = Box(0, np.ones(len(row)) * units)
    return declared(
        SumOfRatios,
        Constrained(box, LinearConstraint(row / units, ub=limit)),
        sense,
        numerator=lambda x: F[:, :-1] / units @ x + F[:, -1],
        denominator=lambda x: G[:, :-1] / units @ x + G[:, -1],
        combine=lambda ratios: weights @ ratios,
    )


def on_a_grid(F, G, weights, row, limit):
    X = np.stack([*np.mgrid[0:1:201j, 0:1:201j].reshape(2, -1), np.ones(201**2)])
    return (weights @ (F @ X / (G @ X)))[row @ X[:2] <= limit]


@pytest.mark.parametrize("seed", range(10))
def test_no_point_of_a_grid_beats_the_default_or_its_bound_in_any_units(seed):
    data, sign = drawn(seed), (-1) ** seed
    units = 10.0 ** np.random.default_rng(seed).uniform(-5, 5, 2)
    result = solve(stated(*data, "max" if sign > 0 else "min", units))
    best = (sign * on_a_grid(*data)).max()
    assert result.certified
    assert sign * result.bound >= best
    assert sign * result.ratio >= best - 1e-8 * abs(best)
    assert result.gap <= 1e-8 * abs(result.ratio)


def test_an_optimum_inside_the_set_is_proved():
    # x / y + y / 1 + 1 / x is at least 3, by the inequality of the means.
    parts = {
        "numerator": [Dot([1, 0]), Dot([0, 1]), 1],
        "denominator": [Dot([0, 1]), 1, Dot([1, 0])],
    }
    result = solve(declared(SumOfRatios, Box(0.1, 10, shape=2), "min", **parts), gap=1e-3)
    assert result.certified
    assert 3 * (1 - 1e-3) <= result.bound <= 3
    assert result.ratio == pytest.approx(3, rel=1e-3)


def test_a_sum_inside_one_numerator_on_a_polytope_without_limits_is_proved():
    rows = LinearConstraint([[1, 1], [1, -1]], [2, -1], [4, 1])  # its corners have halves
    problem = declared(
        RatioProblem,
        Constrained(Box(-np.inf, np.inf, shape=2), rows),
        numerator=lambda x: x[0] / x[1] + 2 * x[1] / x[0] - x[0],
        denominator=lambda x: 2.0,
    )
    result = solve(problem, gap=1e-6)
    assert (result.solver, result.certified) == ("branch_and_bound", True)
    assert result.ratio == pytest.approx((1 / 3 + 6 - 0.5) / 2)


@pytest.mark.parametrize(
    ("domain", "below", "optimum"),
    [(Box(0, 1, shape=2), Linear([[1, 2], [2, 1]], offset=1), 0), (Simplex(2), Dot([1, 1]), 1)],
    ids=["zero", "constant"],
)
def test_degenerate_optima_are_proved(domain, below, optimum):
    problem = declared(SumOfRatios, domain, "min", numerator=Linear(np.eye(2)), denominator=below)
    result = solve(problem, gap=1e-4)
    assert (result.certified, result.ratio) == (True, pytest.approx(optimum, abs=1e-12))


def test_a_bound_holds_whatever_the_multipliers():
    rng = np.random.default_rng(0)
    A, cost = rng.normal(size=(3, 3)), rng.normal(size=3)
    rows, ends = np.array([[-np.inf, -9, -9], [9, 9, np.inf]]), (-np.ones(3), np.ones(3))
    programme = LinearProgramme(A, rows, *ends, np.zeros(3))
    least = -sum(abs(Fraction(c)) for c in cost)  # no row is ever active
    for size in 0, 1e-17, 1e-9, 1, 1e9:
        assert programme._bound(cost, size * rng.normal(size=3))[0] <= least
    assert programme.minimise(cost, "cost").lower == pytest.approx(float(least), rel=1e-13)


@pytest.mark.parametrize("ending", ["time", "callback", "interrupt"])
def test_an_unfinished_search_gives_a_true_bound_and_no_certificate(ending):
    data = drawn(4)

    def stop(result):
        if result.bound is not None and ending == "interrupt":
            raise KeyboardInterrupt
        return result.bound is not None

    if ending == "time":
        with pytest.warns(ConvergenceWarning, match="MAX_TIME"):
            result = solve(stated(*data), gap=1e-4, max_time=0)
    elif ending == "callback":
        result = solve(stated(*data), gap=1e-4, callback=stop)
    else:
        with pytest.raises(KeyboardInterrupt) as caught:
            solve(stated(*data), gap=1e-4, callback=stop)
        result = caught.value.result
    assert not result.certified
    assert result.status is (Status.MAX_TIME if ending == "time" else Status.STOPPED)
    assert result.bound >= on_a_grid(*data).max()
    assert result.gap > 1e-4 * abs(result.ratio)


def test_the_history_and_the_progress_bar_show_ratio_and_bound_closing(capsys):
    result = solve(stated(*drawn(0, 4, 6)), gap=1e-4, progress=True)
    ratios, bounds = zip(*((step.ratio, step.bound) for step in result.history[1:]), strict=True)
    assert list(ratios) == sorted(ratios)
    assert list(bounds) == sorted(bounds, reverse=True)
    assert bounds[0] > bounds[-1] == result.bound >= ratios[-1] == result.ratio
    assert "bound=" in capsys.readouterr().err


def test_a_default_search_that_runs_out_reports_its_bound_and_repeats(monkeypatch):
    monkeypatch.setattr(linear_ratios, "_BUDGETS", ((5, 2),))
    first, second = (solve(stated(*drawn(4))) for _ in range(2))
    assert (first.converged, first.certified) == (True, False)
    assert first.bound == second.bound >= on_a_grid(*drawn(4)).max()


@pytest.mark.parametrize("options", [{"inner": "scipy"}, {"x0": [0.5, 0.5]}])
def test_a_named_solver_or_a_start_searches_only_for_a_gap(options):
    assert solve(stated(*drawn(4)), **options).bound is None
    assert solve(stated(*drawn(4)), gap=1e-4, **options).certified


def test_a_problem_that_is_certified_anyway_needs_no_search():
    parts = {"numerator": Dot([1, 2]), "denominator": Dot([1, 1]) + 1}
    result = solve(declared(RatioProblem, Simplex(2), **parts), gap=1e-2)
    assert (result.certified, result.ratio) == (True, pytest.approx(1))


def test_a_gap_is_refused_for_a_black_box_or_if_negative():
    parts = {
        "numerator": lambda x: x[0] if x[0] > 0 else 0 * x[0],
        "denominator": lambda x: 1 + x[0],
    }
    problem = declared(RatioProblem, Box(0, 1, shape=1), **parts)
    with pytest.raises(SolverMismatchError, match=r"Ratios\.numerator is a black box"):
        solve(problem, gap=1e-4)
    with pytest.raises(InputError, match="gap"):
        solve(problem, gap=-1)


@pytest.mark.parametrize(("seed", "leaving"), [(0, 1.0), (1, 5.0), (2, 0.0)])
def test_an_assortment_equals_enumeration(seed, leaving):
    rng, X = np.random.default_rng(seed), np.array(list(product([0, 1], repeat=13)))[1:]
    appeal, prices = rng.lognormal(0, 2, (5, 13)), rng.uniform(1, 10, 13)
    shelf = Constrained(Box(0, 1, shape=13, integrality=True), LinearConstraint(np.ones(13), ub=4))
    parts = {"numerator": Linear(appeal * prices), "denominator": Linear(appeal, offset=leaving)}
    result = solve(declared(SumOfRatios, shelf, **parts))
    revenues = (X * prices @ appeal.T / (leaving + X @ appeal.T)).sum(axis=1) * (X.sum(axis=1) <= 4)
    assert result.certified
    assert result.x.tolist() == X[revenues.argmax()].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_sum_beats_every_whole_point_of_a_grid(seed):
    F, G, weights, row, limit = drawn(seed)
    units = np.array([200, 1e-4])
    box = Box(0, units, integrality=[True, False])
    problem = stated(F, G, weights, row, limit, units=units)
    problem.domain = Constrained(box, LinearConstraint(row / units, ub=limit))
    result, best = solve(problem, gap=1e-6), on_a_grid(F, G, weights, row, limit).max()
    assert result.certified
    assert result.x[0].is_integer()
    assert min(result.bound, result.ratio + 1e-6 * abs(best)) >= best


def test_a_method_that_differs_from_its_recording_is_not_certified():
    problem = stated(*drawn(4))
    recorded, changed = problem.numerator, []
    problem.numerator = lambda x: recorded(x) + len(changed)
    with pytest.warns(ConvergenceWarning):
        result = solve(problem, gap=1e-4, callback=lambda _: changed.append(1))
    assert (result.certified, result.bound) == (False, None)
