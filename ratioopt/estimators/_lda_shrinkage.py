"""Shrinkage of the trace ratio, and its choice by held-out rows.

Shrinkage draws toward a multiple of the identity, so in mixed units even a light one drowns the
features of small variance. The unshrunk solution is therefore a candidate too, and is found from X
itself, because principal coordinates lose those features to rounding.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.labels import UNLABELLED
from ratioopt._rows import Rows
from ratioopt.estimators._blockwise import read_rows
from ratioopt.estimators._conditioning import Conditioned, Embedding, subtract
from ratioopt.estimators._interrupts import solve_within_fit
from ratioopt.estimators._supervision import Supervision
from ratioopt.estimators._whitening import HeldOut, LinkStatistics
from ratioopt.problems import TraceRatio
from ratioopt.problems._subspace.quadratic import Scatter
from ratioopt.problems._subspace.span import find_span

# Orthonormal columns cannot scale a weak direction down, so heavy shrinkage is often the best.
_SHRINKAGES = (0.01, 0.1, 0.5, 0.9, 0.99)
_NO_LOSS = 0.005  # of a held-out score, which a fold's links fix no better
_CLEAR_GAIN = 0.3  # over the root of the number of rows: about a standard error of the scores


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
    """The one that gains most on no shrinkage and loses in no score, or 0 without a clear gain."""
    statistics, folds = LinkStatistics(embedding.Z, embedding.links), []
    differences = data.links.differences(data.X)
    for training, held_out in statistics.folds(rng):
        A, B = scatters(statistics, training)
        if A.any() and B.any():
            solves = (solve_within_fit(shrunk(A, B, s, rank), rng=rng) for s in _SHRINKAGES)
            maps = [embedding.basis @ result.x for result in solves]
            plain = solve_within_fit(_unshrunk(differences, data.links, training, rank), rng=rng)
            folds.append(_scores([plain.x, *maps], data, held_out))
    if not folds:
        return 0.0
    scores = np.mean(folds, axis=0).round(9)
    gains = scores[1:] - scores[0]
    merits = np.where((gains >= -_NO_LOSS).all(axis=1), gains.sum(axis=1), -np.inf)
    merit, shrinkage = max(zip(merits, _SHRINKAGES, strict=True))
    return shrinkage if merit > _CLEAR_GAIN / np.sqrt(embedding.Z.shape[0]) else 0.0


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


def _scores(maps: list[Array], data: Conditioned, held_out: HeldOut) -> list[list[float]]:
    """For each map, how well it parts the links and, given labels, how well 1-NN then does.

    One strong direction can part most links, while it hides what tells near rows apart.
    """
    ends = np.unique(np.vstack(held_out.pairs))
    rows, pairs = np.flatnonzero(data.used)[ends], [ends.searchsorted(p) for p in held_out.pairs]
    deviations, scores = subtract(read_rows(data.X, rows), data.sample.median), []
    for W in maps:
        Z = deviations @ W
        images = [Z[kind[:, 0]] - Z[kind[:, 1]] for kind in pairs]
        scores.append([replace(held_out, differences=images).separation(np.eye(Z.shape[1]))])
        if data.links.classes is not None:
            scores[-1].append(_recall(Z, data.links.classes[rows], held_out.rows[ends]))
    return scores


def _recall(Z: Array, classes: Array, held: Array) -> float:
    """The mean over the classes of how often a held row's nearest other row is of its class."""
    queries, gallery = (rows & (classes != UNLABELLED) for rows in (held, ~held))
    if not queries.any() or not gallery.any():
        return 0.0
    found = classes[gallery][pairwise_distances_argmin(Z[queries], Z[gallery])]
    truth = classes[queries]
    return float(np.average(found == truth, weights=1 / np.bincount(truth)[truth]))
