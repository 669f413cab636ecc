"""Convex and concave functions as cones. Each returns new variables, plus any constants."""

from collections.abc import Callable

import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._conic.cones import Cone
from ratioopt._conic.programme import Block
from ratioopt._core.arrays import Array
from ratioopt._tape.rows import gathered, interleaved, summed

_EXPONENTIAL = Cone("exponential", 3)
_NARROW = 0.05  # the share by which a function's slope changes over a range, if it is nearly linear


def _require(programme: Programme, cone: Cone, *parts: Expression) -> None:
    programme.blocks.append(Block(interleaved(*parts), cone=cone))


def _mean(share: float) -> Cone:
    return Cone("power", 3, (share, 1 - share))


def _ones(z: Expression) -> Expression:
    return Expression.constant(np.ones(len(z)))


def _variables(programme: Programme, values: Array) -> Expression:
    return programme.variables(np.where(np.isfinite(values), values, np.nan))


def largest(width: int, programme: Programme, z: Expression) -> Expression:
    top = _variables(programme, programme.value(z).reshape(-1, width).max(axis=1))
    programme.require_nonnegative(gathered(top, np.arange(len(z)) // width) - z)
    return top


def norms(width: int, programme: Programme, z: Expression) -> Expression:
    if width == 1:
        return largest(2, programme, interleaved(z, -z))
    return programme.norms(z, len(z) // width)


def power(p: float, programme: Programme, z: Expression) -> Expression:
    """z ** p, or abs(z) ** p if p is above 1."""
    t = _variables(programme, np.abs(programme.value(z)) ** p)
    if p > 1:
        _require(programme, _mean(1 / p), t, _ones(z), z)
    elif p > 0:
        _require(programme, _mean(p), z, _ones(z), t)
    else:
        _require(programme, _mean(1 / (1 - p)), t, z, _ones(z))
    return t


def p_norms(p: float, groups: Array, count: int, programme: Programme, z: Expression) -> Expression:
    """The p-norm of the entries of each of `count` groups."""
    if p == 2 and count == 1 and len(z) > 1:
        return programme.norms(z)
    powers = np.abs(programme.value(z)) ** p
    sizes = np.bincount(groups, powers, count) ** (1 / p)
    t = _variables(programme, sizes)
    shares = _variables(programme, powers / np.where(sizes > 0, sizes, 1.0)[groups] ** (p - 1))
    _require(programme, _mean(1 / p), shares, gathered(t, groups), z)
    programme.require_nonnegative(t - summed(shares, groups, count))
    return t


def square_over(programme: Programme, z: Expression, below: Expression) -> Expression:
    t = _variables(programme, programme.value(z) ** 2 / programme.value(below))
    _require(programme, _mean(0.5), t, below, z)
    return t


def _exponential(programme: Programme, z: Expression) -> Expression:
    t = _variables(programme, np.exp(programme.value(z)))
    _require(programme, _EXPONENTIAL, z, _ones(z), t)
    return t


def _logarithm(programme: Programme, z: Expression) -> Expression:
    t = _variables(programme, np.log(programme.value(z)))
    _require(programme, _EXPONENTIAL, t, _ones(z), z)
    return t


def exponential(low: Array, high: Array, programme: Programme, z: Expression) -> Expression:
    """exp(z), for z within these limits."""
    narrow = high - low < _NARROW
    at = programme.value(z).clip(low, high)
    taylor = np.array([at, np.exp(at), np.exp(at), np.exp(low), high - low])
    return _unless_narrow(_exponential, narrow, taylor, programme, z)


def logarithm(low: Array, high: Array, programme: Programme, z: Expression) -> Expression:
    """log(z), for z within these limits."""
    narrow = high - low < _NARROW * low
    at = programme.value(z).clip(low, high)
    taylor = np.array([at, np.log(at), 1 / at, -1 / high**2, high - low])
    return _unless_narrow(_logarithm, narrow, taylor, programme, z)


def _unless_narrow(
    cones: Callable[[Programme, Expression], Expression],
    narrow: Array,
    taylor: Array,
    programme: Programme,
    z: Expression,
) -> Expression:
    """The cones, except on narrow ranges, where the curve is too straight for a solver to resolve.

    There a parabola stands in, which touches at the point and has the function's least bend. It
    only relaxes the programme, so bounds still hold, and a few solves make them tight.
    """
    if not narrow.any():
        return cones(programme, z)
    at, value, slope, bend, width = taylor[:, narrow]
    step, width = z.where(narrow) - at, np.where(width > 0, width, 1.0)
    change, square = (programme.variables(np.zeros(len(at))) for _ in range(2))
    programme.require_norms(interleaved(2 / width * step, square - 1.0), square + 1.0)
    programme.require_zero(change - slope * step - bend * width**2 / 2 * square)
    parts = [change + value] + ([] if narrow.all() else [cones(programme, z.where(~narrow))])
    return gathered(Expression.stack(parts), np.argsort(np.argsort(~narrow, kind="stable")))


def log_sum_exp(groups: Array, count: int, programme: Programme, z: Expression) -> Expression:
    values = np.full(count, -np.inf)
    np.logaddexp.at(values, groups, programme.value(z))
    t = _variables(programme, values)
    shares = _exponential(programme, z - gathered(t, groups))
    programme.require_nonnegative(1.0 - summed(shares, groups, count))
    return t


def x_log_x(programme: Programme, z: Expression) -> Expression:
    here = programme.value(z)
    t = _variables(programme, here * np.log(here + (here == 0)))
    _require(programme, _EXPONENTIAL, -t, z, _ones(z))
    return t
