"""Branch and bound for a weighted sum of linear ratios on a polytope, with or without integers."""

import heapq
import math
from collections.abc import Generator, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import GAP
from ratioopt._model import Model
from ratioopt._search import tightening
from ratioopt._search.base import Incumbent, Progress, Search
from ratioopt._search.linear_parts import LinearParts
from ratioopt._search.polytope import enclosure
from ratioopt._search.relaxation import Relaxation
from ratioopt._search.rounding import Rounding
from ratioopt.domains import Constrained
from ratioopt.forms._integers import with_positive_denominators

_AGAIN = 0.8  # a node is tightened again while a round leaves less than this share of its widths
_RESOLVED = 1e-10  # of the ratios' sizes: HiGHS's tolerance, below which splitting gains nothing
_WHOLE = 1e-7  # an integer this near a whole number is split only if nothing else is off
_FAILURES = 200  # of HiGHS, after which a node that it fails on is no longer split
# Which kind of split has lately closed more gap: the weight of the last one, and how much the kind
# that was not used grows in favour.
_LATEST, _NEGLECTED = 0.3, 1.02
_RATIO, _INTEGER = 0, 1
_EXPLORED = 12  # ratios, up to which its first programmes meet better points than starts do
# For a default solve: (most ratios, programmes), which take about as long as several starts do.
_BUDGETS, _INTEGER_BUDGETS = ((5, 3000), (_EXPLORED, 800), (30, 150)), ((30, 1500),)
_PER_VARIABLE = 80  # and ratio, since the starts of a small problem are cheap too
_MOST_ENTRIES = 20_000  # of data, for a default solve


@dataclass(order=True)
class _Node:
    bound: float
    low: Array = field(compare=False)
    high: Array = field(compare=False)
    bases: dict[Hashable, object] = field(compare=False, default_factory=dict)
    split: int | None = field(compare=False, default=None)  # the kind that made it


