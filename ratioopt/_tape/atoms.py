"""For each operation that can be convex or concave: when it is, its range, and its cones."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ratioopt._conic import Expression
from ratioopt._core.arrays import EPS, Array
from ratioopt._tape import epigraphs
from ratioopt._tape.affine import positions
from ratioopt._tape.rows import gathered, interleaved, merged, real_and_imaginary

if TYPE_CHECKING:
    from ratioopt._tape.convexity import Convexity

Ends = tuple[Array, Array]

_MOST_FOR_LOGDET = 1e6  # entries of the slopes of its matrix, each of which is decomposed


class NoCurvature(Exception):
    """The rules do not apply. The message is a clause that names the operation."""


def _operands(c: Convexity, place: int) -> list[Expression]:
    """The operands of an elementwise step, broadcast to its shape."""
    step = c.tape.steps[place]
    return [
        gathered(c.argument(i), np.broadcast_to(positions(shape), step.shape))
        for i, shape in zip(step.operands, step.shapes, strict=True)
    ]


def _groups(c: Convexity, place: int) -> Array:
    """The positions in a step's operand from which each of its entries is made."""
    step = c.tape.steps[place]
    axes, index = step.parameter or (), positions(step.shapes[0])
    return np.moveaxis(index, axes, range(-len(axes), 0)).reshape(
        np.prod(step.shape, dtype=int), -1
    )


def _real_groups(c: Convexity, place: int) -> tuple[Expression, int]:
    """The grouped entries, with a complex one as two real ones, and the size of a group."""
    (operand,), groups = c.tape.steps[place].operands, _groups(c, place)
    if c.tape.steps[operand].is_complex and c.forms.is_affine[operand]:
        parts = real_and_imaginary(gathered(c.step(operand), groups))
        return interleaved(*parts), 2 * groups.shape[1]
    return gathered(c.argument(operand), groups), groups.shape[1]


def _need(holds: Array | bool, name: str, of: str) -> None:
    if not np.all(holds):
        raise NoCurvature(f"it takes {name} of something that is not known to be {of}")


def _nonnegative(c: Convexity, z: Expression, name: str) -> Ends:
    _need((ends := c.nonnegative_ends(z)) is not None, name, "nonnegative on the domain")
    return ends  # type: ignore[return-value]


def _magnitudes(c: Convexity, z: Expression, name: str) -> Ends:
    """Limits on the magnitudes, which must be convex."""
    (low, high), convex, concave = c.ends(z), c.is_convex(z), c.is_concave(z)
    holds = (convex & (concave | (low >= 0))) | (concave & (high <= 0))
    _need(holds, name, "affine, or convex and nonnegative")
    return np.maximum(low, -high).clip(0), np.maximum(-low, high)


def magnitude_power(c: Convexity, z: Expression, p: float, place: int | None = None) -> Expression:
    low, high = _magnitudes(c, z, f"the power {p:g}")
    # A power above 1 of abs(u) or max(u, 0) has slope 0 at u = 0, which removes that kink.
    inner = [c.atoms[i] for i in c.owners[z.columns[z.columns >= c.forms.size]][:1]]
    alone = len(z.rows) == len(z) and not z.offset.any() and len(set(c.owners[z.columns])) == 1
    level = alone and inner and inner[0].kind in (("norms",), ("largest", "with 0"))
    kinked = any(map(c.has_kink, inner[0].arguments)) if level else None
    cones = partial(epigraphs.power, p)
    return c.atom(("power", p), 1, (low**p, high**p), (z,), cones, kinked=kinked, place=place)


def _square(c: Convexity, place: int) -> Expression:
    z, width = _real_groups(c, place)
    if width == 1:
        return magnitude_power(c, z, 2.0, place)
    squares, index = magnitude_power(c, z, 2.0), np.arange(0, len(z), 2)
    return gathered(squares, index) + gathered(squares, index + 1)


def _norms(c: Convexity, place: int) -> Expression:
    z, width = _real_groups(c, place)
    sizes = _magnitudes(c, z, "a norm or a magnitude")
    low, high = (np.linalg.norm(end.reshape(-1, width), axis=1) for end in sizes)
    cones = partial(epigraphs.norms, width)
    return c.atom(("norms",), 1, (low, high), (z,), cones, kinked=True, place=place)


def _largest(c: Convexity, z: Expression, width: int, name: str) -> Expression:
    _need(c.is_convex(z), f"a {name}", "convex" if name == "maximum" else "concave")
    low, high = (end.reshape(-1, width).max(axis=1) for end in c.ends(z))
    zero = (np.bincount(z.rows, minlength=len(z)) == 0) & (z.offset == 0)
    kind = (
        ("largest", "with 0") if width == 2 and zero.reshape(-1, 2).any(1).all() else ("largest",)
    )
    return c.atom(kind, 1, (low, high), (z,), partial(epigraphs.largest, width), kinked=True)


