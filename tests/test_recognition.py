"""Plain methods get what terms get, and nothing that is claimed of them can be refuted."""

import itertools
import pickle

import numpy as np
import pytest
from programs import program
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, brentq, linprog
from support import declare, equation_6, l21

from ratioopt import ConvergenceWarning, ProblemError, WorstRatio, explain, solve
from ratioopt._conic import NoConicForm, Programme, minimise
from ratioopt._model import compile_problem
from ratioopt.domains import Ball, Box, Constrained, Euclidean, Product, Simplex, Sphere, Stiefel
from ratioopt.solvers import InnerResult, Solver
from ratioopt.terms import L21, Constant, Linear, Residual

RNG = np.random.default_rng(0)
R, GAINS = RNG.normal(0.01, 0.05, (40, 3)), np.array([8.0, 4.0, 0.5])
A, B = RNG.normal(size=(30, 4)) * [0.3, 1, 1, 2], RNG.normal(size=(30, 4))


class Idle(Solver):
    def minimise(self, subproblem):
        return InnerResult(subproblem.x)


def check_program(seed):
    """Return the curvature that is claimed."""
    (domain, function), rng = program(seed), np.random.default_rng(seed)
    model = compile_problem(declare(domain, function, 1.0))
    tree, data = model.numerator, model.constraints
    assert model.tape("numerator"), model.recordings

    def true(v):
        return function(model.packing.unpack(v))

    points = [model.domain.random(rng) for _ in range(4)]
    points += [model.domain.project(5 * rng.normal(size=v.shape)) for v in points]
    values = np.array([true(v) for v in points])
    sign = {"convex": 1, "concave": -1}.get(tree.curvature) if model.domain.convex else None
    if not np.isfinite(values[:4]).all():
        assert not sign
        return None
    near = 1e-7 * (1 + np.abs(values[:4]).max())
    for v, value in zip(points[:4], values, strict=False):
        assert tree(v) == pytest.approx(value, abs=near)
        step = model.domain.retract(v, 1e-7 * rng.normal(size=v.shape)) - v
        changes = np.array([true(v + step) - value, value - true(v - step)])
        if np.ptp(changes) < 1e-4 * abs(changes[0]):  # it is no kink
            slope = np.vdot(tree.gradient_at(v), step)
            assert slope == pytest.approx(changes.mean(), rel=1e-3, abs=1e-5 * near)
    low, high = tree._value_range()
    assert not ((values < low - near) | (values > high + near)).any()
    for (u, a), (v, b) in itertools.combinations(zip(points, values, strict=True), 2):
        assert not (sign and sign * (true((u + v) / 2) - (a + b) / 2) > near)
    for fixed in (False, True) if sign else ():
        data.impose(programme := Programme(points[0]))
        try:
            above = programme.above(tree, sign)
        except NoConicForm:
            break
        if fixed:  # the cones must be the function, and not only lie below it
            programme.require_zero(programme.x - points[0].ravel())
        lower = minimise(programme, above).lower
        assert lower <= np.nanmin(sign * values[: 1 if fixed else None]) + near
        assert not fixed or lower == -np.inf or lower >= sign * values[0] - 100 * near
    return sign


def test_random_programs_agree_with_their_terms_and_refute_no_claim():
    with np.errstate(all="ignore"):
        signs = [check_program(seed) for seed in range(80)]
    assert min(signs.count(1), signs.count(-1), signs.count(None)) >= 8


def rates(power, gains=GAINS):
    return np.log2(1 + gains * power)


def water_filling(gains, lower, upper):
    """The best sum rate over 1 + the total power."""

    def excess(ratio):
        power = np.clip(1 / (ratio * np.log(2)) - 1 / gains, lower, upper)
        return rates(power, gains).sum() / (1 + power.sum()) / ratio - 1

    return brentq(excess, 1e-12, 1e3, xtol=1e-30)


@pytest.mark.parametrize("scale", [1e-5, 1.0, 1e5])
def test_rates_with_floors_are_certified(scale):
    gains, least = scale * GAINS, np.array([0.01, 0.02, 0.2])
    floors = NonlinearConstraint(lambda p: rates(p, gains), rates(least, gains), np.inf)
    domain = Constrained(Box(0, 2, shape=3), floors)
    result = solve(declare(domain, lambda p: rates(p, gains).sum(), lambda p: 1 + p.sum(), "max"))
    assert result.certified
    assert result.ratio == pytest.approx(water_filling(gains, least, 2), rel=1e-8)


def test_many_channels_are_certified():
    gains = np.random.default_rng(0).exponential(size=500)
    problem = declare(Box(0, 2, shape=500), lambda p: rates(p, gains).sum(), lambda p: 1 + p.sum())
    problem.sense = "max"
    result, best = solve(problem, x0=np.ones(500)), water_filling(gains, 0, 2)
    assert result.certified
    assert best * (1 - 1e-8) <= result.ratio <= best * (1 + 1e-12) <= result.bound * (1 + 2e-12)


