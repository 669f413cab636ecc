from pathlib import Path

import catalogue
import numpy as np
import pytest
import scipy.linalg
from catalogue import case
from hypothesis import given
from hypothesis import strategies as st
from support import blobs, differences, generators, spd

from ratioopt import (
    ConvergenceWarning,
    InputError,
    SolverMismatchError,
    Status,
    registry,
    solve,
)
from ratioopt.domains import Box, Simplex
from ratioopt.problems import (
    LinearFractional,
    RayleighQuotient,
    SharpeRatio,
    SparseRecovery,
    SparseTraceRatio,
    TraceRatio,
)
from ratioopt.solvers import InnerResult, Solver

NOT_DISCRETE, KINKS, NO_MANIFOLD = "not discrete", "has kinks", "not a smooth manifold"
REFUSALS = {
    "kernel_kmeans": {"reweighted": "gives no row weights", "projected_gradient": "is discrete"},
    "l1_metric": {"reweighted": "gives no row weights", "projected_gradient": KINKS},
    "l21_metric": {"projected_gradient": KINKS},
    "l21_ratio": {"reweighted": "a linear and a quadratic part", "projected_gradient": KINKS},
    "linear_fractional": {"manifold": NO_MANIFOLD},
    "normalised_cut": {"reweighted": "gives no row weights", "projected_gradient": "is discrete"},
    "rayleigh": {},
    "sharpe": {
        "manifold": NO_MANIFOLD,
        "reweighted": "no closed-form",
        "projected_gradient": KINKS,
    },
    "sparse_recovery": {"reweighted": "gives no row weights", "projected_gradient": KINKS},
    "sparse_trace_ratio": {"projected_gradient": KINKS},
    "trace_ratio": {},
}


class Idle(Solver):
    def minimise(self, subproblem):
        return InnerResult(subproblem.x)


@pytest.mark.parametrize("solver", registry.solvers)
@pytest.mark.parametrize("name", registry.problems)
def test_each_pairing_meets_its_oracle_or_is_refused(name, solver):
    problem, optimum, tolerance = case(name)
    refusals = REFUSALS[name] | ({} if problem.domain.discrete else {"local_search": NOT_DISCRETE})
    refusals |= {"swaps": "neither Sparse nor a nonnegative Stiefel"}
    if problem.domain.orthonormal:
        refusals |= {"convex": "not known to be convex", "scipy": "no further constraints"}
    elif problem.domain.discrete:
        refusals |= dict.fromkeys(["convex", "scipy"], "does not state its constraints")
    if solver in refusals:
        with pytest.raises(
            SolverMismatchError, match=f"{refusals[solver]}.*Solvers that fit: admm"
        ):
            solve(problem, inner=solver)
        return
    result = solve(problem, inner=solver)
    assert result.ratio == pytest.approx(optimum, rel=tolerance)
    if problem.domain.discrete:  # the solver did the work, and not the refinement
        assert result.unrefined_ratio == pytest.approx(optimum, rel=tolerance)
    assert result.converged
    assert result.feasibility < 1e-10
    assert result.certified == (name in {"rayleigh", "trace_ratio", "sharpe", "linear_fractional"})


@pytest.mark.filterwarnings("ignore::ratioopt.ConvergenceWarning")
@pytest.mark.parametrize("name", registry.problems)
def test_a_solver_that_returns_its_start_misses_every_oracle(name):
    problem, optimum, tolerance = case(name)
    assert solve(problem, inner=Idle()).ratio != pytest.approx(optimum, rel=100 * tolerance)


