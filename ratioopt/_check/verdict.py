"""The verdict on a point at which the solver gains no more. Nothing here changes any state."""

from dataclasses import dataclass, replace

import numpy as np

from ratioopt._check.certificate import Proof, Search, allowed_gap, search, tighter
from ratioopt._check.divergence import AT_INFINITY, is_at_a_pole
from ratioopt._check.first_order import kkt_measure
from ratioopt._check.neighbourhood import noticeable_gain
from ratioopt._check.positivity import positivity
from ratioopt._check.resolution import has_lost_its_denominator, resolved_unit
from ratioopt._check.stationarity import examine
from ratioopt._check.together import Evidences
from ratioopt._check.walk import beyond_the_margin, gains_without_end, is_on_a_plateau
from ratioopt._conic import Multipliers
from ratioopt._core.arrays import TINY, Array
from ratioopt._core.errors import warn
from ratioopt._core.result import Status
from ratioopt._core.tolerances import GAP
from ratioopt._objectives import Objective, Point
from ratioopt._objectives.base import negative_denominator
from ratioopt.terms._ratios import is_affine

# Gains count relative to the ratio, but to no less than this share of an earlier ratio, or a
# descent toward an optimum of 0 would never slow down.
FLOOR = 1e-6
_ROUNDED = 1e-7  # the least `tol` that can be met against a unit set by rounding
# Of the unit of a ratio that is 0 but for rounding, which is a million times that rounding.
_ZERO_GAP = 1e-4
_KINKS = (
    "A kink in a method is taken to be smooth, unless `explain` shows that it was recognised. "
    "Write it with `np.abs`, `np.maximum` or a norm, not with a branch, and state a maximum of "
    "ratios as a `WorstRatio`."
)
_ALTERED = "no longer returns what was recorded. It keeps state, or its data have changed."
_RANDOM = (
    "A method returns different values for the same x. Draw any random numbers once, outside it."
)
_NOISE = "The denominator there is hardly larger than its own rounding."
_UNPROVED = (
    "No engine could improve on this point, or prove it optimal. The coefficients may span too "
    "many orders of magnitude."
)
_GAP_LEFT = (
    "The search could not bring its bound within `gap`, as happens where the optimum is nearly 0, "
    "or the coefficients span too many orders of magnitude."
)
_ON_A_PLATEAU = (
    "The ratio is the same at every point that was tried, because its changes there are lost to "
    "underflow, rounding or a cap. Start nearer the optimum with `x0=`, or narrow the domain."
)


@dataclass(frozen=True)
class Verdict:
    """How a descent stands. With `Status.RUNNING`, the point has not been shown to be optimal.

    Attributes
    ----------
    escape : Point, optional
        A better point beside a saddle or a plateau, which a solver could not be expected to find.
    reason : str
        What the warning adds to the status's advice.
    rough : bool
        Whether the point is only known to be within a gap, and so may not be stationary.
    """

    status: Status
    stationarity: float | None = None
    proof: Proof | None = None
    certified: bool = False
    escape: Point | None = None
    reason: str = ""
    multipliers: Multipliers | None = None
    rough: bool = False


def verdict(
    objective: Objective, start: Point, best: Point, known: Proof | None, tol: float
) -> Verdict:
    """Converged only with a bound that meets the ratio, or with evidence of a local optimum."""
    if has_lost_its_denominator(objective, start, best):
        at_pole = is_at_a_pole(start, best)
        return Verdict(Status.UNBOUNDED) if at_pole else Verdict(Status.STALLED, reason=_NOISE)
    whole, found = search(objective, best, known, tol), Verdict(Status.RUNNING)
    if best.ratio or (whole.proof and whole.proof.bound == 0) or objective.domain.discrete:
        found = _at_unit(objective, start, best, whole, tol, abs(best.ratio))
    unproved = found.status is Status.CONVERGED and whole.proof and not found.certified
    vanishing = unproved and abs(best.ratio) < FLOOR * abs(start.ratio)
    if (found.status is Status.RUNNING or vanishing) and not found.escape:
        # Near 0 the ratio's own size is no yardstick, but its rounding is.
        unit = resolved_unit(objective, start, best)
        if unit > 2 * abs(best.ratio) or not best.ratio:
            found = _at_unit(objective, start, best, whole, max(tol, _ROUNDED), unit)
    if found.status is Status.CONVERGED:
        found = _unless_disproved(objective, best, found)
    if not found.reason and objective.model.structure.methods and found.status is Status.RUNNING:
        found = replace(found, reason=_KINKS)
    proof = _standing(objective, best, whole.proof, found.certified, known)
    return replace(found, proof=proof, certified=found.certified and proof is not None)


def verdicts_of(evidence: Evidences) -> list[Verdict]:
    """On the instances of a batch. One that is left running is for `verdict` to decide."""
    return [
        Verdict(Status.CONVERGED, measure) if optimal else Verdict(Status.RUNNING)
        for measure, optimal in zip(evidence.measures.tolist(), evidence.optimal, strict=True)
    ]


def search_proof(
    objective: Objective, best: Point, lower: float, known: Proof | None
) -> Proof | None:
    """The tighter of a `known` proof and a search's bound, unless the point refutes that."""
    if lower == -np.inf or best.loss < lower - GAP * abs(lower):
        return known
    if objective.model.altered(best.x, best.ratios):
        return None  # what was searched is not what the problem computes
    return tighter(best, known, Proof(best.sign * min(lower, best.loss)))


