"""A partition of a kernel's points, with the sums that price every move."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt.problems._partitions.kernels import MANY_CLUSTERS, Kernel


@dataclass
class Work:
    """Effort spent so far, in array entries read. Counted, not timed, so that runs repeat."""

    spent: float = 0.0

    def is_past(self, budget: float) -> bool:
        """Whether to stop: for this budget, or for the time limit of the solve."""
        return self.spent > budget or out_of_time()


class Partition:
    """Clusters 0..k-1, none empty. Immutable: a move makes a new partition.

    Attributes
    ----------
    labels : ndarray of shape (n,)
    sums : ndarray of shape (k, n)
        ``sums[c, i]`` is the sum of w_j K_ji over the points j of cluster c.
    sizes, masses : ndarray of shape (k,)
        The number of points and the total weight of each cluster.
    centre_norms : ndarray of shape (k,)
        The squared length of each cluster's mean in feature space.
    inertia : float
        The weighted sum of squared distances from the points to their clusters' means.
    """

    def __init__(self, kernel: Kernel, labels: Array, sums: Array, work: Work) -> None:
        self.kernel, self.labels, self.sums, self.work = kernel, labels, sums, work
        self.k, w = len(sums), kernel.weights
        self.sizes = np.bincount(labels)
        self.masses = np.bincount(labels, w)
        with_own_centre = sums[labels, np.arange(kernel.n)] / self.masses[labels]
        self.centre_norms = np.bincount(labels, w * with_own_centre) / self.masses
        # A lone point adds exactly nothing; the rounding of a far outlier would drown the rest.
        self.inertia = float((w * (kernel.diagonal - with_own_centre)) @ (self.sizes > 1)[labels])

    @classmethod
    def of(cls, kernel: Kernel, labels: Array, work: Work | None = None) -> "Partition":
        k, work = labels.max() + 1, work or Work()
        work.spent += kernel.cost(k, kernel.n)
        if k > MANY_CLUSTERS:
            members = scipy.sparse.csc_array((kernel.weights, labels, np.arange(kernel.n + 1)))
            return cls(kernel, labels, kernel.combine(members), work)
        return cls(kernel, labels, kernel.combine(membership(labels, kernel.weights)), work)

    def centres(self) -> Array:
        """Each cluster's mean as a combination of the points, of shape (k, n)."""
        return membership(self.labels, self.kernel.weights) / self.masses[:, None]

    def distances(self) -> Array:
        """Squared distances from each cluster's mean to each point, of shape (k, n)."""
        distances = self.sums * (-2 / self.masses)[:, None]
        distances += self.centre_norms[:, None]
        distances += self.kernel.diagonal
        self.work.spent += 8 * self.sums.size + 40 * self.kernel.n + 150_000  # with its use
        return distances

    def relabelled(self, labels: Array) -> "Partition":
        """The partition with these labels, at a cost in proportion to the points that move."""
        rows = np.flatnonzero(labels != self.labels)
        if len(rows) == 0:
            return self
        if 2 * len(rows) > self.kernel.n:
            return Partition.of(self.kernel, labels, self.work)
        change, columns = np.zeros((self.k, len(rows))), np.arange(len(rows))
        change[labels[rows], columns] = self.kernel.weights[rows]
        change[self.labels[rows], columns] = -self.kernel.weights[rows]
        touched = np.flatnonzero(change.any(axis=1))
        sums = self.sums.copy()
        sums[touched] += self.kernel.combine(change[touched], rows)
        self.work.spent += self.kernel.cost(len(touched), len(rows))
        return Partition(self.kernel, labels, sums, self.work)


def membership(labels: Array, weights: Array) -> Array:
    """The (k, n) matrix with each point's weight in the row of its cluster."""
    members = np.zeros((labels.max() + 1, len(labels)))
    members[labels, np.arange(len(labels))] = weights
    return members


def in_order_of_appearance(labels: Array) -> Array:
    """Number the clusters 0..k-1 by their first points, so that equal partitions look equal."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]
