"""Checks on a pair of symmetric matrices, and the span of their columns."""

from typing import Any, NamedTuple

import numpy as np

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import EPS, Array, norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_symmetric, check_memory, is_dask, is_operator
from ratioopt._core.precision import precision_of, rounding_share
from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt._numerics.linalg import eigh, orthogonal_part
from ratioopt._numerics.rank import (
    ZERO_VARIANCE,
    eigenvalue_noise,
    exceeds,
    null_space,
    range_basis,
    semidefinite_root,
    unit_diagonal,
    warn_of_tiny_features,
)
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.problems._subspace.span import Span

_HINT = "For differences D with one link a row, the scatter matrix is D.T @ D."
# Centring a large constant leaves a variance up to this share of the largest. Unlike a feature in
# small units, it then has correlations with the others that are rounding, but not exactly zero.
_CENTRED_CONSTANT, _UNCORRELATED = 1e-23, 1e-10
# What both matrices ignore is judged this much more leniently than what B does, or rounding in A
# would become a pole of the ratio.
_LENIENCY = 10
# Noise tilts a null vector by noise / gap. The gap is taken as this, and a large tilt as real.
_GAP, _LARGEST_TILT = 1e-2, 1e-3
# The checks hold about this many matrices at once.
_COPIES = 8


class Pencil(NamedTuple):
    """Checked matrices of one size. Both are dense, or the problem is solved matrix-free.

    Attributes
    ----------
    noise : float
        The error of their eigenvalues at a unit diagonal.
    definite : bool
        Whether B is known to have no null space.
    precisions : tuple of two floats
        The relative rounding that each came with.
    """

    A: Any
    B: Any
    noise: float = 0.0
    definite: bool = False
    precisions: tuple[float, ...] = (EPS, EPS)


def as_pencil(A: Any, B: Any, *, dense: bool = False) -> Pencil:
    """Check the user's matrices, and clear them of what is only rounding."""
    features, matrices, precisions = Labels(), [], []
    for M, name in ((A, "A"), (B, "B")):
        # A scatter matrix is a small summary of the data, so computing it gathers nothing big.
        M = M.compute() if is_dask(M) and max(M.shape) <= DENSE_LIMIT else M
        M = features.align(M, name, 0, 1)
        matrices.append(M if is_operator(M) else as_symmetric(M, name, hint=_HINT))
        precisions.append(EPS if is_operator(M) else precision_of(M))
    A, B = matrices
    if A.shape != B.shape or A.shape[0] != A.shape[1]:
        raise InputError(
            f"A and B must be square and of one size, but have shapes {A.shape} and {B.shape}."
        )
    if A.shape[0] > DENSE_LIMIT and not (dense or all(isinstance(M, np.ndarray) for M in matrices)):
        if not is_operator(B) and B.diagonal().min() < 0:
            raise InputError("B must be positive semidefinite, but has a negative diagonal entry.")
        return Pencil(A, B, precisions=tuple(precisions))
    check_memory(_COPIES * 8.0 * A.shape[0] ** 2, "dense A and B", "Use fewer features.")
    A, B = (
        M if isinstance(M, np.ndarray) else as_symmetric(_formed(M), name, hint=_HINT)
        for M, name in ((A, "A"), (B, "B"))
    )
    if (constant := _constant_features(A, B)).any():
        A, B = (M * np.outer(~constant, ~constant) for M in (A, B))
    root = semidefinite_root(B, "B", precisions[1])
    noise = eigenvalue_noise(len(A), max(precisions))
    if len(root) == len(B):
        return Pencil(A, B, noise, True, tuple(precisions))
    cleared = root.T @ root
    removed = norm(unit_diagonal(B - cleared, cleared.diagonal())[0])
    B = B if removed < eigenvalue_noise(1, EPS) else cleared
    return Pencil(A, B, max(noise, removed), False, tuple(precisions))


def rounding_of_ratio(
    A: Array, B: Array, precisions: tuple[float, ...], x: Array, penalty: float = 0.0
) -> float:
    """About the share of ``(tr x'Ax + penalty) / tr x'Bx`` that is rounding in A and B."""
    return sum(
        rounding_share(M.diagonal(), precision, x, np.vdot(x, M @ x).real + more)
        for M, precision, more in zip((A, B), precisions, (penalty, 0.0), strict=True)
        if precision > EPS
    )


def _formed(M: Any) -> Array:
    return LazyMatrix(M.shape[0], matrices=((1.0, M),)).toarray()


def _constant_features(A: Array, B: Array) -> Array:
    small, smallest, centred = np.ones(len(A), bool), np.ones(len(A), bool), np.zeros(len(A), bool)
    for M in (B, A):
        largest = max(M.max(), -M.min())
        small &= np.abs(M.diagonal()) <= _CENTRED_CONSTANT * largest
        small[small] = (M[small] ** 2).max(axis=1) <= _CENTRED_CONSTANT * largest**2
        smallest &= np.abs(M.diagonal()) <= ZERO_VARIANCE * largest
    for M in (A, B) if small.any() else ():
        correlation = np.abs(unit_diagonal(M)[0][:, ~small]).max(axis=1, initial=0)
        centred |= (correlation > 0) & (correlation < _UNCORRELATED)
    warn_of_tiny_features(small & smallest & ~centred & (A.any(axis=0) | B.any(axis=0)))
    return small & (smallest | centred)


def pencil_span(pencil: Pencil, rank: float) -> tuple[Span, Array]:
    """The span of two dense matrices, and A without the rounding that reaches outside it."""
    A, B, noise, definite, _ = pencil
    p, tilt = len(A), min(noise / _GAP, _LARGEST_TILT)
    of_A, of_B = np.abs(A.diagonal()), B.diagonal().clip(0)
    both = (of_A > 0) & (of_B > 0)
    weight = np.median(of_A[both] / of_B[both]) if both.any() else 1.0
    scaled, units = unit_diagonal(A, of_A + weight * of_B)
    null = np.empty((p, 0)) if definite else null_space(B, eigenvalue_noise(1, EPS))
    if null.size:
        null = np.linalg.qr(null * units[:, None])[0]
        values, vectors = eigh(scaled)
        # |A| has the null space of A, and no cancellation between its signs.
        image = np.sqrt(np.abs(values) / max(np.abs(scaled).max(), 1.0))[:, None] * vectors.T @ null
        values, axes = eigh(image.T @ image)
        null = null @ axes[:, values <= _LENIENCY * noise]
    range_of_A = _range_in_a_tie(A, rank + null.shape[1], noise, tilt)
    if not null.size and range_of_A is None:
        return Span(p), A
    if null.size and noise > eigenvalue_noise(p, EPS):
        A = orthogonal_part(orthogonal_part(scaled, null).T, null) * np.outer(units, units)
    return Span.of(range_basis(null / units[:, None], units, tilt), range_of_A), A


def _range_in_a_tie(A: Array, nullity: float, noise: float, tilt: float) -> Array | None:
    """The range of A, if A is semidefinite with a null space of at least that dimension."""
    if nullity > len(A) or A[A.diagonal() <= 0].any():
        return None
    scaled, units = unit_diagonal(A)
    if exceeds(scaled, noise) or not exceeds(scaled, -noise):
        return None
    values, vectors = eigh(scaled)
    null = vectors[:, values <= noise] / units[:, None]
    return range_basis(null, units, tilt) if null.shape[1] >= nullity else None
