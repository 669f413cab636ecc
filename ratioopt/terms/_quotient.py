"""A ratio of two sums of terms, as one term."""

import math
from collections.abc import Sequence

from ratioopt._core.arrays import Array
from ratioopt.terms._algebra import Composite, Sum, Term


class Quotient(Composite):
    """``numerator / denominator``, and infinite where the denominator is not positive.

    `level` is its value near the points of interest, whose sign says how the denominator enters.
    `known` may be set to a point and the gradient there.
    """

    def __init__(self, numerator: Sum, denominator: Sum, level: float) -> None:
        self.numerator, self.denominator, self.level = numerator, denominator, level
        self._operands = numerator, denominator
        self._last: tuple[Array, float, float] | None = None
        self.known: tuple[Array, Array] | None = None

    def _values(self, x: Array) -> tuple[float, float]:
        if self._last is None or self._last[0] is not x:  # a gradient is asked after its value
            self._last = x, self.numerator.value_at(x), self.denominator.value_at(x)
        return self._last[1:]

    def value_at(self, x: Array) -> float:
        above, below = self._values(x)
        return above / below if 0 < below < math.inf else math.inf

    def gradient_at(self, x: Array) -> Array:
        if self.known and self.known[0] is x:
            return self.known[1]
        above, below = self._values(x)
        level = above / below
        linearised = Sum([*self.numerator, *((-level * w, term) for w, term in self.denominator)])
        return linearised.gradient_at(x) / below

    def _operand_signs(self) -> tuple[float, float]:
        return 1.0, -self.level

    def _with(self, args: Sequence[Term]) -> "Quotient":
        return Quotient(args[0].expanded(), args[1].expanded(), self.level)

    def __repr__(self) -> str:
        return f"({self.numerator}) / ({self.denominator})"
