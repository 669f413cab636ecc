"""The one place where a subtracted convex term becomes its tangent."""

from ratioopt._core.arrays import Array, inner
from ratioopt.terms import Constant, Dot, Penalty, SquaredL2, Term
from ratioopt.terms._algebra import Sum


def with_tangents(objective: Sum, x: Array) -> Sum:
    """An upper bound that touches `objective` at x, and has no concave penalty.

    A convex penalty with a negative weight has no valid prox or row weights. Its tangent has both.
    """
    kept: list[tuple[float, Term]] = []
    replaced: list[tuple[float, Term]] = []
    for weight, term in objective.terms:
        (replaced if _is_concave_or_constant(weight, term) else kept).append((weight, term))
    concave = Sum(replaced)
    slope = concave.gradient_at(x)
    if slope.any():
        kept.append((1.0, Dot(slope)))
    return Sum(kept, objective.constant + concave.value_at(x) - inner(slope, x))


def _is_concave_or_constant(weight: float, term: Term) -> bool:
    if not isinstance(term, Penalty):
        return False
    return isinstance(term.of, Constant) or (weight < 0 and not isinstance(term, SquaredL2))
