"""Shrinkage of the trace ratio, and its choice by held-out rows.

Shrinkage draws toward a multiple of the identity, so in mixed units even a light one drowns the
features of small variance. The unshrunk solution is therefore a candidate too, and is found from X
itself, because principal coordinates lose those features to rounding.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.labels import UNLABELLED
from ratioopt._rows import Rows
from ratioopt.estimators._blockwise import read_rows
from ratioopt.estimators._conditioning import Conditioned, Embedding, subtract
from ratioopt.estimators._interrupts import solve_within_fit
from ratioopt.estimators._supervision import Supervision
from ratioopt.estimators._whitening import SIGNIFICANT, HeldOut, LinkStatistics
from ratioopt.problems import TraceRatio
from ratioopt.problems._subspace.quadratic import Scatter
from ratioopt.problems._subspace.span import find_span

# Orthonormal columns cannot scale a weak direction down, so heavy shrinkage is often the best.
_SHRINKAGES = (0.01, 0.1, 0.5, 0.9, 0.99)
_NEIGHBOURS = 5  # their vote is far less noisy than the nearest one's
_TIE = 1e-6  # distances this close are equal, whatever the rounding


class VettedTraceRatio(TraceRatio):
    def _warn_of_overfitting(self) -> None:
        """Held-out rows judge that."""


def scatters(
    statistics: LinkStatistics, chosen: Sequence[Array | slice] = (slice(None),) * 2
) -> list[Array]:
    """Of the chosen links of each kind."""
    kinds = statistics.links.must, statistics.links.cannot
    return [
        D.take(some).gram(kind.take(some).shares, dtype=float)
        for D, kind, some in zip(statistics.differences, kinds, chosen, strict=True)
    ]


def shrunk(A: Array, B: Array, shrinkage: float, rank: int) -> TraceRatio:
    target = np.trace(A) / len(A) * np.eye(len(A))
    return TraceRatio((1 - shrinkage) * A + shrinkage * target, B, min(rank, len(A)))


def best_shrinkage(
    data: Conditioned, embedding: Embedding, rank: int, rng: np.random.Generator
) -> float:
    """The one that surely gains most on no shrinkage, or 0 without a clear gain."""
    statistics, folds = LinkStatistics(embedding.Z, embedding.links), []
    differences = data.links.differences(data.X)
    for training, held_out in statistics.folds(rng):
        A, B = scatters(statistics, training)
        if A.any() and B.any():
            solves = (solve_within_fit(shrunk(A, B, s, rank), rng=rng) for s in _SHRINKAGES)
            maps = [embedding.basis @ result.x for result in solves]
            plain = solve_within_fit(_unshrunk(differences, data.links, training, rank), rng=rng)
            folds.append(_scores([plain.x, *maps], data, held_out))
    if not any(len(weights) for _, weights in folds):
        return 0.0
    scores, weights = (np.hstack(parts) for parts in zip(*folds, strict=True))
    shares, gains = weights / weights.sum(), scores[1:] - scores[0]
    means = gains @ shares
    merits = means - SIGNIFICANT * np.sqrt((gains - means[:, None]) ** 2 @ shares**2)
    merit, shrinkage = max(zip(merits.round(9), _SHRINKAGES, strict=True))
    return shrinkage if merit > 0 else 0.0


def _unshrunk(
    differences: list[Rows], links: Supervision, chosen: list[Array], rank: int
) -> TraceRatio:
    A, B = (
        D.take(some).scaled(np.sqrt(kind.weights[some]))
        for D, kind, some in zip(differences, (links.must, links.cannot), chosen, strict=True)
    )
    try:
        return VettedTraceRatio(Scatter.of(A), Scatter.of(B), rank)
    except InputError:  # a fold's links may span fewer directions than all do
        if (span := find_span(A, B)) is None:
            raise
        return VettedTraceRatio(Scatter.of(A), Scatter.of(B), span.dimension)


def _scores(maps: list[Array], data: Conditioned, held_out: HeldOut) -> tuple[Array, Array]:
    """Under each map a score for each held-out row, or else link, and the weights of those.

    Both look at near rows. One strong direction can part most links, and yet mix up neighbours.
    """
    ends = np.unique(np.vstack(held_out.pairs))
    rows = np.flatnonzero(data.used)[ends]
    deviations = subtract(read_rows(data.X, rows), data.sample.median)
    if data.links.classes is None:
        pairs = ends.searchsorted(np.vstack(held_out.pairs))
        must, cannot = held_out.weights
        signs = np.repeat([-1, 1], [len(must), len(cannot)])
        scores = np.array([signs * _log_ranks(deviations @ W, pairs) for W in maps])
        return scores, np.r_[must / must.sum(), cannot / cannot.sum()]
    labels, held = data.links.classes[rows], held_out.rows[ends]
    queries, gallery = (side & (labels != UNLABELLED) for side in (held, ~held))
    if not queries.any() or not gallery.any():
        return np.empty((len(maps), 0)), np.empty(0)
    scores = np.array([_purity(deviations @ W, labels, queries, gallery) for W in maps])
    sizes = np.bincount(labels[queries])[labels[queries]]
    return scores, 1 / np.sqrt(sizes)  # rare classes matter, but their scores are noisy


def _log_ranks(Z: Array, pairs: Array) -> Array:
    """The log of each link's rank among the distances from its first end."""
    distances = cdist(Z[pairs[:, 0]], Z)
    lengths = distances[np.arange(len(pairs)), pairs[:, 1], None]
    return np.log((distances <= (1 + _TIE) * lengths).sum(axis=1))


def _purity(Z: Array, labels: Array, queries: Array, gallery: Array) -> Array:
    """For each query, the share of its nearest gallery rows that are of its class."""
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, gallery.sum())).fit(Z[gallery])
    found = labels[gallery][search.kneighbors(Z[queries], return_distance=False)]
    return (found == labels[queries, None]).mean(axis=1)
