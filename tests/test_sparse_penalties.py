"""Capped, l2,p and top-k penalties, against formulas and loops that are written out here."""

import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from support import declare, orthonormal

from ratioopt import InputError, SolverMismatchError, solve
from ratioopt.domains import Affine, Box, Simplex, Sphere, Stiefel
from ratioopt.terms import L1, Capped, Dot, L2p, Linear, RowPenalty, SquaredL2, TopK
from ratioopt.testing import check_operator

RNG = np.random.default_rng(0)
WITHIN = RNG.standard_t(2, size=(40, 6))
BETWEEN = RNG.normal(size=(4, 6))
START = orthonormal(RNG, 6, 2)


class Roots(RowPenalty):
    def of_norms(self, norms):
        return np.sqrt(norms).sum()

    def row_weights(self, norms):
        return norms**-1.5 / 4


KINDS = {
    "capped": (
        lambda of: Capped(of, cap=1.5),
        lambda n: np.minimum(n, 1.5),
        lambda n: (n < 1.5) / n / 2,
    ),
    "l2p": (lambda of: L2p(of, p=0.5), np.sqrt, lambda n: n**-1.5 / 4),
    "without a prox": (Roots, np.sqrt, lambda n: n**-1.5 / 4),
}


def lengths(A, W):
    return np.linalg.norm(A @ W, axis=1)


def assert_nothing_near_is_better(ratio, result):
    rng = np.random.default_rng(1)
    assert result.ratio == pytest.approx(ratio(result.x), rel=1e-7)
    assert (result.converged, result.certified) == (True, False)
    for size in np.repeat([1e-5, 1e-3], 30):
        beside = np.linalg.qr(result.x + size * rng.normal(size=result.x.shape))[0]
        assert ratio(beside) >= result.ratio * (1 - 1e-6)


@pytest.mark.parametrize("penalty", [Capped(cap=0.7), L2p(p=0.3), L2p(p=1.5), TopK(k=4), Roots()])
def test_the_penalties_pass_their_checks(penalty):
    check_operator(penalty)


def test_the_values_are_those_of_the_formulas():
    z = np.array([[3.0, -4.0], [0.0, 0.0], [0.0, -1.0]])
    assert [Capped(cap=2)(z), L2p(p=0.5)(z), TopK(k=2)(z), TopK(k=9)(z)] == pytest.approx(
        [3, 5**0.5 + 1, 7, 8]
    )


@pytest.mark.parametrize(
    "make", [lambda: Capped(cap=0), lambda: L2p(p=0), lambda: L2p(p=3), lambda: TopK(k=1.5)]
)
def test_a_bad_setting_is_refused(make):
    with pytest.raises(InputError, match=r"(cap|p|k) must"):
        make()


@pytest.mark.parametrize("kind", KINDS)
def test_a_discriminant_is_no_worse_than_a_reweighting_loop(kind):
    (make, value, weights), W = KINDS[kind], START

    def ratio(W):
        return value(lengths(WITHIN, W)).sum() / (lengths(BETWEEN, W) ** 2).sum()

    for _ in range(100):
        scatter = WITHIN.T * weights(np.maximum(lengths(WITHIN, W), 1e-8)) @ WITHIN
        W = np.linalg.eigh(scatter - ratio(W) * BETWEEN.T @ BETWEEN)[1][:, :2]
    problem = declare(Stiefel(6, 2), make(Linear(WITHIN)), SquaredL2(Linear(BETWEEN)))
    result = solve(problem, x0=START, inner="reweighted")
    assert result.ratio <= ratio(W) * (1 + 1e-6)
    assert_nothing_near_is_better(ratio, result)


@pytest.mark.parametrize(("kind", "solver"), [("l2p", "reweighted"), ("capped", "admm")])
def test_the_denominator_may_be_such_a_penalty_too(kind, solver):
    make, value, _ = KINDS[kind]
    result = solve(declare(Stiefel(6, 2), make(Linear(WITHIN)), make(Linear(BETWEEN))), x0=START)
    assert result.solver == solver
    assert_nothing_near_is_better(
        lambda W: value(lengths(WITHIN, W)).sum() / value(lengths(BETWEEN, W)).sum(), result
    )


