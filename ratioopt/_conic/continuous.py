"""A form without integers: scale it, ask an engine, check the answer, and else scale it anew."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._conic import engines
from ratioopt._conic.duality import lower_bound, proves_empty, residuals
from ratioopt._conic.engines import Outcome
from ratioopt._conic.form import Form
from ratioopt._conic.least_norm import fills_in
from ratioopt._conic.reductions import CharnesCooper, Squared
from ratioopt._conic.scaling import (
    Scaling,
    natural_units,
    power_of_two,
    units_at,
    widths_of,
)
from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.tolerances import GAP

# The simplex method is the faster up to about this many variables, slack ones aside.
_SIMPLEX_VARIABLES = 600
_SLACK_ENTRIES = 3  # a column with no more is a slack variable's
_REACH = 4.0  # the minimiser is taken to lie within this many times the answer's own distance
_ENOUGH = 0.4 * GAP  # a gap that still leaves room for a certificate
# An answer may miss a row by the first share of its terms, and the second of its variables' units.
_MISSED, _NOISE = 1e-9, 1e-13
_FADED = 1e8  # a limit this many units away may be lost on an engine
_REFITS = 2  # of the units to an answer, before other units are tried
_OTHER_SIZES = 1e-8, 1e8  # factors on all the units, which loose limits can mislead


@dataclass(frozen=True)
class Found:
    """A checked answer, in the form's own units. Its point is ``u / t``.

    Attributes
    ----------
    value, lower : float
        The objective there, or infinity if the point is not feasible; and a proved bound.
    """

    outcome: Outcome
    u: Array
    t: float
    z: Array
    units: Array
    value: float = math.inf
    lower: float = -math.inf

    def is_proved(self, size: float) -> bool:
        """Whether the bound meets the value, where a change of `size` matters."""
        return self.lower == math.inf or self.lower >= _enough(self.value, size)


def _enough(value: float, size: float) -> float:
    return value - _ENOUGH * max(size, abs(value)) if value < math.inf else value


def solve_form(scaling: Scaling, here: Array, size: float, engine: str) -> Found:
    """The best point and the best bound of as many attempts as it takes, from this `scaling`."""
    form, tried = scaling.form, list[Found]()
    for each, name in _attempts(scaling, tried, engine):
        tried.append(found := _attempt(each, here, size, name))
        best = min(tried, key=lambda one: (one.value, one.outcome != "solved"))
        proof = max(tried, key=lambda one: one.lower)
        best = replace(best, lower=proof.lower, z=proof.z)
        # A ratio of the wrong sign is infeasible, and a subproblem may really be unbounded. But
        # "unbounded" is not believed if a limit was too far away for the engine to see.
        hopeless = found.outcome == "infeasible" and form.denominator is not None
        if found.outcome == "unbounded":
            widths = widths_of(*form.limits)
            hopeless = not (widths[widths < np.inf] > _FADED * each.units[widths < np.inf]).any()
        if best.is_proved(size) or hopeless or engine.isupper() or out_of_time():
            break
    return best


def _attempts(first: Scaling, tried: list[Found], engine: str) -> Iterator[tuple[Scaling, str]]:
    """Scalings with an engine for each, which follow from the answers `tried` so far."""
    form = first.form
    yield first, (chosen := _first_engine(form, engine))
    engine = "highs" if engine == "auto" and chosen != "highs-ipm" else chosen
    origin = np.zeros(form.width)
    (units, size), widths = natural_units(form), widths_of(*form.limits)
    sizes = [factor * (size or 1.0) * units for factor in _OTHER_SIZES]
    others = [] if form.cones else [np.where(widths < np.inf, widths, first.units), *sizes]
    for other in [None, *others]:
        if other is not None:
            yield Scaling(form, origin, power_of_two(np.minimum(other, widths))), engine
        for _ in range(1 if form.cones else _REFITS):
            if (last := tried[-1]).t > 0 and np.isfinite(last.u).all():
                yield Scaling(form, origin, _refitted(form, last, widths)), engine


def _first_engine(form: Form, asked: str) -> str:
    """A point well inside the set needs an interior point method, but not Clarabel's own."""
    seeks_a_centre = asked == "clarabel" and not (form.z.rows == len(form.z) - 1).any()
    if asked != "auto" and not seeks_a_centre:
        return asked
    slackless = np.count_nonzero(np.bincount(form.z.columns) > _SLACK_ENTRIES + 1)
    if form.cones or slackless <= _SIMPLEX_VARIABLES:
        return "clarabel" if seeks_a_centre else "highs"
    return "highs-ipm" if fills_in(form.z.rows, form.z.columns) else "clarabel"


def _refitted(form: Form, found: Found, widths: Array) -> Array:
    """The answer's own units, and larger ones for variables whose gain the engine overlooked."""
    units = units_at(form, u := found.u / found.t, found.units)
    if found.value < math.inf and not form.cones:
        residual, _, charged = residuals(form, found.z)
        needed = abs(form.z).at(np.abs(u))[-1] / np.abs(residual[:-1])
        units = np.where(charged[:-1] & (needed > units), np.minimum(needed, widths), units)
    return power_of_two(units)


def _attempt(scaling: Scaling, here: Array, size: float, engine: str) -> Found:
    form, units = scaling.form, scaling.units
    reduction = scaling if form.denominator is None else CharnesCooper(scaling, here)
    standard = reduction.apply()
    if squared := form.denominator is not None and not engine.isupper() and Squared.of(standard):
        answer = squared.invert(engines.run(squared.apply(), engine))
    else:
        answer = engines.run(standard, engine)
    found = Found(answer.outcome, *reduction.invert(answer), units)
    if answer.outcome == "infeasible" and form.denominator is None:
        found = replace(found, lower=math.inf if proves_empty(form, found.z) else -math.inf)
    if answer.outcome in ("infeasible", "unbounded") or not np.isfinite(found.u).all():
        return replace(found, u=np.full(form.width, np.nan))
    u, t, rows = found.u, found.t, form.z
    values = replace(rows, offset=t * rows.offset).at(u)
    terms = replace(abs(rows), offset=t * np.abs(rows.offset))
    allowed = _MISSED * terms.at(np.abs(u) + _NOISE / _MISSED * t * units)
    missed = form.misses(values) > allowed[: form.n_linear]
    feasible = set(np.flatnonzero(missed)) <= {form.denominator}
    value = values[-1] / (1.0 if form.denominator is None else values[form.denominator])
    reach = np.minimum(np.abs(u), _REACH * (np.abs(u - t * scaling.origin) + t * units))
    z = found.z * standard.c.any()  # then no multiplier is needed
    lower, z = lower_bound(form, z, u, t, reach, _enough(value, size))
    return replace(found, z=z, value=value if feasible else math.inf, lower=lower)
