"""The search among many clusters in few features: a few neighbouring clusters at a time.

Each round takes many regions, each of a cluster and those nearest to it. A trial removes one of a
region's centres, adds one, or does both, and then anneals the region's points among its centres.
The trials run as one batch. Gains in regions that share no cluster add exactly, and so do those of
a removal in one region and an addition in another, which together relocate a centre.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ratioopt._core.arrays import TINY, Array
from ratioopt._numerics.components import components
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.problems._partitions.kernels import FeatureKernel
from ratioopt.problems._partitions.partition import Work
from ratioopt.problems._partitions.seeding import draw, kmeans_plus_plus


class Schedule(NamedTuple):
    clusters: int  # in a region
    steps: int  # of each trial
    temperature: float  # at the first step, in units of the region's mean cost of a point


# Small, cold regions put the centres where they are needed. Large, hot ones repack them.
_QUICK = (Schedule(5, 10, 0.0), Schedule(8, 12, 0.0))
_THOROUGH = (Schedule(8, 12, 0.0), Schedule(14, 40, 0.5), Schedule(28, 80, 0.7))
# Work for each point: of a search at an effort of 1, and that may pass without gain in each phase.
_WORK_PER_POINT, _QUICK_PATIENCE, _PATIENCE = 1.5e6, 5e3, 6e4
_IDLE_RUNS = 5  # at an effort of 1, the search ends when this many runs in a row add nothing
_POINTS = 1000, 3000  # the work follows their number only between these, so it lasts seconds
_FIRST_STEPS = 5  # of Lloyd's method on all clusters, which gain most from fresh seeds

_BATCH = 8000  # points in all regions of a round: enough to hide NumPy's overhead, and in cache
_SLOT_MASK = 31  # the low bits of a cost, which carry its centre's number through `min`
_LLOYD_STEPS = 3  # let the centres settle before single points are priced
_MOBILE = 0.6  # the share of points that may move in a step; if all may, they swap back and forth
_FROZEN_AFTER = 0.8  # the share of the steps after which the temperature is zero
_SINGLE_RANGE = 1e3  # a region's spread over its inertia, up to which float32 tells costs apart
_LEAST_GAIN = 1e-10  # relative; less may be rounding
_FAR = 1e30  # beyond any scaled cost, and within float32


def search_regions(
    kernel: FeatureKernel, labels: Array, effort: float, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the best labels so far: of a run from `labels`, then joined with fresh runs."""
    k, columns, weights = labels.max() + 1, np.ascontiguousarray(kernel.X.T), kernel.weights
    work, n = Work(), np.clip(kernel.n, *_POINTS)
    budget = effort * _WORK_PER_POINT * n

    def run(labels: Array) -> Iterator[Array]:
        extended = np.c_[kernel.X, np.ones(kernel.n)]
        for _ in range(_FIRST_STEPS):
            centres = _means(columns, weights, labels, k)[0]
            costs = extended @ np.r_[-2 * centres, [np.sum(centres**2, axis=0)]]
            yield (labels := nearest_labels(costs.T))
            if work.is_past(budget):
                return
        for schedules, patience in ((_QUICK, _QUICK_PATIENCE), (_THOROUGH, _PATIENCE)):
            last_gain, better = work.spent, None
            while not work.is_past(min(budget, last_gain + patience * n)):
                if better is None:  # a schedule is kept while it gains
                    schedule = schedules[rng.integers(len(schedules))]
                better = _round(columns, weights, labels, schedule, rng, work)
                if better is not None:
                    labels, last_gain = better, work.spent
                    yield labels

    for best in run(labels):
        yield best
    idle = 0
    while idle < _IDLE_RUNS * effort and not work.is_past(budget):
        (other,) = deque(run(kmeans_plus_plus(kernel, k, rng)), 1)
        joined = _join(columns, weights, best, other)
        best, idle = (best, idle + 1) if joined is None else (joined, 0)
        yield best


