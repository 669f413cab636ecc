"""Limited-memory BFGS (Liu and Nocedal, 1989), within the faces of a set."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ratioopt._core.arrays import EPS, Array, inner
from ratioopt._numerics.line_search import Face, Operator, Position, Space, backtrack

Pairs = deque[tuple[Array, Array, float]]
Scalars = TypeVar("Scalars", float, Array)

LONG_MEMORY = 40  # pairs: as many as a small problem has variables, so correlation does not slow it
_FIRST_STEP = 0.3  # in units, where no curvature is known
_LONGEST_STEP = 3.0  # in units, before the line search extends it
_BACKTRACKING = 1e-3  # a line search gives up at this share of the least gain worth a step


def new_pairs(count: int = 12) -> Pairs:
    return deque(maxlen=count)


def lbfgs(
    value: Callable[[Array], float],
    gradient: Operator,
    x: Array,
    space: Space,
    *,
    enough: float,
    pairs: Pairs | None = None,
) -> Iterator[Position]:
    """Yield the start, and then ever lower points, until a step promises less than `enough`.

    `pairs` carries curvature from one call to the next, and is updated in place.
    """
    pairs = new_pairs() if pairs is None else pairs
    here = Position(x, value(x), 0 * x, space, gradient)
    yield here
    while True:
        face = here.face
        for pair in [pair for pair in pairs if not face.contains(pair[0])]:
            del pairs[[id(each) for each in pairs].index(id(pair))]
        informed = bool(pairs) or space.preconditioned
        direction = -face.transport(_inverse_hessian(face, pairs, space))
        if not (length := space.length(direction)) > 0:
            return
        if informed and 0 <= -inner(face.slope, direction) <= enough:
            return
        # A small gradient says nothing of the distance to go, until its curvature is known.
        allowed = (
            min(length, 1.0 if space.preconditioned else _LONGEST_STEP) if informed else _FIRST_STEP
        )
        least = max(_BACKTRACKING * enough, EPS * abs(here.value))
        found = _search(value, here, allowed / length * direction, least)
        if found is None and not pairs and not space.exact:
            found = _search(value, here, -allowed / space.length(face.slope) * face.slope, least)
        if found is None:
            if not pairs:
                return
            pairs.clear()
            continue
        yield found
        step = found.face.transport(found.step)
        change = found.face.slope - found.face.transport(face.slope)
        if (curvature := inner(step, change)) > EPS * abs(inner(step, face.slope)):
            pairs.append((step, change, curvature))
        elif space.preconditioned:
            pairs.clear()
        here = found


def _search(
    value: Callable[[Array], float], here: Position, direction: Array, least: float
) -> Position | None:
    descends = inner(here.face.slope, direction) < 0
    return backtrack(value, here, direction, least) if descends else None


def _inverse_hessian(face: Face, pairs: Pairs, space: Space) -> Array:
    """Its product with the slope."""
    if not pairs:
        return face.steepest(face.slope)
    step, change, curvature = pairs[-1]
    if space.preconditioned:
        scale = curvature / (inner(change, face.steepest(change)) or curvature)
    else:  # the longer of the two usual guesses, as BFGS is slow to lengthen a short one
        scale = space.length(step) ** 2 / curvature
    return two_loops(face.slope, pairs, lambda v: face.steepest(v) * scale, inner)


def two_loops(
    slope: Array,
    pairs: Sequence[tuple[Array, Array, Scalars]],
    first_guess: Operator,
    dot: Callable[[Array, Array], Scalars],
) -> Array:
    """The inverse Hessian times the slope, from a first guess at it and the pairs that correct it.

    For many descents at once, each row is a vector, and `dot` and the curvatures give columns. A
    pair with an infinite curvature has no effect.
    """
    shares = []
    for step, change, curvature in reversed(pairs):
        shares.append(dot(step, slope) / curvature)
        slope = slope - shares[-1] * change
    result = first_guess(slope)
    for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        result = result + (share - dot(change, result) / curvature) * step
    return result
