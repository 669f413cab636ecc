"""Directions beyond the leading principal ones, in which the links show a signal.

A few hundred links cannot whiten thousands of features, so the fit works in the leading principal
directions. Two searches look beyond them: one for single features, and one for combinations of all
features. Both can fit noise, so what they find must part held-out links clearly better.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
from scipy import sparse

from ratioopt._core.arrays import TINY, Array
from ratioopt._core.inputs import Matrix
from ratioopt._numerics.linalg import dense, eigh, fix_signs
from ratioopt._rows.points import blocks
from ratioopt.estimators._supervision import Links, Supervision
from ratioopt.estimators._whitening import (
    SIGNIFICANT,
    TRIAL_SHRINKAGES,
    HeldOut,
    LinkStatistics,
    chance_level,
    clearly_below,
)

_MOST = 32  # directions from one search
_HELD_OUT = 0.2  # of the rows, which takes about a third of the links
_STILL_NEW = 0.1  # the worth of a feature that the leading directions reproduce on the sample
_TALL = 1.2  # rows for each feature, from which regression needs almost no ridge
_TALL_RIDGE, _WIDE_RIDGE = 1e-5, 0.1  # in mean eigenvalues beyond the leading ones
_NOTHING_LEFT = 1e-9  # of the total variance, which is rounding
_CANNOT = 0.5  # a cannot-link's weight: ideally 1 for two classes, and 0 for very many
_KRYLOV_BLOCKS = 5  # a direction that needs more is too faint to pass on held-out links
_VARIANCE = 10.0  # of an added coordinate, in mean leading variances, so that shrinkage spares it


def weak_directions(D: Matrix, leading: Array, links: Supervision) -> Array:
    """The columns to add to the orthonormal `leading`, for links into the rows of D. Often none."""
    Z, none = _centred(D @ leading), leading[:, :0]
    held = np.random.default_rng(0).random(len(Z)) < _HELD_OUT
    training, tested = links.without(held), links.touching(held)
    if not training.fewest or not tested.fewest:
        return none

    def gains(coordinates: Array) -> Array:
        return np.sqrt(_VARIANCE * Z.var(axis=0).mean() / (coordinates.var(axis=0) + TINY))

    def error(coordinates: Array) -> float:
        points = np.c_[Z, _centred(coordinates) * gains(coordinates)]
        scatters, held_out = (
            LinkStatistics(points, training).scatters(),
            HeldOut.of(points, tested, held),
        )
        return 1 - max(held_out.score(scatters.whiten(each)) for each in TRIAL_SHRINKAGES)

    wanted = clearly_below(error(Z[:, :0]), min(tested.fewest, 2 * held.sum()))
    if wanted <= 0:
        return none
    floor = _noise_floor(D, Z)
    combined = D @ _combinations(D[~held], training.among(~held), floor)
    # The best come first. The search ends at the last real one, if most before it are real too.
    real = np.flatnonzero(_agreement(_centred(combined), tested.must) > SIGNIFICANT)
    count = np.count_nonzero(real < 2 * np.arange(1, len(real) + 1))
    by_features, by_combinations = (
        error(found) if found.size else np.inf
        for found in (D @ _features(D, Z, training.must), combined[:, :count])
    )
    if min(by_features, by_combinations) >= wanted:
        return none
    if by_features <= by_combinations:
        columns = _features(D, Z, links.must)
    else:
        columns = fix_signs(_combinations(D, links, floor)[:, :count])
    return columns * gains(D @ columns)


def _features(D: Matrix, Z: Array, must: Links) -> Array:
    """Axes of the features on which must-links agree, first those that Z does not hold already."""
    n, p = D.shape
    mean = D.sum(axis=0) / n
    agreement = _agreement(D, must, mean)
    real = np.flatnonzero(agreement > chance_level(p))
    variances = (D[:, real] ** 2).sum(axis=0) - n * mean[real] ** 2
    held = (D[:, real].T @ Z) ** 2 @ (1 / ((Z**2).sum(axis=0) + TINY)) / (variances + TINY)
    chosen = real[np.argsort(-agreement[real] * (1 + _STILL_NEW - held), kind="stable")[:_MOST]]
    axes = np.zeros((p, len(chosen)))
    axes[chosen, np.arange(len(chosen))] = 1
    return axes


def _agreement(D: Matrix, must: Links, mean: Array | float = 0.0) -> Array:
    """The covariance of each column between the ends of the must-links, in standard errors."""
    sums, squares = np.zeros((2, D.shape[1]))
    for part in blocks(len(must), D.size // D.shape[0], 2**18):
        products, shares = D[must.pairs[part, 0]] * D[must.pairs[part, 1]], must.shares[part]
        sums, squares = sums + shares @ products, squares + shares**2 @ products**2
    ends = np.bincount(must.pairs.ravel(), must.shares.repeat(2), D.shape[0]) @ D
    return (sums - mean * ends + mean**2) / np.sqrt(squares + TINY) * (squares > 0)


def _combinations(D: Matrix, links: Supervision, floor: float) -> Array:
    """The directions whose values agree most along the links, for their variance. Best first."""
    n, p = D.shape
    if not floor:
        return np.empty((p, 0))
    graph, mean = _graph(links, n), D.sum(axis=0) / n
    gram = (
        _centred(_centred(dense(D @ D.T)).T) if n < p else dense(D.T @ D) - np.outer(n * mean, mean)
    )
    ridge = floor * (_TALL_RIDGE if n > _TALL * p else _WIDE_RIDGE)
    ridge = max(ridge, _NOTHING_LEFT * gram.diagonal().mean())
    gram[np.diag_indices_from(gram)] += ridge
    if n >= p:
        degrees = graph.sum(axis=0)
        centring = np.outer(degrees @ D - degrees.sum() * mean / 2, mean)
        linked = np.flatnonzero(np.diff(graph.indptr))
        cross = dense(D[linked].T @ (graph[linked] @ D)) - centring - centring.T
        # SciPy's generalised solver would wake a second BLAS, which slows the rest of the fit.
        whitening = np.linalg.inv(np.linalg.cholesky(gram)).T
        return whitening @ eigh(whitening.T @ cross @ whitening)[1][:, : -_MOST - 1 : -1]
    # Wide data need no p × p array: the values on the rows are found first, by ridge regression.
    solve = partial(scipy.linalg.cho_solve, scipy.linalg.cho_factor(gram), check_finite=False)

    def fitted(targets: Array) -> Array:
        return _centred(targets - ridge * solve(targets))

    values = _leading_vectors(lambda block: fitted(graph @ fitted(block)), n)
    return D.T @ solve(_centred(values))


def _graph(links: Supervision, n: int) -> Matrix:
    """The symmetric matrix of the links, with cannot-links negative."""
    pairs = np.r_[links.must.pairs, links.cannot.pairs]
    weights = np.r_[links.must.shares, -_CANNOT * links.cannot.shares]
    degrees = np.bincount(pairs.ravel(), np.abs(weights).repeat(2), n)
    # Otherwise the leading vectors would sit on the rows that have most links.
    weights = weights / np.sqrt((degrees + degrees.mean())[pairs].prod(axis=1))
    graph = sparse.csr_array((weights, tuple(pairs.T)), shape=(n, n))
    return graph + graph.T


def _leading_vectors(operator: Callable[[Array], Array], n: int) -> Array:
    """Rough eigenvectors for the largest eigenvalues, from a block Krylov space."""
    basis, images = np.empty((n, 0)), [np.random.default_rng(0).normal(size=(n, _MOST))]
    for _ in range(min(_KRYLOV_BLOCKS, max(n // _MOST, 1))):
        block = images[-1]
        for _ in range(2):  # once is not enough against rounding
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis = np.c_[basis, block]
        images.append(operator(block))
    return basis @ eigh(basis.T @ np.hstack(images[1:]))[1][:, : -_MOST - 1 : -1]


def _noise_floor(D: Matrix, Z: Array) -> float:
    """The mean eigenvalue of the scatter of D beyond the coordinates Z, or 0 if there is none."""
    total = (D**2).sum() - (D.sum(axis=0) ** 2).sum() / len(Z)
    left, count = total - (Z**2).sum(), min(D.shape) - Z.shape[1]
    return float(left / count) if count > 0 and left > _NOTHING_LEFT * total else 0.0


def _centred(Z: Array) -> Array:
    return Z - Z.mean(axis=0)
