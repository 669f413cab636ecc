"""McCormick's relaxation of a sum of linear ratios.

Its variables are x, the denominators D, the ratios r and the numerators N, each in a unit that is
a power of two. Within limits on r and D, four rows hold each N = rD.
"""

import math

import numpy as np

from ratioopt._conic.scaling import power_of_two
from ratioopt._core.arrays import EPS, Array
from ratioopt._search.base import Declined
from ratioopt._search.linear_parts import LinearParts
from ratioopt._search.linear_programme import Answer, LinearProgramme
from ratioopt.domains._constraints import Constraints

_LOOSE = 1e-2  # of a denominator's unit. A lower limit below this is worth a programme.


class Relaxation:
    """Raises `Declined` unless the denominators are positive on the polytope.

    Attributes
    ----------
    low, high : ndarray
        Limits on all the variables, over the whole polytope.
    xs, denominators, ratios, numerators : slice
        Their places.
    weights : ndarray
        The relaxation's value is ``weights @ r``, which `loss` turns into the problem's.
    """

    def __init__(self, parts: LinearParts, data: Constraints, lower: Array, upper: Array) -> None:
        (p, n), m = parts.C.shape, data.matrix.shape[0]
        self.xs, self.denominators = slice(0, n), slice(n, n + p)
        self.ratios, self.numerators = slice(n + p, n + 2 * p), slice(n + 2 * p, n + 3 * p)
        self._origin, self._units = np.zeros(n).clip(lower, upper), _unit(upper - lower)
        self._integer, self._first = data.integer, m + 2 * p

        slopes = np.vstack([data.matrix.toarray(), parts.D, parts.C])
        constants = np.concatenate([np.zeros(m), parts.d0, parts.c0])
        sizes = np.abs(slopes) @ np.abs(self._origin) + np.abs(constants)
        offsets = constants + slopes @ self._origin
        slopes *= self._units * (lower < upper)
        scales = np.abs(slopes).max(axis=1)
        scales[m:] = np.maximum(scales[m:], np.abs(offsets[m:]))
        scales = _unit(scales)
        slopes, offsets, sizes = slopes / scales[:, None], offsets / scales, sizes / scales
        self._D, self._C = np.split(slopes[m:], 2)

        weights = parts.weights * scales[m + p :] / scales[m : m + p]
        self._scale, self._constant = float(_unit(np.abs(weights).max())), parts.constant
        self.weights = weights / self._scale
        self._cost = np.concatenate([np.zeros(n + p), self.weights, np.zeros(p)])

        low, high = (lower - self._origin) / self._units, (upper - self._origin) / self._units
        low, high = _outward(low, high, ~data.integer & (self._origin != 0))
        ends = slopes[m:] * low, slopes[m:] * high
        error = EPS * (n + 4) * (sizes[m:] + np.abs(ends).sum(axis=(0, 2)))
        least = np.minimum(*ends).sum(axis=1) + offsets[m:] - error
        most = np.maximum(*ends).sum(axis=1) + offsets[m:] + error
        self.low = np.concatenate([low, least[:p], np.zeros(p), least[p:]])
        self.high = np.concatenate([high, most[:p], np.zeros(p), most[p:]])

        A, each = np.zeros((m + 6 * p + 1, n + 3 * p)), np.eye(p)
        A[: self._first, self.xs], A[-1] = slopes, self._cost
        A[m : m + p, self.denominators] = A[m + p : self._first, self.numerators] = -each
        A[self._first : -1, n:] = np.tile(each.repeat(4, axis=0), 3)
        rows = np.outer([-np.inf, np.inf], np.ones(len(A)))
        rows[:, : self._first] = -offsets
        rows[:, :m] += np.array([data.row_lower, data.row_upper]) / scales[:m]
        sizes = np.append(sizes, np.zeros(4 * p + 1))
        self.programme = LinearProgramme(A, rows, self.low, self.high, sizes)
        self._corners = np.full((4, p), np.nan)
        self._limit_the_ratios()

    def _limit_the_ratios(self) -> None:
        low, high, below = self.low, self.high, self.denominators
        for j in below.start + np.flatnonzero(low[below] < _LOOSE):
            low[j] = max(low[j], self.least(j, 1).lower)
            if not 0 < low[j] < math.inf:
                raise Declined("a denominator is not shown to be positive on the whole domain")
        tops = np.array([low[self.numerators], high[self.numerators]])
        corners = np.concatenate([tops / low[below], tops / high[below]])
        low[self.ratios], high[self.ratios] = _outward(corners.min(0), corners.max(0), True)

    def x(self, v: Array) -> Array:
        return self._origin + self._units * v[self.xs]

    def true_ratios(self, v: Array) -> Array:
        return v[self.numerators] / v[self.denominators]

    def loss(self, value: float) -> float:
        return float(self._constant + self._scale * value)

    def value(self, loss: float) -> float:
        return (loss - self._constant) / self._scale

    def influence(self, v: Array, low: Array, high: Array) -> Array:
        """For each entry of x, about how much a step of 1 can change the ratios within limits."""
        widths = (high - low)[self.ratios, None]
        changes = np.abs(self._C - self.true_ratios(v)[:, None] * self._D) + widths * abs(self._D)
        return np.abs(self.weights / v[self.denominators]) @ changes / self._units

    def whole_values_around(self, v: Array, j: int) -> tuple[float, float]:
        """The values of an integer's v on both sides of this one."""
        below = math.floor(v[j] * self._units[j])
        return below / self._units[j], (below + 1) / self._units[j]

    def round_inward(self, low: Array, high: Array) -> None:
        for limits, rounded in (low, np.ceil), (high, np.floor):
            whole = rounded(limits[self.xs] * self._units) / self._units
            np.copyto(limits[self.xs], whole, where=self._integer)

    def restrict(self, low: Array, high: Array, cut: float) -> None:
        """To these limits, and to the points whose value is at most `cut`."""
        programme, r, D = self.programme, self.ratios, self.denominators
        programme.set_limits(low, high)
        corners = np.array([low[r], high[r], low[D], high[D]])
        for i in np.flatnonzero((corners != self._corners).any(axis=0)).tolist():
            r0, r1, d0, d1 = corners[:, i].tolist()
            # (r - a)(D - b) has one sign, for each corner (a, b).
            for k, (a, b) in enumerate([(r0, d0), (r1, d1), (r0, d1), (r1, d0)]):
                entries = {D.start + i: -a, r.start + i: -b}
                limits = (-a * b, math.inf) if k < 2 else (-math.inf, -a * b)
                programme.set_row(self._first + 4 * i + k, entries, *limits)
        self._corners = corners
        programme.set_row(self._first + 4 * len(self.weights), {}, -math.inf, cut)

    def lowest(self) -> Answer:
        return self.programme.minimise(self._cost, "value")

    def least(self, j: int, sign: int) -> Answer:
        """Of ``sign * v[j]``."""
        cost = np.zeros(len(self._cost))
        cost[j] = sign
        return self.programme.minimise(cost, (j, sign))

    def least_ratio(self, i: int, sign: int, level: float, low: Array, high: Array) -> Answer:
        """Of ``sign * N / D``, by one of Dinkelbach's steps from a `level` of N / D."""
        cost, j = np.zeros(len(self._cost)), self.denominators.start + i
        cost[self.numerators.start + i], cost[j] = sign, -sign * level
        found = self.programme.minimise(cost, (self.ratios.start + i, sign))
        if math.isinf(found.lower):
            return found
        step = found.lower / (high[j] if found.lower > 0 else low[j])
        return Answer(sign * level + step - 2 * EPS * (abs(level) + abs(step)), found.v)


def _unit(sizes: Array) -> Array:
    return power_of_two(np.where(sizes > 0, sizes, 1.0))


def _outward(low: Array, high: Array, rounded: Array | bool) -> tuple[Array, Array]:
    return low - 2 * EPS * np.abs(low) * rounded, high + 2 * EPS * np.abs(high) * rounded
