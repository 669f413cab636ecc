"""Penalties that never fall as an entry rises, and so are convex over convex entries too."""

import math
from abc import ABC
from numbers import Real

import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._core.arrays import TINY, Array, norm
from ratioopt._core.errors import InputError
from ratioopt.operators._proximal import tail_weights
from ratioopt.registry import proximal
from ratioopt.terms._algebra import Term
from ratioopt.terms._maps import Map
from ratioopt.terms._penalties import Penalty
from ratioopt.terms._region import Region


class _Increasing(Penalty, ABC):
    def _operand_signs(self) -> tuple[float]:
        return (1.0,)

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        if region is None or not self._has_conic():
            return super()._value_range()
        ends = [
            np.zeros(np.size(self.of(region.centre))) + end for end in self.of._value_range(region)
        ]
        low, high = (self.value(end.clip(-1 / TINY, 1 / TINY)) for end in ends)
        return low, high

    def _argument(self, programme: Programme) -> Expression:
        return self.of._above(programme)

    def smoothed(self, x: Array, smoothing: float) -> Term:
        of = self.of._substituted(lambda _, t: t if t.differentiable else t.smoothed(x, smoothing))
        return Penalty.smoothed(self if of is self.of else self._with([of]), x, smoothing)

    def _unit(self, x: Array) -> float:
        """The scale comes from the entries, since the value can be 0 or negative."""
        return norm(self.of(x)) or 1.0


class Hinge(_Increasing):
    r"""$\sum_{ij} \max(z_{ij}, 0)$, the sum of the positive entries."""

    _nonnegative = True
    prox = "hinge"

    def value(self, z: Array) -> float:
        return float(np.maximum(z, 0).sum(dtype=float))

    def _slope(self, z: Array, smoothing: float) -> Array:
        return np.clip(z / smoothing, 0.0, 1.0)

    def _unit(self, x: Array) -> float:
        return float(np.abs(self.of(x)).mean()) or 1.0

    def conic(self, programme: Programme, z: Expression) -> Expression:
        return programme.positive_part(z).sum()


class Max(_Increasing):
    r"""$\max_{ij} z_{ij}$, the largest entry."""

    prox = "max"

    def value(self, z: Array) -> float:
        return float(z.max())

    def _slope(self, z: Array, smoothing: float) -> Array:
        return tail_weights((z - z.max()) / smoothing, 1.0)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        top = programme.variables(programme.value(z).max(keepdims=True))
        programme.require_nonnegative(top - z)
        return top


class CVaR(_Increasing):
    r"""The conditional value at risk: the mean of the largest share $1 - \text{level}$ of z.

    $$\min_t\; t + \frac{1}{(1 - \text{level})\, m} \sum_{i=1}^m \max(z_i - t, 0)$$

    Where that share is no whole number of entries, the last of them counts in part.

    Parameters
    ----------
    of : map, optional
        The loss in each of m equally likely scenarios.
    level : float
        At least 0, which gives the mean, and below 1.
    """

    level: float

    def __init__(self, of: Map | None = None, *, level: float = 0.95) -> None:
        super().__init__(of)
        if not isinstance(level, Real) or not 0 <= level < 1:
            raise InputError(f"level must be at least 0 and below 1, as 0.95 is, not {level!r}.")
        self.level = float(level)

    def _tail(self, z: Array) -> tuple[float, float]:
        """The number of entries in the tail, and the least of them: the value at risk."""
        count = max((1 - self.level) * z.size, 1.0)
        edge = z.size - math.ceil(count)
        return count, float(np.partition(z, edge, axis=None)[edge])

    def value(self, z: Array) -> float:
        count, edge = self._tail(z)
        return edge + float(np.maximum(z - edge, 0).sum(dtype=float)) / count

    def prox(self, v: Array, step: float) -> Array:
        return proximal["cvar"](v, step, level=self.level)

    def _slope(self, z: Array, smoothing: float) -> Array:
        count, edge = self._tail(z)
        return tail_weights((z - edge) / smoothing, count)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        count, at_risk = self._tail(programme.value(z))
        edge = programme.variables(np.array([at_risk]))
        return edge + programme.positive_part(z - edge).sum() * (1 / count)
