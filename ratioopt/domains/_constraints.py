"""Constraints as data, on the entries of ``x.ravel()``."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

from ratioopt._conic import ConicTerm, Expression, Multipliers, NoConicForm, Programme
from ratioopt._conic.least_norm import DENSE_ENTRIES, least_norm
from ratioopt._conic.programme import LIMITS
from ratioopt._conic.scaling import equilibrate, largest
from ratioopt._core.arrays import TINY, Array, finite_slope
from ratioopt._core.tolerances import FEASIBLE, NO_LIMIT
from ratioopt._numerics.differences import jacobian_by_differences

Matrix: TypeAlias = Array | sparse.csr_array

ROWS = "rows"  # the name of the multipliers of the linear rows
_NEWTON_STEPS = 30  # each also moves variables onto their limits, or constraints into play
_CANCELLED = 1e-9  # a Newton step that leaves this share of a variable has aimed at zero
# A row's huge limit is real if no variable need be this large to reach it.
_OUT_OF_REACH = 1e12


@dataclass(frozen=True, eq=False)
class Between:
    """``lower <= z <= upper``, for affine functions z of a flat v."""

    z: Expression
    lower: Array | float
    upper: Array | float


@dataclass(frozen=True, eq=False)
class Nonlinear:
    """``lower <= function(v) <= upper`` for a flat v. `term` is the function, if it is one."""

    function: Callable[[Array], Array]
    lower: Array
    upper: Array
    derivative: Callable[[Array], Array] | None = None
    term: ConicTerm | None = None

    def jacobian(self, v: Array, units: Array) -> Array:
        if self.derivative is None:
            return jacobian_by_differences(self.function, v, units)
        slopes = self.derivative(v)
        return finite_slope(np.where(np.isnan(slopes), 0.0, slopes))

    @property
    def convex(self) -> bool:
        """Whether its term's curvature proves that it bounds a convex set."""
        limited = {"concave": self.lower[0] > -np.inf, "convex": self.upper[0] < np.inf}
        return self.term is not None and all(
            self.term.curvature in ("affine", needed) for needed in limited if limited[needed]
        )

    @property
    def smooth(self) -> bool:
        return self.term is None or self.term.differentiable

    def impose(self, programme: Programme) -> None:
        """Add it by its term's epigraph, with tangents to what is concave."""
        assert self.term is not None
        here, (low,), (high,) = self.term.value_at(programme.point), self.lower, self.upper
        for sign, limit, (least, most) in (
            (1.0, high, (-np.inf, high)),
            (-1.0, low, (low, np.inf)),
        ):
            if np.isfinite(limit):
                with programme.at_scale(max(abs(limit), abs(here)) or 1.0):
                    programme.require_between(
                        sign * programme.above(self.term, sign), least, most, self
                    )

    def is_conic(self, point: Array) -> bool:
        try:
            return self.convex and self.impose(Programme(point)) is None  # type: ignore[func-returns-value]
        except NoConicForm:
            return False


