"""Cone programmes: how they are written down, scaled, given to an engine, and checked."""

from ratioopt._conic.expression import Expression
from ratioopt._conic.form import Multipliers
from ratioopt._conic.programme import ConicTerm, NoConicForm, Programme
from ratioopt._conic.solve import Solution, minimise, proximal_step

__all__ = [
    "ConicTerm",
    "Expression",
    "Multipliers",
    "NoConicForm",
    "Programme",
    "Solution",
    "minimise",
    "proximal_step",
]
