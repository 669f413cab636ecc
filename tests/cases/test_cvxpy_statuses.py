"""A cvxpy model that has an optimum ends there."""

import cvxpy as cp
import numpy as np
import pytest
from cases.checks import assert_certified, assert_solved
from scipy import linalg, sparse
from scipy.optimize import minimize_scalar
from support import needs_recent_cvxpy

from ratioopt import InputError, solve
from ratioopt.problems import CvxpyRatio

x, y, z, v = cp.Variable(), cp.Variable(), cp.Variable(), cp.Variable(2)


@pytest.mark.parametrize(
    ("above", "below", "rules", "sense", "optimum"),
    [
        (x, 1 + x**2, [cp.abs(x) <= 2], "max", 0.5),
        (x, 1 + x**2, [cp.abs(x) <= 2], "min", -0.5),
        (x, 1e12 + x**2, [cp.abs(x) <= 2e6], "max", 0.5e-6),
        ([3, 4] @ v, 1 + cp.sum_squares(v), [cp.norm(v) <= 2], "max", 2.5),
    ],
)
def test_a_start_at_a_ratio_of_zero_is_left(above, below, rules, sense, optimum):
    assert_certified(CvxpyRatio(above, below, rules, sense=sense), optimum)


@pytest.mark.parametrize(("noise", "unit"), [(1e-11, 1), (1e-15, 1), (1e-11, 1e-10), (1e5, 1e6)])
def test_fair_powers_at_any_noise(noise, unit):
    G, p = np.array([[0, 0.1, 0.3], [0.2, 0, 0.1], [0.1, 0.4, 0]]), cp.Variable(3, nonneg=True)
    radius = max(np.abs(np.linalg.eigvals(G + noise / unit * row)).max() for row in np.eye(3))
    assert_solved(CvxpyRatio(p, G @ p + noise, [p <= unit], sense="max"), 1 / radius)


@pytest.mark.parametrize("amplitude", [1, 1e-5, 1e-9, 1e5])
def test_complex_beams_at_any_amplitude(amplitude):
    H, W = np.array([[1, 0.5j, 0.2], [0.3, 1, -0.4j]]), cp.Variable((3, 2), complex=True)

    def uplink(share):  # the same ratios, by duality
        def sinr(k, powers):
            h, other = H[k].conj(), H[1 - k].conj()
            noise = np.eye(3) + powers[1 - k] * np.outer(other, other.conj())
            return powers[k] * (h.conj() @ np.linalg.solve(noise, h)).real

        return -min(sinr(k, [4 * share, 4 - 4 * share]) for k in range(2))

    best = minimize_scalar(uplink, bracket=(0.1, 0.5, 0.9), method="golden", tol=1e-14)
    R = amplitude * H @ W
    above = [cp.real(R[k, k]) for k in range(2)]
    below = [cp.norm(cp.hstack([R[k, 1 - k], amplitude])) for k in range(2)]
    assert_solved(
        CvxpyRatio(above, below, [cp.norm(W, "fro") <= 2], sense="max"), (-best.fun) ** 0.5
    )


@pytest.mark.parametrize(
    ("above", "optimum"),
    [
        (cp.inv_pos(x) + x, 2),
        (cp.power(x, 3) - 3 * x + 4, 2),
        (cp.power(x, 3) + x + 2, 2),
        (cp.quad_over_lin(1, x) + x, 2),
        (cp.matrix_frac(np.ones(2), cp.diag(v)) + cp.sum(v), 4),
        (x - cp.log(x), 1),
        (2 + x - 2 * cp.sqrt(x), 1),
        (cp.power(x, -2) + 2 * x, 3),
    ],
    ids=["inv_pos", "cube", "cube at 0", "quad_over_lin", "matrix_frac", "log", "sqrt", "power"],
)
def test_an_atom_keeps_its_own_domain(above, optimum):
    assert_certified(CvxpyRatio(above, 1), optimum)


@pytest.mark.parametrize("loose", [1e12, 1e20, 1e30, np.inf])
@pytest.mark.parametrize("sense", ["min", "max"])
def test_a_loose_limit_is_harmless(loose, sense):
    parts, rules = (v[0] + 1, v[1] + 1), [v >= 0, v <= np.array([2, loose])]
    problem = CvxpyRatio(*(parts if sense == "max" else parts[::-1]), rules, sense=sense)
    assert_certified(problem, 3 if sense == "max" else 1 / 3)


