"""Proved limits on the best ratio, and whether one meets a point."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._check.neighbourhood import Improved, Neighbourhood
from ratioopt._check.positivity import positivity
from ratioopt._check.walk import walk
from ratioopt._conic import Expression, Multipliers, NoConicForm, Solution
from ratioopt._core.arrays import TINY, inner
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import FEASIBLE, GAP
from ratioopt._objectives import Objective, Point
from ratioopt.domains._limits import Limits
from ratioopt.forms._conic import convex_constraints, least_ratio, least_value, programme_on
from ratioopt.forms._cuts import least_by_cuts
from ratioopt.solvers import InnerResult
from ratioopt.terms import Dot, Quadratic, SquaredL2
from ratioopt.terms._quotient import Quotient
from ratioopt.terms._recorded import Recorded

# Discrete optima are exact, and a large constant in the ratio must not hide a gap.
_DISCRETE_GAP = 1e-12
_BEYOND = GAP / 2  # the share of the ratio by which a level lies beyond it
_LEVELS = 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0  # such shares, for a rough bound
# Entries of data. A larger cone programme can take a hundred times as long as the solve did.
_AFFORDABLE = 2e6
_MOST_FOR_CUTS = 30  # variables, each of which takes a few linear programmes


@dataclass(frozen=True)
class Proof:
    """A limit on the ratio where the denominators are positive.

    Attributes
    ----------
    multipliers : dict or None
        Those that prove it. Without any, it is the word of a hook or of the user's own solver.
    """

    bound: float
    multipliers: Multipliers | None = None


@dataclass(frozen=True)
class Search:
    """What a programme over the whole set found, besides any `proof`.

    Attributes
    ----------
    rival : Point, optional
        Its answer.
    owed : bool
        Whether it was linear, so that a best point would have been proved.
    """

    proof: Proof | None = None
    rival: Point | None = None
    owed: bool = False


def allowed_gap(objective: Objective, tol: float) -> float:
    exact = objective.domain.discrete and not objective.model.structure.integer
    return _DISCRETE_GAP if exact else max(tol, GAP)


def meets(objective: Objective, point: Point, proof: Proof | None, tol: float) -> bool:
    allowed = allowed_gap(objective, tol) * abs(point.ratio) + TINY
    return proof is not None and abs(point.ratio - proof.bound) <= allowed


def tighter(point: Point, *proofs: Proof | None) -> Proof | None:
    return max(filter(None, proofs), key=lambda proof: point.sign * proof.bound, default=None)


def proof_from(objective: Objective, at: Point, answer: InnerResult) -> Proof | None:
    """What a solver's answer to the subproblem at a point proves."""
    lower, whole = answer.lower_bound, answer.objective_bound
    bound = at.sign * whole if whole is not None else None
    bound = objective.bound(at, lower) if bound is None and lower is not None else bound
    return None if bound is None else Proof(bound, answer._multipliers)


def search(objective: Objective, best: Point, known: Proof | None, tol: float) -> Search:
    """The tightest limit that can be proved at the best point, given one that is `known`."""
    model = objective.model
    if model.methods and (model.altered(best.x, best.ratios) or _levels_off(objective, best, tol)):
        return Search()
    if not meets(objective, best, known, tol):
        own = objective.model.bound(best.x)
        known = tighter(best, known, None if own is None else Proof(own))
    if meets(objective, best, known, tol):
        return Search(known)
    if proof := _by_tangent(objective, best):
        return Search(tighter(best, known, proof))
    found = Search()
    with suppress(NoConicForm, ProblemError):  # a cut may be sought where a method is undefined
        found = _by_programme(objective, best)
    if model.methods and model.structure.differentiable and not model.structure.integer:
        found = replace(found, rival=None)  # the examination finds one too, and helps a solver on
    return replace(found, proof=tighter(best, known, _from_sign(objective, best), found.proof))


def relaxed_bound(objective: Objective, best: Point) -> float:
    """A lower bound on the loss of a model with integers, for a solve that was cut short.

    With the integers relaxed, one ratio takes one linear programme. For the worst of several, ever
    better levels are tried, until no point reaches one.
    """
    with suppress(NoConicForm, ProblemError):
        data, subproblem = convex_constraints(objective.model), objective.surrogate(best)
        data = replace(data, integer=data.integer & False)
        ratio, x, scale = subproblem.objective, best.x, subproblem.scale
        if not positivity(objective.model, x).proved:
            return -math.inf
        if isinstance(ratio, Quotient):
            return least_ratio(ratio, data, x, scale, centred=False).lower
        for level in (_beyond(best, share) for share in _LEVELS):
            lower = least_value(objective.surrogate(level).terms, data, x, scale).lower
            if not -math.inf < lower < 0:
                return -math.inf if objective.bound(level, lower) is None else level.loss
    return -math.inf


