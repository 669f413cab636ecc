"""Linear programmes in exact arithmetic.

The dictionary holds integers over one common denominator, which each pivot divides out exactly.
That is many times faster than fractions. Bland's rule prevents cycling on degenerate vertices.
"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

Vector = Sequence[Fraction]


class NoOptimum(Exception):
    """A problem has no optimum, or none that the oracle can prove."""


class Empty(NoOptimum):
    """No point meets all the rows."""


class Unbounded(NoOptimum):
    """The objective falls without limit along `ray`."""

    def __init__(self, ray: Vector) -> None:
        super().__init__("unbounded")
        self.ray = ray


def dot(a: Vector, x: Vector) -> Fraction:
    return sum((p * q for p, q in zip(a, x, strict=True) if p and q), Fraction(0))


def _whole(numbers: Vector) -> list[int]:
    """A positive multiple that is whole."""
    common = math.lcm(*(each.denominator for each in numbers))
    return [each.numerator * (common // each.denominator) for each in numbers]


class Polyhedron:
    """The x with ``a @ x <= b`` for each row (a, b). Each objective starts at the last vertex.

    Labels below n are the entries of x, and the others are slacks. A row of the dictionary gives a
    basic variable as coefficients of the nonbasic ones, followed by a constant.
    """

    def __init__(self, n: int, rows: Iterable[tuple[Vector, Fraction]]) -> None:
        self._n, self._denominator, self._nonbasic = n, 1, list(range(n))
        self._rows = {n + i: _whole([*(-v for v in a), b]) for i, (a, b) in enumerate(rows)}
        for k in range(n):  # x is free, so it enters the basis and never leaves
            if holders := [label for label in self._slacks() if self._rows[label][k]]:
                self._pivot(holders[0], k)
        # The dual simplex method, for which every basis is optimal under an objective of 0.
        while violated := [label for label in self._slacks() if self._rows[label][-1] < 0]:
            label = min(violated)
            if not (helpful := [k for k in range(n) if self._rows[label][k] > 0]):
                raise Empty("empty")
            self._pivot(label, min(helpful, key=self._nonbasic.__getitem__))

    def minimise(self, c: Vector) -> list[Fraction]:
        """A point where ``c @ x`` is least."""
        whole, n = _whole(c), self._n
        while True:
            costs = [sum(w * v for w, v in zip(whole, self._x(k), strict=True)) for k in range(n)]
            falling = [k for k, v in enumerate(costs) if v < 0 or (v and self._nonbasic[k] < n)]
            if not falling:
                return [Fraction(v, self._denominator) for v in self._x(n)]
            k = min(falling, key=self._nonbasic.__getitem__)
            steps = [
                (Fraction(row[-1], -row[k]), label)
                for label, row in self._rows.items()
                if label >= n and row[k] < 0
            ]
            if not steps:
                raise Unbounded([Fraction(v if costs[k] < 0 else -v) for v in self._x(k)])
            self._pivot(min(steps)[1], k)

    def _slacks(self) -> list[int]:
        return [label for label in self._rows if label >= self._n]

    def _x(self, k: int) -> list[int]:
        """Column k for the entries of x. One that no row limits stays in its first column."""
        rows, one = self._rows, self._denominator
        return [rows[j][k] if j in rows else one * (j == k) for j in range(self._n)]

    def _pivot(self, leaving: int, k: int) -> None:
        source, old = self._rows.pop(leaving), self._denominator
        sign, new = (1 if source[k] > 0 else -1), abs(source[k])
        for row in self._rows.values():
            factor = sign * row[k]
            row[:] = [(new * v - factor * s) // old for v, s in zip(row, source, strict=True)]
            row[k] = factor
        entering = [-sign * s for s in source]
        entering[k] = sign * old
        self._rows[self._nonbasic[k]] = entering
        self._nonbasic[k], self._denominator = leaving, new
