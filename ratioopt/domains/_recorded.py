"""Constraint functions that were recorded: linear rows, or a tape with its exact Jacobian."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ratioopt._conic import Expression, NoConicForm, Programme
from ratioopt._core.arrays import Array
from ratioopt._tape import AffineForms, Tape, record
from ratioopt._tape.convexity import Convexity, NoCurvature
from ratioopt._tape.rows import merged
from ratioopt.domains._constraints import Between, Constraints, Nonlinear
from ratioopt.domains._limits import Limits


@dataclass(frozen=True)
class Source:
    """A constraint's function, and the tape that it made when the set was stated."""

    function: Callable[[Any], Any]
    unpack: Callable[[Any], Any]
    tape: Tape

    @classmethod
    def of(cls, function: Any, shape: tuple[int, ...]) -> Source | None:
        """A function of packed points names the user's own as `__wrapped__`."""
        unpack = getattr(function, "_unpack", None)
        function, unpack = (function.__wrapped__, unpack) if unpack else (function, _same)
        tape = record(function, shape, unpack)
        return cls(function, unpack, tape) if isinstance(tape, Tape) else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tape.steps[0].shape

    def is_current(self) -> bool:
        """Whether the function, and the data that it reads, are as they were."""
        return self.tape.same_as(record(self.function, self.shape, self.unpack))

    def agrees(self, v: Array) -> bool:
        v = v.reshape(self.shape)
        return self.tape.agrees(v, self.function(self.unpack(v.copy())))

    def values(self, v: Array) -> Array:
        return np.array(self.tape(v.reshape(self.shape))).ravel()

    def jacobian(self, v: Array) -> Array:
        return self.tape.jacobian(v.reshape(self.shape))


def _same(v: Any) -> Any:
    return v


@dataclass(frozen=True, eq=False)
class RecordedRows(Between):
    source: Source


@dataclass(frozen=True, eq=False)
class RecordedLimits(Nonlinear):
    """It has a `convexity` if that proves, within the other limits, that its set is convex."""

    source: Source = field(kw_only=True)
    convexity: Convexity | None = field(default=None, kw_only=True)
    obstacle: str = field(default="", kw_only=True)

    @property
    def convex(self) -> bool:
        return self.convexity is not None

    @property
    def smooth(self) -> bool:
        return not (self.convexity and self.convexity.has_kink(self.convexity.result))

    def within(self, data: Constraints | None) -> RecordedLimits:
        try:
            found = Convexity(self.source.tape, Limits(data))
        except NoCurvature as error:
            return replace(self, obstacle=str(error))
        # As in 0 <= turnover <= 0.4: such a limit cuts nothing off, but would hide the convexity.
        z, (low, high) = found.result, found.ends(found.result)
        convex, concave = found.is_convex(z), found.is_concave(z)
        lower = np.where(~concave & (self.lower <= low), -np.inf, self.lower)
        upper = np.where(~convex & (self.upper >= high), np.inf, self.upper)
        if not ((convex | (upper == np.inf)) & (concave | (lower == -np.inf))).all():
            return replace(
                self, obstacle="it limits a convex function below, or a concave one above"
            )
        if not found.is_conic:
            return replace(self, obstacle="it has no conic form")
        return replace(self, lower=lower, upper=upper, convexity=found)

    def impose(self, programme: Programme) -> None:
        if self.convexity is None:
            raise NoConicForm(f"a constraint is not known to be convex: {self.obstacle}")
        programme.require_between(self.convexity.bound(programme), self.lower, self.upper, self)


def recorded(
    source: Source, lower: Array, upper: Array, jac: Any, data: Constraints | None
) -> Between | Nonlinear:
    """A constraint on a set with these `data`."""
    with suppress(np.linalg.LinAlgError):
        if (form := AffineForms(source.tape)[-1]) and np.isfinite(form[0].sum() + form[1].sum()):
            return RecordedRows(merged(Expression.of(*form)), lower, upper, source)
    derivative = jac or source.jacobian
    return RecordedLimits(source.values, lower, upper, derivative, source=source).within(data)


def with_signs(n: int, stated: list[Between | Nonlinear]) -> list[Between | Nonlinear]:
    """With each convexity that needs the signs that the linear constraints give."""
    waiting = {i: c for i, c in enumerate(stated) if isinstance(c, RecordedLimits) and not c.convex}
    if not waiting:
        return stated
    data = Constraints.of(n, [each for each in stated if isinstance(each, Between)])
    return [waiting[i].within(data) if i in waiting else each for i, each in enumerate(stated)]


def sources_of(data: Constraints | None) -> list[Source]:
    stated = data.stated if data else ()
    return [each.source for each in stated if isinstance(each, RecordedRows | RecordedLimits)]
