"""Checks of a split form. Its blocks are opaque, so it is judged by where its sweeps end."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np

from ratioopt._check.first_order import kkt_measure, least_measure
from ratioopt._check.neighbourhood import Improved, Neighbourhood
from ratioopt._core.arrays import TINY, Array, norm
from ratioopt._core.errors import ConvergenceWarning, NumericalError, ProblemError, warn
from ratioopt._core.tolerances import FEASIBLE
from ratioopt._driver.iterate import iterates
from ratioopt._objectives import Objective, Point, objective_of
from ratioopt.admm import State, sweeps
from ratioopt.admm._engine import cold_start, movement, sweep
from ratioopt.forms import Subproblem
from ratioopt.forms._hand_written import own_split
from ratioopt.solvers import ADMM
from ratioopt.solvers._scipy import has_constraints
from ratioopt.terms import Sum
from ratioopt.testing._faults import Faults

Mu = float | Literal["auto"]

# A right splitting may diverge at a small mu and crawl at a large one, so these are tried in turn.
_PENALTIES = 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 1e5, 1e6
_STIFF = 1e3, 1e5  # values of mu, in units of the curvature, at which sweeps follow the gradient
_LAG = 0.1  # the share of its own move by which one side of a constraint may trail the other
_DIVERGED = NumericalError, ProblemError, np.linalg.LinAlgError
_STARTS = 3
_WITNESSES = 2  # fixed points that are not stationary; one may be a saddle, or on a kink of g
_FACTORS = 0.5, 2.0, 4.0  # on the ratio at a fixed point: further values of λ
_ROUNDS, _SWEEPS = 100, 20  # toward a fixed point, and in each round
_PATIENCE = 20  # rounds in which the residual must halve
_AT_REST, _NEARLY = 1e-8, 1e-4  # residuals that end the sweeps, and that will do after the last
_MARGIN = 10.0  # of the residual: the `tol` to which a fixed point must be stationary


def split_faults(objective: Objective, points: list[Point]) -> Faults:
    subproblem = objective.surrogate(points[0])
    if ADMM().obstacle(subproblem):
        return
    splitting = subproblem.split()
    if splitting.answer not in splitting.blocks:
        yield "The split form must name the block that holds x, as Splitting(answer=...)."
    for name, constraint in splitting.constraints.items():
        left, right = constraint.left(splitting.start), constraint.right(splitting.start)
        if norm(left - right) > 1e-8 * norm(left):
            yield f"The split form's start violates its constraint {name!r}."
    if not any(_descends(subproblem, mu) for mu in (*_PENALTIES, "auto")):
        yield (
            "From a random point, 100 sweeps of the split form only raise f - λg, at any mu. Check "
            "its signs."
        )
    if not own_split(subproblem) or objective.domain.discrete:
        return
    what = "λg - f" if objective.sign < 0 else "f - λg"
    if _takes_lambda(objective, points) and all(_opposes(objective, p) for p in points[:_STARTS]):
        yield f"The split form's term in λ has the wrong sign. It must split {what}."
        return
    found: list[bool] = []
    for stationary in _stationary_or_not(objective, points):
        found.append(stationary)
        if found.count(False) == _WITNESSES:
            break
    # At a large mu the sweeps follow the gradient of whatever they split.
    stiff = _PENALTIES[-1] * max(1.0, subproblem.scale / (norm(subproblem.x) ** 2 or 1.0))
    if not found and (not _descends(subproblem, stiff) or _stalls(objective, points[0])):
        yield (
            "The split form's sweeps reach no fixed point, and even at a large mu they fail to "
            "descend from a point that is not stationary. Check its signs."
        )
    elif not found:
        warn(
            "The split form's sweeps came to rest at no mu, so its factors could not be tested. "
            "Try another small instance, with data of about unit size.",
            ConvergenceWarning,
        )
    elif found.count(False) >= min(_WITNESSES, len(found)):
        yield (
            f"The split form's fixed point is not stationary for {what}, so it splits another "
            "problem. Check each term's factor and sign, with λ = subproblem.ratio, and that each "
            "step divides by mu."
        )


def _descends(subproblem: Subproblem, mu: Mu) -> bool:
    """Whether the sweeps get below the start and stay there, which cycling ones do not."""
    splitting, project = subproblem.split(), subproblem.domain.project
    with suppress(*_DIVERGED):
        states = islice(_finite(sweeps(splitting, mu=mu)), 90, 100)
        values = (subproblem.value(project(state.x[splitting.answer])) for state in states)
        return all(value <= 1e-9 * subproblem.scale for value in values)
    return False


def _opposes(objective: Objective, point: Point) -> bool:
    """Whether doubling λ moves g the wrong way, over a few short steps.

    That shows a wrong sign even if every fixed point lies on a kink, where λ does not move it.
    """
    curvature = objective.surrogate(point).scale / (norm(point.x) ** 2 or 1.0)

    def ends(ratio: float, mu: float) -> tuple[float, list[Array]]:
        """g, and the two sides of each constraint."""
        splitting = _held(objective, ratio, point.x).split()
        *_, state = islice(_finite(sweeps(splitting, mu=mu)), _SWEEPS)
        sides = [
            np.array(np.broadcast_arrays(c.left(state.x), c.right(state.x)))
            for c in splitting.constraints.values()
        ]
        return objective.evaluate(state.x[splitting.answer]).denominator, sides

    def opposes(mu: float) -> bool:
        (g, sides), (other_g, other_sides) = ends(point.ratio, mu), ends(2 * point.ratio, mu)
        # While one block lags behind another, g may move either way.
        moves = map(np.subtract, other_sides, sides)
        in_step = all(norm(left - right) <= _LAG * norm(left) for left, right in moves)
        return in_step and np.sign(point.loss) * (other_g - g) < -FEASIBLE * g

    with suppress(*_DIVERGED):
        return all(opposes(each * curvature) for each in _STIFF)
    return False


def _stalls(objective: Objective, start: Point) -> bool:
    """Whether the solver gives up at a point that is far from stationary, whatever its mu."""
    path = iterates(
        objective,
        ADMM(mu="auto").minimise,
        objective.evaluate,
        lambda best, new: new if new.beats(best) else best,
        start,
    )
    with suppress(*_DIVERGED):
        for step in islice(path, _ROUNDS):
            if step.answer.settled:
                return not _is_stationary(objective, step.point.x, _NEARLY, start)
    return False


def _stationary_or_not(objective: Objective, points: list[Point]) -> Iterator[bool]:
    """For each fixed point that is found, as λ follows the ratio, and then as it is held."""
    penalties: list[Mu] = ["auto", *_PENALTIES]
    takes_lambda = _takes_lambda(objective, points)

    def following(x: Array) -> Subproblem:
        if (point := objective.evaluate(x)).loss == math.inf:
            raise NumericalError("The ratio is undefined.")
        return objective.surrogate(point)

    for point in points[:_STARTS]:
        ratios = [point.ratio]
        if end := _fixed_point(following, point.x, penalties):
            yield _is_stationary(objective, *end, point)
            # A vertex or a kink is stationary for a range of λ, so go on until that range ends.
            ratios = [factor * objective.evaluate(end[0]).ratio for factor in _FACTORS]
        for ratio in ratios if takes_lambda else ():
            held = partial(_held, objective, ratio)
            if (end := _fixed_point(held, point.x, penalties[:1])) and _has_tangent(held(end[0])):
                yield _is_stationary(_as_objective(held(end[0])), *end, point)


def _held(objective: Objective, ratio: float, x: Array) -> Subproblem:
    return Subproblem(objective.model.problem, x, ratio, _compiled=objective.model)


def _takes_lambda(objective: Objective, points: list[Point]) -> bool:
    """Whether λ can be set freely. It cannot if the blocks work it out from `subproblem.x`."""
    if objective.model.kind != "ratio":
        return False
    x, ratio = points[0].x, points[0].ratio
    first = _held(objective, ratio, x).split()

    def differs(other: Subproblem) -> bool:
        # A small mu may threshold every difference away.
        for start in (cold_start(first, mu) for mu in (1.0, 1e3, 1e6)):
            a, b = (sweep(each, start).state.x for each in (first, other.split()))
            if not all(np.array_equal(a[name], b[name]) for name in a):
                return True
        return False

    with suppress(*_DIVERGED):
        return differs(_held(objective, 2 * ratio, x)) or not differs(
            _held(objective, ratio, points[-1].x)
        )
    return False


def _has_tangent(subproblem: Subproblem) -> bool:
    """Whether the subtracted terms are smooth at x. If not, a right tangent may hide a descent."""
    subtracted, x = Sum(pair for pair in subproblem.terms if pair[0] < 0), subproblem.x
    step = _NEARLY * np.abs(x).max() * np.cos(np.arange(x.size)).reshape(x.shape)
    with suppress(ProblemError):
        ahead, behind = subtracted.gradient_at(x + step), subtracted.gradient_at(x - step)
        return norm(ahead - behind) <= math.sqrt(_NEARLY) * norm(ahead)
    return False


def _fixed_point(
    subproblem_at: Callable[[Array], Subproblem], x: Array, penalties: list[Mu]
) -> tuple[Array, float] | None:
    """With its residual. The mu that reaches it moves to the front, to be tried first next time."""
    for mu in penalties:
        with suppress(*_DIVERGED):
            end, residual = _swept(subproblem_at, x, mu)
            if residual <= _NEARLY:
                penalties.insert(0, penalties.pop(penalties.index(mu)))
                return end, residual
    return None


def _swept(subproblem_at: Callable[[Array], Subproblem], x: Array, mu: Mu) -> tuple[Array, float]:
    state, fastest, residuals = None, TINY, list[float]()
    for _ in range(_ROUNDS):
        splitting = (subproblem := subproblem_at(x)).split()
        before = cold_start(splitting, mu)
        if state:
            before = replace(state, x={**before.x, **{n: state.x[n] for n in splitting.blocks}})
        *_, state = islice(_finite(sweeps(splitting, mu=mu, warm_start=before)), _SWEEPS)
        x = subproblem.domain.project(state.x[splitting.answer])
        # Too large a mu freezes the blocks anywhere. Those that come to rest have slowed down.
        fastest = max(fastest, speed := movement(state, before))
        residuals.append(max(state.primal, state.dual, speed, speed / fastest))
        earlier = min(residuals[:-_PATIENCE], default=math.inf)
        if residuals[-1] <= _AT_REST or 2 * min(residuals[-_PATIENCE:]) > earlier:
            break
    return x, residuals[-1]


def _finite(path: Iterator[State]) -> Iterator[State]:
    for state in path:
        if not math.isfinite(state.primal + state.dual):
            raise NumericalError("The sweeps diverged.")
        yield state


def _as_objective(subproblem: Subproblem) -> Objective:
    """The subproblem as a ratio over 1, whose value at its x is its scale."""
    shifted = (subproblem.terms + (subproblem.scale - subproblem.value(subproblem.x))).expanded()
    model = replace(subproblem._model, numerator=shifted, denominator=Sum([], 1.0), sign=1.0)
    return objective_of(model)


def _is_stationary(objective: Objective, x: Array, residual: float, start: Point) -> bool:
    """False only on evidence: a descent from x to a better point, or a programme's measure."""
    with suppress(ProblemError):
        if (point := objective.evaluate(x)).loss == math.inf:
            return True
        unit = max(abs(point.ratio), _NEARLY * abs(start.ratio))
        near = Neighbourhood(
            objective, point, _MARGIN * max(residual, _AT_REST), unit, thorough=True
        )
        if objective.model.constraints and has_constraints(near.subproblem):
            return not near.small < kkt_measure(near.subproblem, near.geometry.units)[0] < math.inf
        try:
            for here in islice(near.descent(near.loss, point.x), 1):
                if (measure := near.measure(here)) > near.small:
                    least_measure(near, measure, exhaustive=False)
        except Improved:
            return False
    return True
