"""Constrained problems beside cvxpy: `python -m benchmarks.constrained --data FOLDER`.

The folder holds orlib_port1.npz to orlib_port5.npz (`mean`, `covariance`) and dea_fls.npz
(`inputs`, `outputs`, `ccr_verified`). Both sides' times include stating the problem.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from benchmarks import portfolios
from benchmarks.speed.measure import timed
from ratioopt import RatioProblem, solve
from ratioopt.domains import Box, Constrained
from ratioopt.problems import LinearFractional, SharpeRatio
from ratioopt.terms import L1, Dot, Linear

SCENARIOS, REPEATS = 500, 9
SMALL = 50  # assets; such a solve takes milliseconds, so one timing is mostly noise


def _solved(*stated):
    return solve(portfolios.problem(*stated))


def orlib(folder):
    """Omega and CVaR take scenarios drawn from a normal law with each set's moments."""
    print("| ratio | assets | certified | largest difference | time / cvxpy's, least to most |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for measure in ("Sharpe", "Omega", "CVaR"):
        for path in sorted(folder.glob("orlib_port*.npz")):
            data = moments = tuple(np.load(path)[name] for name in ("mean", "covariance"))
            if measure != "Sharpe":
                data = np.random.default_rng(0).multivariate_normal(*moments, SCENARIOS)
            rows, repeats = [], REPEATS if measure == "Sharpe" or len(moments[0]) < SMALL else 1
            for mandate in portfolios.MANDATES.values():
                result, ours = timed(partial(_solved, measure, data, mandate), repeats)
                best, theirs = timed(partial(portfolios.by_cvxpy, measure, data, mandate), repeats)
                if measure != "Sharpe":  # Clarabel's defaults can leave an error of 1e-4 here
                    best = portfolios.by_cvxpy(measure, data, mandate, cp.HIGHS)
                rows.append((result.certified, abs(result.ratio / best - 1), ours / theirs))
            certified, differences, times = np.transpose(rows)
            print(
                f"| {measure} | {len(moments[0])} | {certified.sum():.0f} of {len(rows)} "
                f"| {differences.max():.0e} | {times.min():.2f} to {times.max():.2f} |"
            )


def dea(folder):
    data = np.load(folder / "dea_fls.npz")
    for factor in (1, 1e9):
        X, Y = data["inputs"] * [1, factor], data["outputs"]
        weights = Constrained(Box(0, np.inf, shape=3), LinearConstraint(np.c_[Y, -X], ub=0))
        scores = [
            solve(LinearFractional([*y, 0, 0], [0, *x], weights, sense="max")).ratio
            for x, y in zip(X, Y, strict=True)
        ]
        error = np.abs(scores - data["ccr_verified"]).max()
        print(f"DEA, second input times {factor:g}: largest error {error:.0e}")


def many_assets(_, n=1000):
    """Long-only Sharpe on a model of ten factors, beside both of cvxpy's QP solvers."""
    rng = np.random.default_rng(0)
    factors, mean = rng.normal(0.02, 0.03, (n, 10)), rng.normal(0.05, 0.03, n)
    covariance = factors @ factors.T + np.diag(rng.uniform(0.01, 0.05, n))

    def by_cvxpy(solver):
        y = cp.Variable(n, nonneg=True)
        risk = cp.Minimize(cp.quad_form(y, cp.psd_wrap(covariance)))
        return cp.Problem(risk, [mean @ y == 1]).solve(solver) ** -0.5

    result, ours = timed(lambda: solve(SharpeRatio(mean, covariance)), 3)
    for solver in (cp.CLARABEL, cp.OSQP):
        best, theirs = timed(partial(by_cvxpy, solver), 3)
        print(
            f"Sharpe, {n} assets: {ours:.2f} s, {theirs / ours:.1f} times as fast as {solver}; "
            f"difference {abs(result.ratio / best - 1):.0e}"
        )


def kinked(_, n=10_000):
    """A noisy staircase, fitted in l1 with a total variation penalty, over a linear function."""
    rng, problem = np.random.default_rng(0), RatioProblem()
    y = np.repeat(rng.random(50), n // 50) + 0.1 * rng.normal(size=n)
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    problem.numerator = L1(Linear(steps)) + 0.3 * L1(Linear(sparse.eye_array(n), offset=-y))
    problem.denominator, problem.domain = Dot(rng.random(n)) + 1, Box(0, 1, shape=n)
    result = solve(problem)
    print(f"Kinked, {n} variables: {result.seconds:.1f} s, certified: {result.certified}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (orlib, dea, many_assets, kinked)}
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="cvxpy")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    arguments = parser.parse_args()
    mandate, few = (
        portfolios.MANDATES["long only, caps"],
        np.random.default_rng(0).normal(0.1, size=(99, 20)),
    )
    for measure, data in ("Sharpe", (np.full(20, 0.01), np.eye(20))), ("Omega", few):
        _solved(measure, data, mandate)  # so that no side pays for its imports
        portfolios.by_cvxpy(measure, data, mandate)
    for name in arguments.only:
        jobs[name](arguments.data)
