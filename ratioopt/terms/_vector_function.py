"""A plain method that returns a vector, as a map."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.autodiff import differentiable
from ratioopt.terms._function import called, checked_gradient
from ratioopt.terms._maps import Map

Method = Callable[[Array], ArrayLike]


class VectorFunction(Map):
    """Calls user code, and checks what comes back. Without `gradient`, autodiff derives it."""

    def __init__(self, name: str, value: Method, gradient: Method | None) -> None:
        self.name, self._value, self._gradient = name, differentiable(value, name), gradient
        # Each entry's value and gradient are asked for in turn, so the last x's are kept.
        self._values: tuple[bytes, Array] | None = None
        self._derivative: tuple[bytes, Callable[[Array], ArrayLike]] | None = None

    def __call__(self, x: Array) -> Array:
        if self._values is None or self._values[0] != x.tobytes():
            self._values = (
                x.tobytes(),
                self._checked(np.asarray(called(self.name, self._value, x))),
            )
        return self._values[1]

    def _checked(self, values: Array) -> Array:
        if values.ndim > 1 or not values.size or values.dtype.kind not in "biuf":
            raise ProblemError(
                f"{self.name} returned {values.dtype} of shape {values.shape}. It must return a "
                "vector of real numbers, one for each ratio."
            )
        if np.isnan(values).any():
            raise ProblemError(f"{self.name} returned NaN. It must be finite on the whole domain.")
        return np.array(values, dtype=float, ndmin=1)

    def pullback(self, x: Array, Z: Array) -> Array:
        if self._derivative is None or self._derivative[0] != x.tobytes():
            self._derivative = x.tobytes(), self._pull_back(x)
        weights = Z if len(self(x)) == len(Z) else Z.sum(keepdims=True)  # one entry for them all
        return checked_gradient(f"The derivative of {self.name}", self._derivative[1](weights), x)

    def _pull_back(self, x: Array) -> Callable[[Array], ArrayLike]:
        if self._gradient is None:
            value, pull_back = called(self.name, self._value.vjp, x)
            return lambda weights: pull_back(weights.reshape(value.shape))
        rows, count = np.asarray(called(self.name, self._gradient, x), dtype=float), len(self(x))
        if rows.shape != (count, *x.shape) and (count, rows.shape) != (1, x.shape):
            raise ProblemError(
                f"{self.name}_gradient has shape {rows.shape}, but needs {(count, *x.shape)}: one "
                "gradient for each ratio."
            )
        return lambda weights: (weights @ rows.reshape(count, -1)).reshape(x.shape)

    def __repr__(self) -> str:
        return self.name
