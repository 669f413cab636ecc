"""Seeded constrained problems with hard numbers, whose optima are known in exact arithmetic.

They have loose and infinite limits, fixed variables, degenerate rows, big M and extreme
coefficients. Each is feasible and well posed, with positive denominators and an attained optimum.

``case = problem(seed)`` rebuilds one. ``print(case)`` shows its data with every digit, and
``case.state().problem`` is what `solve` is given.
"""

import numpy as np

from benchmarks.generated.exact.case import Case
from benchmarks.generated.exact.selection import select
from benchmarks.generated.exact.statements import CVXPY_LIMITS, LIMITS, ROWS, Style
from benchmarks.generated.exact.traits import choose, traits

__all__ = ["FAMILIES", "Case", "family_of", "problem"]

# The objective, whether it is stated in cvxpy, and the share of the seeds.
FAMILIES = {
    "LinearFractional": ("linear", False, 22),
    "terms kinked": ("kinked", False, 16),
    "WorstRatio": ("worst", False, 12),
    "cvxpy linear": ("linear", True, 13),
    "cvxpy kinked": ("kinked", True, 12),
    "cvxpy worst": ("worst", True, 9),
    "cvxpy integer": ("integer", True, 16),
}


def family_of(seed: int) -> str:
    """The name of the family that `problem` draws from, without building the problem."""
    shares = {family: share for family, (*_, share) in FAMILIES.items()}
    return choose(np.random.default_rng([seed, 2]), shares)


def problem(seed: int) -> Case:
    """The same problem for the same seed."""
    family, rng = family_of(seed), np.random.default_rng([seed, 3])
    objective, cvxpy, _ = FAMILIES[family]
    drawn = traits(rng, objective)
    style = Style(choose(rng, CVXPY_LIMITS if cvxpy else LIMITS), choose(rng, ROWS))
    model, best = select(drawn, rng)
    return Case(model, best, cvxpy, style, ", ".join([family, str(drawn), *style]))
