"""The solution of least l1 norm of a dense linear system.

General LP solvers hold it as a sparse matrix, and take thirty times as long.
"""

from collections.abc import Iterator

import numpy as np

from ratioopt._core.arrays import Array, inner

# The method seldom needs more than 25 steps, at any size.
_MAX_STEPS = 60
# The customary share of the way to the boundary that a step may go.
_TO_BOUNDARY = 0.99
_SPLITTING_STEPS = 500  # each is two products with Q; a start need not be exact
_SIGNS = np.array([[1.0], [-1.0]])


def basis_pursuit(Q: Array, x: Array) -> Iterator[tuple[Array, float]]:
    """Yield points with the same ``Q.T @ x`` and a falling l1 norm, each with its relative gap.

    Q has orthonormal columns. This is Mehrotra's (1992) interior-point method, on the positive and
    negative parts of x. Their dual slacks are ``1 - Q @ y`` and ``1 + Q @ y``.
    """
    target = x @ Q
    parts, slacks = (_SIGNS * x).clip(0) + np.abs(x).mean(), np.ones((2, len(x)))
    for _ in range(_MAX_STEPS):
        try:
            parts, slacks = _step(Q, target, parts, slacks)
        except np.linalg.LinAlgError:  # as near to a sparse solution as rounding allows
            return
        yield parts[0] - parts[1], inner(parts, slacks) / parts.sum()


def complex_basis_pursuit(Q: Array, x: Array) -> Array:
    """A point with the same ``Q.conj().T @ x`` and nearly the least l1 norm, by Douglas-Rachford.

    `x` is the one of least l2 norm.
    """
    v, nearest, step = x, x, np.abs(x).mean()
    for _ in range(_SPLITTING_STEPS):
        reflected = 2 * x - v
        v = v - x + reflected * (1 - step / np.maximum(np.abs(reflected), step))
        x = nearest + v - Q @ (Q.conj().T @ v)
    return x


def _step(Q: Array, target: Array, parts: Array, slacks: Array) -> tuple[Array, Array]:
    from scipy.linalg import cho_solve

    weighted = Q * np.sqrt((parts / slacks).sum(axis=0))[:, None]
    factor = np.linalg.cholesky(weighted.T @ weighted).T

    def toward(products: Array) -> tuple[Array, Array]:
        """Newton's step to where ``parts * slacks`` equals `products`."""
        aim = products / slacks
        dual = -_SIGNS * (Q @ cho_solve((factor, False), target - (aim[0] - aim[1]) @ Q))
        return aim - parts - parts / slacks * dual, dual

    primal, dual = toward(0 * parts)
    gap, predicted = inner(parts, slacks), inner(_moved(parts, primal), _moved(slacks, dual))
    primal, dual = toward((predicted / gap) ** 3 * gap / parts.size - primal * dual)
    return _moved(parts, primal), _moved(slacks, dual)


def _moved(positive: Array, step: Array) -> Array:
    return positive + step / max(1.0, (-step / positive).max() / _TO_BOUNDARY)
