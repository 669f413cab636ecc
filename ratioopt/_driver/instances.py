"""One problem of many, and the options that they all share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ratioopt._core.arrays import Variable
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_count, as_positive
from ratioopt._core.result import Result
from ratioopt._problem import RatioProblem
from ratioopt.solvers import Solver


class Instance(NamedTuple):
    position: int
    problem: RatioProblem
    x0: Variable
    seed: int


class Finished(NamedTuple):
    position: int
    result: Result
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `solve`, checked."""

    inner: str | Solver
    restarts: int
    max_iter: int
    max_time: float
    tol: float | None
    gap: float | None
    callback: Callable[[Result], Any] | None

    @classmethod
    def of(cls, **given: Any) -> "Options":
        for name in ("restarts", "max_iter"):
            given[name] = as_count(given[name], name, minimum=0)
        for name, default in (("max_time", math.inf), ("tol", None), ("gap", None)):
            value = given[name]
            given[name] = default if value is None else as_positive(value, name, or_zero=True)
        if (callback := given["callback"]) is not None and not callable(callback):
            raise InputError(f"callback must be a function of a Result, not {callback!r}.")
        return cls(**given)


@contextmanager
def named(position: int) -> Iterator[None]:
    """Make an error say which instance it is of."""
    try:
        yield
    except Exception as error:
        vars(error)["index"] = position
        if len(error.args) == 1 and str(error) == error.args[0]:
            error.args = (f"problems[{position}]: {error}",)
        else:  # its arguments are data, as a KeyError's are
            error.add_note(f"It was raised by problems[{position}].")
        raise
