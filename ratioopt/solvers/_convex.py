"""Linear and cone programming, for problems in terms on a convex set."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._conic import NoConicForm, Solution
from ratioopt._core.arrays import Array
from ratioopt._core.inputs import as_choice
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt.domains._constraints import Constraints
from ratioopt.forms import Subproblem
from ratioopt.forms._conic import (
    convex_constraints,
    least_ratio,
    least_value,
    programme_on,
)
from ratioopt.forms._least_squares import is_gain_over_norm
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver
from ratioopt.terms._quotient import Quotient

_MOST_ENTRIES = 2e7  # of data: the engines' copies and factors take a hundred bytes for each
_SNAP = 1e-8  # an interior point ends within this many units of the limits and zeros that it seeks
_HARMLESS = 1e-11  # of the scale: the most that snapping to them may lose
_GROWTH = 10.0  # of a trust region whose edge was reached
_AT_THE_EDGE = 0.99


@dataclass(frozen=True)
class _Memory:
    """The last point from which the whole ratio was solved for, and the last trust region."""

    whole: Array | None
    region: Array | None = None


@solvers.register("convex")
@dataclass(frozen=True, kw_only=True)
class Convex(Solver):
    """Solve the subproblem exactly as a linear or cone programme, which also proves a bound.

    A convex over concave ratio, or the reverse when maximising, is solved whole in one step.
    Otherwise each subtracted convex term becomes its tangent, and a trust region holds a
    subproblem that is unbounded.

    Parameters
    ----------
    engine : {"auto", "highs", "clarabel"}
        For linear programmes; all others go to Clarabel. "auto" takes HiGHS for small ones.
    """

    engine: str = "auto"

    def __post_init__(self) -> None:
        as_choice(self.engine, "engine", ["auto", "highs", "clarabel"])

    def obstacle(self, subproblem: Subproblem) -> str | None:
        model = subproblem._model
        if is_gain_over_norm(subproblem.objective, subproblem.x, model.constraints):
            return None
        try:
            data = convex_constraints(model)
            if model.structure.entries > _MOST_ENTRIES:
                return f"its data have more than {_MOST_ENTRIES:,.0f} entries"
            programme, ratio = programme_on(data, subproblem.x), subproblem.objective
            if (
                isinstance(ratio, Quotient) and model.structure.homogenisable
            ):  # whatever the sign of λ
                programme.above(ratio.numerator)
                programme.above(
                    ratio.denominator, 1 - 2 * (ratio.denominator.curvature != "convex")
                )
            else:
                programme.above(subproblem.terms)
        except NoConicForm as error:
            return str(error)
        return None

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        model, ratio, x, memory = (
            subproblem._model,
            subproblem.objective,
            subproblem.x,
            subproblem.memory,
        )
        # The start is arbitrary. Later points are near the answer, and are refined.
        data, centred, whole = convex_constraints(model), memory is not None, None
        moved = not memory or (memory.whole is not None and (memory.whole != x).any())
        if moved and model.structure.homogenisable and isinstance(ratio, Quotient):
            engine = model.engine or self.engine
            found = least_ratio(ratio, data, x, subproblem.scale, centred=centred, engine=engine)
            best = _whole_answer(found, data, subproblem)
            value = math.inf if best is None else subproblem.value(best)
            whole = InnerResult(
                x if best is None else best,
                history=[value],
                memory=_Memory(x),
                settled=centred,
                objective_bound=_proved(found),
                _multipliers=found.multipliers,
            )
            if value < (0 if centred else math.inf) or subproblem.out_of_time():
                return whole
        step = self._step(subproblem, data, memory and memory.region, centred)
        if whole is None or whole.objective_bound is None:
            return step
        return replace(step, objective_bound=whole.objective_bound, _multipliers=whole._multipliers)

    def _step(
        self, subproblem: Subproblem, data: Constraints, region: Array | None, centred: bool
    ) -> InnerResult:
        """One of Dinkelbach's steps."""
        x, terms, scale = subproblem.x, subproblem.terms, subproblem.scale
        engine = subproblem._model.engine or self.engine
        try:
            found = least_value(terms, data, x, scale, centred=centred, engine=engine)
        except NoConicForm:  # λ has changed its sign, and with it the side that needs cones
            return InnerResult(x, memory=_Memory(None, region), settled=True)
        best = _feasible(found, data, subproblem)
        if best is None and centred:  # a ratio of nearly 0 makes its units far too small
            found = least_value(terms, data, x, scale, centred=False, engine=engine)
            best = _feasible(found, data, subproblem)
        failed = best is None or subproblem.value(best) >= 0
        if failed and _can_draw(subproblem) and not subproblem.out_of_time():
            # A ratio of nearly 0 also makes the scale too small. Take one from another point.
            other = subproblem.domain.random(np.random.default_rng(PROBE_SEED))
            if scale < _HARMLESS * (size := abs(terms.value_at(other))) < math.inf:
                wider = least_value(terms, data, x, size, centred=False, engine=engine)
                far = _feasible(wider, data, subproblem)
                if far is not None and subproblem.value(far) < -_SNAP * size:
                    found, best = wider, far
        if best is None and not subproblem.out_of_time():
            region = np.maximum(subproblem.units(), np.abs(x)) if region is None else region
            found = least_value(terms, data, x, scale, within=region, engine=engine)
            best = _feasible(found, data, subproblem)
            if best is not None and (np.abs(best - x) > _AT_THE_EDGE * region).any():
                region = _GROWTH * region
        best = x if best is None else best
        return InnerResult(
            best,
            history=[subproblem.value(best)],
            memory=_Memory(None, region),
            settled=centred or subproblem._model.structure.integer,
            lower_bound=_proved(found),
            _multipliers=found.multipliers,
        )


def _can_draw(subproblem: Subproblem) -> bool:
    """Whether a random point is near enough to compare with, and takes no solver."""
    return subproblem.domain.compact and not subproblem._model.structure.constrained


def _proved(found: Solution) -> float | None:
    return found.lower if found.lower > -math.inf else None


def _whole_answer(found: Solution, data: Constraints, subproblem: Subproblem) -> Array | None:
    if found.direction is None:
        return _feasible(found, data, subproblem)
    # On a cone, a ratio of homogeneous parts is as good at the direction itself as far along it.
    x = _feasible(replace(found, x=found.direction), data, subproblem)
    value = math.inf if x is None else subproblem.objective.value_at(x)
    return x if value - found.lower <= _SNAP * abs(found.lower) < math.inf else None


def _feasible(found: Solution, data: Constraints, subproblem: Subproblem) -> Array | None:
    """The answer on the domain, and exactly on the limits and zeros that it nearly reached."""
    if found.x is None:
        return None
    v, units, shape = found.x.ravel(), found.units.ravel(), found.x.shape
    snapped = v
    for limit in (0.0, data.lower, data.upper):
        snapped = np.where(np.abs(v - limit) <= _SNAP * units, limit, snapped)
    clean = data.restored(snapped, units)
    loss = subproblem.objective.value_at
    if clean is not None:
        here = loss(found.x)
        if loss(clean.reshape(shape)) <= here + _HARMLESS * abs(here) < math.inf:
            return clean.reshape(shape)
    options = [each.reshape(shape) for each in (clean, data.restored(v, units)) if each is not None]
    return min(options, key=loss, default=None)
