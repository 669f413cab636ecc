"""All starts of all instances descend together, and each instance keeps its best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ratioopt._batch.descent import LONG_MEMORY, Ends, descend
from ratioopt._batch.family import Family, Quiet
from ratioopt._batch.sets import Boxes, Sets, Simplices
from ratioopt._batch.units import measure_units
from ratioopt._core.arrays import Array

# Starts for each instance: (most variables, how many). A count, so that runs repeat.
_STARTS = (50, 8), (500, 12)
_WITH_VERTICES = 4  # times as many on a box or a simplex, where many vertices are local optima
_SIZES = np.array([1.0, 1.0, 1e-2, 1.0, 1e2, 1e-4])  # of starts along a variable without limits
_INWARD = 1e-3  # one start lies so much nearer the origin, in case the limits are loose
# Each heat: the gain at which a row rests, its most trials, and how many of an instance go on.
_HEATS = (2e-4, 80, 2), (1e-6, 100, 1)
_QUIET = 2  # one in so many starts first lowers its denominators
# Their heats, each with its reward for the numerators. The second grows what the first has shrunk.
_QUIETING = (0.0, 1e-2, 30), (0.5, 3e-2, 20)
_MEMORY = 4
_POLISHING = 500  # trials
# A smaller `max_iter` is meant to bind, and a batch has no outer iterations.
LEAST_ITER = 100


@dataclass(frozen=True)
class Winners:
    """For each instance, the best point and the start that led to it."""

    starts: Array
    X: Array


def drawn_starts(sets: Sets, rng: np.random.Generator, factor: int = 1) -> Array:
    """Those of a single instance that names none, or `factor` times as many."""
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
    quiet = (from_last < np.array(drawn)[owners]) & (from_last % _QUIET == 0)
    if family.combine and family.sign < 0 and not isinstance(family.sets, Boxes) and quiet.any():
        # From a random point, a descent gives up the ratios that disturb the others. Where the
        # denominators are least they may all be kept, as by zero forcing among beams.
        for reward, tol, trials in _QUIETING:
            stand_in = Quiet(**vars(family), reward=reward)
            X[quiet] = _heat(stand_in, owners[quiet], X[quiet], tol, trials).X
    for tol, trials, places in _HEATS:
        ends = _heat(family, owners, X, tol, trials)
        order = np.lexsort((ends.losses, owners))
        kept = order[np.arange(len(X)) - np.searchsorted(owners, owners) < places]
        owners, first, X = owners[kept], first[kept], ends.X[kept]
    return Winners(first, X)


def _heat(family: Family, owners: Array, X: Array, tol: float, trials: int) -> Ends:
    """In as many parts as the memory needs. A bounded set gives the units."""
    parts = []
    for rows in np.array_split(np.arange(len(X)), math.ceil(len(X) / family.most_rows)):
        part = family.take(owners[rows])
        extent = part.sets.extent
        units = measure_units(part, X[rows]) if np.isinf(extent).any() else extent + (extent == 0)
        parts.append(descend(part, X[rows], units, trials=trials, memory=_MEMORY, tol=tol))
    return Ends(np.vstack([end.X for end in parts]), np.hstack([end.losses for end in parts]))


def polished(family: Family, X: Array, small: float) -> Array:
    """Each row's local optimum, by steps in its variables' own units."""
    units = measure_units(family, X)
    return descend(family, X, units, trials=_POLISHING, memory=LONG_MEMORY, small=small).X
