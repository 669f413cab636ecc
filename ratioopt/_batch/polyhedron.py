"""Ratios on one polyhedron, which share its rows, their scaling and a warm simplex basis.

An affine numerator is taken over an affine denominator, or over a norm. In the variables
y = (t x, t) of Charnes and Cooper the polyhedron is a cone, and only the objective differs from one
instance to the next. Nothing is proved here: each answer comes with its unscaled rows and its
multipliers, for the checker.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from ratioopt._conic import Expression
from ratioopt._conic.cones import Cone
from ratioopt._conic.engines import WarmCone
from ratioopt._conic.form import Form
from ratioopt._conic.least_norm import DENSE_ENTRIES
from ratioopt._conic.scaling import equilibrate, power_of_two
from ratioopt._core.arrays import Array, norm
from ratioopt._model import Model
from ratioopt._rows.points import DensePoints
from ratioopt.domains._constraints import Constraints
from ratioopt.forms._conic import programme_on
from ratioopt.terms import L2, Linear, Sum

_SNAP = 1e-11  # in units: an active set method ends this near to the limits that it holds
_AT_INFINITY = 1e-9  # a t below this share of y is zero, or too small to divide by


@dataclass(frozen=True)
class Candidate:
    """A feasible x, and the multipliers z of a `form` whose answer is ``u / t``.

    The form's minimum is the least loss. If it is `inverted`, it is -1 over that.
    """

    x: Array
    form: Form
    z: Array
    u: Array
    t: float
    inverted: bool = False


def fits(model: Model) -> bool:
    """Whether a `Polyhedron` can take it."""
    data, above, below = model.constraints, model.numerator, model.denominator
    if data is None or data.nonlinear or model.structure.integer or model.engine or model.span:
        return False
    if not (isinstance(above, Sum) and isinstance(below, Sum) and above.curvature == "affine"):
        return False
    small = (data.n + len(data.row_lower)) * data.n <= DENSE_ENTRIES
    return small and (
        below.curvature == "affine" or (len(model.domain.shape) == 1 and _is_norm(below))
    )


def parts_at(model: Model, x: Array) -> tuple[float, float]:
    return cast(Sum, model.numerator).value_at(x), cast(Sum, model.denominator).value_at(x)


def _is_norm(below: Sum) -> bool:
    """Whether it is |R x| for a dense R."""
    if len(below.terms) != 1 or below.constant:
        return False
    ((weight, risk),) = below.terms
    if type(risk) is not L2 or type(risk.of) is not Linear or risk.of.offset is not None:
        return False
    return weight > 0 and isinstance(risk.of.rows.points, DensePoints)


def _coefficients(affine: Sum, shape: tuple[int, ...]) -> Array:
    """Those of x, and last the constant."""
    zero = np.zeros(shape)
    return np.append(affine.gradient_at(zero), affine.value_at(zero))


class Polyhedron:
    def __init__(self, data: Constraints) -> None:
        self.data, nothing = data, Expression.constant(0.0)
        # The rows of the denominator and the objective stay empty, for each instance to fill.
        self._form = form = Form.of(programme_on(data, np.zeros(data.n)), nothing, nothing, True)
        self._kept = np.arange(form.n_linear) != form.denominator
        self._equations, rows = form.equations - 1, form.z.where(np.append(self._kept, False))
        rows = rows._homogenised(data.n)
        coupling = np.bincount(rows.rows, minlength=len(rows)) > 1
        units, size = equilibrate(rows.where(coupling), data.n)
        self._units = np.append(units * size, 1.0)
        scaled = rows.dense(data.n + 1) * self._units
        sizes = np.abs(scaled).max(axis=1)
        self._factors = 1 / power_of_two(np.where(sizes > 0, sizes, 1.0))
        self._rows = scaled * self._factors[:, None]

    def is_of(self, data: Constraints) -> bool:
        """Whether these constraints are its own, or equal to them."""

        def arrays(of: Constraints) -> tuple[Array, ...]:
            entries = of.rows.rows, of.rows.columns, of.rows.values
            return of.lower, of.upper, of.row_lower, of.row_upper, *entries

        return data is self.data or all(map(np.array_equal, arrays(data), arrays(self.data)))

    def solve(self, model: Model) -> Candidate | None:
        above, below = cast(Sum, model.numerator), cast(Sum, model.denominator)
        shape = model.domain.shape
        cost = model.sign * _coefficients(above, shape)
        if below.curvature == "affine":
            return self._over_affine(cost, _coefficients(below, shape))
        ((weight, risk),) = below.terms
        return self._over_norm(-cost, weight * cast(Linear, cast(L2, risk).of).rows.dense())

    @cached_property
    def _simplex(self) -> WarmCone:
        return WarmCone(self._rows, self._equations)

    def _over_affine(self, above: Array, below: Array) -> Candidate | None:
        cost, level = above * self._units, below * self._units
        size, weight = np.abs(cost).max(), np.abs(level).max()
        if not (size and weight):
            return None
        answer = self._simplex.minimise(cost / size, level / weight)
        if answer.outcome != "solved" or (found := self._point(answer.v / weight)) is None:
            return None
        x, y = found
        z = self._multipliers(size * answer.z[:-1], size / weight * answer.z[-1])
        return Candidate(x, self._filled(below, _row(above)), z, y[:-1], y[-1])

    def _over_norm(self, gain: Array, root: Array) -> Candidate | None:
        """The y of least ``|R y|^2 / 2 - gain @ y`` is best, and its dual is least squares.

        The equations are added to R, where they change nothing on the cone and give t a column.
        """
        from scipy.linalg import solve_triangular
        from scipy.optimize import nnls

        rows, k, n = self._rows, self._equations, self.data.n
        R = root * self._units[:-1]
        gram = np.abs(R).max() ** 2 * (rows[:k].T @ rows[:k])
        gram[:n, :n] += R.T @ R
        gram[n, n] += np.abs(R).max() ** 2 * (np.count_nonzero(rows[:, n]) == 1)  # an idle t
        try:
            L = np.linalg.cholesky(gram)
            sides = np.vstack([rows, -rows[:k], gain * self._units]).T
            sides = solve_triangular(L, sides, lower=True, check_finite=False)
            prices = nnls(sides[:, :-1], -sides[:, -1])[0]
        except (np.linalg.LinAlgError, RuntimeError, ValueError):
            return None
        whitened = sides[:, :-1] @ prices + sides[:, -1]
        v = solve_triangular(L, whitened, trans=1, lower=True, check_finite=False)
        best = (gain * self._units) @ v  # the square of the ratio
        if not best > 0 or (found := self._point(v / best)) is None:
            return None
        x, y = found
        prices[:k] -= prices[len(rows) :]
        image = root @ y[:-1]
        risk = norm(image)
        z = self._multipliers(risk * prices[: len(rows)], risk)
        head = Expression._identity(1, n)
        form = replace(
            self._filled(gain, Expression.stack([head, Expression.of(root), head])),
            width=n + 1,
            cones=[(Cone("power", len(root) + 1), 1)],
        )
        z, u = np.concatenate([z, [1.0], -image / risk]), np.append(y[:-1], risk)
        return Candidate(x, form, z, u, y[-1], inverted=True)

    def _point(self, v: Array) -> tuple[Array, Array] | None:
        """The feasible x and the unscaled y. On a cone, a direction is as good as a point."""
        data, units, y = self.data, self._units[:-1], v * self._units
        t = v[-1] if v[-1] > _AT_INFINITY * np.abs(v).max() else 0.0
        x, near = y[:-1] / (t or 1.0), _SNAP * units * np.abs(v[:-1]).max() / (t or 1.0)
        for limit in (data.lower, data.upper):
            x = np.where(np.abs(x - limit) <= near, limit, x)
        restored = data.restored(x, units)
        return None if restored is None else (restored, y)

    def _multipliers(self, of_rows: Array, of_denominator: float) -> Array:
        z = np.full(len(self._kept), of_denominator)
        z[self._kept] = of_rows * self._factors
        return z

    def _filled(self, below: Array, rest: Expression) -> Form:
        """The form with this denominator, and the `rest` of its rows after the linear ones."""
        form, z = self._form, self._form.z
        (used,) = np.nonzero(below[:-1])
        offset = np.concatenate([z.offset[:-1], rest.offset])
        offset[form.denominator] = below[-1]
        rows = np.concatenate(
            [z.rows, np.full(len(used), form.denominator), form.n_linear + rest.rows]
        )
        columns = np.concatenate([z.columns, used, rest.columns])
        values = np.concatenate([z.values, below[used], rest.values])
        return replace(form, z=Expression(rows, columns, values, offset))


def _row(coefficients: Array) -> Expression:
    return Expression.of(coefficients[None, :-1], coefficients[-1])
