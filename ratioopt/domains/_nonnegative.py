"""Nonnegative matrices with orthonormal columns."""

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._numerics.line_search import Face
from ratioopt.domains._base import Domain
from ratioopt.domains._geometry import _ON_LIMIT, Geometry
from ratioopt.domains._pieces import Pieces
from ratioopt.registry import projections


class _Columns(Domain):
    """The set as a descent sees it: a row changes its column only by way of 0."""

    compact = orthonormal = approximate = True

    def __init__(self, p: int, rank: int) -> None:
        self.shape = p, rank

    def project(self, v: Array) -> Array:
        return projections["nonnegative_stiefel"](v)

    def _geometry(self, units: Array) -> Geometry:
        return _ColumnGeometry(units, self.retract)

    def __repr__(self) -> str:
        return f"Stiefel({self.shape[0]}, {self.shape[1]}, nonnegative=True)"


class NonnegativeStiefel(_Columns, Pieces):
    """A partition of the rows, with a nonnegative unit vector on each part.

    Those of kernel k-means are the points whose columns are constant on their parts.
    """

    def _piece_of(self, x: Array) -> Domain:
        return _Columns(*self.shape)


class _ColumnGeometry(Geometry):
    exact, extent = True, 1.0

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        used = x > _ON_LIMIT
        moved = self._retract(x, step * (used | ~used.any(axis=1, keepdims=True)))
        return moved, moved - x

    def face(self, x: Array, gradient: Array) -> Face:
        free = x > _ON_LIMIT
        unused = np.flatnonzero(~free.any(axis=1))
        columns = gradient[unused].argmin(axis=1)
        free[unused, columns] = gradient[unused, columns] < 0

        def along(v: Array) -> Array:
            v = free * v
            return v - free * x * np.einsum("ij,ij->j", x, v)

        return Face(along(gradient), lambda v: along(self.units**2 * v), along)
