import time
from dataclasses import dataclass

import autograd.numpy as anp
import numpy as np
import pytest
import scipy.linalg
from support import Rayleigh, blobs, declare, opaque, spd

from ratioopt import (
    ConvergenceWarning,
    NumericalError,
    ProblemError,
    SolverMismatchError,
    Status,
    compare,
    solve,
)
from ratioopt.domains import Box, Euclidean, Simplex, Sphere
from ratioopt.problems import L21Metric, TraceRatio
from ratioopt.solvers import ADMM, InnerResult, Manifold, Solver
from ratioopt.terms import L1, L2, Dot

RNG = np.random.default_rng(0)
A, B = spd(RNG, 8), spd(RNG, 8)
PROBLEM, START = Rayleigh(A, B), np.ones(8) / np.sqrt(8)
OPTIMUM = scipy.linalg.eigh(A, B)[0][-1]


@dataclass
class Scripted(Solver):
    answer: object
    calls: int = 0

    def minimise(self, subproblem):
        self.calls += 1
        return InnerResult(self.answer(subproblem))


def test_the_history_runs_from_the_start_to_the_answer():
    result = solve(PROBLEM, x0=START)
    ratios = [step.ratio for step in result.history]
    assert ratios[0] == pytest.approx(START @ A @ START / (START @ B @ START))
    assert ratios == sorted(ratios)
    assert ratios[-1] == result.ratio == result.numerator / result.denominator
    assert result.history[1].inner[-1] < 0
    assert result.stationarity < 1e-4
    assert "converged" in repr(result)


@pytest.mark.parametrize(
    ("budget", "status", "n_iter"),
    [
        ({"max_iter": 0}, Status.MAX_ITER, 0),
        ({"max_iter": 2}, Status.MAX_ITER, 2),
        ({"max_time": 0}, Status.MAX_TIME, 1),
    ],
)
@pytest.mark.parametrize("solver", ["projected_gradient", "admm", "manifold"])
def test_a_spent_budget_has_its_status_and_can_be_resumed(budget, status, n_iter, solver):
    with pytest.warns(ConvergenceWarning, match="resume with") as caught:
        result = solve(PROBLEM, inner=solver, x0=START, **budget)
    assert caught[0].filename == __file__
    assert (result.status, result.converged, result.n_iter) == (status, False, n_iter)
    assert result.history[-1].ratio == result.ratio
    assert solve(PROBLEM, inner=solver, x0=result.x).ratio == pytest.approx(OPTIMUM)


def test_the_time_budget_spans_all_restarts():
    slow = Scripted(lambda subproblem: time.sleep(0.02) or subproblem.x)
    with pytest.warns(ConvergenceWarning):
        assert solve(PROBLEM, inner=slow, restarts=50, max_time=0.05).status is Status.MAX_TIME
    assert slow.calls <= 3


def test_a_callback_sees_the_best_so_far_and_can_stop():
    seen = []
    result = solve(PROBLEM, restarts=3, callback=lambda r: seen.append(r.ratio) or len(seen) == 9)
    assert seen == sorted(seen)
    assert (result.status, result.ratio, len(seen)) == (Status.STOPPED, seen[-1], 9)


def test_only_progress_prints(capsys):
    solve(PROBLEM, inner="manifold")
    assert capsys.readouterr() == ("", "")
    solve(PROBLEM, progress=True)
    assert "ratio=" in capsys.readouterr().err


def two_wells():
    return declare(Box(-2, 2, shape=1), lambda x: 2 + (x[0] ** 2 - 1) ** 2 + x[0] / 4, 1)


def test_restarts_find_the_deeper_well():
    assert solve(two_wells(), x0=[1.0]).x[0] > 0
    result = solve(two_wells(), x0=[1.0], restarts=6)
    assert (result.x[0] < 0, result.n_starts) == (True, 7)


def test_hooks_are_used_unless_x0_is_given():
    problem = two_wells()
    problem.starts = lambda rng: [np.ones(1)]
    problem.neighbours = lambda x, rng: [-x]
    assert solve(problem).x[0] < 0 < solve(problem, x0=[1.0]).x[0]


