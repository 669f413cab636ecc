"""How finely rounding lets the ratio be known at a point."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ratioopt._core.arrays import EPS, TINY, Array, inner
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import FEASIBLE, GAP, PROBE_SEED
from ratioopt._objectives import Objective, Point
from ratioopt.terms import Dot, Sum

_SAMPLES = 4
_SPILL = 100.0  # a projection that moves an entry this many times its size has mixed the units
# A numerator is 0 if moving x by this share of itself changes it as much. Solvers get no finer.
_COARSE = 1e-12
# An entry that tends to 0 has no size of its own, so it keeps this share of that of the start.
_OF_START = 1e-12
_LADDER = 10.0 ** np.arange(-18, 12)  # shares of x and of the start
_SHORT = 1e-8  # a longer step is taken only while the numerator has shown no change at all
_LEVEL, _RUNGS = 10.0, 4  # errors within this factor, over so many rungs, are no curvature
_NOISE_LEVELS = 100.0  # a numerator within this many of its rounding errors of 0 is 0
_GAIN = 1e-6  # the share of the unit that the test of stationarity takes for a gain
_MOST_WIDENING = 10.0  # of the unit of a ratio that is not 0, so that 1e-5 of it still counts
_FALLING = 1e-4  # of the start's denominator; above this, large data are spared the test
_CHEAP = 2**16  # entries of data that an evaluation may read, for that test to be made anyway
_MOST_NOISE = 1e-5  # as a share of the denominator, beyond which the ratio means nothing
_DOUBTFUL = 1e-3  # if a feasible point's error can move both parts by this share, so is their ratio


def resolved_unit(objective: Objective, start: Point, best: Point) -> float:
    """A size for the ratio against which no rounding error counts as a gain."""
    above, below = _changes(objective, start, best, 4 * EPS)
    above = max(above, _quantum(objective, start, best))
    if objective.model.methods and isinstance(terms := objective.model.numerator, Sum):
        # The terms of a recorded method may cancel, while a linear one hides their rounding.
        above = max(above, EPS * sum(abs(w * term._parts(best.x)[1]) for w, term in terms))
    zero = max(_NOISE_LEVELS * above, _changes(objective, start, best, _COARSE)[0])
    if abs(best.numerator) <= zero:
        return zero / best.denominator / _GAIN + TINY**0.5
    noise = (above + abs(best.ratio) * below) / best.denominator
    return min(_MOST_WIDENING * noise / _GAIN, _MOST_WIDENING * abs(best.ratio))


def has_lost_its_denominator(objective: Objective, start: Point, best: Point) -> bool:
    """Whether the denominator is mostly rounding, so that no test of the ratio means anything."""
    if objective.domain.discrete or _is_exact_enough(objective, best):
        return False
    below = best.each_denominator
    fallen = (below < _FALLING * start.each_denominator).any()
    if not fallen and objective.model.structure.cost > _CHEAP:
        return False
    sizes = 4 * EPS * np.abs(best.x) + TINY**0.25
    # The root of a rounding error is NaN half of the time, so a suspect gets more samples.
    rays = list(_nearby(objective, best, sizes, (1,), _SAMPLES**2 if fallen else _SAMPLES))
    if fallen and not any(rays):
        return bool(rays)  # it is defined at the point only by the luck of its rounding
    noisy = (
        p for p in chain(*rays) if (abs(p.each_denominator - below) > _MOST_NOISE * below).any()
    )
    # One of several ratios matters only if it moves their combined value.
    return any(
        best.ratios is None or not abs(p.loss - best.loss) <= _MOST_NOISE * abs(best.loss)
        for p in noisy
    )


def _is_exact_enough(objective: Objective, best: Point) -> bool:
    """Whether it is affine, and far above the rounding of its terms. That takes no samples."""
    below = objective.model.denominator
    if not isinstance(below, Sum) or [type(term) for _, term in below] not in ([], [Dot]):
        return False
    terms = inner(np.abs(below.gradient_at(best.x)), np.abs(best.x) + TINY**0.25)
    return EPS * (terms + abs(below.constant)) < GAP * best.denominator


def is_noise(
    objective: Objective, point: Point, last: Point | None = None, start: Point | None = None
) -> bool:
    """Whether the ratio, or its gain on `last`, is no more than a feasible point's own error.

    That is so where both parts nearly cancel, or where a huge numerator comes from a singular
    matrix. Given a `start`, only a point that differs from it in such a way is put to the test.
    """
    if not point.denominator or objective.domain.discrete:
        return False
    soared = start is not None and _FALLING * abs(point.ratio) > abs(start.ratio) > 0
    if start and not soared and point.denominator >= _FALLING * start.denominator:
        return False
    above, below = _changes(objective, point, point, FEASIBLE, _SAMPLES if start else 1)
    share = min(
        above / (abs(point.numerator) + TINY), np.inf if soared else below / point.denominator
    )
    gain = (last.loss - point.loss) / (abs(point.loss) + TINY) if last else np.inf
    return share > _DOUBTFUL or (share > GAP and 0 < 10 * gain < share)


def _quantum(objective: Objective, start: Point, best: Point) -> float:
    """The rounding of terms that cancel, which near x = 0 only a longer step shows.

    Second differences grow with the step, unless they are rounding (Moré and Wild, 2011). They
    leave out the point itself, which may lie beside a kink.
    """
    sizes = np.abs(best.x) + np.abs(start.x)
    sizes, bends = sizes + (sizes[sizes > 0].min() if sizes.any() else 1.0), []
    for share in _LADDER:
        rays = _nearby(objective, best, share * sizes, (1, 2, 3))
        seconds = [a.numerator - 2 * b.numerator + c.numerator for a, b, c in filter(None, rays)]
        bends.append(np.abs(seconds).max(initial=0.0))
        if len(last := bends[-_RUNGS:]) == _RUNGS and max(last) < _LEVEL * min(last):
            return max(last)
        if share > _SHORT and np.count_nonzero(bends) > _RUNGS:
            break
    return 0.0


def _changes(
    objective: Objective, start: Point, best: Point, share: float, count: int = _SAMPLES
) -> tuple[float, float]:
    """How much the numerator and the denominator change when x does by a `share` of itself."""
    sizes = share * (np.abs(best.x) + _OF_START * (np.abs(start.x).max() or 1.0))
    if objective.domain.orthonormal and share == _COARSE:
        sizes = sizes + EPS  # a decomposition leaves the same error in every entry
    points = [best, *chain(*_nearby(objective, best, sizes, (1,), count))]
    return (
        max(abs(point.numerator - best.numerator) for point in points),
        max(abs(point.denominator - best.denominator) for point in points),
    )


def _nearby(
    objective: Objective,
    best: Point,
    sizes: Array,
    multiples: tuple[int, ...],
    count: int = _SAMPLES,
) -> Iterator[list[Point]]:
    """Points along a few random rays, with no entry moved much further than its size.

    A ray on which the problem is undefined is empty.
    """
    geometry, rng = objective.domain._geometry(sizes), np.random.default_rng(PROBE_SEED)
    whole = objective.model.constraints if objective.model.structure.integer else None
    for step in sizes * rng.uniform(-1, 1, (count, *sizes.shape)):
        try:
            moved = [geometry.move(best.x, multiple * step)[0] for multiple in multiples]
            if whole:
                moved = [whole.clip(x.ravel()).reshape(x.shape) for x in moved]
                if any(whole.violation(x.ravel()) > FEASIBLE for x in moved):
                    continue  # a projection would take an integer programme
            points = [objective.evaluate(x, zero=np.inf) for x in moved]
        except ProblemError:
            yield []
        else:
            if (np.abs(points[0].x - best.x) <= _SPILL * (sizes + EPS * np.abs(best.x))).all():
                yield points
