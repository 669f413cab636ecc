"""What a sum of ratios and the worst ratio share."""

import math
from abc import ABC, abstractmethod
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import ZERO_DENOMINATOR
from ratioopt._model import Model
from ratioopt._objectives.base import Objective, Point, feasible, negative_denominator
from ratioopt.terms import Map
from ratioopt.terms._ratios import Ratios


class Several(Objective, ABC):
    """Its points hold the combined value as their numerator, over 1."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.ratios = Ratios(cast(Map, model.numerator), cast(Map, model.denominator))

    @abstractmethod
    def combine(self, ratios: Array) -> float: ...

    def evaluate(self, x: ArrayLike, *, zero: float = 0.0) -> Point:
        x = feasible(self.model, x)
        f, g = self.ratios.parts(x)
        if g.min() < -max(zero, ZERO_DENOMINATOR * g.max()):
            raise negative_denominator(self.model, g.min())
        ratios = f / np.maximum(g, 0.0)
        if np.isfinite(ratios).all():
            return Point(x, self.combine(ratios), 1.0, self.sign, ratios=ratios, denominators=g)
        # At a pole the ratio is undefined, but an infinite value says which way it was heading.
        value = math.nan if np.isnan(ratios).any() else self.combine(ratios)
        return Point(x, value if math.isinf(value) else 0.0, 0.0, self.sign, denominators=g)
