"""The first-order measure: the share of the ratio that the steepest direction gains in one unit.

At a kink the gradient is large although the point is optimal. So kinks in terms are enveloped,
those of plain methods get a bundle of gradients, and constraints get a programme.
"""

import copy
import math
from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ratioopt._check.envelopes import Envelopes
from ratioopt._check.neighbourhood import Neighbourhood
from ratioopt._conic import Multipliers, NoConicForm, proximal_step
from ratioopt._core.arrays import Array, as_columns, finite_slope, norm
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.lbfgs import Pairs
from ratioopt._numerics.line_search import Position
from ratioopt.forms import Subproblem
from ratioopt.forms._local import Linearised
from ratioopt.terms import Term

CHEAP = 2**18  # entries of data that an evaluation may read, for the whole examination
_STEPS = 30, 5, 300  # of a descent: at least, for each variable, and at most
_WORK, _FEWEST_STEPS = 2**30, 20  # multiply-adds that all steps may take, unless that is fewer
_LAST_STEPS = 3
_ROUNDS = 25  # of the method of multipliers
_REACH = 1e-6  # in units: a gradient from this near is a subgradient here, but for a small error
_BUNDLE = 10, 2, 60  # gradients: at least, for each variable, and at most


def kkt_measure(subproblem: Subproblem, units: Array) -> tuple[float, Multipliers | None]:
    """The measure under constraints, and the multipliers of Karush, Kuhn and Tucker.

    The first-order model keeps the convex kinks and the linear constraints, and takes tangents to
    all else. With a proximal term, its step is what the multipliers leave of the gradient.
    """
    data, scale = subproblem._model.constraints, subproblem.scale
    assert data is not None
    try:
        model = Linearised(data, subproblem.x, units, scale)
        terms = model.objective(subproblem.terms) * (1 / scale)
    except (NoConicForm, ProblemError):
        return math.inf, None
    step = proximal_step(model, terms, units)
    if step.outcome != "solved" or step.x is None:
        return math.inf, None
    return norm((step.x - subproblem.x) / units), step.times(scale).multipliers


def least_measure(near: Neighbourhood, measure: float, *, exhaustive: bool) -> tuple[float, Term]:
    """The least measure found at no noticeable gain, and the smooth model that has it."""
    cost = near.objective.model.structure.cost
    x, kinks, (least, each, most) = near.best.x, Envelopes.of(near), _STEPS
    steps = min(least + each * x.size, most)
    allowed = max(int(_WORK / (cost * as_columns(x).shape[1] + 1)), _FEWEST_STEPS)
    if kinks is None:
        # Going on past a small measure finds the shallow valleys of correlated variables.
        for here, slope in islice(_measured(near, near.loss, x, cost), min(steps, allowed)):
            if here.value < near.target:  # a gain that projecting undid is no evidence either way
                return measure, near.loss
            measure, x = min(measure, slope), here.x
            if measure <= near.small and not exhaustive:
                break
        if measure > near.small and cost <= CHEAP:
            measure = min(measure, _by_bundle(near, x))
        return measure, near.loss
    for _ in range(_ROUNDS):
        path = _measured(near, kinks.model, x, cost, kinks.pairs)
        for here, slope in islice(path, min(steps // 2, allowed)):
            allowed -= 1
            if slope <= max(near.small / 3, kinks.accuracy(here.value)):
                break
        x = here.x
        near.visit(x)
        # The model is nowhere above the objective, so nothing near its minimum beats that by much.
        if slope <= near.small and here.value >= near.target:
            return slope, kinks.model
        if allowed <= 0:
            break
        kinks = kinks.updated(x, here.value)
    return measure, near.loss


def _measured(
    near: Neighbourhood, model: Term, x: Array, cost: float, pairs: Pairs | None = None
) -> Iterator[tuple[Position, float]]:
    """A descent with its measure at each point.

    On large data the units are rough, and overrate steep directions. There the gain of the last few
    steps also gives the measure, since it is half its square at the true curvature.
    """
    values: deque[float] = deque(maxlen=_LAST_STEPS + 1)
    for here in near.descent(model, x, pairs):
        values.append(here.value)
        measure = near.measure(here)
        if cost > CHEAP and len(values) > _LAST_STEPS:
            measure = min(measure, math.sqrt(2 * (values[0] - here.value) / near.unit))
        yield here, measure


def _by_bundle(near: Neighbourhood, x: Array) -> float:
    """The least convex combination of the gradients very near x (Goldstein, 1977).

    It serves for the kinks of plain methods, of which nothing else is known.
    """
    geometry, bundle, trial, measure = copy.copy(near.geometry), [], x, math.inf
    geometry.probe = _REACH  # a boundary further off must not cancel a gradient
    least, each, most = _BUNDLE
    for _ in range(min(least + each * x.size, most)):
        try:
            face = geometry.face(x, finite_slope(near.loss.gradient_at(trial)))
        except ProblemError:
            break
        slope = face.steepest(face.slope) / geometry.units / near.unit
        if not math.isfinite(norm(slope)):  # the trial has reached the limit of a logarithm
            trial = geometry.move(x, (trial - x) / 2)[0]
            continue
        bundle.append(slope)
        direction = _shortest_combination(bundle)
        measure, last = norm(direction), measure
        if measure <= near.small or not measure < last:
            break
        trial = geometry.move(x, -_REACH / measure * direction * geometry.units)[0]
    return measure


def _shortest_combination(bundle: list[Array]) -> Array:
    stack = np.reshape(bundle, (len(bundle), -1))
    lengths = np.linalg.norm(stack, axis=1)
    if len(bundle) == 1 or not lengths.all():
        return bundle[lengths.argmin()]
    from scipy.optimize import nnls

    # The extra row asks for weights that sum to one; rescaling afterwards makes that exact.
    system = np.vstack([np.linalg.qr(stack.T / lengths, mode="r"), lengths.min() / lengths])
    try:
        weights = nnls(system, np.eye(len(system))[-1], maxiter=50 * len(bundle))[0] / lengths
    except (RuntimeError, np.linalg.LinAlgError):
        return bundle[lengths.argmin()]
    return (weights @ stack / weights.sum()).reshape(bundle[0].shape)