def _inside(c: Convexity, z: Expression, kind: tuple) -> Expression | None:
    """The argument of each summand, if all are atoms of this kind with positive weights."""
    owners = c.owners[z.columns]
    used = np.unique(owners)
    if not len(used) or used[0] < 0 or (z.values < 0).any() or (z.offset < 0).any():
        return None
    if any(c.atoms[i].kind != kind for i in used):
        return None
    arguments = [c.atoms[i].arguments[0] for i in used]
    shifts = np.cumsum([0, *map(len, arguments[:-1])]) - [c.atoms[i].columns.start for i in used]
    return gathered(Expression.stack(arguments), z.columns + shifts[np.searchsorted(used, owners)])


def _root(c: Convexity, z: Expression, exponent: float, place: int) -> Expression | None:
    """The p-th root of a sum of p-th powers, which is a norm."""
    kind: tuple = c.atoms[c.owners[z.columns.max()]].kind if c.atoms and len(z.columns) else ()
    if kind[:1] != ("power",) or abs((p := kind[1]) * exponent - 1) > 2 * EPS:
        return None
    if (inner := _inside(c, z, kind)) is None:
        return None
    (rows,), (low, high) = np.nonzero(z.offset), c.ends(z)
    constants = Expression.constant(z.offset[rows] ** exponent)
    entries = Expression.stack([z.values**exponent * inner, constants])
    cones = partial(epigraphs.p_norms, p, np.append(z.rows, rows), len(z))
    kinked = bool((low <= 0).any()) or c.has_kink(z)
    name = "root" if p == 2 and len(z) == 1 else "roots"
    ends = low**exponent, high**exponent
    return c.atom((name,), 1, ends, (entries,), cones, kinked=kinked, place=place)


def _power(c: Convexity, place: int) -> Expression:
    (z,), p = _operands(c, place), c.tape.steps[place].parameter
    if 0 < p < 1 and (norm := _root(c, z, p, place)) is not None:
        return norm
    if p > 1 and p % 2 == 0:
        return magnitude_power(c, z, p, place)
    if p > 1:
        _nonnegative(c, z, f"the power {p:g}")
        return magnitude_power(c, z, p, place)
    return _low_power(c, z, p, f"the power {p:g}", place)


def _low_power(c: Convexity, z: Expression, p: float, name: str, place: int | None) -> Expression:
    _need(c.is_concave(z), name, "concave")
    low, high = np.sort([(end + 0.0) ** p for end in _nonnegative(c, z, name)], axis=0)
    cones = partial(epigraphs.power, p)
    return c.atom(("low power",), -np.sign(p), (low, high), (z,), cones, place=place)


def _divide(c: Convexity, place: int) -> Expression:
    above, below = _operands(c, place)
    if not len(above.columns):
        return merged(above.offset * _low_power(c, below, -1.0, "the reciprocal", None))
    inner = _inside(c, above, ("power", 2.0))
    if inner is None or above.offset.any():
        raise NoCurvature("it divides by an expression in x")
    _need(c.is_concave(below), "a quotient", "concave")
    _nonnegative(c, below, "a quotient")
    ends = np.zeros(len(inner)), np.full(len(inner), np.inf)
    arguments = inner, gathered(below, above.rows)
    each = c.atom(("quotient",), 1, ends, arguments, epigraphs.square_over)
    return Expression(above.rows, each.columns, above.values, above.offset)


def _multiply(c: Convexity, place: int) -> Expression:
    """u log u, for an affine u, with any factors."""
    if c.tape.steps[place].operation == "multiply":
        pair = _operands(c, place)
        for u, logarithm in pair, pair[::-1]:
            if (found := _times_its_log(c, u, logarithm)) is not None:
                return found
    raise NoCurvature("it multiplies expressions in x")


def _times_its_log(c: Convexity, u: Expression, logarithm: Expression) -> Expression | None:
    inner = _inside(c, abs(logarithm), ("log",))
    single = np.array_equal(logarithm.rows, np.arange(len(u))) and not logarithm.offset.any()
    if inner is None or not single or (c.owners[inner.columns] >= 0).any():
        return None
    sign = next((s for s in (1.0, -1.0) if _is_zero(inner - s * u)), None)
    return None if sign is None else sign * logarithm.values * _x_log_x(c, inner)


