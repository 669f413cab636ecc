"""The Euclidean ball, and one for each row or column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ratioopt._conic import Expression, Programme
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import TINY, Array, as_stacked, from_stacked, norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array, as_complex, as_positive
from ratioopt._numerics.line_search import Face
from ratioopt.domains._base import Domain, as_dtype, as_shape, standard_normal
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._geometry import Geometry
from ratioopt.domains._packing import Packing, Stacked
from ratioopt.domains._statement import in_terms
from ratioopt.registry import projections

_ON_BOUNDARY = 1 - 1e-10  # of the radius: no gain that counts lies further out


class Ball(Domain):
    r"""Arrays with $\lVert x - \text{centre} \rVert_F \le \text{radius}$.

    Parameters
    ----------
    shape : int or tuple of int
        That of x.
    radius : float or array_like
        With an `axis`, it may have an entry for each row or column.
    centre : array_like, optional
        It broadcasts to `shape`. The origin by default.
    axis : {None, 1, 0}
        The axis of a matrix that the norm runs along: 1 limits each row, as a power limit on each
        antenna does, and 0 each column.
    dtype : {float, complex}
        It is complex anyway if `centre` is.
    """

    compact = convex = True
    axis: int | None = None

    def __init__(
        self,
        shape: int | tuple[int, ...],
        radius: ArrayLike = 1.0,
        *,
        centre: ArrayLike = 0.0,
        axis: int | None = None,
        dtype: DTypeLike = float,
    ) -> None:
        self.shape = as_shape(shape)
        self._take_limit(radius, axis)
        middle, self._labels = as_complex(centre, "centre"), labels_of(centre, 0)
        self.dtype = complex if np.iscomplexobj(middle) else as_dtype(dtype)
        try:
            self.centre = np.broadcast_to(middle, self.shape).astype(self.dtype)
        except ValueError as error:
            raise InputError(f"centre needs the shape {self.shape}, not {middle.shape}.") from error

    def __new__(cls, *given: Any, axis: int | None = None, **options: Any) -> "Ball":
        return super().__new__(Balls if cls is Ball and axis is not None else cls)

    vars(__new__)["__wrapped__"] = __init__  # so that `help` shows the parameters

    def _take_limit(self, radius: Any, axis: int | None) -> None:
        if axis is not None:
            raise InputError("A subclass of Ball takes no axis. Use Ball itself.")
        self.radius: Any = as_positive(radius, "radius")

    def project(self, v: Array) -> Array:
        return projections["ball"](v, radius=self.radius, centre=self.centre)

    def random(self, rng: np.random.Generator) -> Array:
        direction = standard_normal(rng, self.shape, self.dtype)
        length = self.radius * rng.random() ** (1 / as_stacked(direction).size)
        return self.centre + length / norm(direction) * direction

    def minimise_linear(self, c: Array) -> Array:
        return self.centre - self.radius * c.any() * projections["sphere"](c)

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        limits = np.array([-np.inf]), np.array([self.radius])
        return Constraints.of(self.centre.size, [in_terms(Distance(self.centre), self, *limits)])

    def _aligned(self, labels: Labels) -> Domain:
        order = labels.order(self._labels, "centre")
        return Ball(self.shape, self.radius, centre=self.centre[order]) if order else self

    def _packing(self) -> Packing | None:
        if type(self) is not Ball or self.dtype is not complex:
            return None
        centre = as_stacked(self.centre)
        return Stacked(self, complex, Ball(centre.shape, self.radius, centre=centre))


class Balls(Ball):
    """A ball for each row or column."""

    convex = True
    axis: int

    def _take_limit(self, radius: Any, axis: int | None) -> None:
        if len(self.shape) != 2 or isinstance(axis, bool) or axis not in (0, 1, -1, -2):
            raise InputError(
                f"axis must be 1 (rows) or 0 (columns) of a matrix, but is {axis!r} for the shape "
                f"{self.shape}."
            )
        self.axis, radii = int(axis) % 2, as_array(radius, "radius")
        count = self.shape[1 - self.axis]
        if radii.shape not in ((), (count,)) or radii.min() <= 0:
            raise InputError(f"radius must be positive: one number, or {count} of them.")
        self.radius = np.full(count, radii)
        self._groups = np.indices(self.shape)[1 - self.axis]  # the ball that each entry is in

    def _lengths(self, v: Array) -> Array:
        """For each entry, the length of the part of v in its ball."""
        return np.sqrt(_totals(self._groups, np.abs(v) ** 2))

    def project(self, v: Array) -> Array:
        return projections["ball"](v, radius=self.radius, centre=self.centre, axis=self.axis)

    def random(self, rng: np.random.Generator) -> Array:
        direction, count = standard_normal(rng, self.shape, self.dtype), len(self.radius)
        lengths = self.radius * rng.random(count) ** (count / as_stacked(direction).size)
        return self.centre + lengths[self._groups] / self._lengths(direction) * direction

    def minimise_linear(self, c: Array) -> Array:
        return self.centre - self.radius[self._groups] * (c / (self._lengths(c) + TINY))

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        stated = (
            in_terms(Distance(self.centre, self._groups == i), self, np.array([-np.inf]), radius)
            for i, radius in enumerate(self.radius[:, None])
        )
        return Constraints.of(self.centre.size, stated)

    def _aligned(self, labels: Labels) -> Domain:
        if not (order := labels.order(self._labels, "centre")):
            return self
        radius = self.radius[order] if self.axis else self.radius
        return Ball(self.shape, radius, centre=self.centre[order], axis=self.axis)

    def _packing(self) -> Packing | None:
        return Stacked(self, complex, _StackedBalls(self)) if self.dtype is complex else None

    def _geometry(self, units: Array) -> Geometry:
        return _BallsGeometry(units, self)

    def __repr__(self) -> str:
        dtype = ", dtype=complex" * (self.dtype is complex)
        return f"Ball({self.shape[0]}, {self.shape[1]}, axis={self.axis}{dtype})"


class _StackedBalls(Balls):
    """Those of a complex matrix, for its real part above its imaginary part."""

    convex, _constraint_data, _geometry = True, Balls._constraint_data, Balls._geometry

    def __init__(self, balls: Balls) -> None:
        self._balls, self.radius, self._labels = balls, balls.radius, []
        self.centre, self._groups = as_stacked(balls.centre), np.vstack([balls._groups] * 2)
        self.shape = self.centre.shape

    def project(self, v: Array) -> Array:
        return as_stacked(self._balls.project(from_stacked(v)))

    def __repr__(self) -> str:
        return repr(self._balls)


class _BallsGeometry(Geometry):
    """Each ball that the gradient presses against is a sphere."""

    def __init__(self, units: Array, balls: Balls) -> None:
        super().__init__(units, balls.retract)
        self._balls, self.extent = balls, balls.radius[balls._groups]

    def face(self, x: Array, gradient: Array) -> Face:
        groups, away = self._balls._groups, x - self._balls.centre
        lengths = self._balls._lengths(away)
        held = (lengths >= _ON_BOUNDARY * self.extent) & (_totals(groups, away * gradient) < 0)
        normals = held * away / (lengths + TINY)

        def along(v: Array) -> Array:
            return v - _totals(groups, normals * v) * normals

        return Face(along(gradient), lambda v: along(self.units**2 * along(v)), along)


def _totals(groups: Array, values: Array) -> Array:
    return np.bincount(groups.ravel(), values.ravel())[groups]


@dataclass(frozen=True)
class Distance:
    """The distance of some `entries` from a centre, as a term."""

    centre: Array
    entries: Array | bool = True
    curvature = "convex"
    differentiable = True  # on the boundary of a ball, where it matters

    def value_at(self, x: Array) -> float:
        return norm(self.entries * (x - self.centre))

    def gradient_at(self, x: Array) -> Array:
        return self.entries * (x - self.centre) / (self.value_at(x) + TINY)

    def epigraph(self, programme: Programme, weight: float) -> Expression:
        counted = np.broadcast_to(self.entries, self.centre.shape).ravel()
        return weight * programme.norms((programme.x - self.centre.ravel()).where(counted))
