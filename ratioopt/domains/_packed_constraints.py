"""Constraints on a user's x, and on the factors of a product, as constraints on the packed v."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ratioopt._conic import Expression
from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array, arrays_of
from ratioopt._core.errors import InputError
from ratioopt.domains._constraints import Between, Constraints, Nonlinear
from ratioopt.domains._packing import Packing, RealValues


def packed_constraints(stated: Sequence[Any], packing: Packing) -> Iterator[Any]:
    """Linear ones act on the raveled arrays of x, end to end."""
    from scipy.optimize import Bounds, NonlinearConstraint

    for position, each in enumerate(stated):
        name = f"constraints[{position}]"
        if hasattr(getattr(each, "fun", None), "epigraph"):
            yield NonlinearConstraint(each.fun._compiled(packing, name, Labels()), each.lb, each.ub)
        elif isinstance(each, NonlinearConstraint):
            jac = partial(_jacobian, each.jac, packing, name) if callable(each.jac) else "2-point"
            value = partial(_value, each.fun, packing, RealValues(name))
            yield NonlinearConstraint(value, each.lb, each.ub, jac=jac)
        elif packing.keeps_entries:
            yield each
        elif any(map(np.iscomplexobj, arrays_of(packing.template))):
            raise InputError(
                f"{name} would order complex numbers. Write a NonlinearConstraint with a real "
                "value, such as abs(x)**2."
            )
        elif isinstance(each, Bounds):
            limits = np.ravel(each.lb), np.ravel(each.ub)
            yield NonlinearConstraint(partial(_entries, None, packing), *limits)
        else:
            yield NonlinearConstraint(partial(_entries, each.A, packing), each.lb, each.ub)


def _value(function: Any, packing: Packing, real: RealValues, v: Array) -> Array:
    return real(function(packing.unpack(v)))


def _jacobian(function: Any, packing: Packing, name: str, v: Array) -> Array:
    return packing.pull_given(v, function(packing.unpack(v)), f"{name}.jac")


def _entries(A: Any, packing: Packing, v: Array) -> Array:
    entries = np.concatenate([array.ravel() for array in arrays_of(packing.unpack(v))])
    return entries if A is None else A @ entries


def joined_constraints(parts: Sequence[Constraints]) -> Constraints:
    """Those of several vectors, on the vector that holds them end to end."""
    ends = np.cumsum([len(part.lower) for part in parts])

    def joined(name: str) -> Array:
        return np.concatenate([getattr(part, name) for part in parts])

    matrix = sparse.block_diag([part.matrix for part in parts], format="csr")
    rows = Between(
        Expression.of(sparse.csr_array(matrix)), joined("row_lower"), joined("row_upper")
    )
    nonlinear = [
        Nonlinear(block.value, each.lower, each.upper, block.jacobian)
        for part, end in zip(parts, ends, strict=True)
        for each in part.nonlinear
        for block in [_OnBlock(each, slice(end - len(part.lower), end), part.units)]
    ]
    limits = Between(Expression.identity(ends[-1]), joined("lower"), joined("upper"))
    return Constraints.of(ends[-1], [limits, rows, *nonlinear], joined("integer"))


class _OnBlock:
    def __init__(self, constraint: Nonlinear, place: slice, units: Array) -> None:
        self._constraint, self._place, self._units = constraint, place, units

    def value(self, v: Array) -> Array:
        return self._constraint.function(v[self._place])

    def jacobian(self, v: Array) -> Array:
        rows = np.zeros((len(self._constraint.lower), len(v)))
        rows[:, self._place] = self._constraint.jacobian(v[self._place], self._units)
        return rows
