"""The evidence for a local optimum, whatever each variable's unit.

A point passes if it has a small first-order measure, and if neither a descent from a perturbed
point nor a walk along any variable finds a noticeably better ratio. Where the steps run out, it
does not pass. On a discrete set, no change of one entry and no swap may be better. On a set that
is a union of pieces, as `Sparse` is, the point must pass on its own piece, and no swap to another
may be better.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from ratioopt._check.divergence import AT_INFINITY, is_pole
from ratioopt._check.first_order import CHEAP, kkt_measure, least_measure
from ratioopt._check.neighbourhood import Improved, Neighbourhood, noticeable_gain
from ratioopt._check.positivity import lowest_corners
from ratioopt._check.walk import gains_without_end, walk
from ratioopt._conic import Multipliers
from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._core.result import Status
from ratioopt._core.tolerances import FEASIBLE, ZERO_DENOMINATOR
from ratioopt._objectives import Objective, Point, objective_of
from ratioopt.domains import Constrained, Domain
from ratioopt.domains._geometry import aside
from ratioopt.domains._moves import MOST_SWAPPED, neighbours
from ratioopt.domains._pieces import Pieces
from ratioopt.solvers import Convex, SciPy, Solver
from ratioopt.solvers._reweighted import subspaces
from ratioopt.solvers._scipy import has_constraints
from ratioopt.solvers._swaps import search_of
from ratioopt.solvers._swaps.descent import model_on
from ratioopt.terms import Term

_PERTURBATION = 1e-2  # in units: far enough to show a saddle, near enough to stay in the basin
_RETURNED = 1e-2  # a perturbed descent whose measure has fallen by this factor is coming back
_STEPS, _SUBPROBLEMS = 30, 3  # of such a descent: by gradients, and by a solver
_PERTURBED = 200  # the most variables for which the one by a solver is cheap
_FINE = 1e-7  # a looser `tol` asks for speed, and so for the first-order measure alone
_WALKED = 300  # the most variables that are each walked along
_WALKED_ENTRIES = 2**16  # and the most that their number times an evaluation's cost may be
# Entries of x. With more, a problem's own `refine` is believed to have tried the swaps.
_SWAPPED = 200
_TOO_MANY_SWAPS = "No change of one entry is better, but there are too many swaps to try."
_UNDECIDED = (
    "Its gains fell below `tol` at a point on many kinks, where a slightly better one may be near. "
    "A smaller `tol` looks further."
)


@dataclass(frozen=True)
class Evidence:
    """What `examine` found.

    Attributes
    ----------
    escape : Point, optional
        A better point, found although the measure was small.
    status, reason
        The ending, if another examination is not worth its cost.
    """

    measure: float
    optimal: bool = False
    escape: Point | None = None
    status: Status = Status.RUNNING
    reason: str = ""
    multipliers: Multipliers | None = None


def examine(objective: Objective, start: Point, best: Point, tol: float, unit: float) -> Evidence:
    model, data = objective.model, objective.model.constraints
    if isinstance(objective.domain, Pieces):
        return _on_pieces(objective, objective.domain._piece_of(best.x), start, best, tol, unit)
    if objective.domain.discrete or model.structure.integer:
        if "refine" in model.hooks and (best.x.size > _SWAPPED or objective.domain._is_searched):
            return Evidence(0.0, optimal=True)
        if better := _better_neighbour(objective, best):
            at_pole = is_pole(better, best)
            return (
                Evidence(0.0, status=Status.UNBOUNDED) if at_pole else Evidence(0.0, escape=better)
            )
        if best.x.size > MOST_SWAPPED:
            return Evidence(0.0, status=Status.STALLED, reason=_TOO_MANY_SWAPS)
        if not data or not model.structure.integer or data.integer.all():
            return Evidence(0.0, optimal=True)
    thorough = tol <= _FINE and model.structure.cost <= CHEAP
    near = Neighbourhood(objective, best, tol, unit, thorough=thorough)
    if data and has_constraints(near.subproblem):
        return _by_programmes(near, start)
    found = _by_descents(near, start, thorough)
    # At kinks on a convex set, a descent's measure falls only slowly.
    kinked = data and objective.domain.convex and not near.subproblem.differentiable
    undecided = not (found.optimal or found.escape or found.reason == AT_INFINITY)
    if data and kinked and undecided and max(model.structure.entries, data.matrix.nnz) <= CHEAP:
        return _by_programmes(near, start)
    return found


def _on_pieces(
    objective: Objective, piece: Domain, start: Point, best: Point, tol: float, unit: float
) -> Evidence:
    found = examine(objective_of(model_on(objective.model, piece)), start, best, tol, unit)
    if not found.optimal:
        return found
    search = search_of(replace(objective.surrogate(best), tol=tol, _unit=unit))
    swapped = objective.evaluate(search.swapped(best.x), zero=math.inf)
    if not swapped.loss >= best.loss - noticeable_gain(tol) * unit:
        return Evidence(found.measure, escape=swapped)
    return found


def _better_neighbour(objective: Objective, best: Point) -> Point | None:
    """Or a pole. A local search passes over those, since they have no ratio."""
    model, zero = objective.model, ZERO_DENOMINATOR * best.denominator
    corners = lowest_corners(model, best.x) if model.structure.integer else ()
    for x in chain(corners, neighbours(objective.domain, model.constraints, best.x)):
        with suppress(ProblemError):
            point = objective.evaluate(x, zero=zero)
            if point.loss < best.loss - FEASIBLE * abs(best.loss) or is_pole(point, best):
                return point
        if out_of_time():
            break
    return None


def _by_descents(near: Neighbourhood, start: Point, thorough: bool) -> Evidence:
    x, domain, model = near.best.x, near.objective.domain, near.loss
    measure = math.inf
    try:
        measure = near.measure(next(near.descent(model, x)))
        if measure > near.small or (thorough and model.differentiable):
            measure, model = least_measure(near, measure, exhaustive=thorough)
        if measure > near.small:
            large = near.subproblem.tol > _FINE and near.objective.model.structure.cost > CHEAP
            return (
                Evidence(measure, status=Status.STALLED, reason=_UNDECIDED)
                if large
                else Evidence(measure)
            )
        # A start can lie on a saddle, but a descent hardly ends on one.
        if thorough or near.best.loss >= start.loss:
            _perturbed_descent(near, model)
        if domain.orthonormal and x.size == len(x) ** 2:
            for signs in 1 - 2 * np.eye(len(x))[[0, -1]]:
                near.visit(x * signs)  # no path leads from rotations to reflections
        return _walked(near, start, measure, thorough)
    except Improved as found:
        return _improved(near, measure, found)


def _by_programmes(near: Neighbourhood, start: Point) -> Evidence:
    """Without projecting on the constraints."""
    best, units, tol = near.best, near.geometry.units, near.subproblem.tol
    measure, multipliers = kkt_measure(near.subproblem, units)
    if gains_without_end(near.objective, start, best):
        return Evidence(measure, status=Status.STALLED, reason=AT_INFINITY)
    # A start can lie on a saddle, but a descent hardly ends on one.
    perturbed = (tol <= _FINE and best.x.size <= _PERTURBED) or best.loss >= start.loss
    domain, integer = near.objective.domain, near.objective.model.structure.integer
    try:
        # A random step leaves no corner on all its sides, as a product of the entries needs.
        if isinstance(domain, Constrained) and not integer:
            near.visit(best.x + _PERTURBATION * (domain._centre - best.x))
        step = _PERTURBATION * units * near.rng.standard_normal(units.shape) / math.sqrt(units.size)
        # A constraint that pushes a step back lets its opposite through.
        solver = _solver(near) if perturbed and not integer else None
        for side in (step, -step):
            if solver and (other := _solved_from(near, solver, best.x + side)):
                near.visit(other.x)
                if measure > near.small and other.loss <= best.loss + tol * near.unit:
                    there = replace(near.objective.surrogate(other), _unit=near.unit)
                    measure = min(measure, kkt_measure(there, units)[0])
        if measure > near.small:
            return Evidence(measure)
        return replace(_walked(near, start, measure, tol <= _FINE), multipliers=multipliers)
    except Improved as found:
        return _improved(near, measure, found)


def _walked(near: Neighbourhood, start: Point, measure: float, thorough: bool) -> Evidence:
    size, cost = near.best.x.size, near.objective.model.structure.cost
    every = thorough and size <= _WALKED and size * cost <= _WALKED_ENTRIES
    if (thorough or not near.objective.domain.compact) and walk(near, start, every_variable=every):
        return Evidence(measure, status=Status.STALLED, reason=AT_INFINITY)
    return Evidence(measure, optimal=True)


def _improved(near: Neighbourhood, measure: float, found: Improved) -> Evidence:
    if found.endless:
        return Evidence(measure, status=Status.STALLED, reason=AT_INFINITY)
    return Evidence(measure, escape=found.point if measure <= near.small else None)


def _perturbed_descent(near: Neighbourhood, model: Term) -> None:
    x = near.best.x
    beside = aside(near.geometry, x, near.rng, _PERTURBATION / math.sqrt(x.size))
    space, steepest = subspaces(near.subproblem, _PERTURBATION), 0.0
    path = near.descent(model, beside, space=space)
    for here in islice(path, _STEPS + min(x.size, _STEPS)):
        steepest = max(steepest, measure := near.measure(here))
        if measure <= min(_RETURNED * steepest, near.small):
            return


def _solver(near: Neighbourhood) -> Solver | None:
    """The quickest that fits. SLSQP passes kinks only a few at a step."""
    smooth = near.subproblem.differentiable and not near.objective.model.engine
    solvers = [SciPy()] if smooth else [Convex(), SciPy()]
    return next((each for each in solvers if not each.obstacle(near.subproblem)), None)


def _solved_from(near: Neighbourhood, solver: Solver, x: Array) -> Point | None:
    """Where a descent from the feasible point nearest to x ends."""
    objective, tol, point = near.objective, near.subproblem.tol, None
    with suppress(ProblemError):  # a probe must not end a run whose own points were all sound
        for _ in range(_SUBPROBLEMS):
            last, point = point, objective.evaluate(x)
            if point.loss == math.inf or (last and last.loss - point.loss <= tol * near.unit):
                return point
            x = solver.minimise(replace(objective.surrogate(point), tol=tol, _unit=near.unit)).x
        return objective.evaluate(x)
    return point