def test_a_point_short_of_the_optimum_is_not_certified_by_its_tangent():
    problem = declare(Simplex(3), lambda p: rates(p).sum(), lambda p: 1 + p[0], "max")
    best = solve(problem)
    with pytest.warns(ConvergenceWarning):
        result = solve(problem, inner=Idle(), x0=0.99 * best.x + 0.01 / 3)
    assert (best.certified, result.certified) == (True, False)
    assert result.bound >= best.ratio * (1 - 1e-12)


def test_the_price_of_a_recorded_floor_is_the_slope_of_the_optimum():
    def least(floor):
        return (2**floor - 1) / GAINS

    domain = Constrained(Box(0, 2, shape=3), NonlinearConstraint(rates, 0.2, np.inf))
    result = solve(declare(domain, lambda p: rates(p).sum(), lambda p: 1 + p.sum(), "max"))
    up, down = (water_filling(GAINS, least(0.2 + h), 2) for h in (1e-5, -1e-5))
    assert result.multipliers[0] == pytest.approx([0, 0, (up - down) / 2e-5], abs=1e-5)


@pytest.mark.parametrize(
    "risk",
    [
        lambda w: np.sqrt(np.mean(np.minimum(R @ w, 0) ** 2)),
        lambda w: np.sqrt(w @ np.cov(R.T) @ w),
        lambda w: -np.min(R @ w),
        lambda w: -np.sort(R @ w)[:4].mean(),
        lambda w: np.maximum(-R @ w, 0).mean(),
    ],
)
def test_a_mean_over_a_risk_is_certified(risk):
    result = solve(declare(Simplex(3), lambda w: np.mean(R @ w), risk, "max"))
    grid = np.array([(i, j, 30 - i - j) for i in range(31) for j in range(31 - i)]) / 30
    best = max(np.mean(R @ w) / risk(w) for w in grid)
    assert result.certified
    assert result.ratio == pytest.approx(np.mean(R @ result.x) / risk(result.x), rel=1e-12)
    assert best <= result.ratio * (1 + 1e-9) <= 1.05 * best


def test_the_worst_efficiency_is_certified():
    class Fair(WorstRatio):
        sense, domain = "max", Box(0, 1, shape=3)
        numerator = staticmethod(rates)

        def denominator(self, power):
            return 1 + power

    result = solve(Fair())
    assert result.certified
    assert result.ratio == pytest.approx(water_filling(GAINS[2:], 0, 1), rel=1e-8)


def test_equation_6_in_numpy_is_solved_as_its_terms_are():
    plain = declare(Stiefel(4, 2), lambda W: l21(A @ W), lambda W: l21(B) - l21(B - B @ W @ W.T))
    terms = solve(declare(Stiefel(4, 2), L21(Linear(A)), L21(Constant(B)) - L21(Residual(B))))
    assert "L21(Residual(30x4))" in explain(plain).methods["denominator"]
    assert explain(plain).default == terms.solver == "reweighted"
    for inner in "auto", "admm", "manifold":
        result = solve(plain, inner=inner, x0=Stiefel(4, 2).project(terms.x + 0.05))
        assert [result.ratio, equation_6(A, B, result.x)] == pytest.approx([terms.ratio] * 2)


@pytest.mark.parametrize(
    ("method", "term"),
    [
        (lambda W: np.einsum("ij,ik,kj", W, A.T @ A, W), "Quadratic(4x4)"),
        (lambda W: np.sqrt(np.trace(W.T @ A.T @ A @ W)), "L2(Linear(4x4))"),
        (lambda W: np.sqrt(np.sum((W.T @ A.T) ** 2, axis=0)).sum(), "L21(Linear(30x4))"),
        (lambda W: l21(B @ (np.eye(4) - W @ W.T)), "L21(Residual(30x4))"),
        (lambda W: np.minimum(np.linalg.norm(A @ W, axis=1), 2).sum(), "Capped(Linear(30x4))"),
        (lambda W: np.sum(np.linalg.norm(W, axis=1) ** 0.5), "L2p()"),
        (lambda W: np.sort(abs(W).ravel())[-3:].sum(), "TopK()"),
    ],
)
def test_known_shapes_become_terms(method, term):
    tree, W = (
        compile_problem(declare(Stiefel(4, 2), method, 1)).numerator,
        np.linalg.qr(B[:4, :2])[0],
    )
    assert (str(tree), tree(W)) == (term, pytest.approx(method(W)))


def test_kinks_across_the_blocks_of_a_product_are_exact():
    domain = Product(Euclidean(2), Ball(2, 100))
    result = solve(declare(domain, lambda x: abs(A[:, :2] @ x[0] + A[:, 2:] @ x[1] - 1).sum(), 1))
    rows, limits = np.c_[A, np.eye(30), -np.eye(30)], [(None, None)] * 4 + [(0, None)] * 60
    least = linprog(np.r_[np.zeros(4), np.ones(60)], A_eq=rows, b_eq=np.ones(30), bounds=limits)
    assert result.certified
    assert result.ratio == pytest.approx(least.fun, rel=1e-8)


