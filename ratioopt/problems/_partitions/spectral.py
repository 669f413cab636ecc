"""The eigenproblem left when G >= 0 is dropped: a bound, and a start.

With weights the matrix is A = W^(1/2) K W^(1/2). The columns of every feasible G span the unit
vector u along W^(1/2) 1, so tr(G'AG) is at most u'Au plus the k - 1 largest eigenvalues of A on
the complement of u. That holds for any symmetric K, and is never above the k largest of A.
"""

from typing import NamedTuple

import numpy as np

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.clock import out_of_time, seconds_left
from ratioopt._numerics.krylov import block_krylov
from ratioopt._numerics.linalg import complement, dense, eigh
from ratioopt._numerics.rounding import nearest_labels, turned_to_axes
from ratioopt._rows.kernels import blocks
from ratioopt.problems._partitions.kernels import FeatureKernel, Kernel

_EXACT_SIZE = 1024  # the largest eigenproblem that is solved in full
_SPEED = 1e9  # n^3 a second: a low guess for a full eigenproblem, which no time limit can cut short
_KRYLOV_DEPTH, _OVERSAMPLING = 6, 8  # enough for five digits where the spectrum decays
_ROUNDING = 256 * EPS  # relative, of a sum of eigenvalues


class Spectrum(NamedTuple):
    bound: float  # on tr(G'AG)
    embedding: Array  # u and the k - 1 leading eigenvectors, as columns
    radius: float  # about the largest magnitude of an eigenvalue on the complement of u


def spectrum(kernel: Kernel, k: int) -> Spectrum:
    u = np.sqrt(kernel.weights / kernel.weights.sum())[:, None]
    Au = kernel.times(u)
    along_u = float(np.vdot(u, Au))
    if k == 1:
        leading, vectors, values = 0.0, u[:, :0], np.zeros(1)
    elif isinstance(kernel, FeatureKernel) and kernel.X.shape[1] <= _EXACT_SIZE:
        leading, vectors, values = _from_scatter(kernel, k - 1)
    else:
        leading, vectors, values = _from_subspace(kernel, k - 1, u, Au)
    slack = _ROUNDING * (abs(along_u) + abs(leading) + kernel.weights @ np.abs(kernel.diagonal))
    radius = float(max(np.abs(values).max(), slack))
    return Spectrum(float(along_u + leading + slack), np.hstack([u, vectors]), radius)


def round_embedding(embedding: Array) -> Array:
    """Labels from an (n, k) basis."""
    return nearest_labels(-turned_to_axes(embedding).T)


def _from_scatter(kernel: FeatureKernel, count: int) -> tuple[float, Array, Array]:
    """The eigenvalues are those of the features' scatter about their mean, and zeros."""
    X, w = kernel.X, kernel.weights
    root, mean = np.sqrt(w)[:, None], w @ X / w.sum()
    scatter = np.zeros((X.shape[1], X.shape[1]))
    for block in blocks(*X.shape):
        rows = root[block] * (dense(X[block]) - mean)
        scatter += rows.T @ rows
    values, directions = eigh(scatter)
    values, directions = values[-count:], directions[:, -count:]
    real = values > _ROUNDING * values[-1]
    vectors = np.zeros((kernel.n, count))
    whitened = directions[:, real] / np.sqrt(values[real])
    vectors[:, : real.sum()] = root * (X @ whitened - mean @ whitened)
    return float(values.clip(0).sum()), vectors, values


def _from_subspace(kernel: Kernel, count: int, u: Array, Au: Array) -> tuple[float, Array, Array]:
    """Rayleigh-Ritz on the complement of u: all of it if small, else a Krylov subspace."""
    width = min(count + _OVERSAMPLING, _EXACT_SIZE // _KRYLOV_DEPTH)
    is_cheaper = kernel.n <= 2 * _KRYLOV_DEPTH * width and kernel.n**3 < _SPEED * seconds_left()
    if kernel.n <= _EXACT_SIZE or is_cheaper:
        Q = complement(u)
        values, vectors = eigh(Q.T @ kernel.times(Q))
        return float(values[-count:].sum()), Q @ vectors[:, -count:], values

    Q, AQ = block_krylov(kernel.times, u, width, _KRYLOV_DEPTH)
    inside = Q.T @ AQ
    coupling = AQ - Q @ inside - u @ (u.T @ AQ)
    coupling = coupling.T @ coupling
    # The block of A outside u and Q is never formed, but its trace and norm are what is left over.
    along_u, total = np.vdot(u, Au), kernel.squared_norm()
    trace = kernel.weights @ kernel.diagonal - along_u - np.trace(inside)
    squared_norm = total * (1 + _ROUNDING) - 2 * np.vdot(Au, Au) + along_u**2
    squared_norm -= np.vdot(inside, inside) + 2 * np.trace(coupling)
    outside = _leading_sums(trace, squared_norm, kernel.n - 1 - len(inside), count)
    values, vectors = eigh(inside)
    return _certified_sum(inside, coupling, outside), Q @ vectors[:, -count:], values


def _leading_sums(trace: float, squared_norm: float, size: int, count: int) -> Array:
    """Bounds on the sum of a matrix's j largest eigenvalues, j = 0..count, by Cauchy-Schwarz."""
    j, mean = np.arange(count + 1), trace / size
    return j * mean + np.sqrt(j * max(squared_norm - size * mean**2, 0))


def _certified_sum(inside: Array, coupling: Array, outside: Array) -> float:
    """Bound the sum of the leading eigenvalues of [[T, R'], [R, C]], given T, R'R and C's sums.

    Ritz values alone lie below the eigenvalues, so they bound nothing. But for every e > 0 the
    matrix is at most blockdiag(T + R'R / e, C + e I), whose eigenvalues come from either block.
    """
    count, size = len(outside) - 1, np.sqrt(np.trace(coupling)) + 1e-150
    largest = max(size, np.linalg.norm(inside))
    bounds = []
    for e in np.geomspace(size / 100, largest, 16):
        values = np.linalg.eigvalsh(inside + coupling / e)[::-1][:count]
        from_outside = (outside + e * np.arange(count + 1))[::-1][: len(values) + 1]
        bounds.append(np.max(np.r_[0, np.cumsum(values)] + from_outside))
        if out_of_time():
            break
    return float(min(bounds))
