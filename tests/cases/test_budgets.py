"""Long solves end when asked to, in silence, and large sparse ones take few engine runs."""

import signal
import subprocess
import sys
import threading

import cvxpy as cp
import numpy as np
import pytest
from cases.checks import assert_certified, of_kind, quietly
from scipy import sparse
from scipy.optimize import LinearConstraint

from ratioopt import RatiooptError, Status, WorstRatio, solve
from ratioopt._conic import engines
from ratioopt.domains import Box, Constrained, Simplex
from ratioopt.problems import CvxpyRatio, LinearFractional
from ratioopt.terms import Linear


def market_split(exact):
    """Forty booleans in five equations, which branching takes hours to settle."""
    rng, z = np.random.default_rng(0), cp.Variable(40, boolean=True)
    A = rng.integers(0, 100, (5, 40))
    miss = A @ z - A.sum(axis=1) // 2
    if exact:
        return CvxpyRatio(rng.random(40) @ z, 1 + cp.sum(z), [miss == 0])
    return CvxpyRatio(1 + cp.norm1(miss), 1 + z[0])


def test_a_hard_integer_model_ends_at_max_time_with_its_best_point(capfd):
    result = quietly(market_split(exact=False), max_time=0.3)
    assert (result.status, result.certified) == (Status.MAX_TIME, False)
    assert set(result.x) <= {0, 1}
    assert capfd.readouterr() == ("", "")


def test_max_time_without_any_feasible_point_is_a_clear_error(capfd):
    with pytest.raises(RatiooptError, match="time"):
        solve(market_split(exact=True), max_time=0.3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("exact", [False, True])
def test_ctrl_c_ends_an_integer_solve_in_silence(exact, capfd):
    problem, threads = market_split(exact), set(threading.enumerate())
    timer = threading.Timer(0.4, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            solve(problem, max_time=20)
    finally:
        timer.cancel()
        timer.join()
    for thread in set(threading.enumerate()) - threads:  # the interrupt may have cut a join short
        thread.join(5)
        assert not thread.is_alive()
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def runs(monkeypatch):
    """The number of stored entries of each programme that an engine is given."""
    sizes, run = [], engines.run
    monkeypatch.setattr(engines, "run", lambda f, name: sizes.append(f.A.nnz) or run(f, name))
    return sizes


def ring(n):
    return sparse.eye_array(n, k=1, format="csr") + sparse.eye_array(n, k=1 - n)


MANY_RATIOS = """
import numpy as np
from scipy import sparse
from ratioopt import WorstRatio, solve
from ratioopt.domains import Box
from ratioopt.terms import Linear

n, rng = 10_000, np.random.default_rng(0)
crosstalk = sparse.random_array((n, n), density=5 / n, rng=rng, format="csr")
class Fair(WorstRatio):
    sense, domain, numerator = "max", Box(0, 1, shape=n), Linear(sparse.eye_array(n))
    denominator = Linear(crosstalk, offset=rng.uniform(0.1, 1, n))
print(solve(Fair(), max_time=0.3).status.name)
"""


def test_ten_thousand_sparse_ratios_end_at_max_time():
    # In a process of its own, so that an engine that never looks at the clock cannot hang the run.
    command = [sys.executable, "-W", "ignore", "-c", MANY_RATIOS]
    run = subprocess.run(command, capture_output=True, text=True, timeout=25)
    assert (run.stdout, run.stderr) == ("MAX_TIME\n", "")


def test_a_large_sparse_set_is_built_by_about_one_solve(runs):
    n = 10_000
    domain = Constrained(
        Box(0, 1, shape=n), LinearConstraint(sparse.eye_array(n) + ring(n), 1, 1.5)
    )
    assert len(runs) <= 2
    assert_certified(LinearFractional(np.ones(n), np.zeros(n), domain, d0=n), 0.5)
    assert max(runs) < 20 * n


@pytest.mark.parametrize("n", [100, 1000])
def test_the_work_on_sparse_ratios_grows_with_their_entries(n, runs):
    below = Linear(0.5 * ring(n), offset=np.full(n, 1 / n))
    assert_certified(
        of_kind(WorstRatio, Simplex(n), Linear(sparse.eye_array(n)), below, "max"), 2 / 3
    )
    assert len(runs) <= 15
    assert max(runs) < 20 * n
