"""Problems that `gap=` hands to SCIP, against eigenvalues, grids and enumeration."""

import signal
import sys
import threading
import time
from itertools import product

import autograd.numpy as anp
import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.optimize import NonlinearConstraint

from ratioopt import (
    ProblemError,
    RatioProblem,
    SolverMismatchError,
    SumOfRatios,
    WorstRatio,
    solve,
)
from ratioopt._core.clock import deadline
from ratioopt._model import compile_problem
from ratioopt._search import Incumbent
from ratioopt._search.scip import ScipSearch
from ratioopt.domains import (
    Ball,
    Box,
    Constrained,
    Euclidean,
    Product,
    Projected,
    Simplex,
    Sparse,
    Sphere,
    Stiefel,
)
from ratioopt.problems import CvxpyRatio
from ratioopt.terms import (
    L1,
    L2,
    L21,
    Capped,
    CVaR,
    Dot,
    Hinge,
    Huber,
    L2p,
    Linear,
    Max,
    Quadratic,
    SquaredL2,
    TopK,
)

pytest.importorskip("pyscipopt")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(3)
A, M = RNG.normal(size=(4, 2)), RNG.normal(size=(3, 3))
P, Q = M + M.T, M @ M.T + np.eye(3)
SQUARE = Box(-1, 2, shape=2)
GRID = np.array(list(product(np.linspace(-1, 2, 31), repeat=2)))


def declared(domain, numerator, denominator=1.0, sense="max", base=RatioProblem, **more):
    parts = {"numerator": numerator, "denominator": denominator, **more}
    own = {
        name: staticmethod(part) if type(part).__name__ == "function" else part
        for name, part in parts.items()
    }
    return type("Mine", (base,), {"sense": sense, "domain": domain, **own})()


def searched(problem, start, gap=1e-4):
    """The search alone from a poor point, so that no other solver finds the optimum for it."""
    model = compile_problem(problem)

    def loss(v):
        ratios = model.sign * np.ravel(model.numerator(v)) / np.ravel(model.denominator(v))
        return (
            model.sign * problem.combine(model.sign * ratios)
            if model.kind == "sum"
            else ratios.max()
        )

    best = Incumbent(v := model.apply(start), loss(v), gap)
    with np.errstate(all="ignore"):
        for step in ScipSearch(model).run(best):
            if step.x is not None and loss(step.x) < best.loss:
                best.x, best.loss = step.x, loss(step.x)
            if step.bound >= best.cutoff:
                return model.sign * best.loss, model.sign * step.bound
    raise AssertionError(f"the gap was left at {step.bound} to {best.loss}")


def waves(x):
    return 3 + anp.sin(5 * x[0]) * anp.cos(3 * x[1]) + anp.tanh(x[0]) - anp.max(anp.abs(A @ x)) / 4


@pytest.mark.parametrize(("units", "scale"), [((1e-5, 1e5), 1e-9), ((1e5, 1e-5), 1e9)])
def test_units_do_not_matter(units, scale, capfd):
    units = np.array(units)

    def below(x):
        return anp.log(3 + x[0]) + anp.exp(x[1] / 3) + anp.sqrt(2 + x[0] * x[1] / 2)

    domain = Box(-units, 2 * units)
    problem = declared(domain, lambda x: scale * waves(x / units), lambda x: below(x / units))
    ratio, bound = searched(problem, 2 * units)
    on_grid = scale * max(waves(x) / below(x) for x in GRID)
    assert on_grid <= bound <= ratio * (1 + 1e-4)
    assert ratio == pytest.approx(on_grid, rel=1e-2)
    assert capfd.readouterr() == ("", "")


SHIFTED = Linear(A, offset=[0.5, -1, 0.2, 1])
TERMS = [
    L1(SHIFTED),
    L2(SHIFTED),
    L21(SHIFTED, weights=[1, 2, 3, 4]),
    SquaredL2(SHIFTED),
    Hinge(SHIFTED),
    Max(SHIFTED),
    Huber(SHIFTED, delta=0.7),
    Capped(SHIFTED, cap=0.8),
    L2p(SHIFTED, p=1.5),
    Quadratic(P[:2, :2]),
]