@dataclass(frozen=True, eq=False)
class Constraints:
    """``lower <= v <= upper``, ``row_lower <= matrix @ v <= row_upper``, and `nonlinear` ones.

    Attributes
    ----------
    rows : Expression
        ``matrix @ v``. The sparse matrix is built from it only if it is asked for, which is slow.
    stated : tuple
        Each constraint as it was given, from which those follow.
    integer : ndarray of bool
        The entries that must be whole.
    """

    lower: Array
    upper: Array
    rows: Expression
    row_lower: Array
    row_upper: Array
    nonlinear: tuple[Nonlinear, ...]
    stated: tuple[Between | Nonlinear, ...]
    integer: Array

    @classmethod
    def of(
        cls, n: int, stated: Iterable[Between | Nonlinear] = (), integer: Array | None = None
    ) -> Self:
        """A row on one variable becomes its limit."""
        lower, upper, stated = np.full(n, -np.inf), np.full(n, np.inf), tuple(stated)
        if not stated and integer is None:
            return cls._box(lower, upper, ())
        z, low, high, kept, single, ends = found = _sorted_rows(stated)
        np.maximum.at(lower, z.columns[single], ends[0])
        np.minimum.at(upper, z.columns[single], ends[1])
        integer = np.zeros(n, dtype=bool) if integer is None else integer
        if integer.any():
            lower[integer] = np.ceil(lower - FEASIBLE * np.abs(lower))[integer]
            upper[integer] = np.floor(upper + FEASIBLE * np.abs(upper))[integer]
        if (crossed := lower > upper).any():
            met = crossed & np.isclose(lower, upper, rtol=FEASIBLE, atol=0)  # but for rounding
            lower[met] = upper[met]
        nonlinear = tuple(each for each in stated if isinstance(each, Nonlinear))
        rows = Expression(z.rows, z.columns, z.values, np.zeros(len(z))).where(kept)
        new = cls(lower + 0.0, upper + 0.0, rows, low[kept], high[kept], nonlinear, stated, integer)
        vars(new)["_sorted"] = found  # the multipliers need it again
        return new

    @classmethod
    def within(
        cls, lower: Array, upper: Array, *more: Between | Nonlinear, integer: Array | None = None
    ) -> Self:
        limits = Between(Expression._identity(lower.size), lower.ravel(), upper.ravel())
        if more or np.any(integer):
            return cls.of(lower.size, [limits, *more], integer)
        return cls._box(lower.ravel() + 0.0, upper.ravel() + 0.0, (limits,))

    @classmethod
    def _box(cls, lower: Array, upper: Array, stated: tuple[Between, ...]) -> Self:
        rows, none, whole = Expression.constant([]), np.empty(0), np.zeros(len(lower), dtype=bool)
        return cls(lower, upper, rows, none, none, (), stated, whole)

    def multipliers(self, found: Multipliers) -> list[Array]:
        """For each stated constraint, from those of a programme on which they were imposed."""
        z, _, _, kept, single, ends = self._sorted
        rows, j = np.zeros(len(z)), z.columns[single]
        rows[kept], prices = found[ROWS], found[LIMITS][j]
        limit = np.where(prices > 0, self.lower[j], self.upper[j])
        own = np.where(prices > 0, *ends)
        sets = np.isfinite(limit) & (np.abs(own - limit) <= FEASIBLE * np.abs(limit))
        # Where several set a limit, the last gets its price.
        last = largest(j[sets], z.rows[single][sets], len(self.lower), empty=-1)[j]
        rows[z.rows[single]] = np.where(z.rows[single] == last, prices / z.values[single], 0.0)
        counts = [len(each.z) for each in self.stated if isinstance(each, Between)]
        linear = iter(np.split(rows, np.cumsum(counts, dtype=int)))
        return [
            next(linear)
            if isinstance(each, Between)
            else found.get(each, np.zeros(len(each.lower)))
            for each in self.stated
        ]

    @cached_property
    def _sorted(self) -> tuple[Expression, Array, Array, Array, Array, Array]:
        return _sorted_rows(self.stated)

    @property
    def convex(self) -> bool:
        """Whether they bound a convex set, apart from integrality."""
        return all(each.convex for each in self.nonlinear)

    @cached_property
    def is_simplex(self) -> bool:
        """Whether they say only that v is nonnegative, with a given positive sum."""
        if self.nonlinear or len(self.rows) != 1 or self.lower.any() or self.integer.any():
            return False
        row, (low,), (high,) = self.rows.dense(self.n)[0], self.row_lower, self.row_upper
        if low != high or (row != row[0]).any() or not row[0]:
            return False
        return bool(0 < low / row[0] <= self.upper.min())

    @cached_property
    def units(self) -> Array:
        """The size of each variable that the rows and limits suggest, or else 1."""
        z, n = self.rows + _finite_size(self.row_lower, self.row_upper), self.n
        units, size = equilibrate(z._homogenised(n), n)
        units = np.where(np.bincount(z.columns, minlength=n), size * units, np.inf)
        alone = np.nan_to_num(self.upper - self.lower, posinf=0.0)
        if not z.offset.any() and alone.any():  # the rows show only how the units compare
            units *= np.median((alone / np.where(units < np.inf, units, alone + 1))[alone > 0])
        units = np.minimum(units, np.where(alone > 0, alone, np.inf))
        return np.where(units < np.inf, units, _finite_size(self.lower, self.upper).clip(1.0))

    @property
    def n(self) -> int:
        return len(self.lower)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.rows.matrix(self.n)

    @cached_property
    def _dense_if_small(self) -> Matrix:
        return self.rows.dense(self.n) if len(self.rows) * self.n <= DENSE_ENTRIES else self.matrix

    @cached_property
    def _magnitudes(self) -> Matrix:
        return abs(self._dense_if_small)

    @cached_property
    def sides(self) -> tuple[Array, Array]:
        """The lower and upper limits of `values`."""
        return (
            np.concatenate([self.row_lower, *(each.lower for each in self.nonlinear)]),
            np.concatenate([self.row_upper, *(each.upper for each in self.nonlinear)]),
        )

    def values(self, v: Array) -> Array:
        """The value of each row, and then of each nonlinear constraint."""
        rows, curved = self._dense_if_small @ v, [each.function(v) for each in self.nonlinear]
        return np.concatenate([rows, *curved]) if curved else rows

    def jacobian(self, v: Array, units: Array) -> Matrix:
        """The Jacobian of `values`: dense, unless it is large."""
        curved = [each.jacobian(v, units) for each in self.nonlinear]
        if isinstance(self._dense_if_small, np.ndarray):
            return np.vstack([self._dense_if_small, *curved])
        return sparse.vstack([self.matrix, *map(sparse.csr_array, curved)], format="csr")

    def clip(self, v: Array) -> Array:
        """The nearest point within the limits, whose integers are whole."""
        v = np.where(self.integer, v.round() + 0.0, v) if self.integer.any() else v
        return np.minimum(np.maximum(v, self.lower), self.upper)

    def excess(self, v: Array) -> tuple[Array, Array]:
        """How far each value lies beyond its limits, and that as a share of its own terms.

        Those are the limit and the terms that add up to the value, so the share is the relative
        change in the data that would make the constraint hold.
        """
        values, (low, high), m = self.values(v), self.sides, len(self.row_lower)
        nearest = np.minimum(np.maximum(values, low), high)
        excess = np.where(np.isfinite(values), values - nearest, np.inf)
        if not excess.any():
            return excess, excess
        scales = np.where(np.isfinite(nearest), np.abs(nearest), 0.0)
        scales[:m] += self._magnitudes @ np.abs(v)
        for each in self.nonlinear:
            part = slice(m, m := m + len(each.lower))
            if FEASIBLE < (np.abs(excess[part]) / (scales[part] + TINY)).max() < np.inf:
                scales[part] += np.abs(each.jacobian(v, self.units)) @ np.abs(v)
        return excess, np.abs(excess) / (scales + TINY)

    def violation(self, v: Array, *, at_zero: bool = True) -> float:
        """The largest violation of any constraint or limit, as a share of its own terms.

        Without `at_zero`, limits of 0 do not count: any noise misses those by all of its size.
        """
        within = self.clip(v)
        outside = np.abs(v - within) / (np.abs(v) + np.abs(within) + TINY)
        shares = self.excess(within)[1]
        if not at_zero:
            outside, shares = (
                outside * (within != 0),
                shares * (np.prod(np.sign(self.sides), 0) != 0),
            )
        return float(max(outside.max(), shares.max(initial=0.0)))

    def contains(self, v: Array) -> bool:
        """Whether v is exactly within the limits, and meets the other constraints to rounding."""
        outside = (self.clip(v) - v).any()  # an infinite entry gives NaN, which counts
        return not outside and bool(self.excess(v)[1].max(initial=0.0) <= FEASIBLE)

    def is_inside(self, v: Array) -> bool:
        """Whether v is feasible, and on the edge of no inequality."""
        low, high = np.concatenate([self.sides, (self.lower, self.upper)], axis=1)
        values = np.concatenate([self.values(v), v])
        strictly = ((low < values) & (values < high) | (low == high)).all()
        return bool(strictly) and self.violation(v) <= FEASIBLE

    def on_equations(self, v: Array) -> Array:
        """The point nearest to v, in the units, that meets the linear equations."""
        if not (equal := self.row_lower == self.row_upper).any():
            return v
        metric, misses = self.units * (self.lower < self.upper), self.rows.at(v) - self.row_lower
        return v - least_norm(self._dense_if_small[equal], metric, misses[equal])

    def restored(self, v: Array, units: Array | None = None) -> Array | None:
        """A feasible point near a nearly feasible v, by Newton's method; or None.

        Zeros, and variables on a limit, stay there unless the others cannot do it alone.
        """
        units, v = self.units if units is None else units, self.clip(v)
        held, last = np.zeros(len(self.sides[0]), dtype=bool), np.inf
        fixed = (self.lower == self.upper) | self.integer
        pinned = fixed | (v == self.lower) | (v == self.upper) | (v == 0)
        for _ in range(_NEWTON_STEPS):
            excess, shares = self.excess(v)
            if (worst := shares.max(initial=0.0)) <= FEASIBLE:
                return v
            if not np.isfinite(excess).all():
                return None
            if worst >= last / 2 and not (excess != 0)[~held].any():
                pinned, held = fixed, self.sides[0] == self.sides[1]
            held, last = held | (excess != 0) | (self.sides[0] == self.sides[1]), worst
            moved = v - least_norm(self.jacobian(v, units)[held], units * ~pinned, excess[held])
            v = self.clip(np.where(np.abs(moved) > _CANCELLED * np.abs(v), moved, 0.0))
            pinned = pinned | (v != moved)
        return None

    def with_integers_at(self, v: Array) -> Self:
        """The continuous constraints that are left when the integers are fixed."""
        if not self.integer.any():
            return self
        lower, upper = (np.where(self.integer, v, limit) for limit in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper, integer=self.integer & False)

    def impose(self, programme: Programme) -> None:
        """Add the constraints to a programme, or raise `NoConicForm`."""
        if not self.convex:
            raise NoConicForm("a nonlinear constraint is not a convex one in terms")
        self.impose_linear(programme)
        for each in self.nonlinear:
            each.impose(programme)

    def impose_linear(self, programme: Programme) -> None:
        programme.lower, programme.upper, programme.integer = self.lower, self.upper, self.integer
        programme.require_between(self.rows, self.row_lower, self.row_upper, ROWS)


