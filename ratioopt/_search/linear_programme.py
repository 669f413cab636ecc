"""One warm linear programme, whose bounds do not rest on HiGHS's tolerances.

For any multipliers y, ``c @ v = y @ (A @ v) + (c - y @ A) @ v``, and both terms are bounded by the
limits of the rows and of v (Neumaier and Shcherbina, 2004).
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ratioopt._conic.engines import highs_with
from ratioopt._core.arrays import EPS, Array
from ratioopt._core.clock import out_of_time, seconds_left

_OPTIONS = {
    "presolve": "off",
    "simplex_scale_strategy": 0,  # it would be done again after each change of an entry
    "simplex_dual_edge_weight_strategy": 1,  # Devex, which needs no work at a new basis
}
_LEAST_TIME = 0.25  # seconds that a solve always gets, so that even max_time=0 has a bound
_PIVOTS = 20  # for each row and column; a guard against cycling


@dataclass(frozen=True)
class Answer:
    """`lower` is proved: it is infinite if no point is feasible, and -inf if HiGHS failed.

    Attributes
    ----------
    v : ndarray or None
        The minimiser.
    slopes : ndarray or None
        The reduced costs. A step away from a variable's cheaper limit adds so much to `lower`.
    """

    lower: float
    v: Array | None = None
    slopes: Array | None = None


class LinearProgramme:
    """``rows[0] <= A @ v <= rows[1]``, for a v within finite limits.

    `sizes` holds for each row the size of the terms whose rounding is already in its limits.

    Attributes
    ----------
    bases : dict
        The last optimal basis for each purpose. Starting there saves half of the pivots.
    count : int
        Of the solves so far.
    """

    def __init__(self, A: Array, rows: Array, low: Array, high: Array, sizes: Array) -> None:
        m, n = A.shape
        self._highs = highs_with(
            np.zeros(n), sparse.csr_array(A), (low, high), (rows[0], rows[1]), np.zeros(n)
        )
        for option in (_OPTIONS | {"simplex_iteration_limit": _PIVOTS * (m + n)}).items():
            self._highs.setOptionValue(*option)
        self.bases, self.count = dict[Hashable, object](), 0
        self._A, self._magnitudes, self._rows, self._sizes = A, np.abs(A), rows, sizes
        self._low, self._high, self._cost = low.copy(), high.copy(), np.zeros(n)
        self._columns, self._basis = np.arange(n, dtype=np.int32), None
        self._rounding = EPS * (m + n + 8)  # no sum has more terms, nor a term more roundings

    def set_limits(self, low: Array, high: Array) -> None:
        changed = self._columns[(low != self._low) | (high != self._high)]
        if len(changed):
            self._low, self._high = low.copy(), high.copy()
            self._highs.changeColsBounds(len(changed), changed, low[changed], high[changed])

    def set_row(self, row: int, entries: dict[int, float], lower: float, upper: float) -> None:
        for column, value in entries.items():
            if self._A[row, column] != value:
                self._A[row, column], self._magnitudes[row, column] = value, abs(value)
                self._highs.changeCoeff(row, column, value)
        self._rows[0, row], self._rows[1, row] = lower, upper
        self._highs.changeRowBounds(row, lower, upper)

    def minimise(self, cost: Array, purpose: Hashable) -> Answer:
        highs, changed = self._highs, self._columns[cost != self._cost]
        highs.changeColsCost(len(changed), changed, cost[changed])
        highs.setOptionValue("time_limit", highs.getRunTime() + max(seconds_left(), _LEAST_TIME))
        self._cost, self.count = cost, self.count + 1
        if (basis := self.bases.get(purpose, self._basis)) is not self._basis:
            highs.setBasis(basis)
        for _ in range(2):  # the second time from scratch
            highs.run()
            self._basis, status = None, highs.getModelStatus().name
            if status == "kOptimal":
                self._basis = self.bases[purpose] = highs.getBasis()
                found = highs.getSolution()
                lower, slopes = self._bound(cost, np.array(found.row_dual))
                return Answer(lower, np.array(found.col_value), slopes)
            if status == "kInfeasible" and self._bound(0 * cost, highs.getDualRay()[2])[0] > 0:
                return Answer(math.inf)
            highs.clearSolver()
            if out_of_time():
                break
        return Answer(-math.inf)

    def _bound(self, cost: Array, y: Array) -> tuple[float, Array]:
        limits = np.where(y > 0, self._rows[0], self._rows[1])
        loose = np.isinf(limits)
        y[loose] = limits[loose] = 0.0
        slopes, sizes = cost - y @ self._A, np.abs(y)
        lower = y @ limits + slopes @ np.where(slopes > 0, self._low, self._high)
        terms = (np.abs(cost) + sizes @ self._magnitudes) @ np.maximum(-self._low, self._high)
        lower = float(lower - self._rounding * (terms + sizes @ (self._sizes + np.abs(limits))))
        return (lower if math.isfinite(lower) else -math.inf), slopes
