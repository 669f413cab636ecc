"""Domains given by linear equations."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ratioopt._conic import Expression
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import Array, as_stacked
from ratioopt._core.inputs import as_complex, as_count, as_positive
from ratioopt._numerics.linalg import orthogonal_part, real_form
from ratioopt.domains._base import Domain, SmoothDomain, as_dtype, as_shape, standard_normal
from ratioopt.domains._constraints import Between, Constraints
from ratioopt.domains._geometry import AffineGeometry, Geometry, SimplexGeometry
from ratioopt.domains._packing import Packing, Stacked
from ratioopt.operators._projections import affine_frame
from ratioopt.registry import projections

_SOLVED = 1e-13  # a relative residual that is rounding. Such a point keeps its exact zeros.
_NEARLY = 1e-10  # one so small is removed by the nonzero entries alone, if they can
_REFINEMENTS = 3  # of a projection; each removes what rounding left of a far point


class Euclidean(SmoothDomain):
    """All vectors or matrices of one shape, given as ``n`` or ``(p, r)``, real or complex."""

    convex = True

    def __init__(self, shape: int | tuple[int, ...], *, dtype: DTypeLike = float) -> None:
        self.shape, self.dtype = as_shape(shape), as_dtype(dtype)

    def project(self, v: Array) -> Array:
        return np.array(v, dtype=self.dtype)

    def tangent(self, x: Array, v: Array) -> Array:
        return v

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        return Constraints.of(int(np.prod(self.shape)))

    def _geometry(self, units: Array) -> Geometry:
        return AffineGeometry(units)

    def _packing(self) -> Packing | None:
        if type(self) is not Euclidean or self.dtype is not complex:
            return None
        return Stacked(self, complex, Euclidean((2 * self.shape[0], *self.shape[1:])))


class Affine(SmoothDomain):
    """The solutions of $Ax = b$, with `A` of shape (m, n). Its rows may be dependent.

    x is complex if `A` or `b` is, or with ``dtype=complex``.

    Attributes
    ----------
    normals : ndarray, shape (n, k)
        An orthonormal basis of the rows of `A`.
    nearest : ndarray, shape (n,)
        The solution of least norm.
    """

    convex = True

    def __init__(self, A: ArrayLike, b: ArrayLike, *, dtype: DTypeLike = float) -> None:
        rows, self._labels = Labels(), labels_of(A, 1)
        A, b = rows.align(A, "A", 0), rows.align(b, "b", 0)
        self.normals, self.nearest = affine_frame(A, b)
        self.dtype = complex if np.iscomplexobj(self.nearest) else as_dtype(dtype)
        self.shape, self._levels = self.nearest.shape, self.normals.conj().T @ self.nearest
        # As they were given they are sparser than the normals, and keep each column's unit.
        A, b = as_complex(A, "A").copy(), as_complex(b, "b").copy()
        self._equations = A, A @ self.nearest if len(A) > self.normals.shape[1] else b

    def project(self, v: Array) -> Array:
        # Each equation is judged beside its own terms, which may be in far smaller units than v.
        v, sizes = np.array(v, dtype=self.dtype), np.abs(self.normals.T)
        for attempt in range(_REFINEMENTS + 1):
            residual, terms = self.normals.conj().T @ v - self._levels, sizes @ np.abs(v)
            if (np.abs(residual) <= _SOLVED * terms).all():
                break
            if not attempt and not v.all() and (np.abs(residual) <= _NEARLY * terms).all():
                v[v != 0] -= np.linalg.lstsq(
                    self.normals[v != 0].conj().T, residual, rcond=_NEARLY**0.5
                )[0]
            else:
                v -= self.normals @ residual
        return v

    def tangent(self, x: Array, v: Array) -> Array:
        return orthogonal_part(v, self.normals)

    def random(self, rng: np.random.Generator) -> Array:
        size = float(np.abs(self.nearest).mean()) or 1.0
        return self.project(size * standard_normal(rng, self.shape, self.dtype))

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        A, b = self._equations
        return Constraints.of(A.shape[1], [Between(Expression.of(A), b, b)])

    def _aligned(self, labels: Labels) -> Domain:
        (A, b), order = self._equations, labels.order(self._labels, "the columns of A")
        return Affine(A[:, order], b, dtype=self.dtype) if order else self

    def _packing(self) -> Packing | None:
        if type(self) is not Affine or self.dtype is not complex:
            return None
        return Stacked(self, complex, self._over_reals)

    @cached_property
    def _over_reals(self) -> "Affine":
        A, b = self._equations
        return Affine(real_form(A), as_stacked(b + 0j))

    def _geometry(self, units: Array) -> Geometry:
        return AffineGeometry(units, self.normals)


class Simplex(Domain):
    r"""Vectors of `n` entries with $x \ge 0$ and $\sum_i x_i = \text{total}$."""

    compact = convex = True

    def __init__(self, n: int, *, total: float = 1.0) -> None:
        self.shape, self.total = (as_count(n, "n"),), as_positive(total, "total")

    def project(self, v: Array) -> Array:
        v = np.array(v, dtype=float)
        # Rounding in the sum must not spill into entries whose units are far smaller.
        if v.min() >= 0 and abs(v.sum() - self.total) <= _SOLVED * self.total:
            return v
        return projections["simplex"](v, total=self.total)

    def random(self, rng: np.random.Generator) -> Array:
        return self.total * rng.dirichlet(np.ones(self.shape))

    def minimise_linear(self, c: Array) -> Array:
        return self.total * (np.arange(len(c)) == c.argmin())

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        total = Between(Expression.of(np.ones((1, *self.shape))), self.total, self.total)
        return Constraints.within(np.zeros(self.shape), np.full(self.shape, np.inf), total)

    def _geometry(self, units: Array) -> Geometry:
        return SimplexGeometry(units, self.total)
