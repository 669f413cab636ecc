"""The convex solver, and the certificates that come from curvature."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from convex_cases import generated, wild_linear
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint, linprog
from support import declare, spd

from ratioopt import ConvergenceWarning, InputError, ProblemError, Status, compare, explain, solve
from ratioopt.domains import Affine, Ball, Box, Constrained, Euclidean, Simplex
from ratioopt.forms._conic import least_value
from ratioopt.problems import LinearFractional
from ratioopt.solvers import Convex
from ratioopt.terms import (
    L1,
    L2,
    L21,
    CVaR,
    Dot,
    Hinge,
    Huber,
    Linear,
    Max,
    Nuclear,
    Penalty,
    Quadratic,
    SquaredL2,
    Stack,
    Term,
)
from ratioopt.terms._stack import Sqrt

INF = np.inf
WEDGE = Constrained(Box(0, INF, shape=2), LinearConstraint([-1, 1], ub=1))


def sign_of(problem):
    return 1 if problem.sense == "min" else -1


@pytest.mark.parametrize(
    ("seed", "solver"), [*((s, "convex") for s in range(12)), *((s, "scipy") for s in range(3))]
)
def test_generated_ratios_are_certified_in_any_units(seed, solver):
    case = generated(seed)
    result = solve(case.problem, inner=solver)
    assert result.certified
    assert result.ratio == pytest.approx(case.optimum, rel=1e-7, abs=0)
    assert sign_of(case.problem) * (result.bound - case.optimum) <= 1e-8 * abs(case.optimum)
    rows = case.constraints[0]
    assert (rows.A @ result.x - rows.ub <= 1e-10 * (abs(rows.A) @ abs(result.x))).all()


@pytest.mark.parametrize("engine", ["highs", "clarabel"])
def test_a_bound_is_never_false_on_wild_coefficients(engine):
    certified = 0
    for case in map(wild_linear, range(20)):
        result = solve(case.problem, inner=Convex(engine=engine))
        assert result.ratio == pytest.approx(case.optimum, rel=1e-8, abs=0)
        assert result.bound is None or result.bound <= case.optimum + 1e-11 * abs(case.optimum)
        certified += result.certified
    assert certified >= 18


RNG = np.random.default_rng(0)
A, OFFSET, SLOPE = RNG.normal(size=(5, 3)), RNG.normal(size=(5, 2)), RNG.normal(size=(3, 2))
WEIGHTS = RNG.random(5)
ROW_TERMS = {
    "L21": (lambda of: L21(of, weights=WEIGHTS), lambda Z: WEIGHTS @ cp.norm(Z, axis=1)),
    "Huber": (lambda of: Huber(of, delta=2), lambda Z: cp.sum(cp.huber(cp.norm(Z, axis=1), 2)) / 2),
    "Nuclear": (Nuclear, cp.normNuc),
    "L1": (L1, lambda Z: cp.sum(cp.abs(Z))),
    "Quadratic": (lambda of: Quadratic(A.T @ A) + Dot(2 * A.T @ OFFSET), None),
}


@pytest.mark.parametrize("name", ROW_TERMS)
def test_terms_of_a_matrix(name):
    (term, expression), W = ROW_TERMS[name], cp.Variable((3, 2))
    Z = A @ W + OFFSET
    theirs = expression(Z) if expression else cp.sum_squares(Z) - np.sum(OFFSET**2)
    least = cp.Problem(cp.Minimize(theirs + cp.vdot(SLOPE, W)), [cp.norm(W, "fro") <= 1])
    ours = term(Linear(A, offset=OFFSET)) + Dot(SLOPE)
    result = solve(declare(Ball((3, 2)), ours, 1), inner="convex")
    assert result.certified
    assert result.ratio == pytest.approx(least.solve(cp.CLARABEL), rel=1e-6)


def test_every_solver_that_fits_is_certified_without_a_hook():
    """The least (|x|^2 + 1) / (a @ x) has x along a, of length 1."""
    problem = declare(Box(0.1, 2, shape=2), SquaredL2() + 1, Dot([3, 4]))
    assert {"convex", "scipy", "projected_gradient", "admm"} <= set(explain(problem).fitting)
    for solver in explain(problem).fitting:
        result = solve(problem, inner=solver)
        assert (result.certified, result.ratio) == (True, pytest.approx(0.4, rel=1e-8))
        assert result.bound <= 0.4 + 1e-15


def test_an_optimum_of_zero_is_certified():
    misfit = L1(Linear(A, offset=-A @ [0.3, 0.1, 0.7]))
    result = solve(declare(Box(0, 1, shape=3), misfit, Dot([1, 1, 1]) + 1))
    assert result.certified
    assert result.ratio <= 1e-13
    assert solve(declare(WEDGE, L2(), Dot([1, 1]) + 1)).certified


def test_tangents_prove_nothing():
    """The ratio is 1 / 3 at the best corner, and has a local minimum of 1 / 2 at the other."""
    problem = declare(Box(-1, 2, shape=1), 1, L1() + 1)
    trapped = solve(problem, x0=[-0.5], inner="convex")
    assert (trapped.ratio, trapped.bound, trapped.converged) == (0.5, None, True)
    assert solve(problem, inner="convex").ratio == pytest.approx(1 / 3)


def test_losing_portfolios_are_searched_for_their_best_local_optimum():
    problem = declare(Simplex(3), Dot([-1, -1, -1]), L2(Linear(np.diag([1, 1.1, 1.2]))), "max")
    for seed in range(3):
        assert solve(problem, rng=seed).ratio == pytest.approx(-1 / 1.2)


@pytest.mark.parametrize(
    ("matrix", "curvature"),
    [
        (np.diag([1e7, 1e-9, 0]), "convex"),
        (np.diag([1e7, -1e-9, 0]), "unknown"),
        (-np.ones((3, 3)), "concave"),
        ([[1e12, 2], [2, 1e-12]], "unknown"),
        ([[1, 1e-20], [1e-20, 0]], "unknown"),
        (np.float32(A @ A.T), "convex"),
        (np.zeros((2, 2)), "affine"),
        (sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4000, 4000)), "convex"),
        (sparse.diags_array([-1.0, 1.9, -1.0], offsets=[-1, 0, 1], shape=(4000, 4000)), "unknown"),
    ],
)
def test_a_quadratic_knows_its_curvature_in_any_units(matrix, curvature):
    assert Quadratic(matrix).curvature == curvature


def test_a_large_sparse_quadratic():
    n, rng = 3001, np.random.default_rng(0)
    M = sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    x = rng.normal(size=n) * (rng.random(n) < 0.5)
    f = Quadratic(M) + L1() - Dot(2 * M @ x + np.sign(x))  # 0 is a subgradient at x
    result = solve(declare(Euclidean(n), f, 1))
    assert (result.certified, result.ratio) == (True, pytest.approx(-x @ M @ x, rel=1e-9))


def test_an_indefinite_quadratic_with_a_kink():
    f = Quadratic(np.diag([1.0, -1.0])) + L1(Linear(np.eye(2), offset=[-1, 0])) + 5
    result = solve(declare(Box(-1, 2, shape=2), f, 1), inner="convex")
    assert (result.bound, result.ratio) == (None, pytest.approx(0.75 - 2 + 5))


def test_an_outside_penalty_takes_part_through_conic():
    class Shortfall(Penalty):
        def value(self, z):
            return np.maximum(-z, 0).sum()

        def prox(self, v, step):
            return v - np.clip(v, -step, 0)

    class Stated(Shortfall):
        def conic(self, programme, z):
            return programme.positive_part(-z).sum()

    def problem(kind):
        return declare(Simplex(2), Dot([1, 2]), kind(Linear([[1, -3], [-1, 0]])), "max")

    assert "no conic form" in explain(problem(Shortfall)).obstacles["convex"]
    by_cuts, result = solve(problem(Shortfall)), solve(problem(Stated))
    assert by_cuts.certified
    assert by_cuts.bound >= 1.25 / 0.75
    assert (result.solver, result.certified) == ("convex", True)
    assert result.ratio == pytest.approx(1.25 / 0.75)


def test_an_outside_concave_term_is_certified_by_its_tangents():
    """With equal gains the powers are equal, and log(1 + t) / (t + 1) is best at t = e - 1."""

    class Rate(Term):
        curvature = "concave"

        def value_at(self, x):
            return np.log1p(x).sum()

        def gradient_at(self, x):
            return 1 / (1 + x)

    result = solve(declare(Box(0, INF, shape=3), Rate(), Dot(np.ones(3)) + 3, "max"))
    assert result.certified
    assert 1 / np.e <= result.bound <= (1 + 1e-8) / np.e


def test_a_penalty_that_is_not_convex_after_all_is_not_certified():
    class Capped(Penalty):
        def value(self, z):
            return np.minimum(np.abs(z), 1).sum()

        def prox(self, v, step):
            shrunk = v - np.clip(v, -step, step)
            return np.where(np.abs(shrunk) + (shrunk - v) ** 2 / (2 * step) < 1, shrunk, v)

    problem = declare(Box(-9, 9, shape=2), Capped() + Dot([0.3, -0.3]) + 5, 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = solve(problem, x0=[0, 0], inner="admm")
    assert result.bound is None or result.bound <= 2 - 5.4 + 5


def test_a_start_that_loses_does_not_mislead_the_choice():
    gain = Dot([3, 4]) - 1
    result = solve(declare(Ball(2, centre=[0, 0]), gain, L2() + 1, "max"), x0=[-0.5, 0])
    assert (result.certified, result.ratio) == (True, pytest.approx(2))


def test_a_subclass_with_another_value_loses_the_conic_form():
    class Twice(L1):
        def value(self, z):
            return 2 * super().value(z)

    assert explain(declare(Simplex(2), Twice(), 1)).obstacles["convex"]


@pytest.mark.parametrize("solver", ["convex", "scipy"])
def test_a_maximum_of_terms_over_a_root(solver):
    """On the diagonal it is max(2t, 3 - t) / sqrt(2t), least where the two meet."""
    top = Max(Stack([L1(), 3 - Dot([1, 0]), 3 - Dot([0, 1])]))
    result = solve(declare(Box(0.1, 4, shape=2), top, Sqrt(Dot([1, 1]))), inner=solver)
    assert (result.certified, result.ratio) == (True, pytest.approx(np.sqrt(2), rel=1e-9))


def test_the_new_terms_values():
    z = np.array([3.0, -1.0, 5.0, 0.5])
    assert [Hinge()(z), Max()(z), CVaR(level=0.5)(z), CVaR(level=0)(z)] == [8.5, 5, 4, 1.875]
    assert CVaR(level=0.625)(z) == pytest.approx((5 + 0.5 * 3) / 1.5)
    assert CVaR(level=0.99)(z) == 5
    assert CVaR(level=0.5).gradient_at(z).tolist() == [0.5, 0, 0.5, 0]
    assert Max(Stack([L1(), -L2()])).curvature == "unknown"
    with pytest.raises(InputError, match="level"):
        CVaR(level=95)
    with pytest.raises(InputError, match="list of terms"):
        Stack([Linear(A)])


@pytest.mark.parametrize("term", [Hinge, Max, lambda of: CVaR(of, level=0.6)])
def test_the_new_terms_suit_the_other_solvers(term):
    problem = declare(Euclidean(3), term(Linear(A, offset=OFFSET[:, 0])) + SquaredL2() + 3, 1)
    assert compare(problem, ["convex", "scipy", "admm", "manifold"], tol=1e-7).agree


def test_an_unbounded_ratio_has_its_status():
    pole = Constrained(Box(0, 1, shape=2), LinearConstraint([1, 1], lb=0.5))
    for problem in (
        LinearFractional([1, 0], [0, 1], WEDGE, d0=1, sense="max"),
        LinearFractional([1, 1], [1, 0], pole, sense="max"),
        declare(WEDGE, Dot([1, 0]), L2(Linear([[0, 1]], offset=[1])), "max"),
        declare(Simplex(2), Dot([1, 1]), Hinge(Linear([[99, -1]])), "max"),
    ):
        with pytest.warns(ConvergenceWarning, match="UNBOUNDED"):
            assert solve(problem).status is Status.UNBOUNDED


def test_a_limit_at_infinity_is_not_converged():
    with pytest.warns(ConvergenceWarning, match="no point attains"):
        result = solve(LinearFractional([1, 0], [1, 1], WEDGE, d0=1, sense="max"))
    assert (result.ratio, result.bound) == (pytest.approx(1), pytest.approx(1))


def test_a_denominator_that_changes_sign_is_refused():
    domain = Constrained(Box(0, 1, shape=2), LinearConstraint([1, 1], lb=0.5))
    with pytest.raises(ProblemError, match="denominator is negative"):
        solve(LinearFractional([1, 1], [1, 0], domain, d0=-0.01))


@pytest.mark.parametrize("unit", [1, 1e9])
@pytest.mark.parametrize("base", [Box(0, INF, shape=4), Simplex(4)])
def test_data_envelopment_analysis(base, unit):
    """Against the envelopment form, which is the dual of the ratio form's programme."""
    inputs, outputs = np.random.default_rng(0).uniform(1, 10, (2, 6, 2))
    scaled = inputs * [1, unit]
    weights = Constrained(base, LinearConstraint(np.hstack([outputs, -scaled]), ub=0))
    for k in range(6):
        rows = np.block([[-inputs[k, :, None], inputs.T], [np.zeros((2, 1)), -outputs.T]])
        efficiency = linprog(np.eye(7)[0], rows, np.r_[0, 0, -outputs[k]]).fun
        ratio = LinearFractional([*outputs[k], 0, 0], [0, 0, *scaled[k]], weights, sense="max")
        result = solve(ratio)
        assert (result.certified, result.ratio) == (True, pytest.approx(efficiency, abs=1e-10))


