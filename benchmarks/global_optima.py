"""Proved optima of sums of linear ratios: python -m benchmarks.global_optima [JOB ...]

Times are CPU seconds. Ours include stating the problem. SCIP's leave out building its model and
finding the ranges of its variables.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.optimize import LinearConstraint, linprog
from scipy.stats import gmean

from ratioopt import SumOfRatios, solve
from ratioopt.domains import Box, Constrained

GAP = 1e-4


def positive(p, n, m, seed):
    """Numerators and denominators with their constants last, rows, their limits, and x's limits."""
    rng = np.random.default_rng(seed)
    F, G, A = np.split(rng.uniform(0, 10, (2 * p + m, n)), [p, 2 * p])
    return np.c_[F, np.ones(p)], np.c_[G, np.ones(p)], A, np.full(m, 10.0), 10 / A.max(axis=0)


def signed(p, n, m, seed):
    """On the unit box, where each denominator falls to an eleventh of its greatest value."""
    rng = np.random.default_rng(seed)
    F, G, A = np.split(rng.uniform(-1, 1, (2 * p + m, n)), [p, 2 * p])
    F, G = F / abs(F).sum(axis=1)[:, None], G / abs(G).sum(axis=1)[:, None]
    F = np.c_[F, rng.uniform(0, 0.5, p) - F.sum(axis=1) / 2]
    G = np.c_[G, 0.1 - G.clip(max=0).sum(axis=1)]
    return F, G, A, A.mean(axis=1) * n / 2 + rng.random(m) * n**0.5 / 10, np.ones(n)


def shop(n, classes, shelf, spread, seed=0):
    rng = np.random.default_rng(seed)
    appeal = rng.lognormal(0, spread, (classes, n)) if spread else rng.random((classes, n))
    prices = rng.uniform(1, 10 if spread else 3, n)
    return appeal, np.full(classes, 5.0), prices, np.full(classes, 1 / classes), shelf


def ratio_sum(F, G, A, b, upper):
    class Ratios(SumOfRatios):
        sense, domain = "max", Constrained(Box(0, upper), LinearConstraint(A, ub=b))

        def numerator(self, x):
            return F[:, :-1] @ x + F[:, -1]

        def denominator(self, x):
            return G[:, :-1] @ x + G[:, -1]

    return Ratios()


def revenue(appeal, leaving, prices, shares, shelf=None):
    offers = Box(0, 1, shape=len(prices), integrality=True)
    room = LinearConstraint(np.ones(len(prices)), ub=shelf or np.inf)

    class Revenue(SumOfRatios):
        sense, domain = "max", Constrained(offers, room) if shelf else offers

        def numerator(self, x):
            return appeal @ (prices * x)

        def denominator(self, x):
            return leaving + appeal @ x

        def combine(self, ratios):
            return shares @ ratios

    return Revenue()


def scip_ratio_sum(F, G, A, b, upper):
    """A variable for each ratio, numerator and denominator, within its range on the polytope."""
    from pyscipopt import Model

    model = Model()
    x, total = model.addMatrixVar((len(upper),), ub=upper), 0
    model.addMatrixCons(A @ x <= b)
    for pair in zip(F, G, strict=True):
        parts, ranges = [], []
        for *slopes, constant in pair:
            slopes, box = np.array(slopes), [(0, limit) for limit in upper]
            low, high = (s * linprog(s * slopes, A, b, bounds=box).fun + constant for s in (1, -1))
            parts.append(model.addVar(lb=low, ub=high))
            model.addCons(parts[-1] == (slopes * x).sum() + constant)
            ranges.append((low, high))
        corners = [top / bottom for top in ranges[0] for bottom in ranges[1]]
        ratio = model.addVar(lb=min(corners), ub=max(corners))
        model.addCons(ratio * parts[1] <= parts[0])
        total += ratio
    return model, total


def scip_revenue(appeal, leaving, prices, shares, shelf):
    """Linear in each class's y = 1 / denominator and xy, with y's range for each value of x."""
    from pyscipopt import Model

    model, n, total = Model(), len(prices), 0
    x = model.addMatrixVar(n, vtype="B")
    model.addCons(x.sum() <= shelf)
    for row, none, share in zip(appeal, leaving, shares, strict=True):
        y, xy = model.addVar(ub=1 / none), model.addMatrixVar(n)
        model.addCons(none * y + (row * xy).sum() == 1)
        model.addCons(xy.sum() <= shelf * y)
        rivals = -np.sort(-row * (1 - np.eye(n)), axis=1)  # of each product, the best first
        for j in range(n):
            model.addCons(xy[j] * (none + row[j]) <= x[j])
            model.addCons(xy[j] * (none + row[j] + rivals[j, : shelf - 1].sum()) >= x[j])
            model.addCons((y - xy[j]) * none <= 1 - x[j])
            model.addCons((y - xy[j]) * (none + rivals[j, :shelf].sum()) >= 1 - x[j])
        total += share * (prices * row * xy).sum()
    return model, total


