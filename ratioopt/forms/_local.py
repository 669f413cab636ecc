"""Programmes that hold kinks by their epigraphs, and all that is smooth as black boxes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ratioopt._conic import ConicTerm, Expression, NoConicForm, Programme
from ratioopt._conic.scaling import extended_units
from ratioopt._core.arrays import TINY, Array, finite_slope
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.linalg import dense
from ratioopt.domains._constraints import Between, Constraints, Nonlinear
from ratioopt.terms import Map, Sum

Vector = Callable[[Array], Array]


class LocalProgramme(Programme, ABC):
    """Any domain that states its constraints, near a point whose entries have these `units`."""

    _is_local = True

    def __init__(self, data: Constraints, point: Array, units: Array, scale: float) -> None:
        super().__init__(point, scale)
        self.units, self.exact = units.ravel(), False
        data.with_integers_at(point.ravel()).impose_linear(self)
        for each in data.nonlinear:
            if not each.smooth:
                each.impose(self)
                continue
            z = self._smooth(
                lambda x, each=each: each.function(x.ravel()),  # type: ignore[misc]
                lambda x, each=each: each.jacobian(x.ravel(), self.units),  # type: ignore[misc]
            )
            self.require_between(z, each.lower, each.upper, each)

    @abstractmethod
    def _smooth(self, values: Vector, jacobian: Vector) -> Expression:
        """Stand-ins for the entries of a differentiable function of x."""

    def above(self, term: ConicTerm, weight: float = 1.0) -> Expression:
        # A subtracted kink is a ridge, which no descent stays on.
        if not term.differentiable and (epigraph := term.epigraph(self, weight)) is not None:
            return epigraph
        if not term.differentiable and weight > 0 and term.curvature != "concave":
            raise NoConicForm(f"{term} has kinks, and no conic form")
        if term.curvature == "affine":
            return super().above(term, weight)
        return weight * self._smooth(
            lambda x: np.array([term.value_at(x)]),
            lambda x: finite_slope(term.gradient_at(x)).reshape(1, -1),
        )

    def image(self, of: object) -> Expression:
        assert isinstance(of, Map)
        return self._smooth(
            lambda x: np.ravel(of(x)), lambda x: finite_slope(dense(of.jacobian(x)))
        )

    def objective(self, terms: Sum) -> Expression:
        """The sum, with its smooth terms as one, whose gradients then share their work."""
        smooth = Sum([(w, term) for w, term in terms if term.differentiable], terms.constant)
        kinked = Sum([(w, term) for w, term in terms if not term.differentiable])
        return self.above(smooth) + kinked.epigraph(self, 1.0)


class Linearised(LocalProgramme):
    """The first-order model: every smooth part is its tangent."""

    def _smooth(self, values: Vector, jacobian: Vector) -> Expression:
        slopes = jacobian(self.point)
        return Expression.of(slopes, values(self.point) - slopes @ self.point.ravel())


@dataclass(frozen=True)
class Lifted:
    """A smooth programme in x and the epigraphs' variables, which follow it."""

    constraints: Constraints
    value: Callable[[Array], float]
    gradient: Vector
    start: Array
    units: Array


class Lifting(LocalProgramme):
    """Each smooth part gets variables of its own, which `lifted` then substitutes."""

    def __init__(self, data: Constraints, point: Array, units: Array, scale: float) -> None:
        self._parts: list[tuple[Array, Vector, Vector]] = []
        super().__init__(data, point, units, scale)

    def _smooth(self, values: Vector, jacobian: Vector) -> Expression:
        z = self.variables(values(self.point))
        self._parts.append((z.columns, values, jacobian))
        return z

    @property
    def width(self) -> int:
        """The number of variables that are left to an optimiser."""
        return len(self.current) - sum(len(columns) for columns, *_ in self._parts)

    def _units(self) -> Array:
        units = np.concatenate([self.units, np.zeros(len(self.current) - len(self.units))])
        for columns, _, jacobian in self._parts:
            units[columns] = np.abs(jacobian(self.point)) @ self.units + TINY
        return extended_units(self, units)

    def lifted(self, objective: Expression) -> Lifted:
        width, n = len(self.current), self.point.size
        real = np.ones(width, dtype=bool)
        for columns, *_ in self._parts:
            real[columns] = False
        z, low, high = self._linear_rows()
        curved = np.bincount(z.rows, ~real[z.columns], len(z)) > 0
        straight = Expression.of(z.where(~curved).matrix(width)[:, real], z.offset[~curved])
        cones = [(block.z, block.cone.size) for block in self.blocks if block.cone]
        nonlinear = [_Cones(_Composed(self, c, real), size).constraint() for c, size in cones]
        if curved.any():
            rows = _Composed(self, z.where(curved), real)
            nonlinear.append(Nonlinear(rows, low[curved], high[curved], rows.jacobian))
        free = np.full(real.sum() - n, np.inf)
        limits = np.concatenate([self.lower, -free]), np.concatenate([self.upper, free])
        data = Constraints.within(
            *limits, Between(straight, low[~curved], high[~curved]), *nonlinear
        )
        loss, units = _Composed(self, objective, real), self._units()[real]
        # A maximum's steepest entry may lie far below it, and would give it a vast unit.
        units[n:] = np.minimum(units[n:], self.scale / (np.abs(loss.direct[0, n:]) + TINY))
        return Lifted(
            data,
            lambda v: float(np.fmin(loss(v)[0], np.inf)),
            lambda v: loss.jacobian(v)[0],
            self.current[real],
            units,
        )


class _Composed:
    """An expression as a function of the real variables alone."""

    def __init__(self, programme: Lifting, z: Expression, real: Array) -> None:
        matrix = z.dense(len(real))  # the optimisers take dense Jacobians anyway
        self.shape, self.offset, self.direct = programme.point.shape, z.offset, matrix[:, real]
        used = [part for part in programme._parts if matrix[:, part[0]].any()]
        self.parts = [(matrix[:, columns], values, slopes) for columns, values, slopes in used]

    def _x(self, v: Array) -> Array:
        return v[: math.prod(self.shape)].reshape(self.shape)

    def __call__(self, v: Array) -> Array:
        x, total = self._x(v), self.offset + self.direct @ v
        try:
            return sum((weights @ values(x) for weights, values, _ in self.parts), total)
        except ProblemError:  # a method that is undefined outside the set
            return np.full(len(total), np.nan)

    def jacobian(self, v: Array) -> Array:
        x, total = self._x(v), self.direct.copy()
        for weights, _, jacobian in self.parts:
            total[:, : x.size] += weights @ jacobian(x)
        return total


@dataclass(frozen=True)
class _Cones:
    """Second-order cones of one size, each as its head less the norm of its tail."""

    z: _Composed
    size: int

    def __call__(self, v: Array) -> Array:
        z = self.z(v).reshape(-1, self.size)
        return z[:, 0] - np.linalg.norm(z[:, 1:], axis=1)

    def jacobian(self, v: Array) -> Array:
        z = self.z(v).reshape(-1, self.size)
        slopes = -z / (np.linalg.norm(z[:, 1:], axis=1, keepdims=True) + TINY)
        slopes[:, 0] = 1.0
        return np.einsum("ij,ijk->ik", slopes, self.z.jacobian(v).reshape(*z.shape, -1))

    def constraint(self) -> Nonlinear:
        count = len(self.z.offset) // self.size
        return Nonlinear(self, np.zeros(count), np.full(count, np.inf), self.jacobian)
