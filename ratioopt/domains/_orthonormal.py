"""Unit vectors, and matrices with orthonormal columns."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ratioopt._core.arrays import Array, as_columns, as_double, inner
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_complex, as_count, as_hermitian, as_rank
from ratioopt._core.precision import precision_of
from ratioopt._numerics.linalg import lowest_eigenvectors
from ratioopt._numerics.rank import eigenvalue_noise, exceeds, unit_diagonal
from ratioopt.domains._base import Domain, SmoothDomain, as_dtype
from ratioopt.domains._constraints import Constraints, Nonlinear
from ratioopt.domains._geometry import Geometry, ManifoldGeometry
from ratioopt.domains._nonnegative import NonnegativeStiefel
from ratioopt.domains._packing import Packing, Stacked, Substitution, by_residuals
from ratioopt.registry import projections


class Sphere(SmoothDomain):
    r"""Vectors of `n` entries with $\lVert x \rVert = 1$. `dtype` is float or complex."""

    compact = orthonormal = True

    def __init__(self, n: int, *, dtype: DTypeLike = float) -> None:
        self.shape, self.dtype = (as_count(n, "n"),), as_dtype(dtype)

    def project(self, v: Array) -> Array:
        return projections["sphere"](v)

    def tangent(self, x: Array, v: Array) -> Array:
        return v - inner(x, v) * x

    def minimise_linear(self, c: Array) -> Array:
        return self.project(-c)

    def minimise_quadratic(self, M: Array) -> Array:
        return lowest_eigenvectors(M, 1)[:, 0]

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        return _orthonormality(self.shape)

    def _packing(self) -> Packing | None:
        doubled = type(self) is Sphere and self.dtype is complex
        return Stacked(self, complex, Sphere(2 * self.shape[0])) if doubled else None


class Stiefel(SmoothDomain):
    r"""Matrices of shape (`p`, `rank`) with $W^H W = I$, or $W^H B W = I$ for a metric B.

    Parameters
    ----------
    p, rank : int
        The numbers of rows and of columns.
    metric : array_like, shape (p, p), optional
        B, symmetric or Hermitian, and positive definite. Distances, and so `project` and `tangent`,
        are then those of its norm.
    dtype : {float, complex}
        It is complex anyway if `metric` is.
    nonnegative : bool
        Also ask for $W \ge 0$, as in orthogonal NMF. Each row then has at most one nonzero entry.
        That set is no manifold: its projection is approximate, and `solvers.Swaps` searches it.
    """

    compact = orthonormal = True
    _root: Array | None = None

    def __init__(
        self,
        p: int,
        rank: int,
        *,
        metric: ArrayLike | None = None,
        dtype: DTypeLike = float,
        nonnegative: bool = False,
    ) -> None:
        if nonnegative:
            raise InputError("A subclass of Stiefel cannot be nonnegative. Use Stiefel itself.")
        self.shape, self.dtype = (as_count(p, "p"), as_rank(rank, p)), as_dtype(dtype)
        if metric is not None:
            self._root, self._inverse_root = _roots(metric, p)
            self.orthonormal = False
            self.dtype = complex if np.iscomplexobj(self._root) else self.dtype

    def __new__(cls, *sizes: Any, nonnegative: bool = False, **options: Any) -> Any:
        # No shortcut for the manifold holds on its nonnegative part, so that is no subclass.
        if not nonnegative:
            return super().__new__(cls)
        if (whole := cls(*sizes, **options)).dtype is complex or not whole.orthonormal:
            raise InputError("nonnegative=True needs real matrices, and takes no metric.")
        return NonnegativeStiefel(*whole.shape)

    vars(__new__)["__wrapped__"] = __init__  # so that `help` shows the parameters

    def _whitened(self, W: Array) -> Array:
        return as_double(W) if self._root is None else self._root @ W

    def _unwhitened(self, V: Array) -> Array:
        return V if self._root is None else self._inverse_root @ V

    def _dual(self, G: Array) -> Array:
        return G if self._root is None else self._inverse_root.conj().T @ G

    def project(self, v: Array) -> Array:
        return self._unwhitened(projections["stiefel"](self._whitened(v)))

    def tangent(self, x: Array, v: Array) -> Array:
        overlap = self._whitened(x).conj().T @ self._whitened(v)
        return v - x @ ((overlap + overlap.conj().T) / 2)

    def minimise_linear(self, c: Array) -> Array:
        return self._unwhitened(projections["procrustes"](-self._dual(c)))

    def minimise_quadratic(self, M: Array) -> Array:
        M = M if self._root is None else self._dual(M) @ self._inverse_root
        return self._unwhitened(lowest_eigenvectors(M, self.shape[1]))

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        return _orthonormality(self.shape)

    def _residuals(self, x: Array) -> Array:
        """The independent equations of a complex set. Those of a real one are stated exactly."""
        excess, rank = x.conj().T @ x - np.eye(x.shape[1]), x.shape[1]
        return np.r_[excess.real[np.triu_indices(rank)], excess.imag[np.triu_indices(rank, 1)]]

    def _within(self, constraints: list[Any]) -> Domain | None:
        from scipy.optimize import Bounds

        def is_orthant(given: Any) -> bool:
            if not isinstance(given, Bounds) or np.size(given.lb) not in (1, np.prod(self.shape)):
                return False
            return bool(np.all(given.lb == 0) and np.all(given.ub >= 1))

        plain = type(self) is Stiefel and self.orthonormal and self.dtype is float
        if plain and self.shape[1] > 1 and constraints and all(map(is_orthant, constraints)):
            return NonnegativeStiefel(*self.shape)
        return None

    def _packing(self) -> Packing | None:
        return None if self._root is None else Whitened(self)

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + ", metric=B" * (self._root is not None) + ")"


class UnitVectors(SmoothDomain):
    """Arrays whose slices along `axis` have length 1. With no axis, every entry has modulus 1."""

    compact = True

    def __init__(self, point: Array, axis: int | tuple[int, ...], name: str) -> None:
        self.shape, self.dtype, self._axis, self._name = point.shape, point.dtype, axis, name

    def _inner(self, a: Array, b: Array) -> Array:
        return np.sum((a.conj() * b).real, axis=self._axis, keepdims=True)

    def project(self, v: Array) -> Array:
        v = np.where(self._inner(v, v) > 0, v, 1.0)
        return v / np.sqrt(self._inner(v, v))

    def tangent(self, x: Array, v: Array) -> Array:
        return v - self._inner(x, v) * x

    def minimise_linear(self, c: Array) -> Array:
        return self.project(-c)

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        return by_residuals(self._residuals, Packing(self))

    def _residuals(self, x: Array) -> Array:
        return self._inner(x, x).ravel() - 1

    def _geometry(self, units: Array) -> Geometry:
        return ManifoldGeometry(units, self.retract, self.tangent, orthonormal=True)

    def __repr__(self) -> str:
        return self._name


class Whitened(Substitution):
    """W = `matrix` @ V for an orthonormal V, on which no solver feels the metric's condition."""

    def __init__(self, domain: Stiefel) -> None:
        self._stiefel, self.matrix = domain, domain._inverse_root
        super().__init__(Stiefel(*domain.shape, dtype=domain.dtype))

    def forward(self, y: Array) -> Array:
        return self._stiefel._unwhitened(y)

    def backward(self, x: Array) -> Array:
        return self._stiefel._whitened(x)

    def adjoint(self, y: Array, gradient: Array) -> Array:
        return self._stiefel._dual(gradient)


