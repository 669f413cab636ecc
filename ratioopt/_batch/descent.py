"""Projected L-BFGS on every row of a batch at once.

Each pass evaluates one trial point for each row. A row that gains moves on, and one that does not
shortens its step, so no row waits for another's line search. Finished rows leave the batch.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ratioopt._batch.family import Family
from ratioopt._batch.sets import dots
from ratioopt._core.arrays import EPS, TINY, Array
from ratioopt._core.clock import out_of_time
from ratioopt._numerics.line_search import _ARMIJO

LONG_MEMORY = 10  # pairs, where a descent has to come all the way to rest
_FIRST_STEP, _LONGEST = 0.5, 1e3  # in units
_CUTS = 0.1, 0.5  # limits on a parabola's advice after a failed trial
_GROWTH = 4.0  # of a step that has met no upward curvature
_FORGET, _STUCK = 3, 14  # failed trials in a row: the pairs mislead, and rounding is reached
_SLOW = 3  # steps in a row with a small gain
_RETURNED = 1e-2  # of its greatest measure, which a row must also fall below
_DROPPED = 0.2  # the share of finished rows at which copying the rest pays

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
    trials: int,
    memory: int,
    small: float = 0.0,
    tol: float = EPS,
) -> Ends:
    """Go on until the measure is `small`, or a few steps each gain less than the share `tol`."""
    ends = Ends(X.copy(), np.full(len(X), np.inf))
    rows, live, squares = np.arange(len(X)), np.ones(len(X), dtype=bool), units**2 + 0 * X
    losses, G = family.losses_and_gradients(X)
    slope = (face := family.sets.face(X, G))(G)
    scale = _FIRST_STEP / (np.abs(slope * units).max(axis=1) + TINY)
    pairs: deque[Pair] = deque(maxlen=memory)
    length, (failed, slow, steepest) = np.ones(len(X)), np.zeros((3, len(X)))
    for left in range(trials, -1, -1):
        measures = np.sqrt(dots(slope, squares * slope)) / np.abs(losses)
        steepest = np.maximum(steepest, measures)
        going = (measures > np.minimum(small, _RETURNED * steepest)) & (losses < np.inf)
        going &= (failed < _STUCK) & (slow < _SLOW) & (left > 0 and not out_of_time())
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
            pairs = deque(((s[kept], y[kept], rho[kept]) for s, y, rho in pairs), memory)
            family = family.take(kept)
            face = family.sets.face(X, G)

        direction = face(_inverse_hessian(slope, pairs, squares, scale))
        reach = np.sqrt(dots(direction, direction / squares))
        trial = family.sets.project(X - np.minimum(length, _LONGEST / reach)[:, None] * direction)
        reached, there = family.losses_and_gradients(trial)
        step, gain = trial - X, losses - reached
        promised = -dots(slope, step)
        moves = gain > _ARMIJO * np.maximum(promised, 0.0)

        cut = np.fmin(np.fmax(promised / (2 * (promised - gain)), _CUTS[0]), _CUTS[1])
        length = np.where(moves, 1.0, cut * np.minimum(length, _LONGEST / reach))
        failed = np.where(moves, 0, failed + 1)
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
        pairs.append((step, change, np.where(curved, 1 / bend, 0.0)))
        if (misled := (failed == _FORGET) | (moves & ~curved)).any():
            for _, _, rho in pairs:
                rho[misled] = 0.0
    return ends


def _inverse_hessian(slope: Array, pairs: deque[Pair], squares: Array, scale: Array) -> Array:
    """Nocedal's two loops. A pair that a row has no use for has a weight of 0 there."""
    V, alphas = slope.copy(), []
    for step, change, rho in reversed(pairs):
        alphas.append(alpha := rho * dots(step, V))
        V -= alpha[:, None] * change
    V *= squares
    V *= scale[:, None]
    for (step, change, rho), alpha in zip(pairs, reversed(alphas), strict=True):
        V += (alpha - rho * dots(change, V))[:, None] * step
    return V
