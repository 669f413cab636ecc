"""Checks of a problem: its derivatives, its forms and its hooks."""

import math
from itertools import islice

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.errors import SolverMismatchError
from ratioopt._core.inputs import as_rng
from ratioopt._driver.derivatives import components
from ratioopt._model import compile_problem, model_of
from ratioopt._model.model import infeasibility
from ratioopt._numerics.differences import slope_mismatch
from ratioopt._objectives import Objective, Point, objective_of
from ratioopt._problem import RatioProblem
from ratioopt.domains._geometry import aside
from ratioopt.forms import Subproblem
from ratioopt.problems import CvxpyRatio
from ratioopt.terms import Constant, Penalty
from ratioopt.testing._faults import SLOPE_TOLERANCE, Faults, report
from ratioopt.testing._operators import domain_checks, penalty_checks
from ratioopt.testing._splittings import split_faults


def check_problem(problem: RatioProblem, *, rng: int | np.random.Generator | None = 0) -> None:
    """Test a problem at random points of its domain. Give it a small instance.

    It covers the domain's projection, the values and their derivatives, each penalty's prox and
    weights, the agreement of the smooth, split and majoriser forms with the true ``f - λg``, and
    the hooks: feasible starts, neighbours and refinements, a true bound, a faithful reduction.
    A hand-written splitting is swept to its fixed points, which must be stationary.

    Parameters
    ----------
    problem : RatioProblem
        An instance of a subclass, or a built-in problem.
    rng : int, numpy.random.Generator or None
        The seed for random draws. None takes a fresh one.

    Raises
    ------
    CheckError

    Warns
    -----
    ConvergenceWarning
        If a hand-written splitting descends, but no fixed point of it was found to test.
    """
    generator, name = as_rng(rng), type(problem).__name__
    if isinstance(problem, CvxpyRatio):  # it has no code of the user's, and cvxpy checks the rest
        return problem._check()
    # Each stage relies on the one before.
    report(name, [_declaration_faults(problem)])
    objective = objective_of(compile_problem(problem))
    report(name, domain_checks(objective.domain, generator))
    points: list[Point] = []
    report(name, [_value_faults(objective, generator, points)])
    subproblem = objective.surrogate(points[0])
    checks = [
        _gradient_faults(objective, points, generator),
        _smooth_faults(subproblem, points, generator),
        _majoriser_faults(subproblem, points),
        split_faults(objective, points),
        _hook_faults(objective, points, generator),
        _reduction_faults(problem, objective, points),
    ]
    for _, term in subproblem.terms.terms:
        if isinstance(term, Penalty) and not isinstance(term.of, Constant):
            checks += penalty_checks(term, term.of(points[0].x).shape, generator)
    report(name, checks)


def _declaration_faults(problem: RatioProblem) -> Faults:
    compile_problem(problem)
    yield from ()


def _value_faults(objective: Objective, rng: np.random.Generator, points: list[Point]) -> Faults:
    """Fills `points` with random ones at which the ratio is defined."""
    for _ in range(20):
        point = objective.evaluate(objective.domain.random(rng))
        if not math.isclose(objective.evaluate(point.x).loss, point.loss, rel_tol=1e-9):
            yield (
                "The ratio differs between two calls at one point. Keep no state, and draw no "
                "noise."
            )
        points += [point] * (point.loss < math.inf)
    if not points:
        yield "The denominator is zero, or a value is infinite, at every random point."


def _gradient_faults(objective: Objective, points: list[Point], rng: np.random.Generator) -> Faults:
    for point in [] if objective.domain.discrete else points[:3]:
        subproblem, x = objective.surrogate(point), point.x
        geometry = objective.domain._geometry(subproblem.units())
        x = aside(geometry, x, rng)
        for term in components(objective, point):
            gradient = term.gradient_at(x)
            if fault := slope_mismatch(term.value_at, gradient, x, geometry, rng, SLOPE_TOLERANCE):
                yield f"The gradient of {term} is wrong: {fault}."


def _smooth_faults(subproblem: Subproblem, points: list[Point], rng: np.random.Generator) -> Faults:
    form = subproblem.smooth(1e-2)
    if form.domain.discrete:
        return
    x = form.domain.retract(subproblem.x, 0.1 * (points[-1].x - subproblem.x))
    geometry = form.domain._geometry(subproblem.units())
    if mismatch := slope_mismatch(form.value, form.gradient(x), x, geometry, rng, SLOPE_TOLERANCE):
        yield f"The smooth form's gradient does not match its value: {mismatch}."
    sharp = subproblem.smooth(1e-9)
    if sharp.domain is subproblem.domain:
        change, true = sharp.value(x) - sharp.value(subproblem.x), subproblem.value(x)
        if abs(change - true) > 1e-6 * (subproblem.scale + abs(true)):
            yield (
                f"With almost no smoothing the smooth form changes by {change:.6g}, but f - λg by "
                f"{true:.6g}."
            )


def _majoriser_faults(subproblem: Subproblem, points: list[Point]) -> Faults:
    try:
        form = subproblem.majoriser()
    except SolverMismatchError:
        return
    x = subproblem.x
    for point in points:
        # Staying above f - λg on both sides of x, ever closer, is what touching means.
        for share in (1.0, 0.1, 1e-3, -1e-3):
            other = subproblem.domain.retract(x, share * (point.x - x))
            change, true = form.value(other) - form.value(x), subproblem.value(other)
            if change < true - 1e-7 * (subproblem.scale + abs(true)):
                yield (
                    f"The majoriser changes by {change:.6g}, which is below the {true:.6g} of f - "
                    "λg."
                )


def _hook_faults(objective: Objective, points: list[Point], rng: np.random.Generator) -> Faults:
    model, x = objective.model, points[0].x
    refined = model.refine(x)
    proposals: dict[str, list[Array]] = {
        "starts": list(islice(model.starts(rng), 20)),
        "neighbours": list(islice(model.neighbours(x, rng), 20)),
        "refine": [] if refined is None else [refined],
    }
    known = list(points)
    for hook, proposed in proposals.items():
        for other in map(np.asarray, proposed):
            if other.shape != x.shape or not infeasibility(objective.domain, other) <= 1e-8:
                yield (f"{model.name}.{hook} gives a point that is not in {objective.domain}.")
            known.append(objective.evaluate(other))
    best = min(known, key=lambda point: point.loss)
    for point in (points[0], best):
        bound = model.bound(point.x)
        if bound is not None and best.loss < best.sign * bound - 1e-9 * abs(bound):
            yield (
                f"{model.name}.bound gives {bound:.8g}, but a point has the ratio {best.ratio:.8g}."
            )
    if (sample := model.problem.sample(rng)) and model_of(sample).domain.shape != x.shape:
        yield f"{model.name}.sample changes the domain."


def _reduction_faults(problem: RatioProblem, objective: Objective, points: list[Point]) -> Faults:
    for point in [] if objective.model.span is None else points[:3]:
        whole = objective_of(model_of(problem))
        ratio = whole.evaluate(whole.model.packing.pack(objective.model.invert(point.x))).ratio
        if not math.isclose(ratio, point.ratio, rel_tol=1e-7, abs_tol=0 if point.ratio else 1e-7):
            yield (
                f"The reduced problem has the ratio {point.ratio:.8g} where the original has "
                f"{ratio:.8g}."
            )
