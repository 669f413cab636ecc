"""All starts of all instances descend together, and each instance keeps its best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ratioopt._batch.descent import FAR, NEAR, POLISHING_MEMORY, Ends, descend
from ratioopt._batch.family import Family, Interference
from ratioopt._batch.sets import Boxes, Sets, Simplices, lengths
from ratioopt._batch.units import measure_units
from ratioopt._core.arrays import Array

# (most variables, starts for each instance). A fixed count, unlike a time, makes runs repeatable.
_STARTS = (50, 8), (500, 12)
_WITH_VERTICES = 4  # times as many on a box or a simplex, where many vertices are local optima
_SIZES = np.array([1.0, 1.0, 1e-2, 1.0, 1e2, 1e-4])  # of starts along a variable without limits
_INWARD = 1e-3  # one start lies so much nearer the origin, in case the limits are loose
# The trials that successive starts spend on lowering their denominators. Many trials suit a system
# that can null all interference, and few suit an overloaded one. Some starts stay random.
_NULLING_TRIALS = np.array([30, 0, 8, 3])
_NULLING_TOL = 1e-2
_QUADRATIC = 0.1  # interference below this share of the noise is nearly a quadratic function of x
_SHRINK, _MOST_SHRINKS = 4.0, 12  # together they lower the interference by 140 dB
_MEMORY = 4
_POLISHING = 500  # trials
# A batch has no outer iterations to count, so a problem with a smaller `max_iter` is solved alone.
LEAST_ITER = 100


class _Heat(NamedTuple):
    """A round of the race, after which the best `places` starts of each instance go on."""

    first_step: float
    tol: float
    trials: int
    places: int


_HEATS = _Heat(FAR, 2e-4, 150, 2), _Heat(NEAR, 1e-6, 100, 1)


@dataclass(frozen=True)
class Winners:
    """For each instance, the best point and the start that led to it."""

    starts: Array
    X: Array


def drawn_starts(sets: Sets, rng: np.random.Generator, factor: int = 1) -> Array:
    """The random starts of one instance, `factor` times as many as a batch gives it."""
    is_open = np.isinf(sets.extent)
    count = next(count for most, count in _STARTS if is_open.size <= most)
    X = sets.draw(
        rng, factor * count * (_WITH_VERTICES if isinstance(sets, Boxes | Simplices) else 1)
    )
    origin = sets.project(0 * X[:1])
    X = np.where(is_open, origin + np.resize(_SIZES, len(X))[:, None] * (X - origin), X)
    X[-2] = origin + _INWARD * (X[-2] - origin)
    return sets.project(X)


def race(family: Family, starts: Sequence[Array], drawn: Sequence[int]) -> Winners:
    """Each row of the family has an array of `starts`, of which the last few are `drawn`."""
    counts = np.array([len(each) for each in starts])
    owners, first = np.repeat(np.arange(len(starts)), counts), np.concatenate(starts)
    X, from_last = first.copy(), np.cumsum(counts)[owners] - 1 - np.arange(len(first))
    if family.combine and family.sign < 0 and not isinstance(family.sets, Boxes | Simplices):
        budgets = _NULLING_TRIALS.take(from_last, mode="wrap")
        (rows,) = np.nonzero(budgets * (from_last < np.array(drawn)[owners]))
        X[rows] = _nulled(family, owners[rows], X[rows], budgets[rows])
    for heat in _HEATS:
        ends = _run(heat, family, owners, X)
        order = np.lexsort((ends.losses, owners))
        kept = order[np.arange(len(X)) - np.searchsorted(owners, owners) < heat.places]
        owners, first, X = owners[kept], first[kept], ends.X[kept]
    return Winners(first, X)


def _nulled(family: Family, owners: Array, X: Array, trials: Array) -> Array:
    """Starts of the same lengths with small denominators, as zero forcing gives among beams.

    From a random point, a descent switches off the streams that disturb the others. So does a
    descent on the denominators alone, unless they are quadratic: then it only projects x on their
    null space. They are so near x = 0, so each start is shrunk first and scaled back afterwards.
    """
    origins = np.zeros((len(family.owners), X.shape[1]))
    noise = np.exp(np.log(family.parts(origins)[1]).mean(axis=1))
    noise[~np.isfinite(noise)] = 0.0
    free = Boxes(origins[:1] - np.inf, origins[:1] + np.inf)
    whole, Y = Interference(**vars(replace(family, sets=free)), noise=noise), X.copy()
    for rows in _parts(family, len(X)):
        part, floors, small = whole.take(owners[rows]), noise[owners[rows]], X[rows]
        for _ in range(_MOST_SHRINKS):
            if not (loud := (floors > 0) & (part.losses(small) > _QUADRATIC * floors)).any():
                break
            small[loud] /= _SHRINK
        units = lengths(small)[:, None]
        Y[rows] = descend(
            part, small, units, trials=trials[rows], memory=_MEMORY, tol=_NULLING_TOL
        ).X
    Y = family.sets.take(owners).project(Y * (lengths(X) / lengths(Y))[:, None])
    return np.where(np.isfinite(Y).all(axis=1, keepdims=True), Y, X)


def _run(heat: _Heat, family: Family, owners: Array, X: Array) -> Ends:
    """Descend from every row. On a bounded set, its widths serve as the units."""
    parts, (first_step, tol, trials, _) = [], heat
    for rows in _parts(family, len(X)):
        part = family.take(owners[rows])
        extent = part.sets.extent
        units = measure_units(part, X[rows]) if np.isinf(extent).any() else extent + (extent == 0)
        parts.append(
            descend(
                part, X[rows], units, trials=trials, memory=_MEMORY, first_step=first_step, tol=tol
            )
        )
    return Ends(np.vstack([end.X for end in parts]), np.hstack([end.losses for end in parts]))


def _parts(family: Family, count: int) -> list[Array]:
    """So many row numbers, split into parts that each fit the memory."""
    return np.array_split(np.arange(count), math.ceil(count / family.most_rows)) if count else []


def polished(family: Family, X: Array, small: float) -> Array:
    """Each row's local optimum, by steps in its variables' own units."""
    units = measure_units(family, X)
    return descend(
        family, X, units, trials=_POLISHING, memory=POLISHING_MEMORY, first_step=NEAR, small=small
    ).X
