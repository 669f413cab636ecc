"""Formulas in SCIP's variables, which NumPy can hold in arrays and compute with.

SCIP's tolerances are absolute. So each variable, and each argument of a function, is divided by
the size that it has at some sample points, and SCIP sees the same numbers in any units.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyscipopt

from ratioopt._core.arrays import TINY, Array
from ratioopt._search.base import Declined

_NEAR = 100  # a size is at most this many times that at the best point, where the proof is tightest
LEAST_UNIT = 1e-2  # of a linear function's usual size, lest its powers leave SCIP's range
_ROUNDING = 1e-12  # a value at the best point that is this small a share of the others is 0
_POLE = 1e-5  # SCIP keeps 1e-9 away from a pole, so a positive argument must stay above this
_STEEPEST = 1e8  # beyond this, a variable's last 1e-9 matters near a pole, and SCIP cuts it off
_TOO_WIDE = "its terms span more orders of magnitude than SCIP resolves"
_DROPPED = 1e-9  # SCIP takes a coefficient up to this for 0
_MATTERS = 1e-7  # a term up to this, beside others near 1, is within SCIP's tolerance anyway


class Atom(NamedTuple):
    """A variable or a nonlinear function, near 1 in size, with its values at the samples."""

    expression: Any
    samples: Array
    lower: float
    upper: float

    @property
    def largest(self) -> float:
        """Its greatest magnitude, or a guess if its limits do not show that."""
        most = max(-self.lower, self.upper)
        return most if most < math.inf else _NEAR * np.fmax.reduce(np.abs(self.samples))


def size_of(samples: Array, least: float = 0.0) -> float:
    """Between the magnitude at the best point, which comes first, and the usual one.

    It is at least that share of the usual one.
    """
    sizes = np.abs(samples)
    shown = sizes[np.isfinite(sizes) & (sizes > 0)]
    usual, here = float(np.median(shown)) if len(shown) else 1.0, float(sizes[0])
    if not 0 < here < math.inf:
        return usual
    return max(min(math.sqrt(here) * math.sqrt(usual), _NEAR * here), least * usual)


class Statement:
    """A SCIP model, and the atoms of which formulas on it are linear combinations."""

    def __init__(self, count: int) -> None:
        self.scip, self.count = pyscipopt.Model(), count
        self.scip.hideOutput()
        self.atoms: list[Atom] = []
        self._known: dict[Hashable, int] = {}

    def constant(self, value: Formula | complex) -> Formula:
        return value if isinstance(value, Formula) else Formula(self, {}, value)

    def variable(
        self,
        samples: Array,
        unit: float,
        lower: float = -math.inf,
        upper: float = math.inf,
        *,
        integer: bool = False,
    ) -> Formula:
        lower, upper = lower / unit, upper / unit
        ends = (end if math.isfinite(end) else None for end in (lower, upper))
        made = self.scip.addVar("", "I" if integer else "C", *ends)
        self.atoms.append(Atom(made, samples / unit, lower, upper))
        return Formula(self, {len(self.atoms) - 1: unit})

    def atom(self, key: Hashable, make: Callable[[], Atom]) -> Formula:
        if key not in self._known:
            self.atoms.append(make())
            self._known[key] = len(self.atoms) - 1
        return Formula(self, {self._known[key]: 1.0})

    def require(self, f: Formula, lower: float = 0.0, upper: float = math.inf) -> Any:
        """Add lower <= f <= upper. An infinite limit is none."""
        limits = [end for end in (lower, upper) if math.isfinite(end)]
        unit = (f - min(limits, key=abs, default=0.0)).size
        ends = ((end - f.constant) / unit if math.isfinite(end) else None for end in (lower, upper))
        row = ((f - f.constant) / unit).expression
        return self.scip.addCons(pyscipopt.ExprCons(row, *ends)) if limits else None

    def require_sparse(self, groups: Array, most: int) -> None:
        """Let only so many groups of linear formulas, along the first axis, be other than 0."""
        unused = [self.scip.addVar("", "B") for _ in groups]
        self.scip.addCons(pyscipopt.quicksum(unused) >= len(groups) - most)
        for group, off in zip(groups, unused, strict=True):
            for f in group.ravel():
                self.scip.addConsSOS1([f._argument(f._unit)[1].expression, off])

    def total(self, formulas: Iterable[Formula | complex]) -> Formula:
        terms: dict[int, Any] = {}
        constant: Any = 0.0
        for f in map(self.constant, formulas):
            constant += f.constant
            for i, c in f.terms.items():
                terms[i] = terms.get(i, 0.0) + c
        return Formula(self, terms, constant)


class Formula:
    """``constant + sum(coefficient * atom)``. The atoms are real, and the rest may be complex."""

    __slots__ = "constant", "statement", "terms"

    def __init__(self, statement: Statement, terms: dict[int, Any], constant: Any = 0.0) -> None:
        self.statement, self.constant = statement, constant
        self.terms = {i: c for i, c in terms.items() if c}

    def _mapped(self, linear: Callable[[Any], Any]) -> Formula:
        terms = {i: linear(c) for i, c in self.terms.items()}
        return Formula(self.statement, terms, linear(self.constant))

    @property
    def _each(self) -> list[tuple[Any, Atom]]:
        return [(c, self.statement.atoms[i]) for i, c in self.terms.items()]

    @property
    def samples(self) -> Array:
        parts = (c * atom.samples for c, atom in self._each)
        return sum(parts, np.full(self.statement.count, self.constant))

    @property
    def _terms_sizes(self) -> Array:
        parts = (abs(c * atom.samples) for c, atom in self._each)
        sizes = sum(parts, np.full(self.statement.count, float(abs(self.constant))))
        sizes[0] *= bool(self.constant) or sizes[0] > _ROUNDING * np.fmax.reduce(sizes)
        return sizes

    @property
    def size(self) -> float:
        """That of its terms, which do not cancel."""
        return size_of(self._terms_sizes)

    @property
    def least(self) -> float:
        """What the limits of the atoms show."""
        return float(
            self.constant + sum(c * (a.lower if c > 0 else a.upper) for c, a in self._each)
        )

    @property
    def expression(self) -> Any:
        if not np.isfinite([self.constant, *self.terms.values()]).all():
            raise Declined("its formulas hold a number that is not finite")
        if any(abs(c) <= _DROPPED and abs(c) * a.largest > _MATTERS for c, a in self._each):
            raise Declined(_TOO_WIDE)
        plain = [float(c) * a.expression for c, a in self._each if _is_polynomial(a)]
        others = [float(c) * a.expression for c, a in self._each if not _is_polynomial(a)]
        return sum(others, pyscipopt.quicksum(plain) + float(self.constant))

    @property
    def is_linear(self) -> bool:
        return all(isinstance(atom.expression, pyscipopt.Variable) for _, atom in self._each)

    @property
    def is_complex(self) -> bool:
        return any(isinstance(c, complex) for c in (self.constant, *self.terms.values()))

    @property
    def real(self) -> Formula:
        return self._mapped(lambda c: c.real)

    @property
    def imag(self) -> Formula:
        return self._mapped(lambda c: c.imag)

    def conjugate(self) -> Formula:
        return self._mapped(lambda c: c.conjugate())

    def _argument(self, unit: float) -> tuple[int, Atom]:
        """Itself in this unit. A linear function gets a variable, which SCIP can branch on."""
        if self.is_complex:
            raise Declined("it takes a power or a logarithm of a complex number, which SCIP lacks")
        f, statement = self / unit, self.statement
        if not f.constant and list(f.terms.values()) == [1.0]:
            return next(iter(f.terms)), f._each[0][1]

        def make() -> Atom:
            ends, inside = (f.least, -(-f).least), f.expression
            if f.is_linear:
                inside = statement.scip.addVar(
                    "", "C", *(e if math.isfinite(e) else None for e in ends)
                )
                statement.scip.addCons(inside == f.expression)
            return Atom(inside, f.samples, *ends)

        (place,) = statement.atom((f.constant, *sorted(f.terms.items())), make).terms
        return place, statement.atoms[place]

    @property
    def _unit(self) -> float:
        """A multiple of one atom stays that atom."""
        alone = len(self.terms) == 1 and not self.constant
        if alone:
            return abs(next(iter(self.terms.values())))
        return size_of(self._terms_sizes, LEAST_UNIT * self.is_linear)

    @property
    def _unit_at_a_pole(self) -> float:
        """For a function that is infinite where this is 0."""
        least, size = 0.0 if self.is_complex else self.least, self.size
        if not least > _ROUNDING**2 * size:
            return size
        if self.is_linear and max(map(abs, self.terms.values()), default=0) > _STEEPEST * least:
            raise Declined(_TOO_WIDE)
        return min(size, least / _POLE)

    def _through(self, name: str | float, unit: float) -> Formula:
        """The function of that name, or that power, of itself in this unit."""
        function = getattr(np, name) if isinstance(name, str) else lambda a: np.power(a, name)
        if not self.terms:
            return self.statement.constant(function(self.constant / unit))
        place, inner = self._argument(unit)

        def make() -> Atom:
            whole = pyscipopt.scip.buildGenExprObj(inner.expression)
            stated = getattr(pyscipopt, name, abs)(whole) if isinstance(name, str) else whole**name
            # Except for the waves, each function is monotonic on either side of 0.
            turns = np.clip([-math.inf, -TINY, TINY, math.inf], inner.lower, inner.upper)
            ends = np.array([-1.0, 1.0]) if name in ("sin", "cos") else function(turns)
            ends = np.where(np.isnan(ends), -math.inf if name == "log" else 0.0, ends)
            return Atom(stated, function(inner.samples), ends.min(), ends.max())

        return self.statement.atom((name, place), make)

    def __add__(self, other: Formula | complex) -> Formula:
        return self.statement.total([self, other])

    def __neg__(self) -> Formula:
        return self._mapped(operator.neg)

    def __sub__(self, other: Formula | complex) -> Formula:
        return self + -other

    def __rsub__(self, other: complex) -> Formula:
        return -self + other

    def __mul__(self, other: Formula | complex) -> Formula:
        a, b = sorted([self, self.statement.constant(other)], key=lambda f: len(f.terms))
        if not a.terms:
            return b._mapped(lambda c: c * a.constant)
        if a.is_complex or b.is_complex:
            return a.real * b.real - a.imag * b.imag + (a.real * b.imag + a.imag * b.real) * 1j
        if len(a.terms) == 1 and a.is_linear and b.is_linear and not a.constant:
            # Written out, a quadratic form shows SCIP its curvature.
            ((i, c),) = a.terms.items()
            products = (self._product(i, j) * (c * d) for j, d in b.terms.items())
            return self.statement.total([a * b.constant, *products])
        units = a._unit, b._unit
        return self._product(a._argument(units[0])[0], b._argument(units[1])[0]) * math.prod(units)

    __radd__, __rmul__ = __add__, __mul__

    def _product(self, i: int, j: int) -> Formula:
        a, b = self.statement.atoms[i], self.statement.atoms[j]

        def make() -> Atom:
            corners = np.outer([a.lower, a.upper], [b.lower, b.upper])
            corners[np.isnan(corners)] = 0.0
            lower = max(corners.min(), 0.0) if i == j else corners.min()
            stated = _whole(a) ** 2 if i == j else _whole(a) * _whole(b)
            return Atom(stated, a.samples * b.samples, lower, corners.max())

        return self.statement.atom(("product", min(i, j), max(i, j)), make)

    def __truediv__(self, other: Formula | complex) -> Formula:
        if not (other := self.statement.constant(other)).terms:
            return self._mapped(lambda c: c / other.constant)
        if other.is_complex:
            return self * other.conjugate() / other.squared()
        return self * other**-1.0

    def __rtruediv__(self, other: complex) -> Formula:
        return self.statement.constant(other) / self

    def __pow__(self, p: float) -> Formula:
        if p in (1, 2):
            return self * self if p == 2 else self
        unit = self._unit if p > 0 else self._unit_at_a_pole
        return self._through(float(p), unit) * np.power(unit, p)

    def squared(self) -> Formula:
        """The squared magnitude."""
        return self.real * self.real + self.imag * self.imag

    def __abs__(self) -> Formula:
        if self.is_complex:
            return self.squared() ** 0.5
        return self if self.least >= 0 else self._through("abs", self._unit) * self._unit

    def exp(self) -> Formula:
        if self.is_complex:
            return self.real.exp() * (self.imag.cos() + self.imag.sin() * 1j)
        # Far down its tail, the value at the best point is no unit for the rest.
        centre = float(np.fmax(self.samples[0], min(-(-self).least, 0.0) - math.log(_NEAR)))
        return (self - centre)._through("exp", 1.0) * np.exp(centre)

    def log(self) -> Formula:
        return self._through("log", unit := self._unit_at_a_pole) + math.log(unit)

    def sin(self) -> Formula:
        return self._through("sin", 1.0)

    def cos(self) -> Formula:
        return self._through("cos", 1.0)

    def log1p(self) -> Formula:
        return (self + 1.0).log()

    def expm1(self) -> Formula:
        return self.exp() - 1.0

    def tanh(self) -> Formula:
        return 1.0 - 2.0 / ((self * 2.0).exp() + 1.0)


def _is_polynomial(atom: Atom) -> bool:
    return isinstance(atom.expression, pyscipopt.Expr)


def _whole(atom: Atom) -> Any:
    """As a factor that pyscipopt does not multiply out."""
    if isinstance(atom.expression, pyscipopt.Variable):
        return atom.expression
    return pyscipopt.scip.buildGenExprObj(atom.expression)
