"""The ranges of affine functions on a set that states its constraints."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._conic import Expression, NoConicForm, Programme, minimise
from ratioopt._conic.scaling import largest
from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import FEASIBLE
from ratioopt._tape.rows import columns_where
from ratioopt.domains._constraints import Constraints

_MOST_PROGRAMMES = 20  # to prove the signs of one operation's argument
_MOST_BUDGETS = 4  # rows that are each tried as the simplex around the set


@dataclass(frozen=True)
class Limits:
    """From its box, any ball, and rows that limit a positive sum. Without data, none."""

    data: Constraints | None

    def ends(self, z: Expression) -> tuple[Array, Array]:
        return self._least(z), -self._least(-z)

    def _least(self, z: Expression) -> Array:
        from ratioopt.domains._ball import Distance  # a ball's constraints are stated with these

        if (data := self.data) is None:
            return np.where(np.bincount(z.rows, minlength=len(z)), -np.inf, z.offset)
        least = z._least(data.lower, data.upper)
        balls = [(c.term, c.upper[0]) for c in data.nonlinear if type(c.term) is Distance]
        left, on_balls = np.ones(data.n, dtype=bool), 0.0  # each variable counts in one ball
        for ball, radius in balls:
            own = left & np.broadcast_to(ball.entries, ball.centre.shape).astype(bool).ravel()
            part, left = columns_where(z, own[z.columns]) - z.offset, left & ~own
            lengths = np.sqrt(np.bincount(part.rows, part.values**2, len(z)))
            on_balls = on_balls + part.at(ball.centre.ravel()) - radius * lengths
        if balls:
            rest = columns_where(z, left[z.columns])._least(data.lower, data.upper)
            least = np.fmax(least, on_balls + rest)
        full = np.flatnonzero(np.bincount(data.rows.rows) == data.n)[:_MOST_BUDGETS]
        for i in full if np.isfinite(data.lower).all() else ():
            (row,) = data.rows.where(np.arange(len(data.rows)) == i).dense(data.n)
            if row.min() > 0:
                least = np.fmax(least, self._on_a_simplex(z, row, i))
        return least

    def _on_a_simplex(self, z: Expression, row: Array, i: int) -> Array:
        data = self.data
        assert data is not None
        slopes = -largest(z.rows, -z.values / row[z.columns], len(z), empty=0.0)
        slopes = np.where(
            np.bincount(z.rows, minlength=len(z)) < data.n, slopes.clip(max=0), slopes
        )
        total = np.where(slopes < 0, data.row_upper[i], data.row_lower[i]) - row @ data.lower
        return z.at(data.lower) + slopes * total.clip(0)

    def are_nonnegative(self, z: Expression) -> bool:
        """By a linear programme for each, if there are rows that may prove it."""
        data = self.data
        if data is None or not len(data.rows) or len(z) > _MOST_PROGRAMMES:
            return False
        data = replace(data, integer=data.integer & False)
        data.impose_linear(programme := Programme(data.clip(np.zeros(data.n))))
        with suppress(NoConicForm):
            rows = (z.where(np.arange(len(z)) == i) for i in range(len(z)))
            return all(minimise(programme, r).lower >= -FEASIBLE * abs(r.offset[0]) for r in rows)
        return False
