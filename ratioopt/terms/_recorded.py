"""Recorded methods, and parts of them, as terms and maps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._conic import Expression, Programme
from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.autodiff import Differentiable, PullBack
from ratioopt._tape import AffineForms, Tape
from ratioopt._tape.convexity import Convexity, NoCurvature
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._limits import Limits
from ratioopt.terms._function import Function, checked_gradient
from ratioopt.terms._maps import Map
from ratioopt.terms._penalties import Penalty
from ratioopt.terms._region import Region


class Replayed(Differentiable):
    """A method, evaluated by its tape. The last x's steps are kept for its gradient."""

    def __init__(self, tape: Tape, name: str) -> None:
        super().__init__(tape, name)
        self.tape = tape
        self._last: tuple[bytes, Array, Callable[[ArrayLike], Array]] | None = None

    def __call__(self, x: Array) -> Any:
        return self.vjp(x)[0]

    def vjp(self, x: Array) -> tuple[Array, PullBack]:
        key, last = x.tobytes(), self._last
        if last is None or last[0] != key:
            self._last = last = key, *self.tape.vjp(x.astype(float))
        return last[1:]


class Recorded(Function):
    """A tape of one entry. With its `convexity` on the domain it has a curvature, and cones."""

    def __init__(
        self, name: str, tape: Tape, convexity: Convexity | None = None, obstacle: str = ""
    ) -> None:
        super().__init__(name, Replayed(tape, name), None)
        self.tape, self.convexity, self.obstacle = tape, convexity, obstacle
        if convexity:
            z = convexity.result
            convex, concave = convexity.is_convex(z).all(), convexity.is_concave(z).all()
            self.curvature = "concave" if not convex else "affine" if concave else "convex"
            self.differentiable = not (convexity.is_conic and convexity.has_kink(z))

    def keeps_curvature(self, data: Constraints) -> bool:
        """Whether it has its curvature on a larger set too."""
        try:
            wider = Recorded(self.name, self.tape, Convexity(self.tape, Limits(data)))
        except NoCurvature:
            return False
        return wider.curvature == self.curvature

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        found, needed = self.convexity, "convex" if weight > 0 else "concave"
        if not (found and found.is_conic) or self.curvature != needed:
            return None
        return weight * found.bound(programme)

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        if not self.convexity:
            return super()._value_range()
        (low,), (high,) = self.convexity.ends(self.convexity.result)
        return low, high

    def _own_cost(self) -> float:
        return sum(each.size for each in self.tape.constants) if self.convexity else 0


class RecordedMap(Map):
    """A recorded argument of a penalty that matches no built-in map."""

    def __init__(self, name: str, tape: Tape) -> None:
        self.name, self.tape, self._replayed = name, tape, Replayed(tape, name)
        self._forms = AffineForms(tape)
        self.affine = self._forms.is_affine[-1]

    def __call__(self, x: Array) -> Array:
        if np.isnan(z := np.atleast_1d(self._replayed(x))).any():
            raise ProblemError(f"{self.name} returned NaN. It must be finite on the whole domain.")
        return z

    def pullback(self, x: Array, Z: Array) -> Array:
        gradient = self._replayed.vjp(x)[1](Z.reshape(self.tape.shape))
        return checked_gradient(f"The derivative of {self.name}", gradient, x)

    def jacobian(self, x: Array) -> Array:
        return form.matrix if (form := self._forms[-1]) else self.tape.jacobian(x)

    def output_shape(self, domain: object) -> tuple[int, ...]:
        return self.tape.shape or (1,)

    def __repr__(self) -> str:
        return f"{'an affine' if self.affine else 'a smooth'} map"


class Reshaped(Penalty):
    """A penalty of a matrix, whose entries come as a vector: a block of a product, for example."""

    def __init__(self, penalty: Penalty, of: Map, shape: tuple[int, ...]) -> None:
        self.penalty, self.shape, self.differentiable = penalty, shape, penalty.differentiable
        super().__init__(of)
        self._own_curvature = penalty._own_curvature

    def value(self, z: Array) -> float:
        return self.penalty.value(z.reshape(self.shape))

    def prox(self, v: Array, step: float) -> Array:
        return self.penalty.prox(v.reshape(self.shape), step).ravel()

    def _slope(self, z: Array, smoothing: float) -> Array:
        return self.penalty._slope(z.reshape(self.shape), smoothing).ravel()

    def _unit(self, x: Array) -> float:
        return self.penalty._unit(x)

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        return self.penalty._value_range(region)

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        return self.penalty.epigraph(programme, weight)

    def __repr__(self) -> str:
        return f"{type(self.penalty).__name__}({self.of})"
