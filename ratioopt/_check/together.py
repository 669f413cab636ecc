"""The evidence on many instances at once, with the meaning that it has for one.

A row passes if its first-order measure is small, and no noticeably better ratio is found by
descents from the point and from one beside it, or by walks along each variable. A plateau, a
noisy denominator or an endless ray does not pass, and is left to the checker of a single solve.
"""

import math
from dataclasses import dataclass

import numpy as np

from ratioopt._batch.descent import NEAR, POLISHING_MEMORY, descend
from ratioopt._batch.family import Family
from ratioopt._batch.polyhedron import Candidate
from ratioopt._batch.sets import lengths
from ratioopt._batch.units import measure_units
from ratioopt._check.certificate import Proof
from ratioopt._check.neighbourhood import noticeable_gain, small_measure
from ratioopt._check.resolution import _FALLING, _MOST_NOISE, _SAMPLES
from ratioopt._check.stationarity import _FINE, _PERTURBATION, _STEPS
from ratioopt._check.walk import _OUTGROWN, _STRIDES, _UNBLOCKED, _UPHILL
from ratioopt._conic.duality import lower_bound
from ratioopt._core.arrays import EPS, Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.tolerances import FEASIBLE, GAP, PROBE_SEED
from ratioopt._objectives import Point


@dataclass(frozen=True)
class Evidences:
    """One entry or row for each instance.

    Attributes
    ----------
    escapes : ndarray
        A noticeably better point where one was found, and else the point itself.
    suspect : ndarray of bool
        Whether the point may be near a pole or far on the way to infinity. A solve can only tell
        that from the path, so the instance must begin again from its own starts.
    """

    measures: Array
    optimal: Array
    suspect: Array
    escapes: Array


def examine_all(family: Family, starts: Array, X: Array, tol: float) -> Evidences:
    rng, units = np.random.default_rng(PROBE_SEED), measure_units(family, X)
    losses, G = family.losses_and_gradients(X)
    slope, small = family.sets.face(X, G)(G), small_measure(tol)
    measures, noticeable = (
        lengths(units * slope) / np.abs(losses),
        noticeable_gain(tol) * abs(losses),
    )

    n, project = X.shape[1], family.sets.project
    step = units * (_PERTURBATION / math.sqrt(n) * rng.uniform(0.5, 1, n) * rng.choice([-1, 1], n))
    aside = project((3 * project(X + 2 * step) + project(X - 2 * step)) / 4)  # off every limit
    trials = 2 * (_STEPS + min(n, _STEPS))
    back = descend(family, aside, units, trials=trials, memory=POLISHING_MEMORY, small=small)

    walks = _Walks(family, X, losses, units, noticeable)
    walks.offer(np.arange(len(X)), back.X, back.losses)
    if tol <= _FINE:  # in a narrow valley the measure is small, but a descent still gains
        onward = descend(family, X, units, trials=trials, memory=POLISHING_MEMORY, first_step=NEAR)
        walks.offer(np.arange(len(X)), onward.X, onward.losses)
    for rays in (-units * slope, (X - starts) / units):
        walks.follow(rays[:, None])
    walks.follow((X / units)[:, None], may_be_level=_ignores_size(family, X, losses))
    axes, count = np.vstack([np.eye(n), -np.eye(n)]), family.most_rows // len(X) or 1
    for first in range(0, 2 * n, count):
        walks.follow(axes[None, first : first + count])

    better = walks.least < losses - noticeable
    suspect = walks.endless | is_suspect(family, starts, X)
    optimal = (measures <= small) & (back.losses < np.inf) & walks.rose & ~(better | suspect)
    optimal &= not out_of_time()  # or the descent was cut short
    return Evidences(measures, optimal, suspect, np.where(better[:, None], walks.best, X))


