"""The least ratio of two quadratic forms: its minimisers, and the proof of a bound."""

import numpy as np

from ratioopt._core.arrays import EPS, Array, inner, norm
from ratioopt._numerics.linalg import Eigh, eigh, lowest_eigenvectors
from ratioopt._numerics.rank import exceeds, unit_diagonal

# Added to a unit diagonal, it lets a singular metric be factorised, and moves a ratio by 1e-16.
_RIDGE = 1e-8
# Newton's method converges quadratically, but next to a pole only doubles its distance each step.
_NEWTON_STEPS = 50
# The shares by which a bound steps back from the ratio, until rounding lets it be proved.
_SLACKS = 10.0 ** np.arange(-12, -3)


def lowest_directions(A: Array, B: Array, rank: int, decompose: Eigh = eigh) -> Array:
    """Orthonormal columns W that make tr W'(A + B)W negative, if any do, and as low as possible.

    A single column minimises x'(A + B)x / |x'Bx| if B is semidefinite. That takes the same sign as
    the least eigenvalue, but solves a Rayleigh quotient in one step, whatever the units.
    """
    if rank > 1:
        return lowest_eigenvectors(A + B, rank, decompose)
    import scipy.linalg

    diagonal = np.abs(B.diagonal())
    metric, units = unit_diagonal(B, np.where(diagonal > 0, diagonal, np.abs(A.diagonal())))
    metric *= np.sign(np.trace(metric))
    metric.flat[:: len(B) + 1] += _RIDGE
    scaled = unit_diagonal(A + B, units**2)[0]
    try:
        x = scipy.linalg.eigh(scaled, metric, subset_by_index=[0, 0], check_finite=False)[1]
    except np.linalg.LinAlgError:
        x = eigh(scaled)[1][:, :1]
    x = x / units[:, None]
    return x / norm(x)


def is_lowest(A: Array, B: Array) -> bool:
    """Whether x'(A + B)x is nowhere negative by more than a rounding of x'Bx."""
    scaled = unit_diagonal(A + B + _SLACKS[0] * np.sign(np.trace(B)) * B, B.diagonal())[0]
    return exceeds(scaled, 0.0)


def trace_ratio_root(
    A: Array,
    B: Array,
    rank: int,
    ratio: float,
    tol: float,
    max_steps: int = _NEWTON_STEPS,
    decompose: Eigh = eigh,
) -> tuple[Array, float]:
    """Newton's method, from above, on the sum of the lowest eigenvalues of A - ratio B."""
    for _ in range(max_steps):
        W = lowest_directions(A, -ratio * B, rank, decompose)
        top, bottom = inner(W, A @ W), inner(W, B @ W)
        if not bottom > 0 or not top / bottom < ratio:
            break
        ratio, previous = top / bottom, ratio
        if previous - ratio <= tol * abs(ratio):
            break
    return W, ratio


def trace_ratio_bound(A: Array, B: Array, W: Array) -> float | None:
    """A lower bound on tr W'AW / tr W'BW, close to the least ratio, given any W."""
    ratio = inner(W, A @ W) / inner(W, B @ W)
    if W.shape[1] == 1 and (bound := _proved_bound(A, B, W, ratio, _SLACKS[2:3])) is not None:
        return bound
    W, ratio = trace_ratio_root(A, B, W.shape[1], ratio, _SLACKS[0] / 10)
    return _proved_bound(A, B, W, ratio, _SLACKS)


def _proved_bound(A: Array, B: Array, W: Array, ratio: float, slacks: Array) -> float | None:
    """λ is a bound if M = A - λB has M + Z - tI and Z semidefinite, with tr Z = rank t.

    Z comes from W. Cholesky's test does not depend on units, as computed eigenvalues would.
    """
    if not (bottom := inner(W, B @ W)) > 0:
        return None
    # A ratio near 0 still has the rounding of its terms.
    rounding = EPS * inner(np.abs(W), np.abs(A) @ np.abs(W)) / bottom
    for bound in ratio - slacks * max(abs(ratio), rounding / slacks[0]):
        M, sizes = A - bound * B, np.abs(A.diagonal()) + np.abs(bound * B.diagonal())
        if W.shape[1] > 1:
            values, axes = eigh(W.T @ M @ W)
            factor, t = W @ axes * np.sqrt(values[-1] - values), values[-1] - values.mean()
            M += factor @ factor.T - t * np.eye(len(M))
            sizes += t
        used = M.any(axis=0)
        if exceeds(unit_diagonal(M, sizes)[0][np.ix_(used, used)], 2 * EPS):
            return float(bound)
    return None