def test_a_complex_kink_is_exact():
    """Where one point outweighs the others, it is their median."""
    points, weights = np.array([0.3 + 0.2j, -1, 2j]), np.array([3, 1, 1])
    result = solve(declare(Ball(1, dtype=complex), lambda z: weights @ abs(z - points), 1))
    assert result.certified
    assert result.x == pytest.approx(points[:1], abs=1e-8)


def test_a_form_that_sees_the_phase_is_solved_on_a_complex_sphere():
    result = solve(declare(Sphere(2, dtype=complex), lambda z: (z @ (z * [1, 3])).real + 5, 1))
    assert result.ratio == pytest.approx(2)


def test_a_solver_that_takes_no_kinks_still_takes_the_method():
    problem = declare(Box(0.1, 1, shape=3), lambda x: np.linalg.norm(x), lambda x: x.sum())
    result = solve(problem, inner="projected_gradient")
    assert (result.solver, result.ratio) == ("projected_gradient", pytest.approx(3**-0.5))


@pytest.mark.parametrize(
    ("lower", "method", "words"),
    [
        (0, lambda x: 2 + np.sum(x**3), "convex"),
        (-0.5, lambda x: 2 + np.sum(x**3), "power 3 of something that is not known to be nonneg"),
        (0, lambda x: 2 + np.sin(x).sum(), "no rule covers sin"),
        (0, lambda x: 2 + (x @ x if x[0] < 5 else 0), "not recorded, because it compares x"),
    ],
)
def test_explain_says_what_stands_in_the_way_of_a_certificate(lower, method, words):
    problem = declare(Box(lower, 1, shape=2), method, lambda x: 3 + x[0])
    assert words in str(explain(problem))
    assert solve(problem, x0=[0.5, 0.5]).certified == (words == "convex")


def test_a_limit_on_each_row_is_not_taken_for_one_on_the_whole():
    problem = declare(Ball((4, 2), axis=1), lambda W: 9 + np.sum((1.5 + W[:, 0].sum()) ** 3), 1)
    assert "unknown curvature" in explain(problem).methods["numerator"]
    problem.numerator = lambda W: 9 + np.sum((4 + W[:, 0].sum()) ** 3)
    assert explain(problem).methods["numerator"] == "convex"
    problem.numerator, problem.denominator = 1, lambda W: 3 + W[:, 0].sum()
    with pytest.warns(UserWarning, match="denominator is negative"):
        assert not solve(problem, x0=np.zeros((4, 2)), inner="projected_gradient").certified


def test_a_sign_may_follow_from_the_linear_constraints():
    domain = Constrained(Box(0, 2, shape=2), LinearConstraint([1, -1], lb=0.1))
    result = solve(declare(domain, lambda x: np.sqrt(x[0] - x[1]), lambda x: 1 + x[0], "max"))
    assert (result.ratio, result.certified) == (pytest.approx(0.5), True)


def test_a_method_that_changes_after_it_was_recorded_gets_no_proof():
    calls = itertools.count()
    problem = declare(Box(0, 1, shape=2), lambda x: 1 + x @ x + next(calls) // 3, 1)
    with pytest.warns(ConvergenceWarning, match="no longer returns what was recorded"):
        result = solve(problem)
    assert (result.certified, result.bound) == (False, None)


def test_a_wrong_gradient_by_hand_is_refused_although_the_tape_needs_none():
    problem = declare(Box(0, 1, shape=2), lambda x: 1 + x @ x, lambda x: 1 + x[0])
    problem.numerator_gradient = lambda x: 2 * x
    assert solve(problem).certified
    problem.numerator_gradient = lambda x: 3 * x
    with pytest.raises(ProblemError, match=r"gradient of Declared\.numerator is wrong"):
        solve(problem)


def test_a_constraint_is_recorded_again_when_its_data_change():
    c = np.ones(2)
    factor = Constrained(Box(0, 9, shape=2), NonlinearConstraint(lambda x: c @ x**2, 0, 2))
    problem = declare(Product(factor, Box(0, 1, shape=1)), lambda x: x[0].sum(), 1, "max")
    assert solve(problem).ratio == pytest.approx(2)
    c /= 4
    result = solve(problem)
    assert (result.ratio, result.certified) == (pytest.approx(4), True)


def test_a_set_with_a_recorded_constraint_can_be_pickled():
    domain = Constrained(Box(0, 9, shape=3), [Bounds(0, 1), NonlinearConstraint(rates, 0.2, 9)])
    projected = pickle.loads(pickle.dumps(domain)).project(np.zeros(3))
    assert projected == pytest.approx((2**0.2 - 1) / GAINS)