@dataclass(frozen=True)
class _Gram:
    """The upper triangle of W'W."""

    shape: tuple[int, ...]

    @property
    def pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self.shape[1] if len(self.shape) == 2 else 1)

    def __call__(self, v: Array) -> Array:
        W = as_columns(v.reshape(self.shape))
        return (W.T @ W)[self.pairs]

    def jacobian(self, v: Array) -> Array:
        W, (i, j) = as_columns(v.reshape(self.shape)), self.pairs
        jacobian, each = np.zeros((len(i), *W.shape)), np.arange(len(i))
        jacobian[each, :, i] += W.T[j]
        jacobian[each, :, j] += W.T[i]
        return jacobian.reshape(len(i), -1)


@lru_cache(maxsize=4)  # each solve asks for them twice, which is a twentieth of a small one
def _orthonormality(shape: tuple[int, ...]) -> Constraints:
    identity = np.equal(*(gram := _Gram(shape)).pairs).astype(float)
    return Constraints.of(int(np.prod(shape)), [Nonlinear(gram, identity, identity, gram.jacobian)])


def _roots(metric: ArrayLike, p: int) -> tuple[Array, Array]:
    """R with R'R = B, and its inverse."""
    B = as_complex(as_hermitian(metric, "metric"), "metric")
    if len(B) != p:
        raise InputError(f"metric needs the shape {(p, p)}, not {B.shape}.")
    scaled, units = unit_diagonal(B)
    if not exceeds(scaled, eigenvalue_noise(p, precision_of(B.real))):
        raise InputError(
            "metric must be positive definite, but is singular or indefinite. Add a small multiple "
            "of the identity, or drop the features that depend on others."
        )
    root = np.linalg.cholesky(scaled).conj().T
    return root * units, np.linalg.inv(root) / units[:, None]
