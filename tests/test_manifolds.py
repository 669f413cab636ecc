"""pymanopt's manifolds as domains. Each ratio is least at a planted point."""

import autograd.numpy as anp
import numpy as np
import pytest
import scipy.linalg
from support import declare, spd

from ratioopt import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    WorstRatio,
    compare,
    explain,
    solve,
)
from ratioopt._core.imports import jax_precision_kept
from ratioopt.domains import Box, Product
from ratioopt.terms import Dot, Linear, SquaredL2
from ratioopt.testing import check_problem

with jax_precision_kept():
    from pymanopt import manifolds

RNG = np.random.default_rng(0)
A, B = spd(RNG, 3), spd(RNG, 3)


class Hyperboloid(manifolds.manifold.Manifold):
    """A user's own: not compact, with another metric, and a retraction that repairs nothing."""

    signs = np.array([-1.0, 1.0, 1.0])

    def __init__(self):
        super().__init__("Hyperboloid", 2)

    def inner_product(self, x, a, b):
        return a @ (self.signs * b)

    def norm(self, x, v):
        return np.sqrt(max(self.inner_product(x, v, v), 0))

    def projection(self, x, v):
        return v + self.inner_product(x, x, v) * x

    def euclidean_to_riemannian_gradient(self, x, g):
        return self.projection(x, self.signs * g)

    def retraction(self, x, v):
        return (
            (x + v) * [0, 1, 1] + [np.hypot(1, np.linalg.norm((x + v)[1:])), 0, 0] if v.any() else x
        )

    def random_point(self):
        v = np.random.normal(size=2)  # noqa: NPY002
        return np.r_[np.hypot(1, np.linalg.norm(v)), v]

    def zero_vector(self, x):
        return np.zeros(3)

    random_tangent_vector = zero_vector


def as_array(x):
    """What a point stands for."""
    if isinstance(x, tuple) and len(x) == 3:
        return x[0] * x[1] @ x[2]
    return anp.concatenate([anp.ravel(each) for each in x]) if isinstance(x, tuple | list) else x


@pytest.mark.parametrize(
    "manifold",
    [
        manifolds.ComplexCircle(3),
        manifolds.ComplexEuclidean(2, 1, 2),
        manifolds.Elliptope(3, 2),
        manifolds.FixedRankEmbedded(3, 3, 2),
        manifolds.HermitianPositiveDefinite(2, k=2),
        manifolds.SpecialHermitianPositiveDefinite(2),
        manifolds.Oblique(3, 2),
        manifolds.PoincareBall(2, k=2),
        manifolds.Positive(2, 2),
        manifolds.Product([manifolds.Sphere(3), manifolds.Symmetric(2)]),
        manifolds.SpecialOrthogonalGroup(3),
        manifolds.SphereSubspaceIntersection(A[:, :2]),
        manifolds.Stiefel(3, 2, k=2),
        manifolds.UnitaryGroup(2, k=2),
        Hyperboloid(),
    ],
    ids=lambda manifold: type(manifold).__name__,
)
def test_the_planted_point_is_found(manifold):
    np.random.seed(1)  # noqa: NPY002
    target, start = manifold.random_point(), manifold.random_point()
    state = np.random.get_state()[1].copy()  # noqa: NPY002

    def numerator(x):
        away = as_array(x) - as_array(target)
        return 1 + anp.sum(away * anp.conj(away))

    result = solve(problem := declare(manifold, numerator, 2), x0=start)
    assert result.ratio == pytest.approx(0.5, rel=1e-8)
    np.testing.assert_allclose(as_array(result.x), as_array(target), atol=1e-4)
    assert result.feasibility < 1e-9
    if isinstance(manifold, Hyperboloid | manifolds.UnitaryGroup | manifolds.ComplexCircle):
        check_problem(problem)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_users_manifold_is_never_left():
    def numerator(x):
        assert isinstance(x, anp.numpy_boxes.ArrayBox) or x[0] >= 1 - 1e-6
        return x[0]

    problem = declare(Hyperboloid(), numerator, 1)
    assert solve(problem).ratio == pytest.approx(1, rel=1e-8)
    assert explain(problem).obstacles["admm"] == "Hyperboloid has no projection"


