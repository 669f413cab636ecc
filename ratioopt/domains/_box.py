"""Limits on each entry."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array
from ratioopt._core.tolerances import NO_LIMIT
from ratioopt.domains._base import Domain, as_shape
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._geometry import BoxGeometry, Geometry
from ratioopt.registry import projections


class Box(Domain):
    r"""Arrays with $\text{lower} \le x \le \text{upper}$.

    Parameters
    ----------
    lower, upper : array_like
        They broadcast against each other and `shape`, and may be infinite, as 1e20 is taken to be.
    shape : int or tuple of int, optional
        Needed where both limits are numbers.
    """

    convex = True

    def __init__(
        self, lower: ArrayLike, upper: ArrayLike, *, shape: int | tuple[int, ...] | None = None
    ) -> None:
        labels = Labels()
        lower, upper = labels.align(lower, "lower", 0), labels.align(upper, "upper", 0)
        self._labels = labels_of(lower, 0) or labels_of(upper, 0)
        limits = as_array(lower, "lower", finite=False), as_array(upper, "upper", finite=False)
        shapes = [limit.shape for limit in limits] + ([] if shape is None else [as_shape(shape)])
        try:
            self.shape = as_shape(np.broadcast_shapes(*shapes))
        except ValueError as error:
            raise InputError(
                f"lower, upper and shape must broadcast to a vector or a matrix, but are {shapes}. "
                "With two numbers, write Box(0, 1, shape=n)."
            ) from error
        low, high = (np.broadcast_to(limit, self.shape) for limit in limits)
        self.lower = np.where(low <= -NO_LIMIT, -np.inf, low)
        self.upper = np.where(high >= NO_LIMIT, np.inf, high)
        if not np.all((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)):
            raise InputError("lower must be at most upper everywhere, with no NaN.")
        self.compact = bool(np.isfinite(self.upper - self.lower).all())

    def project(self, v: Array) -> Array:
        return projections["box"](v, lower=self.lower, upper=self.upper)

    def random(self, rng: np.random.Generator) -> Array:
        low = np.where(np.isfinite(self.lower), self.lower, np.minimum(self.upper, 1.0) - 2.0)
        return rng.uniform(low, np.where(np.isfinite(self.upper), self.upper, low + 2.0))

    def minimise_linear(self, c: Array) -> Array:
        return np.select(
            [c < 0, c > 0], [self.upper, self.lower], self.project(np.zeros(self.shape))
        )

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        return Constraints.within(self.lower, self.upper)

    def _aligned(self, labels: Labels) -> Domain:
        if not (order := labels.order(self._labels, "the limits of the domain")):
            return self
        other = copy.copy(self)
        other.lower, other.upper, other._labels = self.lower[order], self.upper[order], labels.names
        return other

    def _geometry(self, units: Array) -> Geometry:
        return BoxGeometry(units, self.lower, self.upper)
