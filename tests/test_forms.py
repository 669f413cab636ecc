import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import declare, generators, l21, opaque, orthonormal, spd

from ratioopt import InputError, ProblemError, explain, solve
from ratioopt.domains import Euclidean, Simplex, Stiefel
from ratioopt.forms import Majoriser, Subproblem
from ratioopt.terms import (
    L1,
    L2,
    L21,
    Constant,
    Dot,
    Huber,
    Identity,
    Linear,
    Nuclear,
    Quadratic,
    Residual,
    SquaredL2,
)

RNG = np.random.default_rng(0)
D, OFFSET, STIEFEL = RNG.normal(size=(7, 4)), RNG.normal(size=(7, 2)), Stiefel(4, 2)
MAPS = {
    "identity": (Identity(), lambda W: W),
    "linear": (Linear(D), lambda W: D @ W),
    "affine": (Linear(D, offset=OFFSET), lambda W: D @ W + OFFSET),
    "constant": (Constant(D), lambda W: D),
    "residual": (Residual(D), lambda W: D - D @ W @ W.T),
}
ROW_PENALTIES = {
    L21: l21,
    L2: np.linalg.norm,
    SquaredL2: lambda z: (z**2).sum(),
    Huber: lambda z: sum(n * n / 2 if n < 1 else n - 0.5 for n in np.linalg.norm(z, axis=1)),
}
PENALTIES = ROW_PENALTIES | {
    L1: lambda z: np.abs(z).sum(),
    Nuclear: lambda z: np.linalg.norm(z, "nuc"),
}


def at_random_point(term, rng):
    W = orthonormal(rng, 4, 2)
    return Subproblem(declare(STIEFEL, term, 1.0), W, term(W))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("of", MAPS)
@given(rng=generators, smoothing=st.sampled_from([1e-4, 0.5]))
def test_values_and_derivatives(penalty, of, rng, smoothing):
    term = penalty(MAPS[of][0])
    subproblem = at_random_point(term, rng)
    W, form = subproblem.x, subproblem.smooth(smoothing)
    assert term(W) == pytest.approx(PENALTIES[penalty](MAPS[of][1](W)), rel=1e-9)
    turn = STIEFEL.tangent(W, rng.normal(size=W.shape))
    ahead, behind = (form.value(STIEFEL.project(W + step * turn)) for step in (1e-6, -1e-6))
    assert np.vdot(form.gradient(W), turn) == pytest.approx(
        (ahead - behind) / 2e-6, rel=1e-4, abs=1e-6
    )


@pytest.mark.parametrize("penalty", ROW_PENALTIES)
@pytest.mark.parametrize(
    ("of", "sign"), [*((of, 1) for of in MAPS), ("linear", -1), ("affine", -1)]
)
@given(rng=generators)
def test_a_majoriser_touches_and_dominates(penalty, of, sign, rng):
    subproblem = at_random_point(sign * penalty(MAPS[of][0]), rng)
    W, form = subproblem.x, subproblem.majoriser()
    for reach in (1e-4, -1e-4, 0.1, 10):
        other = STIEFEL.project(W + reach * rng.normal(size=W.shape))
        excess = form.value(other) - form.value(W) - subproblem.value(other)
        assert -1e-9 <= excess <= 1e4 * reach**2


def test_the_algebra_is_sums_and_multiples():
    x = np.array([3.0, -4.0])
    total = 1 - (np.float64(2) * L1() - L2() / 5) + Dot([1, 1]) * 3 + Quadratic(np.eye(2))
    assert total(x) == 1 - 14 + 1 - 3 + 25
    assert repr(L21(Constant(D)) - L21(Residual(D))) == "L21(Constant(7x4)) - L21(Residual(7x4))"
    for nested in (lambda: L1() * L2(), lambda: L1(L2()), lambda: L21(D)):
        with pytest.raises(InputError):
            nested()


@pytest.mark.parametrize(
    ("term", "fault"),
    [
        (L21(Linear(D.T)), "needs 4 columns"),
        (L21(Residual(D)), "orthonormal"),
        (Dot([1]), "shape of x"),
    ],
)
def test_a_term_that_does_not_fit_the_domain_is_named(term, fault):
    with pytest.raises(ProblemError, match=fault):
        solve(declare(Simplex(4), term, 1.0))


@pytest.mark.parametrize("solver", ["admm", "manifold"])
def test_least_absolute_deviations_match_a_linear_programme(solver):
    b = OFFSET[:, 0]
    bounds = [(None, None)] * 4 + [(0, None)] * 14
    optimum = linprog(
        np.r_[np.zeros(4), np.ones(14)], A_eq=np.c_[D, np.eye(7), -np.eye(7)], b_eq=b, bounds=bounds
    )
    result = solve(declare(Euclidean(4), L1(Linear(D, offset=-b)), 1), inner=solver)
    assert result.ratio == pytest.approx(optimum.fun, rel=1e-6)


def test_terms_and_plain_methods_mix():
    B = spd(RNG, 4)
    mixed = declare(STIEFEL, L21(Linear(D)), opaque(lambda W: (W * (B @ W)).sum()))
    in_terms = solve(declare(STIEFEL, L21(Linear(D)), Quadratic(B)), restarts=5)
    assert explain(mixed).fitting == ["admm", "manifold"]
    for solver in ("admm", "manifold"):
        result = solve(mixed, inner=solver, x0=STIEFEL.project(in_terms.x + 0.02))
        assert result.ratio == pytest.approx(in_terms.ratio, rel=1e-6)


def test_a_hand_written_majoriser_brings_reweighted_to_a_plain_problem():
    A = np.diag([3.0, 1.0, 2.0, 4.0])
    problem = declare(
        STIEFEL,
        lambda W: (W * (A @ W)).sum(),
        2,
        majoriser_form=lambda self, sub: Majoriser(quadratic=A),
    )
    result = solve(problem)
    assert (result.solver, result.ratio) == ("reweighted", pytest.approx(1.5))
