"""Eigenvectors and null spaces of matrices that can only be multiplied with.

SciPy's `lobpcg` reports by warnings, which a library cannot silence safely among threads, and its
`cg` takes one vector at a time.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from ratioopt._core.arrays import TINY, Array, inner, norm
from ratioopt._core.clock import out_of_time
from ratioopt._numerics.linalg import eigh, orthogonal_part, polar

Multiply = Callable[[Array], Array]

# Unit search directions whose Gram matrix has an eigenvalue below this repeat each other.
_DEPENDENT = 1e-12
# A search for a missed direction takes this many steps, at least and at most. It has settled once
# a step gains this share of what it would need.
_SEARCH_STEPS, _SETTLED = (20, 300), 1e-4


def block_krylov(multiply: Multiply, u: Array, width: int, depth: int) -> tuple[Array, Array]:
    """Orthonormal Q, orthogonal to u, and M Q. The seed is fixed: a bound takes no generator."""
    Q, products = u, [np.random.default_rng(0).standard_normal((len(u), width))]
    for _ in range(depth):
        # Householder QR of the whole basis stays orthogonal when M has low rank.
        block = np.linalg.qr(np.hstack([Q, products[-1]]))[0][:, -width:]
        Q = np.hstack([Q, block])
        products.append(multiply(block))
        if out_of_time():
            break
    return Q[:, u.shape[1] :], np.hstack(products[1:])


def estimated_units(multiply: Multiply, size: int) -> Array:
    """A column u for which M / (u u') has rows of like length, by products with random vectors.

    Each round halves the spread of the exponents (Ruiz's equilibration).
    """
    rng, units = np.random.default_rng(0), np.ones((size, 1))
    for _ in range(8):
        image = multiply(rng.choice([-1.0, 1.0], (size, 6)) / units) / units
        lengths = np.linalg.norm(image, axis=1, keepdims=True)
        units *= np.sqrt(np.where(lengths > 0, lengths, 1.0))
    return np.where(lengths > 0, units, units[lengths > 0].max(initial=TINY**0.25))


def lobpcg(
    multiply: Multiply, W: Array, momentum: Array, precondition: Multiply = np.asarray
) -> Iterator[tuple[Array, Array, float]]:
    """Yield (W, momentum, tr W'MW), with the trace falling toward its least value.

    Each step is the best within the span of W, its residual and its last movement.
    """
    rank, MW = W.shape[1], multiply(W)
    while True:
        search = np.hstack([precondition(orthogonal_part(MW, W)), momentum])
        for _ in range(2):  # the second pass repairs the rounding of the first
            search = _orthonormalise(orthogonal_part(search, W))
        if not search.size:
            return
        image = multiply(search)
        coupling = W.T @ image
        values, vectors = eigh(np.block([[W.T @ MW, coupling], [coupling.T, search.T @ image]]))
        stay, move = vectors[:rank, :rank], vectors[rank:, :rank]
        momentum = search @ move
        W, MW = W @ stay + momentum, MW @ stay + image @ move
        yield W, momentum, float(values[:rank].sum())


def with_missed_direction(multiply: Multiply, W: Array, margin: float) -> Array:
    """W, improved by a lower direction if a new search orthogonal to it finds one.

    LOBPCG can settle on an invariant subspace that is not the lowest, once an earlier matrix has
    removed every trace of the missing direction.
    """
    if len(W) == W.shape[1]:
        return W
    values, axes = eigh(W.T @ multiply(W))
    probe = orthogonal_part(np.random.default_rng(0).standard_normal((len(W), 1)), W)
    probe, previous = probe / norm(probe), np.inf

    def outside(V: Array) -> Array:
        """M deflated: the eigenvalues on W are raised to the probe's first value."""
        within = W @ (W.T @ V)
        return orthogonal_part(multiply(V - within), W) + first * within

    first = inner(probe, multiply(probe))
    for step, (v, _, value) in enumerate(
        islice(lobpcg(outside, probe, W[:, :0]), _SEARCH_STEPS[1])
    ):
        if value < values[-1] - margin:
            return polar(np.hstack([W @ axes[:, :-1], v]))
        settled = previous - value <= _SETTLED * (value - values[-1])
        if (settled and step >= _SEARCH_STEPS[0]) or out_of_time():
            break
        previous = value
    return W


def _orthonormalise(V: Array) -> Array:
    if not V.size:
        return V
    gram = V.T @ V
    lengths = np.sqrt(gram.diagonal() + TINY)
    values, vectors = eigh(gram / np.outer(lengths, lengths))
    kept = values > _DEPENDENT
    return V @ (vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None])


def null_part(multiply: Multiply, V: Array, max_steps: int, *, tol: float = 1e-12) -> Array | None:
    """The part of each column of V in the null space of a positive semidefinite matrix.

    Conjugate gradients lower v'Mv, moving only within the range. None if they do not finish.
    """
    residual = direction = multiply(V)
    size = _dots(residual, residual)
    enough = tol**2 * size
    for _ in range(max_steps):
        if (size <= enough).all():
            return V
        image = multiply(direction)
        length = (size > enough) * size / (_dots(direction, image) + TINY)
        if (length < 0).any():
            return None
        V, residual = V - length * direction, residual - length * image
        size, previous = _dots(residual, residual), size
        direction = residual + size / (previous + TINY) * direction
    return None


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)
