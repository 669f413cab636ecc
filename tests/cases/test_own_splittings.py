"""A hand-written splitting is warm, takes an automatic mu, and is checked against its problem."""

from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import brentq
from splittings import Loadings, Risk, Robust, Spikes, Trace, Yield

from ratioopt import ConvergenceWarning, InputError, Status, admm, solve
from ratioopt.domains import Affine
from ratioopt.problems import L21Metric
from ratioopt.solvers import ADMM
from ratioopt.testing import CheckError, check_problem


def start(problem):
    return problem.domain.random(np.random.default_rng(1))


def optimum(problem):
    """In closed form, or by sorting."""
    if isinstance(problem, Risk):  # water-filling, within a search for λ

        def least(ratio):
            def x(shift):
                return np.maximum(ratio * problem.returns + shift, 0) / (2 * problem.risks)

            reach = 2 * problem.risks.max() + 3 * ratio
            best = x(brentq(lambda shift: x(shift).sum() - 1, -reach, reach, xtol=1e-30))
            return problem.risks @ best**2 - ratio * problem.returns @ best

        return brentq(least, 0, problem.risks.max(), xtol=1e-30)
    if isinstance(problem, Yield):
        order = np.argsort(-problem.gains / problem.costs)
        return max(problem.gains[order].cumsum() / (problem.costs[order].cumsum() + 20))
    ratio = 0.0
    for _ in range(50):
        W = np.linalg.eigh(problem.A - ratio * problem.B)[1][:, :2]
        ratio = np.trace(W.T @ problem.A @ W) / np.trace(W.T @ problem.B @ W)
    return ratio


def sweeps_by_hand(problem, mu, target):
    """Twenty warm sweeps for each λ, stopped by one who knows the answer."""
    x, state = start(problem), None
    while abs((ratio := problem.numerator(x) / problem.denominator(x)) / target - 1) > 1e-10:
        splitting = problem.split_form(SimpleNamespace(x=x, ratio=ratio))
        *_, state = islice(admm.sweeps(splitting, mu=mu, warm_start=state), 20)
        x = state.x["z"]
    return state.sweep


@pytest.mark.parametrize("kind", [Risk, Trace])
def test_it_takes_about_the_sweeps_of_a_warm_loop_by_hand(kind):
    problem = kind()
    result = solve(problem, inner="admm", x0=start(problem))
    assert result.converged
    assert result.ratio == pytest.approx(optimum(problem), rel=1e-9)
    assert result.n_inner < 1.7 * sweeps_by_hand(problem, 1.0, optimum(problem))


@pytest.mark.parametrize(("scaled", "warm"), [(True, True), (False, False)])
def test_the_multipliers_go_on_from_one_lambda_to_the_next(scaled, warm):
    firsts = []

    class Watched(Risk):
        def split_form(self, subproblem):
            splitting, seen = super().split_form(subproblem), []
            step = splitting.blocks["x"]
            splitting.blocks["x"] = lambda x, u, mu: seen.append(u["copy"]) or step(x, u, mu)
            firsts.append(seen)
            return splitting

    solve(Watched(), inner=ADMM(scaled=scaled), x0=start(Risk()))
    first, *later = (seen[0] for seen in firsts if seen)
    assert not first.any()
    assert {u.any() for u in later} == {warm}


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize("kind", [Risk, Yield, Trace])
def test_an_automatic_mu_suits_any_unit(kind, unit):
    problem = kind(unit=unit)
    result = solve(problem, inner=ADMM(mu="auto"), x0=start(problem))
    assert result.converged
    assert result.ratio == pytest.approx(optimum(problem), rel=1e-8)
    assert result.n_inner < 1000


def test_sweeps_that_diverge_stall_at_a_given_mu_and_not_at_an_automatic_one():
    problem = Robust()
    with pytest.warns(ConvergenceWarning):
        stalled = solve(problem, inner=ADMM(mu=0.01), x0=start(problem))
    assert stalled.status is Status.STALLED
    assert solve(problem, inner=ADMM(mu="auto"), x0=start(problem)).converged


def test_another_word_for_mu_is_refused():
    with pytest.raises(InputError, match="Did you mean 'auto'"):
        ADMM(mu="automatic")


def test_the_history_holds_the_residuals_of_the_engine():
    problem = Risk()
    x = start(problem)
    step = solve(problem, inner="admm", x0=x).history[1]
    ratio = problem.numerator(x) / problem.denominator(x)
    path = admm.sweeps(problem.split_form(SimpleNamespace(x=x, ratio=ratio)))
    expected = [(state.primal, state.dual) for state in islice(path, len(step.inner))]
    np.testing.assert_allclose(np.c_[step.primal_residuals, step.dual_residuals], expected)


@pytest.mark.parametrize("solver", [ADMM(mu="auto"), ADMM(mu=5, schedule=admm.Fixed())])
def test_a_derived_splitting_has_residuals_that_fall(solver):
    rng = np.random.default_rng(0)
    problem = L21Metric(rng.normal(size=(30, 3)), rng.normal(size=(30, 3)) * [4, 3, 1], rank=2)
    result = solve(problem, inner=solver, x0=start(problem))
    for name in ("primal_residuals", "dual_residuals"):
        residuals = np.concatenate([getattr(step, name) for step in result.history])
        assert len(residuals) == result.n_inner
        assert residuals[-1] < 1e-2 * residuals.max()


@pytest.mark.parametrize("share", [0.5, 0.0, -1.0])
@pytest.mark.parametrize("kind", [Risk, Yield, Trace, Spikes, Loadings])
def test_a_splitting_of_another_problem_is_rejected(kind, share):
    with pytest.raises(CheckError, match="split form"):
        check_problem(kind(share=share))


def test_a_wrong_sign_is_rejected_where_it_moves_no_fixed_point():
    problem, A = Spikes(share=-1), np.random.default_rng(5).normal(size=(16, 20))
    problem.domain = Affine(A, A @ problem.signal)
    with pytest.raises(CheckError, match="wrong sign"):
        check_problem(problem)


def test_a_splitting_that_never_rests_does_not_pass_in_silence(monkeypatch):
    monkeypatch.setattr("ratioopt.testing._splittings._ROUNDS", 1)
    with pytest.warns(ConvergenceWarning, match="could not be tested"):
        check_problem(Risk())


class OwnLambda(Risk):
    def x_step(self, ratio, at):
        return super().x_step(self.numerator(at) / self.denominator(at), at)


class Proximal(Risk):
    def x_step(self, ratio, at):
        return lambda v, mu: (ratio * self.returns + mu * v + 5 * at) / (2 * self.risks + mu + 5)


@pytest.mark.parametrize(
    "problem",
    [Risk(unit=1e4), Yield(), Trace(5, unit=0.01), Spikes(1), Loadings(), OwnLambda(), Proximal()],
    ids=lambda problem: type(problem).__name__,
)
def test_a_right_splitting_passes(problem):
    assert check_problem(problem) is None
