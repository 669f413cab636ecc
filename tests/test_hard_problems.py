"""Problems whose scale or boundary invites a wrong status. Each has a closed-form optimum."""

import autograd.numpy as anp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp
from sklearn.datasets import load_iris, make_classification
from support import blobs, declare, differences, draw_links

from ratioopt import ConvergenceWarning, ProblemError, Status, compare, explain, registry, solve
from ratioopt._driver.run import Run
from ratioopt.domains import Box, Euclidean, Simplex, Sphere, Stiefel
from ratioopt.estimators import OrthogonalKernelKMeans, RobustMetricLearner, TraceRatioLDA
from ratioopt.problems import (
    KernelKMeans,
    LinkProblem,
    RayleighQuotient,
    SparseTraceRatio,
    TraceRatio,
)
from ratioopt.solvers import ADMM
from ratioopt.terms import L1, L21, Huber, Linear, Nuclear, Quadratic, SquaredL2

COSTS = np.array([1.0, 2.0, 4.0, 8.0])


def roots(x):
    return anp.sum(anp.sqrt(x))


@pytest.mark.parametrize("start", [{"rng": 0}, {"rng": 1}, {"x0": [1, 0, 0, 0]}])
def test_roots_that_are_vertical_at_the_boundary(start):
    on_box = declare(Box(0, 5, shape=4), roots, lambda x: 1 + COSTS @ x, "max")
    assert solve(on_box, **start).ratio == pytest.approx(np.sqrt(np.sum(1 / COSTS)) / 2)
    # The optimum has x proportional to 1 / (t + cost)^2, for the best t.
    curve = 1 / (np.linspace(-0.9, 30, 200_000)[:, None] + COSTS) ** 2
    curve /= curve.sum(axis=1, keepdims=True)
    on_simplex = declare(Simplex(4), roots, lambda x: COSTS @ x, "max")
    assert solve(on_simplex, **start).ratio == pytest.approx(
        max(np.sqrt(curve).sum(1) / (curve @ COSTS))
    )


def test_an_entropy_that_is_nan_on_the_boundary():
    problem = declare(Simplex(4), lambda x: -anp.sum(x * anp.log(x)), lambda x: COSTS @ x, "max")
    assert solve(problem).ratio == pytest.approx(brentq(lambda t: logsumexp(-t * COSTS), 0, 9))


def test_a_nan_that_blocks_the_way_is_still_an_error():
    problem = declare(Box(0, 1, shape=1), lambda x: x[0] + (1 if x[0] > 0.5 else np.nan), 1)
    with pytest.raises(ProblemError, match="numerator returned NaN"):
        solve(problem, x0=[1])


@pytest.mark.parametrize("solver", ["auto", "admm", "manifold"])
def test_an_optimum_far_from_the_start(solver):
    problem = declare(Euclidean(2), lambda x: 1e16 + anp.sum((x - 1e8) ** 2), 1)
    assert solve(problem, inner=solver).ratio == pytest.approx(1e16)


@pytest.mark.parametrize("solver", ["admm", "manifold"])
def test_an_exact_fit_far_from_the_start(solver):
    A = np.random.default_rng(0).normal(size=(40, 4))
    result = solve(declare(Euclidean(4), L1(Linear(A, offset=-A @ COSTS * 1e8)), 1), inner=solver)
    np.testing.assert_allclose(result.x, COSTS * 1e8, rtol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "admm"])
@pytest.mark.parametrize("sense", ["min", "max"])
def test_a_start_that_is_worse_by_many_orders(solver, sense):
    parts = [lambda x: anp.sum(anp.exp(x)), lambda x: 1 + anp.sum(x)][
        :: 1 if sense == "min" else -1
    ]
    result = solve(declare(Box(0, 50, shape=2), *parts, sense), inner=solver, x0=[45, 45])
    assert result.ratio == pytest.approx(np.exp(0.5 if sense == "min" else -0.5))


@pytest.mark.parametrize("size", [1e-16, 1e8])
def test_a_bounded_ratio_from_an_extreme_start(size):
    problem = declare(Euclidean(2), lambda x: x[0] + x[1], lambda x: 1 + x @ x, "max")
    assert solve(problem, x0=[size, size]).ratio == pytest.approx(0.5**0.5)


def test_a_small_denominator_is_not_a_vanishing_one():
    result = solve(RayleighQuotient(np.eye(2), np.diag([1e7, 1e-7]), sense="max"))
    assert (result.ratio, result.certified) == (pytest.approx(1e7), True)


@pytest.mark.parametrize("rng", range(4))
def test_a_square_orthogonal_matrix_may_be_a_reflection(rng):
    problem = declare(
        Stiefel(2, 2), lambda W: 1 + anp.sum((W - np.diag([1, -1])) ** 2), lambda W: 1.0
    )
    assert solve(problem, rng=rng).ratio == pytest.approx(1)


