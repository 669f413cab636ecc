"""Poles at whole points, saddles of sparse sets, plateaus and other hard endings."""

from itertools import product

import numpy as np
import pytest
from cases.checks import assert_solved, of_kind, quietly
from scipy.optimize import LinearConstraint
from support import declare

from ratioopt import DataWarning, RatioProblem, Status, SumOfRatios, WorstRatio, solve
from ratioopt.domains import Box, Constrained, Sparse, Stiefel
from ratioopt.problems import SparseRecovery
from ratioopt.terms import Capped, Dot, Linear


@pytest.mark.parametrize(
    ("whole", "options"),
    [(True, {}), (True, {"gap": 1e-4}), ([True, True, False], {"x0": [3, 3, 3]})],
)
def test_a_sum_with_a_pole_at_a_whole_point_is_unbounded(whole, options):
    """The pole at x0 = x1 = 0 is no neighbour of the best finite point."""
    above, below = Linear([[0, 0, 0], [5, 5, 5]], offset=[1, 0]), [Dot([1, 1, 0]), 1]
    problem = of_kind(SumOfRatios, Box(0, 3, shape=3, integrality=whole), above, below, "max")
    assert quietly(problem, **options).status is Status.UNBOUNDED


@pytest.mark.parametrize(
    ("domain", "gain"),
    [
        (Box(0, 1, shape=8), lambda x: 3 * x[0] * x[1] - x[:2] @ x[:2]),
        (Box(-1, 1, shape=8), lambda x: -3 * x[0] * x[1] - x[:2] @ x[:2]),
        (
            Constrained(Box(0, 1, shape=8), LinearConstraint([1, -1] + [0] * 6, 0, 0)),
            lambda x: x[0],
        ),
    ],
)
def test_two_entries_that_gain_only_together_join_the_support(domain, gain):
    problem = declare(Sparse(domain, 3), lambda x: 1 + x[2] + gain(x) - x[3:] @ x[3:], 1, "max")
    assert_solved(problem, 3, x0=np.eye(8)[2])


def test_an_optimum_beside_the_limit_of_a_logarithm_converges():
    def gain(x):
        return 2 + 1e-10 * np.log(x[0]) - x[0] + np.sin(3 * x[1])

    problem = declare(Box(0, 1, shape=2), gain, 1, "max")
    assert_solved(problem, gain([1e-10, np.pi / 6]), rel=1e-9)


def test_a_ratio_that_is_capped_at_every_point_tried_has_not_converged():
    """Three rows can be made 0, so the value at a random point is the greatest, not the least."""
    rows = np.random.default_rng(0).normal(size=(40, 5))
    problem = declare(Stiefel(5, 2), Capped(Linear(rows), cap=1e-5), 1)
    assert quietly(problem).status is Status.STALLED


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize("kind", [RatioProblem, WorstRatio])
def test_an_integer_solve_that_is_cut_short_has_a_true_bound(kind, sense):
    rng, X = np.random.default_rng(0), np.array(list(product([0, 1], repeat=8)))
    (F, G), weights = rng.uniform(1, 5, (2, 2 if kind is WorstRatio else 1, 8)), rng.random(8)
    domain = Constrained(Box(0, 1, shape=8, integrality=True), LinearConstraint(weights, 1, 2))
    sides = [Linear(M, offset=np.ones(len(M))) if len(M) > 1 else Dot(M[0]) + 1 for M in (F, G)]
    result = quietly(of_kind(kind, domain, *sides, sense), max_time=0)
    X, sign = X[abs(X @ weights - 1.5) <= 0.5], 1 if sense == "min" else -1
    best = (sign * (X @ F.T + 1) / (X @ G.T + 1)).max(axis=1).min()
    assert best - 0.5 * abs(best) < sign * result.bound <= best


def test_a_recovery_that_runs_off_says_so():
    """The last two columns nearly cancel, so the best vertex has two huge entries."""
    A = np.c_[np.eye(4), np.ones(4), 1e-3 * np.array([1, 2, 4, -3]) - 1]
    b = np.array([2, 1, 5, -4.0])
    with pytest.warns(DataWarning, match="No sparse signal"):
        result = solve(SparseRecovery(A, b), x0=np.r_[b - 1e3 * A[:, 4:].sum(axis=1), 1e3, 1e3])
    assert np.abs(result.x).max() > 100


def test_a_recovery_toward_infinity_has_not_converged():
    A = np.c_[np.eye(3), np.zeros(3)]
    assert quietly(SparseRecovery(A, np.ones(3)), x0=[1, 1, 1, 50]).status is Status.STALLED
