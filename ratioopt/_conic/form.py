"""A finished programme as rows, in the units that its data came in."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ratioopt._conic.cones import Cone
from ratioopt._conic.expression import Expression
from ratioopt._conic.programme import LIMITS, Block, Programme
from ratioopt._core.arrays import EPS, Array

Multipliers = dict[Hashable, Array]

_CANCELLED = 100 * EPS  # of the sum of their sizes: the rounding of a sum of coefficients
_PASSES = 8  # of tightening; each carries a limit one row further


@dataclass(frozen=True, eq=False)
class Form:
    """Equations z = 0, inequalities z >= 0, the rows of `cones`, and last the objective.

    Attributes
    ----------
    cones : list of (Cone, int)
        Each with how many of it follow one another.
    denominator : int or None
        For a ratio, the row that holds its denominator in place of a constraint.
    sources : tuple of ndarray
        For each row, its position among those of `blocks`, and the sign that it has there.
    """

    z: Expression
    width: int
    equations: int
    inequalities: int
    cones: list[tuple[Cone, int]]
    denominator: int | None
    blocks: list[Block]
    sources: tuple[Array, Array]

    @classmethod
    def of(
        cls,
        programme: Programme,
        objective: Expression,
        over: Expression | None = None,
        affine: bool = False,
    ) -> "Form":
        more = [Block(programme.x, programme.lower, programme.upper, LIMITS)]
        if over is not None:  # the constant becomes the sign of Charnes and Cooper's variable
            more += [Block(Expression.constant(1.0)), Block(over, upper=0 if affine else np.inf)]
        z, low, high = programme._linear_rows(*more)
        curved = [block for block in programme.blocks if block.cone]
        kinds = low == high, (low > -np.inf) & (low < high), (high < np.inf) & (low < high)
        parts = [side.where(k) for side, k in zip((z - low, z - low, high - z), kinds, strict=True)]
        rows = Expression.stack([*parts, *(block.z for block in curved), objective])
        counts = [*map(len, parts), len(rows) - 1 - sum(map(len, parts))]
        index = np.concatenate([*map(np.flatnonzero, kinds), len(z) + np.arange(counts[3])])
        return cls(
            _summed(rows, width := len(programme.current)),
            width,
            counts[0],
            counts[1] + counts[2],
            [(block.cone, len(block.z) // block.cone.size) for block in curved if block.cone],
            None if over is None else int(np.flatnonzero(index == len(z) - 1)[0]),
            [*(block for block in programme.blocks if not block.cone), *more, *curved],
            (index, np.repeat([1.0, 1.0, -1.0, 1.0], counts)),
        )

    @property
    def n_linear(self) -> int:
        return self.equations + self.inequalities

    def each_cone(self) -> Iterator[tuple[Cone, Array]]:
        """Each kind of cone with its rows, shape (count, size)."""
        first = self.n_linear
        for cone, count in self.cones:
            yield cone, np.arange(first, first := first + count * cone.size).reshape(count, -1)

    def term_sizes(self, weights: Array) -> Array:
        """The size of the terms in each column of ``weights @ z``, and last of its constants.

        A square is stated by p + q and p - q in a second-order cone. Their multipliers may be huge
        and cancel, so a column's terms in the head and the tail of one cone count as one.
        """
        z, heads = self.z, np.full(len(self.z), -1)
        sizes = abs(z)._combined(np.abs(weights), self.width)
        for cone, rows in self.each_cone():
            heads[rows] = rows[:, :1] if cone.is_second_order else -1
        in_head = heads[z.rows] == z.rows
        # Nothing cancels in a norm's cone, whose head has a variable of its own.
        in_cones = np.bincount(z.columns[heads[z.rows] >= 0], minlength=self.width)
        if (in_cones[z.columns[in_head]] > 1).any():
            keys = heads[z.rows] * self.width + z.columns
            shared = np.isin(keys, keys[in_head])
            (pairs, group), terms = (
                np.unique(keys[shared], return_inverse=True),
                (z.values * weights[z.rows])[shared],
            )
            cancelled = np.bincount(group, np.abs(terms)) - np.abs(np.bincount(group, terms))
            sizes[:-1] -= np.bincount(pairs % self.width, cancelled, self.width)
        return sizes

    def misses(self, values: Array) -> Array:
        """By how much each linear row is violated, given the values of all rows."""
        return np.append(np.abs(values[: self.equations]), -values[self.equations : self.n_linear])

    def multipliers(self, z: Array) -> Multipliers:
        """For each named block, the derivative of the minimum by the limit of each row."""
        index, signs = self.sources
        ends, named = [0, *accumulate(len(block.z) for block in self.blocks)], Multipliers()
        values = np.bincount(index, signs * z, ends[-1])
        for block, (first, end) in zip(self.blocks, pairwise(ends), strict=True):
            if block.name is not None:
                named[block.name] = named.get(block.name, 0.0) + values[first:end]
        return named

    def within(self, lower: Array, upper: Array) -> "Form":
        """With further limits on the variables."""
        u = Expression._identity(self.width)
        limits = [(u - lower).where(lower > -np.inf), (upper - u).where(upper < np.inf)]
        is_linear = np.arange(len(self.z)) < self.n_linear
        z = Expression.stack([self.z.where(is_linear), *limits, self.z.where(~is_linear)])
        return replace(self, z=z, inequalities=self.inequalities + sum(map(len, limits)))

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The lower and upper limit on each variable that the linear rows imply."""
        index = np.arange(len(self.z))
        stated = (index < self.n_linear) & (index != self.denominator)
        z = Expression.stack(
            [self.z.where(stated), -self.z.where(stated & (index < self.equations))]
        )
        lower, upper = np.full(self.width, -np.inf), np.full(self.width, np.inf)
        rises = z.values > 0
        for _ in range(_PASSES):
            most = z.values * np.where(rises, upper[z.columns], lower[z.columns])
            unlimited, before = np.isinf(most), (lower.copy(), upper.copy())
            most[unlimited] = 0.0
            total, size, count = (
                np.bincount(z.rows, each, len(z))[z.rows] for each in (most, abs(most), unlimited)
            )
            others = total - most + z.offset[z.rows]
            alone = np.bincount(z.rows, most != 0, len(z))[z.rows] <= (most != 0)
            others += 4 * EPS * (size + abs(others)) * ~alone  # rounded outward
            ends = np.where(count > unlimited, -np.inf * np.sign(z.values), -others / z.values)
            np.maximum.at(lower, z.columns[rises], ends[rises])
            np.minimum.at(upper, z.columns[~rises], ends[~rises])
            if np.array_equal(before, (lower, upper)) or (lower > upper).any():
                break
        return lower, upper


def _summed(z: Expression, width: int) -> Expression:
    """With one entry for each row and column, and none that is zero."""
    order = np.argsort(keys := z.rows.astype(np.int64) * width + z.columns, kind="stable")
    (firsts,), values = np.nonzero(np.diff(keys[order], prepend=-1)), z.values[order]
    if len(firsts) < len(values):
        values, sizes = np.add.reduceat(values, firsts), np.add.reduceat(np.abs(values), firsts)
        # What is left where they cancel, as the columns of centred data do, would mislead the
        # scaling.
        values[np.abs(values) <= _CANCELLED * sizes] = 0.0
    kept = order[firsts[values != 0]]
    return Expression(z.rows[kept], z.columns[kept], values[values != 0], z.offset)