def _x_log_x(c: Convexity, z: Expression, place: int | None = None) -> Expression:
    _need(c.owners[z.columns] < 0, "u log u", "affine")
    high = _nonnegative(c, z, "u log u")[1]
    ends = np.full(len(z), -np.exp(-1)), np.where(high > 1, high * np.log(high), 0.0)
    return c.atom(("x log x",), 1, ends, (z,), epigraphs.x_log_x, place=place)


def _is_zero(z: Expression) -> bool:
    return not (len(merged(z).values) or z.offset.any())


def _exp(c: Convexity, place: int) -> Expression:
    (z,), less_one = _operands(c, place), c.tape.steps[place].operation == "expm1"
    _need(c.is_convex(z), "exp", "convex")
    low, high = np.exp(ends := c.ends(z))
    cones = partial(epigraphs.exponential, *ends)
    own = None if less_one else place
    return c.atom(("exp",), 1, (low, high), (z,), cones, place=own) - less_one * 1.0


def _log(c: Convexity, place: int) -> Expression:
    z = _operands(c, place)[0] + (c.tape.steps[place].operation == "log1p") * 1.0
    if (inner := _inside(c, z, ("exp",))) is not None:
        (rows,) = np.nonzero(z.offset)
        constants = Expression.constant(np.log(z.offset[rows]))
        entries = Expression.stack([inner + np.log(z.values), constants])
        return _log_sum_exp(c, entries, np.append(z.rows, rows), place)
    _need(c.is_concave(z), "log", "concave")
    low, high = np.log(ends := _nonnegative(c, z, "log"))
    cones = partial(epigraphs.logarithm, *ends)
    return c.atom(("log",), -1, (low, high), (z,), cones, place=place)


def _log_sum_exp(c: Convexity, z: Expression, groups: Array, place: int) -> Expression:
    _need(c.is_convex(z), "logaddexp", "convex")
    count = int(np.prod(c.tape.steps[place].shape))
    low, high = np.full((2, count), -np.inf)
    for total, end in zip((low, high), c.ends(z), strict=True):
        np.logaddexp.at(total, groups, end)
    cones = partial(epigraphs.log_sum_exp, groups, count)
    return c.atom(("log sum exp",), 1, (low, high), (z,), cones, place=place)


def _logaddexp(c: Convexity, place: int) -> Expression:
    z = interleaved(*_operands(c, place))
    return _log_sum_exp(c, z, np.arange(len(z)) // 2, place)


def _logdet(c: Convexity, place: int) -> Expression:
    """Concave, if its matrix is semidefinite at the lower limits and rises with each variable."""
    step, n = c.tape.steps[place], c.forms.size
    (operand,), (shape,) = step.operands, step.shapes
    small = c.forms.is_affine[operand] and np.prod(shape) * n <= _MOST_FOR_LOGDET
    _need(bool(small), "a determinant", "affine and small")
    z, lower = c.step(operand), c.limits.ends(Expression._identity(n))[0]
    used = np.bincount(z.columns, minlength=n) > 0
    rises = z.matrix(n).toarray().T[used]
    _need(np.isfinite(lower[used]), "a determinant", "semidefinite on the domain")
    matrices = np.vstack([z.offset + lower[used] @ rises, rises]).reshape(-1, *shape)
    noise = 10 * shape[-1] * EPS * np.abs(matrices).max(axis=(-2, -1))
    skew = np.abs(matrices - matrices.conj().swapaxes(-1, -2)).max(axis=(-2, -1))
    least = np.linalg.eigvalsh(matrices)[..., 0]
    _need((skew <= noise) & (least >= -noise), "a determinant", "semidefinite on the domain")
    low = np.where(least[0] > noise[0], np.linalg.slogdet(matrices[0])[1], -np.inf).ravel()
    return c.atom(("logdet",), -1, (low, np.full(len(low), np.inf)), (), None, place=place)


RULES = {
    "square": _square,
    "abs": _norms,
    "norm": _norms,
    "power": _power,
    "divide": _divide,
    "multiply": _multiply,
    "matmul": _multiply,
    "exp": _exp,
    "expm1": _exp,
    "log": _log,
    "log1p": _log,
    "logaddexp": _logaddexp,
    "xlogx": lambda c, place: _x_log_x(c, _operands(c, place)[0], place),
    "logdet": _logdet,
    "max": lambda c, place: _largest(c, *_real_groups(c, place), "maximum"),
    "maximum": lambda c, place: _largest(c, interleaved(*_operands(c, place)), 2, "maximum"),
    "minimum": lambda c, place: -_largest(c, -interleaved(*_operands(c, place)), 2, "minimum"),
}
