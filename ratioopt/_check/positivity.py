"""Whether the denominators are positive on the whole set, which every certificate relies on.

The ranges of the terms decide most cases at once. Otherwise a convex denominator is minimised, and
a concave one is tried at the vertices of a box or a simplex around the set.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np

from ratioopt._conic import Expression, NoConicForm, minimise
from ratioopt._conic.form import Form
from ratioopt._core.arrays import Array, inner
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import FEASIBLE, NO_LIMIT
from ratioopt._model import Model
from ratioopt.domains._ball import Distance
from ratioopt.domains._constraints import Constraints
from ratioopt.forms._conic import least_value, programme_on
from ratioopt.terms import Dot, Map, Stack, Sum
from ratioopt.terms._ratios import weighted
from ratioopt.terms._recorded import Recorded
from ratioopt.terms._region import Region

_ROUNDING = 1e-9  # of a denominator's terms where it is least: a programme's own error
_MOST_FOR_A_BOX = 12  # variables; a box in more has too many vertices
_MOST_FOR_A_SIMPLEX = 2000


@dataclass(frozen=True)
class Positivity:
    """Neither is true where nothing is known. `lowest` is a value below 0 that was found."""

    proved: bool = False
    lowest: float | None = None
    affine: bool = False


def positivity(model: Model, x: Array) -> Positivity:
    """Of all the denominators, given a point at which they are positive."""
    below, data = model.denominator, model.constraints
    low = np.min(below._value_range()[0])
    if low >= 0 or data is None:
        return Positivity(proved=bool(low >= 0))
    proved = True
    for g in _doubtful(below, data, x, np.greater_equal):
        found = Positivity()
        with suppress(NoConicForm, ProblemError):
            if g.curvature in ("affine", "convex"):
                found = _of_convex(g, data, x)
            elif isinstance(below, Sum | Stack):
                found = _of_concave(g, data, x)
        if found.lowest is not None or out_of_time():
            return Positivity(False, found.lowest, found.affine)
        proved &= found.proved
    return Positivity(proved)


def lowest_corners(model: Model, x: Array) -> Iterator[Array]:
    """For each affine denominator that may reach 0, the corner of the limits where it is least.

    The entries on which it does not depend stay as in x. Infeasible corners are left out.
    """
    below, data = model.denominator, model.constraints
    assert data is not None
    for g in _doubtful(below, data, x, np.greater):
        if g.curvature == "affine":
            slope = g.gradient_at(x).ravel()
            v = np.select([slope > 0, slope < 0], [data.lower, data.upper], x.ravel())
            if np.isfinite(v).all() and data.violation(v) <= FEASIBLE:
                yield v.reshape(x.shape)


def _doubtful(below: Sum | Map, data: Constraints, x: Array, passes: np.ufunc) -> Iterator[Sum]:
    """The denominators for which the ranges of the terms do not show `passes(g, 0)`."""
    count = 1 if isinstance(below, Sum) else len(below(x))
    lows = np.zeros(count) + below._value_range(_region(data, x, data.lower, data.upper))[0]
    for i in np.flatnonzero(~passes(lows, 0)).tolist():
        yield weighted(below, np.eye(1, count, i)[0]) if isinstance(below, Map) else below


def _region(data: Constraints, x: Array, lower: Array, upper: Array) -> Region:
    balls = (
        (each.term.centre, each.upper[0])
        for each in data.nonlinear
        if isinstance(each.term, Distance) and np.all(each.term.entries)
    )
    return Region(lower.reshape(x.shape), upper.reshape(x.shape), *next(balls, (x, math.inf)))


def _of_convex(g: Sum, data: Constraints, x: Array) -> Positivity:
    """Its tangent lies below it, and takes a far smaller programme."""
    size, is_affine = g.value_at(x), g.curvature == "affine"
    for each in [g] if is_affine else [_tangent(g, x), g]:
        found = least_value(each, data, x, size, centred=False)
        if found.outcome == "unbounded" and is_affine:
            return Positivity(lowest=-math.inf, affine=True)
        v = None if found.x is None else data.restored(found.x.ravel(), found.units.ravel())
        point = x if v is None else v.reshape(x.shape)
        allowed = (
            _ROUNDING * inner(np.abs(each.gradient_at(point)), np.abs(point)) + FEASIBLE * size
        )
        if (lowest := g.value_at(point)) < -allowed:
            return Positivity(lowest=lowest, affine=is_affine)
        if found.lower >= -allowed:
            return Positivity(proved=True)
    return Positivity()


def _tangent(g: Sum, x: Array) -> Sum:
    slope = g.gradient_at(x)
    return (Dot._of(slope) + (g.value_at(x) - inner(slope, x))).expanded()


def _of_concave(g: Sum, data: Constraints, x: Array) -> Positivity:
    programme = programme_on(data, x)
    lower, upper = (end[: data.n] for end in Form.of(programme, Expression.constant(0.0)).limits)
    if g._value_range(_region(data, x, lower, upper))[0] >= 0:
        return Positivity(proved=True)
    recorded = [node for _, node in g._nodes() if isinstance(node, Recorded)]
    for vertices in _enclosures(data, x, lower, upper) if g.curvature == "concave" else ():
        if recorded and not data.is_simplex:  # their curvature is known only on the set itself
            corners = np.array(list(vertices))
            hull, vertices = Constraints.within(corners.min(0), corners.max(0)), iter(corners)
            if not all(each.keeps_curvature(hull) for each in recorded):
                continue
        for v in vertices:
            if not (value := g.value_at(v.reshape(x.shape))) >= -FEASIBLE * g.value_at(x):
                if value < 0 and data.violation(v) <= FEASIBLE:
                    return Positivity(lowest=value)
                break
        else:
            return Positivity(proved=True)
    return Positivity()


def _enclosures(
    data: Constraints, x: Array, lower: Array, upper: Array
) -> Iterator[Iterator[Array]]:
    """The vertices of sets that hold the feasible set, as far as it lies within `NO_LIMIT`."""

    def reach(direction: Array) -> float:
        programme = programme_on(data, x)
        objective = Expression.of(-direction[None])
        return min(-minimise(programme, objective).lower, NO_LIMIT)

    if data.is_simplex:
        yield (upper[j] * np.eye(1, data.n, j)[0] for j in range(data.n))
        return
    if data.n <= _MOST_FOR_A_SIMPLEX and np.isfinite(lower).all():
        widths = np.where((lower < upper) & (upper < np.inf), upper - lower, data.units)
        total = reach(1 / widths) - inner(lower, 1 / widths)
        yield (lower + total * widths * np.eye(1, data.n, j)[0] for j in range(data.n + 1))
    if data.n <= _MOST_FOR_A_BOX:
        axes = np.eye(data.n)
        lower = np.array(
            [-reach(-a) if end == -np.inf else end for a, end in zip(axes, lower, strict=True)]
        )
        upper = np.array(
            [reach(a) if end == np.inf else end for a, end in zip(axes, upper, strict=True)]
        )
        yield map(np.array, product(*zip(lower, upper, strict=True)))
