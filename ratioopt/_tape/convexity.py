"""The curvature and range of a tape on a set, by the rules of disciplined convex programming.

Every step becomes an affine function of x and of *atoms*: convex or concave functions of earlier
such expressions. Its columns are the entries of x, and then those of each atom.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ratioopt._conic import Expression, NoConicForm, Programme
from ratioopt._core.arrays import Array, finite_slope
from ratioopt._tape.affine import AffineForms, is_linear, slopes
from ratioopt._tape.atoms import RULES, Ends, NoCurvature, magnitude_power
from ratioopt._tape.quadratics import as_squares, is_product, quadratic_form
from ratioopt._tape.rows import (
    columns_where,
    composed,
    gathered,
    merged,
    real_and_imaginary,
    times_i,
)
from ratioopt._tape.tape import Tape

_MOST_FORMS = 200  # entries of one step that are each decomposed as a quadratic form
_MOST_ENTRIES = 2e7  # of the data, counted for each column of x


class Limits(Protocol):
    """What is known of the set."""

    def ends(self, z: Expression) -> Ends:
        """Limits on affine functions of x."""

    def are_nonnegative(self, z: Expression) -> bool:
        """Whether that can be proved of them, at some cost."""


class Atom(NamedTuple):
    """
    Attributes
    ----------
    kind : tuple
        The function's name and parameters.
    cones : callable or None
        Its epigraph, from a programme and the arguments.
    place : int or None
        The step whose value it is, if there is one.
    """

    kind: tuple
    columns: slice
    arguments: tuple[Expression, ...]
    cones: Callable[..., Expression] | None
    kinked: bool
    place: int | None


class Convexity:
    """Raises `NoCurvature` unless each entry of the tape is convex or concave on the set."""

    def __init__(self, tape: Tape, limits: Limits) -> None:
        self.tape, self.forms, self.limits = tape, AffineForms(tape), limits
        self.atoms: list[Atom] = []
        n = self.forms.size
        # For each column: 1 if it is convex, -1 if concave, 0 if it is x and NaN if a product.
        self.bends, self.low, self.high = np.zeros(n), np.zeros(n), np.zeros(n)
        self.owners = np.full(n, -1)
        self._steps: dict[int, Expression] = {}
        if sum(c.size for c in tape.constants) * np.prod(tape.steps[0].shape[1:]) > _MOST_ENTRIES:
            raise NoCurvature("its data are too large for a cone programme")
        curved = [i for i, step in enumerate(tape.steps) if not self.forms.is_affine[i]]
        rules = {i: self._rule(i) for i in curved}
        with np.errstate(all="ignore"):
            for place in curved:
                self._steps[place] = rules[place](place)
            self.result = self.argument(len(tape.steps) - 1)
        if not (self.is_convex(self.result) | self.is_concave(self.result)).all():
            raise NoCurvature("it adds convex and concave parts")
        if not all(np.isfinite(z.values.sum() + z.offset.sum()) for z in self._expressions()):
            raise NoCurvature("its data are not finite")

    def _expressions(self) -> list[Expression]:
        return [self.result, *(z for atom in self.atoms for z in atom.arguments)]

    def _rule(self, place: int) -> Callable[[int], Expression]:
        step = self.tape.steps[place]
        if is_linear(self.tape, step):
            return self._linear
        if step.operation != "square" and is_product(self.forms, place):
            return self._product
        if step.operation not in RULES or step.is_complex:
            raise NoCurvature(f"no rule covers {'a complex ' * step.is_complex}{step.operation}")
        return partial(RULES[step.operation], self)

    def step(self, place: int) -> Expression:
        if place not in self._steps:
            self._steps[place] = Expression.of(*self.forms[place])  # type: ignore[misc]
        return self._steps[place]

    def _linear(self, place: int) -> Expression:
        step = self.tape.steps[place]
        if step.operation in ("real", "imag", "conj"):
            real, imaginary = real_and_imaginary(self.step(step.operands[0]))
            conjugate = real - times_i(imaginary)
            return {"real": real, "imag": imaginary, "conj": conjugate}[step.operation]
        if step.operation == "reshape":
            return self.step(step.operands[0])
        added = step.operation in ("add", "subtract", "concatenate")
        first, *rest = (
            composed(slopes(self.tape, step, i), self.step(operand))
            for i, operand in enumerate(step.operands)
            if added or self.tape.constant(operand) is None
        )
        return merged(sum(rest, first))

    def _product(self, place: int) -> Expression:
        """Its real and imaginary parts, which get a curvature only once they are summed."""
        step = self.tape.steps[place]
        size = int(np.prod(step.shape))
        unknown = np.full(size * (1 + step.is_complex), np.inf)
        z = self.atom(("product",), np.nan, (-unknown, unknown), (), None, place=place)
        if not step.is_complex:
            return z
        return gathered(z, np.arange(size)) + times_i(gathered(z, size + np.arange(size)))

    def atom(
        self,
        kind: tuple,
        bend: float,
        ends: Ends,
        arguments: tuple[Expression, ...],
        cones: Callable[..., Expression] | None,
        *,
        kinked: bool | None = None,
        place: int | None = None,
    ) -> Expression:
        """The entries of a new atom. By default it has a kink if an argument has."""
        first, count = len(self.bends), len(ends[0])
        kinked = any(map(self.has_kink, arguments)) if kinked is None else kinked
        self.owners = np.append(self.owners, np.full(count, len(self.atoms)))
        self.atoms.append(Atom(kind, slice(first, first + count), arguments, cones, kinked, place))
        self.bends = np.append(self.bends, np.full(count, bend))
        self.low = np.append(self.low, np.fmax(ends[0], -np.inf))
        self.high = np.append(self.high, np.fmin(ends[1], np.inf))
        return Expression._identity(count, first)

    def argument(self, place: int) -> Expression:
        """A real step, with the products in each entry as one sum of squares."""
        z = self.step(place)
        if self.tape.steps[place].is_complex:
            raise NoCurvature("it takes a function of a complex number that is not affine")
        rows = np.unique(z.rows[np.isnan(self.bends[z.columns])])
        if len(rows) > _MOST_FORMS:
            raise NoCurvature("it multiplies expressions in x")
        if len(rows):
            products = [a.place is not None and is_product(self.forms, a.place) for a in self.atoms]
            moved = np.append(products, False)[self.owners[z.columns]] & np.isin(z.rows, rows)
            squares = [self._squares(columns_where(z, moved & (z.rows == row))) for row in rows]
            z = merged(columns_where(z, ~moved) + Expression.stack(squares).placed(rows, len(z)))
            self._steps[place] = z
        return z

    def _squares(self, row: Expression) -> Expression:
        weights = {}
        for owner in np.unique(self.owners[row.columns]):
            atom, own = self.atoms[owner], self.owners[row.columns] == owner
            w = np.zeros(atom.columns.stop - atom.columns.start)
            w[row.columns[own] - atom.columns.start] = row.values[own]
            assert atom.place is not None
            is_complex = self.tape.steps[atom.place].is_complex
            weights[atom.place] = [1, 1j] @ w.reshape(2, -1) if is_complex else w
        form = quadratic_form(self.forms, weights)
        if form is None or (found := as_squares(form)) is None:
            raise NoCurvature("it multiplies expressions in x, and that is no semidefinite form")
        rest = Expression.of(found.slope[None], found.constant)
        if not len(found.offset):
            return rest
        squares = magnitude_power(self, Expression.of(found.root, found.offset), 2.0)
        return rest + found.sign * squares.sum()

    def _lacks(self, z: Expression, sign: float) -> Array:
        wrong = ~(sign * z.values * self.bends[z.columns] >= 0)
        return np.bincount(z.rows, wrong, len(z)) == 0

    def is_convex(self, z: Expression) -> Array:
        return self._lacks(z, 1.0)

    def is_concave(self, z: Expression) -> Array:
        return self._lacks(z, -1.0)

    def has_kink(self, z: Expression) -> bool:
        return any(self.atoms[i].kinked for i in self._used(z))

    def _used(self, z: Expression) -> list[int]:
        return np.unique(self.owners[z.columns[z.columns >= self.forms.size]]).tolist()

    def ends(self, z: Expression) -> Ends:
        """Limits on each entry, on the set."""
        of_x = z.columns < self.forms.size
        low, high = self.limits.ends(columns_where(z, of_x))
        if not of_x.all():
            rest = columns_where(z, ~of_x) - z.offset
            low, high = (
                low + rest._least(self.low, self.high),
                high - (-rest)._least(self.low, self.high),
            )
        return np.fmax(low, -np.inf), np.fmin(high, np.inf)

    def nonnegative_ends(self, z: Expression) -> Ends | None:
        """`ends`, if no entry can be negative."""
        low, high = self.ends(z)
        if (doubtful := low < 0).any():
            rest = z.where(doubtful)
            if self._used(rest) or not self.limits.are_nonnegative(rest):
                return None
        return low.clip(0), high.clip(0)

    def bound(self, programme: Programme) -> Expression:
        """The result in a programme: at least its convex entries, and at most its concave ones.

        A local programme takes only kinks as cones, and all else as smooth functions.
        """
        needed, smooth = set(self._used(self.result)), set()
        for i, atom in reversed(list(enumerate(self.atoms))):
            if i not in needed:
                continue
            is_kink = atom.kinked and atom.kind[0] in ("largest", "norms", "root")
            if programme._is_local and atom.place is not None and not is_kink:
                smooth.add(i)
            elif atom.cones is None:
                raise NoConicForm(f"{atom.kind[0]} has no conic form")
            else:
                needed.update(*map(self._used, atom.arguments))
        columns, shifts = np.arange(len(self.bends)), np.zeros(len(self.bends))

        def moved(z: Expression) -> Expression:
            return Expression(z.rows, columns[z.columns], z.values, z.at(shifts))

        for i in sorted(needed):
            atom = self.atoms[i]
            if i in smooth:
                z = _as_variables(programme, self.tape.until(atom.place))  # type: ignore[arg-type]
            else:
                z = _cones_once(programme, atom, [*map(moved, atom.arguments)])
            columns[atom.columns], shifts[atom.columns] = z.columns, z.offset
        return moved(self.result)

    @property
    def is_conic(self) -> bool:
        return all(atom.cones or atom.kind == ("product",) for atom in self.atoms)


def _cones_once(programme: Programme, atom: Atom, arguments: list[Expression]) -> Expression:
    """Several ratios each take one entry of the same vector, whose cones they share."""
    cones = atom.cones
    assert cones
    function, given = (cones.func, cones.args) if isinstance(cones, partial) else (cones, ())
    arrays = [*given, *(a for z in arguments for a in (z.rows, z.columns, z.values, z.offset))]
    key = function, *(np.asarray(each).tobytes() for each in arrays)
    if key not in programme.epigraphs:
        programme.epigraphs[key] = cones(programme, *arguments)
    return programme.epigraphs[key]


def _as_variables(programme: Programme, tape: Tape) -> Expression:
    z = programme._smooth(lambda x: np.ravel(tape(x)), lambda x: finite_slope(tape.jacobian(x)))
    if np.array_equal(z.rows, np.arange(len(z))) and (z.values == 1).all():
        return z
    programme.require_zero((variables := programme.variables(programme.value(z))) - z)
    return variables