def _levels_off(objective: Objective, best: Point, tol: float) -> bool:
    """Whether the ratio gains without end, as exp(-x) does. A bound would meet it all the same."""
    curved = (getattr(each, "convexity", None) for each in objective.model.structure.methods)
    if objective.domain.compact or not best.ratio or not any(curved):
        return False
    try:
        near = Neighbourhood(objective, best, tol, abs(best.ratio), thorough=True)
        return walk(near, best, every_variable=best.x.size <= _MOST_FOR_CUTS)
    except Improved as found:
        return found.endless


def _beyond(best: Point, share: float = _BEYOND) -> Point:
    """If no point reaches a slightly better ratio, that ratio is a limit."""
    return replace(best, numerator=best.numerator * (1 - share * np.sign(best.loss)))


def _by_tangent(objective: Objective, best: Point) -> Proof | None:
    """For smooth recorded methods, by the least of their tangent on a box, a ball or a simplex."""
    model, structure, x = objective.model, objective.model.structure, best.x
    if not (model.methods and structure.convex and structure.differentiable and best.loss):
        return None
    terms = objective.surrogate(beyond := _beyond(best)).terms
    exact = all(type(term) in (Recorded, Dot, Quadratic, SquaredL2) for _, term in terms)
    if model.kind != "ratio" or not exact or terms.curvature not in ("affine", "convex"):
        return None
    try:
        slope = terms.gradient_at(x)
    except ProblemError:
        return None
    offset = terms.value_at(x) - inner(slope, x) - FEASIBLE * inner(np.abs(slope), np.abs(x))
    (least,), _ = Limits(model.constraints).ends(Expression.of(slope.reshape(1, -1), offset))
    return Proof(beyond.ratio, {}) if 0 <= least < math.inf else None


def _by_programme(objective: Objective, best: Point) -> Search:
    """For terms of the right curvatures, on a convex set."""
    model, subproblem = objective.model, objective.surrogate(best)
    ratio, x, scale = subproblem.objective, best.x, subproblem.scale
    affordable = model.structure.convex and model.structure.entries <= _AFFORDABLE
    if not affordable or subproblem.terms.curvature not in ("affine", "convex"):
        return Search()
    data, engine = convex_constraints(model), model.engine or "auto"
    engine = engine if model.structure.integer else "auto"
    terms = objective.surrogate(beyond := _beyond(best)).terms
    try:
        (programme := programme_on(data, x)).above(terms)
    except NoConicForm:
        if x.size > _MOST_FOR_CUTS or not best.loss or model.structure.integer:
            return Search()
        bound = objective.bound(beyond, least_by_cuts(terms, data, x, scale, subproblem.units()))
        return Search(None if bound is None else Proof(bound, {}))
    bound, found = None, None
    if isinstance(ratio, Quotient) and model.structure.homogenisable:
        found = least_ratio(ratio, data, x, scale, centred=True)
        bound = best.sign * found.lower if found.lower > -math.inf else None
    if found is None or (
        programme._is_linear and not (bound and abs(bound / best.ratio - 1) <= GAP)
    ):
        other = least_value(terms, data, x, scale, engine=engine)
        if (level := objective.bound(beyond, other.lower)) is not None or found is None:
            bound, found = level, other
    rival = _point(objective, found)
    # Where 0 / 0 is feasible, the least value is 0 at every level, and no margin is left.
    at_apex = rival is not None and not rival.denominator and found.lower >= -GAP * scale
    owed = programme._is_linear and model.kind != "sum" and not (at_apex or engine.isupper())
    return Search(None if bound is None else Proof(bound, found.multipliers), rival, owed)


def _point(objective: Objective, found: Solution) -> Point | None:
    data = objective.model.constraints
    assert data is not None
    v = None if found.x is None else data.restored(found.x.ravel(), found.units.ravel())
    with suppress(ProblemError):
        return None if v is None else objective.evaluate(v.reshape(objective.domain.shape))
    return None


def _from_sign(objective: Objective, best: Point) -> Proof | None:
    """0, if that is the ratio and no term can be negative. A programme proves it only nearly."""
    ratio = None if best.ratio else objective.surrogate(best).objective
    if not isinstance(ratio, Quotient) or not objective.model.structure.convex:
        return None
    return Proof(0.0, {}) if ratio.numerator._value_range()[0] >= 0 else None
