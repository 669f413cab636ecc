"""Integer variables, against enumeration and closed forms."""

from itertools import product

import autograd.numpy as anp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint
from support import declare

from ratioopt import ConvergenceWarning, InputError, ProblemError, Status, WorstRatio, solve
from ratioopt.domains import Box, Constrained, Product, Projected
from ratioopt.terms import Dot, Linear

POINTS = np.array(list(product([0.0, 1.0, 2.0], repeat=5)))
WHOLE = Box(0, 2, shape=5, integrality=True)


def knapsack(seed):
    rng = np.random.default_rng(seed)
    F, G, weights = *rng.uniform(1, 5, (2, 3, 5)), rng.uniform(1, 5, 5)
    domain = Constrained(WHOLE, LinearConstraint(weights, ub=9))
    return F, G, domain, POINTS[POINTS @ weights <= 9][1:]


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize("constant", [0, 3])
def test_one_linear_ratio_is_exact_even_where_the_empty_choice_is_zero_over_zero(sense, constant):
    (c, *_), (d, *_), domain, X = knapsack(0)
    result = solve(declare(domain, Dot(c) + 4 * constant, Dot(d) + constant, sense))
    values = [*(X @ c + 4 * constant) / (X @ d + constant), *[4] * bool(constant)]
    assert (result.certified, result.solver) == (True, "convex")
    assert result.ratio == pytest.approx({"min": min, "max": max}[sense](values), rel=1e-14)


def test_the_worst_linear_ratio_is_exact():
    F, G, domain, X = knapsack(1)
    parts = {"sense": "max", "domain": domain, "numerator": Linear(F), "denominator": Linear(G)}
    result = solve(type("Fair", (WorstRatio,), parts)())
    assert result.certified
    assert result.ratio == pytest.approx((X @ F.T / (X @ G.T)).min(axis=1).max(), rel=1e-14)


def switched():
    """Two amounts of up to 3, each of which needs its switch."""
    box = Box(0, [3, 3, 1, 1], integrality=[0, 0, 1, 1])
    return Constrained(box, LinearConstraint([[1, 0, -3, 0], [0, 1, 0, -3]], ub=0))


def test_fixed_charges_are_certified_though_doing_nothing_is_zero_over_zero():
    result = solve(declare(switched(), Dot([3, 2, 0, 0]), Dot([1, 1, 4, 1]), "max"))
    assert (result.certified, result.x.tolist()) == (True, [0, 3, 0, 1])


def test_a_pole_is_not_left_out_of_a_proof():
    cost = Dot(np.arange(1.0, 6))
    with pytest.warns(ConvergenceWarning, match="UNBOUNDED"):
        solve(declare(WHOLE, Dot(np.ones(5)) + 1, cost, "max"))
    with pytest.warns(ConvergenceWarning, match="UNBOUNDED"):
        solve(declare(WHOLE, lambda x: anp.exp(anp.sum(x)), cost, "max"))


def test_a_small_black_box_is_enumerated():
    table = np.random.default_rng(0).random((3,) * 5)
    near = NonlinearConstraint(lambda x: np.sum((x - 1.2) ** 2), -np.inf, 3)
    problem = declare(
        Constrained(WHOLE, near), lambda x: table[tuple(x.astype(int))], lambda x: 1.0
    )
    result = solve(problem)
    assert result.certified
    assert result.ratio == table.ravel()[((POINTS - 1.2) ** 2).sum(axis=1) <= 3].min()


def test_enumeration_refuses_a_negative_denominator():
    with pytest.raises(ProblemError, match="negative"):
        solve(declare(WHOLE, lambda x: 1 + x @ x, lambda x: 19.5 - x @ x))


def test_changes_and_swaps_keep_to_an_equation():
    costs = np.random.default_rng(0).uniform(1, 2, 18)
    domain = Constrained(Box(0, 1, shape=18, integrality=True), LinearConstraint(np.ones(18), 3, 3))
    problem = declare(domain, lambda x: anp.exp(costs @ x), lambda x: anp.sum(x))
    result = solve(problem, x0=np.arange(18) < 3)
    assert (result.status, result.certified) == (Status.CONVERGED, False)
    assert np.flatnonzero(result.x).tolist() == sorted(np.argsort(costs)[:3])


def test_a_switch_is_judged_with_its_amount_solved_for():
    # Turning the second on costs 0.1, and gains only once its amount has moved too.
    cost = lambda x: 1 + anp.sum((x[:2] - 2) ** 2) + 9 * x[2] + 0.1 * x[3]  # noqa: E731
    result = solve(declare(switched(), cost, lambda x: 1 + 0 * x[0]), x0=np.zeros(4))
    assert result.converged
    assert result.x[2:].tolist() == [0, 1]
    assert result.ratio == pytest.approx(5.1)


def test_a_product_may_mix_whole_and_continuous_factors():
    domain = Product(Box(0, 9, shape=1, integrality=True), Box(-5, 5, shape=1))
    cost = lambda x: 1 + (x[0][0] - 3.3) ** 2 + (x[1][0] - x[0][0] / 2) ** 2  # noqa: E731
    count, amount = solve(declare(domain, cost, lambda x: 1.0), x0=([5], [0])).x
    assert (count[0], amount[0]) == (3, pytest.approx(1.5, abs=1e-5))
    with pytest.raises(InputError, match="mixes discrete and continuous"):
        Product(WHOLE, Projected(2, abs))


def test_a_box_rounds_its_limits_inward_and_follows_labels():
    box = Box([0.5, 0.5], 2.5, integrality=[True, False])
    assert box.project(np.array([9.0, 9.0])).tolist() == [2, 2.5]
    assert {box.random(np.random.default_rng(seed))[0] for seed in range(20)} == {1, 2}
    labelled = Box(0, 2.5, integrality=pd.Series({"b": True, "a": False}))
    gain = Dot(pd.Series({"a": 1.0, "b": 1.0}))
    assert solve(declare(labelled, gain, 0 * gain + 1, "max")).x.tolist() == [2.5, 2]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Box(0.2, 0.8, shape=2, integrality=True), "No whole number"),
        (lambda: Box(0, 1, shape=2, integrality=[0, 2]), "True or False"),
        (lambda: Box(0, 1, shape=2, integrality=[0, 1, 1]), "broadcast"),
        (lambda: Constrained(WHOLE, LinearConstraint(np.full(5, 2), 3, 3)), "empty"),
    ],
)
def test_bad_integer_sets_are_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
