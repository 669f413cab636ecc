"""Linear and quadratic terms."""

import copy
import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._conic import Expression, Programme
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import Array, inner
from ratioopt._core.inputs import as_complex, as_hermitian, is_operator
from ratioopt._core.precision import precision_of
from ratioopt._numerics.definiteness import convex_root, is_semidefinite
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.domains import Domain
from ratioopt.terms._algebra import Model, Term
from ratioopt.terms._maps import for_each_column
from ratioopt.terms._region import Region
from ratioopt.terms._tree import Curvature, derived


class Dot(Term):
    r"""$\langle c, x \rangle$, with `c` in the shape of x. For complex x it is the real part."""

    curvature = "affine"

    def __init__(self, c: ArrayLike) -> None:
        self.c, self._labels = as_complex(c, "c"), labels_of(c, 0)

    @classmethod
    def _of(cls, c: Array) -> "Dot":
        """For a derived `c`, which may be of any size and needs no check."""
        term = cls.__new__(cls)
        term.c = c
        return term

    def value_at(self, x: Array) -> float:
        return inner(self.c, x)

    def gradient_at(self, x: Array) -> Array:
        return self.c

    def mismatch(self, domain: Domain) -> str | None:
        return None if self.c.shape == domain.shape else "c needs the shape of x"

    def _snapshot(self, order: list[int] | None) -> Self:
        other = copy.copy(self)
        other.c, other._labels = self.c[order or ...].copy(), []
        return other

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        if region is None:
            return super()._value_range()
        (low,), (high,) = region.ends(Expression.of(self.c.reshape(1, -1)))
        return low, high

    def majoriser_at(self, x: Array, weight: float, smoothing: float) -> Model:
        return None, weight * self.c

    def __repr__(self) -> str:
        return f"Dot({'x'.join(map(str, self.c.shape))})"


class Quadratic(Term):
    r"""$\operatorname{tr}(x^\top A x)$.

    Parameters
    ----------
    A : array_like, sparse matrix or LinearOperator, shape (p, p)
        Symmetric, or Hermitian for complex x. Its definiteness is found when it is first needed.
    """

    def __init__(self, A: Any) -> None:
        A = Labels().align(A, "A", 0, 1)
        self.A, self._labels = A if is_operator(A) else as_hermitian(A, "A"), labels_of(A, 0)

    @derived
    def curvature(self) -> Curvature:
        """From the definiteness of A, judged at the precision of the user's data."""
        return self._definiteness

    def _snapshot(self, order: list[int] | None) -> Self:
        other = copy.copy(self)
        other.A, other._labels = self.A[order][:, order] if order else self.A, []
        vars(other).pop("_definiteness", None)
        return other

    @cached_property
    def _definiteness(self) -> Curvature:
        if is_operator(self.A) or self.A.dtype.kind == "c":  # its real form is what is solved
            return "unknown"
        precision = precision_of(self.A)
        if is_semidefinite(self.A, precision):
            return "convex" if self.A.diagonal().any() else "affine"
        return "concave" if is_semidefinite(-self.A, precision) else "unknown"

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        """The tangent, and the square of the step in the convex part of the form."""
        flat = ("affine", "concave" if weight > 0 else "convex")
        if is_operator(self.A) or self.curvature in flat:
            return None
        root, x = (
            convex_root(self.A if weight > 0 else -self.A, precision_of(self.A)),
            programme.point,
        )
        if root is None:
            return None
        programme.exact &= self.curvature != "unknown"
        tangent = weight * programme.tangent(self.value_at(x), self.gradient_at(x))
        with programme.at_scale(programme.scale / abs(weight)):
            z = Expression.of(for_each_column(root, x))
            return tangent + abs(weight) * programme.squared_change(z)

    def value_at(self, x: Array) -> float:
        return inner(x, self.A @ x)

    def gradient_at(self, x: Array) -> Array:
        return 2 * (self.A @ x)

    def mismatch(self, domain: Domain) -> str | None:
        p = domain.shape[0]
        return None if self.A.shape[1] == p else f"its matrix needs {p} columns"

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        if (sign := {"convex": 1, "concave": -1}.get(self.curvature)) is None:
            return super()._value_range()
        size, root = math.inf, region and convex_root(sign * self.A, precision_of(self.A))
        if region is not None and root is not None:
            sizes = np.maximum(-region.lower, region.upper)
            longest = region.longest(Expression.of(for_each_column(root, sizes)))
            size = float(np.fmin(longest * longest, inner(sizes, abs(self.A) @ sizes)))
        return (0.0, size) if sign > 0 else (-size, 0.0)

    def _own_cost(self) -> float:
        return getattr(self.A, "size", self.A.shape[0] ** 2)

    def majoriser_at(self, x: Array, weight: float, smoothing: float) -> Model:
        return LazyMatrix(len(x), matrices=((weight, self.A),)), None

    def __repr__(self) -> str:
        return f"Quadratic({'x'.join(map(str, self.A.shape))})"
