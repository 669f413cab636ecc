"""Maps: what a penalty is applied to."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ratioopt._conic import Expression, NoConicForm, Programme
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import EPS, Array, as_columns, scale_rows, squared_row_norms
from ratioopt._core.device import wrapped
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_complex, holds_complex, is_copied, owned
from ratioopt._rows import Rows, as_rows
from ratioopt._rows.points import SparsePoints
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.domains import Domain
from ratioopt.terms._algebra import Model, Pullback
from ratioopt.terms._region import Region
from ratioopt.terms._tree import Curvature, Node

# A squared residual below this share of its row counts as 0, or its root would be noise of 1e-8.
_CANCELLED = 16 * EPS


class Map(Node, ABC):
    """A function z(x) for a penalty to act on. A subclass gives `__call__` and `pullback`.

    Attributes
    ----------
    affine : bool
        Whether z is affine in x, so that a penalty of it is convex.
    """

    affine = False
    rows: Rows | None = None
    _row_labels: list[str] | None = None

    @abstractmethod
    def __call__(self, x: Array) -> Array:
        """Return z(x), a vector or a matrix."""

    @abstractmethod
    def pullback(self, x: Array, Z: Array) -> Array:
        r"""Return the gradient of $\langle Z, z(x) \rangle$, in the shape of `x`."""

    def jacobian(self, x: Array) -> Array | sparse.csr_array:
        """Return the derivative of ``z.ravel()`` by ``x.ravel()``, shape (z.size, x.size)."""
        z = self(x)
        axes = (np.eye(1, z.size, i).reshape(z.shape) for i in range(z.size))
        return np.array([self.pullback(x, axis).ravel() for axis in axes])

    def _expression(self, programme: Programme) -> Expression:
        """The entries of z in a programme."""
        if not self.affine:
            return programme.image(self)
        x = programme.point
        return Expression.of(self.jacobian(x), np.ravel(self(np.zeros(x.shape))))

    def _over(self, region: Region) -> Expression | None:
        """The entries of z as affine expressions, or None if that is impossible or costly."""
        local = self.affine and all(rows.points.local for rows in self._rows())
        return self._expression(Programme(region.centre)) if local else None

    def _value_range(self, region: Region | None = None) -> tuple[Any, Any]:
        z = self._over(region) if region else None
        return super()._value_range() if region is None or z is None else region.ends(z)

    def _derived_curvature(self) -> Curvature:
        return "affine" if self.affine else "unknown"

    def _own_rows(self) -> list[Rows]:
        return [self.rows] if self.rows else []

    def _above(self, programme: Programme) -> Expression:
        """Expressions that are at least the entries of z, which suits an increasing penalty."""
        return self._expression(programme)

    def output_shape(self, domain: Domain) -> tuple[int, ...]:
        """Return the shape of z for the points of `domain`."""
        return np.shape(self(domain.random(np.random.default_rng(0))))

    def mismatch(self, domain: Domain) -> str | None:
        """Return why this map cannot take the points of `domain`, or None."""
        if self.rows and self.rows.shape[1] != domain.shape[0]:
            return f"its matrix needs {domain.shape[0]} columns"
        return None

    def _pullback(self, x: Array, Z: Array) -> Pullback:
        return self.pullback(x, Z)

    def _model(self, x: Array, weights: Array) -> Model | None:
        """sum(w_i |z_i(x)|^2) as a quadratic in x, if it is one."""
        return None

    # Row penalties need only the row norms, which may be cheaper than z.
    def _norms(self, x: Array) -> Array:
        return np.sqrt(squared_row_norms(self(x)))

    def _weighted_pullback(self, x: Array, weights: Array) -> Pullback:
        """The gradient of sum(w_i |z_i(x)|^2)."""
        z = self(x)
        return self._pullback(x, scale_rows((2 * weights).astype(z.dtype, copy=False), z))

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.rows.shape)) if self.rows else ""
        return f"{type(self).__name__}({shape})"


class Identity(Map):
    r"""$x \mapsto x$. It is every penalty's default map."""

    affine = True

    def __call__(self, x: Array) -> Array:
        return x

    def pullback(self, x: Array, Z: Array) -> Array:
        return Z

    def jacobian(self, x: Array) -> sparse.csr_array:
        return sparse.eye_array(x.size, format="csr")

    def _expression(self, programme: Programme) -> Expression:
        return programme.x

    def output_shape(self, domain: Domain) -> tuple[int, ...]:
        return domain.shape

    def _model(self, x: Array, weights: Array) -> Model:
        return LazyMatrix(len(x), diagonal=weights), None


