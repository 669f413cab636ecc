"""Terms as the entries of a map, and the square root of a term."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._core.arrays import TINY, Array
from ratioopt._core.errors import InputError
from ratioopt.domains import Domain
from ratioopt.terms._algebra import Composite, Sum, Term
from ratioopt.terms._maps import Map
from ratioopt.terms._region import Region
from ratioopt.terms._tree import Curvature, Node, derived


class Stack(Map):
    r"""$x \mapsto (t_1(x), \dots, t_m(x))$, the vector of some terms' values.

    `Max`, `Hinge` and `CVaR` of it are convex if its entries are.

    Parameters
    ----------
    entries : list of terms or numbers
        One for each entry of the vector.
    """

    _own_curvature = "affine"

    def __init__(self, entries: Iterable[Term | float]) -> None:
        given = list(entries) if isinstance(entries, Iterable) else []
        if (
            isinstance(entries, Term)
            or not given
            or not all(isinstance(e, Term | Real) for e in given)
        ):
            raise InputError(f"Stack takes a list of terms or numbers, not {entries!r}.")
        self._operands = self.entries = tuple((Sum([]) + entry).expanded() for entry in given)

    @derived
    def affine(self) -> bool:
        """Whether every entry is affine."""
        return self._derived_curvature() == "affine"

    def __call__(self, x: Array) -> Array:
        return np.array([entry.value_at(x) for entry in self.entries])

    def pullback(self, x: Array, Z: Array) -> Array:
        return Sum(zip(Z.tolist(), self.entries, strict=True)).gradient_at(x)

    def jacobian(self, x: Array) -> Array:
        return np.array([entry.gradient_at(x).ravel() for entry in self.entries])

    def output_shape(self, domain: Domain) -> tuple[int, ...]:
        return (len(self.entries),)

    def mismatch(self, domain: Domain) -> str | None:
        return next(filter(None, (entry.mismatch(domain) for entry in self.entries)), None)

    def _derived_curvature(self) -> Curvature:
        return Node._derived_curvature(self)

    def _operand_signs(self) -> list[float]:
        return [1.0] * len(self.entries)

    def _with(self, args: Sequence[Term]) -> "Stack":
        return Stack(args)

    def _value_range(self, region: Region | None = None) -> tuple[Array, Array]:
        low, high = np.transpose([entry._value_range(region) for entry in self.entries])
        return low, high

    def _above(self, programme: Programme) -> Expression:
        return Expression.stack([entry.epigraph(programme, 1.0) for entry in self.entries])

    def __repr__(self) -> str:
        shown = [*map(str, self.entries[:2]), *["..."] * (len(self.entries) > 2)]
        return f"Stack([{', '.join(shown)}])"


class _OfOneTerm(Composite):
    _sign: float

    def __init__(self, inside: Term) -> None:
        self.inside = inside.expanded()
        self._operands = (self.inside,)

    def _operand_signs(self) -> tuple[float]:
        return (self._sign,)

    def _with(self, args: Sequence[Term]) -> "_OfOneTerm":
        return type(self)(*args)


class Sqrt(_OfOneTerm):
    """The square root of a nonnegative term, which is concave if the term is."""

    _own_curvature, _sign = "concave", 1.0

    def value_at(self, x: Array) -> float:
        return math.sqrt(max(self.inside.value_at(x), 0.0))

    def gradient_at(self, x: Array) -> Array:
        return self.inside.gradient_at(x) / (2 * self.value_at(x) + math.sqrt(TINY))

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        if weight > 0:
            return None
        here = self.value_at(programme.point)
        root, size = programme.variables(np.array([here])), here or programme.scale / -weight
        with programme.at_scale(size**2):
            below = -self.inside.epigraph(programme, -1.0)
        share = below * (1 / size)  # root^2 <= share * size
        programme.require_norms(Expression.stack([2.0 * root, share - size]), share + size)
        return weight * root

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        low, high = (math.sqrt(max(end, 0.0)) for end in self.inside._value_range(region))
        return low, high

    def __repr__(self) -> str:
        return f"Sqrt({self.inside})"


class Reciprocal(_OfOneTerm):
    """One over a term, and infinite where that is not positive. Convex if the term is concave."""

    _own_curvature, _sign = "convex", -1.0

    def value_at(self, x: Array) -> float:
        inside = self.inside.value_at(x)
        return 1 / inside if inside > 0 else math.inf

    def gradient_at(self, x: Array) -> Array:
        return -(self.value_at(x) ** 2) * self.inside.gradient_at(x)

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        if weight < 0:
            return None
        here, share = self.value_at(programme.point), programme.variables(np.ones(1))
        with programme.at_scale(1 / here):
            below = -here * self.inside.epigraph(programme, -1.0)
        # share * below >= 1
        sides = Expression.stack([Expression.constant(2.0), share - below])
        programme.require_norms(sides, share + below)
        return weight * here * share

    def __repr__(self) -> str:
        return f"1 / ({self.inside})"
