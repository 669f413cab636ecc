"""A matrix of rows that need not be stored."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ratioopt._core.arrays import Array, as_columns, scale_rows, select, squared_row_norms
from ratioopt._core.device import to_host
from ratioopt._core.inputs import Matrix, as_matrix, check_memory, is_dask, owned
from ratioopt._rows.incidence import Identity, Incidence
from ratioopt._rows.points import SMALL, DensePoints, Points, TinyPoints, blocks, suits_float32
from ratioopt._rows.storage import as_points, check_on_workers, take_rows

_FEW_LINKED = 1 / 4  # up to this share of the rows of large data, the linked ones are copied


class _Frame:
    """Points seen in a basis. Rows that share one also share each pass over the data."""

    def __init__(self, points: Points, basis: Array | None = None) -> None:
        self.points, self.basis = points, basis
        self.width = points.shape[1] if basis is None else basis.shape[1]
        self._last: tuple[bytes, Array] | None = None

    def times(self, W: Array) -> Array:
        # One slot, swapped whole, so that threads can share it.
        key, last = W.tobytes(), self._last
        if last is None or last[0] != key:
            product = self.points.times(W if self.basis is None else self.basis @ W)
            last = self._last = key, product
        return last[1]

    def adjoint(self, Z: Array) -> Array:
        product = self.points.adjoint(Z)
        return product if self.basis is None else self.basis.T @ product

    def gram(self, index: Array, weights: Array, dtype: DTypeLike | None) -> Array:
        dtype = (dtype or self.points.dtype) if suits_float32(self.points.spread) else float
        gram = self.points.gram(index, weights, dtype)
        return gram if self.basis is None else self.basis.T @ gram @ self.basis

    def in_basis(self, basis: Array) -> _Frame:
        basis = basis if self.basis is None else self.basis @ basis
        if not isinstance(basis, np.ndarray):  # an operator, of which a few columns fit at a time
            axes, p = np.eye(basis.shape[1]), self.points.shape[1]
            parts = [self.points.times(basis @ axes[:, part]) for part in blocks(len(axes), p)]
            return _Frame(DensePoints(np.hstack(parts), rounding=self.points.rounding))
        stored = self.points.in_basis(basis)
        return _Frame(stored) if stored else _Frame(self.points, basis)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_last": None}


@dataclass(frozen=True, eq=False)
class Rows:
    """The (m, p) matrix D whose rows are rows of X, or differences of two, times `scale`.

    Attributes
    ----------
    index : ndarray, shape (m, 1) or (m, 2)
        The row of X, or the two rows to subtract.
    lengths_from : Rows, optional
        After a change of basis, the rows whose lengths these keep.
    """

    frame: _Frame
    index: Array
    scale: Array | None = None
    lengths_from: Rows | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.frame.width

    @property
    def points(self) -> Points:
        return self.frame.points

    @cached_property
    def squared_norms(self) -> Array:
        """The squared length of each row, shape (m,)."""
        if self.lengths_from is not None:
            return self.lengths_from.squared_norms
        squares = self.points.squared_norms(self.index)
        return squares if self.scale is None else squares * self.scale**2

    @cached_property
    def norms(self) -> Array:
        return np.sqrt(self.squared_norms)

    @cached_property
    def scatter(self) -> Array:
        """``D.T @ D``, shape (p, p)."""
        return self.gram(dtype=float)

    @cached_property
    def _factors(self) -> tuple[Incidence, _Frame]:
        """``D = incidence @ frame``."""
        m = self.shape[0]
        if self.points.local and m * self.points.shape[1] <= TinyPoints.LIMIT:
            return Identity(np.arange(m)[:, None]), _Frame(TinyPoints(self.dense()))
        return self.points.incidence(self.index, self.scale), self.frame

    def project(self, W: Array) -> Array:
        """``D @ W``, shape (m, r), which may be kept for the latest W. Do not write to it."""
        incidence, frame = self._factors
        Z = incidence.times(frame.times(as_columns(W)))
        return Z[:, 0] if W.ndim == 1 else Z

    def image(self, W: Array) -> tuple[Array, Array]:
        """``D @ W`` and its squared row norms, kept for the latest W. Do not write to them."""
        key, last = (W.shape, W.tobytes()), vars(self).get("_last")
        if last is None or last[0] != key:
            Z = self.project(W)
            last = vars(self)["_last"] = key, Z, squared_row_norms(Z).astype(float, copy=False)
        return last[1:]

    def adjoint(self, Z: Array) -> Array:
        """``D.T @ Z``, shape (p, r)."""
        incidence, frame = self._factors
        product = frame.adjoint(incidence.adjoint(as_columns(Z)))
        return product[:, 0] if Z.ndim == 1 else product

    def gram(self, weights: Array | None = None, *, dtype: DTypeLike | None = None) -> Array:
        """``D.T @ diag(weights) @ D``, shape (p, p). The weights may have either sign."""
        return joint_gram([(self, np.ones(self.shape[0]) if weights is None else weights)], dtype)

    def dense(self) -> Array:
        """D itself, in float64."""
        check_memory(
            8.0 * self.shape[0] * self.points.shape[1], "the differences", "Use fewer links."
        )
        rows = self.points.gather(self.index).astype(float, copy=False)
        rows = rows if self.frame.basis is None else rows @ self.frame.basis
        return rows if self.scale is None else scale_rows(self.scale, rows)

    def take(self, chosen: Array | slice) -> Rows:
        """Some of the rows."""
        chosen = to_host(chosen)
        scale = None if self.scale is None else self.scale[chosen]
        lengths_from = self.lengths_from and self.lengths_from.take(chosen)
        return Rows(self.frame, select(self.index, chosen), scale, lengths_from)

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        """At most `size` of the rows, in storage that makes a pass over them cheap."""
        m = self.shape[0]
        few = self.take(np.sort(rng.choice(m, min(size, m), replace=False)))
        if (points := self.points.subset(few.index)) is None:
            return few
        return Rows(_Frame(points, self.frame.basis), np.arange(few.shape[0])[:, None], few.scale)

    def scaled(self, factors: Array) -> Rows:
        """Each row times its factor. Rows whose factor is zero are dropped."""
        scale = factors if self.scale is None else factors * self.scale
        lengths_from = self.lengths_from and replace(self.lengths_from, scale=scale)
        return Rows(self.frame, self.index, scale, lengths_from).take(factors != 0)

    @staticmethod
    def in_basis(group: Sequence[Rows], basis: Array) -> list[Rows]:
        """``D @ basis`` for each member. They keep their original `norms`."""
        frames = {frame: frame.in_basis(basis) for frame in {rows.frame for rows in group}}
        return [Rows(frames[r.frame], r.index, r.scale, r.lengths_from or r) for r in group]

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def joint_adjoint(pieces: Iterable[tuple[Rows, Array, Array | None]]) -> Array:
    """``sum(D.T @ diag(w) @ Z)``, with one pass over each data matrix."""
    totals: dict[_Frame, Array] = {}
    for rows, Z, weights in pieces:
        incidence, frame = rows._factors
        columns = as_columns(Z)
        spread = (
            incidence.adjoint(columns) if weights is None else incidence.weighted(columns, weights)
        )
        totals[frame] = totals[frame] + spread if frame in totals else spread
    total = reduce(np.add, (frame.adjoint(spread) for frame, spread in totals.items()))
    return total[:, 0] if Z.ndim == 1 else total


def joint_gram(pieces: Iterable[tuple[Rows, Array]], dtype: DTypeLike | None = None) -> Array:
    """``sum(D.T @ diag(w) @ D)``, with one pass over each data matrix."""
    groups: dict[_Frame, list[tuple[Array, Array]]] = {}
    for rows, weights in pieces:
        incidence, frame = rows._factors
        weights = weights if incidence.scale is None else weights * incidence.scale**2
        groups.setdefault(frame, []).append((incidence.index, weights))
    grams = []
    for frame, group in groups.items():
        parts = zip(*group, strict=True)
        index, weights = map(np.concatenate, parts) if len(group) > 1 else group[0]
        grams.append(frame.gram(index, weights, dtype))
    return reduce(np.add, grams)


def as_rows(data: object, name: str) -> Rows:
    """Check a matrix and wrap it. `Rows` pass through."""
    if isinstance(data, Rows):
        return data
    matrix = as_matrix(data, name)  # small dense points are copied anyway
    points = as_points(owned(matrix) if sparse.issparse(matrix) else matrix, name=name)
    return Rows(_Frame(points), np.arange(points.shape[0])[:, None])


def link_rows(X: Matrix, *links: Array) -> list[Rows]:
    """The differences ``X[i] - X[j]`` for each checked (m, 2) array of links into checked X."""
    linked = np.zeros(X.shape[0], dtype=bool)
    for pairs in links:
        if not linked.all():
            linked[pairs] = True
    count = np.count_nonzero(linked)
    few = count * X.shape[1] <= SMALL or count <= _FEW_LINKED * len(linked)
    if copied := few and count < len(linked):
        if is_dask(X):
            check_on_workers(X)  # while the rows still have the caller's positions
        X, position = take_rows(X, np.flatnonzero(linked)), np.cumsum(linked) - 1
        links = tuple(position[pairs] for pairs in links)
    frame = _Frame(as_points(X, centre=True, spare=bool(copied)))
    return [Rows(frame, pairs) for pairs in links]