def by_scip(stated, settings, cap):
    model, objective = stated
    model.setObjective(objective, "maximize")
    model.hideOutput()
    common = {"limits/gap": GAP, "limits/time": cap, "timing/clocktype": 1}
    model.setParams(common | {"heuristics/multistart/freq": -1} | settings)
    began = time.process_time()
    model.optimize()
    return model.getPrimalbound(), time.process_time() - began


def timed(make, data, **options):
    began = time.process_time()
    return solve(make(*data), **options), time.process_time() - began


def race(instances, make, state, settings, cap):
    """A run of SCIP that ends at the cap counts as the cap."""
    timed(make, next(iter(instances.values())), gap=GAP)
    factors = []
    for name, data in instances.items():
        (result, ours), theirs = timed(make, data, gap=GAP), cap
        for each in settings:
            value, seconds = by_scip(state(*data), each, theirs)
            assert result.certified
            assert value <= result.bound * (1 + 1e-5)
            theirs = min(theirs, seconds)
        factors.append(theirs / ours)
        yield f"{name}: {ours:.3f} s, SCIP {theirs:.2f} s"
    yield f"{gmean(factors):.1f} times faster, in the geometric mean"


def ratios(options):
    """Linear ratios to a gap of 1e-4, beside SCIP at the better of two settings."""
    sizes = {
        positive: [(2, 500, 30), (5, 50, 10), (5, 200, 20), (10, 100, 20)],
        signed: [(2, 20, 5), (3, 500, 20), (5, 50, 10), (5, 200, 20)],
    }
    instances = {f"{f.__name__} {size}": f(*size, 0) for f in sizes for size in sizes[f]}
    settings = [{}, {"propagating/obbt/freq": 1}]
    return race(instances, ratio_sum, scip_ratio_sum, settings, options.cap)


def assortments(options):
    """Assortments to a gap of 1e-4, beside SCIP on a linear model, without presolve or cuts."""
    sizes = [(20, 5, 5, 0), (50, 10, 10, 0), (50, 10, 10, 2), (100, 10, 10, 2), (200, 20, 50, 0)]
    off = ["presolving/maxrounds", "separating/maxrounds", "separating/maxroundsroot"]
    instances = {str(size): shop(*size) for size in sizes}
    return race(instances, revenue, scip_revenue, [dict.fromkeys(off, 0)], options.cap)


def default(options):
    """How often a solve without a gap misses the optimum, beside several starts alone."""
    for family in positive, signed:
        for size in (2, 20, 5), (3, 20, 5), (5, 50, 10):
            runs = []
            for seed in range(options.seeds):
                data = family(*size, seed)
                ours, starts = timed(ratio_sum, data), timed(ratio_sum, data, inner="scipy")
                best = ours[0] if ours[0].certified else solve(ratio_sum(*data), gap=1e-6)
                runs.append([(r.ratio < best.ratio * (1 - 1e-5), t) for r, t in (ours, starts)])
            (missed, ours), (others, starts) = np.sum(runs, axis=0)
            yield (
                f"{family.__name__} {size}: {missed:.0f} of {len(runs)} missed, {ours:.1f} s; "
                f"starts alone {others:.0f}, {starts:.1f} s"
            )


def published(options):
    """The hard assortments of Guo and others, from mmnl_hard.npz in the folder --data."""
    stored = np.load(options.data / "mmnl_hard.npz")
    for key in sorted({name.split("/")[0] for name in stored}):
        data = [stored[f"{key}/{name}"] for name in ("V", "v0", "prices", "shares")]
        result, seconds = timed(revenue, data, gap=GAP, max_time=20)
        yield (
            f"{key}: {seconds:.2f} s, gap {result.gap / result.ratio:.0e}, "
            f"{result.ratio / stored[f'{key}/published'] - 1:+.0e} from the published value"
        )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (ratios, assortments, default, published)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--cap", type=float, default=10.0, help="seconds for a run of SCIP")
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    for name in options.jobs or [each for each in jobs if options.data or each != "published"]:
        print(jobs[name].__doc__)
        for line in jobs[name](options):
            print(f"  {line}", flush=True)
