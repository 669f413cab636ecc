"""The two ways to hold a kernel: as its Gram matrix, or as the features behind it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse

from ratioopt._core.arrays import Array
from ratioopt._core.errors import warn
from ratioopt._core.inputs import as_symmetric, check_memory, require_in_memory
from ratioopt._numerics.linalg import dense, eigh
from ratioopt._rows.kernels import blocks

_CACHED_ENTRIES = 2**17  # of gathered rows that are used at once
MANY_CLUSTERS = 32  # above this, a sparse product with their members beats a dense one
_PROBED_POINTS = 200  # enough to tell distances from a kernel
_ZERO_DISTANCE = 1e-3  # of the largest: the root of float32's rounding


def squared_norms(X: Any) -> Array:
    """The squared length of each row of a dense or sparse matrix."""
    if scipy.sparse.issparse(X):
        return np.asarray(X.multiply(X).sum(axis=1)).ravel()
    return np.einsum("ij,ij->i", X, X)


class Kernel(ABC):
    """A symmetric n x n matrix K, known through its products, and a positive weight per point."""

    def __init__(self, diagonal: Array, weights: Array | None) -> None:
        self.n = len(diagonal)
        self.diagonal = diagonal
        self.weights = np.ones(self.n) if weights is None else weights
        self.is_uniform = bool(np.all(self.weights == self.weights[0]))

    @abstractmethod
    def combine(self, coefficients: Array, rows: Array | None = None) -> Array:
        """``coefficients @ K[rows]``, of shape (t, n); all rows by default."""

    @abstractmethod
    def cost(self, n_combinations: int, n_rows: int) -> float:
        """The work of one `combine`, in array entries read."""

    @abstractmethod
    def subset(self, rows: Array, weights: Array) -> "Kernel":
        """The kernel among some of the points, under new weights."""

    @abstractmethod
    def squared_norm(self) -> float:
        """The sum of w_i w_j K_ij^2."""

    def times(self, V: Array) -> Array:
        """``A @ V`` for the weighted kernel A = W^(1/2) K W^(1/2)."""
        root = np.sqrt(self.weights)
        coefficients = V.T * root
        if V.shape[1] > MANY_CLUSTERS and np.count_nonzero(V) <= self.n:  # as for a partition
            coefficients = scipy.sparse.csr_array(coefficients)
        return (self.combine(coefficients) * root).T

    def distances_from(self, rows: Array) -> Array:
        """Squared distances in feature space from some points to all, of shape (len(rows), n)."""
        products = self.combine(np.eye(len(rows)), rows)
        return self.diagonal[rows, None] - 2 * products + self.diagonal


class GramKernel(Kernel):
    """K as a dense array."""

    def __init__(self, K: Array, weights: Array | None = None) -> None:
        super().__init__(K.diagonal().copy(), weights)
        self.K = K

    def combine(self, coefficients: Array, rows: Array | None = None) -> Array:
        return _combine_rows(coefficients, self.K, rows)

    def cost(self, n_combinations: int, n_rows: int) -> float:
        return n_rows * self.n * (2 + n_combinations / 8)

    def subset(self, rows: Array, weights: Array) -> Kernel:
        return GramKernel(self.K[np.ix_(rows, rows)], weights)

    def squared_norm(self) -> float:
        w = self.weights
        return sum(float(w[b] @ self.K[b] ** 2 @ w) for b in blocks(self.n, self.n))


class FeatureKernel(Kernel):
    """K = X X' for dense or CSR features X, never formed."""

    def __init__(self, X: Any, weights: Array | None = None) -> None:
        super().__init__(squared_norms(X), weights)
        self.X = X

    def combine(self, coefficients: Array, rows: Array | None = None) -> Array:
        return np.ascontiguousarray(dense(_combine_rows(coefficients, self.X, rows)) @ self.X.T)

    def cost(self, n_combinations: int, n_rows: int) -> float:
        per_entry = 2 * n_combinations if scipy.sparse.issparse(self.X) else 1 + n_combinations / 8
        return self.X.size * (1 + n_rows / self.n) * per_entry

    def subset(self, rows: Array, weights: Array) -> Kernel:
        return linear_kernel(self.X[rows], weights)

    def squared_norm(self) -> float:
        # X'WX has the norm of the weighted kernel, and its size does not grow with n.
        A = scipy.sparse.diags_array(np.sqrt(self.weights)) @ self.X
        A = A.T if A.shape[1] < self.n else A
        A, transposed = (A.tocsr(), A.T.tocsr()) if scipy.sparse.issparse(A) else (A, A.T)
        parts = blocks(A.shape[0], A.shape[0] // 8)
        return sum(float(squared_norms(A[b] @ transposed).sum()) for b in parts)


def linear_kernel(X: Any, weights: Array | None = None) -> Kernel:
    """Hold X X' in the faster form, but in no more than a few times the memory of X or 32 MiB."""
    require_in_memory(X, "X")
    check_memory(8.0 * X.size, "the features in float64", "Use fewer rows or features.")
    X, n = X.astype(float, copy=False), X.shape[0]
    width = X.size / n  # stored entries a row
    if n <= 8 * width or (n <= 2048 and (width >= 32 or scipy.sparse.issparse(X))):
        return GramKernel(dense(X @ X.T), weights)
    return FeatureKernel(X, weights)


def as_gram(K: Any, name: str, hint: str) -> Array:
    """A checked kernel matrix, dense and with contiguous rows. It may be the caller's own."""
    shape: Any = getattr(K, "shape", ())
    if len(shape) == 2 and shape[0] == shape[1]:
        check_gram_fits(shape[0])
    K = dense(as_symmetric(K, name, hint=hint))
    if _holds_distances(K):
        warn(
            f"{name} looks like distances, but a kernel is larger for points that are more alike. "
            "Pass -D**2 / 2 for k-means on the distances D, or exp(-gamma * D**2)."
        )
    return K.T if K.flags.f_contiguous else np.ascontiguousarray(K)


def _holds_distances(K: Array) -> bool:
    """Nonnegative with a zero diagonal, as a graph is too, but negative in its main directions."""
    rows = np.linspace(0, len(K) - 1, min(len(K), _PROBED_POINTS)).astype(int)
    part = K[np.ix_(rows, rows)]
    if max(np.abs(part.diagonal()).max(), -part.min()) >= _ZERO_DISTANCE * part.max():
        return False
    part = part - part.mean(axis=0)
    values = eigh(part - part.mean(axis=1, keepdims=True))[0]
    return bool(-values[0] > 2 * values[-1])


def check_gram_fits(n: int) -> None:
    check_memory(
        8.0 * n * n,
        f"a dense kernel of {n:,} rows",
        "Use the Nyström approximation, whose memory is linear in the rows: "
        "OrthogonalKernelKMeans(n_landmarks=500) on the features.",
    )


def _combine_rows(coefficients: Array, A: Any, rows: Array | None) -> Array:
    if rows is None:
        return coefficients @ A
    step = max(64, _CACHED_ENTRIES * A.shape[0] // (A.size + 1))
    total = coefficients[:, :step] @ A[rows[:step]]
    for start in range(step, len(rows), step):
        total += coefficients[:, start : start + step] @ A[rows[start : start + step]]
    return total