@pytest.mark.parametrize(
    ("term", "sense"),
    [
        *product(TERMS, ["max"]),
        *product([*TERMS[5:8], CVaR(SHIFTED, level=0.5), TopK(SHIFTED, k=2)], ["min"]),
    ],
    ids=str,
)
def test_terms_are_stated_exactly(term, sense):
    above, below = term + 20 * (type(term) is Quadratic) + 1, Dot([1.0, 0.5]) + 4
    ratio, bound = searched(declared(SQUARE, above, below, sense), np.zeros(2))
    sign = 1 if sense == "max" else -1
    assert max(sign * above(x) / below(x) for x in GRID) <= sign * bound
    assert bound == pytest.approx(ratio, rel=1e-4)


def test_a_sphere_and_a_stiefel_set_give_the_eigenvalues():
    result = solve(declared(Sphere(3), lambda x: x @ P @ x, lambda x: x @ Q @ x), gap=1e-3)
    top = eigh(P, Q, eigvals_only=True)[-1]
    assert result.certified
    assert top <= result.bound <= top * (1 + 1e-3)
    ratio, bound = searched(declared(Stiefel(2, 2), lambda W: anp.sum(W * A[:2])), np.eye(2), 1e-3)
    assert ratio <= np.linalg.norm(A[:2], "nuc") * (1 + 1e-9) <= bound * (1 + 1e-9)


def test_a_complex_ball_gives_the_matched_filter():
    h = 1e-4 * np.array([1 + 2j, -1j])
    domain = Ball(2, radius=3.0, dtype=complex)
    problem = declared(domain, lambda w: anp.abs(h @ w) ** 2 + 1e-8 * anp.real(h @ w * 1e4), 1e-8)
    ratio, bound = searched(problem, np.array([1, 0j]), 1e-3)
    assert ratio <= (54 + 54**0.5) * (1 + 1e-9) <= bound * (1 + 1e-9)


def test_sets_that_are_known_by_their_pieces_or_rows():
    c = np.array([[3.0, 1], [-4, 2], [2, -6]])
    for domain, best in [
        (Ball((3, 2), radius=2.0, axis=1), 2 * np.linalg.norm(c, axis=1).sum()),
        (Sparse(Box(-1, 2, shape=(3, 2)), 2), 12.0),
        (Stiefel(3, 2, nonnegative=True), 13**0.5 + 2),
    ]:
        problem = declared(domain, lambda W: 1 + anp.sum(c * W))
        ratio, bound = searched(problem, domain.random(np.random.default_rng(0)), 1e-3)
        assert ratio <= (1 + best) * (1 + 1e-6)
        assert 1 + best <= bound


def test_a_product_of_sets():
    domain = Product(Sphere(2), Simplex(2))
    ratio, bound = searched(declared(domain, lambda v: v[1] @ A[:2] @ v[0]), (np.eye(2)[0],) * 2)
    assert ratio <= np.linalg.norm(A[:2], axis=1).max() * (1 + 1e-9) <= bound * (1 + 1e-9)


def test_a_constraint_that_is_not_convex_holds_at_the_answer():
    ring = NonlinearConstraint(lambda x: anp.sum(x**2), 1, 2)
    problem = declared(
        Constrained(Euclidean(2), ring), lambda x: 1 + anp.sum((x - [0.3, 0.4]) ** 2), sense="min"
    )
    result = solve(problem, gap=1e-4)
    assert result.certified
    assert result.bound <= 1.25 == pytest.approx(result.ratio)
    assert result.x @ result.x >= 1 - 1e-11


@pytest.mark.parametrize("base", [SumOfRatios, WorstRatio])
def test_several_ratios(base):
    def above(x):
        return 1 + (A @ x) ** 2

    def below(x):
        return 2 + anp.sum((x - A) ** 2, axis=1)

    ratio, bound = searched(declared(SQUARE, above, below, base=base), np.zeros(2), 1e-3)
    combine = np.sum if base is SumOfRatios else np.min
    assert max(combine(above(x) / below(x)) for x in GRID) <= bound <= ratio * (1 + 1e-3)


