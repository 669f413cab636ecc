"""A symmetric matrix held as a sum of pieces, formed only on request."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ratioopt._core.arrays import Array, scale_rows
from ratioopt._core.inputs import Matrix
from ratioopt._numerics.linalg import dense
from ratioopt._rows.rows import Rows, joint_adjoint, joint_gram


@dataclass(frozen=True)
class LazyMatrix:
    """``sum(D.T @ diag(w) @ D) + sum(c * M) + diag(diagonal)``, of shape (size, size).

    Attributes
    ----------
    grams : tuple of (Rows, ndarray)
    matrices : tuple of (float, matrix)
        Each is an array, a sparse array or a LinearOperator.
    """

    size: int
    grams: tuple[tuple[Rows, Array], ...] = ()
    matrices: tuple[tuple[float, Matrix], ...] = ()
    diagonal: Array | float = 0.0

    def __add__(self, other: "LazyMatrix") -> "LazyMatrix":
        return LazyMatrix(
            self.size,
            self.grams + other.grams,
            self.matrices + other.matrices,
            self.diagonal + other.diagonal,
        )

    def __matmul__(self, V: Array) -> Array:
        product = scale_rows(np.broadcast_to(self.diagonal, self.size), V)
        if self.grams:
            product += joint_adjoint((rows, rows.project(V), w) for rows, w in self.grams)
        for factor, matrix in self.matrices:
            product += factor * (matrix @ V)
        return product

    matvec = __matmul__

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def n_rows(self) -> int:
        return sum(rows.shape[0] for rows, _ in self.grams)

    def toarray(self, dtype: DTypeLike | None = None) -> Array:
        """Form the matrix. `dtype` is the precision of the Gram products."""
        total = np.diag(np.broadcast_to(self.diagonal, self.size))
        if self.grams:
            total += joint_gram(self.grams, dtype)
        for factor, matrix in self.matrices:
            is_array = isinstance(matrix := dense(matrix), np.ndarray)
            total += factor * (matrix if is_array else matrix @ np.eye(self.size))
        return total

    def thinned(self, n_rows: int) -> "LazyMatrix":
        """An estimate from about `n_rows` rows, each kept in proportion to its weight."""
        grams = []
        for rows, weights in self.grams:
            size = np.abs(weights)
            chance = np.minimum(size / size.mean() * n_rows / self.n_rows, 1.0)
            # Systematic sampling: as unbiased as coin flips, and needs no generator.
            kept = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))
            grams.append((rows.take(kept), weights[kept] / chance[kept]))
        return LazyMatrix(self.size, tuple(grams), self.matrices, self.diagonal)
