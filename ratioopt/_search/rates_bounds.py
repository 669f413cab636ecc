"""Sums of rates over a cost, and bounds on them. Each column of an array is a point or a box."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ratioopt._core.arrays import EPS, TINY, Array

Ends = tuple[Array, Array]

# These steer the search and enter no proof. Each was the quickest on random links.
_TANGENT_STEPS = 2  # toward the best tangent; they spare half of the boxes
_TANGENT_SHARE = 0.2  # of a secant's error, that a tangent over the same range makes
_LEAN = 0.3  # 0 halves a side, and 0.5 its logarithm's range


class Boxes(NamedTuple):
    """Corners of shape (n, count), and for each box a value that no point in it exceeds."""

    low: Array
    high: Array
    bound: Array

    def at(self, index: Array) -> "Boxes":
        return Boxes(*(each.take(index, axis=-1) for each in self))  # indexing would transpose

    @classmethod
    def joined(cls, parts: list["Boxes"]) -> "Boxes":
        return cls(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


class Rows(NamedTuple):
    """``slopes @ x + constant``, with shapes (m, n) and (m, 1)."""

    slopes: Array
    constant: Array

    def __call__(self, x: Array) -> Array:
        return self.slopes @ x + self.constant


@dataclass(frozen=True, eq=False, kw_only=True)
class Rates:
    """``(weights @ log1p(signal / noise) + rest) / cost``, to be maximised on [0, width].

    Only `rest` has negative entries, and `noise` and `cost` are positive at 0. So no sum cancels,
    and `rounding` covers the relative error of each. No quantity depends on the units of x.

    Attributes
    ----------
    noise : Rows
        Interference and noise together.
    used, budgets : ndarray, shapes (k, n) and (k, 1)
        The constraints ``used @ x <= budgets``, of which no two share a variable.
    """

    weights: Array
    signal: Rows
    noise: Rows
    rest: Rows
    cost: Rows
    width: Array
    integer: Array
    used: Array
    budgets: Array

    @cached_property
    def rounding(self) -> float:
        """A sum of k terms is off by k roundings, and a bound chains under eight of them."""
        return 8 * (sum(self.signal.slopes.shape) + 4) * EPS

    @cached_property
    def _weighted(self) -> tuple[Array, Array]:
        return self.signal.slopes.T * self.weights, self.noise.slopes.T * self.weights

    @cached_property
    def _total(self) -> Rows:
        return Rows(*map(np.add, self.signal, self.noise))

    def value(self, x: Array) -> Array:
        rates = self.weights @ np.log1p(self.signal(x) / self.noise(x))
        return (rates + self.rest(x)[0]) / self.cost(x)[0]

    def feasible(self, x: Array, low: Array | float = 0.0) -> Array:
        """Points near x, which is drawn toward `low` where it is over a budget."""
        if self.integer.any():
            x = np.where(self.integer[:, None], x.round(), x)
        if not len(self.used):
            return x
        step = x - low
        shares = (self.budgets - self.used @ (x - step)) / (self.used @ step + TINY)
        x = x - step * self._spread(1 - shares.clip(0, 1))
        return np.where(self.integer[:, None], np.floor(x), x)

    def climbed(self, x: Array, steps: int) -> Array:
        """Scale each entry by what it gains over what it loses, which is 1 if it is stationary."""
        (direct, cross), rest = self._weighted, self.rest.slopes.T
        for _ in range(steps):
            signal, noise = self.signal(x), self.noise(x)
            price = self.value(x) * self.cost.slopes.T - rest
            gain = direct @ (share := 1 / (signal + noise)) - price.clip(max=0)
            loss = cross @ (share * signal / noise) + price.clip(0)
            x = np.fmin(x * gain / loss, self.width[:, None])
            if len(self.used):
                x = x / (1 + self._spread((self.used @ x / self.budgets - 1).clip(0)))
        return self.feasible(x)

    def narrowed(self, boxes: Boxes, level: float) -> tuple[Boxes, Array]:
        """The parts of the boxes that hold the best point, if that is above `level`.

        Also returns a good feasible point in each.
        """
        low, high, bound = self._within_budgets(boxes)
        signal, noise = (self.signal(low), self.signal(high)), (self.noise(low), self.noise(high))
        rest, cost, error = self.rest.slopes.T, self.cost.slopes.T, self.rounding
        (c_low,), (c_high,), half = self.cost(low), self.cost(high), (high - low) / 2

        # Each rate is at most that of its highest signal over its lowest noise.
        most = self.weights @ np.log1p(signal[1] / noise[0])
        size = most + np.abs(rest[:, 0]) @ high + abs(self.rest.constant[0])
        top = most + self.rest(low)[0] + 2 * rest[:, 0].clip(0) @ half + error * size
        bound = np.minimum(bound, top / np.where(top > 0, c_low, c_high))

        # Two bounds on numerator - level * cost, from its value in the middle. The one by the
        # gradient's range is the better for weak signals.
        middle = self.weights @ np.log1p((signal[0] + signal[1]) / (noise[0] + noise[1]))
        middle += self.rest(low + half)[0] - level * (c_low + c_high) / 2
        middle += error * (size + abs(level) * c_high)
        slopes, above = self._plane(low, high, noise, level)
        plane = middle + above + _each_dot(np.abs(slopes), half) * (1 + error)
        least, greatest = self._gradient_range(signal, noise, level)
        steepest = np.maximum(greatest - level * cost, level * cost - least)
        excess = np.fmin(plane, middle + _each_dot(steepest, half))
        bound = np.fmin(bound, level + excess.clip(0) / c_low * (1 + error))

        # The plane must stay above 0. And where the ratio is monotonic, only one face counts.
        room = plane / (np.abs(slopes) + TINY) * (1 + error) + error * high
        rises, falls = least > (bound + error * np.abs(bound)) * cost, greatest < level * cost
        if len(self.used):
            rises &= self._spread(self.used @ high * (1 + error) > self.budgets) == 0
        up = slopes > 0
        low, high = (
            np.where(rises, high, np.where(up, np.fmax(low, high - room), low)),
            np.where(falls, low, np.where(up, high, np.fmin(high, low + room))),
        )
        if (whole := self.integer).any():
            low[whole], high[whole] = np.ceil(low[whole]), np.floor(high[whole])
        kept = np.flatnonzero((bound > level) & (low <= high).all(axis=0))
        boxes = Boxes(low, high, bound).at(kept)
        point = np.where(up.take(kept, axis=1), boxes.high, boxes.low)
        return boxes, self.feasible(point, boxes.low)

    def _plane(self, low: Array, high: Array, noise: Ends, level: float) -> tuple[Array, Array]:
        """Slopes of a plane over numerator - level * cost, and its height above the middle.

        In log(signal + noise) - log(noise), the first is below any tangent, and the second above
        its secant. The tangent is taken near the top of the concave function that the secants give.
        """
        (direct, cross), w, half = self._weighted, self.weights, (high - low) / 2
        reach = self.noise.slopes @ half
        spread = np.maximum(2 * reach / noise[0], EPS)
        logs = np.log1p(spread)
        falling = (
            cross @ (logs / (spread * noise[0])) + (level * self.cost.slopes - self.rest.slopes).T
        )
        x = low + half
        total = touched = self._total(x)
        for _ in range(_TANGENT_STEPS):
            x = np.fmin(np.fmax(x * ((direct + cross) @ (1 / touched)) / falling, low), high)
            touched = self._total(x)
        share = total / touched
        above = w @ (
            share - 1 - np.log(share) + np.log1p(reach / noise[0] * (reach / noise[1])) / 2
        )
        slopes, paid = self._priced((direct + cross) @ (1 / touched) - falling, low, half)
        return slopes, above + paid + self.rounding * (above + w @ (1 + share + logs))

    def _gradient_range(self, signal: Ends, noise: Ends, level: float) -> Ends:
        """That of the numerator. A rate gains by 1 / total, and loses by signal / noise of that."""
        (direct, cross), rest = self._weighted, self.rest.slopes.T
        gains = [direct @ (1 / (s + n)) for s, n in zip(signal, noise, strict=True)]
        losses = [cross @ (s / (s + n) / n) for s, n in zip(signal, noise[::-1], strict=True)]
        others = np.abs(rest) + abs(level) * self.cost.slopes.T
        doubt = self.rounding * (gains[0] + losses[1] + others)
        return gains[1] - losses[1] + rest - doubt, gains[0] - losses[0] + rest + doubt

    def _spread(self, values: Array) -> Array:
        """From a value for each budget to one for each variable, or 0 if it is in none."""
        return (self.used.T > 0).astype(float) @ values

    def _within_budgets(self, boxes: Boxes) -> Boxes:
        if not len(self.used):
            return boxes
        low, high, bound = boxes
        left = self.budgets * (1 + self.rounding) - self.used @ low
        most = low + self._spread(left.clip(0)) / self.used.sum(axis=0)[:, None]
        most = np.where(self.integer[:, None], np.floor(most), most)
        return Boxes(low, np.fmin(high, most), np.where((left < 0).any(axis=0), -np.inf, bound))

    def _priced(self, slopes: Array, low: Array, half: Array) -> tuple[Array, Array]:
        """A plane with each budget at its price as a knapsack, and what that adds in the middle."""
        paid, each = np.zeros(low.shape[1]), np.arange(low.shape[1])
        for used, (budget,) in zip(self.used, self.budgets, strict=True):
            (j,), left = np.nonzero(used), budget * (1 + self.rounding) - used @ low
            yields = slopes[j] / used[j, None]
            order = np.argsort(-yields, axis=0)
            over = np.cumsum((2 * used[j, None] * half[j])[order, each], axis=0) > left
            price = yields[order[over.argmax(axis=0), each], each].clip(0) * over[-1]
            slopes = slopes - np.outer(used, price)
            paid += price * (left - used @ half + self.rounding * budget)
        return slopes, paid

    def halved(self, boxes: Boxes) -> Boxes:
        """Each box is cut across the variable that adds most to its logarithms' squared ranges."""
        low, high, bound = boxes
        (direct, cross), sides, each = self._weighted, high - low, np.arange(len(bound))
        noise, reach = self.noise(low), self.noise.slopes @ sides
        total, whole = noise + self.signal(low), reach + self.signal.slopes @ sides
        inner, outer = np.log1p(reach / noise), np.log1p(whole / total)
        inner, outer = (
            inner * inner / (reach + TINY),
            _TANGENT_SHARE * outer * outer / (whole + TINY),
        )
        j = (sides * (direct @ outer + cross @ (inner + outer) + TINY)).argmax(axis=0)
        # A logarithm bends most at its low end, so the lower part is the shorter.
        growth = 1 + (self.noise.slopes.take(j, axis=1) / noise).max(axis=0) * sides[j, each]
        cut = low[j, each] + sides[j, each] / (1 + growth**_LEAN)
        below, above = high.copy(), low.copy()
        below[j, each] = np.where(self.integer[j], np.floor(cut), cut)
        above[j, each] = np.where(self.integer[j], np.floor(cut) + 1, cut)
        return Boxes.joined([Boxes(low, below, bound), Boxes(above, high, bound)])


def _each_dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)
