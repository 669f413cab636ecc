"""Comparisons over several seeds, their labels and their table."""

import pickle
import sys
import time

import numpy as np
import pytest
from support import declare

from ratioopt import InputError, admm, compare, solve
from ratioopt.domains import Box
from ratioopt.problems import SharpeRatio, TraceRatio
from ratioopt.solvers import ADMM, InnerResult, ProjectedGradient, Solver

PROBLEM = TraceRatio(np.diag([1.0, 2, 3, 4]), np.diag([4.0, 1, 2, 3]), 2)


class Leap(Solver):
    """To the end of the interval that lies on the same side of `divide`."""

    def __init__(self, divide=0.0, hook=None):
        self.divide, self.hook = divide, hook

    def minimise(self, subproblem):
        return InnerResult(np.where(subproblem.x < self.divide, -1.0, 1.0))


def hill(sense="min"):
    """Its optima are at the ends: 2 at -1, and 3 at 1. The sign is turned to maximise."""
    sign = 1 if sense == "min" else -1
    return declare(Box(-1, 1, shape=1), lambda x: sign * (12.5 + x[0] / 2 - 10 * x @ x), 1, sense)


@pytest.fixture(scope="module")
def report():
    return compare(PROBLEM, ["reweighted", "admm"], seeds=[3, 5, 4])


def test_each_seed_gives_all_solvers_one_start_of_its_own(report):
    starts = {key: run.history[0].ratio for key, run in report.runs.items()}
    assert all(starts["admm", seed] == starts["reweighted", seed] for seed in (3, 4, 5))
    assert len(set(starts.values())) == 3
    alone = compare(PROBLEM, ["admm"], seeds=np.array([5]))
    np.testing.assert_array_equal(alone.results["admm"].x, report.runs["admm", 5].x)


def test_the_table_has_a_row_for_each_solver_and_seed(report):
    frame = pickle.loads(pickle.dumps(report)).to_frame()
    assert list(frame.solver) == ["reweighted"] * 3 + ["admm"] * 3
    assert list(frame.seed) == [3, 5, 4] * 2
    assert list(frame.ratio) == pytest.approx([(1 + 2) / (4 + 1)] * 6)
    assert set(frame.status) == {"converged"}
    assert list(frame.steps) == [len(run.history) - 1 for run in report.runs.values()]
    assert report.agree
    assert "3 converged" in str(report)


def test_the_cpu_time_is_that_of_each_run_alone(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "process_time", lambda: clock[0])

    class Costly(Leap):
        def minimise(self, subproblem):
            clock[0] += self.hook
            return super().minimise(subproblem)

    frame = compare(hill(), [Costly(hook=1), Costly(hook=10)], seeds=range(2)).to_frame()
    assert list(frame.cpu_time) == list(frame.steps * [1, 1, 10, 10])


@pytest.mark.parametrize(("sense", "sign"), [("min", 1), ("max", -1)])
def test_solvers_whose_best_runs_agree_can_differ_from_some_seeds(sense, sign):
    report = compare(hill(sense), {"near": Leap(), "left": Leap(2.0)}, seeds=range(6))
    right = [s for s in range(6) if Box(-1, 1, shape=1).random(np.random.default_rng(s)) > 0]
    assert 0 < len(right) < 6
    assert [result.ratio for result in report.results.values()] == [2 * sign] * 2
    assert list(report.disputed) == right
    assert not report.agree
    best, _, worst = str(report).splitlines()[1].split()[1:4]
    assert (float(best), float(worst)) == (2 * sign, 3 * sign)


def test_a_given_start_serves_every_seed():
    report = compare(hill(), [Leap()], x0=[0.5], seeds=range(3))
    assert {run.history[0].ratio for run in report.runs.values()} == {10.25}


def test_random_starts_avoid_points_without_a_ratio():
    def below(x):
        return max(x[0] - 0.5, 0.0 * x[0])

    problem = declare(Box(-1, 1, shape=1), 1, below, starts=lambda self, rng: [np.array([0.9])])
    frame = compare(problem, [Leap()], seeds=range(5)).to_frame()
    assert list(frame.ratio) == [2] * 5


def test_without_seeds_the_table_has_the_one_start():
    problem = SharpeRatio([0.1, 0.2], np.eye(2))
    frame = compare(problem, ["auto"], rng=7).to_frame()
    assert (list(frame.seed), list(frame.certified)) == ([7], [True])
    assert frame.ratio[0] == pytest.approx(solve(problem).ratio)


@pytest.mark.parametrize(
    ("solvers", "labels"),
    [
        ([ADMM(mu=2), ProjectedGradient()], ["admm", "projected_gradient"]),
        ([ADMM(max_steps=5), ADMM(mu=2.5, max_steps=5)], ["admm(mu=1)", "admm(mu=2.5)"]),
        (["admm", ADMM(schedule=admm.Fixed())], ["admm", "admm(schedule=Fixed())"]),
        (
            [ADMM(mu=2), ADMM(schedule=admm.Geometric(rho=1.01)), ADMM()],
            ["admm(mu=2)", "admm(schedule=Geometric(rho=1.01))", "admm"],
        ),
        (["admm", "admm"], ["admm", "admm 2"]),
        ([Leap(hook=abs), Leap(hook=round)], ["Leap(hook=abs)", "Leap(hook=round)"]),
        ([Leap(hook=np.arange(99)), Leap(hook=np.ones(99))], ["Leap", "Leap 2"]),
    ],
)
def test_labels_tell_settings_apart(solvers, labels):
    assert list(compare(hill(), solvers, x0=[-1.0]).to_frame().solver) == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 10}, r"range\(10\)"),
        ({"seeds": []}, r"range\(10\)"),
        ({"seeds": [1, 1]}, "different"),
        ({"seeds": [0.5]}, "integer"),
        ({"seeds": [0], "rng": 1}, "either rng"),
    ],
)
def test_bad_seeds_are_named(options, message):
    with pytest.raises(InputError, match=message):
        compare(PROBLEM, ["admm"], **options)


def test_a_missing_pandas_names_its_install_command(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        report.to_frame()
