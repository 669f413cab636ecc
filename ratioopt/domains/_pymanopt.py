"""pymanopt's manifolds as domains. The user has made one, so nothing here imports pymanopt."""

from abc import ABC
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ratioopt._core.arrays import Array, Variable, as_double, as_stacked, from_stacked, norm
from ratioopt._core.errors import InputError, warn
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._numerics.linalg import svd
from ratioopt.domains._base import SmoothDomain, standard_normal
from ratioopt.domains._charts import (
    FixedRank,
    OpenBalls,
    Positive,
    PositiveDefinite,
    Subspace,
    UnitDeterminant,
)
from ratioopt.domains._flat import Euclidean
from ratioopt.domains._geometry import Geometry
from ratioopt.domains._orthonormal import Sphere, Stiefel, UnitVectors
from ratioopt.domains._packing import Packing, packing_of
from ratioopt.domains._product import Tuples

Manifold = Any  # pymanopt has no types

_SAME = 1e-9  # a relative difference that is the rounding of a retraction
_WALKS, _WALK_STEPS = 5, 200  # from random points, toward one that may be off the manifold
_ARRIVED = 1e-4  # the share of its distance that such a walk may leave
_CHARTS: dict[str, Callable[[Variable], Packing]] = {
    "SymmetricPositiveDefinite": PositiveDefinite,
    "HermitianPositiveDefinite": PositiveDefinite,
    "SpecialHermitianPositiveDefinite": UnitDeterminant,
    "Positive": Positive,
    "PoincareBall": OpenBalls,
    "FixedRankEmbedded": FixedRank,
}
# A function on a quotient is one on the set of representatives.
_FLAT = "Euclidean", "ComplexEuclidean", "PSDFixedRank", "PSDFixedRankComplex"
_ORTHONORMAL = "Stiefel", "Grassmann", "ComplexGrassmann", "UnitaryGroup"
_UNIT_AXES: dict[str, int | tuple[int, ...]] = {"ComplexCircle": (), "Oblique": 0, "Elliptope": 1}


class AnyManifold(ABC):  # noqa: B024
    """Stands for pymanopt's base class in `isinstance`."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return any(base.__module__ == "pymanopt.manifolds.manifold" for base in kind.__mro__)


@packing_of.register(AnyManifold)
def _(manifold: Manifold, *, given_complex: bool = False) -> Packing:
    """Our own domain where it is the same set, a chart for an open set, or else the retraction."""
    name = _library_name(manifold)
    if name == "Product":
        return Tuples(map(packing_of, manifold.manifolds))
    point = _random_point(manifold, np.random.default_rng(0))
    if name in _CHARTS:
        return _CHARTS[name](point)
    if not isinstance(point, np.ndarray):
        raise InputError(f"The points of {manifold} must be arrays. For tuples, use a Product.")
    if name in _FLAT and point.ndim <= 2:
        return packing_of(Euclidean(point.shape, dtype=point.dtype))
    if name in (*_FLAT, "Symmetric", "SkewSymmetric"):
        return Subspace(point, partial(manifold.projection, point))
    if name == "Sphere" and point.ndim == 1:
        return packing_of(Sphere(len(point)))
    if name in _ORTHONORMAL and point.ndim == 2:
        return packing_of(Stiefel(*point.shape, dtype=point.dtype))
    if name in _UNIT_AXES:
        return packing_of(UnitVectors(point, _UNIT_AXES[name], str(manifold)))
    return packing_of(Retracted(manifold, point, name))


def _library_name(manifold: Manifold) -> str:
    """The name of pymanopt's class, unless a subclass has made it another set."""
    for kind in type(manifold).__mro__:
        if kind.__module__.startswith("pymanopt."):
            return kind.__name__
        if {"retraction", "projection"} & vars(kind).keys():
            break
    return ""


def _random_point(manifold: Manifold, rng: np.random.Generator) -> Variable:
    """pymanopt draws from NumPy's global generator, so that is seeded, and then put back."""
    state = np.random.get_state()  # noqa: NPY002
    try:
        np.random.seed(rng.integers(2**32))  # noqa: NPY002
        point = manifold.random_point()
    finally:
        np.random.set_state(state)  # noqa: NPY002
    return as_double(point) if isinstance(point, np.ndarray) else point