def test_terms_on_a_grassmannian_keep_every_solver():
    R, S = np.linalg.cholesky(A).T, np.linalg.cholesky(B).T
    problem = declare(manifolds.Grassmann(3, 1), SquaredL2(Linear(R)), SquaredL2(Linear(S)))
    report = compare(problem, ["reweighted", "manifold", "admm"])
    assert report.agree
    assert report.results["admm"].ratio == pytest.approx(scipy.linalg.eigvalsh(A, B)[0])


def test_an_optimum_on_the_boundary_is_approached_from_within():
    result = solve(declare(manifolds.SymmetricPositiveDefinite(3), Dot(A), Dot(B)))
    assert result.ratio == pytest.approx(scipy.linalg.eigvalsh(A, B)[0], rel=1e-8)
    assert np.linalg.eigvalsh(result.x)[0] > 0


def test_a_manifold_is_a_factor_and_its_matrices_may_be_in_any_units():
    units = np.outer(*[[1e-3, 1, 1e3]] * 2)

    def numerator(x):
        return x[1][0] * anp.sum(A * units * x[0]) + anp.sum(B / units * anp.linalg.inv(x[0]))

    domain = Product(manifolds.SymmetricPositiveDefinite(3), Box(4, 9, shape=1))
    expected = 4 * np.sqrt(np.linalg.eigvals(A @ B).real).sum()
    assert solve(declare(domain, numerator, 1)).ratio == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("manifold", "x0"),
    [
        (manifolds.SymmetricPositiveDefinite(2), np.diag([1, -1])),
        (manifolds.SymmetricPositiveDefinite(2), [[2, 1], [0, 2]]),
        (manifolds.SpecialOrthogonalGroup(2), np.diag([1, -1])),
        (manifolds.PoincareBall(2), [1, 1]),
        (manifolds.Oblique(2, 2), np.ones((2, 2))),
    ],
    ids=str,
)
def test_a_start_off_the_manifold_is_refused(manifold, x0):
    with pytest.raises(InputError, match="off the domain"):
        solve(declare(manifold, anp.sum, 1), x0=x0)


def test_the_worst_ratio_on_phases_reaches_the_bound_that_two_users_share():
    problem = type("Phases", (WorstRatio,), {"sense": "max", "denominator": 1})()
    problem.domain = manifolds.ComplexCircle(2)
    problem.numerator = lambda x: anp.abs(np.array([[1, 1], [1, 1j]]) @ x) ** 2
    assert solve(problem).ratio == pytest.approx(2 + np.sqrt(2), rel=1e-8)


@pytest.mark.parametrize(
    ("manifold", "numerator"),
    [
        (manifolds.Positive(1, 1), lambda x: -1 / x[0, 0]),
        (manifolds.SymmetricPositiveDefinite(1), lambda x: anp.log(x[0, 0])),
        (manifolds.PoincareBall(1), lambda x: anp.log(1 - x[0])),
    ],
    ids=["pole", "determinant", "ball"],
)
def test_a_ratio_that_is_unbounded_at_the_boundary_is_not_converged(manifold, numerator):
    with pytest.warns(ConvergenceWarning):
        assert not solve(declare(manifold, numerator, 1)).converged


def test_a_start_off_a_manifold_of_ones_own_is_warned_of():
    problem = declare(Hyperboloid(), lambda x: x[0], 1)
    assert solve(problem, x0=np.array([3.0, 2.0, 2.0])).ratio == pytest.approx(1)
    with pytest.warns(DataWarning, match="off Hyperboloid"):
        solve(problem, x0=np.array([9.0, 2.0, 2.0]), callback=lambda best: True)
