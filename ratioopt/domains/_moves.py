"""The neighbours of a point on a discrete set: each change of one entry, and each swap."""

from collections.abc import Callable, Iterator
from itertools import chain, combinations, islice, product

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.tolerances import FEASIBLE, PROBE_SEED
from ratioopt.domains._base import Domain
from ratioopt.domains._constraints import Constraints

MOST_SWAPPED = 1000  # entries of x, whose swaps then take some seconds
_REPAIRS = 1000  # moves toward a feasible point; a guard for wide limits
_NUDGE = 1e-7  # of the size of x: too short a step to reach another point of a discrete set
_STEPS = 0.6 * 4.0 ** np.arange(-6, 11)  # of that size, of which the first that moves x is taken


def is_isolated(domain: Domain, x: Array) -> bool:
    """Whether the projection is flat around x, as it is on no continuous set."""
    step = _NUDGE * (np.abs(x).max() or 1.0) * np.random.default_rng(PROBE_SEED).random(x.shape)
    return all(np.array_equal(domain.project(x + side), x) for side in (step, -step))


def neighbours(domain: Domain, data: Constraints | None, x: Array) -> Iterator[Array]:
    """Yield the changes and then the swaps. With integers in `data`, only those entries move."""
    if data is None or not data.integer.any():
        return _moves(domain.project, x, np.arange(x.size), _STEPS * (np.abs(x).max() or 1))
    # A projection would take an integer programme.
    return (v for v in integer_moves(data, x) if data.violation(v.ravel()) <= FEASIBLE)


def _moves(
    nearest: Callable[[Array], Array], x: Array, entries: Array, steps: Array
) -> Iterator[Array]:
    ups, downs, seen = list[Array](), list[Array](), {x.tobytes()}
    changes = (
        _change(nearest, x, j, sign * steps, found)
        for j in entries.tolist()
        for sign, found in ((1, ups), (-1, downs))
    )
    for other in chain(changes, map(nearest, _swaps(x, entries, ups, downs))):
        if (key := (other + 0.0).tobytes()) not in seen:
            seen.add(key)
            yield other


def integer_moves(data: Constraints, x: Array) -> Iterator[Array]:
    """The changes and swaps of the integers within their limits, whatever the other constraints."""
    lower, upper = data.lower.reshape(x.shape), data.upper.reshape(x.shape)

    def nearest(v: Array) -> Array:
        return v if ((lower <= v) & (v <= upper)).all() else x

    return _moves(nearest, x, np.flatnonzero(data.integer), np.ones(1))


def toward_feasible(data: Constraints, v: Array) -> Iterator[Array]:
    """v, and then each best move of its integers while that lessens the violations."""

    def missed(u: Array) -> float:
        return float(np.abs(data.excess(u)[0]).sum())

    for _ in range(_REPAIRS):
        yield v
        moves, here = integer_moves(data, v), missed(v)
        changed = min(islice(moves, 2 * data.integer.sum()), key=missed, default=v)
        better = (u for u in chain([changed], moves) if missed(u) < here)
        if (found := next(better, None)) is None or out_of_time():
            return
        v = found


def part_way(data: Constraints, inside: Array, v: Array, rng: np.random.Generator) -> Array | None:
    """A feasible point between the two: a random half, quarter, ... of its entries are v's."""
    differing = rng.permutation(np.flatnonzero(inside != v))
    while len(differing := differing[: len(differing) // 2]):
        (other := inside.copy())[differing] = v[differing]
        if data.violation(other) <= FEASIBLE:
            return other
    return None


def _change(
    nearest: Callable[[Array], Array], x: Array, j: int, steps: Array, found: list[Array]
) -> Array:
    """The first point that pushing entry j leads to, or x. The push is added to `found`."""
    axis = np.eye(1, x.size, j).reshape(x.shape)
    if np.array_equal(nearest(x + steps[-1] * axis), x):
        return x
    other = next(y for step in steps if not np.array_equal(y := nearest(x + step * axis), x))
    found.append(other - x)
    return other


def _swaps(x: Array, entries: Array, ups: list[Array], downs: list[Array]) -> Iterator[Array]:
    """One entry up and another down, two entries exchanged, and two rows of a matrix exchanged."""
    if x.size > MOST_SWAPPED:
        return
    if x.ndim == 1 and not np.isin(x[entries], (0, 1)).all():  # else these are the exchanges
        yield from (x + up + down for up, down in product(ups, downs))
    rows = [x] * (x.ndim == 2 and len(entries) == x.size)
    for items, among in [(x.ravel(), entries), *((each, range(len(x))) for each in rows)]:
        for i, j in combinations(among, 2):
            if np.any(items[i] != items[j]):
                (other := items.copy())[[i, j]] = items[[j, i]]
                yield other.reshape(x.shape)