@pytest.mark.parametrize("n_rows", [200, 7])
@pytest.mark.parametrize("form", [lambda X: (X + 1000).astype(np.float32), lambda X: X / 100 + 1e8])
def test_the_rounding_of_offset_data_is_not_a_direction(form, n_rows):
    X, y = make_classification(n_rows, 8, n_informative=3, n_redundant=3, random_state=0)
    links = draw_links(y, 100, np.random.default_rng(0))
    assert TraceRatio.from_links(form(X), *links, 2).span_dimension == 5


def test_an_offset_does_not_spoil_k_means_or_certify_it():
    X = load_iris().data
    problem = KernelKMeans.from_features(X + 1e8, 3)
    assert problem.inertia(solve(problem).x) == pytest.approx(78.8514, abs=1e-4)
    assert not solve(KernelKMeans((X + 1e4) @ (X + 1e4).T, 8), inner="admm").certified


def test_a_feature_in_small_units_can_be_selected():
    assert solve(SparseTraceRatio(np.diag([1, 1e-16]), np.diag([1, 1e-15]), 2)).x[1].any()


def test_a_link_problem_takes_its_own_options_but_no_foreign_term():
    class Tuned(LinkProblem):
        def __init__(self, A, B, rank, delta=1.0, extra=0):
            self.delta, self.extra = delta, extra
            super().__init__(A, B, rank)

        def declare(self, A, B):
            return Huber(Linear(A), delta=self.delta) + self.extra, SquaredL2(Linear(B))

    X, *links = blobs()
    squared = solve(TraceRatio.from_links(X, *links, 2)).ratio
    assert solve(Tuned.from_links(X, *links, 2, delta=1e9)).ratio == pytest.approx(squared / 2)
    for extra in (L21(), 1.0):
        with pytest.raises(ProblemError, match="Subclass RatioProblem"):
            Tuned(*differences(X, *links), 2, extra=extra)


def crash(x):
    raise RuntimeError("my bug")


@pytest.mark.parametrize(
    ("domain", "numerator", "message"),
    [
        (
            Stiefel(3, 2),
            L1(Linear(np.eye(3), offset=np.ones(3))),
            r"offset needs the shape \(3, 2\)",
        ),
        (Sphere(3), Nuclear(), "needs a matrix"),
        (Sphere(3), L21(weights=[1, 2]), "needs 3 entries"),
        (Sphere(3), Linear(np.eye(3)), "must be a method, terms or a number"),
        (Sphere(3), crash, "numerator raised RuntimeError"),
        (Sphere(3), lambda x: gammaln(2 + x).sum(), "uses gammaln.*differences"),
    ],
)
def test_an_authors_slip_is_explained(domain, numerator, message):
    with pytest.raises(ProblemError, match=message):
        solve(declare(domain, numerator, 1))


def test_a_numpy_call_that_autograd_can_follow_has_the_right_gradient():
    problem = declare(Sphere(4), lambda x: np.where(x > 0, x, 0.0) @ COSTS, 1, "max")
    assert solve(problem, x0=[0.5] * 4).ratio == pytest.approx(np.linalg.norm(COSTS))


def test_a_registered_solver_without_defaults_spoils_nothing(monkeypatch):
    monkeypatch.setitem(registry.solvers._entries, "needy", lambda step: ADMM())
    assert "defaults" in explain(RayleighQuotient(np.eye(2), np.eye(2))).obstacles["needy"]


def test_compare_does_not_call_two_unfinished_runs_an_agreement():
    with pytest.warns(ConvergenceWarning):
        report = compare(
            RayleighQuotient(np.diag([1, 2]), np.eye(2)), ["admm", "manifold"], max_iter=0
        )
    assert "not every run converged" in str(report)


@pytest.mark.parametrize("kind", [RobustMetricLearner, TraceRatioLDA, OrthogonalKernelKMeans])
def test_an_interrupted_estimator_is_fitted_from_the_best_point(kind, monkeypatch):
    def interrupt(self, descent):
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "report", interrupt)
    model, (X, y) = kind(2), load_iris(return_X_y=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.result_.status is Status.STOPPED
    assert model.transform(X).shape == (150, 2)


def test_a_start_whose_denominator_is_negative_by_rounding_is_passed_over():
    B = np.diag([1.0, 2.0, -1e-16])
    problem = declare(
        Sphere(3), Quadratic(np.eye(3)), Quadratic(B), starts=lambda self, rng: np.eye(3)[::-1]
    )
    assert solve(problem).ratio == pytest.approx(0.5)
