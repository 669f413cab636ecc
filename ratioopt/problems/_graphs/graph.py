"""An undirected graph with a volume at each node, and coarser graphs with the same cuts."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._numerics.components import components

_JITTER = 0.5  # how much chance adds to an edge's rating, so that each contraction differs
_LEAST_SHRINK = 0.9  # a contraction that leaves more of the nodes than this is the last


class Graph:
    """Edges between distinct nodes. A self-loop is never cut, so it lives only in the volumes.

    Attributes
    ----------
    edges : csr_array, shape (n, n)
    tails : ndarray
        The row of each stored entry.
    leaving, volumes : ndarray, shape (n,)
        The weight of each node's edges, without and with its loop.
    """

    def __init__(self, tails: Array, heads: Array, weights: Array, volumes: Array) -> None:
        self.n, self.volumes, kept = len(volumes), volumes, (tails != heads) & (weights > 0)
        self.edges = sparse.csr_array(
            (weights[kept], (tails[kept], heads[kept])), shape=(self.n, self.n)
        )
        self.tails = np.repeat(np.arange(self.n), np.diff(self.edges.indptr))
        self.leaving = self.edges.sum(axis=1)

    def is_cut(self, labels: Array) -> Array:
        """For each stored entry, whether its ends have different labels."""
        return labels.take(self.tails) != labels.take(self.edges.indices)

    def cuts(self, labels: Array) -> Array:
        """The weight of the edges that leave each cluster."""
        weights = self.edges.data * self.is_cut(labels)
        return np.bincount(labels.take(self.tails), weights, labels.max() + 1)

    def normalised_cut(self, labels: Array) -> float:
        return float(np.sum(self.cuts(labels) / np.bincount(labels, self.volumes)))

    def laplacian(self) -> sparse.csr_array:
        """The normalised Laplacian, with which tr(G'LG) is the normalised cut."""
        scale = sparse.diags_array(self.volumes**-0.5)
        return sparse.csr_array(scale @ (sparse.diags_array(self.leaving) - self.edges) @ scale)

    def contracted(self, groups: Array) -> "Graph":
        tails, heads = groups.take(self.tails), groups.take(self.edges.indices)
        return Graph(tails, heads, self.edges.data, np.bincount(groups, self.volumes))

    def close_groups(self, labels: Array, rng: np.random.Generator) -> Array:
        """Join each node to the neighbour of its own label to which it is bound most tightly."""
        heads, weights = self.edges.indices, self.edges.data
        ratings = weights / self.volumes.take(self.tails) + weights / self.volumes.take(heads)
        ratings *= (1 + _JITTER * rng.random(len(ratings))) * ~self.is_cut(labels)
        best = np.zeros(self.n)
        np.maximum.at(best, self.tails, ratings)
        chosen = np.flatnonzero((ratings == best.take(self.tails)) & (ratings > 0))
        return components(self.n, np.c_[self.tails[chosen], heads[chosen]]).astype(np.intp)


class Level(NamedTuple):
    graph: Graph
    groups: Array  # each node's place in the next, coarser graph


def coarsen(
    graph: Graph, labels: Array, size: int, rng: np.random.Generator
) -> tuple[list[Level], Graph, Array]:
    """The finer levels, a graph of at most `size` nodes if it can be had, and its nodes' labels.

    Only nodes of one label are joined.
    """
    levels = []
    while graph.n > size:
        groups = graph.close_groups(labels, rng)
        if groups.max() >= _LEAST_SHRINK * graph.n:
            break
        levels.append(Level(graph, groups))
        graph, labels = graph.contracted(groups), restricted(labels, groups)
    return levels, graph, labels


def restricted(labels: Array, groups: Array) -> Array:
    """The label of each group, whose nodes all share one."""
    coarse = np.empty(groups.max() + 1, dtype=np.intp)
    coarse[groups] = labels
    return coarse
