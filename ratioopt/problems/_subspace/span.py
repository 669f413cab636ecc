"""The directions in which two sets of rows vary."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array, norm, select
from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt._numerics.components import components
from ratioopt._numerics.linalg import complement, eigh, svd
from ratioopt._numerics.rank import (
    EVEN_UNITS,
    ZERO_EIGENVALUE,
    ZERO_VARIANCE,
    null_space,
    range_basis,
    rescaled_basis,
    unit_diagonal,
    warn_of_tiny_features,
)
from ratioopt._rows import Rows
from ratioopt._rows.points import SMALL, SparsePoints

# A difference, or a unit vector computed from many, is off by up to this many roundings.
_ROUNDINGS = 30
# A basis that is applied as an operator loses its orthogonality below this share of the spectrum.
_OPERATOR_LEVEL = 1e-10
# The null space is first guessed from this many rows, or from this many for each feature.
_GUESS_ROWS, _GUESS_ROWS_A_FEATURE = 2000, 4
# This many links for each row join most rows, so that few of the others remain to be looked at.
_JOINING_LINKS = 2


class Span(NamedTuple):
    """The span of A and B.

    Attributes
    ----------
    dimension : int
    basis : ndarray, shape (p, dimension), or None
        Orthonormal; None where the span is the whole space.
    tie : ndarray, shape (p, k), or None
        An orthonormal basis of the null space of A within the span, if k is at least the rank.
    """

    dimension: int
    basis: Array | None = None
    tie: Array | None = None

    @classmethod
    def of(cls, basis: Array, range_of_A: Array | None) -> "Span":
        """Both are orthonormal. The second lies within the first, and is given only in a tie."""
        tie = None if range_of_A is None else basis @ complement(basis.T @ range_of_A)
        return cls(basis.shape[1], basis if basis.shape[1] < len(basis) else None, tie)


def find_span(A: Rows, B: Rows, *, rank: float = np.inf) -> Span | None:
    """The span of the rows, or None where it is too large to hold a basis of."""
    p = A.shape[1]
    level = max(ZERO_EIGENVALUE, (_ROUNDINGS * max(A.points.rounding, B.points.rounding)) ** 2)
    # Differences are small, but carry the rounding of the entries that they came from.
    noise = np.broadcast_to(A.points.rounding * np.abs(A.points.offset), p)
    # A few links mostly show that the rows are many, which spares a pass over the rest.
    stride = A.shape[0] // max(_GUESS_ROWS_A_FEATURE * p, _GUESS_ROWS) or 1
    generators = [few := forest_of(A.take(slice(None, None, stride)))]
    if few.shape[0] < p and A.points.local:
        generators = [forest_of(A, B)] if A.frame is B.frame else [A, B]
    count = sum(rows.shape[0] for rows in generators)
    if count >= p or not A.points.local:
        return _tall_span(A, B, few, rank, level, noise) if p <= DENSE_LIMIT else None
    if count > DENSE_LIMIT:
        return None
    if count * p > SMALL and all(isinstance(rows.points, SparsePoints) for rows in generators):
        return _sparse_span(generators, forest_of(A), rank, level)
    D = np.vstack([rows.dense() for rows in generators])
    noise, units = noise * D.any(axis=0), np.linalg.norm(D, axis=0)
    real = units > _ROUNDINGS * np.sqrt(count) * noise
    warn_of_tiny_features(real & (units**2 <= ZERO_VARIANCE * units.max() ** 2))
    floor = np.maximum(count * noise**2, ZERO_VARIANCE * units.max() ** 2) / level
    units = np.where(units > 0, np.maximum(units, np.sqrt(floor)), units.max() or 1.0)
    even = units.max() <= EVEN_UNITS * units.min()
    units = np.ones(p) if even else units
    D /= units
    V, values, _ = svd(D.T)
    noise = noise / units
    zero = max(np.sqrt(level) * values[0], norm(noise) + np.sqrt(count) * noise.max())
    if not (V := V[:, values > zero]).size:
        return Span(0)
    values, axes = _spectrum(forest_of(A), V / units[:, None])
    varies, tilt = values > zero**2, _tilt(level)
    tied = np.count_nonzero(~varies) >= rank
    if even:
        return Span(V.shape[1], V, V @ axes[:, ~varies] if tied else None)
    range_of_A = rescaled_basis(V @ axes[:, varies], units, tilt) if tied else None
    return Span.of(rescaled_basis(V, units, tilt), range_of_A)


def _spectrum(rows: Rows, basis: Array) -> tuple[Array, Array]:
    return eigh(Rows.in_basis([rows], basis)[0].gram(dtype=float))


def _tilt(level: float) -> float:
    """The error in the entries of a unit null vector: that of the data, or of the arithmetic."""
    return np.sqrt(level) if level > ZERO_EIGENVALUE else _OPERATOR_LEVEL


def _sparse_span(generators: list[Rows], A: Rows, rank: float, level: float) -> Span:
    """The bases as operators D.T @ C, since as arrays they would be as large as a dense X."""
    from scipy.sparse.linalg import aslinearoperator

    operator: Callable[[Any], Any] = aslinearoperator
    D = sparse.vstack([cast(SparsePoints, rows.points).pick(rows.index) for rows in generators])
    values, vectors = eigh((D @ D.T).toarray())
    kept = values > _OPERATOR_LEVEL * values[-1]
    basis = operator(D.T) @ operator(vectors[:, kept] / np.sqrt(values[kept]))
    within, axes = _spectrum(A, basis)
    null = axes[:, within <= level * values[-1]]
    return Span(basis.shape[1], basis, basis @ operator(null) if null.shape[1] >= rank else None)


def _tall_span(A: Rows, B: Rows, few: Rows, rank: float, level: float, noise: Array) -> Span:
    """Guess the null space from a `few` of A's rows, then check only that against the rest."""
    p, gram = A.shape[1], few.gram(dtype=float)
    least = ZERO_VARIANCE * gram.diagonal().max()
    floor = np.maximum(few.shape[0] * noise**2, least) / level
    if not (guess := null_space(gram, level, floor)).size:
        return Span(p)
    A, B = forest_of(A), forest_of(B)
    # Rounding in D @ guess grows with the features that cancel in it.
    energy = gram.diagonal() * A.shape[0] / few.shape[0]
    energy += (max(A.shape[0], B.shape[0]) * noise**2 * (energy > 0) + least) / level
    of_A, of_B = _grams_along([A, B], guess, level * energy @ guess**2, few.shape[0])
    null = null_space(of_A, level, energy @ guess**2) if few.shape != A.shape else np.eye(len(of_A))
    sizes = (energy @ guess**2 + of_B.diagonal()) @ null**2
    shared = null @ null_space(null.T @ of_B @ null, level, sizes)
    units = unit_diagonal(gram, np.maximum(gram.diagonal(), floor) * (gram.diagonal() > 0))[1]
    tied = null.shape[1] - shared.shape[1] >= rank
    range_of_A = range_basis(guess @ null, units, _tilt(level)) if tied else None
    basis = range_basis(guess @ shared, units, _tilt(level))
    real = gram.diagonal() > few.shape[0] * (_ROUNDINGS * noise) ** 2
    warn_of_tiny_features(real & ~basis.any(axis=1))
    return Span.of(basis, range_of_A)


