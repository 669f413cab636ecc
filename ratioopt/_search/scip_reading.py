"""Tapes, terms, cones and constraints as formulas for SCIP. Arrays here hold `Formula` objects."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from ratioopt._conic import Expression, NoConicForm, Programme
from ratioopt._conic.cones import Cone
from ratioopt._conic.scaling import extended_units
from ratioopt._core.arrays import Array, as_columns
from ratioopt._search.base import Declined
from ratioopt._search.scip_formulas import Formula, Statement
from ratioopt._tape import Step, Tape, Unrecorded, record
from ratioopt._tape.operations import OPERATIONS
from ratioopt.domains._constraints import Nonlinear
from ratioopt.domains._packed_constraints import _Joined, _shape_of
from ratioopt.domains._recorded import RecordedLimits
from ratioopt.terms import (
    L1,
    L2,
    L21,
    Capped,
    Hinge,
    Huber,
    L2p,
    Map,
    Max,
    Quadratic,
    Residual,
    SquaredL2,
    Stack,
    Sum,
    Term,
)
from ratioopt.terms._packed import _OnComplex
from ratioopt.terms._stack import Reciprocal, Sqrt

_LACKING = {"arctan", "sort", "solve", "inv", "logdet", "det", "singular_values", "eigenvalues"}
_LACKING |= {"erf", "erfc", "xlogx"}


def _each(function: Callable[..., Formula], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def _squares(a: Array) -> Array:
    return _each(Formula.squared, a)


def _larger(a: Formula, b: Formula) -> Formula:
    return (a + b + abs(a - b)) / 2.0


def _smaller(a: Formula, b: Formula) -> Formula:
    return (a + b - abs(a - b)) / 2.0


def _largest(entries: Array) -> Formula:
    half = len(entries) // 2
    return _larger(_largest(entries[:half]), _largest(entries[half:])) if half else entries[0]


def _max(step: Step, a: Array) -> Array:
    rows = np.moveaxis(a, step.parameter, range(-len(step.parameter), 0))
    return np.array([*map(_largest, rows.reshape(math.prod(step.shape), -1))]).reshape(step.shape)


# The operations that NumPy cannot leave to the entries' own methods.
_OWN: dict[str, Callable[..., Array]] = {
    "real": lambda s, a: _each(lambda f: f.real, a),
    "imag": lambda s, a: _each(lambda f: f.imag, a),
    "square": lambda s, a: _squares(a),
    "norm": lambda s, a: _squares(a).sum(s.parameter, keepdims=True) ** 0.5,
    "power": lambda s, a: _each(lambda f: f**s.parameter, a),
    "maximum": lambda s, a, b: _each(_larger, a, b),
    "minimum": lambda s, a, b: _each(_smaller, a, b),
    "logaddexp": lambda s, a, b: np.log(np.exp(a) + np.exp(b)),
    "sparse": lambda s, a: s.parameter.toarray() @ a,
    "max": _max,
}


def _row_norms(z: Array) -> Array:
    rows = as_columns(z)
    return _each(abs, rows[:, 0]) if rows.shape[1] == 1 else _squares(rows).sum(axis=1) ** 0.5


def _huber(term: Huber, z: Array) -> Formula:
    beyond = _each(lambda f: (f + abs(f)) / 2.0, _row_norms(z) - term.delta)
    return (_squares(z).sum() - _squares(beyond).sum()) / 2.0


# By exact type, since a subclass may have another value.
_PENALTIES: dict[type, Callable[[Any, Array], Formula]] = {
    L1: lambda t, z: np.abs(z).sum(),
    L2: lambda t, z: _squares(z).sum() ** 0.5,
    SquaredL2: lambda t, z: _squares(z).sum(),
    L21: lambda t, z: (_row_norms(z) * (1.0 if t.weights is None else t.weights)).sum(),
    L2p: lambda t, z: _each(lambda f: f**t.p, _row_norms(z)).sum(),
    Capped: lambda t, z: _each(_smaller, _row_norms(z), np.array(t.cap)).sum(),
    Hinge: lambda t, z: _each(_larger, z, np.array(0.0)).sum(),
    Max: lambda t, z: _largest(z.ravel()),
    Huber: _huber,
}


class Reader:
    """For the variables `x`, which take the values `point` at the best sample."""

    def __init__(self, statement: Statement, x: Array, point: Array) -> None:
        self.statement, self.x, self.point = statement, x, point
        self._programme, self._columns, self._stated = Programme(point), list(x.ravel()), 0

    def tape(self, tape: Tape | Unrecorded, name: str, x: Array | None = None) -> Array:
        if isinstance(tape, Unrecorded):
            raise Declined(f"{name} is a black box, since {tape.reason}")
        values = [self.x if x is None else x]
        for place, step in enumerate(tape.steps[1:], 1):
            operands, operation = [values[i] for i in step.operands], step.operation
            if not operands:
                value = tape.constant(place)
            elif operation == "solve" and (fixed := tape.constant(step.operands[0])) is not None:
                value = np.linalg.inv(fixed) @ operands[1]
            elif operation in _LACKING:
                raise Declined(f"{name} uses {operation.replace('_', ' ')}, which SCIP lacks")
            else:
                value = _OWN.get(operation, OPERATIONS[operation].value)(step, *operands)
            values.append(_each(self.statement.constant, value))  # type: ignore[arg-type]
        return values[-1]

    def term(self, term: Term, sign: float = 0.0) -> Formula:
        """With a `sign`, it may be a formula that can be lowered until sign * it is sign * term."""
        if type(term) is Sum:
            parts = (self.term(each, sign * weight) * weight for weight, each in term)
            return self.statement.total([term.constant, *parts])
        if term.curvature == "affine":
            zero = np.zeros(self.point.shape)
            return self.rows(
                Expression.of(term.gradient_at(zero).reshape(1, -1), term.value_at(zero))
            )[0]
        by_cones = sign and term.curvature == ("convex" if sign > 0 else "concave")
        if by_cones and type(term) not in (L1, L2, L21, SquaredL2, Quadratic, Sqrt):
            with suppress(NoConicForm):
                return self._epigraph(term, math.copysign(1.0, sign))
        if type(term) is Quadratic and (sparse.issparse(term.A) or isinstance(term.A, np.ndarray)):
            matrix = sparse.kron(term.A, sparse.eye_array(self.x.size // len(self.x)))
            return self.statement.total(self.x.ravel() * self.rows(Expression.of(matrix)))
        if type(term) is Sqrt:
            return self.term(term.inside, sign) ** 0.5
        if type(term) is Reciprocal:
            return 1.0 / self.term(term.inside)
        penalty = term.penalty if type(term) is _OnComplex else term
        if type(penalty) in _PENALTIES:
            z = self.map(term.of)  # type: ignore[attr-defined]
            z = z if penalty is term else z[: len(z) // 2] + z[len(z) // 2 :] * 1j
            return _PENALTIES[type(penalty)](penalty, z)
        if isinstance(tape := record(term.value_at, self.point.shape), Unrecorded):
            raise Declined(f"SCIP has no form for {term} there")
        return self.tape(tape, str(term)).item()

    def map(self, of: Map, sign: float = 0.0) -> Array:
        if type(of) is Stack:
            return np.array([self.term(entry, sign) for entry in of.entries])
        if not all(rows.points.local for rows in of._rows()):
            raise Declined(f"the data of {of} are not in this process's memory")
        if of.affine:
            return self.rows(of._expression(Programme(self.point))).reshape(of(self.point).shape)
        if type(of) is Residual:
            W = as_columns(self.x)
            return of.rows.dense() - of.rows.dense() @ (W @ W.T)
        return self.tape(record(of, self.point.shape), str(of))

    def rows(self, z: Expression) -> Array:
        parts: list[list[Any]] = [[float(constant)] for constant in z.offset]
        for i, j, value in zip(z.rows.tolist(), z.columns.tolist(), z.values.tolist(), strict=True):
            parts[i].append(self._columns[j] * value)
        return np.array([self.statement.total(each) for each in parts], dtype=object)

    def impose(self, constraint: Nonlinear) -> None:
        lower, upper, term = constraint.lower, constraint.upper, constraint.term
        if isinstance(term, Term):
            values = np.array([self.term(term, float(upper[0] < np.inf) - (lower[0] > -np.inf))])
        elif constraint.convex:
            constraint.impose(self._programme)
            return self._state_cones()
        elif isinstance(constraint, _Joined):
            own, place = constraint.block.constraint, constraint.block.place
            x, point = (each[place].reshape(_shape_of(own) or -1) for each in (self.x, self.point))
            return Reader(self.statement, x, point).impose(own)
        elif isinstance(constraint, RecordedLimits):
            tape = constraint.source.tape
            values = self.tape(tape, "a constraint", self.x.reshape(tape.steps[0].shape))
        else:  # the equations of a manifold
            equations = record(constraint.function, (self.x.size,))
            values = self.tape(equations, "a constraint", self.x.ravel())
        for f, low, high in zip(values.ravel(), lower, upper, strict=True):
            self.statement.require(f, low, high)
        return None

    def _epigraph(self, term: Term, sign: float) -> Formula:
        programme, size = self._programme, abs(term.value_at(self.point))
        with programme.at_scale(size if 0 < size < math.inf else 1.0):
            self._programme.exact = True
            above = programme.above(term, sign)
        if not programme.exact:
            del programme.blocks[self._stated :]
            raise NoConicForm
        self._state_cones()
        return self.rows(above)[0] * sign

    def _state_cones(self) -> None:
        """Pass on what the programme has gained."""
        programme, known = self._programme, len(self._columns)
        sizes = np.nan_to_num(np.abs(programme.current), posinf=0.0)
        sizes[:known] = [f.size for f in self._columns]
        for unit in extended_units(programme, sizes)[known:]:
            self._columns.append(self.statement.variable(np.full(self.statement.count, unit), unit))
        for z, lower, upper, _, cone in programme.blocks[self._stated :]:
            if cone:
                self.require_cones(cone, self.rows(z))
            else:
                for row in zip(*np.broadcast_arrays(self.rows(z), lower, upper), strict=True):
                    self.statement.require(*row)
        self._stated = len(programme.blocks)

    def require_cones(self, cone: Cone, z: Array) -> None:
        for entries in z.reshape(-1, cone.size):
            self._require_cone(cone, entries)

    def _require_cone(self, cone: Cone, z: Array) -> None:
        require, heads, tail = (
            self.statement.require,
            z[: len(cone.weights)],
            z[len(cone.weights) :],
        )
        if cone.kind == "semidefinite":
            raise Declined("it has a semidefinite cone, which SCIP lacks")
        for entry in z[1:] if cone.kind == "exponential" else heads:
            require(entry)
        if cone.kind == "exponential":
            require(z[1] * (z[2].log() - z[1].log()) - z[0])
        elif cone.is_rotated:
            require(heads[0] * heads[1] - self.statement.total(_squares(tail)))
        else:
            mean = (heads ** np.array(cone.weights)).prod()
            require(mean - _row_norms(tail[None])[0] if len(tail) else mean)
