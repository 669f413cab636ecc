"""Each variable's unit: how far it must move to change the ratio's parts by their own size.

The size of x is no such length, since x can be 0, or cross it. The units come from equilibrating
the gradients at random points one unit away, as Bradley and Murray (2011) equilibrate a matrix
from its products.
"""

from collections.abc import Sequence

import numpy as np

from ratioopt._core.arrays import TINY, Array, as_columns
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt.domains import Domain
from ratioopt.domains._geometry import Geometry
from ratioopt.terms import Term

_BALANCED = 30.0  # a change within this factor of the scale ends the search
_MOST_GROWTH, _MOST_SHRINKING = 1e3, 1e-6  # in one round, or an exponential would overshoot
_RETREAT = 1e-2  # shortens a probe at which the problem is undefined
_NOISE = 3.0  # units within this factor of the typical one differ by the chance of the probes
_INTERIOR = 0.9  # the share of the way to a boundary that a probe goes
_SATURATED = 0.1  # a projection that leaves under this share of a probe shows the domain's size


def measure_units(
    parts: Sequence[Term],
    gradients: Sequence[Array],
    domain: Domain,
    x: Array,
    scale: float,
    near: Array | None,
    rounds: int,
) -> Array:
    """The units at x, in its shape, for `parts` of about the size `scale`.

    `gradients` are theirs at x, and `near` is a guess.
    """
    rng, size = np.random.default_rng(PROBE_SEED), np.abs(x).max() or 1.0
    extent = domain._geometry(np.ones(x.shape)).extent
    slopes = _pooled(np.abs(gradients).max(axis=0), domain) / scale
    # A linear function's unit, which no curvature can lengthen.
    limit = 1 / np.where(np.isfinite(slopes), slopes + TINY, TINY)
    if not domain.orthonormal:  # there a long step turns x, so it is no step out of the domain
        limit = np.minimum(limit, np.where(extent, extent, size))
    guess = np.where(slopes > 0, _MOST_GROWTH * size, size) if near is None else near
    units = np.minimum(limit, guess if rounds else np.minimum(guess, extent))
    for _ in range(rounds):
        steps = np.minimum(units, np.where(extent, extent, size))
        change, distance = _probe(parts, domain._geometry(steps), x, rng)
        change = _pooled(change, domain) * steps / scale
        factor = np.where(np.isfinite(change), (change + (change == 0)) ** -0.5, _RETREAT)
        if 0 < distance < _SATURATED * steps.max() and not domain._geometry(steps).exact:
            limit = np.minimum(limit, distance)
        factor = factor.clip(_MOST_SHRINKING, np.where(steps < units, np.inf, _MOST_GROWTH))
        units, last = np.minimum(steps * factor, limit), units
        if np.abs(np.log(units / last)).max() < np.log(_BALANCED) / 2:
            break
    typical = np.exp(np.median(np.log(units)))
    return units / (units / typical).clip(1 / _NOISE, _NOISE)


def _probe(
    parts: Sequence[Term], geometry: Geometry, x: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """The largest slopes at two points on opposite sides of x, and how far off those are."""
    signs, slopes, distance = rng.choice([-1.0, 1.0], x.shape), np.zeros(x.shape), 0.0
    for side in (signs, -signs):
        point, step = geometry.move(x, side * rng.uniform(0.5, 1, x.shape) * geometry.units)
        point = point if geometry.curved else x + _INTERIOR * step
        try:
            found = _sensitivity(parts, geometry, point)
        except ProblemError:
            found = np.full(x.shape, np.inf)
        slopes, distance = np.maximum(slopes, found), max(distance, np.abs(point - x).max())
    return slopes, distance


def _sensitivity(parts: Sequence[Term], geometry: Geometry, x: Array) -> Array:
    gradients = [part.gradient_at(x) for part in parts]
    if geometry.curved and geometry.exact:  # a manifold bends even a linear function
        gradients.append(geometry.face(x, np.sum(gradients, axis=0)).slope)
    return np.abs(gradients).max(axis=0)


def _pooled(values: Array, domain: Domain) -> Array:
    """The columns of an orthonormal matrix mix, so the entries of a row share one unit."""
    if not domain.orthonormal:
        return values
    return np.broadcast_to(as_columns(values).max(axis=1), values.shape[::-1]).T