def _grams_along(group: list[Rows], guess: Array, zeros: Array, few: int) -> list[Array]:
    """The Gram matrices of ``rows @ guess``, whose diagonal entries count as 0 below `zeros`."""
    if all(rows.points.local and rows.shape[0] > few for rows in group) and zeros.all():
        # Mostly rare features were guessed. One product then finds the few rows that have them.
        probe = guess @ (np.random.default_rng(0).standard_normal(len(zeros)) / np.sqrt(zeros))
        parts = [rows.take(rows.image(probe)[1] > 1 / rows.shape[0]) for rows in group]
        if all(0 < rows.shape[0] <= few for rows in parts):
            return [guess.T @ rows.gram(dtype=float) @ guess for rows in parts]
    return [rows.gram(dtype=float) for rows in Rows.in_basis(group, guess)]


def forest_of(*group: Rows) -> Rows:
    """At most n - 1 links with the same span: each linked row to its component's first."""
    first = group[0]
    if first.index.shape[1] == 1:
        return first
    n, pairs = first.points.shape[0], np.concatenate([rows.index for rows in group])
    labels = components(n, pairs[:: max(1, len(pairs) // (_JOINING_LINKS * n))])
    ends = labels.take(pairs)
    if (apart := ends[:, 0] != ends[:, 1]).any():
        labels = components(n, select(ends, apart))[labels]
    roots = np.unique(labels, return_index=True)[1][labels]
    forest = np.column_stack([np.arange(n), roots])[roots != np.arange(n)]
    return Rows(first.frame, forest if len(forest) else pairs[:1])
