"""Evidence of convexity. A quadratic form is judged in the units that give it a unit diagonal."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.tolerances import DENSE_LIMIT, PROBE_SEED
from ratioopt._numerics.linalg import dense, eigh
from ratioopt._numerics.rank import eigenvalue_noise, exceeds, unit_diagonal

Matrix: TypeAlias = Array | sparse.csr_array

_DISTANCES = 10 ** np.arange(-12, 12, 0.25)  # along a line, since a bend may lie at any scale
_MOST_ENTRIES = 2**16  # of an argument with which so many values are cheap
_BENT = 1e-9  # a chord this far below the function, relatively, refutes convexity


def bends_down(value: Callable[[Array], float], shape: tuple[int, ...]) -> bool:
    """Whether a function is seen not to be convex, on a line through 0, or is too large to test."""
    if math.prod(shape) > _MOST_ENTRIES:
        return True
    t, rng = np.r_[-_DISTANCES[::-1], _DISTANCES], np.random.default_rng(PROBE_SEED)
    shares = np.diff(t)[:-1] / (t[2:] - t[:-2])
    for direction in (np.ones(shape), rng.standard_normal(shape)):
        with np.errstate(all="ignore"):
            y = np.array([value(length * direction) for length in t])
            below = y[1:-1] - (1 - shares) * y[:-2] - shares * y[2:]
            # Near 0 the value may come from cancellation, so allow the rounding of that at 1.
            if (below > _BENT * np.abs(y[1:-1]) + 100 * EPS * abs(value(direction))).any():
                return True
    return False


def is_semidefinite(A: Matrix, precision: float) -> bool:
    """Whether no eigenvalue is below 0 by more than the rounding of the entries explains."""
    diagonal = A.diagonal()
    if diagonal.min() < 0 or abs(A[np.flatnonzero(diagonal == 0)]).sum():
        return False
    if _stays_sparse(A):
        return _sparse_root(A, precision) is not None
    return exceeds(unit_diagonal(dense(A))[0], -eigenvalue_noise(len(diagonal), precision))


def convex_root(A: Matrix, precision: float) -> Matrix | None:
    """R for which ``R.T @ R - A`` is semidefinite, and 0 if A is; or None if A is too large."""
    if _stays_sparse(A):
        return _sparse_root(A, precision)
    scaled, units = unit_diagonal(dense(A))
    noise = eigenvalue_noise(len(units), precision)
    if exceeds(scaled, noise):
        return np.linalg.cholesky(scaled).T * units
    values, vectors = eigh(scaled)
    # Drop only eigenvalues that are rounding, since dropping others would weaken the bound.
    kept = values > eigenvalue_noise(len(units), 0.0)
    return (vectors[:, kept] * np.sqrt(values[kept])).T * units * (scaled != 0).any(axis=0)


def _stays_sparse(A: Matrix) -> bool:
    return not isinstance(A, np.ndarray) and A.shape[0] > DENSE_LIMIT


def _sparse_root(A: sparse.csr_array, precision: float) -> sparse.csr_array | None:
    """By an LU factorisation that pivots on the diagonal, and so is Cholesky's if it can be."""
    from scipy.sparse.linalg import splu

    units, n = np.sqrt(np.abs(A.diagonal())), A.shape[0]
    inverse = sparse.diags_array(1 / np.where(units > 0, units, 1.0))
    shifted = inverse @ A @ inverse + eigenvalue_noise(1, precision) * sparse.eye_array(n)
    lu = splu(shifted.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    pivots = lu.U.diagonal()
    if pivots.min() <= 0 or (lu.perm_r != lu.perm_c).any():
        return None
    root = sparse.diags_array(pivots**-0.5) @ sparse.csc_array(lu.U)[:, lu.perm_c]
    return sparse.csr_array(root @ sparse.diags_array(units))