def test_refinement_is_reported_and_never_hurts():
    problem = declare(Box(0, 1, shape=1), lambda x: 1 + (x[0] - 0.5) ** 2, 1)
    problem.refine = lambda x: np.array([0.5])
    result = solve(problem, inner=Scripted(lambda _: np.array([0.7])), x0=[1.0])
    assert (result.ratio, result.unrefined_ratio) == (1, pytest.approx(1.04))
    problem.refine = lambda x: np.array([0.0])
    assert solve(problem, x0=[1.0]).ratio == pytest.approx(1)


def fail(subproblem):
    raise np.linalg.LinAlgError("broke")


@pytest.mark.parametrize(
    "answer",
    [
        fail,
        lambda s: s.x * np.nan,
        lambda s: s.x[:2],
        lambda s: scipy.linalg.eigh(A, B)[1][:, 0],
        lambda s: s.x,
    ],
    ids=["raises", "nan", "shape", "worse", "idle"],
)
def test_a_failing_solver_stalls_without_a_retry(answer):
    solver = Scripted(answer)
    with pytest.warns(ConvergenceWarning, match="STALLED"):
        result = solve(PROBLEM, inner=solver, x0=START)
    assert (result.status, solver.calls) == (Status.STALLED, 1)
    np.testing.assert_array_equal(result.x, START)


def test_a_stuck_solver_starts_again_without_its_memory():
    seen = []

    class Once(Solver):
        def minimise(self, subproblem):
            seen.append(subproblem.memory is None)
            step = 0.01 * (len(seen) == 1) * subproblem.smooth().gradient(subproblem.x)
            return InnerResult(subproblem.x - step, memory=np.zeros(3))

    with pytest.warns(ConvergenceWarning, match="STALLED"):
        solve(PROBLEM, inner=Once(), x0=START)
    assert seen == [True, False, True, True]


def test_a_kink_is_stationary_only_if_it_is_a_minimum():
    idle, valley = Scripted(lambda s: s.x), 1 + 5 * L1() + Dot([4.0, 0.0])
    assert solve(declare(Box(-1, 1, shape=2), valley, 1), inner=idle, x0=[1e-12, 1e-12]).converged
    with pytest.warns(ConvergenceWarning, match="STALLED"):
        solve(declare(Box(-1, 1, shape=2), valley, 1), inner=idle, x0=[-0.5, 1e-12])


@pytest.mark.parametrize(
    "solver",
    ["auto", "admm", *(Manifold(method=m) for m in ("steepest_descent", "trust_regions"))],
    ids=str,
)
def test_an_exactly_stationary_start_is_kept(solver):
    result = solve(Rayleigh(np.diag([3.0, 1.0]), np.eye(2)), inner=solver, x0=[1, 0])
    assert (result.ratio, result.converged) == (3, True)


@pytest.mark.parametrize("solver", ["auto", "admm", "manifold"])
def test_an_optimum_of_zero_converges(solver):
    problem = Rayleigh(-np.diag([0.0, 1.0, 2.0]), np.eye(3))
    assert solve(problem, inner=solver).ratio == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("solver", ["auto", "admm"])
@pytest.mark.parametrize(
    "problem",
    [
        declare(Euclidean(2), lambda x: 1 + x @ x, lambda x: 2 + anp.tanh(x[0]), "max"),
        declare(Euclidean(2), lambda x: x[0], 1),
        declare(Simplex(2), 1, lambda x: x[0], "max"),
        declare(Sphere(2), 1, lambda x: x[0] ** 2, "max"),
    ],
)
def test_an_unbounded_ratio_has_its_own_status(problem, solver):
    with pytest.warns(ConvergenceWarning, match="without limit"):
        result = solve(problem, inner=solver)
    assert result.status is Status.UNBOUNDED
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize("solver", ["admm", "manifold"])
def test_an_unbounded_subproblem_is_not_an_unbounded_ratio(solver):
    result = solve(declare(Euclidean(4), L1(), L2()), inner=solver)
    assert (result.ratio, result.converged) == (pytest.approx(1, rel=1e-6), True)


