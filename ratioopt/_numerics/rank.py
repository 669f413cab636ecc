"""Rank and definiteness, judged in units that give a unit diagonal, at the data's precision."""

import math

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError, warn
from ratioopt._numerics.linalg import complement, eigh

# Summing many rows in float64 can lift a zero eigenvalue to this share of the largest.
ZERO_EIGENVALUE = 1e-13
# A variance this small beside the largest is the rounding of a constant, not a feature's unit.
ZERO_VARIANCE = 1e-28
# A semidefinite matrix that was saved with six digits can have eigenvalues this far below 0.
_PRINTED = 1e-5
# Units within this factor of each other can be mixed in one vector without losing the small ones.
EVEN_UNITS = 100.0
# Sinkhorn's iteration settles a full matrix in two or three rounds, and a sparse one well enough.
_BALANCING_ROUNDS = 10


def warn_of_tiny_features(tiny: Array) -> None:
    """For features that were left out by `ZERO_VARIANCE`, and are not known to be rounding."""
    if tiny.any():
        warn(
            f"Feature(s) {np.flatnonzero(tiny)[:5].tolist()} vary by under "
            f"{math.sqrt(ZERO_VARIANCE):g} of the largest one's spread, as rounding does. They are "
            "left out, so the result and any certificate hold only for the other features. Rescale "
            "them if they are real, and otherwise drop them."
        )


def eigenvalue_noise(size: int, precision: float) -> float:
    """How far rounded entries move the eigenvalues of a matrix with a unit diagonal."""
    return max(ZERO_EIGENVALUE, 4 * precision) * math.sqrt(size)


def unit_diagonal(matrix: Array, diagonal: Array | None = None) -> tuple[Array, Array]:
    """The matrix in the units that turn `diagonal`, by default its own, to 1; and those units."""
    units = np.sqrt(np.abs(matrix.diagonal() if diagonal is None else diagonal))
    units[units == 0] = units.max() or 1.0
    scaled = matrix / units
    scaled /= units[:, None]
    return scaled, units


def equilibrated(matrix: Array) -> tuple[Array, Array, Array]:
    """The matrix with rows of unit length and columns of like length; and the two divisors."""
    squares, columns = matrix**2, np.ones(matrix.shape[1])
    for _ in range(_BALANCING_ROUNDS):
        rows = squares @ (1 / columns)
        rows[rows == 0] = 1.0
        columns = (1 / rows) @ squares
        columns[columns <= ZERO_VARIANCE * columns.max()] = columns.max() or 1.0
    rows = squares @ (1 / columns)
    rows, columns = np.sqrt(np.where(rows > 0, rows, 1.0)), np.sqrt(columns)
    return matrix / rows[:, None] / columns, rows, columns


def exceeds(matrix: Array, least: float) -> bool:
    """Whether every eigenvalue is above `least`, at a tenth of the cost of finding them."""
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] -= least
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True


def semidefinite_root(matrix: Array, name: str, precision: float) -> Array:
    """R of shape (rank, n) with ``R.T @ R == matrix`` up to rounding, or a refusal."""
    scaled, units = unit_diagonal(matrix, matrix.diagonal().clip(0))
    noise, varies = eigenvalue_noise(len(matrix), precision), matrix.diagonal() > 0
    if varies.all() and exceeds(scaled, noise):
        return np.linalg.cholesky(scaled).T * units
    values, vectors = eigh(scaled[varies][:, varies]) if varies.any() else (np.zeros(1), scaled)
    # Cancellation can leave noise all along the row of a constant feature, with either sign.
    rest = scaled[~varies]
    lone = (np.count_nonzero(rest, axis=1) == 1).any()
    if not varies.any():
        fault = "it has no positive entry on its diagonal"
    elif lone or np.abs(rest).max(initial=0) > eigenvalue_noise(len(matrix), 0.0):
        row = np.flatnonzero(~varies)[np.abs(rest).max(axis=1).argmax()]
        fault = f"row {row} has {matrix[row, row]:.3g} on the diagonal, and is not zero"
    elif values[0] < -max(_PRINTED, 10 * noise):
        fault = f"scaled to a unit diagonal it has the eigenvalue {values[0]:.3g}"
    else:
        # A negative eigenvalue shows how large the noise is in the positive ones.
        kept = values > max(noise, -4 * values[0])
        root = np.zeros((np.count_nonzero(kept), len(matrix)))
        root[:, varies] = (vectors[:, kept] * np.sqrt(values[kept])).T
        return root * units
    raise InputError(
        f"{name} must be positive semidefinite and not zero, or the denominator is not positive, "
        f"but {fault}. Pass a scatter or covariance matrix."
    )


