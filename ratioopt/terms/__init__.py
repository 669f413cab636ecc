"""Terms: declare a numerator or denominator as a signed sum of ``weight * penalty(map(x))``.

From one declaration each solver derives the form it needs. Terms add, subtract and scale by
numbers, and a sum is called like a function::

    denominator = L21(Constant(B)) - L21(Residual(B))
    denominator(W)
"""

from ratioopt.terms._algebra import Sum, Term
from ratioopt.terms._increasing import CVaR, Hinge, Max
from ratioopt.terms._maps import Constant, Identity, Linear, Map, Residual
from ratioopt.terms._penalties import L1, L2, L21, Huber, Nuclear, Penalty, RowPenalty, SquaredL2
from ratioopt.terms._polynomials import Dot, Quadratic
from ratioopt.terms._sparsity import Capped, L2p, TopK
from ratioopt.terms._stack import Stack

__all__ = [
    "L1",
    "L2",
    "L21",
    "CVaR",
    "Capped",
    "Constant",
    "Dot",
    "Hinge",
    "Huber",
    "Identity",
    "L2p",
    "Linear",
    "Map",
    "Max",
    "Nuclear",
    "Penalty",
    "Quadratic",
    "Residual",
    "RowPenalty",
    "SquaredL2",
    "Stack",
    "Sum",
    "Term",
    "TopK",
]