def _join(columns: Array, weights: Array, best: Array, other: Array) -> Array | None:
    """`best`, with `other` in each part of the data where the two share a border and it is better.

    The parts in which they differ in their number of clusters are taken together.
    """
    k = best.max() + 1
    parts = components(2 * k, np.c_[best, k + other])
    is_even = np.bincount(parts[:k]) == np.bincount(parts[k:])
    parts = np.where(is_even[parts], parts + 1, 0)[best]
    old, new = (np.bincount(parts, _means(columns, weights, each, k)[1]) for each in (best, other))
    is_better = (new < (1 - _LEAST_GAIN) * old)[parts]
    return _compacted(np.where(is_better, k + other, best)) if is_better.any() else None


def _compacted(labels: Array) -> Array:
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def _round(
    columns: Array,
    weights: Array,
    labels: Array,
    schedule: Schedule,
    rng: np.random.Generator,
    work: Work,
) -> Array | None:
    """Labels of lower inertia, from one batch of trials on the (p, n) `columns`, or None."""
    k = labels.max() + 1
    size = min(schedule.clusters, k)
    centres, costs = _means(columns, weights, labels, k)
    count = int(np.clip(_BATCH * k // (size * len(labels)), 2, 4 * k))
    # A third of the trials add a centre, a third remove one, and a third do both.
    kinds = rng.integers(3, size=count) if 2 * size <= k else np.full(count, 2)
    adds, removes = kinds != 1, kinds != 0
    odds = 1 / np.bincount(labels)[labels]
    anchors = columns.T[np.where(adds, draw(costs, count, rng), draw(odds, count, rng))]
    nearness = np.einsum("ij,ij->j", centres, centres) - 2 * anchors @ centres
    clusters = np.argpartition(nearness, size - 1, axis=1)[:, :size]

    rows, is_real = _members(labels, clusters)
    points, w = columns.take(rows, axis=1) - anchors.T[..., None], weights[rows] * is_real
    seeds = np.zeros((len(columns), count, size + 1))  # the last is the anchor
    seeds[..., :size] = centres[:, clusters] - anchors.T[..., None]
    is_used = np.ones((count, size + 1), dtype=bool)
    is_used[:, size], is_used[np.arange(count), rng.integers(size, size=count)] = adds, ~removes
    before = np.bincount(labels, costs)[clusters].sum(axis=1)
    slots = _anneal(points, w, seeds, is_used, before, schedule, rng)
    work.spent += rows.size * (schedule.steps + 6) * (size + 40) * (1 + len(columns) / 16)

    flat = points.reshape(len(columns), -1)
    after = _means(flat, w.ravel(), slots.ravel(), is_used.size)[1].reshape(w.shape).sum(axis=1)
    filled = np.bincount(slots[is_real], minlength=is_used.size).reshape(count, -1) > 0
    gains = before - after - _LEAST_GAIN * (before + after)
    if not (taken := _disjoint_best(clusters, gains, filled.sum(axis=1) - size)):
        return None
    labels = labels.copy()
    labels[rows[taken][is_real[taken]]] = k + slots[taken][is_real[taken]]
    return _compacted(labels)


def _means(columns: Array, weights: Array, labels: Array, k: int) -> tuple[Array, Array]:
    """The (p, k) means of the clusters, and each point's weighted squared distance to its own."""
    masses = np.maximum(np.bincount(labels, weights, k), TINY)
    means = np.array([np.bincount(labels, weights * column, k) for column in columns]) / masses
    offsets = columns - means.take(labels, axis=1)
    return means, weights * np.einsum("ij,ij->j", offsets, offsets)


def _members(labels: Array, clusters: Array) -> tuple[Array, Array]:
    """Each region's rows, padded to one length with its first, and which are no padding."""
    sizes = np.bincount(labels)
    counts, firsts = sizes[clusters].ravel(), (np.cumsum(sizes) - sizes)[clusters].ravel()
    places = np.arange(counts.sum()) + np.repeat(firsts - np.cumsum(counts) + counts, counts)
    totals = sizes[clusters].sum(axis=1)
    is_real = np.arange(totals.max()) < totals[:, None]
    rows = np.zeros(is_real.shape, dtype=np.intp)
    rows[is_real] = np.argsort(labels, kind="stable")[places]
    return np.where(is_real, rows, rows[:, :1]), is_real


def _anneal(
    points: Array,
    w: Array,
    seeds: Array,
    is_used: Array,
    inertias: Array,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Array:
    """Hartigan's rule with noise, on points (p, regions, m) from centres (p, regions, slots).

    Returns each point's slot, numbered through all regions. The costs are approximate, so the
    caller must judge the outcome.
    """
    (p, count, m), size = points.shape, is_used.shape[1]
    w = w * (np.count_nonzero(w, axis=1) / w.sum(axis=1))[:, None]  # a mean weight of 1
    norms, units = np.einsum("ijk,ijk->jk", points, points), inertias / np.sum(w, axis=1)
    real = np.dtype("f4" if (norms.mean(axis=1) < _SINGLE_RANGE * units).all() else "f8")
    units = np.maximum(units, norms.max(axis=1) / _FAR**0.5 + TINY)[:, None]
    points, means = points / np.sqrt(units), (seeds / np.sqrt(units)).reshape(p, -1)
    # One product gives |x|^2 - 2 c'x + |c|^2.
    right = np.stack([*points, np.ones_like(w), norms / units], axis=1, dtype=real)
    left, costs = np.empty((p + 2, count * size), real), np.empty((count, size, m), real)
    bits = costs.view(f"i{costs.itemsize}")
    numbers = np.arange(size, dtype=bits.dtype)[:, None]
    first_slots, places = size * np.arange(count)[:, None], np.tile(np.arange(m), count)
    moments, w = (points * w).reshape(p, -1), w.ravel()
    # Each step reads these from a random offset, which is far cheaper than drawing afresh.
    noise = rng.standard_exponential(2 * w.size, dtype=np.float32)
    held = np.where(rng.random(2 * w.size) < _MOBILE, 0, -_FAR).astype(real)
    offsets = rng.integers(w.size, size=(schedule.steps, 2)).tolist()

    masses, slots = is_used.ravel().astype(float), first_slots
    for step, (a, b) in enumerate(offsets):
        left[:p], left[p], left[p + 1] = -2 * means, np.einsum("ij,ij->j", means, means), 1
        if is_exchange := step >= _LLOYD_STEPS:
            left *= masses / (masses + 1)
        left[p, masses == 0] = _FAR
        np.matmul(left.T.reshape(count, size, -1), right, out=costs)
        if is_exchange:
            own = slots * m + places
            leaving = np.where(masses > 1, (masses + 1) / np.maximum(masses - 1, 0.5), 0)
            staying = costs.take(own) * leaving.astype(real).take(slots) + held[b : b + w.size]
            heat = schedule.temperature * (1 - step / (_FROZEN_AFTER * schedule.steps))
            costs.ravel()[own] = staying + heat * noise[a : a + w.size] if heat > 0 else staying
        bits &= ~_SLOT_MASK
        bits |= numbers
        slots = ((bits.min(axis=1) & _SLOT_MASK) + first_slots).ravel()
        masses = np.bincount(slots, w, count * size)
        means = np.array([np.bincount(slots, row, count * size) for row in moments])
        means /= np.maximum(masses, TINY)
    return slots.reshape(count, m)


def _disjoint_best(clusters: Array, gains: Array, added: Array) -> list[int]:
    """Trials that gain, share no cluster and keep the number of clusters, chosen greedily."""
    moves = [(gains[i], [i]) for i in np.flatnonzero((added == 0) & (gains > 0)).tolist()]
    more, fewer = np.flatnonzero(added == 1), np.flatnonzero(added == -1)
    together = gains[more, None] + gains[fewer]
    i, j = np.nonzero(together > 0)
    moves += zip(together[i, j].tolist(), np.c_[more[i], fewer[j]].tolist(), strict=True)
    regions, taken, touched = [set(row) for row in clusters.tolist()], [], set[int]()
    for _, trials in sorted(moves, reverse=True):
        first, last = regions[trials[0]], regions[trials[-1]]
        is_free = touched.isdisjoint(first) and touched.isdisjoint(last)
        if is_free and (first is last or first.isdisjoint(last)):
            taken += trials
            touched |= first | last
    return taken
