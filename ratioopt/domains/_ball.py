"""The Euclidean ball."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ratioopt._conic import Expression, Programme
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import TINY, Array, as_stacked, norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_complex, as_positive
from ratioopt.domains._base import Domain, as_dtype, as_shape, standard_normal
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._packing import Packing, Stacked
from ratioopt.domains._statement import in_terms
from ratioopt.registry import projections


class Ball(Domain):
    r"""Arrays with $\lVert x - \text{centre} \rVert_F \le \text{radius}$.

    Parameters
    ----------
    shape : int or tuple of int
    radius : float
    centre : array_like, optional
        It broadcasts to `shape`. The origin by default.
    dtype : {float, complex}
        It is complex anyway if `centre` is.
    """

    compact = convex = True

    def __init__(
        self,
        shape: int | tuple[int, ...],
        radius: float = 1.0,
        *,
        centre: ArrayLike = 0.0,
        dtype: DTypeLike = float,
    ) -> None:
        self.shape, self.radius = as_shape(shape), as_positive(radius, "radius")
        middle, self._labels = as_complex(centre, "centre"), labels_of(centre, 0)
        self.dtype = complex if np.iscomplexobj(middle) else as_dtype(dtype)
        try:
            self.centre = np.broadcast_to(middle, self.shape).astype(self.dtype)
        except ValueError as error:
            raise InputError(f"centre needs the shape {self.shape}, not {middle.shape}.") from error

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


@dataclass(frozen=True)
class Distance:
    """The distance from a centre, as a term."""

    centre: Array
    curvature = "convex"
    differentiable = True  # on the boundary of a ball, where it matters

    def value_at(self, x: Array) -> float:
        return norm(x - self.centre)

    def gradient_at(self, x: Array) -> Array:
        return (x - self.centre) / (self.value_at(x) + TINY)

    def epigraph(self, programme: Programme, weight: float) -> Expression:
        return weight * programme.norms(programme.x - self.centre.ravel())
