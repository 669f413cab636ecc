"""The global search: many roundings of the eigenvectors, each improved and joined with the best.

A cycle contracts the graph without joining nodes that either of two partitions parts. So both
partitions live on in the coarsest graph, where kernel k-means searches over their pieces. Its
answer is carried back, with moves at every level, where one node stands for a group.
"""

from collections import deque
from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice

import numpy as np

from ratioopt._core.arrays import TINY, Array
from ratioopt._core.clock import out_of_time
from ratioopt._numerics.linalg import polar
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.problems._graphs.graph import Graph, coarsen
from ratioopt.problems._graphs.moves import descend
from ratioopt.problems._partitions import search as kmeans
from ratioopt.problems._partitions.kernels import FeatureKernel, GramKernel
from ratioopt.problems._partitions.partition import membership
from ratioopt.problems._partitions.seeding import kmeans_plus_plus

_COARSEST = 100  # nodes, or four for each cluster
_DENSE_SIZE = 1500  # the most nodes that kernel k-means is given
_EFFORT = 0.1  # of each k-means search
_ROTATIONS = 30  # at most; they settle within a few
_MIXTURES = 4  # drawn for each rival, since a rounding costs far less than a cycle
_MOST_MIXTURES = 400  # a small graph affords more, and few of them fall near the best cut
_MIXED_CLUSTERS = 10  # from here on, one eigenvector matters little, and roundings are costly
_PATIENCE = 4  # rivals in a row that may bring no gain
# The rivals tried: as many as make this many edges in all, between these counts.
_EDGES, _RIVALS = 4e6, (2, 12)


def search(graph: Graph, start: Array, vectors: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the best labels so far, from the labels `start` and k or more eigenvectors."""
    yield (best := descend(graph, start))
    affordable = int(_EDGES / (graph.edges.nnz + 1))
    count = int(np.clip(affordable, *_RIVALS))
    embedding = vectors / np.sqrt(graph.volumes)[:, None]
    roundings = _roundings(embedding[:, : start.max() + 1], start, rng)
    values = [graph.normalised_cut(best)]
    for rounding in islice(roundings, count):
        best, rival = sorted((best, descend(graph, rounding)), key=graph.normalised_cut)
        yield best
        yield (best := _cycle(graph, best, rival, rng))
        yield (best := _cycle(graph, best, best, rng))
        values.append(graph.normalised_cut(best))
        if values.count(values[-1]) > _PATIENCE:
            break
    # A long cluster has a low eigenvector of its own, which mixes with that of the best cut.
    draws = max(_MIXTURES * count, min(affordable, graph.n, _MOST_MIXTURES))
    mixed = islice(_mixed_roundings(embedding, best, rng), draws)
    for rounding in nsmallest(count // 2, mixed, key=graph.normalised_cut):
        rival = descend(graph, rounding)
        yield (best := min(best, _cycle(graph, rival, best, rng), key=graph.normalised_cut))


def _mixed_roundings(embedding: Array, labels: Array, rng: np.random.Generator) -> Iterator[Array]:
    """By rotation, with the k-th eigenvector replaced by a random mixture of it and later ones."""
    k = labels.max() + 1
    while k < min(embedding.shape[1], _MIXED_CLUSTERS) and not out_of_time():
        weights = polar(rng.standard_normal((embedding.shape[1] - k + 1, 1)))
        mixed = np.c_[embedding[:, : k - 1], embedding[:, k - 1 :] @ weights]
        yield _rotated(mixed / (np.linalg.norm(mixed, axis=1, keepdims=True) + TINY), labels)


def _roundings(embedding: Array, start: Array, rng: np.random.Generator) -> Iterator[Array]:
    """The roundings that spectral clustering knows, by k-means and by rotation; then fresh ones."""
    kernel, k = FeatureKernel(embedding / np.abs(embedding).max()), embedding.shape[1]
    directions = embedding / (np.linalg.norm(embedding, axis=1, keepdims=True) + TINY)
    if not out_of_time():
        yield from deque(kmeans.search(kernel, start, _EFFORT, rng), 1)
    while not out_of_time():
        yield _rotated(directions, start)
        yield (start := kmeans_plus_plus(kernel, k, rng))


def _rotated(directions: Array, labels: Array) -> Array:
    """Turn the axes toward the clusters, and give each node its nearest axis (Yu and Shi)."""
    for _ in range(_ROTATIONS):
        axes = polar(membership(labels, np.ones(len(labels))) @ directions)
        labels, previous = nearest_labels(-axes @ directions.T), labels
        if np.array_equal(labels, previous) or out_of_time():
            break
    return labels


def _cycle(graph: Graph, best: Array, other: Array, rng: np.random.Generator) -> Array:
    """Labels no worse than `best`."""
    k = best.max() + 1
    levels, coarsest, pieces = coarsen(graph, best * k + other, max(_COARSEST, 4 * k), rng)
    labels = pieces // k
    if coarsest.n <= _DENSE_SIZE and not out_of_time():
        root = np.sqrt(coarsest.volumes)
        affinity = np.eye(coarsest.n) - coarsest.laplacian().toarray()
        kernel = GramKernel(affinity / np.outer(root, root), coarsest.volumes)
        found = deque(kmeans.search(kernel, labels, _EFFORT, rng), 1)
        labels = min([labels, *found], key=coarsest.normalised_cut)
    labels = descend(coarsest, labels)
    for finer, groups in reversed(levels):
        labels = descend(finer, labels[groups])
    return min(best, labels, key=graph.normalised_cut)
