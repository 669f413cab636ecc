"""The feasible set, and its three notations: labels, G, and F = GG'."""

from typing import Any

import numpy as np

from ratioopt._core.arrays import TINY, Array, norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array, check_memory
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.domains import Domain
from ratioopt.problems._partitions.partition import in_order_of_appearance

_TOLERANCE = 1e-5  # relative; a G or F that was stored in float32 still passes
_ARRAYS = 20  # of the size of G, at the peak of a solve


class Partitions(Domain):
    """The (n, k) matrices with G'G = I, G >= 0 and GG'u = u, where u holds the weights' roots.

    These are exactly the partitions into k clusters: G_ic is sqrt(w_i / m_c) where point i is in
    cluster c, of mass m_c, and 0 elsewhere. A point of weight 0 reads as in cluster 0.
    """

    compact = discrete = _is_searched = True

    def __init__(self, weights: Array, k: int) -> None:
        n = len(weights)
        check_memory(_ARRAYS * 8.0 * n * k, f"{k} clusters of {n} points", "Lower n_clusters.")
        self.weights, self.shape = weights, (n, k)

    def project(self, v: Array) -> Array:
        """Round by each row's largest entry. The very nearest partition is too hard to find."""
        return self.indicator(self._rounded(np.asarray(v, dtype=float)))

    def _rounded(self, G: Array) -> Array:
        labels, used = np.zeros(len(G), dtype=np.intp), self.weights > 0
        labels[used] = nearest_labels(-(G if used.all() else G[used]).T)
        return labels

    def indicator(self, labels: Array) -> Array:
        G, masses = np.zeros((len(labels), labels.max() + 1)), np.bincount(labels, self.weights)
        G[np.arange(len(labels)), labels] = np.sqrt(self.weights / masses[labels])
        return G

    def read_labels(self, partition: Any) -> Array:
        """Labels 0..k-1 from a partition in any notation, checked."""
        (n, k), shape = self.shape, np.shape(partition)
        if shape == (n,):
            names, labels = np.unique(partition, return_inverse=True)
            if len(names) != k:
                raise InputError(f"partition has {len(names)} distinct labels, but {k} are needed.")
            if not (masses := np.bincount(labels, self.weights)).all():
                raise InputError(f"Cluster {names[masses.argmin()]} of partition has no weight.")
            return labels
        if shape not in ((n, k), (n, n)):
            raise InputError(
                f"partition must be labels of shape {(n,)}, G of shape {(n, k)} or F of shape "
                f"{(n, n)}, but has shape {shape}."
            )
        matrix = as_array(partition, "partition")
        if shape == (n, k):
            labels = self._rounded(matrix)
            expected = self.indicator(labels)
        else:  # in each row of F / u', the point's own cluster is a plateau
            levels = matrix / np.sqrt(self.weights + TINY)
            first_mate = (levels >= levels.max(axis=1, keepdims=True) / 2).argmax(axis=1)
            used = self.weights > 0
            labels = in_order_of_appearance(np.where(used, first_mate, used.argmax()))
            G = self.indicator(labels)
            expected = G @ G.T
        if labels.max() + 1 != k or norm(matrix - expected) > _TOLERANCE * norm(expected):
            raise InputError(
                f"partition is not the G or F of a partition into {k} clusters. "
                "To round a relaxed G, pass problem.domain.project(G)."
            )
        return labels
