"""One ratio, by Dinkelbach's subproblem f - λg."""

from typing import cast

from numpy.typing import ArrayLike

from ratioopt._model import Model
from ratioopt._objectives.base import Objective, Point, feasible, negative_denominator
from ratioopt.forms import Subproblem
from ratioopt.forms._surrogate import Surrogate
from ratioopt.terms import Sum


class Ratio(Objective):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.numerator, self.denominator = cast(Sum, model.numerator), cast(Sum, model.denominator)

    def evaluate(self, x: ArrayLike, *, zero: float = 0.0) -> Point:
        x = feasible(self.model, x)
        numerator, denominator = self.numerator.value_at(x), self.denominator.value_at(x)
        if denominator < -zero:
            raise negative_denominator(self.model, denominator)
        return Point(x, numerator, max(denominator, 0.0), self.sign)

    def surrogate(self, at: Point) -> Subproblem:
        above = (self.sign * self.numerator).expanded()
        surrogate = Surrogate.dinkelbach(above, self.denominator, at.loss, at.denominator)
        return self.subproblem(at, surrogate)

    def bound(self, at: Point, lower: float) -> float | None:
        return at.ratio if lower >= 0 else None

    def has_one_optimum(self, at: Point) -> bool:
        if not self.model.structure.convex:  # first, since a quadratic's curvature takes work
            return False
        above, below = self.numerator.curvature, self.denominator.curvature
        wanted = ("convex", "concave") if self.sign > 0 else ("concave", "convex")
        # The sign of the ratio also matters, but the search checks that at the final point.
        return above in ("affine", wanted[0]) and below in ("affine", wanted[1])
