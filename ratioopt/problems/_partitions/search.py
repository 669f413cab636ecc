"""The global search: which method suits the kernel, on which points, and for how long."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.problems._partitions.evolution import evolve
from ratioopt.problems._partitions.kernels import FeatureKernel, Kernel
from ratioopt.problems._partitions.partition import (
    Partition,
    in_order_of_appearance,
)
from ratioopt.problems._partitions.regions import search_regions
from ratioopt.problems._partitions.seeding import kmeans_plus_plus, sample

Effort = Literal["low", "medium", "high"]
EFFORTS = {"low": 1 / 50, "medium": 1.0, "high": 8.0}  # factors on the work of a search

_FEW = 30  # points, among which copies are left free to part, as an indefinite kernel may want
_SAME_MARK = 1e-12  # relative; the marks of equal points differ by rounding alone
_SAMPLE_SIZE = 4000  # many more points than this are searched on a sample first
# With more features or fewer clusters, every cluster borders on most others, and regions fail.
_REGION_FEATURES, _REGION_CLUSTERS = 40, 30


def search(
    kernel: Kernel, start: Array, effort: float, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the labels of the best partition so far, until the effort or the time is spent."""
    k = int(start.max()) + 1
    if k in (1, kernel.n):
        return
    first, groups = _copies(kernel, rng)
    if kernel.n < _FEW or not k < len(first) < 0.9 * kernel.n:
        yield from _search_distinct(kernel, [start], k, effort, rng)
    else:  # copies of a point hold one another in place, so they move as one heavy point
        distinct = kernel.subset(first, np.bincount(groups, kernel.weights))
        yield from (labels[groups] for labels in _search_distinct(distinct, [], k, effort, rng))


def _copies(kernel: Kernel, rng: np.random.Generator) -> tuple[Array, Array]:
    """One row of each group of equal points, and each point's group, told by a random product."""
    marks = kernel.combine(rng.standard_normal((1, kernel.n)))[0]
    order = np.argsort(marks, kind="stable")
    is_new = np.r_[True, np.diff(marks[order]) > _SAME_MARK * np.median(np.abs(marks))]
    groups = in_order_of_appearance((np.cumsum(is_new) - 1)[np.argsort(order)])
    return np.unique(groups, return_index=True)[1], groups


def _search_distinct(
    kernel: Kernel, starts: list[Array], k: int, effort: float, rng: np.random.Generator
) -> Iterator[Array]:
    size = max(_SAMPLE_SIZE, 20 * k)
    if kernel.n > 1.25 * size and not out_of_time():
        rows, weights = sample(kernel, size, k, rng)
        small = kernel.subset(rows, weights)
        found = Partition.of(small, deque(_search_distinct(small, [], k, effort, rng), 1)[0])
        products = kernel.combine(found.centres(), rows)
        starts = [nearest_labels(found.centre_norms[:, None] - 2 * products), *starts]
        yield starts[0]
    if not (
        isinstance(kernel, FeatureKernel)
        and isinstance(kernel.X, np.ndarray)
        and kernel.X.shape[1] <= min(_REGION_FEATURES, k - _REGION_CLUSTERS)
    ):
        yield from evolve(kernel, starts, k, effort, rng)
        return
    start = starts[0] if starts else kmeans_plus_plus(kernel, k, rng)
    yield from search_regions(kernel, start, effort, rng)
