"""Decompositions with one fallback driver.

NumPy goes first everywhere: SciPy's wheels bring a second BLAS, whose threads fight NumPy's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array, as_columns
from ratioopt._core.errors import NumericalError

Eigh = Callable[[Array], tuple[Array, Array]]

# From this many entries a tall matrix is orthonormalised faster through its Gram matrix, which
# costs no accuracy while its eigenvalues are within the given share of each other.
_TALL_ENTRIES, _WELL_CONDITIONED = 2**12, 0.01
# `eigh` resolves eigenvalues down to this share of the largest to about ten digits.
_RESOLVED = 1e-6


def _with_fallback(name: str, matrix: Array, options: dict[str, Any], **fallback: str) -> Any:
    if not np.isfinite(matrix).all():
        raise NumericalError(f"{name} met a matrix that is not finite. Rescale the data.")
    try:
        return getattr(np.linalg, name)(matrix, **options)
    except np.linalg.LinAlgError:
        import scipy.linalg

        try:
            return getattr(scipy.linalg, name)(matrix, **options, **fallback)
        except np.linalg.LinAlgError as error:
            raise NumericalError(
                f"{name} of a {matrix.shape} matrix did not converge with either LAPACK driver. "
                "Standardise the features, or remove extreme values."
            ) from error


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin SVD ``(U, s, Vt)``."""
    return _with_fallback("svd", matrix, {"full_matrices": False}, lapack_driver="gesvd")


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues, and eigenvectors, of a symmetric matrix."""
    # With the large entries first, LAPACK keeps the small eigenvalues of features in mixed units.
    order = np.argsort(-np.abs(matrix.diagonal()), kind="stable")
    values, vectors = _with_fallback("eigh", matrix[order][:, order], {}, driver="ev")
    return values, vectors[np.argsort(order)]


def lowest_eigenvectors(matrix: Array, count: int, decompose: Eigh = eigh) -> Array:
    """Those of a symmetric matrix, accurate also where they lie among features in small units.

    There LAPACK's errors, which go with the largest eigenvalue, would swamp them. But they lead in
    the inverse of a shifted matrix, and inverting through Cholesky's factor does not mind units.
    """
    sizes = np.sort(np.abs(matrix.diagonal()))
    shift = sizes[count - 1] or sizes[sizes > 0].min(initial=0.0)
    while 0 < shift < _RESOLVED * sizes[-1]:
        try:
            root = np.linalg.cholesky(matrix + shift * np.eye(len(matrix)))
        except np.linalg.LinAlgError:
            shift *= 100
            continue
        units = np.linalg.norm(root, axis=1)
        inverse = np.linalg.inv((matrix + 2 * shift * np.eye(len(matrix))) / np.outer(units, units))
        inverse /= np.outer(units, units)
        # One more product makes the tiny entries, on the large features, accurate too.
        W = inverse @ eigh(inverse)[1][:, ::-1][:, :count]
        return W @ np.linalg.inv(np.linalg.qr(W, mode="r"))
    return decompose(matrix)[1][:, :count].copy()


def fast_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin SVD, through the Gram matrix where the matrix is tall and that costs no accuracy."""
    if matrix.size > _TALL_ENTRIES and len(matrix) > 2 * matrix.shape[1]:
        values, vectors = eigh(matrix.conj().T @ matrix)
        if values[0] > _WELL_CONDITIONED * values[-1]:
            values, vectors = np.sqrt(values[::-1]), vectors[:, ::-1]
            return matrix @ (vectors / values), values, vectors.conj().T
    return svd(matrix)


def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal columns."""
    left, _, right = fast_svd(matrix)
    return left @ right


def dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def real_form(matrix: Any) -> Any:
    """The real matrix, dense or sparse, that acts on stacked arrays as `matrix` does on complex."""
    blocks = [[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]
    return sparse.block_array(blocks, format="csr") if sparse.issparse(matrix) else np.block(blocks)


def complement(basis: Array) -> Array:
    """An orthonormal basis of everything orthogonal to the independent columns of `basis`."""
    return np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]


def orthogonal_part(V: Array, basis: Array) -> Array:
    """V less its part along the orthonormal columns of `basis`."""
    return V - basis @ (basis.conj().T @ V)


def fix_signs(vectors: Array) -> Array:
    """Flip columns so that the largest entry of each is positive."""
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=0)[None], axis=0)
    return vectors * np.where(largest < 0, -1.0, 1.0)


def largest_angle(a: Array, b: Array) -> float:
    """The largest principal angle between two column spaces, in radians."""
    a, b = polar(as_columns(a)), polar(as_columns(b))
    return float(np.arcsin(min(svd(orthogonal_part(b, a))[1][0], 1.0)))
