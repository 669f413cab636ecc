"""What a model with integers needs, for HiGHS to solve it exactly."""

import numpy as np

from ratioopt._conic import Expression, NoConicForm, Programme
from ratioopt._conic.form import Form
from ratioopt._core.arrays import EPS, Array
from ratioopt._model import Model
from ratioopt.domains._constraints import Between, Constraints
from ratioopt.terms import Map, Sum
from ratioopt.terms._ratios import is_affine


def require_linear(model: Model, data: Constraints) -> None:
    """Raise `NoConicForm` unless each subproblem is a linear programme with integers."""
    if model.kind == "sum":
        raise NoConicForm("a sum of ratios with integers is no linear programme")
    data.impose(programme := Programme(_point(model, data)))
    for side, weight in (model.numerator, model.sign), (model.denominator, -1.0):
        if isinstance(side, Map) and not side.affine:
            raise NoConicForm(f"{side} is not linear, and there are integers")
        if isinstance(side, Sum):
            if side.curvature not in ("affine", "convex" if weight > 0 else "concave"):
                raise NoConicForm(f"{side} is not piecewise linear, and there are integers")
            programme.above(side, weight)
    if not programme._is_linear:
        raise NoConicForm("it has both integers and cones")


def without_zero_over_zero(model: Model, data: Constraints) -> Constraints:
    """`with_positive_denominators`, if the model's ratios are linear."""
    point = _point(model, data)
    above, below = (_affine(side, point) for side in (model.numerator, model.denominator))
    if above is None or below is None:
        return data
    return with_positive_denominators(data, above * model.sign, below)


def with_positive_denominators(
    data: Constraints, above: Expression, below: Expression
) -> Constraints:
    """Add rows that exclude the integers at which a ratio is 0 / 0, such as an empty choice.

    There f - λg is 0 for every λ, which leaves a proof no margin.
    """
    rows, lowest = [], below._least(data.lower, data.upper)
    for i in np.flatnonzero(lowest <= _rounding(below, data.lower, data.upper)).tolist():
        g = below.where(np.arange(len(below)) == i)
        f = above if 1 in (len(above), len(below)) else above.where(np.arange(len(above)) == i)
        signs = np.sign(g.matrix(data.n).toarray()[0]) * data.integer
        ends = np.select([signs > 0, signs < 0], [data.lower, data.upper], 0.0)
        if not signs.any() or not np.isfinite(ends).all():
            continue
        data.impose_linear(face := Programme(np.zeros(data.n)))
        face.lower, face.upper = (np.where(signs, ends, end) for end in (data.lower, data.upper))
        limits = Form.of(face, Expression.constant(0.0)).limits
        # A pole at which the ratio is unbounded stays in the set, so that it is reported.
        if all((z._least(*limits) >= -_rounding(z, *limits)).all() for z in (-g, f)):
            rows.append(Between(Expression.of(signs[None]), signs @ ends + 1, np.inf))
    return type(data).of(data.n, [*data.stated, *rows], data.integer) if rows else data


def _point(model: Model, data: Constraints) -> Array:
    return data.clip(np.zeros(data.n)).reshape(model.domain.shape)


def _affine(side: Sum | Map, point: Array) -> Expression | None:
    if not is_affine(side):
        return None
    zero = np.zeros(point.shape)
    if isinstance(side, Map):
        return Expression.of(side.jacobian(zero), np.ravel(side(zero)))
    return Expression.of(side.gradient_at(zero).reshape(1, -1), side.value_at(zero))


def _rounding(z: Expression, lower: Array, upper: Array) -> Array:
    """The rounding error in the least value of each row, within these limits."""
    ends = np.where(z.values > 0, lower[z.columns], upper[z.columns])
    terms = np.bincount(z.rows, np.nan_to_num(np.abs(z.values * ends), posinf=0.0), len(z))
    return 4 * EPS * (terms + np.abs(z.offset))
