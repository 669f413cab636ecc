"""The constraints of a cone programme, collected term by term."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ratioopt._conic.cones import Cone
from ratioopt._conic.expression import Expression
from ratioopt._core.arrays import Array, inner

LIMITS = "limits"  # the name of the multipliers of the limits on x


class Block(NamedTuple):
    """``lower <= z <= upper``, or z in a run of cones. A `name` asks for its multipliers."""

    z: Expression
    lower: Array | float = 0.0
    upper: Array | float = math.inf
    name: Hashable = None
    cone: Cone | None = None


class NoConicForm(Exception):
    """A term or a domain cannot be written with cones. The message says which."""


@runtime_checkable
class ConicTerm(Protocol):
    """What a programme needs of a term."""

    @property
    def curvature(self) -> str: ...
    @property
    def differentiable(self) -> bool: ...
    def value_at(self, x: Array) -> float: ...
    def gradient_at(self, x: Array) -> Array: ...
    def epigraph(self, programme: Programme, weight: float) -> Expression | None: ...


class Programme:
    """A cone programme in x and further variables, to which terms add their epigraphs.

    Attributes
    ----------
    point : ndarray
        The current point, in the shape of x.
    x : Expression
        The entries of ``x.ravel()``.
    scale : float
        The size of a change in the objective that matters.
    exact : bool
        False once a concave part has been replaced by its tangent.
    """

    _is_local = False  # whether it has `smooth` stand-ins, and only second-order cones suit it

    def __init__(self, point: Array, scale: float = 1.0) -> None:
        self.point, self.scale, self.exact = point, scale, True
        self.current = np.empty(0)
        self.lower, self.upper = np.full(point.size, -np.inf), np.full(point.size, np.inf)
        self.integer = np.zeros(point.size, dtype=bool)
        self.blocks: list[Block] = []
        self.shared: dict[Hashable, int] = {}  # the first of the variables that terms share
        self.epigraphs: dict[Hashable, Expression] = {}  # of recorded functions, each stated once
        self.x = self.variables(point)

    def variables(self, current: Array) -> Expression:
        """Return new variables, given the values that they take at `point`, or NaN."""
        self.current = np.concatenate([self.current, current.ravel()])
        return Expression._identity(current.size, len(self.current) - current.size)

    @property
    def _is_linear(self) -> bool:
        """Whether it has no cone so far."""
        return not any(block.cone for block in self.blocks)

    def _linear_rows(self, *more: Block) -> tuple[Expression, Array, Array]:
        """Return the rows of the constraints that are no cones, with their limits."""
        blocks = [block for block in (*self.blocks, *more) if not block.cone]
        low = np.concatenate([np.zeros(len(block.z)) + block.lower for block in blocks])
        high = np.concatenate([np.zeros(len(block.z)) + block.upper for block in blocks])
        return Expression.stack([block.z for block in blocks]), low, high

    def value(self, z: Expression) -> Array:
        """Return the values of `z` at `point`."""
        return z.at(self.current)

    def hold_within(self, reach: Array) -> None:
        """Keep each entry of x within `reach` of `point`."""
        self.lower = np.maximum(self.lower, (self.point - reach).ravel())
        self.upper = np.minimum(self.upper, (self.point + reach).ravel())

    def require_zero(self, z: Expression) -> None:
        """Add the constraint z = 0."""
        self.blocks.append(Block(z, upper=0.0))

    def require_nonnegative(self, z: Expression) -> None:
        """Add the constraint z >= 0."""
        self.blocks.append(Block(z))

    def require_between(
        self, z: Expression, lower: Array | float, upper: Array | float, name: Hashable = None
    ) -> None:
        """Add the constraints lower <= z <= upper, whose limits may be infinite or equal."""
        self.blocks.append(Block(z, lower, upper, name))

    def require_norms(self, z: Expression, limits: Expression) -> None:
        """Cut `z` into one piece for each of the `limits`, and hold each piece's norm below it."""
        count, width = len(limits), len(z) // len(limits)
        index, length = np.arange(len(z)), count + len(z)
        heads = limits.placed((width + 1) * np.arange(count), length)
        tails = z.placed(index + index // width + 1, length)
        self.blocks.append(Block(heads + tails, cone=Cone("power", width + 1)))

    def require_semidefinite(self, triangle: Expression, order: int) -> None:
        """Hold a symmetric matrix semidefinite, given its lower triangle row by row."""
        rows, columns = np.tril_indices(order)
        z = np.where(rows == columns, 1.0, math.sqrt(2)) * triangle
        self.blocks.append(Block(z, cone=Cone("semidefinite", len(z))))

    def positive_part(self, z: Expression) -> Expression:
        """Return variables that are at least max(z, 0)."""
        above = self.variables(np.maximum(self.value(z), 0.0))
        self.require_nonnegative(above)
        self.require_nonnegative(above - z)
        return above

    def norms(self, z: Expression, count: int = 1) -> Expression:
        """Cut `z` into `count` pieces, and return expressions that are at least their norms."""
        if count == len(z):
            return 2.0 * self.positive_part(z) - z
        above = self.variables(np.linalg.norm(self.value(z).reshape(count, -1), axis=1))
        self.require_norms(z, above)
        return above

    def squares(self, z: Expression) -> Expression:
        """Return an expression that is at least the sum of the squares of `z`."""
        # Only the change from the current point enters the cone, so a large z costs no accuracy.
        here = self.value(z)
        return self.squared_change(z) + (2 * here * (z - here)).sum() + inner(here, here)

    def squared_change(self, z: Expression) -> Expression:
        """Return an expression that is at least the squared distance of `z` from its value."""
        rest, size = self.variables(np.zeros(1)), math.sqrt(self.scale)
        self.require_norms(Expression.stack([2.0 * (z - self.value(z)), rest - size]), rest + size)
        return size * rest

    @contextmanager
    def at_scale(self, scale: float) -> Iterator[None]:
        """Change `scale` for the while, as for a term that has a weight."""
        outer, self.scale = self.scale, scale
        try:
            yield
        finally:
            self.scale = outer

    def above(self, term: ConicTerm, weight: float = 1.0) -> Expression:
        """Return an expression that is at least ``weight * term``, and can equal it at `point`."""
        if (epigraph := term.epigraph(self, weight)) is not None:
            return epigraph
        if term.curvature not in ("affine", "concave" if weight > 0 else "convex"):
            raise NoConicForm(f"{term} has no conic form")
        self.exact &= term.curvature == "affine"
        return weight * self.tangent(term.value_at(self.point), term.gradient_at(self.point))

    def tangent(self, value: float, gradient: Array) -> Expression:
        """Return the affine function with this value and gradient at `point`."""
        return Expression.of(gradient.reshape(1, -1), value - inner(gradient, self.point))

    def _smooth(
        self, values: Callable[[Array], Array], jacobian: Callable[[Array], Array]
    ) -> Expression:
        """Return stand-ins for the entries of a differentiable function of x, if it is local."""
        raise NoConicForm("a smooth function has no conic form")

    def image(self, of: object) -> Expression:
        """Return the output of a map that is not affine, where the engine can take one."""
        raise NoConicForm(f"{of} is not affine")
