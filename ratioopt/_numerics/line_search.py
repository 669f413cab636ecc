"""Where a descent moves, and Armijo's line search there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ratioopt._core.arrays import Array, finite_slope, inner, norm
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import SHORT_OF_A_POLE

Operator = Callable[[Array], Array]

ARMIJO = 1e-4  # the customary share of the predicted decrease that a step must achieve
_MAX_TRIALS = 60  # enough to halve a step to nothing
_LEAST_CUT, _MOST_CUT = 0.5, 0.05  # limits on a parabola's advice, which a kink misleads
_STRAIGHT = 0.85  # a step that achieves this share of its prediction has met no curvature yet
_EXTENSIONS = 3.0 ** np.arange(1, 13)
_BISECTIONS = 8  # they narrow the widest cut to about 1%


def _same(v: Array) -> Array:
    return v


@dataclass(frozen=True)
class Face:
    """The directions that are open at one point of a set.

    Attributes
    ----------
    slope : ndarray
        The gradient, as far as it counts along them.
    steepest : callable
        Maps a slope to the direction of steepest ascent, in the metric of the space.
    transport : callable
        Carries a vector from a nearby point to this one.
    contains : callable
        Whether an earlier step lay within this face.
    """

    slope: Array
    steepest: Operator = _same
    transport: Operator = _same
    contains: Callable[[Array], bool] = lambda step: True


class Space:
    """A set with a metric, as a descent sees it. This base is all arrays, with one unit.

    Attributes
    ----------
    units : float or ndarray
        The length of a large step, for each variable.
    preconditioned : bool
        Whether the metric estimates the Hessian, so that the steepest step has the right length.
    guarded : bool
        Whether the function may be undefined or vertical somewhere, as a logarithm is on a
        boundary. Such a trial then counts as too far.
    singular : bool
        Whether a line search has found the function so on a boundary.
    exact : bool
        Whether steps within a face stay in the set. If not, the slope itself is the last resort.
    """

    preconditioned = guarded = singular = False
    exact = True

    def __init__(self, units: Array | float) -> None:
        self.units = units

    def face(self, x: Array, gradient: Array) -> Face:
        return Face(gradient, lambda v: self.units**2 * v)

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        """The point reached, and the step as it was really taken."""
        return x + step, step

    def reach(self, x: Array, direction: Array) -> float:
        """The multiple of `direction` at which it meets a new boundary."""
        return math.inf

    def length(self, step: Array) -> float:
        return norm(step / self.units)


@dataclass(eq=False)
class Position:
    """A point of a descent. Its gradient is computed only if it is asked for."""

    x: Array
    value: float
    step: Array
    space: Space
    derivative: Operator

    @cached_property
    def gradient(self) -> Array:
        return self.derivative(self.x)

    @cached_property
    def face(self) -> Face:
        return self.space.face(self.x, finite_slope(self.gradient))

    @property
    def steepness(self) -> float:
        """The greatest rate of descent for each unit of length."""
        return self.space.length(self.face.steepest(self.face.slope))


def backtrack(
    value: Callable[[Array], float], here: Position, direction: Array, enough: float
) -> Position | None:
    """Shorten a step until it descends, or promises less than `enough`."""
    space, slope = here.space, here.face.slope
    promise, reach = -inner(slope, direction), space.reach(here.x, direction)
    length = too_long = 1.0
    for _ in range(_MAX_TRIALS):
        x, step = space.move(here.x, length * direction)
        trial, fault = _try(value, here, x, step)
        if trial.value == math.inf and length >= reach:
            space.singular, step = True, SHORT_OF_A_POLE * step
            trial, fault = _try(value, here, here.x + step, step)
        rise = trial.value - here.value
        if rise < ARMIJO * min(inner(slope, step), 0.0):
            if length < 1:
                return _bisected(value, here, direction, trial, length, too_long)
            return _extended(value, here, direction, trial)
        vertex = length * promise / (2 * (rise + length * promise))  # of the fitted parabola
        shorter = length * (min(vertex, _LEAST_CUT) if vertex > _MOST_CUT else _MOST_CUT)
        too_long, length = length, reach if shorter < reach < length else shorter
        if length * promise <= enough:
            break
    if fault:  # even the shortest step met it
        raise fault
    return None


def _bisected(
    value: Callable[[Array], float],
    here: Position,
    direction: Array,
    found: Position,
    short: float,
    long: float,
) -> Position:
    """Go on until the slope has eased. BFGS then learns of kinks (Lewis and Overton, 2013)."""
    for _ in range(0 if here.space.preconditioned else _BISECTIONS):
        steep = _STRAIGHT * inner(here.face.slope, found.step)
        if found.value - here.value > steep or inner(found.face.slope, found.step) > steep:
            break
        middle = math.sqrt(short * long)
        trial, _ = _try(value, here, *here.space.move(here.x, middle * direction))
        if trial.value - here.value < ARMIJO * min(inner(here.face.slope, trial.step), 0.0):
            found, short = trial, middle
        else:
            long = middle
    return found


def _extended(
    value: Callable[[Array], float], here: Position, direction: Array, found: Position
) -> Position:
    """Lengthen a step while it gains as much as a straight line would, as Wolfe's rule asks."""
    for length in [] if here.space.preconditioned else _EXTENSIONS:
        if found.value - here.value > _STRAIGHT * inner(here.face.slope, found.step):
            break
        trial, _ = _try(value, here, *here.space.move(here.x, length * direction))
        if not trial.value < found.value:
            break
        found = trial
    return found


def _try(
    value: Callable[[Array], float], here: Position, x: Array, step: Array
) -> tuple[Position, ProblemError | None]:
    trial, guarded = Position(x, math.inf, step, here.space, here.derivative), here.space.guarded
    try:
        level = value(x)
        if not (guarded and level < here.value) or np.isfinite(trial.gradient).all():
            trial.value = level if level > -math.inf else math.inf
    except ProblemError as fault:
        if not guarded:
            raise
        return trial, fault
    return trial, None
