"""A user's change to a built-in problem wins, and the parent's shortcuts no longer apply."""

import copy
import pickle

import joblib
import numpy as np
import pytest
import scipy.linalg
from catalogue import trace_ratio_oracle
from support import blobs, differences, spd

from ratioopt import DataWarning, InputError, registry, solve
from ratioopt._model import side
from ratioopt.domains import Box, Simplex, Stiefel
from ratioopt.problems import (
    L21Metric,
    LinearFractional,
    RayleighQuotient,
    SharpeRatio,
    SparseRecovery,
    SparseTraceRatio,
    TraceRatio,
)
from ratioopt.terms import Quadratic

A, B = np.diag([1.0, 2, 3]), np.diag([0.01, 1, 1])


class ByMethod(RayleighQuotient):
    def denominator(self, x):
        return x @ B @ x + x @ x


class ThroughSuper(RayleighQuotient):
    def denominator(self, x):
        return super().denominator(x) + x @ x


class ByProperty(RayleighQuotient):
    @property
    def denominator(self):
        return super().denominator + Quadratic(np.eye(3))


class AfterInit(RayleighQuotient):
    def __init__(self, A, B, *, sense):
        super().__init__(A, B, sense=sense)
        self.denominator += Quadratic(np.eye(3))


@pytest.mark.parametrize("kind", [ByMethod, ThroughSuper, ByProperty, AfterInit])
def test_a_subclass_s_denominator_wins(kind):
    result = solve(kind(A, B, sense="max"))
    assert (result.ratio, result.bound) == (pytest.approx(1.5), None)


def padded(rng):
    """Scatter matrices whose last feature is constant, so that the problem has a reduction."""
    return [np.pad(spd(rng, 4), (0, 1)) for _ in range(2)]


def test_a_term_added_later_frees_the_problem_from_the_span():
    S, T = padded(np.random.default_rng(0))
    problem = TraceRatio(S, T, 2)
    problem.denominator += Quadratic(np.eye(5))
    assert solve(problem).ratio == pytest.approx(trace_ratio_oracle(S, T + np.eye(5), 2))


def test_another_sense_keeps_the_span_and_the_certificate():
    class Greatest(RayleighQuotient):
        sense = "max"

    S, T = padded(np.random.default_rng(0))
    assigned = RayleighQuotient(S, T)
    assigned.sense = "max"
    for problem in (assigned, Greatest(S, T)):
        result = solve(problem)
        assert result.ratio == pytest.approx(scipy.linalg.eigvalsh(S[:4, :4], T[:4, :4])[-1])
        assert result.certified


def test_a_tie_at_zero_is_no_maximum():
    with pytest.warns(DataWarning, match="overfitting"):
        problem = TraceRatio(np.diag([1, 0]), np.eye(2), 1)
    problem.sense = "max"
    assert solve(problem).ratio == pytest.approx(1)


def test_a_matrix_replaced_within_a_term_wins():
    problem = RayleighQuotient(A, B)
    problem.numerator.A = np.diag([1.0, 2, 0.5])
    result = solve(problem)
    assert (result.ratio, result.bound) == (pytest.approx(0.5), None)


@pytest.mark.parametrize("kind", [TraceRatio, SparseTraceRatio, L21Metric])
def test_the_rank_cannot_be_replaced_in_silence(kind):
    with pytest.raises(InputError, match="rank is fixed"):
        kind(A, B, 1).rank = 2


def test_a_link_problem_s_method_may_call_its_parent_s():
    class Penalised(L21Metric):
        def numerator(self, W):
            return super().numerator(W) + 1e4 * (W[0] ** 2).sum()

    D, E = differences(*blobs())
    W = Stiefel(5, 2).random(np.random.default_rng(0))
    gradient = D.T @ (D @ W / np.linalg.norm(D @ W, axis=1, keepdims=True))
    gradient[0] += 2e4 * W[0]
    np.testing.assert_allclose(side(Penalised(D, E, 2), "numerator").gradient_at(W), gradient)


def test_another_domain_wins():
    problem = RayleighQuotient([[2, 1], [1, 3]], np.eye(2))
    problem.domain = Simplex(2)
    assert solve(problem).ratio == pytest.approx(2)


def test_from_links_runs_a_subclass_s_constructor():
    class Ridge(TraceRatio):
        def __init__(self, A, B, rank):
            super().__init__(A + 50 * np.eye(len(A)), B, rank)

    S, T = (D.T @ D for D in differences(*blobs()))
    optimum = trace_ratio_oracle(S + 50 * np.eye(5), T, 2)
    assert solve(Ridge.from_links(*blobs(), 2)).ratio == pytest.approx(optimum)


def test_settings_made_later_reach_the_reduced_problem():
    S, T = padded(np.random.default_rng(0))
    problem = SparseTraceRatio(S, T, 2, gamma=0.1)
    problem.gamma, problem.tol = 2.0, 1e-7
    assert problem.reduced()[0].tol == 1e-7
    assert solve(problem).ratio == pytest.approx(solve(SparseTraceRatio(S, T, 2, gamma=2)).ratio)


def instances():
    rng = np.random.default_rng(0)
    X, must, cannot = blobs(count=7000)
    yield from (
        registry.problems[name].from_links(np.c_[X, X], must, cannot, 2)
        for name in ("l1_metric", "l21_metric", "l21_ratio", "trace_ratio")
    )
    yield from (RayleighQuotient(A, B), SparseTraceRatio(*padded(rng), 2))
    yield SharpeRatio([0.1, 0.2, 0], np.diag([1.0, 1, 0]))
    yield LinearFractional([1, 2], [1, 1], Box(1, 2, shape=2))
    yield SparseRecovery([[4, 1, 0], [1, 9, 2]], [1, 2])


@pytest.mark.parametrize("part", ["numerator", "denominator"])
@pytest.mark.parametrize("problem", [*instances()], ids=lambda problem: type(problem).__name__)
def test_no_shortcut_survives_another_objective(problem, part):
    rng, changed = np.random.default_rng(0), copy.copy(problem)
    setattr(changed, part, getattr(problem, part) + 1)
    x = problem.domain.random(rng)
    assert (changed.bound(x), changed.reduced(), changed.sample(rng)) == (None, None, None)
    assert changed.refine(x) is None
    assert all(start.shape == x.shape for start in changed.starts(rng))


def test_a_stored_problem_keeps_its_certificate(tmp_path):
    problem = RayleighQuotient(A, B)
    joblib.dump(problem, tmp_path / "problem")
    assert solve(pickle.loads(pickle.dumps(problem))).certified
    assert solve(joblib.load(tmp_path / "problem")).certified
