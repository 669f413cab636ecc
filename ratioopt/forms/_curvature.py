"""A preconditioner for subspace problems, from the eigenvalues of their majoriser."""

import numpy as np

from ratioopt._core.arrays import TINY, Array, as_columns, inner
from ratioopt._numerics.linalg import eigh, orthogonal_part
from ratioopt._rows.quadratic import LazyMatrix

# Multiply-adds for one matrix. Up to the first it is formed in double precision, and beyond the
# second it is estimated, from at least the given number of rows for each feature.
_CHEAP, _AFFORDABLE, _ROWS_A_FEATURE = 2**28, 2**31, 20
# The relative error of its eigenvalues: in double precision, in single, and if it is estimated.
_ERRORS = 1e-9, 1e-4, 1e-2


def is_cheap(matrix: LazyMatrix) -> bool:
    return matrix.n_rows * matrix.size**2 <= _CHEAP


def affordable_rows(matrix: LazyMatrix) -> int:
    return max(_AFFORDABLE // matrix.size**2, _ROWS_A_FEATURE * matrix.size)


class Curvature:
    """The Hessian of ``tr(W'MW)`` on the Grassmann manifold, near its minimiser.

    Turning a column with Rayleigh quotient θ toward an eigenvector of M with eigenvalue m has the
    curvature 2(m - θ). Dividing by it removes the ill-conditioning that mixed units bring.

    Whatever it proposes is checked against the true objective, so a costly M is formed in single
    precision, and a very costly one from `n_rows` of its rows.
    """

    def __init__(
        self, matrix: LazyMatrix, rank: int, n_rows: int = 0, earlier: Array | None = None
    ) -> None:
        n_rows, cheap = n_rows or affordable_rows(matrix), is_cheap(matrix)
        self.complete = matrix.n_rows <= n_rows
        matrix = matrix if self.complete else matrix.thinned(n_rows)
        self.matrix, self._rank = matrix.toarray(float if cheap else np.float32), rank
        self._eigh = eigh if cheap else matrix.grams[0][0].points.eigh
        self._error = _ERRORS[0 if cheap else 1 if self.complete else 2]
        self.extrapolate(earlier)

    def extrapolate(self, earlier: Array | None) -> None:
        """Decompose M with its change since `earlier` doubled, or with None as it is."""
        M, self.extrapolated = self.matrix, earlier is not None
        self.values, self.vectors = self._eigh(M if earlier is None else 2 * M - earlier)
        self.lowest = self.vectors[:, : self._rank]
        self._least = self._error * np.abs(self.values[: self._rank]).mean() + TINY
        self._x: Array | None = None

    def promise(self, x: Array) -> float:
        """How much lower the quadratic is at `lowest` than at x."""
        coordinates = self.vectors.T @ as_columns(x)
        return (
            inner(coordinates, self.values[:, None] * coordinates)
            - self.values[: coordinates.shape[1]].sum()
        )

    def precondition(self, x: Array, slope: Array) -> Array:
        """Apply the inverse Hessian to the part of `slope` that turns the subspace of x."""
        if x is not self._x:
            self._x, self._axes, self._curvatures = x, *self._at(as_columns(x))
        W, G = as_columns(x), as_columns(slope)
        G = self.vectors.T @ orthogonal_part(G, W) @ self._axes / self._curvatures
        step = self.vectors @ (G @ self._axes.T)
        return orthogonal_part(step, W).reshape(x.shape)

    def _at(self, W: Array) -> tuple[Array, Array]:
        """M's axes within W, and the curvature of turning each of them to each eigenvector."""
        coordinates = self.vectors.T @ W
        quotients, axes = eigh(coordinates.T @ (self.values[:, None] * coordinates))
        # Eigenvalues among the lowest `rank` are raised to the next, or their curvature would be 0.
        outside = np.maximum(self.values, self.values[min(W.shape[1], len(W) - 1)])
        return axes, 2 * (np.abs(outside[:, None] - quotients) + self._least)
