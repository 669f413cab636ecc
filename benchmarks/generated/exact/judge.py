"""Check every claim of one solve, in exact arithmetic and without ratioopt."""

import math
import warnings
from fractions import Fraction

import numpy as np

from benchmarks.generated.exact.case import Case
from benchmarks.generated.exact.model import Model, exact
from benchmarks.generated.exact.simplex import Vector
from benchmarks.generated.outcomes import SOLVED, Outcome
from ratioopt import ConvergenceWarning, RatiooptError, Result, Status, solve

BOUND, FEASIBLE, REPORTED, ROUNDING = 1e-9, 1e-8, 1e-9, 1e-14

FAULTS = {
    "infeasible": "x violates a row or limit by over 1e-8 of its scale, or an integer is not whole",
    "false ratio": "the reported ratio is not the ratio at x",
    "false bound": "the bound cuts off the optimum by over 1e-9",
    "false status": "converged or certified and over 1e-6 off, unbounded, or called empty",
}
OUTCOMES = {
    "solved": "within 1e-6 of the optimum, with no fault",
    **FAULTS,
    "not converged": "over 1e-6 off, and says so",
    "error": "raised an exception",
}


def outcome(case: Case, solver: str = "auto", **budget: float | None) -> Outcome:
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            statement = case.state()
            result = solve(statement.problem, inner=solver, **budget)
        x = statement.point(result.x)
    except Exception as error:
        kind = "false status" if _calls_empty(error) else "error"
        return Outcome(kind, f"{error!r} ({case.description})")
    return judge(case, result, x)


def judge(case: Case, result: Result, x: np.ndarray) -> Outcome:
    """The first fault names the outcome, and the detail lists all of them."""
    model, best = case.model, case.optimum.value
    faults = _faults_of_point(model, x, result.ratio)
    if result.bound is not None:
        cut = model.sign * _relative(result.bound, best)
        if not cut <= BOUND:
            faults["false bound"] = f"the bound cuts off {cut:.1e}"
    off = abs(_relative(result.ratio, best))
    claimed = result.status is Status.CONVERGED or result.certified
    if result.status is Status.UNBOUNDED or (claimed and not off <= SOLVED):
        faults["false status"] = "the status is false"

    kind = next(iter(faults), "solved" if off <= SOLVED else "not converged")
    ending = result.status.name + " and certified" * result.certified
    findings = ", ".join([f"{result.solver} {ending}", f"{off:.1e} off", *faults.values()])
    return Outcome(kind, f"{findings} ({case.description})")


def _calls_empty(error: Exception) -> bool:
    message = str(error)
    return isinstance(error, RatiooptError) and "empty" in message and "may be" not in message


def _relative(value: float, truth: Fraction) -> float:
    if not math.isfinite(value):
        return value
    # Clipped, since a fraction beyond the range of floats does not convert.
    return float(max(-1e300, min((Fraction(value) - truth) / abs(truth), 1e300)))


def _faults_of_point(model: Model, x: np.ndarray, ratio: float) -> dict[str, str]:
    if x.shape != (model.n,) or not np.isfinite(x).all():
        return {"infeasible": f"x is {x}"}
    point, faults = exact(x), {}
    if any(v.denominator != 1 for v in point[model.n - model.integers :]):
        faults["infeasible"] = "an integer is not whole"
    if (violation := model.violation(point)) > FEASIBLE:
        faults["infeasible"] = f"a row or limit is violated by {float(violation):.1e}"
    if any(g(point) <= 0 for g in model.denominators):
        faults["false ratio"] = "a denominator is not positive at x"
    elif not _is_ratio_at(model, point, ratio):
        faults["false ratio"] = f"the ratio at x is {float(model.ratio(point))}, not {ratio}"
    return faults


def _is_ratio_at(model: Model, x: Vector, ratio: float) -> bool:
    """Where the products cancel, floating point cannot do better than their rounding."""
    true = model.ratio(x)
    f, g = next((f, g) for f, g in model.pairs if f(x) / g(x) == true)
    allowed = REPORTED * abs(true) + ROUNDING * (f.size(x) + abs(true) * g.size(x)) / g(x)
    return math.isfinite(ratio) and abs(Fraction(ratio) - true) <= allowed
