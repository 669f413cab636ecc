"""Projected L-BFGS on every row of a batch at once.

Each pass evaluates one trial point for each row. A row that gains moves on, and one that does not
shortens its step, so no row waits for another's line search. Finished rows leave the batch.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import mul

import numpy as np

from ratioopt._batch.family import Family
from ratioopt._batch.sets import column_of_dots, dots
from ratioopt._core.arrays import EPS, TINY, Array
from ratioopt._core.clock import out_of_time
from ratioopt._numerics.lbfgs import two_loops
from ratioopt._numerics.line_search import ARMIJO

POLISHING_MEMORY = 10  # pairs, for a descent that must reach a tight tolerance
FAR, NEAR = 0.1, 1e-2  # the first step in units: from a start, and from near an optimum
_LONGEST = 1e3  # step, in units
_CUTS = 0.1, 0.5  # the least and the greatest factor on the step after a failed trial
_GROWTH = 4.0  # of the step, while no positive curvature is met
_FORGET = 3  # after so many failed trials in succession, a row drops its pairs
_STUCK = 14  # and after so many it stops
_SLOW = 3  # a row stops after so many successive steps with a small gain
_RETURNED = 1e-2  # a measure is only small if it is also below this share of its peak
_DROPPED = 0.2  # finished rows are removed once they are this share of the batch

Pair = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Ends:
    X: Array
    losses: Array


def descend(
    family: Family,
    X: Array,
    units: Array,
    *,
    trials: int | Array,
    memory: int,
    first_step: float = FAR,
    small: float = 0.0,
    tol: float = EPS,
) -> Ends:
    """Descend until the first-order measure is `small`, or the relative gains fall below `tol`.

    `trials` limits the evaluations, of all rows or of each.
    """
    ends = Ends(X.copy(), np.full(len(X), np.inf))
    rows, live, squares = np.arange(len(X)), np.ones(len(X), dtype=bool), units**2 + 0 * X
    losses, G = family.losses_and_gradients(X)
    slope = (face := family.sets.face(X, G))(G)
    scale = first_step / (np.abs(slope * units).max(axis=1) + TINY)
    pairs: deque[Pair] = deque(maxlen=memory)
    length, (failed, slow, steepest) = np.ones(len(X)), np.zeros((3, len(X)))
    limits = np.broadcast_to(trials, len(X))
    for used in count():
        measures = np.sqrt(dots(slope, squares * slope)) / np.abs(losses)
        steepest = np.maximum(steepest, measures)
        going = (measures > np.minimum(small, _RETURNED * steepest)) & (losses < np.inf)
        going &= (failed < _STUCK) & (slow < _SLOW) & (used < limits[rows]) & (not out_of_time())
        if (ended := live & ~going).any():
            live, places = live & going, rows[ended]
            ends.X[places], ends.losses[places] = X[ended], losses[ended]
        if not live.any():
            break
        if live.mean() < 1 - _DROPPED:
            kept = np.flatnonzero(live)
            rows, live, X, losses, G = rows[kept], live[kept], X[kept], losses[kept], G[kept]
            squares, slope, scale, length = squares[kept], slope[kept], scale[kept], length[kept]
            failed, slow, steepest = failed[kept], slow[kept], steepest[kept]
            pairs = deque(((s[kept], y[kept], sy[kept]) for s, y, sy in pairs), memory)
            family = family.take(kept)
            face = family.sets.face(X, G)

        direction = face(
            two_loops(slope, pairs, partial(mul, squares * scale[:, None]), column_of_dots)
        )
        reach = np.sqrt(dots(direction, direction / squares))
        trial = family.sets.project(X - np.minimum(length, _LONGEST / reach)[:, None] * direction)
        reached, there = family.losses_and_gradients(trial)
        step, gain = trial - X, losses - reached
        promised = -dots(slope, step)
        moves = gain > ARMIJO * np.maximum(promised, 0.0)

        cut = np.fmin(np.fmax(promised / (2 * (promised - gain)), _CUTS[0]), _CUTS[1])
        length = np.where(moves, 1.0, cut * np.minimum(length, _LONGEST / reach))
        hopeless = (promised >= 0) & (promised <= EPS * np.abs(losses))  # only rounding is left
        failed = np.where(moves, 0, np.where(hopeless, _STUCK, failed + 1))
        slow = np.where(moves, (slow + 1) * (gain <= tol * np.abs(losses)), slow)
        stays = np.flatnonzero(~moves)
        trial[stays], there[stays], reached[stays] = X[stays], G[stays], losses[stays]
        step[stays] = 0.0
        X, G, losses = trial, there, reached
        face = family.sets.face(X, G)
        step, change, slope = face(step), face(G - slope), face(G)
        bend = dots(step, change)
        curved = bend > 0
        learnt = bend / dots(change, squares * change)
        scale = np.where(curved, learnt, np.where(moves, _GROWTH * scale, scale))
        pairs.append((step, change, np.where(curved, bend, np.inf)[:, None]))
        if (misled := (failed == _FORGET) | (moves & ~curved)).any():
            for _, _, curvatures in pairs:
                curvatures[misled] = np.inf
    return ends
