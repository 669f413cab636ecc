"""Plain NumPy methods beside SLSQP, and beside the same problems in terms, in CPU time.

Each time includes building the problem, and is the median of runs that take turns.
"""

import time
from collections.abc import Callable

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint, minimize

from ratioopt import RatioProblem, WorstRatio, solve
from ratioopt.domains import Box, Constrained, Simplex, Stiefel
from ratioopt.terms import L21, Constant, Linear, Residual

rng = np.random.default_rng(0)
GAINS = np.array([8.0, 4.0, 0.5])


def stated(domain, numerator, denominator, sense="min", kind=RatioProblem):
    problem = kind()
    vars(problem).update(domain=domain, numerator=numerator, denominator=denominator, sense=sense)
    return problem


def timed(*calls: Callable, runs: int) -> list[tuple[float, object]]:
    """The median milliseconds of each call, and its result."""
    results, times = [call() for call in calls], np.zeros((runs, len(calls)))
    for run, i in np.ndindex(times.shape):
        began = time.process_time()
        calls[i]()
        times[run, i] = time.process_time() - began
    return list(zip(1e3 * np.median(times, axis=0), results, strict=True))


def rates(power):
    return np.log2(1 + GAINS * power)


def bits_per_joule(*more):
    domain = Constrained(Box(0, 0.3, shape=3), [LinearConstraint([1, 1, 1], ub=0.5), *more])
    return stated(domain, lambda p: np.sum(rates(p)), lambda p: 1 + np.sum(p), "max")


def by_slsqp():
    return minimize(
        lambda p: -np.sum(rates(p)) / (1 + np.sum(p)),
        np.full(3, 0.1),
        method="SLSQP",
        bounds=[(0, 0.3)] * 3,
        constraints=LinearConstraint([1, 1, 1], ub=0.5),
    )


def the_readme() -> None:
    (ours, result), (theirs, peer) = timed(lambda: solve(bits_per_joule()), by_slsqp, runs=50)
    print(
        f"Bits per joule: {result.ratio:.8f}, certified {result.certified}, {ours:.1f} ms. SLSQP: "
        f"{-peer.fun:.8f}, {theirs:.2f} ms. That is {ours / theirs:.1f} calls.\n"
    )


def certificates() -> None:
    R, G = rng.normal(0.005, 0.05, (500, 20)), rng.exponential(0.05, (20, 20)) + np.eye(20)
    means, own = R.mean(axis=0), np.diag(G)
    problems = {
        "Sortino": lambda: stated(
            Simplex(20),
            lambda w: means @ w,
            lambda w: np.sqrt(np.mean(np.maximum(-R @ w, 0) ** 2)),
            "max",
        ),
        "mean over worst loss": lambda: stated(
            Simplex(20), lambda w: means @ w, lambda w: np.max(-R @ w), "max"
        ),
        "max-min SINR": lambda: stated(
            Box(0, 1, shape=20),
            lambda p: own * p,
            lambda p: G @ p - own * p + 0.1,
            "max",
            WorstRatio,
        ),
        "rates with floors": lambda: bits_per_joule(NonlinearConstraint(rates, 0.05, np.inf)),
    }
    print("| problem | ratio | certified | ms |\n| --- | --- | --- | --- |")
    for name, make in problems.items():
        ((ms, result),) = timed(lambda make=make: solve(make()), runs=3)
        print(f"| {name} | {result.ratio:.8f} | {result.certified} | {ms:.0f} |")


def l21(M):
    return np.linalg.norm(M, axis=1).sum()


def beside_terms(m: int, p: int, rank: int) -> None:
    A, B = rng.normal(size=(m, p)) * np.linspace(0.3, 2, p), rng.normal(size=(m, p))
    denominators = {
        "l2,1 ratio": (lambda W: l21(B @ W), lambda: L21(Linear(B))),
        "Eq. 6": (
            lambda W: l21(B) - l21(B - B @ W @ W.T),
            lambda: L21(Constant(B)) - L21(Residual(B)),
        ),
    }
    for name, (method, terms) in denominators.items():
        plain = stated(Stiefel(p, rank), lambda W: l21(A @ W), method)
        (ours, result), (theirs, peer) = timed(
            lambda plain=plain: solve(plain),
            lambda terms=terms: solve(stated(Stiefel(p, rank), L21(Linear(A)), terms())),
            runs=3,
        )
        admm, manifold = (solve(plain, inner=inner).ratio for inner in ("admm", "manifold"))
        ratios = " | ".join(f"{r:.8f}" for r in (result.ratio, peer.ratio, admm, manifold))
        print(f"| {name} | {m} x {p} | {ratios} | {ours:.0f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    the_readme()
    certificates()
    print("\n| problem | data | methods | terms | ADMM | Manifold | ms | time over terms' |")
    print("| --- " * 8 + "|")
    beside_terms(200, 10, 3)
    beside_terms(5000, 50, 5)
