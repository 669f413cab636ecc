"""The search for sums of rates, against formulas written out, grids and enumeration."""

from decimal import Decimal, localcontext
from itertools import product

import autograd.numpy as anp
import numpy as np
import pytest
from scipy.optimize import LinearConstraint

from ratioopt import RatioProblem, SumOfRatios, solve
from ratioopt._model import compile_problem
from ratioopt._search import Declined, rates
from ratioopt._search.rates_bounds import Boxes
from ratioopt._search.rates_form import rates_of
from ratioopt.domains import Ball, Box, Constrained
from ratioopt.terms import Dot, Linear

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def links(k, seed, cross=1.0):
    rng = np.random.default_rng(seed)
    gains = rng.exponential(size=(k, k))
    return np.diag(gains).copy(), cross * gains * (1 - np.eye(k)), rng.uniform(0.5, 1.5, k)


def declared(base, domain, sense="max", **parts):
    own = {name: staticmethod(part) if callable(part) else part for name, part in parts.items()}
    return type("Links", (base,), {"sense": sense, "domain": domain, **own})()


def efficiency(direct, cross, weights, domain, noise=0.01, slope=0.0, price=0.0):
    return declared(
        RatioProblem,
        domain,
        numerator=lambda p: (
            weights @ anp.log1p(direct * p / (noise + cross @ p)) - anp.sum(price * p)
        ),
        denominator=lambda p: 1 + anp.sum(slope * p),
    )


def values(problem, points):
    return np.array([problem.numerator(p) / problem.denominator(p) for p in points])


D, C, W = links(3, 5, cross=0.1)
G, CUBE, BITS = C + np.diag(D), Box(0, 1, shape=3), W / np.log(2)
GRID = np.array(list(product(np.linspace(0, 1, 41), repeat=3)))
RATES = np.log2(1 + D * GRID / (0.01 + GRID @ C.T))
SIDES = {"numerator": lambda p: D * p, "denominator": lambda p: 0.01 + C @ p}


def sinr(p):
    return D * p / (G @ p - D * p + 0.01)


def by_link(p):
    others = [sum(G[i, j] * p[j] for j in range(3) if j != i) for i in range(3)]
    return sum(W[i] * anp.log2(1 + G[i, i] * p[i] / (0.01 + others[i])) for i in range(3))


def several(combine, sense="max", **sides):
    return declared(SumOfRatios, CUBE, sense, combine=combine, **(SIDES | sides))


def one(numerator, denominator=1.0, sense="max"):
    return declared(RatioProblem, CUBE, sense, numerator=numerator, denominator=denominator)


