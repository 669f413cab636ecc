"""A random model in standard units, where everything that matters is of order 1."""

from dataclasses import replace

import numpy as np

from benchmarks.generated.exact.model import Function, Kink, Model, exact
from benchmarks.generated.exact.oracle import least
from benchmarks.generated.exact.traits import Traits, choose


class Draft:
    """A model that is built around a feasible `point`.

    `wide` is the variable with isolated entries, and `stretch` their size. `switched` are the
    variables under a big M. `rays` gives the side on which a variable can grow for ever.
    """

    def __init__(self, traits: Traits, rng: np.random.Generator) -> None:
        self.traits, self.rng, self.n = traits, rng, traits.n
        self.sign = 1 if traits.sense == "min" else -1
        self.real = self.n - traits.integers
        # Sums and products of sixteenths are exact, so rows can be exactly dependent.
        self.on_grid = traits.degenerate or rng.random() < 0.3
        self.rows: list[tuple[np.ndarray, float, float]] = []
        self.switches: list[np.ndarray] = []
        self.rays: dict[int, int] = {}
        self._draw_variables()
        self._draw_rows()
        if self.wide is not None:
            self._add_isolated_entries()
        for i, j in enumerate(self.switched):
            self._add_big_m(j, self.real + i)
        if traits.degenerate:
            for _ in range(rng.integers(1, 4)):
                self._add_degenerate_rows()

    def model(self) -> Model:
        """Draw the objective. Open limits are infinite here, and made loose afterwards."""
        rows = [*self.rows, *((a, -np.inf, 0.0) for a in self.switches)]
        rows = [(-a, -ub, -lb) if self.rng.random() < 0.3 else (a, lb, ub) for a, lb, ub in rows]
        A, lb, ub = (np.array(column) + 0.0 for column in zip(*rows, strict=True))
        t = self.traits
        region = Model(t.sense, (), (), self.lower, self.upper, A, lb, ub, t.integers)
        count = self.rng.integers(2, 5) if t.objective == "worst" else 1
        f, g = zip(*(self._ratio(region) for _ in range(count)), strict=True)
        return replace(region, numerators=f, denominators=g)

    def _numbers(self, low: float, high: float, size=None):
        values = self.rng.uniform(low, high, size)
        return np.round(16 * values) / 16 if self.on_grid else values

    def _vector(self) -> np.ndarray:
        kept = self.rng.random(self.n) < 0.7
        kept[self.rng.integers(self.n)] = True
        return np.where(kept, self._numbers(0.2, 2, self.n) * self.rng.choice([-1, 1], self.n), 0)

    def _axis(self, j: int) -> np.ndarray:
        return np.eye(self.n)[j]

    def _draw_variables(self) -> None:
        t, rng, n = self.traits, self.rng, self.n
        spare = rng.permutation(self.real).tolist()
        self.wide = spare.pop() if t.units == "isolated entries" else None
        self.stretch = 10.0 ** int(rng.integers(6, 13))
        fixed = [spare.pop() for _ in range(t.fixed * rng.integers(1, 2 + len(spare) // 4))]
        self.switched = [spare.pop() for _ in range(min(t.integers, len(spare)) * bool(t.big_m))]

        signed = (rng.random(n) < 0.5) & (rng.random() < 0.6)
        signed[self.switched if self.wide is None else [*self.switched, self.wide]] = False
        self.lower = np.where(signed, self._numbers(-3, 2, n), 0.0)
        self.point = self.lower + self._numbers(0.2, 2, n)
        self.upper = self.point + self._numbers(0.2, 2, n)
        for j in fixed:
            self.lower[j] = self.upper[j] = self.point[j] = self.point[j] * rng.integers(2)
        for j in range(self.real, n):
            self.lower[j], self.upper[j] = 0, choose(rng, {1: 6, 2: 1, 3: 1})
            self.point[j] = 1
        if not t.implied:
            self.rays = dict.fromkeys(self.switched, 1)
            self.upper[self.switched] = np.inf
        if t.loose or t.infinite:
            general = [j for j in range(self.real, n) if self.upper[j] > 1]
            self._open(spare, general)

    def _open(self, spare: list[int], general: list[int]) -> None:
        """Drop limits. Either a row takes a limit's place, or the set gains a ray."""
        for j in [*spare, *general]:
            if self.rng.random() < 0.4:
                continue
            side = 1 if j in general else choose(self.rng, {1: 3, -1: 1})
            if j in general:
                self.rows.append((self._axis(j), -np.inf, self.upper[j] + 0.5))
            elif self.rng.random() < 0.5:
                self._cap(j, side)
            else:
                self.rays[j] = side
            (self.upper if side > 0 else self.lower)[j] = side * np.inf

    def _cap(self, j: int, side: int) -> None:
        """A row that limits x[j], given the limits of the others."""
        a = self._vector() * np.isfinite(self.upper - self.lower) * (self.rng.random() < 0.7)
        a[j] = side
        self.rows.append((a, -np.inf, a @ self.point + self._numbers(0.2, 2)))

    def _add(self, a: np.ndarray, below: float, above: float) -> None:
        """Add a row with this much room on each side of the point. It cuts off no ray."""
        for j, side in self.rays.items():
            a[j] = -side * abs(a[j]) if below == np.inf else 0
        middle = a @ self.point
        self.rows.append((a, middle - below, middle + above))

    def _draw_rows(self) -> None:
        for _ in range(self.rng.integers(1, 3 + self.n // 2)):
            below = self._numbers(0.2, 2) if self.rng.random() < 0.2 else np.inf
            self._add(self._vector(), below, self._numbers(0.1, 2))
        if self.rng.random() < 0.35:
            for _ in range(min(self.rng.integers(1, 3), (self.real - 1) // 2)):
                self._add(self._vector(), 0, 0)

    def _add_isolated_entries(self) -> None:
        """Rows that bind only while the wide variable is near 0.

        In its own unit their entries are ordinary, and all its other entries are tiny.
        """
        for _ in range(self.rng.integers(1, 3)):
            a = self._vector()
            a[self.wide] = 0
            self._add(a, np.inf, self._numbers(0.1, 1))
            self.rows[-1][0][self.wide] = -self.stretch * self._numbers(0.5, 2)

    def _add_big_m(self, j: int, switch: int) -> None:
        if self.traits.implied and self.rng.random() < 0.6:  # otherwise its limit implies it
            self._cap(j, 1)
            self.upper[j] = np.inf
        self.switches.append(self._axis(j) - self.traits.big_m * self._axis(switch))

    def _add_degenerate_rows(self) -> None:
        rng = self.rng
        kind = choose(rng, {"duplicate": 1, "multiple": 1, "zero": 1, "dependent": 2, "vertex": 3})
        if kind in ("duplicate", "multiple"):
            a, lb, ub = self.rows[rng.integers(len(self.rows))]
            factor = 1 if kind == "duplicate" else rng.choice([0.375, 2, 3, 10])
            self.rows.append((factor * a, factor * lb, factor * ub))
        elif kind == "zero":
            limits = choose(rng, {(0, 0): 1, (-np.inf, 0): 1, (-1, 1): 1})
            self.rows.append((np.zeros(self.n), *limits))
        elif kind == "dependent":
            first = self._vector()
            second = self._vector() if self.real > 3 else first
            for a in (first.copy(), second.copy(), 3 * first - 0.5 * second):
                self._add(a, 0, 0)
        else:  # with rows that all lean one way the point is a vertex of a set with an interior
            inward = rng.choice([-1, 1], self.n)
            for _ in range(self.n + rng.integers(1, 4)):
                a = self._vector()
                self._add(-a if a @ inward > 0 else a, np.inf, 0)

    def _kinks(self, sign: int, count: int, *, level: bool = False) -> tuple[Kink, ...]:
        """`level` ones do not change along the rays."""
        kinks = []
        for _ in range(count):
            penalty = choose(self.rng, {"L1": 2, "Hinge": 1, "Max": 1})
            B = np.array([self._vector() for _ in range(self.rng.integers(1, 4))])
            if level:
                B[:, list(self.rays)] = 0
            offset = self._numbers(-1, 1, len(B)) - B @ self.point
            kinks.append(Kink(penalty, float(sign * self._numbers(0.3, 2)), B, offset))
        return tuple(kinks)

    def _ratio(self, region: Model) -> tuple[Function, Function]:
        rng, objective = self.rng, self.traits.objective
        c, d = self._vector(), self._vector() * (rng.random() < 0.95)
        for j, side in self.rays.items():
            d[j] = side * abs(d[j])
            if rng.random() < 0.6:
                c[j] = self.sign * side * abs(c[j])
        if self.wide is not None:
            c[self.wide] = -self.sign * self._numbers(0.2, 2)
        for j in range(self.real, self.real + len(self.switched)):  # switching on has a price
            c[j], d[j] = self.sign * self._numbers(0.2, 2), d[j] * (rng.random() < 0.5)

        above = below = 0
        if objective == "kinked":
            above, below = choose(rng, {(1, 0): 4, (2, 0): 2, (1, 1): 3, (0, 1): 1})
        elif objective == "integer":
            above = int(rng.random() < 0.25)
        f = Function(c, 0.0, self._kinks(self.sign, above))
        g = Function(d, 0.0, self._kinks(-self.sign, below, level=self.sign > 0))
        # A kinked denominator needs a positive optimum. Otherwise both signs are wanted.
        value = self._numbers(1, 3) * (self.n if below else rng.choice([-1, 1, self.n]))
        lowest = np.floor(16 * float(least(g, region))) / 16
        return (
            replace(f, constant=float(value - float(f(exact(self.point))))),
            replace(g, constant=float(self._numbers(0.2, 2) - lowest)),
        )
