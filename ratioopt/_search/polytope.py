"""A proved box around a polytope."""

import numpy as np

from ratioopt._conic import Expression, Programme, minimise
from ratioopt._conic.form import Form
from ratioopt._core.arrays import Array
from ratioopt._search.base import Declined
from ratioopt.domains._constraints import Constraints

_LOOSE = 1e3  # a limit this many units away may lie far outside the polytope
_ROOM = 1e-9  # the share by which a limit from a programme is widened, for rounding


def enclosure(data: Constraints) -> tuple[Array, Array]:
    """Finite limits on each variable, or raise `Declined`."""
    lower, upper = data.lower, data.upper
    if data.matrix.shape[0] and (upper - lower > _LOOSE * data.units).any():
        programme = Programme(data.clip(np.zeros(data.n)))
        data.impose_linear(programme)
        programme.integer = data.integer & False
        lower, upper = _by_programmes(programme, data.units)
    if not np.isfinite(upper - lower).all():
        raise Declined("the domain is unbounded")
    lower = np.where(data.integer, np.ceil(lower - _ROOM * (1 + np.abs(lower))), lower)
    upper = np.where(data.integer, np.floor(upper + _ROOM * (1 + np.abs(upper))), upper)
    return np.maximum(np.minimum(lower, upper), data.lower), np.minimum(
        np.maximum(lower, upper), data.upper
    )


def _by_programmes(programme: Programme, units: Array) -> tuple[Array, Array]:
    """One for each lower limit that the rows leave loose, and one for all such upper limits."""

    def least(cost: Array) -> float:
        if (found := minimise(programme, Expression.of(cost[None])).lower) == np.inf:
            raise Declined("the domain is too thin")
        return found - _ROOM * abs(found)

    lower, upper = Form.of(programme, Expression.constant(0.0)).limits
    loose = upper - lower > _LOOSE * units
    for j in np.flatnonzero(loose & (lower < -_LOOSE * units / 2)).tolist():
        lower[j] = max(lower[j], least(np.eye(1, len(units), j)[0]))
        if lower[j] == -np.inf:
            return lower, upper
    if loose.any():
        total = -least(-1.0 * loose / units) - np.sum(lower / units, where=loose)
        total += _ROOM * np.sum(np.abs(lower) / units, where=loose)
        upper = np.where(loose, np.minimum(upper, lower + total * units), upper)
    return lower, upper