def test_a_kink_that_is_too_flat_to_hold_its_row_is_left():
    problem = declare(Sphere(2), Capped(cap=5) + SquaredL2(Linear([[3.0, -3.0]])), 1.0)
    result = solve(problem, x0=[1, 0], inner="reweighted")
    angles = np.linspace(0, np.pi / 2, 100_001)
    c, s = np.cos(angles), np.sin(angles)
    assert result.ratio == pytest.approx((c + s + 9 * (c - s) ** 2).min())


def test_admm_says_that_it_needs_the_prox():
    with pytest.raises(SolverMismatchError, match=r"no prox.*reweighted"):
        solve(declare(Stiefel(6, 2), Roots(Linear(WITHIN)), 1.0), inner="admm")


@pytest.mark.parametrize("inner", ["reweighted", "admm"])
def test_features_that_are_not_selected_are_exactly_zero(inner):
    domain, numerator = Stiefel(6, 2), SquaredL2(Linear(WITHIN)) / 400 + L2p(p=0.5)
    start = domain.project(START * [[1], [1], [1], [1], [0.01], [0.01]])
    W = solve(declare(domain, numerator, SquaredL2(Linear(BETWEEN))), x0=start, inner=inner).x
    sizes = np.linalg.norm(W, axis=1)
    assert (sizes == 0).any()
    assert np.all((sizes == 0) | (sizes > 1e-3))


def test_a_subtracted_cap_is_a_kink_that_the_optimum_lies_on():
    result = solve(declare(Box(0, 1, shape=3), Capped(cap=0.3), SquaredL2() + 1, "max"))
    assert result.x == pytest.approx([0.3] * 3)
    assert (result.converged, result.certified) == (True, False)


def test_a_local_minimum_of_a_capped_sum_is_not_certified():
    distances = Linear(np.ones((3, 1)), offset=[0, -2, -2])
    result = solve(declare(Box(0, 10, shape=1), Capped(distances, cap=1), 1.0), x0=[0.2])
    assert (result.ratio, result.certified, result.bound) == (pytest.approx(2), False, None)


def test_the_convex_ones_are_certified():
    c = np.array([1.0, 2, 3, 4])
    top = solve(declare(Simplex(4), TopK(k=2), Dot(c)))
    assert (top.ratio, top.certified) == (pytest.approx(2 / c.sum()), True)
    power = solve(declare(Simplex(4), L2p(p=1.5), Dot(c)))
    peer = minimize(lambda y: (np.abs(y / y.sum()) ** 1.5).sum() * y.sum() / (c @ y), c, tol=1e-10)
    assert (power.ratio, power.certified) == (pytest.approx(peer.fun), True)


@pytest.mark.parametrize("inner", ["auto", "admm"])
def test_a_signal_that_basis_pursuit_misses_is_recovered_exactly(inner):
    rng = np.random.default_rng(8)
    A, x = rng.normal(size=(14, 40)), np.r_[rng.normal(size=6), np.zeros(34)]
    halves = linprog(np.ones(80), A_eq=np.c_[A, -A], b_eq=A @ x).x
    assert np.abs(halves[:40] - halves[40:] - x).max() > 0.01
    result = solve(declare(Affine(A, A @ x), L1(), TopK(k=6)), inner=inner)
    assert result.x == pytest.approx(x, abs=1e-9)
    assert np.count_nonzero(result.x) == 6
    assert (result.converged, result.certified) == (True, False)


def test_reweighted_linear_programmes_reach_the_signal_from_beside_it():
    rng = np.random.default_rng(0)
    A, x = rng.normal(size=(6, 12)), np.r_[1.0, -2.0, np.zeros(10)]
    domain = Affine(A, A @ x)
    result = solve(declare(domain, L2p(p=0.5), 1.0), x0=domain.project(x + 0.01), inner="convex")
    assert result.ratio == pytest.approx(1 + 2**0.5)
    assert (result.converged, result.certified, np.count_nonzero(result.x)) == (True, False, 2)