@pytest.mark.filterwarnings("ignore::ratioopt.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["admm", "manifold"])
def test_sparse_recovery_meets_its_oracle_without_refinement(solver, monkeypatch):
    problem, optimum, _ = case("sparse_recovery")
    monkeypatch.setattr(SparseRecovery, "refine", lambda *_: None)
    assert solve(problem, inner=solver).ratio == pytest.approx(optimum, rel=1e-5)


def test_the_manual_shows_the_table_of_the_registries():
    assert catalogue.table() in (Path(__file__).parents[2] / "docs/catalogue.md").read_text("utf-8")


@pytest.mark.parametrize("name", catalogue.RATIOS)
@pytest.mark.parametrize("p", [2, 3])
def test_link_problems_at_rank_one_match_a_grid_search(name, p):
    problem, optimum, tolerance = catalogue.link_case(name, p, 1)
    assert solve(problem).ratio == pytest.approx(optimum, rel=tolerance)


@given(generators, st.integers(1, 9), st.sampled_from(["min", "max"]))
def test_rayleigh_quotient_is_the_extreme_eigenvalue(rng, n, sense):
    A, B = spd(rng, n) - spd(rng, n), spd(rng, n)
    result = solve(RayleighQuotient(A, B, sense=sense))
    assert result.ratio == pytest.approx(scipy.linalg.eigh(A, B)[0][-(sense == "max")], rel=1e-8)
    assert result.certified


@given(generators, st.integers(1, 12))
def test_sharpe_ratio_matches_its_quadratic_programme(rng, n):
    mean, covariance = rng.normal(0.05, 0.1, n), spd(rng, n) / 100
    mean[0] = abs(mean[0])
    result = solve(SharpeRatio(mean + 0.02, covariance, risk_free=0.02))
    assert result.ratio == pytest.approx(catalogue.sharpe_oracle(mean, covariance), rel=1e-6)
    assert result.bound is None or result.bound >= result.ratio * (1 - 1e-12)


def test_with_only_losses_the_best_portfolio_is_one_asset():
    result = solve(SharpeRatio([-1, -2, -1.5], np.diag([1, 16, 1])))
    assert result.x.tolist() == [0, 1, 0]
    assert result.certified


def test_a_riskless_gain_is_unbounded():
    with pytest.warns(ConvergenceWarning, match="UNBOUNDED"):
        assert solve(SharpeRatio([1, 1], np.diag([1.0, 0.0]))).status is Status.UNBOUNDED


@given(generators, st.integers(1, 9), st.booleans(), st.sampled_from([1, -1]))
def test_linear_fractional_matches_charnes_cooper(rng, n, on_box, sign):
    c, d, c0 = rng.normal(size=n), rng.random(n), rng.normal()
    domain = Box(rng.random(n), 1 + rng.random(n)) if on_box else Simplex(n, total=2)
    result = solve(
        LinearFractional(c, d, domain, c0=c0, d0=0.1, sense="min" if sign > 0 else "max")
    )
    optimum = sign * catalogue.charnes_cooper(sign * c, d, sign * c0, 0.1, domain)
    assert result.ratio == pytest.approx(optimum, rel=1e-8)
    assert result.certified


def test_linear_fractional_can_be_unbounded_on_an_open_box():
    with pytest.warns(ConvergenceWarning):
        result = solve(LinearFractional([-1, 1], [0, 1], Box(0, np.inf, shape=2), d0=1))
    assert result.status is Status.UNBOUNDED
    assert not result.certified


def test_linear_fractional_needs_a_positive_denominator():
    with pytest.raises(InputError, match=r"denominator .* must be positive.*-0.5"):
        LinearFractional([1, 1], [1, -1], Box(0, 1, shape=2), d0=0.5)


def scatters(p=20):
    return [D.T @ D for D in differences(*blobs(n=300, p=p, count=600))]


@pytest.mark.parametrize("solver", ["reweighted", "admm", "manifold"])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_sparse_trace_ratio_finds_the_planted_features(solver, scale):
    W = solve(SparseTraceRatio(*(scale * S for S in scatters()), 2), inner=solver).x
    assert np.flatnonzero(W.any(axis=1)).tolist() == [0, 1]
    np.testing.assert_allclose(W[:2].T @ W[:2], np.eye(2), atol=1e-12)


@pytest.mark.parametrize("gamma", [0, 0.5])
def test_sparse_trace_ratio_leaves_out_constant_features(gamma):
    A, B = scatters(6)
    result = solve(SparseTraceRatio(np.pad(A, (1, 0)), np.pad(B, (1, 0)), 3, gamma=gamma))
    assert not result.x[0].any()
    assert result.ratio == pytest.approx(solve(SparseTraceRatio(A, B, 3, gamma=gamma)).ratio)


def test_sparse_trace_ratio_leaves_out_a_copied_feature():
    order = np.ix_([0, 1, 2, 3, 2], [0, 1, 2, 3, 2])
    assert not solve(SparseTraceRatio(*(S[order] for S in scatters(4)), 3, gamma=0.01)).x[4].any()


def test_sparse_trace_ratio_without_penalty_is_the_trace_ratio():
    A, B = scatters()
    assert solve(SparseTraceRatio(A, B, 3, gamma=0)).ratio == solve(TraceRatio(A, B, 3)).ratio


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_sparse_recovery_returns_the_planted_signal(scale):
    A, x = catalogue.planted_signal(np.random.default_rng(1))
    found = solve(SparseRecovery(A, A @ x * scale)).x
    np.testing.assert_allclose(found / scale, x, atol=1e-9)
    assert np.count_nonzero(found) == 3


def test_sparse_recovery_succeeds_beyond_basis_pursuit():
    wins = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        A, x = rng.normal(size=(24, 60)), np.zeros(60)
        x[:10] = rng.choice([-1, 1], 10) * 10 ** rng.uniform(0, 1, 10)
        problem = SparseRecovery(A, A @ x)
        pursuit, ours = next(problem.starts(rng)), solve(problem).x
        wins.append(int(np.allclose(ours, x, atol=1e-6)) - np.allclose(pursuit, x, atol=1e-6))
    assert min(wins) == 0
    assert max(wins) == 1
