"""The base class of terms, and their sums and scalar multiples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._conic import Expression, Programme
from ratioopt._core.arrays import Array, as_double
from ratioopt._core.device import wrapped
from ratioopt._core.errors import InputError, ProblemError
from ratioopt._rows import Rows, joint_adjoint
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.domains import Domain
from ratioopt.terms._region import Region
from ratioopt.terms._tree import Curvature, Node, derived

# A gradient, or its factors (D, Z, w) in D.T @ diag(w) @ Z. Terms on one X then share one pass.
Pullback = Array | tuple[Rows, Array, Array | None]
# tr(x'Mx) + <c, x>, up to a constant. Either part may be absent.
Model = tuple[LazyMatrix | Array | None, Array | None]


class Term(Node):
    """A real function of x that adds to others and scales by numbers.

    A subclass gives `value_at` and `gradient_at`. For a convex function with kinks, subclass
    `Penalty` or `RowPenalty` instead, whose prox lets the solvers treat the kinks exactly.

    Attributes
    ----------
    differentiable : bool
        Whether the term has no kink.
    curvature : {"unknown", "affine", "convex", "concave"}
        What is known of it on the whole domain. Certificates rely on it.
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a term is a term

    _is_leaf = True
    differentiable = True
    curvature: Curvature = "unknown"

    def __call__(self, x: ArrayLike) -> float:
        """Return the value at `x`."""
        return self.value_at(as_double(wrapped(x, "x")))

    def value_at(self, x: Array) -> float:
        """Return the value at the array `x`."""
        raise self._incomplete("value_at")

    def gradient_at(self, x: Array) -> Array:
        """Return the gradient in the shape of `x`, or at a kink a subgradient."""
        raise self._incomplete("gradient_at")

    def majoriser_at(self, x: Array, weight: float, smoothing: float) -> Model | None:
        r"""Return (M, c) for a quadratic that touches ``weight * term`` at `x` from above.

        The quadratic is $\operatorname{tr}(x^\top M x) + \langle c, x \rangle$ plus any constant,
        and either part may be None. Kinks may be rounded off over the relative width `smoothing`.
        Optional: it gains `Reweighted`.
        """
        return None

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        """Return an expression that `programme` holds at or above ``weight * term``, or None.

        Its least feasible value must be ``weight * term``. Optional: it gains `Convex`, and
        certificates. An affine term, or a concave one, needs none.
        """
        return None

    def smoothed(self, x: Array, smoothing: float) -> Term:
        """Return the term with its kinks rounded off, over `smoothing` times its size at `x`."""
        return self

    def mismatch(self, domain: Domain) -> str | None:
        """Return why this term cannot take the points of `domain`, or None."""
        return None

    def expanded(self) -> Sum:
        """Return the term as a `Sum`, which lists its weighted parts."""
        return Sum([(1.0, self)])

    def _parts(self, x: Array) -> tuple[float, float]:
        """The value as (constant, varying), so that constants cancel exactly in a sum."""
        return 0.0, self.value_at(x)

    def _pullback(self, x: Array, weight: float) -> Pullback:
        return weight * self.gradient_at(x)

    def _incomplete(self, method: str) -> ProblemError:
        return ProblemError(
            f"{type(self).__name__} is a Term without {method}(self, x). Define value_at and "
            "gradient_at, or subclass Penalty."
        )

    def __add__(self, other: Term | float) -> Term:
        if isinstance(other, Real):
            other = Sum([], float(other))
        if not isinstance(other, Term):
            return NotImplemented
        left, right = self.expanded(), other.expanded()
        return Sum(left.terms + right.terms, left.constant + right.constant)

    def __mul__(self, factor: float) -> Term:
        if not isinstance(factor, Real) or not math.isfinite(factor):
            raise InputError(f"A term can be scaled by a finite number only, not by {factor!r}.")
        whole, factor = self.expanded(), float(factor)
        return Sum(
            [(factor * weight, term) for weight, term in whole.terms], factor * whole.constant
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Term:
        return self * (1 / divisor if isinstance(divisor, Real) else divisor)

    def __neg__(self) -> Term:
        return self * -1.0

    def __sub__(self, other: Term | float) -> Term:
        return self + -other

    def __rsub__(self, other: float) -> Term:
        return -self + other


class Composite(Term):
    """A function of other terms. Its curvature and smoothness follow from theirs."""

    _operands: Sequence[Term]
    _is_leaf = False

    @derived
    def curvature(self) -> Curvature:
        """The curvature that follows from those of its parts."""
        return self._derived_curvature()

    @cached_property
    def differentiable(self) -> bool:  # type: ignore[override]
        """Whether no part has a kink."""
        return all(arg.differentiable for arg in self._operands)

    def smoothed(self, x: Array, smoothing: float) -> Term:
        return self._with([arg.smoothed(x, smoothing) for arg in self._operands])

    def mismatch(self, domain: Domain) -> str | None:
        faults = ((arg, arg.mismatch(domain)) for arg in self._operands)
        return next((f"for {arg}, " * arg._is_leaf + fault for arg, fault in faults if fault), None)


class Sum(Composite):
    """``constant + sum(weight * term)``, which is what arithmetic on terms gives.

    Attributes
    ----------
    terms : tuple of (float, Term)
    constant : float
    """

    _own_curvature = "affine"

    def __init__(self, terms: Iterable[tuple[float, Term]], constant: float = 0.0) -> None:
        self.terms = tuple((weight, term) for weight, term in terms if weight)
        self.constant = constant
        self._operands = [term for _, term in self.terms]

    def _operand_signs(self) -> list[float]:
        return [weight for weight, _ in self.terms]

    def _with(self, args: Sequence[Term]) -> Sum:
        return Sum(zip(self._operand_signs(), args, strict=True), self.constant)

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        ends = [sorted(weight * end for end in term._value_range(region)) for weight, term in self]
        low, high = (self.constant + sum(each[side] for each in ends) for side in (0, 1))
        return low, high

    def __iter__(self) -> Iterator[tuple[float, Term]]:
        return iter(self.terms)

    def expanded(self) -> Sum:
        return self

    def value_at(self, x: Array) -> float:
        summands = [self.constant]
        for weight, term in self.terms:
            constant, varying = term._parts(x)
            summands += weight * constant, weight * varying
        return math.fsum(summands) if math.isfinite(plain := sum(summands)) else plain

    def gradient_at(self, x: Array) -> Array:
        return gathered([term._pullback(x, weight) for weight, term in self.terms], x.shape)

    def epigraph(self, programme: Programme, weight: float) -> Expression:
        parts = [programme.above(term, weight * w) for w, term in self.terms]
        return Expression.stack([Expression.constant(weight * self.constant), *parts]).sum()

    def __repr__(self) -> str:
        pieces = [f"{term}" if w == 1 else f"{w:g} * {term}" for w, term in self.terms]
        pieces += [f"{self.constant:g}"] if self.constant or not pieces else []
        return " + ".join(pieces).replace("+ -1 * ", "- ").replace("+ -", "- ")


def gathered(pieces: list[Pullback], shape: tuple[int, ...]) -> Array:
    """The sum of gradients, with one pass over each data matrix."""
    total = np.zeros(shape)
    for piece in pieces:
        if not isinstance(piece, tuple):
            total += piece
    deferred = [piece for piece in pieces if isinstance(piece, tuple)]
    return total + joint_adjoint(deferred) if deferred else total
