"""Random starts: greedy k-means++ in feature space, and samples of many points."""

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.problems._partitions.kernels import Kernel
from ratioopt.problems._partitions.partition import Partition


def kmeans_plus_plus(kernel: Kernel, k: int, rng: np.random.Generator) -> Array:
    """Labels of the nearest of k seed points, each drawn far from those before it."""
    distances = np.empty((k, kernel.n))
    distances[0] = kernel.distances_from(draw(kernel.weights, 1, rng))
    nearest = distances[0]
    for c in range(1, k):
        if out_of_time():  # the rest become clusters of one point
            labels = distances[:c].argmin(axis=0)
            spare = np.setdiff1d(np.arange(kernel.n), np.unique(labels, return_index=True)[1])
            missing = np.setdiff1d(np.arange(k), labels)
            labels[spare[np.argsort(-nearest[spare])[: len(missing)]]] = missing
            return labels
        distances[c] = new_centre(kernel, nearest, 2 + int(np.log(k)), rng)
        nearest = np.minimum(nearest, distances[c])
    return nearest_labels(distances)


def new_centre(kernel: Kernel, nearest: Array, trials: int, rng: np.random.Generator) -> Array:
    """Squared distances from a point that helps most, of a few drawn by their cost `nearest`."""
    candidates = kernel.distances_from(draw(kernel.weights * nearest, trials, rng))
    return candidates[np.argmin(np.minimum(candidates, nearest) @ kernel.weights)]


def draw(odds: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw indices in proportion to the positive `odds`; uniformly if there are none."""
    cumulative = np.cumsum(np.maximum(odds, 0))
    if cumulative[-1] == 0:
        return rng.integers(len(odds), size=count)
    return np.searchsorted(cumulative[:-1], rng.random(count) * cumulative[-1], side="right")


def sample(kernel: Kernel, size: int, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """About `size` rows, with weights that make their inertia an unbiased estimate of the whole.

    Costly points and the points of small clusters are drawn more often, since a uniform sample
    would miss them.
    """
    rough, w = Partition.of(kernel, kmeans_plus_plus(kernel, k, rng)), kernel.weights
    costs = w * rough.distances().min(axis=0).clip(0)
    shares = 1 / kernel.n + w / (k * rough.masses[rough.labels]) + costs / (costs.sum() or 1)
    chances = np.minimum(size * shares / 3, 1)
    rows = np.flatnonzero(rng.random(kernel.n) < chances)
    return rows, w[rows] / chances[rows]