class LinearRatioSearch(Search):
    """Best first. Each linear programme counts as a node, since they are what takes the time."""

    default_gap = GAP

    def __init__(self, model: Model) -> None:
        self._parts, self._shape = LinearParts.of(model), model.domain.shape
        data = model.constraints
        assert data is not None
        self._integer, count = data.integer, len(self._parts.weights)
        if data.integer.any():
            data = with_positive_denominators(data, *self._parts.expressions())
        self._relaxation = Relaxation(self._parts, data, *(limits := enclosure(data)))
        self._lowest = 0.0 if self._parts.is_nonnegative(*limits) else -math.inf
        self._rounding = Rounding(self._parts, data) if data.integer.any() else None
        self._gains, self._failures = [1.0, 1.0], 0
        if isinstance(domain := model.domain, Constrained) and "starts" not in model.hooks:
            defined = math.isfinite(self._parts.loss(domain._centre.ravel()))
            self.start = domain._centre if defined else None
        whole = bool(data.integer.all())
        self.tries_starts = whole or (count <= _EXPLORED and not data.integer.any())
        if (2 * count + data.matrix.shape[0]) * data.n <= _MOST_ENTRIES:
            budgets = _INTEGER_BUDGETS if data.integer.any() else _BUDGETS
            nodes = next((nodes for most, nodes in budgets if count <= most), 0)
            self.default_nodes = min(nodes, _PER_VARIABLE * (data.n + count))

    def run(self, best: Incumbent) -> Iterator[Progress]:
        relaxation = self._relaxation
        nodes, dropped = [_Node(self._lowest, relaxation.low, relaxation.high)], math.inf
        while nodes:
            node = heapq.heappop(nodes)
            before, others = node.bound, min(dropped, nodes[0].bound if nodes else math.inf)
            v = yield from self._tightened(node, others, best)
            self._learn(node, before, cut := relaxation.value(best.cutoff))
            if node.bound < cut:
                if not (children := self._children(node, v, best)):
                    dropped = min(dropped, node.bound)
                for child in children:
                    heapq.heappush(nodes, child)
        yield self._progress(dropped, best)

    def _progress(self, bound: float, best: Incumbent, x: Array | None = None) -> Progress:
        """Whatever has been cut off has a loss above the cutoff, which only falls."""
        relaxation, x = self._relaxation, None if x is None else x.reshape(self._shape)
        return Progress(min(relaxation.loss(bound), best.cutoff), relaxation.programme.count, x)

    def _tightened(
        self, node: _Node, others: float, best: Incumbent
    ) -> Generator[Progress, None, Array | None]:
        """Raise the node's bound and narrow its limits. Returns its relaxation's last minimiser."""
        relaxation, low, high, last = self._relaxation, node.low, node.high, math.inf
        relaxation.programme.bases = node.bases
        while node.bound < (cut := relaxation.value(best.cutoff)) and (low <= high).all():
            relaxation.restrict(low, high, cut)
            if (least := relaxation.lowest()).lower == -math.inf:  # the cut may barely be missed
                relaxation.restrict(low, high, math.inf)
                least = relaxation.lowest()
            node.bound = max(node.bound, least.lower)
            x = None if least.v is None else self._candidate(least.v, best)
            yield self._progress(min(others, node.bound), best, x)
            if least.v is None or node.bound >= (cut := relaxation.value(best.cutoff)):
                return None
            tightening.by_slopes(relaxation, low, high, least, cut)
            size = np.sqrt(tightening.room_for_error(relaxation, low, high)).sum()
            if not size < _AGAIN * last or self._is_resolved(node, least.v, best):
                return least.v
            last = size
            for v in tightening.by_programmes(relaxation, low, high, least.v, cut):
                x = None if self._rounding else self._candidate(v, best)
                yield self._progress(min(others, node.bound), best, x)
        node.bound = math.inf
        return None

    def _candidate(self, v: Array, best: Incumbent) -> Array | None:
        """A point near v, if it seems to be the best so far."""
        x = self._relaxation.x(v)
        if self._rounding and (whole := self._rounding(x)) is not None:
            x = whole
        elif self._rounding and self._fractions(x).max() > _WHOLE:
            return None
        return x if self._parts.loss(x) < best.loss - _RESOLVED * abs(best.loss) else None

    def _fractions(self, x: Array) -> Array:
        return np.abs(x - x.round()) * self._integer

    def _resolution(self, v: Array) -> float:
        relaxation = self._relaxation
        return _RESOLVED * float(np.abs(relaxation.weights) @ np.abs(relaxation.true_ratios(v)))

    def _is_resolved(self, node: _Node, v: Array, best: Incumbent) -> bool:
        """As where the ratios cancel, and no share of their sum can be proved."""
        return self._relaxation.value(best.loss) - node.bound <= self._resolution(v)

    def _learn(self, node: _Node, before: float, cut: float) -> None:
        if node.split is not None and -math.inf < before < cut:
            closed = (min(node.bound, cut) - before) / (cut - before)
            self._gains[node.split] += _LATEST * (closed - self._gains[node.split])
            self._gains[1 - node.split] = min(_NEGLECTED * self._gains[1 - node.split], 1.0)

    def _children(self, node: _Node, v: Array | None, best: Incumbent) -> list[_Node]:
        if v is not None and self._is_resolved(node, v, best):
            return []
        if (split := self._blind_split(node) if v is None else self._split(node, v)) is None:
            return []
        j, below, above = split
        high, low = node.high.copy(), node.low.copy()
        high[j], low[j], kind = below, above, _RATIO if below == above else _INTEGER
        limits = (node.low, high), (low, node.high)
        return [_Node(node.bound, *each, dict(node.bases), kind) for each in limits]

    def _split(self, node: _Node, v: Array) -> tuple[int, float, float] | None:
        """A variable, its upper limit in one child, and its lower limit in the other."""
        relaxation, low, high = self._relaxation, node.low, node.high
        ratios, inside = relaxation.true_ratios(v), v.clip(low, high)
        errors = relaxation.weights * (ratios - v[relaxation.ratios])
        j = relaxation.ratios.start + (i := int(errors.argmax()))
        at = (low[j] + high[j]) / 4 + min(max(ratios[i], low[j]), high[j]) / 2
        exact = not (errors.sum() > self._resolution(v) and low[j] < at < high[j])
        fractions = self._fractions(relaxation.x(inside))
        favoured = self._gains[_INTEGER] > self._gains[_RATIO] and fractions.max() > _WHOLE
        if fractions.any() and (exact or favoured):
            scores = fractions * relaxation.influence(v, low, high)
            j = int((scores if scores.any() else fractions).argmax())
            return j, *relaxation.whole_values_around(inside, j)
        return None if exact else (j, at, at)

    def _blind_split(self, node: _Node) -> tuple[int, float, float] | None:
        self._failures += 1
        room = tightening.room_for_error(self._relaxation, node.low, node.high)
        j = self._relaxation.ratios.start + int(room.argmax())
        at = (node.low[j] + node.high[j]) / 2
        return (j, at, at) if self._failures <= _FAILURES and room.any() else None
