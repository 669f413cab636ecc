"""Proved optima of power control: python -m benchmarks.sum_rate_optima [scip] [default]

Times are CPU seconds of this process. Ours are of the whole `solve`, and SCIP's of its solve alone.
"""

import argparse
import time
from functools import partial

import numpy as np
from scipy.stats import gmean

from ratioopt import RatioProblem, SumOfRatios, solve
from ratioopt.domains import Box

GAP, NOISE = 1e-4, 0.01
# Links, the strength of their interference, and the cost of power beside an idle cost of 1.
RACES = [
    (4, 1, 0),
    (6, 1, 0),
    (8, 1, 0),
    (10, 1, 0),
    (14, 1, 0),
    (10, 0.1, 0),
    (6, 1, 5),
    (10, 1, 5),
]
FAMILIES = [(6, 1, 0), (10, 0.1, 0), (10, 1, 5), (12, 0.01, 0), (14, 1, 0), (14, 1, 5)]


class SumRate(SumOfRatios):
    sense = "max"

    def __init__(self, links, coupling, price, seed):
        rng = np.random.default_rng(seed)
        fading, self.weights = rng.exponential(size=(links, links)), rng.uniform(0.5, 1.5, links)
        self.direct, self.cross = np.diag(fading), coupling * fading * (1 - np.eye(links))
        self.price, self.domain = price, Box(0, 1, shape=links)

    def numerator(self, power):
        return self.direct * power

    def denominator(self, power):
        return NOISE + self.cross @ power

    def combine(self, sinr):
        return self.weights @ np.log2(1 + sinr)


class EnergyEfficiency(RatioProblem):
    sense, __init__ = "max", SumRate.__init__

    def numerator(self, power):
        return self.weights @ np.log2(1 + self.direct * power / (NOISE + self.cross @ power))

    def denominator(self, power):
        return 1 + self.price * np.sum(power)


def network(links, coupling, price, seed):
    return (EnergyEfficiency if price else SumRate)(links, coupling, price, seed)


def timed(call):
    began = time.process_time()
    return call(), time.process_time() - began


def by_scip(problem, cap):
    """With a bounded variable for each interference, SINR and rate, which suits SCIP best."""
    import pyscipopt

    scip, peaks, cross = pyscipopt.Model(), problem.direct / NOISE, problem.cross / NOISE

    def variables(lower, uppers):
        return np.array([scip.addVar(lb=lower, ub=upper) for upper in uppers])

    power, heard = variables(0, np.ones(len(peaks))), variables(1, 1 + cross.sum(axis=1))
    sinr, nats = variables(0, peaks), variables(0, np.log1p(peaks))
    for i, peak in enumerate(peaks):
        scip.addCons(heard[i] == 1 + cross[i] @ power)
        scip.addCons(sinr[i] * heard[i] <= peak * power[i])
        scip.addCons(nats[i] <= pyscipopt.log(1 + sinr[i]))
    objective = problem.weights / np.log(2) @ nats
    if problem.price:
        (cost,), ratio = variables(1, [1 + problem.price * len(peaks)]), scip.addVar()
        scip.addCons(cost == 1 + problem.price * power.sum())
        scip.addCons(ratio * cost <= objective)
        objective = ratio
    scip.setObjective(objective, "maximize")
    scip.hideOutput()
    scip.setParams({"limits/gap": GAP, "limits/time": cap, "timing/clocktype": 1})
    scip.setParams({"heuristics/multistart/freq": -1, "timing/statistictiming": False})
    scip.optimize()
    return scip.getPrimalbound(), scip.getGap(), scip.getSolvingTime()


def scip(options):
    """To a gap of 1e-4. Where SCIP runs out of time, it is charged only that time."""
    factors = []
    for race in RACES:
        problem = network(*race, seed=0)
        result, ours = timed(partial(solve, problem, gap=GAP))
        value, left, theirs = by_scip(problem, options.cap)
        assert result.certified
        assert value <= result.bound * (1 + 1e-5)  # SCIP's points may miss its rows by 1e-6
        factors.append(theirs / ours)
        print(f"{race}: {ours:.3f} s, and SCIP {theirs:.2f} s to a gap of {left:.1e}")
    print(f"{gmean(factors):.0f} times faster than SCIP in the geometric mean")


def default(options):
    """The default solve beside several starts of a descent, each held against the optimum."""
    for family in FAMILIES:
        rows = []
        for seed in range(options.seeds):
            problem = network(*family, seed=100 + seed)
            ours, seconds = timed(partial(solve, problem))
            local, theirs = timed(partial(solve, problem, inner="projected_gradient"))
            proved = ours if ours.certified else solve(problem, gap=GAP)
            assert max(local.ratio, proved.ratio) <= ours.bound
            misses = [each.ratio < proved.ratio * (1 - GAP) for each in (ours, local)]
            rows.append([*misses, ours.certified, seconds, theirs])
        missed, by_starts, certified, seconds, theirs = np.mean(rows, axis=0)
        print(
            f"{family}: missed {missed:.0%} and proved {certified:.0%} in {seconds:.3f} s; "
            f"starts missed {by_starts:.0%} in {theirs:.3f} s"
        )


if __name__ == "__main__":
    jobs, parser = {"scip": scip, "default": default}, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    parser.add_argument("--cap", type=float, default=15, help="seconds for each of SCIP's solves")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    solve(network(3, 1, 5, seed=0))  # imports are not timed
    for job in arguments.jobs:
        jobs[job](arguments)
