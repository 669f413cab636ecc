"""The clusterer's checks: of its links, and of kernels under which its labels mean nothing."""

from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.errors import warn
from ratioopt.estimators._supervision import as_pairs
from ratioopt.problems._partitions.partition import Partition

ROUNDING = 64 * EPS  # relative, of a sum of kernel values
_UNLIKE, _COPY = 1e-2, 1e-4  # shares of k(x, x): of no likeness, and of a copy's difference from it


def read_links(
    must_link: ArrayLike | None, cannot_link: ArrayLike | None, used: Array
) -> tuple[Array, Array]:
    """Distinct pairs, as positions among the `used` rows, and which of them are must-links."""
    n = len(used)
    must, cannot = _numbered(must_link, "must_link", n), _numbered(cannot_link, "cannot_link", n)
    impossible = np.union1d(np.intersect1d(must, cannot), cannot[cannot // n == cannot % n])
    if len(impossible):
        warn(
            f"{len(impossible)} of cannot_link's pairs, such as {divmod(int(impossible[0]), n)}, "
            "are also must-links, or join a row to itself. They are left out."
        )
    numbers = np.r_[must, cannot]
    pairs, is_must = np.column_stack(divmod(numbers, n)), np.arange(len(numbers)) < len(must)
    kept = (pairs[:, 0] != pairs[:, 1]) & used[pairs].all(axis=1) & ~np.isin(numbers, impossible)
    return (np.cumsum(used) - 1)[pairs[kept]], is_must[kept]


def broken_links(links: ArrayLike | None, labels: Array, *, is_must: bool) -> Array | None:
    """A mask of the links as they were given, which `read_links` has checked."""
    if links is None:
        return None
    first, second = labels[_as_pairs(links, "links", len(labels)).T]
    return (first == second) != is_must


def _numbered(links: ArrayLike | None, name: str, n: int) -> Array:
    return np.unique(_as_pairs(links, name, n) @ [n, 1])


def _as_pairs(links: ArrayLike | None, name: str, n: int) -> Array:
    if links is None or (isinstance(links, Sized) and len(links) == 0):
        return np.empty((0, 2), dtype=np.intp)
    return as_pairs(links, name, n)


def warn_of_identity(similarities: Array, norms: Array) -> None:
    """Warn if most rows, by their k(x, y) and k(x, x), are like none but their copies."""
    scale = np.abs(norms)[:, None]
    is_copy = np.abs(similarities - norms[:, None]) <= _COPY * scale
    if np.mean((is_copy | (np.abs(similarities) < _UNLIKE * scale)).all(axis=1)) > 0.5:
        warn(
            "The kernel is nearly the identity: most rows are like no other, so the labels are "
            "arbitrary. Use a wider kernel: lower gamma."
        )


def warn_of_equal_centres(partition: Partition) -> None:
    products = partition.centres() @ partition.sums.T / partition.masses
    sizes = products.diagonal()[:, None] + products.diagonal()
    if np.triu(np.abs(sizes - 2 * products) <= ROUNDING * np.abs(sizes), 1).any():
        warn(
            f"Some of the {partition.k} clusters have the same centre, because the kernel "
            "tells too few rows of X apart. Lower n_clusters."
        )
