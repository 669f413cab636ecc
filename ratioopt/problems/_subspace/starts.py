"""Directions that good local minima of the link problems tend to be made of."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._numerics.linalg import complement, eigh, orthogonal_part, svd
from ratioopt._rows import Rows
from ratioopt._rows.points import blocks

# How many of the cannot-links of greatest leverage each give a direction.
_RARE_LINKS = 20
# A direction whose scatter is this small a share of the largest cannot be whitened accurately.
_UNRESOLVED = 1e-12
# A unit candidate with less than this length outside W would lead back to W.
_NOVEL = 0.3
_SWEEPS = 8  # of subspace iteration; a start needs only rough directions


class Directions:
    """Each kind comes as unit columns, the most promising first."""

    def __init__(self, A: Rows, B: Rows, rank: int) -> None:
        self._A, self._B, self._rank = A, B, rank

    @cached_property
    def scatters(self) -> tuple[Array, Array]:
        """Those of A and of B, in which each link counts by its length and not by its square."""
        A, B = (rows.gram(_inverse_lengths(rows)) for rows in (self._A, self._B))
        return A, B

    def leading(self, V: Array, outside: Array | None = None) -> Array:
        """Where B varies most, by subspace iteration from V, which needs only products."""
        for _ in range(_SWEEPS):
            V = V if outside is None else orthogonal_part(V, outside)
            V = self._B.adjoint(self._B.project(V))
            V = svd(V if outside is None else orthogonal_part(V, outside))[0]
        return V

    def least_share(self, outside: Array) -> Array:
        """Where A varies least beside B, however little that is."""
        T = self._whitener(complement(outside))
        return _unit_columns(T @ eigh(T.T @ self.scatters[0] @ T)[1])

    @cached_property
    def rare(self) -> Array:
        """Where a few cannot-links vary and little else does, as along a rare feature.

        The minima that they make can be far the lowest, but their basins are narrow.
        """
        T = self._whitener(np.eye(self._B.shape[1]))
        # A few columns at a time, since the whole image is as large as the differences.
        squares = sum(self._B.image(T[:, part])[1] for part in blocks(T.shape[1], 1, self._rank))
        leverage = squares * _inverse_lengths(self._B)
        rarest = self._B.take(np.argsort(-leverage, kind="stable")[:_RARE_LINKS])
        return _unit_columns(T @ (rarest.dense() @ T).T)

    def _whitener(self, basis: Array) -> Array:
        values, vectors = eigh(basis.T @ np.add(*self.scatters) @ basis)
        kept = values > _UNRESOLVED * abs(values[-1])
        return basis @ vectors[:, kept] / np.sqrt(values[kept])


def novel(candidates: Array, W: Array) -> Array:
    """The candidates that reach well outside W, less their part within it."""
    return _unit_columns(orthogonal_part(candidates, W), shortest=_NOVEL)


def distinct(candidates: Array) -> Array:
    """Orthonormal columns from the candidates, skipping each that repeats the earlier ones."""
    W = candidates[:, :0]
    for column in candidates.T:
        W = np.c_[W, novel(column[:, None], W)]
    return W


def grown(candidates: Array, rank: int, loss: Callable[[Array], float]) -> Array:
    """Up to `rank` orthonormal columns, each the candidate that adds best to those before it."""
    W = candidates[:, :0]
    while W.shape[1] < rank and (candidates := novel(candidates, W)).size:
        W = min((np.c_[W, column] for column in candidates.T), key=loss)
    return W


def exchanges(W: Array, entering: Array) -> Iterator[Array]:
    """W with one column replaced: the first directions, and the outermost columns, go first."""
    last = W.shape[1] - 1
    moves = product(range(entering.shape[1]), range(last + 1))
    for i, j in sorted(moves, key=lambda move: move[0] + min(move[1], last - move[1])):
        yield np.c_[W[:, :j], entering[:, i], W[:, j + 1 :]]


def _unit_columns(V: Array, shortest: float = 0.0) -> Array:
    lengths = np.linalg.norm(V, axis=0)
    return V[:, lengths > shortest] / lengths[lengths > shortest]


def _inverse_lengths(rows: Rows) -> Array:
    return (rows.norms > 0) / np.where(rows.norms > 0, rows.norms, 1.0)