@pytest.mark.parametrize(
    ("part", "method", "message"),
    [
        ("numerator", lambda x: np.nan, r"iteration 0.*Declared.numerator returned NaN"),
        (
            "numerator",
            lambda x: x[1] if x[1] > 0.1 else x[1] * np.nan,
            r"iteration 1.*numerator returned NaN",
        ),
        ("numerator", lambda x: x, r"iteration 0.*numerator returned an array of shape \(2,\)"),
        ("numerator", lambda x: None, "numerator returned None"),
        ("denominator", lambda x: -1.0, r"iteration 0.*denominator is negative"),
        ("denominator", lambda x: 0.0, r"denominator is 0"),
        ("numerator", lambda x: float(x[0]), r"iteration 1.*numerator.*autograd.numpy"),
        (
            "denominator",
            opaque(lambda x: np.linalg.det(np.eye(2) + np.outer(x, x))),
            r"iteration 1.*denominator.*autograd.numpy",
        ),
    ],
)
@pytest.mark.parametrize("solver", ["auto", "admm", "manifold"])
def test_a_faulty_method_is_named_with_the_iteration(part, method, message, solver):
    problem = declare(Sphere(2), 1.0, 1.0)
    setattr(problem, part, method)
    with pytest.raises(ProblemError, match=message):
        solve(problem, inner=solver, x0=[0.6, 0.8])


@pytest.mark.parametrize("calls", [2, 3, 40])
def test_an_interrupt_carries_the_best_result(calls):
    class Interrupted(Rayleigh):
        def numerator(self, x):
            self.count += 1
            if self.count == calls:
                raise KeyboardInterrupt
            return super().numerator(x)

    problem = Interrupted(A, B)
    problem.count = 0
    with pytest.raises(KeyboardInterrupt) as caught:
        solve(problem)
    partial = caught.value.result
    assert partial.status is Status.STOPPED
    assert solve(PROBLEM, x0=partial.x).history[0].ratio == pytest.approx(partial.ratio)


@pytest.mark.parametrize("name", ["svd", "eigh"])
def test_a_decomposition_falls_back_once_and_then_fails_clearly(name, monkeypatch):
    def diverge(*args, **kwargs):
        raise np.linalg.LinAlgError

    problem = L21Metric.from_links(*blobs(), 2)
    expected = solve(problem).ratio
    monkeypatch.setattr(np.linalg, name, diverge)
    assert solve(problem).ratio == pytest.approx(expected)
    monkeypatch.setattr(scipy.linalg, name, diverge)
    with pytest.raises(NumericalError, match="either LAPACK driver"):
        solve(problem)


def test_compare_starts_every_solver_from_one_point():
    report = compare(TraceRatio(A, B, 2), ["admm", "manifold", ADMM(mu=2)])
    assert list(report.results) == ["admm", "manifold", "admm(mu=2)"]
    assert len({result.history[0].ratio for result in report.results.values()}) == 1
    assert report.agree
    assert max(report.angles.values()) < 0.1
    assert all(
        word in str(report) for word in ("ratio", "seconds", "feasibility", "angle", "agree")
    )


def test_compare_tells_a_short_stop_from_two_optima():
    with pytest.warns(ConvergenceWarning):
        report = compare(PROBLEM, {"idle": Scripted(lambda s: s.x), "good": "manifold"})
    assert report.verdicts == {("idle", "good"): "stopped short"}
    deep = solve(two_wells(), x0=[-1.0]).x
    report = compare(
        two_wells(),
        {"local": "auto", "leaper": Scripted(lambda s: deep if s.x[0] > 1.05 else s.x)},
        x0=[1.1],
    )
    assert report.verdicts == {("local", "leaper"): "local optima"}
    assert "two local optima" in str(report)


def test_compare_refuses_before_it_runs_anything():
    first = Scripted(lambda s: s.x)
    with pytest.raises(SolverMismatchError):
        compare(two_wells(), [first, "manifold"])
    assert first.calls == 0
