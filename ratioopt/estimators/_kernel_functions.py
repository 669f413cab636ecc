"""Named and callable kernels, evaluated a block of rows at a time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import kernel_metrics, pairwise_distances, pairwise_kernels

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.errors import InputError
from ratioopt._numerics.linalg import dense
from ratioopt._rows.kernels import blocks
from ratioopt.problems._partitions.kernels import squared_norms

NAMES = (*kernel_metrics(), "precomputed")
_SHIFT_INVARIANT = ("linear", "rbf", "laplacian")  # linear: as far as distances go
_ON_COUNTS = ("chi2", "additive_chi2")
_SAMPLE_SIZE = 1000  # rows, whose pairs fix a median to a few percent


@dataclass(frozen=True)
class KernelFunction:
    """k(x, y), for rows that have been through `prepare`.

    Attributes
    ----------
    kernel : str or callable
    params : mapping
        Keyword arguments of the kernel.
    origin : ndarray or None
        Subtracted from every row, so that a large offset does not swamp the distances.
    """

    kernel: str | Callable[..., Any]
    params: Mapping[str, Any]
    origin: Array | None

    def prepare(self, X: Any) -> Any:
        """A float64 copy of the rows, measured from `origin`."""
        if self.origin is not None:
            return dense(X) - self.origin
        if self.kernel in _ON_COUNTS:
            if X.min() < 0:
                raise InputError(
                    f"X has negative entries, but kernel={self.kernel!r} needs counts."
                )
            X = dense(X)
        X = X.astype(float)
        if sparse.issparse(X) and max(X.nnz, *X.shape) < 2**31:  # as scikit-learn's kernels need
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X

    def map_blocks(self, function: Callable[[Any], Array], X: Any, width: int, span: int) -> Array:
        """`function` of the prepared rows, of shape (n, width). It may use `span` entries a row."""
        stays_sparse = sparse.issparse(X) and sparse.issparse(self.prepare(X[:1]))
        result = np.empty((X.shape[0], width))
        for block in blocks(X.shape[0], max(span, 1 if stays_sparse else X.shape[1])):
            result[block] = function(self.prepare(X[block]))
        return result

    def __call__(self, A: Any, B: Any) -> Array:
        values: Any
        with np.errstate(all="ignore"):
            if self.kernel == "linear":
                values = dense(A @ B.T)
            elif isinstance(self.kernel, str):
                if self.kernel in _ON_COUNTS:  # scikit-learn's loop refuses a read-only array
                    A, B = np.require(A, requirements="W"), np.require(B, requirements="W")
                values = pairwise_kernels(A, B, self.kernel, filter_params=True, **self.params)
            elif _takes_matrices(self._call, A):
                values = dense(self._call(A, B))
            else:
                others = list(dense(B))
                values = [[self._call(a, b) for b in others] for a in dense(A)]
        return self._checked(values, (A.shape[0], B.shape[0]))

    def diagonal(self, A: Any) -> Array:
        if self.kernel == "linear":
            return squared_norms(A)
        if self.kernel in ("rbf", "laplacian", "chi2"):
            return np.ones(A.shape[0])
        if callable(self.kernel) and not _takes_matrices(self._call, A):
            return self._checked([self._call(a, a) for a in dense(A)], A.shape[:1])
        parts = (A[part] for part in blocks(A.shape[0], 1, 128))
        return np.concatenate([self(rows, rows).diagonal() for rows in parts])

    def _call(self, A: Any, B: Any) -> Any:
        assert callable(self.kernel)
        return self.kernel(A, B, **self.params)

    def _checked(self, values: Any, shape: tuple[int, ...]) -> Array:
        values = np.asarray(values)
        if values.size != np.prod(shape) or values.dtype.kind not in "biuf":
            raise InputError("kernel must return one real number for each pair of rows.")
        if not np.isfinite(values).all():
            raise InputError("kernel returned NaN or infinity. Rescale X, or check the kernel.")
        return values.astype(float, copy=False).reshape(shape)


def _takes_matrices(kernel: Callable[[Any, Any], Any], A: Any) -> bool:
    """scikit-learn has two conventions: SVC passes two matrices, and KernelPCA two rows.

    The probe's sizes differ from each other and from the width, so that no function of two rows
    gives their shape by accident. A real fault shows again when the kernel is called on rows.
    """
    rows, columns = [size for size in (2, 3, 4) if size != A.shape[1]][:2]
    with suppress(Exception):
        return np.shape(kernel(A[[0] * rows], A[[0] * columns])) == (rows, columns)
    return False


def choose_origin(kernel: Any, X: Any) -> Array | None:
    """The median, which outliers do not move, for the kernels that a shift does not change."""
    if kernel not in _SHIFT_INVARIANT or sparse.issparse(X):
        return None
    return np.median(X[_sample_rows(X.shape[0])].astype(float), axis=0)


def default_gamma(kernel: Any, X: Any, weights: Array, origin: Array | None) -> float | None:
    """One over the median distance where gamma is a width, and otherwise scikit-learn's default."""
    if kernel not in ("rbf", "laplacian"):
        per_feature = kernel in ("poly", "polynomial", "sigmoid")
        return 1 / X.shape[1] if per_feature else 1.0 if kernel == "chi2" else None
    return median_gamma(kernel, X, weights, origin)


def median_gamma(kernel: Any, X: Any, weights: Array, origin: Array | None) -> float:
    """One over the median distance in the exponent of the RBF, Laplacian or χ² kernel."""
    rows = _sample_rows(X.shape[0])
    points = KernelFunction(kernel, {}, origin).prepare(X[rows])
    first, second = np.triu_indices(len(rows), 1)
    if kernel == "rbf":
        norms = squared_norms(points)
        sizes = norms[first] + norms[second]
        distances = sizes - 2 * dense(points @ points.T)[first, second]
        apart = distances > 256 * EPS * sizes
    elif kernel == "chi2":
        distances = -KernelFunction("additive_chi2", {}, None)(points, points)[first, second]
        apart = distances > 0
    else:
        distances = pairwise_distances(points, metric="manhattan")[first, second]
        apart = distances > 0
    if not apart.any():
        return 1.0
    w = weights[rows] / weights[rows].max()
    return 1 / _weighted_median(distances[apart], (w[first] * w[second])[apart])


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    middle = np.searchsorted(cumulative, cumulative[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())


def _sample_rows(n: int) -> Array:
    """The seed is fixed, so that the kernel does not depend on `random_state`."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, _SAMPLE_SIZE), replace=False))
