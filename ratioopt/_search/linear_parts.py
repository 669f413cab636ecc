"""A model's objective as a weighted sum of linear ratios, if it is one."""

from dataclasses import dataclass

import numpy as np

from ratioopt._conic import Expression
from ratioopt._core.arrays import Array
from ratioopt._model import Model
from ratioopt._search.base import Declined
from ratioopt._search.rates_reading import Quotient, Reading
from ratioopt.terms import Linear, Sum

_MOST_ENTRIES = 1e7  # of the relaxation's matrix, which is dense
_OTHER = "it is no sum of linear ratios on a polytope"


@dataclass(frozen=True)
class LinearParts:
    """The loss ``constant + weights @ ((C @ x + c0) / (D @ x + d0))``, for a flat x."""

    C: Array
    c0: Array
    D: Array
    d0: Array
    weights: Array
    constant: float

    @classmethod
    def of(cls, model: Model) -> "LinearParts":
        """Or raise `Declined`."""
        sides, data = (model.numerator, model.denominator), model.constraints
        # One linear ratio takes a single programme.
        single = all(isinstance(side, Sum) and side.curvature == "affine" for side in sides)
        steps = tape.steps if (tape := model.tape("numerator")) else ()
        several = model.kind == "sum" or any(step.operation == "divide" for step in steps)
        if data is None or data.nonlinear or single or not several:
            raise Declined(_OTHER)

        def check_size(count: int) -> None:
            if (data.matrix.shape[0] + 6 * count) * (data.n + 3 * count) > _MOST_ENTRIES:
                raise Declined("it is too large")

        check_size(max(side.rows.shape[0] if isinstance(side, Linear) else 1 for side in sides))
        reading = Reading(model)
        affine, weights = np.split(model.sign * reading.objective, [reading.affine])
        quotients = [part for part in reading.parts if isinstance(part, Quotient)]
        if not quotients or len(quotients) < len(weights):
            raise Declined(_OTHER)
        if affine[1:].any():
            quotients.append(Quotient(np.append(0.0, affine[1:]), np.eye(1, len(affine))[0]))
            weights = np.append(weights, 1.0)
        check_size(len(weights))
        above = np.array([reading.as_affine(part.above) for part in quotients])
        below = np.array([part.below for part in quotients])
        if not np.isfinite(above.sum() + below.sum() + weights.sum() + affine[0]):
            raise Declined(_OTHER)
        shared, which = np.unique(below, axis=0, return_inverse=True)
        if len(shared) < len(below):  # apart, their errors in the relaxation would not cancel
            above = (np.arange(len(shared))[:, None] == which.ravel()) * weights @ above
            below, weights = shared, np.ones(len(shared))
        return cls(above[:, 1:], above[:, 0], below[:, 1:], below[:, 0], weights, float(affine[0]))

    def expressions(self) -> tuple[Expression, Expression]:
        """The weighted numerators, and the denominators."""
        above = Expression.of(self.weights[:, None] * self.C, self.weights * self.c0)
        return above, Expression.of(self.D, self.d0)

    def is_nonnegative(self, lower: Array, upper: Array) -> bool:
        """Whether no term of a weighted numerator can be negative, which no rounding can blur."""
        signs = np.sign(self.weights)
        terms = signs[:, None] * self.C * np.array([lower, upper])[:, None]
        return bool((terms >= 0).all() and (signs * self.c0 >= 0).all())

    def loss(self, x: Array) -> float:
        ratios = (self.C @ x + self.c0) / (self.D @ x + self.d0)
        return self.constant + float(self.weights @ ratios)
