"""Evidence that a ratio has no optimum. An unbounded subproblem is none: only the ratio counts."""

from ratioopt._core.arrays import norm
from ratioopt._core.result import Status
from ratioopt._objectives import Point
from ratioopt.domains import Domain

AT_INFINITY = (
    "The ratio keeps improving as x grows, toward a limit that no point attains. Bound the domain, "
    "or start elsewhere with `x0=`."
)

_FAR = 1e14  # x has left its start behind, to within rounding
_BEYOND_UNITS = 1e30  # no choice of units puts an optimum this many times as far out as a start
_GAINING = 1.001  # a step that improves the ratio by this factor is not levelling off
_FADED = 1e-100  # of the start's ratio; at a finite optimum of 0, x would long have come to rest
_OVERFLOWING = 1e130  # the ratio's square is about to overflow
_NONZERO = 1e-7  # of the last numerator: more than the root of a rounding error
_POLE = 1e-5, 1e4  # the denominator's fall and the ratio's rise, if g is the root of a rounding


def divergence(
    start: Point, previous: Point, candidate: Point, domain: Domain
) -> tuple[Status, str] | None:
    """The ending, if a step has hit a zero of the denominator or still gains absurdly far out."""
    if not candidate.denominator:
        return (Status.UNBOUNDED, "") if is_pole(candidate, previous) else None
    growth = 0.0 if domain.compact else norm(candidate.x) / max(norm(start.x), 1.0)
    gaining = candidate.loss < min(previous.loss, 0.0) * _GAINING
    if gaining and candidate.loss < 0 and (growth > _FAR or candidate.loss < -_OVERFLOWING):
        return Status.UNBOUNDED, ""
    moves_out = growth > 1 and norm(candidate.x) > _GAINING * norm(previous.x)
    fades = moves_out and 0 < abs(candidate.ratio) < _FADED * abs(start.ratio)
    return (Status.STALLED, AT_INFINITY) if fades or growth > _BEYOND_UNITS else None


def is_pole(point: Point, other: Point) -> bool:
    """Whether its ratio is infinitely good. The `other` point shows what numerator counts as 0."""
    return not point.denominator and point.sign * point.numerator < -_NONZERO * abs(other.numerator)


def is_at_a_pole(start: Point, best: Point) -> bool:
    """Whether the ratio has soared as the denominator fell, given that this is now rounding."""
    fall, rise = _POLE
    has_fallen = (best.each_denominator < fall * start.each_denominator).any()
    return bool(has_fallen) and best.loss < -rise * abs(start.loss)
