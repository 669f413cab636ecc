"""Narrow the limits on the ratios and denominators to the points that could beat a cut.

The relaxation's error in a ratio is the product of those two widths, so each round makes the next
one sharper. It saves over nine nodes in ten.
"""

from collections.abc import Iterator

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._search.linear_programme import Answer
from ratioopt._search.relaxation import Relaxation

_WORTHWHILE = 0.1  # of a width. A limit with a point of the relaxation this near is left alone.
_MINOR = 0.5  # so is a ratio that can be off by less than this share of the mean
_STEPS = 3  # of Dinkelbach's for one limit


def room_for_error(relaxation: Relaxation, low: Array, high: Array) -> Array:
    """For each ratio, about how far its part of the relaxation's value can be off."""
    r, D, widths = relaxation.ratios, relaxation.denominators, high - low
    return np.abs(relaxation.weights) * widths[r] * widths[D] / high[D]


def by_slopes(relaxation: Relaxation, low: Array, high: Array, least: Answer, cut: float) -> None:
    """No variable can go further from its cheaper limit than its reduced cost allows."""
    assert least.slopes is not None
    reach = (cut - least.lower) / np.abs(least.slopes)
    np.minimum(high, low + reach, out=high, where=least.slopes > 0)
    np.maximum(low, high - reach, out=low, where=least.slopes < 0)
    relaxation.round_inward(low, high)


def by_programmes(
    relaxation: Relaxation, low: Array, high: Array, v: Array, cut: float
) -> Iterator[Array]:
    """One round, from a point v of the relaxation. It yields each point that it meets.

    It ends early if the limits cross.
    """
    room, points = room_for_error(relaxation, low, high), [_values(relaxation, v)]
    r, D, p = relaxation.ratios.start, relaxation.denominators.start, len(room)
    for i in np.argsort(-room)[: np.sum(room > _MINOR * room.mean())].tolist():
        relaxation.restrict(low, high, cut)
        for j, sign in (r + i, 1), (D + i, 1), (r + i, -1), (D + i, -1):
            # On its better side r runs ahead of N / D, which is therefore the tighter limit.
            exact = j == r + i and sign * relaxation.weights[i] > 0
            limits = low if sign > 0 else high
            for _ in range(_STEPS if exact else 1):
                seen = min([sign * u[2 * p + i if exact else j - D] for u in points])
                if not seen - sign * limits[j] > _WORTHWHILE * (high[j] - low[j]):
                    break
                if exact:
                    end = relaxation.least_ratio(i, sign, sign * seen, low, high)
                else:
                    end = relaxation.least(j, sign)
                limits[j] = sign * max(sign * limits[j], end.lower)
                if low[j] > high[j]:
                    return
                if end.v is None:
                    break
                points.append(_values(relaxation, end.v))
                yield end.v


def _values(relaxation: Relaxation, v: Array) -> list[float]:
    """Of each D, then each r, and then each N / D."""
    own = v[relaxation.denominators.start : relaxation.ratios.stop]
    return [*own.tolist(), *relaxation.true_ratios(v).tolist()]
