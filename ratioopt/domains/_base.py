"""What every domain gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ratioopt._conic import Multipliers
from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array, as_double
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_count
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._geometry import Geometry, ManifoldGeometry
from ratioopt.registry import projections


class Domain(ABC):
    """A closed set of arrays. A subclass sets `shape` and gives `project`.

    Attributes
    ----------
    shape : tuple of int
    dtype : {float, complex}
        Of its points. One whose `project` or `random` gives complex points is complex anyway.
    compact : bool
        Whether the set is bounded. If not, each subproblem is held to a trust region.
    discrete : bool
        Whether its points are isolated, so that gradients say nothing.
    convex : bool
        Whether the set is known to be convex. Certificates rely on it.
    orthonormal : bool
        Whether its points have orthonormal columns, as on `Sphere` and `Stiefel`.
    projects : bool
        Whether `project` takes any array. If not, x moves by `retract` alone.
    approximate : bool
        Whether `project` gives a point of the set that may not be the nearest.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike = float
    projects = True
    compact = False
    discrete = False
    convex = False
    orthonormal = False
    approximate = False
    _is_searched = False  # whether the built-in problems on it try every change themselves
    _solver: str | None = None  # that of a set which needs a search of its own, with its own starts
    # The set as constraints on ``x.ravel()``, unless it is known only by its projection.
    _constraint_data: Constraints | None = None

    def __init_subclass__(cls) -> None:
        # A subclass with its own projection is another set, of which its parent's facts are untrue.
        owner = next(kind for kind in cls.__mro__ if "project" in vars(kind))
        if "_constraint_data" not in vars(owner):
            cls._constraint_data = None
        if "project" in vars(cls):
            if "_geometry" not in vars(cls):
                kind = SmoothDomain if hasattr(cls, "tangent") else Domain
                cls._geometry = vars(kind)["_geometry"]  # type: ignore[method-assign]
            cls.convex = vars(cls).get("convex", False)

    @abstractmethod
    def project(self, v: Array) -> Array:
        """Return the point of the set nearest to `v`."""

    def retract(self, x: Array, step: Array) -> Array:
        """Return a point of the set near ``x + step``, for `x` in it. By default, the nearest."""
        return self.project(x + step)

    def random(self, rng: np.random.Generator) -> Array:
        """Draw a point of the set."""
        return self.project(standard_normal(rng, self.shape, self.dtype))

    def minimise_linear(self, c: Array) -> Array:
        """Return a minimiser of ``<c, x>``. Optional; `Reweighted` uses it."""
        raise NotImplementedError

    def minimise_quadratic(self, M: Array) -> Array:
        """Return a minimiser of ``tr(x'Mx)`` for symmetric `M`. Optional; `Reweighted` uses it."""
        raise NotImplementedError

    def minimises(self, kind: Literal["linear", "quadratic"]) -> bool:
        """Return whether the set has `minimise_linear`, or `minimise_quadratic`."""
        return getattr(type(self), f"minimise_{kind}") is not getattr(Domain, f"minimise_{kind}")

    def _aligned(self, labels: Labels) -> "Domain":
        """The same set, with whatever was given with pandas labels in their order."""
        return self

    def _multipliers(self, found: Multipliers) -> tuple[Array, ...] | None:
        """Those of the constraints that the user gave, from those of a programme on the set."""
        return None

    def _within(self, constraints: list[Any]) -> "Domain | None":
        """What SciPy's `constraints` leave of it, if that is a set with a geometry of its own."""
        return None

    def _packing(self) -> Any:
        """Its own `Packing`, if it has a better one than follows from its dtype."""
        return None

    def _geometry(self, units: Array) -> Geometry:
        """The set as a descent sees it, with each variable measured in its unit."""
        return Geometry(units, self.retract)

    def __repr__(self) -> str:
        dtype = ", dtype=complex" * (self.dtype is complex)
        return f"{type(self).__name__}({', '.join(map(str, self.shape))}{dtype})"


class SmoothDomain(Domain):
    """A domain that is a manifold. A subclass also gives `tangent`, and so gains `Manifold`."""

    @abstractmethod
    def tangent(self, x: Array, v: Array) -> Array:
        """Return the orthogonal projection of `v` on the tangent space at `x`."""

    def _geometry(self, units: Array) -> Geometry:
        return ManifoldGeometry(units, self.retract, self.tangent, orthonormal=self.orthonormal)


def as_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if len(sizes) not in (1, 2):
        raise InputError(f"shape must be that of a vector or a matrix, not {shape!r}.")
    return tuple(as_count(size, "shape") for size in sizes)


def as_dtype(dtype: Any) -> type:
    with suppress(TypeError):
        if kind := {"f": float, "c": complex}.get(np.dtype(dtype).kind):
            return kind
    raise InputError(f"dtype must be float or complex, not {dtype!r}.")


def standard_normal(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    x = rng.standard_normal(shape)
    return x + 1j * rng.standard_normal(shape) if np.issubdtype(dtype, np.complexfloating) else x


class Projected(Domain):
    """Your own domain, given by its projection.

    Parameters
    ----------
    shape : int or tuple of int
        That of x.
    projection : callable or str
        A function ``project(v)``, or a name in `registry.projections`.
    compact : bool
        Whether the set is bounded. Leaving it False is always safe.
    dtype : {float, complex}
        Say complex if the projection keeps real arrays real, as ``v / abs(v)`` does.
    """

    def __init__(
        self,
        shape: int | tuple[int, ...],
        projection: Callable[[Array], ArrayLike] | str,
        *,
        compact: bool = False,
        dtype: DTypeLike = float,
    ) -> None:
        self.shape, self.compact, self.dtype = as_shape(shape), compact, as_dtype(dtype)
        self.projection = projection if callable(projection) else projections[projection]

    def project(self, v: Array) -> Array:
        return as_double(self.projection(v))
