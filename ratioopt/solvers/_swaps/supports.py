"""The search over supports: greedy selections, and swaps."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, islice
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt.domains import Sparse
from ratioopt.forms import Subproblem
from ratioopt.solvers._swaps.descent import Descents, model_on
from ratioopt.solvers._swaps.quadratic import Pencil

# Supports that are priced for the starts beyond the greedy ones: by descents, and by eigenproblems
# of order 5. They are counts and not times, so that runs repeat.
_DESCENTS, _EIGENPROBLEMS = 300, 20_000
_WIDEST, _MOST_STARTS = 100, 30  # a small problem has no more supports that differ
_NUDGE = 1e-3  # of an entry's unit: enough for a descent to leave a saddle
_BATCH = 2**20  # entries of the matrices that are held at once


class Priced(NamedTuple):
    """A support with the best point found on it."""

    loss: float
    support: tuple[int, ...]
    x: Array


class SupportSearch:
    """A support is priced by a descent, or exactly where the ratio is one of quadratic forms."""

    def __init__(self, subproblem: Subproblem) -> None:
        self.descents, self._domain = Descents(subproblem), cast(Sparse, subproblem.domain)
        self._pencil = Pencil.of(subproblem.objective, self._domain)
        self._priced: dict[tuple[int, ...], Priced] = {}
        self._settled: set[tuple[int, ...]] = set()
        self._spent, self._all = 0, np.arange(self._domain._count)

    def best(self, x: Array, rng: np.random.Generator) -> Array:
        """The best point that swaps reach from x and from the starts."""
        ends = [self._swapped(start) for start in self._starts(x, rng)]
        return min([self._of(x), *ends], key=_loss).x

    def swapped(self, x: Array) -> Array:
        """Where swaps lead from x. It is x if none gains."""
        return self._swapped(self._of(x)).x

    def _of(self, x: Array) -> Priced:
        return Priced(self.descents.loss(x), tuple(self._domain._support(x).tolist()), x)

    def _starts(self, x: Array, rng: np.random.Generator) -> Iterator[Priced]:
        count, k = self._domain._count, self._domain._size
        budget = _EIGENPROBLEMS * min(5 / k, 1) ** 2 if self._pencil else _DESCENTS
        yield from self._forward(x, 1)
        yield from self._backward(x)
        if (width := min(int(budget / (count * k)), _WIDEST)) > 1:
            yield from self._forward(x, width)[: 1 + width // 10]
        budget += self._spent * bool(self._pencil)
        for start in range(_MOST_STARTS):
            if self._spent > budget or out_of_time():
                return
            yield self._of(self._domain.random(rng) if start else x)

    def _forward(self, x: Array, width: int) -> list[Priced]:
        """Add the best entry in turn to each of the `width` best supports so far."""
        domain = self._domain
        beam = [Priced(math.inf, tuple(np.flatnonzero(domain._forced).tolist()), x)]
        if domain._fewest > max(len(beam[0].support), 1) and not self._pencil:
            fewest = self._price(domain._largest(x, domain._fewest), x)
            beam = [self._swapped(fewest, domain._fewest)]
        while beam and len(beam[0].support) < domain._size and not out_of_time():
            grown = {new.support: new for old in beam for new in self._grown(old, width)}
            beam = sorted(grown.values(), key=_loss)[:width]
            beam = [each for each in beam if each.loss < math.inf]
        return [each for each in beam if len(each.support) >= domain._fewest]

    def _grown(self, old: Priced, count: int) -> list[Priced]:
        outside = np.setdiff1d(self._all, old.support)
        supports = np.c_[np.tile(np.array(old.support, dtype=int), (len(outside), 1)), outside]
        if self._pencil:
            return self._lowest(supports, count)
        return sorted((self._price(each, old.x) for each in supports), key=_loss)[:count]

    def _backward(self, x: Array) -> Iterator[Priced]:
        """Solve without the limit, and drop half of the entries that are too many in turn."""
        here, k = self._price(self._all, x), self._domain._size
        while (excess := len(here.support) - k) > 0 and here.loss < math.inf:
            here = self._price(self._domain._largest(here.x / self._units, k + excess // 2), here.x)
        if here.loss < math.inf:
            yield here

    def _swapped(self, here: Priced, k: int | None = None) -> Priced:
        self.descents.offer(here.loss, here.x)
        here = min(here, self._price(np.array(here.support), here.x), key=_loss)
        while here.support not in self._settled and not out_of_time():
            self.descents.offer(here.loss, here.x)
            better = (
                other
                for other in self._neighbours(here, k or self._domain._size)
                if self.descents.gains(other.loss, here.loss)
            )
            if (found := next(better, None)) is None:
                self._settled |= set() if k else {here.support}
                break
            here = found
        return here

    def _neighbours(self, here: Priced, k: int) -> Iterator[Priced]:
        """The supports with more entries, if there is room, and those with one exchanged."""
        domain, support = self._domain, np.array(here.support)
        outside = np.setdiff1d(self._all, support)
        leaving = support[np.argsort(domain._sizes(here.x / self._units)[support])]
        leaving = leaving[~domain._forced[leaving]]
        if len(support) < k and len(outside):
            yield from self._grown(here, 1)
        if len(support) + 1 < k:
            yield from self._grown_by_several(here, outside, k - len(support))
        if self._pencil and len(outside):
            kept = np.array([support[support != i] for i in leaving]).repeat(len(outside), axis=0)
            yield from self._lowest(np.c_[kept, np.tile(outside, len(leaving))], 1)
            return
        convex = self._is_convex(here)
        if len(support) < k and not convex:
            for j in outside:
                yield from self._nudged(here, [j])
        for j in outside:
            # On a convex piece, what it cannot gain beside all the others it cannot gain without.
            if convex and not self._price(np.r_[support, j], here.x).loss < here.loss:
                continue
            for i in leaving:
                items = domain._items(exchanged := here.x.copy())
                items[[i, j]] = items[[j, i]]
                yield self._price(np.r_[support[support != i], j], exchanged)

    def _grown_by_several(self, here: Priced, outside: Array, room: int) -> Iterator[Priced]:
        """Some entries gain only together. A descent without the limit shows whether any do."""
        free = min([here, *self._nudged(here, outside)], key=_loss)
        if self.descents.gains(free.loss, here.loss):
            ranked = outside[np.argsort(-self._domain._sizes(free.x / self._units)[outside])]
            yield self._price(np.r_[here.support, ranked[:room]].astype(int), free.x)
            for pair in islice(combinations(ranked, 2), _DESCENTS):
                yield from self._nudged(here, pair)

    def _nudged(self, here: Priced, added: ArrayLike) -> Iterator[Priced]:
        """With entries added to either side of 0, where a kink or a saddle may hide their gain."""
        domain, added = self._domain, np.asarray(added)
        support = np.sort(np.r_[here.support, added])
        if out_of_time() or not (piece := domain._piece(support, here.x)):
            return
        # Equal steps could lie exactly on the ridge of a saddle.
        step, rng = np.zeros(domain.shape), np.random.default_rng(PROBE_SEED)
        items = domain._items(step)
        items[added] = _NUDGE * rng.uniform(0.5, 1.5, items[added].shape)
        for sign in 1, -1:
            if domain._sizes(x := piece.project(here.x + sign * step * self._units))[added].any():
                loss, x = self.descents.on(piece, x, self._units)
                yield Priced(loss, tuple(support.tolist()), x)

    def _is_convex(self, here: Priced) -> bool:
        """Whether the points that beat `here` on any piece are a convex set."""
        subproblem = self.descents.subproblem
        if not self._domain.domain.convex or not math.isfinite(here.loss):
            return False
        terms = self.descents.at(subproblem._model, here.x, subproblem.tol).terms
        return terms.curvature in ("affine", "convex")

    @cached_property
    def _units(self) -> Array:
        if self._pencil:
            sizes = np.sqrt(np.abs(self._pencil.B.diagonal()))
            units = 1 / np.where(sizes > 0, sizes, sizes.max())
            return np.broadcast_to(units, self._domain.shape[::-1]).T
        subproblem, whole = self.descents.subproblem, self._domain._piece(self._all)
        assert whole
        return self.descents.at(model_on(subproblem._model, whole), subproblem.x, 0.0).units()

    def _price(self, support: Array, near: Array) -> Priced:
        if self._pencil:
            return self._lowest(support[None], 1)[0]
        if (key := tuple(sorted(support.tolist()))) not in self._priced:
            self._spent += 1
            self._priced[key] = Priced(math.inf, key, near)
            if not out_of_time() and (piece := self._domain._piece(np.array(key), near)):
                if self.descents.loss(x := piece.project(near)) == math.inf:
                    x = piece.random(np.random.default_rng(PROBE_SEED))
                loss, x = self.descents.on(piece, x, self._units)
                self._priced[key] = Priced(loss, key, x)
        return self._priced[key]

    def _lowest(self, supports: Array, count: int) -> list[Priced]:
        """The best of many supports of one size, by their eigenproblems."""
        assert self._pencil
        domain, found, supports = self._domain, [], np.sort(supports, axis=1)
        rows = np.hstack([supports + part * domain._count for part in range(domain._parts)])
        self._spent, batch = self._spent + len(rows), max(_BATCH // rows.shape[1] ** 2, 1)
        for first in range(0, len(rows), batch):
            losses, W = self._pencil.solved(rows[first : first + batch])
            for i in np.argsort(losses)[:count]:
                x = np.zeros((domain.shape[0], self._pencil.rank))
                x[rows[first + i], : W.shape[2]] = W[i]
                support = tuple(supports[first + i].tolist())
                found.append(Priced(float(losses[i]), support, x.reshape(domain.shape)))
            if out_of_time():
                break
        return sorted(found, key=_loss)[:count]


def _loss(priced: Priced) -> float:
    return priced.loss
