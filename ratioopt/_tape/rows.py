"""Products of sparse rows, without the cost of SciPy's constructors."""

import numpy as np

from ratioopt._conic import Expression
from ratioopt._core.arrays import Array


def composed(outer: Expression, inner: Expression) -> Expression:
    """`outer` applied to the entries of `inner`, with duplicates summed and zeros dropped."""
    order, counts = inner.rows.argsort(kind="stable"), np.bincount(inner.rows, minlength=len(inner))
    each = counts[outer.columns]
    left = np.repeat(np.arange(len(each)), each)
    right = order[(counts.cumsum()[outer.columns] - each.cumsum())[left] + np.arange(len(left))]
    offset = outer.offset.astype(np.result_type(outer.offset, outer.values, inner.offset))
    np.add.at(offset, outer.rows, outer.values * inner.offset[outer.columns])
    values = outer.values[left] * inner.values[right]
    return merged(Expression(outer.rows[left], inner.columns[right], values, offset))


def merged(z: Expression) -> Expression:
    """The same expression, sorted by row, with duplicates summed and zeros dropped."""
    width = z.columns.max(initial=0) + 1
    keys, values = z.rows * np.int64(width) + z.columns, z.values
    if not (keys[1:] > keys[:-1]).all():
        keys, inverse = np.unique(keys, return_inverse=True)
        values = np.zeros(len(keys), values.dtype)
        np.add.at(values, inverse, z.values)
    kept = values != 0
    rows, columns = np.divmod(keys[kept], width)
    return Expression(rows, columns, values[kept], z.offset)


def gathered(z: Expression, index: Array) -> Expression:
    """The entries at these positions."""
    index, count = index.ravel(), index.size
    if count == len(z) and (index == np.arange(count)).all():
        return z
    return composed(Expression(np.arange(count), index, np.ones(count), np.zeros(count)), z)


def interleaved(*parts: Expression) -> Expression:
    """The first entry of each part, then the second of each, and so on."""
    count, length = len(parts), len(parts[0])
    order = np.arange(count * length).reshape(length, count).T.ravel()
    return Expression.stack(parts).placed(order, count * length)


def summed(z: Expression, groups: Array, count: int) -> Expression:
    """The sum of the entries of each group."""
    return Expression(groups[z.rows], z.columns, z.values, np.bincount(groups, z.offset, count))


def columns_where(z: Expression, kept: Array) -> Expression:
    """With only those coefficients at which the boolean array is true."""
    return Expression(z.rows[kept], z.columns[kept], z.values[kept], z.offset)


def times_i(z: Expression) -> Expression:
    return Expression(z.rows, z.columns, 1j * z.values, 1j * z.offset)


def real_and_imaginary(z: Expression) -> tuple[Expression, Expression]:
    real, imaginary = (
        merged(Expression(z.rows, z.columns, part(z.values), part(z.offset)))
        for part in (np.real, np.imag)
    )
    return real, imaginary