def null_space(gram: Array, level: float, floor: Array | float = 0.0) -> Array:
    """Null vectors of a Gram matrix, orthonormal in the units that give it a unit diagonal.

    In those, an eigenvalue counts as zero below `level`. Diagonal entries are taken to be at least
    `floor`, so that rounding is not scaled up.
    """
    varies = gram.diagonal() != 0
    axes = np.eye(len(gram))[:, ~varies]  # constant features stay exact
    if not varies.any():
        return axes
    diagonal = np.maximum(np.abs(gram.diagonal()), floor)
    scaled, units = unit_diagonal(gram[varies][:, varies], diagonal[varies])
    if exceeds(scaled, level * len(scaled)):
        return axes
    values, vectors = eigh(scaled)
    null = np.abs(values) <= level * max(values[-1], 1.0)
    mixed = np.zeros((len(gram), np.count_nonzero(null)))
    mixed[varies] = vectors[:, null] / units[:, None]
    return np.hstack([axes, mixed])


def range_basis(null: Array, units: Array, noise: float) -> Array:
    """An orthonormal basis of all that is orthogonal to `null`, as by `rescaled_basis`."""
    null = np.linalg.qr(null * units[:, None])[0]
    involved = np.linalg.norm(null, axis=1) > noise
    axes = np.eye(len(null))[:, ~involved]
    mixed = np.zeros((len(null), np.count_nonzero(involved) - null.shape[1]))
    if mixed.size:
        mixed[involved] = rescaled_basis(complement(null[involved]), units[involved], noise)
    return np.hstack([axes, mixed])


def rescaled_basis(basis: Array, units: Array, noise: float) -> Array:
    """An orthonormal basis of ``units[:, None] * basis``, accurate row by row.

    `basis` is orthonormal, with errors up to `noise`. Plain QR would let the errors of rows in
    large units swamp the others. So the basis goes to echelon form, where errors can be told from
    zeros, and is then orthonormalised from the small units up.
    """
    from scipy.linalg import qr

    used = np.linalg.norm(basis, axis=1) > noise
    V, units, rank = basis[used], units[used, None], basis.shape[1]
    if rank in (0, len(V)):
        V = np.eye(len(V), rank)
    elif (spread := units.max() / units.min()) <= EVEN_UNITS:
        V = _orthonormalised(V * units)
    else:
        # Pivoting prefers rows in large units, weakly at first so that noise is not chosen.
        for power, zero in ((math.log(EVEN_UNITS, spread), noise), (1.0, ZERO_EIGENVALUE)):
            pivots = qr((V * units**power).T, mode="r", pivoting=True)[1][:rank]
            pivots = pivots[np.argsort(units[pivots, 0])]
            V = V @ np.linalg.inv(V[pivots])
            V[np.abs(V) <= zero] = 0.0
            V[pivots] = np.eye(rank)
        V = _orthonormalised(V * units / units[pivots, 0])
    rescaled = np.zeros(basis.shape)
    rescaled[used] = V
    return rescaled


def _orthonormalised(V: Array) -> Array:
    """Gram-Schmidt on well-conditioned columns, by Cholesky's factor, which keeps small entries."""
    for _ in range(2):  # the second pass repairs the rounding of the first
        V = V @ np.linalg.inv(np.linalg.cholesky(V.T @ V).T)
    return V
