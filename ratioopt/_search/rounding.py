"""Whole points for a sum of linear ratios: rounding, and then changes and swaps, all at once."""

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import FEASIBLE
from ratioopt._search.linear_parts import LinearParts
from ratioopt.domains._constraints import Constraints

_MOVES = 100  # from one point; a guard, since each gains
_PAIRED = 20  # of the best steps up, and of the best steps down, whose pairs are tried


class Rounding:
    def __init__(self, parts: LinearParts, data: Constraints) -> None:
        self._parts, self._data, self._seen = parts, data, set[bytes]()
        self._entries = np.flatnonzero(data.integer)
        rows = data.matrix.toarray()
        self._all = np.vstack([parts.C, parts.D, rows])
        self._offsets = np.r_[parts.c0, parts.d0, np.zeros(len(rows))]
        self._columns = self._all[:, self._entries].T.copy()
        self._scales = np.abs(rows).max(axis=1, initial=np.finfo(float).tiny)

    def __call__(self, x: Array) -> Array | None:
        """A feasible point near x that no change or promising swap improves, unless it is old."""
        data, entries = self._data, self._entries
        x = data.clip(x)
        for _ in range(_MOVES):
            if (key := x.tobytes()) in self._seen:
                return None
            self._seen.add(key)
            values = self._all @ x + self._offsets
            (miss,), (loss,) = self._standing(values[None])
            ups = np.flatnonzero(x[entries] < data.upper[entries])
            downs = np.flatnonzero(x[entries] > data.lower[entries])
            steps = np.concatenate([self._columns[ups], -self._columns[downs]])
            misses, losses = self._standing(values + steps)
            if (k := _better(misses, losses, miss, loss)) is not None:
                x[entries[np.r_[ups, downs][k]]] += 1 if k < len(ups) else -1
                continue
            up = ups[np.argsort(losses[: len(ups)])[:_PAIRED]]
            down = downs[np.argsort(losses[len(ups) :])[:_PAIRED]]
            steps = (self._columns[up, None] - self._columns[down]).reshape(-1, len(values))
            if (k := _better(*self._standing(values + steps), miss, loss)) is None:
                break
            x[entries[up[k // len(down)]]] += 1
            x[entries[down[k % len(down)]]] -= 1
        return None if miss else x

    def _standing(self, values: Array) -> tuple[Array, Array]:
        """For each row of values, by how much it misses the constraints, and its loss."""
        p, data = len(self._parts.weights), self._data
        above, below, rows = values[:, :p], values[:, p : 2 * p], values[:, 2 * p :]
        excess = np.maximum(data.row_lower - rows, rows - data.row_upper) / self._scales
        misses = np.sum(excess, axis=1, where=excess > FEASIBLE)
        return misses, np.nan_to_num((above / below) @ self._parts.weights, nan=np.inf)


def _better(misses: Array, losses: Array, miss: float, loss: float) -> int | None:
    """The best of the moves that miss the constraints by less, or else that gain."""
    useful = (
        misses < miss - FEASIBLE if miss else (misses == 0) & (losses < loss - FEASIBLE * abs(loss))
    )
    return int(np.flatnonzero(useful)[losses[useful].argmin()]) if useful.any() else None
