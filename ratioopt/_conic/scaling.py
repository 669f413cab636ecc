"""Units for a programme's rows and variables, in which an engine's tolerances mean something."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ratioopt._conic.cones import Cone
from ratioopt._conic.engines import Answer, Standard
from ratioopt._conic.expression import Expression
from ratioopt._conic.form import Form
from ratioopt._conic.programme import Programme
from ratioopt._core.arrays import TINY, Array

# Geometric means undo any units, within a pass on a dense matrix and a few on a sparse one.
_MEAN_PASSES = 4
_BALANCING_PASSES = 24  # the sides of a power cone take their units from one another
# Tiny entries mislead the means, so a few of Ruiz's passes, on the largest entries, follow.
_LARGEST_PASSES = 3
_NOISE = 1e-9  # a variable with no larger share of any row is 0 to an engine


def equilibrate(
    z: Expression, width: int, balanced: Callable[[Array], Array] | None = None
) -> tuple[Array, float]:
    """Units for the variables that bring the coefficients near 1, and the size of the constants.

    The variables' own sizes are about the product of the two. z holds its constants in one more
    column. `balanced` adjusts the logarithms of the rows' factors.
    """
    rows, columns, logs, m, n = z.rows, z.columns, np.log2(np.abs(z.values)), len(z), width + 1
    in_row = np.maximum(np.bincount(rows, minlength=m), 1)
    in_column = np.maximum(np.bincount(columns, minlength=n), 1)
    right = np.zeros(n)
    for _ in range(_BALANCING_PASSES if balanced else _MEAN_PASSES):
        left = -np.bincount(rows, logs + right[columns], m) / in_row
        left = balanced(left) if balanced else left
        right = -np.bincount(columns, logs + left[rows], n) / in_column
    for _ in range(_LARGEST_PASSES):
        scaled = logs + left[rows] + right[columns]
        left -= largest(rows, scaled, m, empty=0.0) / 2
        right -= largest(columns, scaled, n, empty=0.0) / 2
    return np.exp2(right[:-1].round()), float(np.exp2(-right[-1].round()))


def largest(groups: Array, values: Array, count: int, *, empty: float) -> Array:
    """The largest of the values in each of `count` groups."""
    found = np.full(count, -np.inf)
    np.maximum.at(found, groups, values)
    return np.where(found > -np.inf, found, empty)


def power_of_two(values: Array) -> Array:
    """The nearest, so that scaling does not round."""
    return np.exp2(np.log2(values).round())


def widths_of(lower: Array, upper: Array) -> Array:
    """The largest sensible unit of each variable. One that is fixed takes its value's size."""
    widths = np.where(upper - lower > _NOISE * np.abs(upper), upper - lower, np.abs(upper))
    return np.where(widths > 0, widths, np.inf)


def extended_units(programme: Programme, known: Array) -> Array:
    """Fill in each unit that is 0, by how far the known ones move that variable's rows."""
    units = known.copy()
    for _ in range(len(programme.blocks)):  # epigraphs may nest
        if units.all():
            break
        known = units.copy()
        for z, *_, cone in programme.blocks:
            groups = z.rows // (cone.size if cone else 1)
            moves = np.bincount(groups, np.abs(z.values) * known[z.columns])
            shown = moves[groups] / (np.abs(z.values) + TINY) * (z.values != 0)
            found = largest(z.columns, shown, len(units), empty=0.0)
            units = np.where(known > 0, known, np.maximum(units, found))
    return np.where(units > 0, units, 1.0)


class Groups:
    """For each row of a form, the number of the rows that it shares a factor with."""

    def __init__(self, form: Form) -> None:
        parts, self.count = [np.arange(form.n_linear)], form.n_linear
        self._balanced: list[tuple[Cone, Array]] = []
        for cone, count in form.cones:
            own = self.count + np.arange(count * (cone.groups[-1] + 1)).reshape(count, -1)
            parts.append(own[:, cone.groups].ravel())
            self._balanced += [(cone, own)] * (len(cone.weights) > 1)
            self.count += own.size
        self.of_rows, self.count = np.concatenate([*parts, [self.count]]), self.count + 1

    @property
    def balanced(self) -> Callable[[Array], Array] | None:
        def adjust(logs: Array) -> Array:
            for cone, own in self._balanced:
                logs[own] = cone.balanced(logs[own])
            return logs

        return adjust if self._balanced else None


