"""`Constrained` and `Ball` as sets: their points, projections and refusals."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from support import opaque

from ratioopt import InputError
from ratioopt.domains import Ball, Box, Constrained, Euclidean, Projected, Simplex, Sphere, Stiefel
from ratioopt.operators import project_simplex
from ratioopt.terms import L1, L2, Dot

INF = np.inf
TRIANGLE = Constrained(Box(0, INF, shape=2), LinearConstraint([1, 1], ub=1))


def squared_length(x):
    return x @ x


@pytest.mark.parametrize(
    ("domain", "constraints"),
    [
        (Simplex(3), Bounds(0, 0.3)),
        (Simplex(3), Bounds(0, 1 / 3 - 1e-8)),
        (Box(0, 1, shape=2), Bounds(2, 3)),
        (Euclidean(2), LinearConstraint([[1, 1], [1e9, 1e9]], [1, -INF], [INF, 0.99e9])),
        (Euclidean(2), LinearConstraint([[1, 1], [2, 2]], [1, 3], [1, 3])),
        (Euclidean(2), LinearConstraint([0, 0], lb=1)),
        (Euclidean(2), LinearConstraint([1, 1], 2, 1)),
        (Ball(2), LinearConstraint([1, 1], lb=1.42)),
        (Simplex(2), NonlinearConstraint(L1(), -INF, 0.9)),
        (Euclidean(2), NonlinearConstraint(squared_length, -INF, -1)),
        (Sphere(2), Bounds(0.8, 1)),
    ],
)
def test_an_empty_set_says_so(domain, constraints):
    with pytest.raises(InputError, match="empty"):
        Constrained(domain, constraints)


@pytest.mark.parametrize(
    ("domain", "constraints", "message"),
    [
        (Euclidean(3), LinearConstraint(np.ones((3, 2)), ub=1), "2 columns.*Transpose"),
        (Euclidean(3), Bounds([0, 0], [1, 1]), r"need the shape \(3,\)"),
        (Euclidean(2), Bounds([0, np.nan], 1), "NaN"),
        (Euclidean(2), LinearConstraint([1, np.nan], ub=1), r"constraints\[0\].A contains NaN"),
        (Euclidean(2), {"kind": "ineq", "fun": sum}, "Use LinearConstraint"),
        (Euclidean(2), NonlinearConstraint(Dot([1, 1, 1]), 0, 1), "does not fit"),
        (Euclidean(2), NonlinearConstraint(sum, 0, 1, jac=lambda x: [1]), "needs 1 x 2"),
        (Projected(2, "orthant"), Bounds(0, 1), "domain must be"),
    ],
)
def test_bad_input_is_named(domain, constraints, message):
    with pytest.raises(InputError, match=message):
        Constrained(domain, constraints)


@pytest.mark.parametrize("matrix", [np.array, sparse.csr_matrix, sparse.coo_array])
def test_the_projection_is_the_nearest_point(matrix):
    rng = np.random.default_rng(0)
    simplex = Constrained(Box(0, INF, shape=5), LinearConstraint(matrix([[1.0] * 5]), 1, 1))
    for v in rng.normal(size=(5, 5)):
        np.testing.assert_allclose(simplex.project(v), project_simplex(v), atol=1e-7)


@pytest.mark.parametrize(("function", "limit"), [(L2(), 2), (squared_length, 4)])
def test_the_projection_on_a_curved_set(function, limit):
    disc = Constrained(Euclidean(2), NonlinearConstraint(function, -INF, limit))
    np.testing.assert_allclose(disc.project(np.array([3.0, 4.0])), [1.2, 1.6], atol=1e-6)


def test_a_feasible_point_is_returned_without_a_solver(monkeypatch):
    monkeypatch.setattr("ratioopt._conic.engines.run", None)
    assert TRIANGLE.project(np.array([0.25, 0.75])).tolist() == [0.25, 0.75]
    assert TRIANGLE.violation(TRIANGLE.project(np.array([0.25, 0.75 + 1e-9]))) <= 1e-12


def test_a_violation_is_a_share_of_the_constraints_scale():
    for row, unit in [(1, 1), (1e9, 1), (1e-9, 1e6)]:
        domain = Constrained(Euclidean(2), LinearConstraint([row, row / unit], ub=row))
        assert domain.violation([0.5, 0.5 * unit]) == 0
        assert domain.violation([0.5, 0.7 * unit]) == pytest.approx(0.2 / 2.2, rel=0.01)


@pytest.mark.parametrize(
    "domain",
    [
        Constrained(Simplex(3), Bounds(1 / 3, 1)),
        Constrained(Euclidean(2), LinearConstraint([[1, 1], [-1, -1]], ub=[1e6, -1e6])),
        Constrained(Euclidean(2), NonlinearConstraint(lambda x: np.log(x[0] - 5) + x[1], 0, 0)),
        Constrained(Euclidean(2), NonlinearConstraint(lambda x: L2()(x - 1e3), -INF, 1e-2)),
        Constrained(Stiefel(4, 2), LinearConstraint(np.ones(8), 0, 0)),
        Constrained(TRIANGLE, LinearConstraint([1, -1], 0, 0)),
    ],
)
def test_thin_and_distant_sets_are_found(domain):
    assert domain.violation(domain.random(np.random.default_rng(0))) <= 1e-12


def test_a_set_that_no_search_finds_takes_a_start():
    hidden = NonlinearConstraint(lambda x: float(abs(x[0] - 77) < 0.01), 0.5, INF)
    with pytest.raises(InputError, match="start="):
        Constrained(Euclidean(1), hidden)
    assert Constrained(Euclidean(1), hidden, start=[77]).project(np.zeros(1)) == pytest.approx(77)


def test_random_points_reach_every_corner():
    rng = np.random.default_rng(0)
    points = np.array([TRIANGLE.random(rng) for _ in range(40)])
    assert max(map(TRIANGLE.violation, points)) <= 1e-12
    for corner in ([0, 0], [0, 1], [1, 0]):
        assert np.linalg.norm(points - corner, axis=1).min() < 0.2


def test_convex_and_compact_are_claimed_only_where_known():
    def claims(*constraints):
        domain = Constrained(Euclidean(2), constraints)
        return domain.convex, domain.compact

    assert claims(LinearConstraint([1, 1], ub=1)) == (True, False)
    assert claims(LinearConstraint(-np.eye(2), -1, 2)) == (True, True)
    assert claims(Bounds(0, 1), NonlinearConstraint(L2(), -INF, 1)) == (True, True)
    assert claims(NonlinearConstraint(L2(), 1, INF)) == (False, False)
    assert claims(NonlinearConstraint(squared_length, -INF, 1))[0]
    assert not claims(NonlinearConstraint(opaque(squared_length), -INF, 1))[0]
    assert not Constrained(Sphere(2), Bounds(0, 1)).convex


def test_it_can_be_stored():
    domain = Constrained(Ball(2), [NonlinearConstraint(squared_length, 0.25, INF)])
    assert pickle.loads(pickle.dumps(domain)).violation([0.1, 0]) == domain.violation([0.1, 0]) > 0


def test_the_ball():
    ball, rng = Ball(2, 5, centre=[1, 0]), np.random.default_rng(0)
    np.testing.assert_allclose(ball.project(np.array([7.0, 8.0])), [4, 4])
    np.testing.assert_allclose(ball.minimise_linear(np.array([3.0, 4.0])), [-2, -4])
    lengths = [np.linalg.norm(ball.random(rng) - [1, 0]) for _ in range(500)]
    assert max(lengths) <= 5
    assert np.mean(lengths) == pytest.approx(10 / 3, rel=0.05)
    with pytest.raises(InputError, match="radius"):
        Ball(2, -1)