class _OfMatrix(Map, ABC):
    """A map whose data are a matrix with a column for each row of x."""

    rows: Rows
    _given: Any = None  # the matrix, if `rows` would make it dense or cannot hold it
    _source: Any = None  # the matrix, if `rows` may share the user's memory

    def __init__(self, B: Any) -> None:
        self._take(B, "B")

    def _take(self, A: Any, name: str) -> None:
        # A complex matrix is kept in `_given` and later made real. `rows` then only validates it.
        self._labels, self._row_labels = labels_of(A, 1), labels_of(A, 0)
        is_complex = isinstance(self, Linear) and holds_complex(A)
        A = np.array(wrapped(A, "A"), dtype=complex) if is_complex and not sparse.issparse(A) else A
        self.rows = as_rows(abs(A) if is_complex else A, name)
        self._given = A if is_complex else owned(A) if sparse.issparse(A) else None
        shared = self.rows is not A and self.rows.points.local and not is_complex
        self._source = A if shared and not is_copied(A) else None

    def _matrix(self) -> Any:
        return _whole(self.rows) if self._given is None else self._given

    def _snapshot(self, order: list[int] | None) -> Self:
        if not order and self._source is None:
            return self
        other = copy.copy(self)
        other._take(self._matrix()[:, order] if order else self._source, "A")
        other._labels, other._row_labels = [], self._row_labels
        return other


class Linear(_OfMatrix):
    r"""$x \mapsto A x + \text{offset}$.

    Parameters
    ----------
    A : array_like, sparse matrix or Dask array, shape (m, p)
        The matrix.
    offset : array_like, shape (m,) or (m, r), optional
        For a vector x, one number stands for all m.
    """

    affine = True

    def __init__(self, A: Any, *, offset: ArrayLike | None = None) -> None:
        rows = Labels()
        A, offset = rows.align(A, "A", 0), rows.align(offset, "offset", 0)
        self._take(A, "A")
        self.offset = None if offset is None else as_complex(offset, "offset")
        if self.offset is not None and not self.offset.ndim:
            self.offset = np.full(self.rows.shape[0], self.offset)
        if self.offset is not None and self.offset.shape[:1] != self.rows.shape[:1]:
            raise InputError(
                f"offset has shape {self.offset.shape}, but needs the {self.rows.shape[0]} "
                "rows of A."
            )

    def _is_complex(self, x: Array) -> bool:
        return x.dtype.kind == "c" or (self._given is not None and self._given.dtype.kind == "c")

    def __call__(self, x: Array) -> Array:
        z = self._matrix() @ x if self._is_complex(x) else self.rows.project(x)
        return z if self.offset is None else z + self.offset.reshape(z.shape)

    def _norms(self, x: Array) -> Array:
        if self.offset is None and not self._is_complex(x):
            return np.sqrt(self.rows.image(x)[1])
        return super()._norms(x)

    def pullback(self, x: Array, Z: Array) -> Array:
        return self.rows.adjoint(Z)

    def jacobian(self, x: Array) -> Array | sparse.csr_array:
        rows = self.rows
        if not isinstance(rows.points, SparsePoints) or rows.frame.basis is not None:
            return for_each_column(_whole(rows), x)
        A = rows.points.pick(rows.index)
        return for_each_column(A if rows.scale is None else sparse.diags_array(rows.scale) @ A, x)

    def _expression(self, programme: Programme) -> Expression:
        if not self.rows.points.local:
            raise NoConicForm(f"the data of {self} are not in this process's memory")
        offset = 0.0 if self.offset is None else self.offset.ravel()
        return Expression.of(self.jacobian(programme.point), offset)

    def output_shape(self, domain: Domain) -> tuple[int, ...]:
        return self.rows.shape[:1] + domain.shape[1:]

    def mismatch(self, domain: Domain) -> str | None:
        shape = self.output_shape(domain)
        if self.offset is not None and self.offset.size != np.prod(shape):
            return f"offset needs the shape {shape}"
        return super().mismatch(domain)

    def _pullback(self, x: Array, Z: Array) -> Pullback:
        return self.rows, Z, None

    def _weighted_pullback(self, x: Array, weights: Array) -> Pullback:
        return self.rows, self(x), 2 * weights

    def _model(self, x: Array, weights: Array) -> Model:
        matrix = LazyMatrix(len(x), grams=((self.rows, weights),))
        if self.offset is None:
            return matrix, None
        return matrix, self.rows.adjoint(scale_rows(2 * weights, self.offset)).reshape(x.shape)


