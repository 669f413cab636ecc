"""The search for any kernel: moves that relocate whole clusters, within a small population.

A child takes each centre from one of two parents, has one centre moved to where it is needed
more, and descends by exchange moves.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.problems._partitions.exchange import descend
from ratioopt.problems._partitions.kernels import Kernel
from ratioopt.problems._partitions.partition import Partition, Work
from ratioopt.problems._partitions.seeding import kmeans_plus_plus, new_centre

_POPULATION = 10
_SAME_INERTIA = 1e-11  # relative; partitions this close are taken for copies
# At an effort of 1, the search ends when its Work passes both of these.
_LEAST_WORK, _LEAST_PASSES = 2.5e9, 70


def evolve(
    kernel: Kernel, starts: list[Array], k: int, effort: float, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the best labels so far, bred from `starts` and from fresh seeds."""
    work, population = Work(), list[Partition]()
    budget = effort * max(_LEAST_WORK, _LEAST_PASSES * kernel.cost(k, 0))
    seeded = (kmeans_plus_plus(kernel, k, rng) for _ in range(_POPULATION - 1))
    for count, labels in enumerate(chain(starts, seeded), start=1):
        population = _fittest([*population, descend(Partition.of(kernel, labels, work))])
        yield population[0].labels
        if work.is_past(budget if count > len(starts) else np.inf):
            return
    idle, patience = 0, effort * min(40 + 12 * k, 160)
    while idle < patience and not work.is_past(budget):
        record = population[0].inertia
        first, second = (population[i] for i in np.sort(rng.integers(len(population), size=2)))
        distances = _relocate(first, _cross(first, second, rng), rng)
        population = _fittest([*population, descend(first.relabelled(nearest_labels(distances)))])
        idle = 0 if population[0].inertia < record else idle + 1
        yield population[0].labels


def _fittest(population: list[Partition]) -> list[Partition]:
    """The best few, in order. Copies are dropped, or they would crowd out the rest."""
    distinct: list[Partition] = []
    for partition in population:
        if all(
            abs(partition.inertia - p.inertia) > _SAME_INERTIA * abs(p.inertia) for p in distinct
        ):
            distinct.append(partition)
    return sorted(distinct, key=lambda partition: partition.inertia)[:_POPULATION]


def _cross(first: Partition, second: Partition, rng: np.random.Generator) -> Array:
    """Pair off two partitions' clusters by overlap; give the distances from one of each pair."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    k = first.k
    shared = np.bincount(first.labels * k + second.labels, first.kernel.weights, k * k)
    shared = shared.reshape(k, k)
    partners = linear_sum_assignment(-shared / (first.masses[:, None] + second.masses - shared))[1]
    distances, taken = first.distances(), rng.random(k) < 0.5
    distances[taken] = second.distances()[partners[taken]]
    return distances


def _relocate(parent: Partition, distances: Array, rng: np.random.Generator) -> Array:
    """Move one centre, more often one that is little missed, to a point far from the others."""
    kernel, k = parent.kernel, parent.k
    nearest, runner_up = np.partition(distances, 1, axis=0)[:2]
    missed = np.bincount(distances.argmin(axis=0), kernel.weights * (runner_up - nearest), k)
    centre = np.argsort(missed)[int(k * rng.random() ** 2)]
    distances[centre] = np.inf
    distances[centre] = new_centre(kernel, distances.min(axis=0), 3, rng)
    return distances
