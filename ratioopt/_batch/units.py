"""Each variable's unit in every row of a batch, as `forms._units` finds it for one point."""

import numpy as np

from ratioopt._batch.family import Family
from ratioopt._core.arrays import TINY, Array
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt.forms._subproblem import _ROUNDS
from ratioopt.forms._units import (
    _BALANCED,
    _INTERIOR,
    _MOST_GROWTH,
    _MOST_SHRINKING,
    _NOISE,
    _RETREAT,
)


def measure_units(family: Family, X: Array) -> Array:
    """How far each variable must move to change the loss's parts by the size of the loss."""
    rng, sets, sensitivity = np.random.default_rng(PROBE_SEED), family.sets, family.sensitivity(X)
    size = np.abs(X).max(axis=1, keepdims=True)
    size[size == 0] = 1.0
    extent, slopes = np.where(sets.extent > 0, sets.extent, size), sensitivity(X)
    limit = np.minimum(1 / np.where(np.isfinite(slopes), slopes + TINY, TINY), extent)
    units = np.minimum(limit, np.where(slopes > 0, _MOST_GROWTH * size, size))
    unsettled = np.ones((len(X), 1), dtype=bool)
    for _ in range(_ROUNDS):
        step = units * (rng.choice([-1.0, 1.0], X.shape[1]) * rng.uniform(0.5, 1, X.shape[1]))
        probes = (sets.project(X + _INTERIOR * (sets.project(X + s) - X)) for s in (step, -step))
        change = np.maximum(*map(sensitivity, probes)) * units
        factor = np.where(np.isfinite(change), (change + (change == 0)) ** -0.5, _RETREAT)
        factor = np.where(unsettled, factor.clip(_MOST_SHRINKING, _MOST_GROWTH), 1.0)
        units, last = np.minimum(units * factor, limit), units
        unsettled &= np.abs(np.log(units / last)).max(axis=1, keepdims=True) > np.log(_BALANCED) / 2
        if not unsettled.any():
            break
    typical = np.exp(np.median(np.log(units), axis=1, keepdims=True))
    return units / (units / typical).clip(1 / _NOISE, _NOISE)
