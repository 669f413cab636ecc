"""Branch and bound for weighted sums of log(1 + signal / noise) on a box, over an affine cost."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._model import Model
from ratioopt._search.base import Incumbent, Progress, Search
from ratioopt._search.rates_bounds import Boxes, Rates
from ratioopt._search.rates_form import rates_of

_BATCH = 1000  # boxes; fewer leave the time to NumPy's calls, and more leave the cache
_FEW = 48  # boxes cost about as much as one, so fewer are halved again before they are bounded
_MOST_STORED = 2e7  # numbers, or 160 MB. Beyond that the search goes depth first
_DEFAULT_WORK = 1.2e6  # boxes times their rates and variables: less time than several starts take
_MOST_PROVED = 40  # variables; beyond, a default solve has no hope of a proof
_STARTS, _STEPS = 64, 25  # of the first climb, which finds most optima before any box is cut
_DECADES = 4  # over which the powers of those starts are spread
_RESOLVED = 32  # roundings of the objective: a smaller gap cannot be closed


class RateSearch(Search):
    """Bounds many boxes at once, and takes those with the highest bounds first."""

    tries_starts = True

    def __init__(self, model: Model) -> None:
        self._rates, self._origin = rates_of(model)
        m, n = self._rates.signal.slopes.shape
        self.default_nodes = int(_DEFAULT_WORK / (m + n)) if n <= _MOST_PROVED else 1
        self.default_gap = 1e-12 if self._rates.integer.all() else 1e-9

    def run(self, best: Incumbent) -> Iterator[Progress]:
        for bound, nodes, x in search(self._rates, lambda: -best.cutoff):
            yield Progress(-bound, nodes, None if x is None else self._placed(x))

    def _placed(self, x: Array) -> Array:
        return self._origin + x.reshape(self._origin.shape)


def search(rates: Rates, enough: Callable[[], float]) -> Iterator[tuple[float, int, Array | None]]:
    """Yield a bound, the count of boxes, and any better point. A bound of `enough` will do."""
    x, value = _best(rates, rates.climbed(_starts(rates), _STEPS))
    yield math.inf, 0, x
    width, nodes, level = rates.width[:, None], 0, -math.inf
    unsigned = (np.abs(rates.rest.slopes) @ width + abs(rates.rest.constant)) / rates.cost.constant
    pool = _Pool(Boxes(0 * width, width, np.array([math.inf])))
    while pool:
        noise = _RESOLVED * rates.rounding * (abs(value) + unsigned.item())
        level, found = max(level, enough(), value + noise), None
        boxes = pool.take(level)
        nodes += len(boxes.bound)
        boxes, points = rates.narrowed(boxes, level)
        if len(boxes.bound):
            if (first := _best(rates, points))[1] > value:
                found, value = _best(
                    rates, np.c_[first[0], rates.climbed(first[0][:, None], _STEPS)]
                )
            boxes = rates.halved(boxes)
            while len(boxes.bound) < _FEW and not rates.integer.any():
                boxes = rates.halved(boxes)
            pool.add(boxes)
        yield max(level, pool.bound), nodes, found


def _starts(rates: Rates) -> Array:
    """Full power, each link nearly alone, and powers of all sizes."""
    n, rng = len(rates.width), np.random.default_rng(PROBE_SEED)
    alone = np.eye(n, min(n, _STARTS)).clip(10.0**-_DECADES)
    shares = np.c_[np.ones(n), alone, 10 ** rng.uniform(-_DECADES, 0, (n, _STARTS))]
    return rates.width[:, None] * shares


def _best(rates: Rates, points: Array) -> tuple[Array, float]:
    values = np.fmax(rates.value(points), -np.inf)
    return points[:, values.argmax()], float(values.max())


class _Pool:
    """The open boxes, in batches. Those beyond the memory allowed are finished first."""

    def __init__(self, root: Boxes) -> None:
        self._heap: list[tuple[float, int, Boxes]] = []
        self._stack: list[tuple[float, int, Boxes]] = []
        self._order, self._stored = count(), 0
        self.add(root)

    def __bool__(self) -> bool:
        return bool(self._heap or self._stack)

    @property
    def bound(self) -> float:
        return -min((key for key, _, _ in self._heap[:1] + self._stack), default=math.inf)

    def add(self, boxes: Boxes) -> None:
        order = np.argsort(boxes.bound)
        for first in range(0, len(order), _BATCH):
            batch = boxes.at(order[first : first + _BATCH])
            entry = -float(batch.bound[-1]), next(self._order), batch
            if self._stored > _MOST_STORED or self._stack:
                self._stack.append(entry)
            else:
                heapq.heappush(self._heap, entry)
            self._stored += 2 * batch.low.size

    def take(self, level: float) -> Boxes:
        """About a batch, without the boxes that `level` has overtaken."""
        taken: list[Boxes] = []
        while self and 2 * sum(len(each.bound) for each in taken) < _BATCH:
            taken.append((self._stack.pop() if self._stack else heapq.heappop(self._heap))[2])
            self._stored -= 2 * taken[-1].low.size
        boxes = Boxes.joined(taken)
        return boxes.at(np.flatnonzero(boxes.bound > level))
