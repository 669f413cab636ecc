"""Several ratios as one map, and a function of them as one term."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ratioopt._core.arrays import Array, inner
from ratioopt._core.errors import ProblemError
from ratioopt.terms._algebra import Composite, Sum, Term
from ratioopt.terms._function import Function
from ratioopt.terms._maps import Linear, Map
from ratioopt.terms._polynomials import Dot
from ratioopt.terms._stack import Stack


class Weighted(Term):
    """``weights @ of(x)``, for a map that is a black box."""

    def __init__(self, of: Map, weights: Array) -> None:
        self.of, self.weights = of, weights

    def value_at(self, x: Array) -> float:
        return float(np.sum(self.weights * self.of(x)))

    def gradient_at(self, x: Array) -> Array:
        return self.of.pullback(x, self.weights)

    def __repr__(self) -> str:
        return repr(self.of)


def is_affine(side: Sum | Map) -> bool:
    return side.affine if isinstance(side, Map) else side.curvature == "affine"


def weighted(of: Map, weights: Array) -> Sum:
    """``weights @ of(x)``, in terms where the entries are. One entry stands for them all."""
    if isinstance(of, Linear):
        weights = weights if len(weights) == of.rows.shape[0] else weights.sum(keepdims=True)
        constant = 0.0 if of.offset is None else inner(weights, of.offset)
        return Sum([(1.0, Dot._of(of.rows.adjoint(weights)))], constant)
    if not isinstance(of, Stack):
        return Weighted(of, weights).expanded()
    pairs = [(float(weights[i]), of.entries[i % len(of.entries)]) for i in np.flatnonzero(weights)]
    terms = [(factor * weight, term) for factor, entry in pairs for weight, term in entry]
    return Sum(terms, math.fsum(factor * entry.constant for factor, entry in pairs))


def entries_of(of: Map, count: int) -> list[Sum]:
    return [weighted(of, np.eye(1, count, i)[0]) for i in range(count)]


class Ratios(Map):
    """``sign * f(x) / g(x)``, entry by entry, and infinite where a denominator is not positive."""

    def __init__(self, above: Map, below: Map, sign: float = 1.0) -> None:
        self.above, self.below, self.sign = above, below, sign

    def parts(self, x: Array) -> tuple[Array, Array]:
        f, g = self.above(x), self.below(x)
        if len(f) != len(g) and 1 not in (len(f), len(g)):
            raise ProblemError(
                f"{self.above} has {len(f)} entries, but {self.below} has {len(g)}. Give one "
                "denominator for each numerator."
            )
        f, g = np.broadcast_arrays(f, g)
        return f, g

    def __call__(self, x: Array) -> Array:
        f, g = self.parts(x)
        return np.where(g > 0, self.sign * f / g, np.inf)

    def pullback(self, x: Array, Z: Array) -> Array:
        f, g = self.parts(x)
        weights = self.sign * Z / g
        return (weighted(self.above, weights) - weighted(self.below, weights * f / g)).gradient_at(
            x
        )

    def __repr__(self) -> str:
        return f"{self.above} / {self.below}"


class Combined(Composite):
    """``sign * combine(ratios(x))``.

    `slopes` and `levels` are its derivatives by the ratios, and the ratios, near the points of
    interest. Their signs say how each numerator and denominator enters.
    """

    def __init__(
        self, ratios: Ratios, combine: Function, sign: float, slopes: Array, levels: Array
    ) -> None:
        self.ratios, self.combine, self.sign = ratios, combine, sign
        self.slopes, self.levels = slopes, levels
        self._sides = [(ratios.above, slopes), (ratios.below, -slopes * levels)]

    @cached_property
    def _operands(self) -> list[Term]:  # type: ignore[override]
        """The entries that are in terms, and each side that is a black box."""
        return [term for _, term in self._signed]

    @cached_property
    def _signed(self) -> list[tuple[float, Term]]:
        found: list[tuple[float, Term]] = []
        for side, signs in self._sides:
            if isinstance(side, Stack):
                found += zip(signs, entries_of(side, len(signs)), strict=True)
            elif not isinstance(side, Linear):
                found.append((1.0, Weighted(side, np.abs(signs) + np.abs(signs).mean())))
        return found

    def _operand_signs(self) -> list[float]:
        return [sign for sign, _ in self._signed]

    def value_at(self, x: Array) -> float:
        ratios = self.ratios(x)
        return self.sign * self.combine.value_at(ratios) if np.isfinite(ratios).all() else math.inf

    def gradient_at(self, x: Array) -> Array:
        return self.ratios.pullback(x, self.sign * self.combine.gradient_at(self.ratios(x)))

    def _with(self, args: Sequence[Term]) -> "Combined":
        count, (above, _), (below, _) = len(self.slopes), *self._sides
        above = Stack(args[:count]) if isinstance(above, Stack) else above
        below = Stack(args[-count:]) if isinstance(below, Stack) else below
        return Combined(Ratios(above, below), self.combine, self.sign, self.slopes, self.levels)

    def __repr__(self) -> str:
        return f"{self.combine}({self.ratios})"
