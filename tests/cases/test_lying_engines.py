"""An engine's word alone certifies nothing."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from cases.checks import assert_certified, assert_true_bound, of_kind, quietly
from scipy.optimize import LinearConstraint, NonlinearConstraint
from support import declare

from ratioopt import RatiooptError, Status, WorstRatio
from ratioopt._conic import engines
from ratioopt.domains import Box, Constrained, Simplex
from ratioopt.problems import CvxpyRatio, LinearFractional
from ratioopt.terms import L2, Dot, Linear


def polygon():
    domain = Constrained(Box(0, [np.inf, 6]), LinearConstraint([[-1, 1], [2, 1]], ub=[4, 14]))
    return LinearFractional([-2, 1], [1, 3], domain, c0=2, d0=4), -12 / 11


def cone():
    domain = Constrained(Box(0, 5, shape=2), NonlinearConstraint(L2(), -np.inf, 1))
    return declare(domain, Dot([3, 4]), L2() + 1, "max"), 2.5


def worst():
    return of_kind(WorstRatio, Simplex(2), Linear(np.eye(2)), [1.0, 3.0], "max"), 0.25


def cvxpy_linear():
    x = cp.Variable(2, nonneg=True)
    return CvxpyRatio(3 * x[0] + x[1] + 1, 1 + cp.sum(x), [cp.sum(x) <= 1], sense="max"), 2


def cvxpy_exponential():
    x = cp.Variable()
    return CvxpyRatio(cp.exp(x), x, [x >= 0.1, x <= 4]), np.e


def cvxpy_semidefinite():
    X = cp.Variable((2, 2), PSD=True)
    return CvxpyRatio(cp.sum(X) + 1, 2, [cp.trace(X) == 1], sense="max"), 1.5


def integer():
    z = cp.Variable(3, boolean=True)
    return CvxpyRatio([5, 4, 1] @ z + 1, 1 + cp.sum(z), [cp.sum(z) <= 2], sense="max"), 10 / 3


def mixed_integer():
    x, z = cp.Variable(nonneg=True), cp.Variable(boolean=True)
    return CvxpyRatio(1 + x, 1 + z, [x <= 1e7 * z, x <= 3], sense="max"), 2


def changed(**changes):
    def lie(run, form, engine):
        answer = run(form, engine)
        return replace(answer, **{name: how(answer) for name, how in changes.items()})

    return lie


def another_optimum(objective, claims=True):
    """The minimiser of another objective, with its multipliers and a bound that fits it."""

    def lie(run, form, engine):
        answer = run(replace(form, c=objective(form.c)), engine)
        return replace(answer, lower=float(form.c @ answer.v) if claims else -np.inf)

    return lie


def relaxed(run, form, engine):
    slack = np.zeros(len(form.b))
    slack[form.equations : form.equations + form.inequalities] = 0.1
    return run(replace(form, b=form.b + slack), engine)


LIES = {
    "point shrunk": changed(v=lambda a: 0.9 * a.v),
    "point shifted": changed(v=lambda a: a.v + 0.3),
    "point nan": changed(v=lambda a: np.nan * a.v),
    "multipliers zero": changed(v=lambda a: 0.9 * a.v, z=lambda a: 0 * a.z),
    "multipliers negated": changed(v=lambda a: 0.9 * a.v, z=lambda a: -a.z),
    "both shrunk": changed(v=lambda a: 0.9 * a.v, z=lambda a: 0.9 * a.z),
    "bound too high": changed(lower=lambda a: a.lower + 1),
    "infeasible": changed(outcome=lambda a: "infeasible"),
    "unbounded": changed(outcome=lambda a: "unbounded"),
    "any point": another_optimum(np.zeros_like),
    "the worst point": another_optimum(np.negative),
    "an entry overlooked": another_optimum(lambda c: c * (np.abs(c) < np.abs(c).max())),
    "limits relaxed": relaxed,
}
MODELS = [
    *(polygon, cone, worst),
    *(cvxpy_linear, cvxpy_exponential, cvxpy_semidefinite, integer, mixed_integer),
]


@pytest.mark.parametrize("model", MODELS)
def test_a_truthful_engine_certifies_each_model(model):
    assert_certified(*model())


@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize("model", MODELS)
def test_a_lie_gives_no_false_claim(model, lie, monkeypatch):
    (problem, optimum), run = model(), engines.run
    monkeypatch.setattr(engines, "run", lambda form, engine: LIES[lie](run, form, engine))
    try:
        result = quietly(problem, max_iter=3)
    except RatiooptError:
        return
    sign = 1 if problem.sense == "max" else -1
    assert sign * (result.ratio - optimum) <= 1e-7 * abs(optimum)
    assert_true_bound(result, optimum, problem.sense)
    assert result.status is not Status.UNBOUNDED
    assert not result.converged or result.ratio == pytest.approx(optimum, rel=1e-4)
    assert not result.certified or result.ratio == pytest.approx(optimum, rel=1e-7)
