"""From scores, or from a basis, to a partition of the rows in which no part is empty."""

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._numerics.linalg import polar


def nearest_labels(distances: Array) -> Array:
    """Give each point its nearest of k centres; an unused centre takes its cheapest point."""
    labels = distances.argmin(axis=0)
    sizes = np.bincount(labels, minlength=len(distances))
    for empty in np.flatnonzero(sizes == 0):
        spare = np.flatnonzero(sizes[labels] > 1)
        point = spare[np.argmin(distances[empty, spare] - distances[labels[spare], spare])]
        sizes[labels[point]] -= 1
        labels[point], sizes[empty] = empty, 1
    return labels


def turned_to_axes(embedding: Array) -> Array:
    """An (n, k) basis, turned so that the k rows which pivoted QR picks lie along the axes."""
    import scipy.linalg

    pivots = scipy.linalg.qr(embedding.T, mode="r", pivoting=True)[1][: embedding.shape[1]]
    return embedding @ polar(embedding[pivots]).T