def _sorted_rows(
    stated: Iterable[Between | Nonlinear],
) -> tuple[Expression, Array, Array, Array, Array, Array]:
    """The linear rows and their limits, those that stay rows, and the entries that give limits."""
    rows = [Between(Expression.constant([]), 0, 0), *(r for r in stated if isinstance(r, Between))]
    z = Expression.stack([row.z for row in rows])
    low = np.concatenate([row.lower - row.z.offset for row in rows])
    high = np.concatenate([row.upper - row.z.offset for row in rows])
    far = np.maximum(NO_LIMIT, _OUT_OF_REACH * largest(z.rows, np.abs(z.values), len(z), empty=0.0))
    low, high = np.where(low > -far, low, -np.inf), np.where(high < far, high, np.inf)
    counts = np.bincount(z.rows, minlength=len(z))
    single = counts[z.rows] == 1
    ends = np.sort(np.array([low, high])[:, z.rows[single]] / z.values[single], axis=0)
    # A row of zeros stays only if it cannot hold.
    kept = (counts == 0) & ((low > 0) | (high < 0))
    kept |= (counts > 1) & (np.isfinite(low) | np.isfinite(high))
    return z, low, high, kept, single, ends


def _finite_size(lower: Array, upper: Array) -> Array:
    sizes = np.abs([lower, upper])
    return sizes.max(axis=0, where=sizes < np.inf, initial=0.0)
