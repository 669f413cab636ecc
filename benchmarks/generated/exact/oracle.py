"""The optimum of a model, by Dinkelbach's method in exact arithmetic.

The optimum holds whether limits of 1e20 and above are read as they stand or as infinite.
"""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from benchmarks.generated.exact.model import INFINITE, Function, Model
from benchmarks.generated.exact.simplex import Empty, NoOptimum, Polyhedron, Unbounded, Vector, dot

Rows = list[tuple[Vector, Fraction]]

# The worst of several ratios is irrational in general, so it is enclosed to this relative width.
ENCLOSURE = Fraction(1, 10**14)
_STEPS, _ASSIGNMENTS = 30, 200
_ZERO, _ONE = Fraction(0), Fraction(1)


class Optimum(NamedTuple):
    """`x` is exactly feasible, and `value` is exactly its ratio."""

    value: Fraction
    x: Vector


def optimum(model: Model) -> Optimum:
    """Raises `NoOptimum` unless the optimum is attained, and every denominator is positive."""
    if any(least(g, model) <= 0 for g in model.denominators):
        raise NoOptimum("a denominator is not positive")
    best_of = _single if len(model.numerators) == 1 else _worst
    found = []
    for rows in _slices(model):
        try:
            found.append(best_of(model, rows))
        except Empty:
            continue
    if not found:
        raise Empty("empty")
    x = min(found, key=lambda x: model.sign * model.ratio(x))
    if model.violation(x):
        raise NoOptimum("the optimum lies beyond a limit that stands for infinity")
    return Optimum(model.ratio(x), x)


def least(g: Function, model: Model) -> Fraction:
    """The least of a convex or concave g, with the integers relaxed."""
    n, rows = model.n, model.rows(INFINITE)
    if all(weight > 0 for weight, _ in g.maxima):
        costs = [*g.affine[:n], *(weight for weight, _ in g.maxima)]
        return g(_epigraph(n, rows, [g]).minimise(costs)[:n])
    if any(weight > 0 for weight, _ in g.maxima):
        raise NoOptimum("a denominator is neither convex nor concave")
    region, weights = Polyhedron(n, rows), [_ONE, *(weight for weight, _ in g.maxima)]
    choices = itertools.product([g.affine], *(pieces for _, pieces in g.maxima))
    slopes = ([dot(weights, [piece[j] for piece in each]) for j in range(n)] for each in choices)
    return min(g(region.minimise(slope)) for slope in slopes)


def _slices(model: Model) -> Iterator[Rows]:
    """The rows, for each assignment of the integers within the relaxation's range."""
    n, rows = model.n, model.rows(INFINITE)
    if not model.integers:
        yield rows
        return
    relaxed, choices = Polyhedron(n, rows), []
    for j in range(n - model.integers, n):
        up, down = ([Fraction(side * (k == j)) for k in range(n)] for side in (1, -1))
        low, high = math.ceil(relaxed.minimise(up)[j]), math.floor(relaxed.minimise(down)[j])
        if high - low > _ASSIGNMENTS:
            raise NoOptimum("too many assignments")
        choices.append([[(up, Fraction(v)), (down, Fraction(-v))] for v in range(low, high + 1)])
    for assignment in itertools.product(*choices):
        yield [*itertools.chain(*assignment), *rows]


def _epigraph(n: int, rows: Rows, functions: list[Function]) -> Polyhedron:
    """The set, with one more variable above each maximum in the functions."""
    maxima = [pieces for function in functions for _, pieces in function.maxima]
    lifted = [([*a, *[_ZERO] * len(maxima)], b) for a, b in rows]
    for i, pieces in enumerate(maxima):
        top = [-Fraction(k == i) for k in range(len(maxima))]
        lifted += [([*piece[:n], *top], -piece[n]) for piece in pieces]
    return Polyhedron(n + len(maxima), lifted)


def _single(model: Model, rows: Rows) -> Vector:
    """Each step moves to a better vertex or ray, and there are finitely many."""
    n, sign, ((f, g),) = model.n, model.sign, model.pairs
    region = _epigraph(n, rows, [f, g])
    level = model.ratio(region.minimise([_ZERO] * (n + len(f.maxima) + len(g.maxima)))[:n])
    if g.kinks and sign < 0:  # f - λg is concave only from 0 on
        level = max(level, _ZERO)
    while True:
        slope = [sign * (c - level * d) for c, d in zip(f.affine[:n], g.affine[:n], strict=True)]
        weights = [sign * w for w, _ in f.maxima] + [-sign * level * w for w, _ in g.maxima]
        if any(weight < 0 for weight in weights):
            raise NoOptimum("the subproblem is not convex")
        try:
            x = region.minimise(slope + weights)[:n]
        except Unbounded as unbounded:
            ray = unbounded.ray[:n]
            if not g(ray, ray=True):
                raise
            level = f(ray, ray=True) / g(ray, ray=True)
            continue
        gain = sign * (level - model.ratio(x))
        if gain == 0:
            return x
        if gain < 0:
            raise NoOptimum("the best ratio is not attained, or has the wrong sign")
        level = model.ratio(x)


def _worst(model: Model, rows: Rows) -> Vector:
    """Steps of Crouzeix, Ferland and Schaible, until no point beats a slightly better level."""
    n, sign = model.n, model.sign
    if any(f.kinks or g.kinks for f, g in model.pairs):
        raise NoOptimum("several ratios must be linear")
    x = Polyhedron(n, rows).minimise([_ZERO] * n)
    for _ in range(_STEPS):
        ratio = model.ratio(x)
        # Rounding the level and the weights keeps the digits from doubling at each step.
        level = Fraction(float(ratio - sign * ENCLOSURE / 2 * abs(ratio)))
        floor = Fraction(10 * max(f.size(x) / float(g(x)) for f, g in model.pairs) or 1)
        lifted = [*(([*a, _ZERO], b) for a, b in rows), ([*[_ZERO] * n, -_ONE], floor)]
        for f, g in model.pairs:
            *a, b = (sign * (c - level * d) for c, d in zip(f.affine, g.affine, strict=True))
            lifted.append(([*a, -Fraction(float(g(x)))], -b))
        *better, excess = Polyhedron(n + 1, lifted).minimise([*[_ZERO] * n, _ONE])
        if excess >= 0:
            return x
        x = better
        if max(map(abs, x)) > 1e100:  # it follows a ray, and would soon overflow a float
            break
    raise NoOptimum("the worst ratio does not settle")