@pytest.mark.parametrize("stated", ["each", "term", "plain"])
def test_sparse_recovery_from_noisy_measurements(stated):
    rng = np.random.default_rng(0)
    M, x = rng.normal(size=(12, 24)), np.zeros(24)
    x[[3, 17]] = 2, -1
    b = M @ x + rng.uniform(-1e-2, 1e-2, 12)
    fit = {
        "each": LinearConstraint(M, b - 1e-2, b + 1e-2),
        "term": NonlinearConstraint(L2(Linear(M, offset=-b)), -INF, 0.03),
        "plain": NonlinearConstraint(lambda v: np.linalg.norm(M @ v - b), -INF, 0.03),
    }
    result = solve(declare(Constrained(Euclidean(24), fit[stated]), L1(), L2()))
    assert result.converged
    assert result.ratio <= 3 / np.sqrt(5)
    np.testing.assert_allclose(result.x, x, atol=0.03)


def test_an_unbounded_subproblem_is_held_in_a_trust_region():
    problem = declare(Affine([[1, 2, 4]], [4]), L1(), L2())
    assert solve(problem, x0=[400, -199, 0.5], inner="convex").ratio == pytest.approx(1)


def test_a_kinked_sparse_problem_of_ten_thousand_variables():
    """Each entry's pull toward y is stronger than its neighbours' and the denominator's."""
    n, rng = 10_000, np.random.default_rng(0)
    y, d = np.repeat(rng.random(50), 200), rng.random(n) / n
    D = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    f = L1(Linear(D)) + 3 * L1(Linear(sparse.eye_array(n), offset=-y))
    result = solve(
        declare(Constrained(Box(0, 1, shape=n), LinearConstraint(D, -1, 1)), f, Dot(d) + 1)
    )
    assert result.certified
    assert result.ratio == pytest.approx(np.abs(D @ y).sum() / (d @ y + 1), rel=1e-8)


