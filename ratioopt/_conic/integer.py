"""A form with integers. The engine's bound cannot be worked out again, so it is fenced in.

The rows are first tightened from the variables' ranges. The engine's point is solved again with the
integers fixed, and its neighbours may refute it. Wherever its word is in doubt, the problem is
split, and the bounds of the parts are proved from their multipliers.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ratioopt._conic import engines
from ratioopt._conic.continuous import Found, solve_form
from ratioopt._conic.expression import Expression
from ratioopt._conic.form import Form
from ratioopt._conic.programme import NoConicForm
from ratioopt._conic.scaling import Scaling, largest, natural_units, power_of_two, widths_of
from ratioopt._conic.supplied import SCIP
from ratioopt._core.arrays import EPS, Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.tolerances import FEASIBLE

_NODES = 200  # parts that are tried; enough for all the choices of six doubtful booleans
_WHOLE = 1e-9  # a limit this near a whole number is that number
# HiGHS's tolerances are absolute. So a change that matters is magnified to the first size, unless
# a cost then exceeds the second, and the third is taken off its bound.
_MAGNIFIED, _LARGEST_COST, _ERROR = 1e4, 1e9, 1e-6
_FAINT = 1e-5  # beside a coefficient this much larger, as a big M is, HiGHS may lose one
_WIDE = 1e3  # an integer with more values than this is as good as continuous
# The most integers of which each change is tried: with other variables to solve for, and without.
_NEIGHBOURS = 8, 1000


def solve_integer(form: Form, integer: Array, size: float, engine: str) -> Found:
    """The best point whose `integer` entries are whole, with a bound."""
    if form.cones and not engine.isupper():
        raise NoConicForm("HiGHS takes no cones, and Clarabel no integers")
    nowhere = np.full(form.width, np.nan)
    best, lower = Found("infeasible", nowhere, 1.0, np.empty(0), nowhere), math.inf
    nodes = [(np.full(form.width, -np.inf), np.full(form.width, np.inf), -math.inf)]
    for _ in range(_NODES):
        low, high, _ = nodes.pop()
        low, high = _whole_limits(form.within(low, high), integer)
        if (low <= high).all():
            found, bound, split = _node(form, low, high, integer, size, engine)
            best = found if found.value < best.value or found.outcome == "unbounded" else best
            if best.outcome == "unbounded":
                return best
            if split is None or replace(best, lower=bound).is_proved(size):
                lower = min(lower, bound)
            else:
                (j, at), axis = split, np.arange(form.width) == split[0]
                at = min(max(at, low[j]), high[j] - 1)
                nodes += [(low, np.where(axis, at, high), bound)]
                nodes += [(np.where(axis, at + 1, low), high, bound)]
        if not nodes or out_of_time():
            break
    lower = min([lower, *(bound for *_, bound in nodes)])
    unknown = best.value == math.inf and lower < math.inf
    return replace(
        best, outcome="failed" if unknown else best.outcome, lower=min(lower, best.value)
    )


def _node(
    form: Form, low: Array, high: Array, integer: Array, size: float, engine: str
) -> tuple[Found, float, tuple[int, float] | None]:
    """A point within these limits, a bound, and the variable and value to split them at."""
    free = integer & (low < high)

    if not free.any():
        return (found := _fixed(form, low, integer, size, engine)), found.lower, None
    scaling = _scaling(_tightened(form, low, high, free), low, high, integer)
    u, bound, outcome = _engines_word(scaling, integer, size, engine)
    doubts = _doubts(scaling, free, high - low)
    if np.isfinite(u).all():
        found = _fixed(form, u.clip(low, high).round(), integer, size, engine)
        if engine.isupper():  # it gives no bound, and so there is nothing to check
            return found, -math.inf, None
        few = free.sum() <= _NEIGHBOURS[bool(integer.all())] and len(form.z) - 1 in form.z.rows
        changes = _neighbours(found.u, free, low, high) if few and found.value < math.inf else ()
        rivals = [found, *(_fixed(form, each, integer, size, engine) for each in changes)]
        best = min(rivals, key=lambda each: each.value)
        bound = min(bound, *(each.lower for each in rivals))
        if best is found and not doubts.any() and replace(best, lower=bound).is_proved(size):
            return best, bound, None
    elif outcome == "infeasible" and not doubts.any() and free.sum() > _NEIGHBOURS[0]:
        return Found(outcome, u, 1.0, u, u), math.inf, None
    else:
        best = Found("failed", u, 1.0, u, u)
    relaxed = _continuous(scaling, size, engine)
    if relaxed.outcome == "unbounded":
        return relaxed, -math.inf, None
    at = np.nan_to_num(np.where(np.isfinite(relaxed.u), relaxed.u, u))
    j = int(np.argmax(free * (1 + doubts + np.abs(at - at.round()))))
    return best, relaxed.lower, (j, math.floor(at[j]))


def _fixed(form: Form, u: Array, integer: Array, size: float, engine: str) -> Found:
    """The best point whose integers are those of u."""
    nowhere = Found("infeasible", u + np.nan, 1.0, u, u, lower=math.inf)
    if integer.all() and not form.cones:
        values, terms = form.z.at(u), abs(form.z).at(np.abs(u))
        met = (form.misses(values) <= FEASIBLE * terms[:-1]).all()
        return Found("solved", u, 1.0, u, 1 + 0 * u, values[-1], values[-1]) if met else nowhere
    low, high = _whole_limits(
        form.within(*(np.where(integer, u, end) for end in (-np.inf, np.inf))), integer
    )
    if (low > high).any():
        return nowhere
    found = _continuous(_scaling(form, low, high, integer), size, engine)
    return replace(found, u=np.where(integer, u, found.u))


def _whole_limits(form: Form, integer: Array) -> tuple[Array, Array]:
    """The limits that the rows imply, rounded inward where a variable is an integer."""
    low, high = form.limits
    for _ in range(2):  # the second time, with what the rounded ones imply
        low = np.where(integer, np.ceil(low - _WHOLE), low)
        high = np.where(integer, np.floor(high + _WHOLE), high)
        if _ == 0 and (low <= high).all():
            low, high = form.within(low, high).limits
    # Limits that cross by rounding alone leave one value.
    return np.where(~integer & (low - high <= _WHOLE * np.abs(low)), np.fmin(low, high), low), high


def _tightened(form: Form, low: Array, high: Array, free: Array) -> Form:
    """Within the limits, with each big M cut down to what its row can need."""
    z = form.z
    least = z._least(low, high) - 4 * EPS * abs(z).at(np.fmin(np.abs(low), np.abs(high)).clip(0, 1))
    inequality = (z.rows >= form.equations) & (z.rows < form.n_linear)
    sizes = np.abs(z.values) * (inequality & free[z.columns])
    # One step of such a variable, from the end where it least helps, satisfies its row anyway.
    ends = np.where(z.values > 0, low[z.columns], high[z.columns])
    (big,) = np.nonzero((sizes > 0) & (sizes == largest(z.rows, sizes, len(z), empty=0.0)[z.rows]))
    big = big[np.unique(z.rows[big], return_index=True)[1]]
    big = big[(least[z.rows[big]] < 0) & (sizes[big] > -2 * least[z.rows[big]])]
    rows, values, offset = z.rows[big], z.values.copy(), z.offset.copy()
    values[big] = -2 * np.sign(values[big]) * least[rows]
    offset[rows] = offset[rows] + z.values[big] * ends[big] - values[big] * ends[big]
    return replace(form, z=Expression(z.rows, z.columns, values, offset))


def _scaling(form: Form, low: Array, high: Array, integer: Array) -> Scaling:
    """With the integers within their limits, and those that have one value as constants."""
    z, held = form.z, integer & (low == high)
    values, kept = np.where(held, low, 0.0), ~held[z.columns]
    constants = z.at(values)
    constants[np.abs(constants) <= 4 * EPS * abs(z).at(np.abs(values))] = 0.0
    form = replace(form, z=Expression(z.rows[kept], z.columns[kept], z.values[kept], constants))
    form = form.within(np.where(integer, low, -np.inf), np.where(integer, high, np.inf))
    units, size = natural_units(form)
    units = power_of_two(np.minimum(units * (size or 1.0), widths_of(low, high)))
    origin = np.where(integer, np.zeros(form.width).clip(low, high), 0.0)
    return Scaling(form, origin, np.where(integer, 1.0, units))


def _continuous(scaling: Scaling, size: float, engine: str) -> Found:
    return solve_form(scaling, scaling.origin, size, "auto" if engine.isupper() else engine)


def _engines_word(
    scaling: Scaling, integer: Array, size: float, engine: str
) -> tuple[Array, float, engines.Outcome]:
    standard, factor = scaling.apply(), scaling.factors[-1]
    more = min(_MAGNIFIED / (size * factor), _LARGEST_COST)
    more = 1.0 if engine.isupper() else more
    stated = replace(standard, c=more * standard.c, integer=integer)
    supplied = SCIP.get() if engine == "SCIP" else None
    answer = (
        supplied(stated)
        if supplied
        else engines.run(stated, engine if engine.isupper() else "highs")
    )
    bound = (answer.lower - _ERROR * stated.c.any()) / (more * factor) + scaling.z.offset[-1]
    return scaling.invert(answer)[0], bound, answer.outcome


def _doubts(scaling: Scaling, free: Array, widths: Array) -> Array:
    """For each free integer, in how many rows it stands where the engine may lose a coefficient."""
    z, count = scaling.z, len(scaling.z)
    sizes, spans = np.abs(z.values), (widths / scaling.units)[z.columns]
    top = largest(z.rows, sizes, count, empty=0.0)[z.rows]
    matters = np.where(free[z.columns], spans > _WIDE, sizes * spans > EPS * top)
    lost = (sizes < _FAINT * top) & matters
    counts = np.bincount(z.columns, np.isin(z.rows, z.rows[lost]), len(free))
    return free * (counts + lost.any() / 2)


def _neighbours(u: Array, free: Array, low: Array, high: Array) -> Iterator[Array]:
    for j in np.flatnonzero(free):
        for value in {max(u[j] - 1, low[j]), min(u[j] + 1, high[j])} - {u[j]}:
            yield np.where(np.arange(len(u)) == j, value, u)
