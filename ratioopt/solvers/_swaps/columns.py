"""The search over the nonnegative Stiefel set: which column each row is in.

A row that is set to 0 has a slope toward every column. With each column's curvature, those slopes
price its moves as in Hartigan's k-means, from gradients at feasible points alone.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ratioopt._core.arrays import TINY, Array, finite_slope
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.rounding import turned_to_axes
from ratioopt.domains import Stiefel
from ratioopt.forms import Subproblem
from ratioopt.solvers._swaps.descent import Descents

# The most groups of rows that are set to 0 together: while many rows move, and at the end.
_FEW_FOLDS, _MANY_FOLDS = 8, 400
_SINGLE_MOVES = 30  # the most promising ones, each of which is followed by a descent
_STEPS = 4  # of a descent between two rounds of moves
_RESTARTS = 20  # from the best point with one column drawn anew


class ColumnSearch:
    def __init__(self, subproblem: Subproblem) -> None:
        self.descents, self._domain = Descents(subproblem), subproblem.domain
        self._units, self._settled = np.ones(self._domain.shape), -math.inf

    def best(self, x: Array, rng: np.random.Generator) -> Array:
        """The best point that moves reach from x, from the relaxation, and from restarts."""
        relaxed = self.descents.on(Stiefel(*x.shape), x, self._units)[1]
        signs = np.where((relaxed**3).sum(axis=0) < 0, -1.0, 1.0)
        for start in (turned_to_axes(relaxed), relaxed * signs, x):
            self._moved(self._domain.project(start))
        for _ in range(_RESTARTS * (x.shape[1] > 1)):
            if self.descents.leader is None or out_of_time():
                break
            self._moved(self._split(self.descents.leader, rng))
        return self.swapped(x if self.descents.leader is None else self.descents.leader)

    def swapped(self, x: Array) -> Array:
        """Where moves of single rows lead from x. It is on x's piece if none gains."""
        loss, x = self.descents.on(self._domain, x, self._units)
        while self.descents.gains(self._settled, loss) or self._settled == -math.inf:
            self.descents.offer(loss, x)
            trials = self._trials(x, _MANY_FOLDS, singly=True)
            ends = (self.descents.on(self._domain, trial, self._units) for trial in trials)
            if found := next((end for end in ends if self.descents.gains(end[0], loss)), None):
                loss, x = found
            else:
                self._settled = loss
                break
        return x

    def _moved(self, x: Array) -> None:
        """Move many rows at a time, while that gains."""
        while not out_of_time():
            loss, x = self.descents.on(self._domain, x, self._units, _STEPS)
            trials = self._trials(x, _FEW_FOLDS, singly=False)
            better = (
                each for each in trials if self.descents.gains(self.descents.loss(each), loss)
            )
            if (found := next(better, None)) is None:
                break
            x = found
        self.descents.offer(*self.descents.on(self._domain, x, self._units))

    def _split(self, x: Array, rng: np.random.Generator) -> Array:
        """Free the rows of one column, and give it half of those of another."""
        emptied, halved = rng.choice(x.shape[1], 2, replace=False)
        x, taken = x.copy(), rng.random(len(x)) < 0.5
        x[:, emptied], x[:, halved] = x[:, halved] * taken, x[:, halved] * ~taken
        return self._domain.project(x)

    def _trials(self, x: Array, folds: int, *, singly: bool) -> Iterator[Array]:
        """x with all the rows moved that promise to gain, then ever fewer; and then single ones."""
        (gains, entries), own = self._prices(x, folds), x > 0
        gains = np.where(own, -np.inf, gains - (gains * own).sum(axis=1, keepdims=True))
        # A row that nothing pulls may still gain where the objective is not concave.
        entries = np.where(entries > 0, entries, x.max(axis=1, keepdims=True))

        def with_moves(rows: Array, columns: Array) -> Array:
            (trial := x.copy())[rows] = 0.0
            trial[rows, columns] = entries[rows, columns]
            return self._domain.project(trial)

        rows = np.argsort(-gains.max(axis=1))[: np.count_nonzero(gains.max(axis=1) > 0)]
        while len(rows) > singly and not out_of_time():
            yield with_moves(rows, gains[rows].argmax(axis=1))
            rows = rows[: len(rows) // 2]
        for move in np.argsort(-gains, axis=None)[: min(_SINGLE_MOVES, (~own).sum()) * singly]:
            if not out_of_time():
                yield with_moves(*np.divmod(move, x.shape[1]))

    def _prices(self, x: Array, most: int) -> tuple[Array, Array]:
        """What each entry would gain as the only one in its row, and its best value then.

        Each fold holds rows of every column, whose values and slopes show that column's curvature.
        """
        labels = x.argmax(axis=1)
        count = min(most, max(int(np.median(np.bincount(labels))), _FEW_FOLDS), len(x))
        fold = np.argsort(np.argsort(labels, kind="stable")) % count
        pulls, (curvatures, lengths) = np.zeros(x.shape), np.zeros((2, count, x.shape[1]))
        for each in range(count):
            (without := x.copy())[rows := fold == each] = 0.0
            lengths[each] = length = np.linalg.norm(without, axis=0)
            if out_of_time() or not length.all():
                continue
            with suppress(ProblemError):
                if self.descents.loss(without := without / length) < math.inf:
                    slope = finite_slope(self.descents.objective.gradient_at(without))
                    pulls[rows], own = np.maximum(-slope[rows], 0.0), x[rows] / length
                    curvatures[each] = (pulls[rows] * own).sum(0) / ((own * own).sum(0) + TINY)
        known = curvatures > 0
        typical = curvatures.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        typical = np.where(typical > 0, typical, typical.max() or 1.0)
        entries = pulls / np.where(known, curvatures, typical)[fold]
        return pulls * entries, entries * lengths[fold]