def test_the_default_for_kinks_on_a_flat_domain():
    M = spd(np.random.default_rng(0), 3)
    for domain in (Euclidean(3), Box(0, 1, shape=3), Simplex(3), Ball(3)):
        assert explain(declare(domain, L1(Linear(M)) + 1, 1)).default == "convex"


def test_columns_that_sum_to_zero_do_not_spoil_the_certificate():
    returns = np.random.default_rng(0).normal(0.1, 1, (30, 40)) + np.arange(30)[:, None] % 3
    mean = returns.mean(axis=0)
    result = solve(declare(Simplex(40), Dot(mean), L1(Linear(returns - mean)), sense="max"))
    y = cp.Variable(40, nonneg=True)
    least = cp.Problem(cp.Minimize(cp.norm1((returns - mean) @ y)), [mean @ y == 1]).solve("SCIPY")
    assert result.certified
    assert result.ratio == pytest.approx(1 / least, rel=1e-7)


@pytest.mark.parametrize("term", [L1(), 2 * L2() + Hinge(), Quadratic(np.eye(2))], ids=repr)
def test_a_lower_limit_that_a_term_never_passes_leaves_the_set_convex(term):
    assert Constrained(Euclidean(2), NonlinearConstraint(term, 0, 1)).convex
    assert not Constrained(Euclidean(2), NonlinearConstraint(term, 0.1, 1)).convex
    assert not Constrained(Euclidean(2), NonlinearConstraint(term - 0.1, 0, 1)).convex


@pytest.mark.parametrize("scale", 10.0 ** np.arange(-30, 1, 3))
def test_a_bound_holds_at_whatever_scale_a_square_is_stated(scale):
    """The least of x'x - 3 x0 + x1 on the box is -2.25."""
    terms, data = Quadratic(np.eye(2)) + Dot([-3, 1]), Box(-1, 1, shape=2)._constraint_data
    for x in (np.zeros(2), np.array([1e-9, -0.3])):
        for centred in (False, True):
            assert least_value(terms, data, x, scale, centred=centred).lower <= -2.25 + 1e-12
