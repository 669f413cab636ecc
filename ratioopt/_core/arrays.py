"""The array type, and the few reductions that every layer needs."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
# x as a user sees it: an array, real or complex, or on a product of domains a tuple of variables.
# It is `Any` because every caller would have to narrow a union.
Variable = Any

EPS = float(np.finfo(float).eps)
TINY = 1e-300


def inner(a: Array, b: Array) -> float:
    return float(np.vdot(a, b).real)


def norm(a: Array) -> float:
    """The Frobenius norm, at a third of the call overhead of `numpy.linalg.norm`."""
    return math.sqrt(np.vdot(a, a).real)


def as_columns(a: Array) -> Array:
    """View a vector as a one-column matrix, so that its entries count as rows."""
    return a[:, None] if a.ndim == 1 else a


def squared_row_norms(a: Array) -> Array:
    a = as_columns(a)
    if a.dtype.kind == "c":
        return squared_row_norms(a.real) + squared_row_norms(a.imag)
    return np.einsum("ij,ij->i", a, a)


def scale_rows(factors: Array, a: Array) -> Array:
    return factors * a if a.ndim == 1 else factors[:, None] * a


def select(a: Array, chosen: Array | slice) -> Array:
    """``a[chosen]``, several times as fast for a long, narrow array."""
    if isinstance(chosen, slice):
        return a[chosen]
    return a.compress(chosen, axis=0) if chosen.dtype == bool else a.take(chosen, axis=0)


def finite_slope(slope: Array) -> Array:
    """Make the vertical entries of a gradient merely steep, as at the zero of a square root."""
    finite = np.isfinite(slope)
    if finite.all():
        return slope
    steep = 1e3 * (np.abs(slope[finite]).max(initial=0.0) or 1.0)
    return np.clip(slope, -steep, steep)


def as_double(a: ArrayLike) -> Array:
    """float64, or complex128 for complex values."""
    a = np.asarray(a)
    return a.astype(complex if a.dtype.kind == "c" else float, copy=False)


def arrays_of(x: Variable) -> list[Array]:
    return [array for part in x for array in arrays_of(part)] if isinstance(x, tuple) else [x]


def refilled(x: Variable, arrays: Iterator[object]) -> Variable:
    """A variable with the same nesting of tuples as x, filled with these arrays."""
    return tuple(refilled(part, arrays) for part in x) if isinstance(x, tuple) else next(arrays)


def mapped(function: Callable[[Array], object], x: Variable) -> Variable:
    return refilled(x, map(function, arrays_of(x)))


def as_stacked(a: Array) -> Array:
    """The real part above the imaginary part. A real array stays as it is."""
    return np.concatenate([a.real, a.imag]) if a.dtype.kind == "c" else a


def from_stacked(a: Array) -> Array:
    return a[: len(a) // 2] + 1j * a[len(a) // 2 :]