def natural_units(form: Form) -> tuple[Array, float | None]:
    """As `equilibrate`. Without a constant, there is no size."""
    z, groups = form.z, Groups(form)
    rows = groups.of_rows
    # A limit on one variable says nothing of its unit, so such rows are left out.
    coupling = np.bincount(rows[z.rows], minlength=groups.count)[rows] > 1
    coupling[form.n_linear :] = coupling[-1 if form.denominator is None else form.denominator] = (
        True
    )
    constants = z.offset * coupling
    constants[-1] *= form.denominator is not None
    z = replace(z, offset=constants)._homogenised(form.width)
    kept = coupling[z.rows]
    z = Expression(rows[z.rows[kept]], z.columns[kept], z.values[kept], np.zeros(groups.count))
    units, size = equilibrate(z, form.width, groups.balanced)
    return units, size if constants.any() else None


def units_at(form: Form, u: Array, otherwise: Array) -> Array:
    """Each variable's size at a point, or if it is 0 the least that would matter to a row there."""
    z = form.z
    terms = abs(z).at(np.abs(u))[z.rows]
    shares = np.abs(z.values) / np.where(terms > 0, terms, np.inf)
    share = largest(z.columns, shares, form.width, empty=0.0)
    return np.where(
        np.abs(u) * share > _NOISE, np.abs(u), np.where(share > 0, 1 / share, otherwise)
    )


@dataclass(frozen=True, eq=False)
class Scaling:
    """A form in the variables v of ``origin + units * v``, with rows of about size 1."""

    form: Form
    origin: Array
    units: Array

    @cached_property
    def z(self) -> Expression:
        """The rows in v, before their own factors."""
        z = self.form.z
        return Expression(z.rows, z.columns, z.values * self.units[z.columns], z.at(self.origin))

    @cached_property
    def factors(self) -> Array:
        """They bring the largest entry of each row or cone near 1, its constant included.

        So a loose limit, whose constant is huge, fades and does not swamp the tolerances.
        """
        z, groups = self.z, Groups(self.form)
        rows, count = groups.of_rows, groups.count
        sizes = np.maximum(
            largest(rows[z.rows], np.abs(z.values), count, empty=0.0),
            largest(rows[:-1], np.abs(z.offset[:-1]), count, empty=0.0),
        )
        logs = -np.log2(np.where(sizes > 0, sizes, 1.0)).round()
        return np.exp2(groups.balanced(logs) if groups.balanced else logs)[rows]

    @cached_property
    def _mixing(self) -> sparse.csr_array | None:
        """Makes rotated cones second-order ones, and allows for an exponential cone's factors."""
        entries = []
        for cone, rows in self.form.each_cone():
            if cone.is_rotated:  # (p, q) becomes ((p + q) / 2, (p - q) / 2)
                (p, q), half = rows.T[:2], np.full(len(rows), 0.5)
                entries += [(-half, p, p), (half, p, q), (half, q, p), (-3 * half, q, q)]
            elif cone.kind == "exponential":
                x, y, z = rows.T
                entries.append((np.log(self.factors[z] / self.factors[x]), x, y))
        if not entries:
            return None
        (values, *places), m = map(np.concatenate, zip(*entries, strict=True)), len(self.z) - 1
        return sparse.csr_array((values, places), shape=(m, m)) + sparse.eye_array(m)

    def apply(self, z: Expression | None = None, width: int | None = None) -> Standard:
        """What the engine gets. `z` may be the scaled rows after a further change of variables."""
        form, z, width = self.form, z or self.factors * self.z, width or self.form.width
        last = z.rows == len(z) - 1
        rows = Expression(z.rows[~last], z.columns[~last], z.values[~last], z.offset[:-1])
        A, b = rows.matrix(width, sparse.csc_array), rows.offset
        if (mixing := self._mixing) is not None:
            A, b = sparse.csc_array(mixing @ A), mixing @ b
        cones = [(Cone("power", c.size) if c.is_rotated else c, count) for c, count in form.cones]
        c = np.bincount(z.columns[last], z.values[last], width).astype(float)
        return Standard(c, A, b, form.equations, form.inequalities, cones)

    def invert(self, answer: Answer) -> tuple[Array, float, Array]:
        """The unscaled answer as u and t, for the point ``u / t``, and its multipliers."""
        z = answer.z if self._mixing is None else answer.z @ self._mixing
        return self.origin + self.units * answer.v, 1.0, z * self.factors[:-1] / self.factors[-1]