@needs_recent_cvxpy
@pytest.mark.parametrize("attributes", [{}, {"integer": True}])
def test_a_parameter_in_a_variables_bounds_is_read_at_each_solve(attributes):
    limit = cp.Parameter(value=2)
    y = cp.Variable(bounds=[0, limit], **attributes)
    problem = CvxpyRatio(y + 1, 1, sense="max")
    for limit.value in (2, 5):
        assert_certified(problem, limit.value + 1)
    assert_certified(CvxpyRatio(1 + cp.Variable(bounds=[limit, None], **attributes), 2), 3)


@pytest.mark.parametrize(
    ("rules", "x0"),
    [
        ([v >= 0, v <= np.array([1e-3, 1e6])], [5e-3, 0]),
        ([v >= 0, v <= np.array([1e-12, 1])], [5e-12, 1]),
        ([v >= 0, v <= 1e9, v[0] == 1e-4], [2e-4, 1e9]),
        ([cp.abs(v) <= np.array([1e-3, 1e9])], [5e-3, 1e8]),
    ],
)
def test_a_start_is_held_against_each_row(rules, x0):
    with pytest.raises(InputError, match="x0"):
        solve(CvxpyRatio(cp.sum(v), 1, rules, sense="max"), x0=x0)


@pytest.mark.parametrize("size", [1e15, 1e25, 1e-15])
@pytest.mark.parametrize("integer", [False, True])
def test_a_row_may_have_any_size(size, integer):
    v = cp.Variable(2, integer=integer)
    rules = [v >= 0, size * v[0] + size * v[1] <= 2 * size]
    assert_certified(CvxpyRatio(v[0] + 1, v[1] + 1, rules, sense="max"), 3)


@needs_recent_cvxpy
@pytest.mark.parametrize(
    ("cone", "optimum"),
    [
        (cp.ExpCone(1, y, z), (2 * np.exp(0.5) + 1) / 3),
        (cp.PowConeND(cp.hstack([y, z]), cp.Constant(1.0), np.array([0.5, 0.5])), 0.5),
        (cp.PowCone3D(y, z, 1, 0.75), 0.375),
        (cp.SOC(z, cp.hstack([y, 2])), (8**0.5 + 1) / 3),
    ],
    ids=["exponential", "general power", "power", "second order"],
)
def test_a_cone_given_as_a_constraint(cone, optimum):
    assert_certified(CvxpyRatio(z + 1, y + 1, [cone, y <= 2, y >= 0]), optimum)


@needs_recent_cvxpy
@pytest.mark.parametrize(
    ("attributes", "rule", "optimum"),
    [
        ({"symmetric": True, "nonneg": True}, lambda X: np.array([[1, 2], [3, 4]]) >= X, 4.5),
        ({"nonneg": True}, lambda X: sparse.csr_array([[1.0, 0], [3, 4]]) >= X, 4),
        ({"nonneg": True}, lambda X: sparse.csc_matrix([[1.0, 0], [3, 4]]) >= X, 4),
        ({"bounds": [0, 1]}, lambda X: X[:0] <= 0, 2),
        ({"bounds": [0, 1]}, lambda X: np.zeros((0, 2)) @ X[0] == np.zeros(0), 2),
    ],
)
def test_unusual_variables_and_constraints(attributes, rule, optimum):
    X = cp.Variable((2, 2), **attributes)
    assert_certified(CvxpyRatio(cp.sum(X), 2, [rule(X)], sense="max"), optimum)


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize("kind", ["PSD", "symmetric", "hermitian"])
def test_a_semidefinite_model_is_certified_at_an_eigenvalue(kind, sense):
    off = 1j if kind == "hermitian" else 1
    A, B = np.array([[2, off], [np.conj(off), 5]]), np.array([[3, 1], [1, 1]])
    X = cp.Variable((2, 2), **{kind: True})
    above, below, total = (cp.trace(M @ X) for M in (A, B, np.eye(2)))
    if kind == "hermitian":
        above, below, total = map(cp.real, (above, below, total))
    rules = [total == 1] + ([] if kind == "PSD" else [X >> 0])
    optimum = getattr(linalg.eigvalsh(A, B), sense)()
    assert_certified(CvxpyRatio(above, below, rules, sense=sense), optimum)
