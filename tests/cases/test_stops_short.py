"""Awkward but valid inputs are solved, and wrong ones are refused with their cause."""

import autograd.numpy as anp
import cvxpy as cp
import numpy as np
import pytest
from cases.checks import assert_certified, assert_solved, of_kind
from scipy import linalg
from scipy.optimize import LinearConstraint, NonlinearConstraint, minimize
from support import declare, spd

from ratioopt import InputError, ProblemError, WorstRatio, solve
from ratioopt.domains import Ball, Box, Constrained, Euclidean, Projected, Simplex
from ratioopt.problems import CvxpyRatio, LinearFractional
from ratioopt.solvers import SciPy
from ratioopt.terms import L1, L2, Dot, Linear


@pytest.mark.parametrize("style", ["terms", "methods", "cvxpy"])
@pytest.mark.parametrize(
    ("mean", "deviations", "benchmark"),
    [
        ([0.11, 0.05], [0.1, 0.3], [0.5, 0.5]),
        ([0.02, 0.07], [0.2, 0.1], [0.3, 0.7]),
        ([0.11, 0.05, 0.08], [0.1, 0.3, 0.2], [1 / 3] * 3),
    ],
)
def test_an_information_ratio_passes_over_its_benchmark(style, mean, deviations, benchmark):
    m, s, b = map(np.array, (mean, deviations, benchmark))
    optimum = np.linalg.norm((m - np.average(m, weights=s**-2)) / s)
    if style == "terms":
        risk = L2(Linear(np.diag(s), offset=-s * b))
        problem = declare(Simplex(len(m)), Dot(m) - m @ b, risk, "max")
    elif style == "methods":
        problem = declare(
            Simplex(len(m)), lambda x: m @ x - m @ b, lambda x: anp.linalg.norm(s * (x - b)), "max"
        )
    else:
        x = cp.Variable(len(m), nonneg=True)
        risk = cp.norm(cp.multiply(s, x - b))
        problem = CvxpyRatio(m @ x - m @ b, risk, [cp.sum(x) == 1], sense="max")
    assert_solved(problem, optimum)


@pytest.mark.parametrize(("shape", "users", "given"), [((6, 9), 3, True), ((2, 3), 1, False)])
def test_sensing_beams_reach_what_bare_slsqp_does(shape, users, given):
    rng, (n, _) = np.random.default_rng(0), shape
    H = rng.normal(size=(users, n)) + 1j * rng.normal(size=(users, n))
    H *= 0.7 if given else 2 / np.linalg.norm(H)

    def error(W):
        return anp.real(anp.trace(anp.linalg.inv(W @ anp.conj(W).T)))

    def sinr(W):
        power = np.abs(H @ W) ** 2
        return power.diagonal() / (1 + power.sum(axis=1) - power.diagonal())

    def unpack(u):
        return u.view(complex).reshape(shape)

    W0 = np.c_[4 * np.linalg.pinv(H), linalg.null_space(H), 0.1 * np.eye(n, users)]
    assert sinr(W0).min() > 10
    assert np.linalg.norm(W0) ** 2 < 30
    bare = minimize(
        lambda u: error(unpack(u)),
        W0.ravel().view(float),
        jac=lambda u: (
            (-2 * np.linalg.matrix_power((W := unpack(u)) @ W.conj().T, -2) @ W).ravel().view(float)
        ),
        constraints={"type": "ineq", "fun": lambda u: [*sinr(unpack(u)) - 10, 30 - u @ u]},
        method="SLSQP",
        options={"maxiter": 300, "ftol": 1e-10},
    )
    ball = Ball(shape, radius=30**0.5, dtype=complex)
    problem = declare(Constrained(ball, NonlinearConstraint(sinr, 10, np.inf)), error, 1)
    assert_solved(problem, bare.fun, rel=1e-4, x0=W0 if given else None)


@pytest.mark.parametrize(
    ("box", "row", "point"),
    [
        (Box(0, [7, 1]), LinearConstraint([[0.3, 0]], lb=2.1), 7),
        (Box(0, [7, 1]), LinearConstraint([[-0.3, 0]], ub=-2.1), 7),
        (Box([3, 0], [9, 1]), LinearConstraint([[0.1, 0]], ub=0.3), 3),
        (Box(0, [7e9, 1]), LinearConstraint([[0.3, 0]], 2.1e9, 2.1e9), 7e9),
    ],
)
def test_limits_that_meet_up_to_rounding_leave_a_point(box, row, point):
    assert_certified(LinearFractional([1, 0], [0, 1], Constrained(box, row), d0=1), point / 2)