class Retracted(SmoothDomain):
    """A manifold that is known by its tangent spaces and its retraction."""

    projects = False

    def __init__(self, manifold: Manifold, point: Array, name: str) -> None:
        self.manifold, self._name, self._point = manifold, name, point
        self.shape, self.dtype = point.shape, point.dtype
        rng = np.random.default_rng(1)
        self._probes: Array | None = None
        self._frame: tuple[Array, Array] | None = None
        slope = self.tangent(point, standard_normal(rng, self.shape, self.dtype))
        if not _same(self.tangent(point, slope), slope):  # its metric is not the Euclidean one
            self._probes = standard_normal(rng, (2 * manifold.dim, *self.shape), self.dtype)
        far = self.retract(point, norm(point) / (norm(slope) or 1.0) * slope)
        self.compact = all(_same(norm(x), norm(point)) for x in (far, self.random(rng)))

    def _own_tangent(self, x: Array, v: Array) -> Variable:
        """The tangent part of v, as the manifold represents it."""
        if self._name == "UnitaryGroup":  # its own `projection` is that of the real group
            return self.manifold.to_tangent_space(x, x.conj().swapaxes(-1, -2) @ v)
        if self._probes is not None:
            return self.manifold.projection(x, self.tangent(x, v))
        try:
            return self.manifold.euclidean_to_riemannian_gradient(x, v)
        except NotImplementedError:
            return self.manifold.projection(x, v)

    def tangent(self, x: Array, v: Array) -> Array:
        if self._probes is None:
            return self.manifold.embedding(x, self._own_tangent(x, v))
        frame, stacked = self._tangent_frame(x, self._probes), as_stacked(v.astype(self.dtype))
        along = (stacked.ravel() @ frame.T @ frame).reshape(stacked.shape)
        return from_stacked(along) if np.iscomplexobj(x) else along

    def _tangent_frame(self, x: Array, probes: Array) -> Array:
        """Orthonormal rows that span the tangent space."""
        if self._frame is None or not np.array_equal(self._frame[0], x):
            vectors = (self.manifold.embedding(x, self.manifold.projection(x, v)) for v in probes)
            _, sizes, rows = svd(np.array([as_stacked(vector).ravel() for vector in vectors]))
            self._frame = x.copy(), rows[sizes > _SAME * sizes[0]]
        return self._frame[1]

    def retract(self, x: Array, step: Array) -> Array:
        try:
            return self.manifold.retraction(x, self._own_tangent(x, step))
        except NotImplementedError:
            return self.manifold.exp(x, self._own_tangent(x, step))

    def project(self, v: Array) -> Array:
        """Clear a point of its rounding. Any point of the set stands for one that is far off."""
        try:
            x = self.retract(v, np.zeros_like(v))
        except np.linalg.LinAlgError:
            return self._point.copy()
        if self._name == "SpecialOrthogonalGroup":  # its retraction keeps a reflection
            x[..., -1] *= np.sign(np.linalg.det(x))[..., None]
        if self._name.startswith("SphereSubspace"):  # and this one what is outside the subspace
            x = self.manifold._normalize(self.manifold._subspace_projector @ x)
        return x if np.isfinite(x).all() else self._point.copy()

    def random(self, rng: np.random.Generator) -> Array:
        return _random_point(self.manifold, rng)

    def checked(self, x: Array) -> Array:
        """Warn of a start that is off a user's own manifold, which has no test of membership.

        No walk along the manifold reaches such a point. That counts only if walks reach its random
        points, as they do not on a quotient.
        """
        if not self._name:
            rng = np.random.default_rng(PROBE_SEED)
            points = [self.random(rng) for _ in range(_WALKS)]
            missed = not any(self._reaches(each, x) for each in points)
            if missed and all(self._reaches(each, self._point) for each in points):
                warn(f"The start seems to be off {self}, and then so is the answer.")
        return x

    def _reaches(self, x: Array, target: Array) -> bool:
        enough, share = _ARRIVED * norm(target - x), 1.0
        for _ in range(_WALK_STEPS):
            if (distance := norm(target - x)) <= enough:
                return True
            moved = self.retract(x, share * self.tangent(x, target - x))
            x, share = (moved, 1.0) if norm(target - moved) < distance else (x, share / 2)
        return False

    def _geometry(self, units: Array) -> Geometry:
        geometry = super()._geometry(units)
        geometry.extent = norm(self._point) if self.compact else geometry.extent
        return geometry

    def __repr__(self) -> str:
        return str(self.manifold)


def _same(a: Array | float, b: Array | float) -> bool:
    return bool(np.linalg.norm(a - b) <= _SAME * np.linalg.norm(b))
