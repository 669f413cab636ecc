"""Each kind of domain as a descent sees it, with every variable measured in its own unit."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ratioopt._core.arrays import Array, inner, norm
from ratioopt._numerics.line_search import Face, Operator, Space

# A variable this many units from a limit is on it: no gain that counts lies in between.
_ON_LIMIT = 1e-10
# The step, in units, by which a projection is asked what it blocks. It is long enough to stand
# out from the noise of a projection by an iterative solver.
_PROBE = 1e-2
_ASIDE = 0.1  # units from a point, which may lie on a kink or a boundary
_RESOLVED = 1e-6  # a step of this share of its variable survives rounding with digits to spare
_LOST = 1e-13  # and one of this share hardly at all


class Geometry(Space):
    """Any set, known only by its projection.

    A face is guessed from one projected gradient step: the variables that it leaves alone, and one
    normal. That is exact for a box, a simplex or a smooth boundary.

    Attributes
    ----------
    extent : float or ndarray
        How far each variable can move at most.
    curved : bool
        Whether the chord between two points of the set may leave it.
    probe : float
        In units, how far `face` looks for the boundary of a set that is only projected on.
    """

    guarded, exact, curved = True, False, True
    extent: Array | float = math.inf
    probe = _PROBE
    units: Array

    def __init__(self, units: Array, retract: Callable[[Array, Array], Array]) -> None:
        self.units, self._retract = units, retract

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        moved = self._retract(x, step)
        return moved, moved - x

    def interior_units(self, x: Array) -> Array:
        """The units for a function that is singular on the limits, as a logarithm is."""
        return self.units

    def face(self, x: Array, gradient: Array) -> Face:
        if not gradient.any():
            return Face(gradient)
        probe = np.maximum(self.probe * self.units, _RESOLVED * np.abs(x))
        time = 1 / np.abs(gradient / probe).max()
        slope = -self.move(x, -time * gradient)[1] / time
        if (lost := (np.abs(time * gradient) < _LOST * np.abs(x)) & (gradient != 0)).any():
            step = -probe * np.sign(gradient) * lost
            slope[lost] = gradient[lost] * (self.move(x, step)[1][lost] / step[lost]).clip(0, 1)
        free, squares = slope != 0, self.units**2
        normal = (gradient - slope) * free
        if norm(normal * self.units) <= _RESOLVED * norm(gradient * free * self.units):
            return Face(slope, lambda v: squares * free * v)
        normal /= norm(normal)

        def steepest(v: Array) -> Array:
            across = inner(normal, v)
            along = squares * (free * v - across * normal)
            return along + (across / self.length(normal) ** 2 - inner(normal, along)) * normal

        # Earlier steps are chords, which would lead back inside at a first-order loss.
        return Face(slope, steepest, lambda v: v - min(inner(normal, v), 0.0) * normal)


def aside(geometry: Geometry, x: Array, rng: np.random.Generator, length: float = _ASIDE) -> Array:
    """A point near x that is on no kink, and on a flat domain inside its limits."""
    step = length * geometry.units * rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
    ahead = geometry.move(x, step)[0]
    return ahead if geometry.curved else (2 * ahead + geometry.move(x, -step)[0] + x) / 4


class ManifoldGeometry(Geometry):
    """A smooth manifold. Steps need not be tangent, since the retraction follows each."""

    exact = True

    def __init__(
        self,
        units: Array,
        retract: Callable[[Array, Array], Array],
        tangent: Callable[[Array, Array], Array],
        *,
        orthonormal: bool,
    ) -> None:
        super().__init__(units, retract)
        self._tangent = tangent
        if orthonormal:
            self.guarded, self.extent = False, 1.0

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        return self._retract(x, step), step

    def face(self, x: Array, gradient: Array) -> Face:
        return Face(self._tangent(x, gradient), lambda v: self.units**2 * v)


class AffineGeometry(Geometry):
    """The arrays x + v for which v is orthogonal to the columns of `normals`, if there are any."""

    exact, curved = True, False

    def __init__(self, units: Array, normals: Array | None = None) -> None:
        self.units, self._normals = units, normals

    @cached_property
    def _scaled_normals(self) -> Array:
        assert self._normals is not None
        scaled = self.units[:, None] * self._normals
        if np.ptp(self.units) == 0:
            return self._normals
        order = np.argsort(-np.abs(scaled).max(axis=1))  # keeps the small rows accurate
        return np.linalg.qr(scaled[order])[0][np.argsort(order)]

    def _along(self, step: Array) -> Array:
        if self._normals is None:
            return step
        Q, scaled = self._scaled_normals, step / self.units
        for _ in range(2):  # the second pass removes what rounding left of a large normal part
            scaled = scaled - Q @ (Q.T @ scaled)
        return self.units * scaled

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        step = self._along(step)
        return x + step, step

    def face(self, x: Array, gradient: Array) -> Face:
        slope = self._along(self.units**2 * gradient) / self.units**2
        return Face(slope, lambda v: self._along(self.units**2 * v))


class BoxGeometry(Geometry):
    """Limits on each entry."""

    exact, curved = True, False

    def __init__(self, units: Array, lower: Array | float, upper: Array | float) -> None:
        self.units, self._lower, self._upper, self.extent = units, lower, upper, upper - lower

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        moved = np.minimum(np.maximum(x + step, self._lower), self._upper)
        return moved, moved - x

    def interior_units(self, x: Array) -> Array:
        """Near its optimum such a function's curvature is one over the distance to the limit.

        This is the affine scaling of Coleman and Li (1996).
        """
        room = np.minimum(self._upper - x, x - self._lower) / self.units
        return self.units * np.sqrt(np.where(room > 0, np.minimum(room, 1), 1))

    def reach(self, x: Array, direction: Array) -> float:
        room = np.where(direction > 0, self._upper - x, x - self._lower)
        ahead = (room > _ON_LIMIT * self.units) & (direction != 0)
        # Slightly beyond, so that rounding does not leave the variable short of its limit.
        return (1 + _ON_LIMIT) * (room[ahead] / np.abs(direction[ahead])).min(initial=math.inf)

    def face(self, x: Array, gradient: Array) -> Face:
        room = np.where(gradient < 0, self._upper - x, x - self._lower)
        free = (room > _ON_LIMIT * self.units) | (gradient == 0)
        squares = self.units**2 * free
        return self._face(gradient, lambda v: squares * v, free)

    def _face(self, slope: Array, steepest: Operator, free: Array) -> Face:
        held = np.flatnonzero(~free)
        return Face(slope, steepest, contains=lambda step: not step.take(held).any())


class SimplexGeometry(BoxGeometry):
    """Nonnegative entries that add up to `total`."""

    def __init__(self, units: Array, total: float) -> None:
        super().__init__(units, 0.0, math.inf)
        self.extent = total

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        """The nearest point in the metric, by Michelot's method."""
        free, squares = np.ones(len(x), dtype=bool), self.units**2
        free &= (x > 0) | (step != 0)  # rounding must not lift a zero that the step leaves alone
        while True:
            excess = step[free].sum() - x[~free].sum()
            moved = (x + step - excess * squares / squares[free].sum()) * free
            if moved.min() >= 0 or free.sum() == 1:
                moved = np.maximum(moved, 0.0)
                return moved, moved - x
            free &= moved >= 0

    def face(self, x: Array, gradient: Array) -> Face:
        squares, at_zero = self.units**2, x <= _ON_LIMIT * self.units
        while True:
            slope = gradient - inner(squares, gradient) / squares.sum()
            if not (held := at_zero & (slope > 0) & (squares > 0)).any():
                break
            if np.count_nonzero(squares) == held.sum():
                break
            squares = squares * ~held

        def steepest(v: Array) -> Array:
            for _ in range(2):  # as in `AffineGeometry`
                v = v - inner(squares, v) / squares.sum()
            return squares * v

        return self._face(slope, steepest, squares > 0)
