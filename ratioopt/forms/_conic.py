"""The conic form: a convex subproblem, or a whole ratio, as one cone programme."""

import math
from dataclasses import replace

from ratioopt._conic import Multipliers, NoConicForm, Programme, Solution, minimise
from ratioopt._conic.programme import LIMITS
from ratioopt._core.arrays import Array, inner
from ratioopt._model import Model
from ratioopt.domains._constraints import ROWS, Constraints
from ratioopt.forms._integers import require_linear, without_zero_over_zero
from ratioopt.forms._least_squares import gain_over_norm, is_gain_over_norm
from ratioopt.terms import Term
from ratioopt.terms._quotient import Quotient


def convex_constraints(model: Model) -> Constraints:
    """The constraints, if they are convex apart from integers. Otherwise raise `NoConicForm`."""
    if model.constraints is None:
        raise NoConicForm(f"{model.domain} does not state its constraints")
    if not model.constraints.convex:
        raise NoConicForm(f"{model.domain} is not known to be convex")
    if not model.structure.integer:
        return model.constraints
    if not model.engine:
        require_linear(model, model.constraints)
    return without_zero_over_zero(model, model.constraints)


def programme_on(data: Constraints, x: Array, scale: float = 1.0) -> Programme:
    data.impose(programme := Programme(x, scale))
    return programme


def least_value(
    terms: Term,
    data: Constraints,
    x: Array,
    scale: float,
    *,
    within: Array | None = None,
    centred: bool = True,
    engine: str = "auto",
) -> Solution:
    """Minimise `terms`, with tangents at x for the concave ones, and optionally `within` of x."""
    programme = programme_on(data, x, scale)
    objective = programme.above(terms)
    if within is not None:
        programme.hold_within(within)
    found = minimise(programme, objective, centred=centred, engine=engine)
    return found if programme.exact and within is None else replace(found, lower=-math.inf)


def least_ratio(
    ratio: Quotient,
    data: Constraints,
    x: Array,
    scale: float,
    *,
    centred: bool,
    engine: str = "auto",
) -> Solution:
    """Minimise a ratio in one solve (Charnes and Cooper, 1962; Schaible, 1974).

    Over a concave denominator that takes a least ratio of at least 0, and over a convex one a
    negative one. Otherwise the programme is unbounded or infeasible. `scale` is the numerator's.
    The multipliers are those of f - λg.
    """
    if is_gain_over_norm(ratio, x, data) and (exact := gain_over_norm(ratio, x)):
        return _on_the_simplex(ratio, data, *exact)
    programme, weight = programme_on(data, x), ratio.denominator.value_at(x)
    above, curvature = programme.above(ratio.numerator, 1 / scale), ratio.denominator.curvature
    below = programme.above(ratio.denominator, (1 if curvature == "convex" else -1) / weight)
    if curvature == "convex":
        found = minimise(programme, below, over=-above, centred=centred, engine=engine)
        lower, factor = (-1 / found.lower, 1 / found.lower) if found.lower > 0 else (-math.inf, 1)
    else:
        affine = curvature == "affine"
        found = minimise(
            programme, above, over=-below, affine=affine, centred=centred, engine=engine
        )
        lower, factor = found.lower, 1.0
    found = found.times(scale * factor)
    return replace(found, lower=lower * scale / weight if programme.exact else -math.inf)


def _on_the_simplex(ratio: Quotient, data: Constraints, x: Array, lower: float) -> Solution:
    slope = ratio.gradient_at(x) * ratio.denominator.value_at(x)
    level = inner(slope, x) / x.sum()
    prices: Multipliers = {ROWS: level / data.matrix.data[:1], LIMITS: (slope - level) * (x == 0)}
    return Solution("solved", x, 0 * x, lower, multipliers=prices)
