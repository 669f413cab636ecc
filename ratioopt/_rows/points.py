"""The data matrix X behind a set of rows: tiny, dense, memory-mapped or sparse.

An *index* picks rows from it: shape (m, 1) for rows of X, (m, 2) for differences of two.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.inputs import COPIED, Matrix
from ratioopt._numerics.linalg import eigh
from ratioopt._rows.incidence import Incidence, SparseIncidence
from ratioopt._rows.kernels import (
    CACHED,
    blocks,
    gather_from,
    gram_of,
    laplacian_gram,
    laplacian_serves,
    squared_norms_of,
)

# Data up to this many entries are copied once, to centred float64, and then need no care.
SMALL = COPIED
SURVEYED_ROWS = 256  # enough to tell the middle and the spread of the data
_FLOAT32_RANGE = 1e12  # squares of entries up to this, and sums of them, are finite in float32
_HARMLESS_OFFSET = 4  # times the spread: it costs a product under one digit
_SPARSE_GRAM_DENSITY = 0.02  # above it, BLAS on dense blocks beats sparse products
_WORTHWHILE_REDUCTION = 4  # large data are stored in a basis only if they shrink this much


def rounding_of(X: Matrix) -> float:
    return float(np.finfo(X.dtype).eps) if X.dtype.kind == "f" else EPS


def suits_float32(spread: float) -> bool:
    return 1 / _FLOAT32_RANGE < spread < _FLOAT32_RANGE


def working_form(X: Matrix, middle: Array, spread: float) -> tuple[DTypeLike, Array | None]:
    """The dtype of products with X, and the centre to subtract if an offset would swamp them."""
    single = X.dtype == np.float32 and X.size > SMALL and suits_float32(spread)
    dtype = np.float32 if single else float
    return dtype, middle.astype(dtype) if np.abs(middle).max() > _HARMLESS_OFFSET * spread else None


class Points(ABC):
    """An (n, p) matrix. Small results come back as NumPy arrays.

    Attributes
    ----------
    dtype : dtype
        What the large products are computed in.
    rounding : float
        The relative precision that the data came with.
    offset : ndarray or float
        The typical row, where the points are centred.
    spread : float
        The size of the entries, less that row.
    local : bool
        Whether the data may be gathered in this process.
    """

    shape: tuple[int, int]
    dtype: DTypeLike
    rounding: float
    offset: Array | float = 0.0
    spread = 1.0
    local = True

    @abstractmethod
    def times(self, W: Array) -> Array:
        """``X @ W``, shape (n, r). Centred points may add the same vector to every row."""

    @abstractmethod
    def adjoint(self, Z: Array) -> Array:
        """``X.T @ Z``, shape (p, r)."""

    @abstractmethod
    def gather(self, index: Array) -> Array:
        """The indexed rows as a new dense array, shape (m, p)."""

    def squared_norms(self, index: Array) -> Array:
        """The squared length of each indexed row, shape (m,)."""
        return squared_norms_of(self.gather, self.shape[1], index)

    def gram(self, index: Array, weights: Array, dtype: DTypeLike) -> Array:
        """``sum(w * outer(d, d))`` over the indexed rows d, shape (p, p), in precision `dtype`."""
        return gram_of(self.gather, self.shape[1], index, weights, dtype)

    def eigh(self, gram: Array) -> tuple[Array, Array]:
        """Decompose a matrix that only steers, wherever that is quickest."""
        return eigh(gram)

    def incidence(self, index: Array, scale: Array | None) -> Incidence:
        """What turns the result of `times` into that for the indexed rows, times `scale`."""
        return SparseIncidence(index, scale, self.shape[0], self.dtype)

    def subset(self, index: Array) -> Points | None:
        """The indexed rows as points of their own, if a pass over those is cheaper."""
        return DensePoints(self.gather(index), rounding=self.rounding)

    def in_basis(self, basis: Array) -> Points | None:
        """``X @ basis`` as points of their own, if they are worth their memory."""
        if not (self.local and self._worth_storing(basis)):
            return None
        return DensePoints(self.times(basis), rounding=self.rounding)

    def _worth_storing(self, basis: Array) -> bool:
        n, p = self.shape
        return n * p <= SMALL or _WORTHWHILE_REDUCTION * basis.shape[1] <= p


class TinyPoints(Points):
    """The rows of D written out, where they are so few that call overhead outweighs all else."""

    LIMIT = CACHED

    def __init__(self, D: Array) -> None:
        self.D, self.shape, self.dtype, self.rounding = D, (len(D), D.shape[1]), float, EPS

    def times(self, W: Array) -> Array:
        return self.D @ W

    def adjoint(self, Z: Array) -> Array:
        return self.D.T @ Z

    def gather(self, index: Array) -> Array:
        return gather_from(self.D, index)

    def gram(self, index: Array, weights: Array, dtype: DTypeLike) -> Array:
        rows = self.gather(index)
        gram = (rows.T * weights) @ rows
        return (gram + gram.T) / 2


class DensePoints(Points):
    """An array in memory or memory-mapped. A large one is never copied, only read in blocks.

    A small one is centred in a copy, or in place if it is a `spare` copy already.
    """

    def __init__(
        self, X: Array, *, centre: bool = False, rounding: float | None = None, spare: bool = False
    ) -> None:
        self.shape = X.shape[0], X.shape[1]
        self.rounding = rounding or rounding_of(X)
        sample = X[:: max(1, len(X) // SURVEYED_ROWS)].astype(float)
        # A median leaves constant columns exactly zero, and ignores outliers.
        middle = np.median(sample, axis=0) if centre else np.zeros(X.shape[1])
        self.offset, self.spread = middle, np.abs(sample - middle).max()
        if X.size <= SMALL:
            spare &= X.dtype == float and X.flags.c_contiguous and X.flags.writeable
            self.X = np.subtract(X, middle, out=X if spare else None, dtype=float, order="C")
            self.dtype, self._centre = float, None
        else:
            self.X = X
            self.dtype, self._centre = working_form(X, middle, self.spread)

    @cached_property
    def _single(self) -> Array:
        return self.X.astype(np.float32)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_single"}

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        for part in blocks(*self.shape, SMALL):
            block = self.X[part].astype(self.dtype, copy=False)
            yield part, block if self._centre is None else block - self._centre

    def times(self, W: Array) -> Array:
        W = W.astype(self.dtype, copy=False)
        if self.X.size <= 2 * CACHED:
            return self.X @ W
        product = np.empty((self.shape[0], W.shape[1]), self.dtype)
        for part, block in self._blocks():
            product[part] = (W.T @ block.T).T  # BLAS is a third faster with the thin factor first
        return product

    def adjoint(self, Z: Array) -> Array:
        Z = Z.astype(self.dtype, copy=False)
        if self.X.size <= 2 * CACHED:
            return self.X.T @ Z
        total = np.zeros((Z.shape[1], self.shape[1]))
        for part, block in self._blocks():
            total += Z[part].T @ block
        return total.T

    def gather(self, index: Array) -> Array:
        return gather_from(self.X, index, self.dtype)

    def gram(self, index: Array, weights: Array, dtype: DTypeLike) -> Array:
        as_held = self._centre is None and self.X.dtype == self.dtype and self.X.flags.c_contiguous
        X = self.X
        if X.size <= SMALL and len(index) >= len(X) and dtype == np.float32:
            X = self._single  # round the rows once, not for each link
        exact = np.result_type(self.dtype if X is self.X else dtype, dtype)
        if as_held and X.dtype == exact and laplacian_serves(X, index, weights):
            return laplacian_gram(X, index, weights, dtype)
        return gram_of(partial(gather_from, X, dtype=exact), self.shape[1], index, weights, dtype)


class SparsePoints(Points):
    """A CSR array, which is never made dense."""

    def __init__(self, X: sparse.csr_array) -> None:
        self.X, self.shape, self.dtype = X.astype(float, copy=False), X.shape, float
        self.rounding = rounding_of(X)

    def times(self, W: Array) -> Array:
        return self.X @ W

    def adjoint(self, Z: Array) -> Array:
        return self.X.T @ Z

    def pick(self, index: Array) -> sparse.csr_array:
        rows = self.X[index[:, 0]]
        return rows - self.X[index[:, 1]] if index.shape[1] == 2 else rows

    def gather(self, index: Array) -> Array:
        return self.pick(index).toarray()

    def gram(self, index: Array, weights: Array, dtype: DTypeLike) -> Array:
        n, p = self.shape
        if self.X.nnz > _SPARSE_GRAM_DENSITY * n * p:
            return super().gram(index, weights, dtype)
        total = np.zeros((p, p))
        for part in blocks(len(index), self.X.nnz // n + 1):
            rows = self.pick(index[part])
            total += (rows.T @ (sparse.diags_array(weights[part]) @ rows)).toarray()
        return (total + total.T) / 2

    def subset(self, index: Array) -> None:
        return None

    def squared_norms(self, index: Array) -> Array:
        parts = blocks(len(index), self.X.nnz // self.shape[0] + 1)
        return np.concatenate([self.pick(index[part]).power(2).sum(axis=1) for part in parts])
