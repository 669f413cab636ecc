"""Affine functions of a programme's variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ratioopt._core.arrays import Array

_FEW = 5000  # entries, up to which sorting them is quicker than SciPy's conversion


@dataclass(frozen=True, eq=False)
class Expression:
    """A vector of affine functions of a `Programme`'s variables.

    Expressions add and subtract, also with arrays, and scale by a number or entry by entry. One of
    length 1 is repeated to match a longer one. They are kept as coordinate lists, since a small
    programme would spend most of its time in the constructors of sparse arrays.
    """

    rows: Array
    columns: Array
    values: Array
    offset: Array

    __array_ufunc__ = None  # so that an array times an expression is an expression

    @classmethod
    def of(cls, matrix: Array | sparse.sparray, offset: Array | float = 0.0) -> Expression:
        """Return ``matrix @ x.ravel() + offset``, for a dense or sparse matrix."""
        if isinstance(matrix, np.ndarray):
            rows, columns = np.nonzero(matrix)
            values = matrix[rows, columns]
        else:
            matrix = matrix.tocsr()
            rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
            columns, values = matrix.indices, matrix.data
        return cls(rows, columns, values, np.zeros(matrix.shape[0]) + offset)

    @classmethod
    def constant(cls, offset: ArrayLike) -> Expression:
        """Return a constant vector."""
        none = np.empty(0, int)
        return cls(none, none, np.empty(0), np.array(offset, dtype=float).ravel())

    @classmethod
    def _identity(cls, count: int, first: int = 0) -> Expression:
        """Return `count` variables, from the one at position `first`."""
        index = np.arange(count)
        return cls(index, first + index, np.ones(count), np.zeros(count))

    @classmethod
    def stack(cls, parts: Sequence[Expression]) -> Expression:
        """Return the entries of all the parts, in order."""
        starts = np.cumsum([0, *map(len, parts)])
        return cls(
            np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.offset for part in parts]),
        )

    def sum(self) -> Expression:
        """Return the sum of the entries."""
        rows = np.zeros(len(self.rows), int)
        return Expression(rows, self.columns, self.values, self.offset.sum(keepdims=True))

    def placed(self, positions: Array, length: int) -> Expression:
        """Return a vector of zeros with these entries at the distinct `positions`."""
        offset = np.zeros(length)
        offset[positions] = self.offset
        return Expression(positions[self.rows], self.columns, self.values, offset)

    def where(self, kept: Array) -> Expression:
        """Return the entries at which the boolean array `kept` is true."""
        chosen, position = kept[self.rows], np.cumsum(kept) - 1
        return Expression(
            position[self.rows[chosen]],
            self.columns[chosen],
            self.values[chosen],
            self.offset[kept],
        )

    def at(self, variables: Array) -> Array:
        """Return the entries' values."""
        products = self.values * variables[self.columns]
        return self.offset + np.bincount(self.rows, products, len(self))

    def _least(self, lower: Array, upper: Array) -> Array:
        """Return the least value of each entry, for variables within these limits."""
        ends = np.where(self.values > 0, lower[self.columns], upper[self.columns])
        ends[self.values == 0] = 0.0
        return self.offset + np.bincount(self.rows, self.values * ends, len(self))

    def _combined(self, weights: Array, width: int) -> Array:
        """Return the coefficients of ``weights @ self``, and last its constant."""
        sums = np.bincount(self.columns, self.values * weights[self.rows], width)
        return np.append(sums, weights @ self.offset)

    def _homogenised(self, width: int) -> Expression:
        """Return the same with each constant as the coefficient of one more variable."""
        (rows,) = np.nonzero(self.offset)
        return Expression(
            np.concatenate([self.rows, rows]),
            np.concatenate([self.columns, np.full(len(rows), width)]),
            np.concatenate([self.values, self.offset[rows]]),
            np.zeros(len(self)),
        )

    def matrix(self, width: int, layout: type = sparse.csr_array) -> sparse.csr_array:
        """Return the coefficients, shape (len(self), width), in CSR or CSC `layout`."""
        shape, by_rows = (len(self), width), layout is sparse.csr_array
        major, minor = (self.rows, self.columns) if by_rows else (self.columns, self.rows)
        if len(major) <= _FEW:
            order = np.argsort(keys := major.astype(np.int64) * max(shape) + minor, kind="stable")
            if np.diff(keys[order]).all():
                starts = np.searchsorted(major[order], np.arange(shape[not by_rows] + 1))
                return layout((self.values[order], minor[order], starts), shape=shape)
        return layout((self.values, (self.rows, self.columns)), shape=shape)

    def dense(self, width: int) -> Array:
        """Return the coefficients as an ndarray."""
        sums = np.bincount(self.rows * width + self.columns, self.values, len(self) * width)
        return sums.astype(float, copy=False).reshape(len(self), width)

    def _repeated(self, length: int) -> Expression:
        if len(self) != 1 or length == 1:
            return self
        rows = np.repeat(np.arange(length), len(self.rows))
        columns, values = np.tile(self.columns, length), np.tile(self.values, length)
        return Expression(rows, columns, values, np.repeat(self.offset, length))

    def __len__(self) -> int:
        return len(self.offset)

    def __add__(self, other: Expression | Array | float) -> Expression:
        if not isinstance(other, Expression):
            left = self._repeated(np.size(other))
            return Expression(left.rows, left.columns, left.values, left.offset + other)
        left, right = self._repeated(len(other)), other._repeated(len(self))
        return Expression(
            np.concatenate([left.rows, right.rows]),
            np.concatenate([left.columns, right.columns]),
            np.concatenate([left.values, right.values]),
            left.offset + right.offset,
        )

    def __mul__(self, factors: Array | float) -> Expression:
        each = factors[self.rows] if isinstance(factors, np.ndarray) else factors
        return Expression(self.rows, self.columns, each * self.values, factors * self.offset)

    __radd__ = __add__
    __rmul__ = __mul__

    def __abs__(self) -> Expression:
        """The sizes of the coefficients, which is no function of the entries' values."""
        return Expression(self.rows, self.columns, np.abs(self.values), np.abs(self.offset))

    def __neg__(self) -> Expression:
        return self * -1.0

    def __sub__(self, other: Expression | Array | float) -> Expression:
        return self + -other

    def __rsub__(self, other: Array | float) -> Expression:
        return -self + other
