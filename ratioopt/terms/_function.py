"""A plain method as a term: a black box, taken to be differentiable."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.autodiff import differentiable
from ratioopt.terms._algebra import Term

_Value = TypeVar("_Value")


def called(name: str, method: Callable[[Array], _Value], x: Array) -> _Value:
    """Call user code on an x that it cannot write to."""
    view = x.view()
    view.flags.writeable = False
    try:
        return method(view)
    except (ArithmeticError, RuntimeError, np.linalg.LinAlgError) as error:
        # The driver would take these for a failure of the inner solver.
        raise ProblemError(f"{name} raised {error!r}.") from error


def checked_gradient(name: str, given: object, x: Array) -> Array:
    gradient = np.asarray(given, dtype=float)
    if gradient.shape != x.shape:
        raise ProblemError(f"{name} has shape {gradient.shape}, but x has shape {x.shape}.")
    if np.isnan(gradient).any():
        raise ProblemError(
            f"{name} is NaN. If it has a kink there, as a norm has at 0, write it so that it is "
            "recorded. `explain` says why it was not."
        )
    return gradient


class Function(Term):
    """Calls user code, and checks what comes back. Without `gradient`, autodiff derives it."""

    def __init__(
        self, name: str, value: Callable[[Array], Any], gradient: Callable[[Array], Any] | None
    ) -> None:
        self.name, self._value, self._gradient = name, differentiable(value, name), gradient

    def value_at(self, x: Array) -> float:
        value = np.asarray(called(self.name, self._value, x))
        if value.size != 1 or value.dtype.kind not in "biuf":
            found = f"an array of shape {value.shape}" if value.size != 1 else repr(value.item())
            hint = " For a complex x, give the domain dtype=complex." * (value.dtype.kind == "c")
            raise ProblemError(
                f"{self.name} returned {found}. It must return one real number.{hint}"
            )
        if math.isnan(value.item()):
            raise ProblemError(f"{self.name} returned NaN. It must be finite on the whole domain.")
        return float(value.item())

    def gradient_at(self, x: Array) -> Array:
        name = f"{self.name}_gradient" if self._gradient else f"The derivative of {self.name}"
        return checked_gradient(
            name, called(self.name, self._gradient or self._differentiate, x), x
        )

    def has_gradient(self, x: Array) -> bool:
        """Whether the gradient is given or exact, and not a difference quotient."""
        try:
            self.gradient_at(x)
        except ProblemError:
            return False
        return bool(self._gradient) or not getattr(self._value, "is_approximate", False)

    def _differentiate(self, x: Array) -> Array:
        return self._value.vjp(x)[1](1.0)

    def __repr__(self) -> str:
        return self.name
