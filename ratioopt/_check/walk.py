"""Walks from a point toward infinity, across a plateau, and toward an open set's boundary."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ratioopt._check.neighbourhood import Improved, Neighbourhood
from ratioopt._core.arrays import EPS, Array, norm
from ratioopt._core.errors import ProblemError
from ratioopt._core.result import Status
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._objectives import Objective, Point
from ratioopt.terms import Capped
from ratioopt.terms._tree import leaves

_STRIDES = 10.0 ** np.arange(-3, 17)  # in units, out to where x itself is lost in rounding
_UPHILL = 1e-3  # a walk ends where it has lost this share of a noticeable gain
_LEVELLED = 1e-3  # its last strides gain under this share of all, if the ratio has a limit
_TAIL = 5  # the last strides, whose spread is rounding
_UNBLOCKED = 0.25  # the least share of its last stride that an endless walk really goes
_OUTGROWN = 1e4  # x has left the scale of its start
_ROUNDED_AWAY = 4 * EPS  # of the ratio
_DISTANCES = 10.0 ** np.arange(-2, 4)  # in sizes of x: from beside it to far outside its region
_MARGINS = 1e2, 1e4  # two steps inward, in margins
_MATTERS = 1e-6  # the share of the ratio that the first must lose, for the margin to matter
# The first step's loss as a share of the second's is 0.01 where the ratio is smooth up to the
# boundary, and 1 where it grows there as a logarithm does.
_SMOOTH, _STEADY = 0.02, 0.5
_AT_THE_BOUNDARY = "The ratio keeps improving toward the boundary, where no point attains it."


def walk(near: Neighbourhood, start: Point, *, every_variable: bool) -> bool:
    """Follow some rays while they lose nothing. Return whether one gains all the way out."""
    x, units = near.best.x, near.geometry.units
    rays = [] if near.objective.domain.compact else [x, x - start.x]
    for here in near.descent(near.loss, x):
        rays.append(-here.face.steepest(here.face.slope))
        break
    if every_variable:
        axes = np.eye(x.size).reshape(-1, *x.shape) * units
        rays += [*axes, *-axes]
    endings = [_follow(near, ray / near.geometry.length(ray)) for ray in rays if ray.any()]
    return True in endings or gains_without_end(near.objective, start, near.best)


def _follow(near: Neighbourhood, ray: Array) -> bool:
    """Whether the ratio gains along a ray all the way out, toward a limit."""
    x, found = near.best.x, None
    last, losses = x, [near.best.loss]
    for length in _STRIDES:
        point = near.geometry.move(x, length * ray)[0]
        if np.array_equal(point, last):
            if last is x and not near.geometry.exact and length < _OUTGROWN:
                continue  # a projection may be flat along a variable that takes few values
            break
        try:
            losses.append(near.visit(last := point))
        except Improved as better:
            found = found or better
            losses.append(better.point.loss)
        if losses[-1] > min(losses) + _UPHILL * near.noticeable:
            break
    size = np.abs(ray).max()  # beside a pole, the ray's squares underflow
    reached = norm((last - x) / size) / norm(_STRIDES[-1] * ray / size)
    endless = reached > _UNBLOCKED and _tends_to_a_limit(near, last, losses)
    if found:
        raise Improved(found.point, endless=endless)
    return endless


def _tends_to_a_limit(near: Neighbourhood, far: Array, losses: list[float]) -> bool:
    gain, unrest = losses[0] - losses[-1], np.ptp(losses[-_TAIL:])
    if not unrest <= max(_LEVELLED * gain, _UPHILL * near.noticeable):
        return False  # perhaps unbounded, which is for the solver to show
    # A ratio that ignores the size of x attains its limit at any size.
    nearer = far * ((norm(near.best.x) or 1.0) / norm(far))
    inward = near.visit(nearer) if near.objective.domain.projects else math.inf
    return bool(min(gain, inward - losses[-1]) > _ROUNDED_AWAY * near.unit + _TAIL * unrest)


def gains_without_end(objective: Objective, start: Point, best: Point) -> bool:
    """Whether x has left its start far behind, and the ratio is no worse further out."""
    step = best.x - start.x
    if objective.domain.compact or norm(step) <= _OUTGROWN * (norm(start.x) or 1.0):
        return False
    try:
        # A ratio that ignores the size of x is as good at the size of the start.
        inward = objective.evaluate(best.x * ((norm(start.x) or 1.0) / norm(best.x)))
        outward = objective.evaluate(start.x + 10 * step)
    except ProblemError:
        return False
    rounding = _ROUNDED_AWAY * abs(best.loss)
    further = norm(outward.x - start.x) > 2 * norm(step)
    return further and outward.loss <= best.loss + rounding < inward.loss - _OUTGROWN**2 * rounding


def beyond_the_margin(objective: Objective, best: Point) -> tuple[Status, str] | None:
    """The ending, if an open set was solved up to a margin, and the ratio gains beyond that."""
    if not (packing := objective.model.packing).has_margin:
        return None
    x = packing.unpack(best.x)
    with suppress(ProblemError):
        near, far = (objective.evaluate(packing.pack(packing.inward(x, m))).loss for m in _MARGINS)
        first, second = near - best.loss, far - near
        if first > _MATTERS * abs(best.loss) and first > _SMOOTH * second:
            steady = first > _STEADY * second
            return (Status.UNBOUNDED, "") if steady else (Status.STALLED, _AT_THE_BOUNDARY)
    return None


def is_on_a_plateau(objective: Objective, start: Point, best: Point) -> bool:
    """Whether nothing that was seen says where an optimum is.

    A point with worse ones around it is a local optimum, however level it is. So is any point of
    a ratio that is truly constant.
    """
    if objective.domain.discrete or best.loss != start.loss:
        return False
    capped = any(isinstance(term, Capped) for _, term in leaves(objective.loss(best)))
    if not (capped or objective.model.structure.methods):
        return False
    with suppress(ProblemError):
        around = list(_around(objective, best.x))
        return (capped or _has_lost_its_slope(objective, best, around[0])) and all(
            objective.evaluate(x).loss in (best.loss, np.inf) for x in around
        )
    return False


def _has_lost_its_slope(objective: Objective, best: Point, beside: Array) -> bool:
    """Asked beside the best point, since values that are cached there would raise no flag."""
    parts, flags = objective.surrogate(best)._surrogate.parts, []
    with np.errstate(under="call", over="call", call=lambda kind, _: flags.append(kind)):
        slopes = [part.gradient_at(beside) for part in parts]
    steepest = float(np.abs(slopes).max())
    negligible = steepest * (norm(best.x) or 1.0) <= EPS * abs(best.numerator)
    return negligible and bool(steepest or flags)


def _around(objective: Objective, x: Array) -> Iterator[Array]:
    geometry = objective.domain._geometry(np.ones(x.shape))
    rng, size = np.random.default_rng(PROBE_SEED), np.abs(x).max() or 1.0
    for distance in _DISTANCES:
        step = distance * size * rng.standard_normal(x.shape)
        yield geometry.move(x, step)[0]
        yield geometry.move(x, -step)[0]