def within_gap(
    objective: Objective, start: Point, best: Point, found: Verdict, lower: float, gap: float | None
) -> Verdict:
    """The verdict, given a search's `lower` bound on the loss and any gap that was asked for."""
    if found.certified or found.status is Status.UNBOUNDED:
        return found
    proof = search_proof(objective, best, lower, found.proof)
    unit, allowed = abs(best.ratio), gap or GAP
    left = np.inf if proof is None else abs(best.ratio - proof.bound)
    size = max(abs(start.ratio), 0.0 if best.ratios is None else np.abs(best.ratios).max())
    if allowed * unit < left < np.inf and unit <= FLOOR * size:  # 0, perhaps, but for rounding
        zero = resolved_unit(objective, start, best)
        unit, allowed = (zero, _ZERO_GAP) if zero * _ZERO_GAP >= unit else (unit, allowed)
    if left <= allowed * unit:
        met = Verdict(Status.CONVERGED, left / (unit + TINY), proof, certified=True)
        met = replace(met, rough=gap is not None and found.status is not Status.CONVERGED)
        return _unless_disproved(objective, best, met)
    if gap is None:
        return replace(found, proof=proof)
    return Verdict(Status.STALLED, found.stationarity, proof, reason=_GAP_LEFT)


def shadow_prices(objective: Objective, best: Point, found: Verdict) -> tuple[Array, ...] | None:
    """The derivative of the ratio by the limit of each of the user's constraints, if known."""
    model = objective.model
    stated = model.structure.constrained and model.packing.given_constraints and not found.rough
    if found.status is not Status.CONVERGED or not stated or model.structure.integer or model.span:
        return None
    subproblem = objective.surrogate(best)
    if not (prices := found.multipliers or kkt_measure(subproblem, subproblem.units())[1]):
        return None
    factor, each = best.sign / subproblem._surrogate.weight, model.domain._multipliers(prices)
    return each and tuple(np.asarray(factor * price + 0.0) for price in each)


def _at_unit(
    objective: Objective, start: Point, best: Point, whole: Search, tol: float, unit: float
) -> Verdict:
    proof, rival = whole.proof, whole.rival
    gap = None if proof is None else abs(best.ratio - proof.bound) / (unit + TINY)
    allowed = _ZERO_GAP if unit * _ZERO_GAP >= abs(best.ratio) else allowed_gap(objective, tol)
    if proof and gap is not None and gap <= allowed:
        if gains_without_end(objective, start, best):
            return Verdict(Status.STALLED, reason=AT_INFINITY)
        return Verdict(Status.CONVERGED, gap, certified=True, multipliers=proof.multipliers)
    if rival and rival.loss < best.loss - noticeable_gain(tol) * unit:
        return Verdict(Status.RUNNING)
    if not (unit or objective.domain.discrete):  # even the ratio's rounding has underflowed
        return Verdict(Status.STALLED, reason=_ON_A_PLATEAU)
    evidence = examine(objective, start, best, tol, unit)
    found = Verdict(
        evidence.status, evidence.measure, escape=evidence.escape, reason=evidence.reason
    )
    if found.status is not Status.RUNNING or not evidence.optimal:
        return found
    if whole.owed and unit == abs(best.ratio) and (gap is None or gap > noticeable_gain(tol)):
        return replace(found, reason=_UNPROVED)
    if is_on_a_plateau(objective, start, best):
        return replace(found, status=Status.STALLED, reason=_ON_A_PLATEAU)
    return replace(found, status=Status.CONVERGED, multipliers=evidence.multipliers)


def _unless_disproved(objective: Objective, best: Point, found: Verdict) -> Verdict:
    """The point must meet each of the user's rows, and gain nothing beyond an open set's margin."""
    model = objective.model
    if altered := model.altered(best.x, best.ratios):
        return Verdict(Status.STALLED, reason=f"{altered} {_ALTERED}")
    if len(model.methods) < len(model.recordings) and not _repeats(objective, best):
        return Verdict(Status.STALLED, reason=_RANDOM)
    if model.structure.constrained and model.constraints.violation(best.x.ravel()) > GAP:  # type: ignore[union-attr]
        return Verdict(Status.STALLED, reason="The point violates a constraint.")
    ending = beyond_the_margin(objective, best)
    return found if ending is None else Verdict(ending[0], reason=ending[1])


def _repeats(objective: Objective, best: Point) -> bool:
    """Whether a second call gives the same ratio. Else the best point was only the luckiest."""
    model, first = objective.model, best.ratio if best.ratios is None else best.ratios
    again = np.divide(model.numerator(best.x), model.denominator(best.x))
    return np.allclose(again, first, rtol=FLOOR, atol=0.0, equal_nan=True)


def _standing(
    objective: Objective, best: Point, proof: Proof | None, meets: bool, known: Proof | None
) -> Proof | None:
    """The proof, unless the point beats it, or it rests on a sign that is not proved."""
    model = objective.model
    if proof and best.loss < best.sign * proof.bound and not meets:
        return None
    # Without a proof the sign is still worth a warning, where a linear programme can tell it.
    if not (proof or (objective.domain.compact and is_affine(model.denominator))):
        return None
    sign = positivity(model, best.x)
    if sign.lowest is not None:
        if proof and sign.affine and (model.engine or (known and known.multipliers)):
            raise negative_denominator(model, sign.lowest)  # as its solver would have met it
        warn(
            f"{model.name}.denominator is negative on a part of the domain. That part was not "
            "searched, so the result cannot be certified. Restrict the domain."
        )
    elif proof and (sign.proved or proof.multipliers is None):
        return replace(proof, bound=best.sign * min(best.loss, best.sign * proof.bound))
    return None
