"""Must-links and cannot-links: where to get them, and how to score a clustering."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array, as_count, as_rng, check_memory
from ratioopt._core.labels import UNLABELLED, as_classes

__all__ = ["clustering_accuracy", "links_from_pairs", "sample_links"]

# A smaller class has so few pairs that a full share of the links would only repeat their noise.
_FULL_CLASS = 8


def sample_links(
    y: ArrayLike, n_must: int, n_cannot: int, *, balanced: bool = False, rng: Any = 0
) -> tuple[Array, Array]:
    """Draw links from class labels, uniformly over pairs and without repeats.

    Time and memory grow with the rows and the links drawn, not with the pairs that exist.

    Parameters
    ----------
    y : array-like, shape (n,)
        Labels of any type. -1 marks an unlabelled row, which is never linked.
    n_must, n_cannot : int
        How many links of each kind to draw. Where fewer exist, all are returned.
    balanced : bool, default False
        Draw evenly over the classes instead, so that rare ones count. A link may then repeat.
        A class of fewer than eight rows gets a share in proportion to its size.
    rng : int, numpy.random.Generator or None, default 0
        The seed for random draws. None takes a fresh one.

    Returns
    -------
    must_link, cannot_link : ndarray, shape (m, 2)
        Row positions ``i < j`` with the same label, and with different labels.

    Examples
    --------
    >>> must, cannot = sample_links(["cat", "dog", "cat"], 10, 1)
    >>> must.tolist(), len(cannot)
    ([[0, 2]], 1)
    """
    classes, rng = as_classes(y, "y"), as_rng(rng)
    n_must = as_count(n_must, "n_must", minimum=0)
    n_cannot = as_count(n_cannot, "n_cannot", minimum=0)
    labelled = np.flatnonzero(classes != UNLABELLED)
    order = labelled[np.argsort(classes[labelled], kind="stable")]
    if balanced:
        sizes = np.bincount(classes[labelled])
        check_memory(64.0 * (n_must + n_cannot), f"{n_must + n_cannot:,} links", "Ask for fewer.")
        must, cannot = _evenly_within(sizes, n_must, rng), _evenly_between(sizes, n_cannot, rng)
        return np.sort(order[must], axis=1), np.sort(order[cannot], axis=1)
    # In class order, a row's later partners form two runs: its own class, then all the others.
    class_end = np.searchsorted(classes[order], classes[order], side="right")
    must = _draw(np.arange(1, len(order) + 1), class_end, n_must, rng)
    cannot = _draw(class_end, len(order), n_cannot, rng)
    return np.sort(order[must], axis=1), np.sort(order[cannot], axis=1)


def _draw(start: Array, stop: Array | int, count: int, rng: np.random.Generator) -> Array:
    """Distinct pairs (i, j) with ``start[i] <= j < stop[i]``, by numbering all such pairs."""
    first_number = np.concatenate([[0], np.cumsum(stop - start, dtype=np.int64)])
    count = min(count, int(first_number[-1]))
    check_memory(64.0 * count, f"{count:,} links", "Ask for fewer.")
    numbers = rng.choice(first_number[-1], count, replace=False)
    rows = np.searchsorted(first_number, numbers, side="right") - 1
    return np.column_stack([rows, start[rows] + numbers - first_number[rows]])


def _evenly_within(sizes: Array, count: int, rng: np.random.Generator) -> Array:
    """Pairs of positions, in class order, that share a class."""
    shares = np.minimum(sizes, _FULL_CLASS) - 1
    if not shares.any():
        return np.empty((0, 2), dtype=np.intp)
    chosen = rng.choice(len(sizes), count, p=shares / shares.sum())
    size, start = sizes[chosen], (np.cumsum(sizes) - sizes)[chosen]
    first = rng.integers(size)
    return np.column_stack([first, (first + rng.integers(1, size)) % size]) + start[:, None]


def _evenly_between(sizes: Array, count: int, rng: np.random.Generator) -> Array:
    """Pairs of positions, in class order, of different classes."""
    if len(sizes) < 2:
        return np.empty((0, 2), dtype=np.intp)
    shares = np.minimum(sizes, _FULL_CLASS)
    tickets = np.repeat(np.arange(len(sizes)), shares)
    first = rng.choice(tickets, count)
    # Count on from the end of the first class's tickets, and stop short of their start.
    second = np.cumsum(shares)[first] + rng.integers(len(tickets) - shares[first])
    chosen = np.column_stack([first, tickets[second % len(tickets)]])
    return (np.cumsum(sizes) - sizes)[chosen] + rng.integers(sizes[chosen])


def links_from_pairs(pairs: ArrayLike, y: ArrayLike) -> tuple[Array, Array, Array]:
    """Convert pairs of points, as metric-learn takes them, to rows and links.

    Parameters
    ----------
    pairs : array-like, shape (m, 2, p)
        The two points of each pair.
    y : array-like, shape (m,)
        1 for a similar pair, -1 for a dissimilar one.

    Returns
    -------
    X : ndarray, shape (n, p)
        The distinct points.
    must_link, cannot_link : ndarray, shape (m_1, 2) and (m_2, 2)
        The similar and the dissimilar pairs, in their given order, as rows of X.

    Examples
    --------
    >>> X, must, cannot = links_from_pairs([[[0, 0], [0, 1]], [[0, 0], [5, 5]]], [1, -1])
    >>> len(X), must.tolist(), cannot.tolist()
    (3, [[0, 1]], [[0, 2]])
    """
    points, signs = as_array(pairs, "pairs"), as_array(y, "y", ndim=1)
    if points.ndim != 3 or points.shape[1] != 2:
        hint = " For row positions into X, pass X[pairs]." if points.shape[1:] == (2,) else ""
        raise InputError(f"pairs must have shape (m, 2, p), not {points.shape}.{hint}")
    if len(signs) != len(points):
        raise InputError(f"y has {len(signs)} entries for {len(points)} pairs. Give one a pair.")
    if (wrong := np.flatnonzero(np.abs(signs) != 1)).size:
        raise InputError(
            f"y[{wrong[0]}] is {signs[wrong[0]]:g}. Use 1 for a similar pair and -1 for a "
            "dissimilar one."
        )
    X, positions = np.unique(points.reshape(-1, points.shape[2]), axis=0, return_inverse=True)
    links = positions.reshape(-1, 2)
    return X, links[signs > 0], links[signs < 0]


def clustering_accuracy(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    r"""The share of rows that agree under the best one-to-one match of clusters to classes.

    .. math:: \max_\pi \frac{1}{n} \sum_i [y_i = \pi(\hat y_i)]

    Parameters
    ----------
    y_true : array-like, shape (n,)
        Class labels of any type. Rows labelled -1 are left out.
    y_pred : array-like, shape (n,)
        Cluster labels. A row labelled -1 is in no cluster, and counts as wrong.

    Returns
    -------
    float
        Between 0 and 1.

    Examples
    --------
    >>> clustering_accuracy(["a", "a", "b", "b"], [1, 1, 1, 0])
    0.75
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    classes, clusters = as_classes(y_true, "y_true"), as_classes(y_pred, "y_pred")
    if len(classes) != len(clusters):
        raise InputError(
            f"y_true has {len(classes)} labels and y_pred has {len(clusters)}. Give one a row."
        )
    labelled = classes != UNLABELLED
    if not labelled.any():
        raise InputError("y_true is all -1, which means unlabelled. Label at least one row.")
    shape = int(classes.max()) + 1, int(clusters.max()) + 1
    check_memory(16.0 * shape[0] * shape[1], "the table of classes by clusters", "Use fewer.")
    counts, placed = np.zeros(shape), labelled & (clusters != UNLABELLED)
    np.add.at(counts, (classes[placed], clusters[placed]), 1)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / labelled.sum())