@pytest.mark.parametrize("width", [1e-4, 1e-6])
@pytest.mark.parametrize("units", [(1e6, 1e-3), (1e-5, 1e4)])
def test_a_numerator_near_zero_on_a_thin_polytope_is_not_blamed(width, units):
    c = np.array([1, -1]) / units
    domain = Constrained(Box(units, np.multiply(2, units)), LinearConstraint(c, 0, width))
    problem = declare(domain, lambda x: c @ x, lambda x: x[1] / units[1], "max")
    assert_solved(problem, width, rel=1e-4)


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize("how", ["cholesky", "explicit", "nan"])
def test_a_projection_that_fails_at_the_origin_is_not_started_there(how, sense):
    A = spd(np.random.default_rng(0), 4)

    def project(V):
        if how == "explicit" and not V.any():
            raise ZeroDivisionError
        if how == "cholesky":
            np.linalg.cholesky(V.T @ V)
        values, vectors = np.linalg.eigh(V.T @ V)
        return V @ (vectors / np.sqrt(values)) @ vectors.T

    values = np.linalg.eigvalsh(A)
    problem = declare(Projected((4, 2), project), lambda W: anp.sum(W * (A @ W)), 1, sense)
    assert_solved(problem, (values[:2] if sense == "min" else values[2:]).sum())


M = np.array([[1.0, 2.0], [0.1, 1.0]])


@pytest.mark.parametrize(
    "jac", [lambda x: (2 * M * x).T, lambda x: M * x, lambda x: -2 * M * x, lambda x: 0 * M]
)
@pytest.mark.parametrize("style", ["class", "dict"])
def test_a_wrong_jacobian_is_refused_at_once(jac, style):
    calls = []

    def function(x):
        calls.append(x)
        return M @ x**2

    constraint = NonlinearConstraint(function, 1, np.inf, jac=jac)
    if style == "dict":
        constraint = {"type": "ineq", "fun": lambda x: function(x) - 1, "jac": jac}
    with pytest.raises((InputError, ProblemError), match="jac"):
        solve(declare(Constrained(Box(0, 3, shape=2), constraint), Dot([1, 1]), 1))
    assert len(calls) < 500


@pytest.mark.parametrize(("n", "unit"), [(2, 1), (4, 1), (3, 1e-5)])
def test_the_worst_ratio_leaves_zero_in_a_few_steps(n, unit):
    above = [Dot(unit * row) for row in np.eye(n)]
    below = [L2(Linear(unit * np.diag(1 - row), offset=unit * row)) for row in np.eye(n)]
    problem = of_kind(WorstRatio, Ball(n, radius=n**0.5), above, below, "max")
    for x0 in None, np.zeros(n):
        assert assert_certified(problem, n**-0.5, x0=x0).n_iter <= 8


@pytest.mark.parametrize(("term", "optimum"), [(L1(), 10), (L2(), 2 * 26**0.5)])
@pytest.mark.parametrize("sense", ["min", "max"])
def test_a_norm_limits_a_complex_variable(term, optimum, sense):
    h = np.array([3 + 4j, 1j])
    domain = Constrained(Euclidean(2, dtype=complex), NonlinearConstraint(term, -np.inf, 2))
    problem = declare(domain, lambda x: anp.real(h @ x), 1, sense)
    assert_solved(problem, optimum if sense == "max" else -optimum)


@pytest.mark.parametrize("method", ["trust-constr", "SLSQP"])
@pytest.mark.parametrize(
    ("A", "optimum"), [([[1, 0], [1, 1], [1, -1]], 6), ([[1, 1], [2, 2], [3, 3]], 5.5)]
)
def test_more_consistent_equations_than_variables(method, A, optimum):
    b = np.dot(A, [1, 2])
    domain = Constrained(Euclidean(2), LinearConstraint(A, b, b))
    assert_solved(declare(domain, lambda x: 1 + x @ x, 1), optimum, inner=SciPy(method=method))


@pytest.mark.parametrize(
    ("constraints", "optimum"),
    [
        ({"type": "ineq", "fun": lambda x: 2 - x @ x}, 2),
        ({"type": "eq", "fun": lambda x: x @ x - 8, "jac": lambda x: 2 * x}, 4),
        ([{"type": "ineq", "fun": lambda x, cap: cap - x, "args": (0.5,)}], 1),
        (({"type": "ineq", "fun": lambda x: 1 - x[0]}, LinearConstraint([0, 1], ub=2)), 3),
    ],
)
def test_scipys_dictionaries_are_constraints(constraints, optimum):
    domain = Constrained(Box(0, 3, shape=2), constraints)
    assert_solved(declare(domain, Dot([1, 1]), 1, "max"), optimum)


@pytest.mark.parametrize(
    "risk",
    [
        lambda w: cp.sqrt(cp.quad_form(w, np.diag([1, 2]))),
        lambda w: cp.quad_form(w, np.diag([1, 2])) ** 0.5,
        lambda w: 1 + cp.sqrt(cp.sum_squares(w)),
    ],
)
def test_the_root_of_a_quadratic_is_pointed_to_the_norm(risk):
    w = cp.Variable(2, nonneg=True)
    with pytest.raises((InputError, ProblemError), match="norm"):
        solve(CvxpyRatio(w[0], risk(w), [cp.sum(w) == 1], sense="max"))
