"""Constraints on a user's x, and on the factors of a product, as constraints on the packed v."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ratioopt._conic import Expression, Programme
from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array, arrays_of
from ratioopt._core.errors import InputError
from ratioopt.domains._constraints import Between, Constraints, Nonlinear
from ratioopt.domains._packing import Packing, RealValues
from ratioopt.domains._recorded import RecordedLimits


def packed_constraints(stated: Sequence[Any], packing: Packing) -> Iterator[Any]:
    """Linear ones act on the raveled arrays of x, end to end."""
    from scipy.optimize import Bounds, NonlinearConstraint

    for position, each in enumerate(stated):
        name = f"constraints[{position}]"
        if hasattr(getattr(each, "fun", None), "epigraph"):
            yield NonlinearConstraint(each.fun._compiled(packing, name, Labels()), each.lb, each.ub)
        elif isinstance(each, NonlinearConstraint):
            jac = partial(_jacobian, each.jac, packing, name) if callable(each.jac) else "2-point"
            value = _OfPacked(each.fun, packing, name)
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


class _OfPacked:
    def __init__(self, function: Any, packing: Packing, name: str) -> None:
        self.__wrapped__, self._unpack, self._real = function, packing.unpack, RealValues(name)

    def __call__(self, v: Array) -> Array:
        return self._real(self.__wrapped__(self._unpack(v)))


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
        _Joined(block.value, each.lower, each.upper, block.jacobian, block=block)
        for part, end in zip(parts, ends, strict=True)
        for each in part.nonlinear
        for block in [_OnBlock(each, slice(end - len(part.lower), end), part.units)]
    ]
    limits = Between(Expression._identity(ends[-1]), joined("lower"), joined("upper"))
    return Constraints.of(ends[-1], [limits, rows, *nonlinear], joined("integer"))


@dataclass(frozen=True, eq=False)
class _Joined(Nonlinear):
    """A factor's constraint, which is as convex on the whole vector."""

    block: "_OnBlock" = field(kw_only=True)

    @property
    def convex(self) -> bool:
        return self.block.shape is not None

    @property
    def smooth(self) -> bool:
        return not self.convex or self.block.constraint.smooth

    def impose(self, programme: Programme) -> None:
        place, count = self.block.place, self.block.place.stop - self.block.place.start
        own = Programme(programme.point[place].reshape(self.block.shape or -1))
        self.block.constraint.impose(own)
        more = programme.variables(own.current[count:]).columns
        columns = np.append(np.arange(place.start, place.stop), more)
        for block in own.blocks:
            z, name = replace(block.z, columns=columns[block.z.columns]), block.name and self
            programme.blocks.append(block._replace(z=z, name=name))


class _OnBlock:
    """It has the factor's `shape` if the constraint is known to be convex."""

    def __init__(self, constraint: Nonlinear, place: slice, units: Array) -> None:
        self.constraint, self.place, self._units = constraint, place, units
        self.shape = _shape_of(constraint) if constraint.convex else None

    def value(self, v: Array) -> Array:
        return self.constraint.function(v[self.place])

    def jacobian(self, v: Array) -> Array:
        rows = np.zeros((len(self.constraint.lower), len(v)))
        rows[:, self.place] = self.constraint.jacobian(v[self.place], self._units)
        return rows


def _shape_of(constraint: Nonlinear) -> tuple[int, ...] | None:
    """That of the points which its function takes."""
    if isinstance(constraint, RecordedLimits):
        return constraint.source.shape
    if isinstance(constraint, _Joined):
        return (-1,)
    return getattr(constraint.function, "shape", None)
