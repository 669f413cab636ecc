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
from ratioopt.domains._constrained import Constrained
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._geometry import BoxGeometry, Geometry
from ratioopt.domains._packing import Packing
from ratioopt.registry import projections


class Box(Domain):
    r"""Arrays with $\text{lower} \le x \le \text{upper}$.

    Parameters
    ----------
    lower, upper : array_like
        They broadcast against each other and `shape`, and may be infinite, as 1e20 is taken to be.
    shape : int or tuple of int, optional
        Needed where both limits are numbers.
    integrality : bool or array_like of bool
        Which entries must be whole numbers, as in `scipy.optimize.milp`. It broadcasts too.
    """

    convex = True
    integrality: Array = np.zeros((), dtype=bool)

    def __init__(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        *,
        shape: int | tuple[int, ...] | None = None,
        integrality: ArrayLike | None = False,
    ) -> None:
        labels = Labels()
        lower, upper = labels.align(lower, "lower", 0), labels.align(upper, "upper", 0)
        integrality = labels.align(False if integrality is None else integrality, "integrality", 0)
        self._labels = labels_of(lower, 0) or labels_of(upper, 0) or labels_of(integrality, 0)
        whole = as_array(integrality, "integrality")
        if not np.isin(whole, (0, 1)).all():
            raise InputError("integrality must be True or False, for all entries or for each.")
        limits = as_array(lower, "lower", finite=False), as_array(upper, "upper", finite=False)
        shapes = [each.shape for each in (*limits, whole)] + (
            [] if shape is None else [as_shape(shape)]
        )
        try:
            self.shape = as_shape(np.broadcast_shapes(*shapes))
        except ValueError as error:
            raise InputError(
                "lower, upper, integrality and shape must broadcast to a vector or a matrix, but "
                f"are {shapes}. With two numbers, write Box(0, 1, shape=n)."
            ) from error
        low, high = (np.broadcast_to(limit, self.shape) for limit in limits)
        self.lower = np.where(low <= -NO_LIMIT, -np.inf, low)
        self.upper = np.where(high >= NO_LIMIT, np.inf, high)
        if not np.all((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)):
            raise InputError("lower must be at most upper everywhere, with no NaN.")
        self.compact = bool(np.isfinite(self.upper - self.lower).all())
        if whole.any():
            self._keep_whole(np.broadcast_to(whole == 1, self.shape))

    def _keep_whole(self, integrality: Array) -> None:
        self.integrality, self.convex, self.discrete = integrality, False, bool(integrality.all())
        data = self._constraint_data
        self.lower, self.upper = data.lower.reshape(self.shape), data.upper.reshape(self.shape)
        if (data.lower > data.upper).any():
            position = int((data.lower > data.upper).argmax())
            raise InputError(f"No whole number lies between the limits of variable {position}.")

    def project(self, v: Array) -> Array:
        if self.integrality.any():
            v = np.where(self.integrality, np.round(v) + 0.0, v)
        return projections["box"](v, lower=self.lower, upper=self.upper)

    def random(self, rng: np.random.Generator) -> Array:
        low = np.where(np.isfinite(self.lower), self.lower, np.minimum(self.upper, 1.0) - 2.0)
        high = np.where(np.isfinite(self.upper), self.upper, low + 2.0)
        if self.integrality.any():
            return self.project(
                rng.uniform(low - self.integrality / 2, high + self.integrality / 2)
            )
        return rng.uniform(low, high)

    def minimise_linear(self, c: Array) -> Array:
        return np.select(
            [c < 0, c > 0], [self.upper, self.lower], self.project(np.zeros(self.shape))
        )

    @property
    def _constraint_data(self) -> Constraints:  # type: ignore[override]
        integer = np.broadcast_to(self.integrality, self.shape).ravel()
        return Constraints.within(self.lower, self.upper, integer=integer)

    def _packing(self) -> Packing | None:
        """With integers it goes to the solvers that take constraints."""
        return Packing(Constrained(self, [])) if self.integrality.any() else None

    def _aligned(self, labels: Labels) -> Domain:
        if not (order := labels.order(self._labels, "the limits of the domain")):
            return self
        other = copy.copy(self)
        other.lower, other.upper, other._labels = self.lower[order], self.upper[order], labels.names
        if self.integrality.any():
            other.integrality = self.integrality[order]
        return other

    def _geometry(self, units: Array) -> Geometry:
        return BoxGeometry(units, self.lower, self.upper)

    def __repr__(self) -> str:
        if not self.integrality.any():
            return super().__repr__()
        which = "True" if self.discrete else "..."
        return f"{super().__repr__().removesuffix(')')}, integrality={which})"