class Constant(_OfMatrix):
    r"""$x \mapsto B$, with `B` of shape (m, p)."""

    affine = True

    def __call__(self, x: Array) -> Array:
        return _whole(self.rows)

    def _norms(self, x: Array) -> Array:
        return self.rows.norms

    def pullback(self, x: Array, Z: Array) -> Array:
        return np.zeros(x.shape)

    def output_shape(self, domain: Domain) -> tuple[int, ...]:
        return self.rows.shape

    def _weighted_pullback(self, x: Array, weights: Array) -> Pullback:
        return np.zeros(x.shape)

    def _model(self, x: Array, weights: Array) -> Model:
        return None, None


class Residual(_OfMatrix):
    r"""$W \mapsto B - B W W^\top$, with `B` of shape (m, p), on `Stiefel` or `Sphere`.

    Its row norms come from $\lVert b \rVert^2 - \lVert W^\top b \rVert^2$, so the (m, p) residual
    is not formed. That holds only where $W^\top W = I$.
    """

    def __call__(self, x: Array) -> Array:
        return _whole(self.rows) - as_columns(self.rows.project(x)) @ as_columns(x).T

    def _norms(self, x: Array) -> Array:
        whole = self.rows.squared_norms
        left = whole - self.rows.image(x)[1]
        left[left < _CANCELLED * whole] = 0.0
        return np.sqrt(left)

    def pullback(self, x: Array, Z: Array) -> Array:
        return -self.rows.adjoint(Z @ x) - Z.T @ self.rows.project(x)

    def output_shape(self, domain: Domain) -> tuple[int, ...]:
        return self.rows.shape

    def mismatch(self, domain: Domain) -> str | None:
        if not domain.orthonormal:
            return "Residual needs orthonormal columns, so use Stiefel or Sphere"
        return super().mismatch(domain)

    def _weighted_pullback(self, x: Array, weights: Array) -> Pullback:
        return self.rows, self.rows.project(x), -2 * weights

    def _model(self, x: Array, weights: Array) -> Model:
        return LazyMatrix(len(x), grams=((self.rows, -weights),)), None


def for_each_column(A: Array | sparse.csr_array, x: Array) -> Array | sparse.csr_array:
    """The matrix that takes ``x.ravel()`` to ``(A @ x).ravel()``."""
    return A if x.ndim == 1 else sparse.kron(A, sparse.eye_array(x.shape[1]), format="csr")


def _whole(rows: Rows) -> Array:
    if not rows.points.local:
        raise InputError(
            "This would gather a Dask array, or data on a device, in this process. Use penalties "
            "on row norms, such as L21, or bring the array into memory first."
        )
    return rows.dense()