SUM, COST = RATES @ W, 1 + 2 * GRID.sum(axis=1)
WAYS = {
    "log2": (several(lambda r: W @ anp.log2(1 + r)), SUM),
    "log1p": (several(lambda r: anp.sum(BITS * anp.log1p(r))), SUM),
    "mean": (several(lambda r: anp.mean(anp.log(r + 1)) / np.log(2)), RATES.mean(axis=1)),
    "negated": (several(lambda r: -W @ anp.log2(1 + r), "min"), SUM),
    "shifted": (several(lambda r: W @ anp.log2(4 + 4 * r)), SUM + 2 * W.sum()),
    "total over noise": (several(lambda r: W @ anp.log2(r), numerator=lambda p: 0.01 + G @ p), SUM),
    "terms": (
        several(
            lambda r: W @ anp.log2(1 + r),
            numerator=Linear(np.diag(D)),
            denominator=Linear(C, offset=0.01),
        ),
        SUM,
    ),
    "one ratio": (one(lambda p: W @ anp.log2(1 + sinr(p))), SUM),
    "loops": (one(by_link, lambda p: 2.0), SUM / 2),
    "two logarithms": (
        one(lambda p: BITS @ anp.log(0.01 + G @ p) - BITS @ anp.log(0.01 + C @ p)),
        SUM,
    ),
    "cost": (one(by_link, lambda p: 1 + 2 * anp.sum(p)), SUM / COST),
    "cost in terms": (one(lambda p: -by_link(p), Dot(np.full(3, 2.0)) + 1, "min"), SUM / COST),
    "rates over one cost": (
        several(
            lambda r: W @ r,
            numerator=lambda p: anp.log2(1 + sinr(p)),
            denominator=lambda p: 1 + 2 * anp.sum(p),
        ),
        SUM / COST,
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_write_it_is_proved_by_default(way):
    problem, on_grid = WAYS[way]
    result, sign = solve(problem), 1 if problem.sense == "max" else -1
    assert result.certified
    assert on_grid.max() <= sign * result.bound <= sign * result.ratio * (1 + 1e-8)
    assert sign * result.ratio == pytest.approx(on_grid.max(), rel=5e-3)


def log_sum(r):
    return W @ anp.log1p(r)


@pytest.mark.parametrize(
    "problem",
    [
        several(lambda r: (W * [1, -1, 1]) @ anp.log1p(r)),
        several(log_sum, "min"),
        several(log_sum, numerator=lambda p: D * p - 0.001 * p[::-1]),
        several(log_sum, denominator=lambda p: 1 - 0.1 * C @ p),
        several(log_sum, denominator=lambda p: C @ p),
        several(log_sum, numerator=lambda p: D * p**2),
        several(lambda r: W @ anp.log(r)),
        several(lambda r: log_sum(r) + r[0]),
        several(lambda r: anp.log1p(W @ r)),
        one(by_link, lambda p: 4 - anp.sum(p)),
        one(lambda p: by_link(p) - anp.log(1 + p[0])),
        efficiency(D, C, W, Box(-0.001, 1, shape=3)),
        efficiency(D, C, W, Box(0, np.inf, shape=3)),
        efficiency(D, C, W, Ball(3, 0.1, centre=0.5)),
        efficiency(D, C, W, Constrained(CUBE, LinearConstraint([[1, 1, 1]], lb=1))),
        efficiency(D, C, W, Constrained(CUBE, LinearConstraint([[1, 1, 0], [0, 1, 1]], ub=1))),
    ],
)
def test_what_the_proof_does_not_cover_is_declined(problem):
    with np.errstate(all="ignore"), pytest.raises(Declined):
        rates.RateSearch(compile_problem(problem))


def drawn(seed):
    """Links with gains, noise and units over many decades, and perhaps a cost, price or budget."""
    rng = np.random.default_rng(seed)
    direct, cross, weights = links(k := int(rng.integers(2, 5)), seed, 10 ** rng.uniform(-3, 1))
    units, level = 10 ** rng.uniform(-5, 5, k), 10 ** rng.uniform(-10, 5)
    lower, has = units * rng.uniform(0, 0.3, k) * (seed % 2), rng.random(4) < 0.4
    domain, used, budget = Box(lower, units), rng.uniform(0.5, 1, k) / units * has[0], 0.4 * k
    if has[0]:
        domain = Constrained(domain, LinearConstraint([used], ub=budget))
    direct, cross = level * direct / units * 10.0 ** (-6 * has[3]), level * cross / units
    more = level * 10 ** rng.uniform(-6, 1), 5 * has[1] / units, has[2] * rng.normal(size=k) / units
    points = lower + (units - lower) * rng.uniform(-0.5, 1.5, (300, k)).clip(0, 1) ** 3
    return efficiency(direct, cross, weights, domain, *more), points[points @ used <= budget]


@pytest.mark.parametrize("seed", range(24))
def test_no_point_beats_a_bound_found_without_any_climbing(seed, monkeypatch):
    """With a poor first point, the boxes themselves must keep the optimum."""
    problem, points = drawn(seed)
    monkeypatch.setattr(rates, "_STEPS", 0)
    monkeypatch.setattr(rates, "_starts", lambda own: 0 * own.width[:, None])
    monkeypatch.setattr(rates, "_MOST_STORED", 500 if seed % 3 else 1e7)
    with np.errstate(all="ignore"):
        (own, origin), best, bounds = rates_of(compile_problem(problem)), [-np.inf], []
        steps = rates.search(own, lambda: best[-1] + 1e-6 * abs(best[-1]))
        for bound, _, x in steps:
            bounds.append(bound)
            best.extend(values(problem, [] if x is None else [origin + x]))
    assert min(bounds) >= max(*best, values(problem, points).max())
    assert bounds[-1] - best[-1] <= 1e-6 * abs(best[-1]) + 1e-12


def test_a_bound_on_one_point_covers_its_rounding():
    direct, cross, weights = links(4, 0)
    own = rates_of(compile_problem(efficiency(direct, cross, weights, Box(0, 1, shape=4))))[0]
    points = np.random.default_rng(0).uniform(size=(4, 40))
    with np.errstate(all="ignore"):
        bounds = own.narrowed(Boxes(points, points, np.full(40, np.inf)), 0.0)[0].bound
    exact = np.vectorize(Decimal)
    with localcontext(prec=40):
        for p, bound in zip(exact(points.T), bounds, strict=True):
            ratios = exact(direct) * p / (Decimal.from_float(0.01) + exact(cross) @ p)
            value = exact(weights) @ [(1 + r).ln() for r in ratios]
            assert value <= Decimal(bound) <= value * Decimal("1.000000000001")


@pytest.mark.parametrize(("top", "most", "slope"), [(1, 9, 0), (1, 2, 0), (2, 4, 0.2)])
def test_whole_powers_equal_enumeration(top, most, slope):
    direct, cross, weights = links(k := 9 if top == 1 else 6, 1, cross=0.01)
    box = Box(0, top, shape=k, integrality=True)
    domain = Constrained(box, LinearConstraint(np.ones(k), ub=most))
    problem = efficiency(direct, cross, weights, domain, slope=slope)
    points = np.array([p for p in product(range(top + 1), repeat=k) if sum(p) <= most])
    result = solve(problem)
    assert result.certified
    assert result.x.tolist() == points[values(problem, points).argmax()].tolist()
