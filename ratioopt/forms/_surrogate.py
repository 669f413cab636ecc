"""What an objective hands to an inner solver."""

from dataclasses import dataclass

from ratioopt.terms import Sum, Term
from ratioopt.terms._quotient import Quotient
from ratioopt.terms._sparsity import with_convex_caps


@dataclass(frozen=True)
class Surrogate:
    """An objective near one point.

    Attributes
    ----------
    terms : Sum
        0 at the point, and negative only where the objective is better.
    objective : Term
        What a descent on gradients lowers: as a rule the objective, negated when it is maximised.
    weight : float
        At the point, the gradient of `terms` is this multiple of that of `objective`.
    parts : tuple of Term
        The numerators' and the denominators' shares of `terms`, whose sizes set the units.
    direct : Sum, optional
        What a solver that needs only gradients had better take in place of `terms`.
    """

    terms: Sum
    objective: Term
    weight: float
    parts: tuple[Term, ...]
    direct: Sum | None = None

    @classmethod
    def dinkelbach(
        cls, numerator: Sum, denominator: Sum, ratio: float, weight: float
    ) -> "Surrogate":
        """f - λg, for a ratio to minimise whose denominator is `weight` at the point."""
        numerator, denominator = (
            with_convex_caps(numerator, 1),
            with_convex_caps(denominator, -ratio),
        )
        below = -ratio * denominator
        terms, objective = (numerator + below).expanded(), Quotient(numerator, denominator, ratio)
        return cls(terms, objective, weight, (numerator, below))