def test_a_denominator_that_turns_negative_is_an_error():
    problem = declared(
        SQUARE,
        lambda x: 1 + x @ x,
        lambda x: 1 - 2 * anp.exp(-900 * anp.sum((x - 1.3) ** 2)),
        "min",
    )
    with pytest.raises(ProblemError, match="denominator is negative"):
        searched(problem, np.zeros(2))


def branching(x):
    return waves(x) if x[0] > -5 else 0.0


@pytest.mark.parametrize(
    ("problem", "missing"),
    [
        (declared(SQUARE, branching), r"Mine\.numerator is a black box"),
        (declared(Euclidean(2), lambda x: anp.cos(x[0]) / (1 + x @ x)), "unbounded"),
        (declared(SQUARE, lambda x: anp.sum(anp.arctan(x) ** 2)), "arctan, which SCIP lacks"),
        (
            declared(SQUARE, lambda x: anp.cos(x[1]) - anp.log(1 + 1e-11 + x[0])),
            "orders of magnitude",
        ),
        (declared(Projected(2, lambda v: v.clip(0, 1)), waves), "does not state its constraints"),
    ],
)
def test_the_error_says_what_is_missing(problem, missing):
    with pytest.raises(SolverMismatchError, match=missing):
        solve(problem, gap=1e-4, x0=np.ones(2))


def test_without_scip_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyscipopt", None)
    with pytest.raises(SolverMismatchError, match=r"\.\[scip\]"):
        solve(declared(SQUARE, lambda x: 1 + anp.sin(x[0] * x[1])), gap=1e-4)


def test_a_bound_that_our_own_point_beats_is_never_passed_on():
    model = compile_problem(declared(SQUARE, lambda x: 1 + anp.sin(x[0] * x[1])))
    best = Incumbent(np.array([1.0, np.pi / 2]), -2.5, 1e-4)  # as if SCIP had lost this point
    assert all(step.bound <= -2.5 for step in ScipSearch(model).run(best))


def test_integers_with_cones_equal_enumeration():
    disc = NonlinearConstraint(L2(), -np.inf, 4.5)
    above, below = L2(SHIFTED) + 1, Dot([1.0, 2.0]) + 1
    domain = Constrained(Box(0, 9, shape=2, integrality=True), disc)
    result = solve(declared(domain, above, below, "min"), gap=1e-4)
    points = [p for p in product(range(5), repeat=2) if np.hypot(*p) <= 4.5]
    assert result.certified
    assert tuple(result.x) == min(points, key=lambda p: above(p) / below(p))


def hard_search():
    B = np.random.default_rng(0).normal(size=(12, 12))
    model = compile_problem(
        declared(Box(-1, 1, shape=12), lambda x: 20 + anp.sum(anp.sin(3 * B @ x)))
    )
    return ScipSearch(model).run(Incumbent(np.zeros(12), -20.0, 1e-6))


def test_it_ends_at_the_time_limit_with_a_true_bound():
    with deadline(time.perf_counter() + 0.2), np.errstate(all="ignore"):
        assert all(step.bound <= -28 for step in hard_search())


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_scip_silently(capfd):
    steps = hard_search()
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with np.errstate(all="ignore"), pytest.raises(KeyboardInterrupt):
        list(steps)
    assert capfd.readouterr() == ("", "")


def test_a_cvxpy_model_with_integers_and_exponential_cones():
    cp = pytest.importorskip("cvxpy")
    x, gains = cp.Variable(2, integer=True), np.array([0.4, 0.9])
    rate, rules = cp.sum(cp.log(1 + cp.multiply(gains, x))), [x >= 0, cp.norm(x) <= 6.5]
    result = solve(CvxpyRatio(rate, 9 + cp.sum(x), rules, sense="max"), gap=1e-4)
    points = [p for p in product(range(7), repeat=2) if np.hypot(*p) <= 6.5]
    best = max(np.log1p(gains * p).sum() / (9 + sum(p)) for p in points)
    assert result.certified
    assert result.ratio == pytest.approx(best, rel=1e-12)
    assert best <= result.bound
