"""A plain subclass on every domain, against a closed form or SciPy."""

import autograd.numpy as anp
import numpy as np
import pytest
import scipy.linalg
from catalogue import trace_ratio_oracle
from scipy.optimize import minimize
from support import Rayleigh, declare, spd

from ratioopt import SolverMismatchError, explain, solve
from ratioopt.domains import Affine, Box, Euclidean, Projected, Simplex, Sphere, Stiefel
from ratioopt.solvers import Manifold

RNG = np.random.default_rng(0)
A, B, CENTRE = spd(RNG, 5), spd(RNG, 5), np.array([2.0, -1.0, 0.3, 0.6, 0.0])
METHODS = [
    Manifold(method=name) for name in ("conjugate_gradient", "steepest_descent", "trust_regions")
]


@pytest.mark.parametrize("solver", ["auto", "admm", *METHODS], ids=str)
@pytest.mark.parametrize("domain", [Sphere(5), Euclidean(5), Stiefel(5, 2)], ids=repr)
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_a_plain_quotient_on_manifolds(solver, domain, factor):
    optimum = (
        -trace_ratio_oracle(-A, B, 2) if len(domain.shape) == 2 else scipy.linalg.eigh(A, B)[0][-1]
    )
    result = solve(Rayleigh(factor * A, factor * B, domain), inner=solver)
    assert result.ratio == pytest.approx(optimum, rel=1e-7)
    assert not result.certified


def unit_ball(v):
    return v / max(1.0, np.linalg.norm(v))


@pytest.mark.parametrize("solver", ["auto", "admm"])
@pytest.mark.parametrize(
    ("domain", "rule"),
    [
        (
            Simplex(5),
            {"bounds": [(0, 1)] * 5, "constraints": {"type": "eq", "fun": lambda x: x.sum() - 1}},
        ),
        (Box(0, 1, shape=5), {"bounds": [(0, 1)] * 5}),
        (Projected(5, "orthant"), {"bounds": [(0, None)] * 5}),
        (
            Affine(np.ones((1, 5)), [3]),
            {"constraints": {"type": "eq", "fun": lambda x: x.sum() - 3}},
        ),
        (
            Projected(5, unit_ball, compact=True),
            {"constraints": {"type": "ineq", "fun": lambda x: 1 - x @ x}},
        ),
    ],
    ids=["simplex", "box", "orthant", "affine", "ball"],
)
def test_a_plain_ratio_on_convex_sets(solver, domain, rule):
    def top(x):
        return 1 + (x - CENTRE) @ A @ (x - CENTRE)

    def bottom(x):
        return 2 + anp.tanh(x[0] / 4)

    optimum = minimize(
        lambda x: top(x) / bottom(x), np.full(5, 0.2), method="SLSQP", tol=1e-13, **rule
    )
    result = solve(declare(domain, top, bottom), inner=solver)
    assert result.ratio == pytest.approx(optimum.fun, rel=1e-7)
    assert result.feasibility < 1e-12


@pytest.mark.parametrize("solver", ["auto", "admm"])
def test_a_function_that_is_undefined_off_the_domain(solver):
    problem = declare(
        Simplex(3), lambda x: anp.sqrt(x + 1e-12) @ np.array([1.0, 2.0, 2.0]), 1, "max"
    )
    assert solve(problem, inner=solver).ratio == pytest.approx(3, rel=1e-7)


def test_own_gradients_replace_autograd():
    class ByHand(Rayleigh):
        def numerator(self, x):
            return float(np.einsum("i,ij,j", x, self.A, x))

        def numerator_gradient(self, x):
            return 2 * self.A @ x

    for solver in ("admm", "manifold"):
        assert solve(ByHand(A, B), inner=solver).ratio == pytest.approx(
            scipy.linalg.eigh(A, B)[0][-1]
        )


def test_manifold_on_a_simplex_is_refused_with_the_solvers_that_fit():
    problem = Rayleigh(A, B, Simplex(5))
    with pytest.raises(
        SolverMismatchError,
        match=r"Simplex\(5\) is not a smooth .* fit: admm, convex, projected_gradient",
    ):
        solve(problem, inner="manifold", callback=pytest.fail)
    assert explain(problem).default == "projected_gradient"
    assert "no: Simplex(5) is not a smooth manifold" in str(explain(problem))