class _Walks:
    """Rays from each point, followed while they lose nothing.

    Attributes
    ----------
    best, least : ndarray
        The best point that was seen, and its loss.
    rose, endless : ndarray of bool
        Whether any ray has met a worse point, and whether any has lost nothing all the way out.
    """

    def __init__(
        self, family: Family, X: Array, losses: Array, units: Array, noticeable: Array
    ) -> None:
        self._family, self._X, self._losses, self._units = family, X, losses, units
        self._uphill = _UPHILL * noticeable
        self.best, self.least = X.copy(), losses.copy()
        self.rose, self.endless = np.zeros((2, len(X)), dtype=bool)

    def offer(self, owners: Array, points: Array, losses: Array) -> None:
        np.minimum.at(self.least, owners, losses)
        wins = losses == self.least[owners]
        self.best[owners[wins]] = points[wins]

    def follow(self, rays: Array, may_be_level: Array | bool = False) -> None:
        """The rays are in units, with shape (instances or 1, count, n)."""
        (size, n), count = self._X.shape, rays.shape[1]
        rays = (rays / np.linalg.norm(rays, axis=2, keepdims=True) * self._units[:, None]).reshape(
            -1, n
        )
        kept = np.isfinite(rays).all(axis=1)
        owners, rays = np.repeat(np.arange(size), count)[kept], rays[kept]
        last, lowest = self._X[owners], self._losses[owners]
        for stride in _STRIDES:
            points = self._family.sets.take(owners).project(self._X[owners] + stride * rays)
            moved = (points != last).any(axis=1)
            owners, rays, points, lowest = (a[moved] for a in (owners, rays, points, lowest))
            if not len(owners):
                return
            losses = self._family.take(owners).losses(points)
            self.offer(owners, points, losses)
            level = losses <= lowest + self._uphill[owners]
            self.rose[owners[~level & (losses < np.inf)]] = True
            state = owners, rays, points, np.minimum(lowest, losses)
            owners, rays, last, lowest = (each[level] for each in state)
        far = lengths(last - self._X[owners]) > _UNBLOCKED * _STRIDES[-1] * lengths(rays)
        self.endless |= np.isin(np.arange(size), owners[far]) & np.logical_not(may_be_level)


def _ignores_size(family: Family, X: Array, losses: Array) -> Array:
    """Whether shrinking x leaves the loss unchanged, so that a level ray is harmless."""
    inward = family.losses(family.sets.project(X / _OUTGROWN))
    return np.abs(inward - losses) <= FEASIBLE * np.abs(losses)


def is_suspect(family: Family, starts: Array, X: Array) -> Array:
    """Whether x or the loss has left the scale of its start, or the values there are noise."""
    rng, losses = np.random.default_rng(PROBE_SEED), family.losses(X)
    first, below = family.losses(starts), family.parts(X)[1]
    is_open = np.isinf(family.sets.extent)
    fine = lengths((X - starts) * is_open) <= _OUTGROWN * lengths(starts * is_open)
    fallen = (below < _FALLING * family.parts(starts)[1]).any(axis=1)
    fine &= ~(fallen & (_FALLING * np.abs(losses) > np.abs(first)))
    for shares in 4 * EPS * rng.uniform(-1, 1, (_SAMPLES, X.shape[1])):
        nearby = family.sets.project(X + shares * X)
        fine &= (np.abs(family.parts(nearby)[1] - below) <= _MOST_NOISE * below).all(axis=1)
        fine &= np.abs(family.losses(nearby) - losses) <= GAP * np.abs(losses)
    return ~fine | family.negative[family.owners]


def proof_of(found: Candidate, best: Point) -> Proof | None:
    """What a candidate's multipliers prove, worked out from the unscaled rows."""
    if found.inverted and not best.loss < 0:
        return None
    value = -1 / best.loss if found.inverted else best.loss
    enough = value - GAP / 2 * abs(value)
    lower, z = lower_bound(found.form, found.z, found.u, found.t, np.abs(found.u), enough)
    if not lower >= enough:
        return None
    lower, factor = (-1 / lower, 1 / lower) if found.inverted else (lower, 1.0)
    prices = found.form.multipliers(factor * z[: found.form.n_linear])
    return Proof(best.sign * lower, prices)
