"""The steps of a call in progress."""

from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._tape.operations import OPERATIONS, Step
from ratioopt._tape.tape import Tape, hashable

# A longer tape comes from a loop over entries, and would take longer to read than to solve.
_MOST_STEPS = 20_000
# Once x is an array of objects, each product of two entries is a step, so give up much sooner.
MOST_BY_ENTRIES = 2000
BY_ENTRIES = "it takes x apart into too many entries, as `pandas.Series(x)` does"
_MOST_ENTRIES = 2**26  # of one array of data
_DROP_LABELS = "matmul", "concatenate", "sort"  # of a Series, these give a plain array


def is_pandas(given: object) -> bool:
    return hasattr(type(given), "iloc")


class Unrecordable(Exception):
    """Ends the call. The recorder keeps the reason too, since the method may catch this."""


class Recorder:
    """Holds each step with its value at a sample x, from which shapes and types follow.

    `labelled` has the places that would be a frame or a Series if x were an array.
    """

    def __init__(self, sample: Array) -> None:
        self.steps, self.values = [Step("input", (), (), sample.shape, False)], [sample]
        self.constants: list[Array] = []
        self.obstacle: str | None = None
        self.limit = _MOST_STEPS, f"it takes more than {_MOST_STEPS:,} operations"
        self.labelled: set[int] = set()
        self.axes: list[Any] = []  # of the pandas data that have met x
        self._known: dict[Hashable, int] = {}
        self._given: list[object] = []  # kept alive, so that no other array takes their ids

    @classmethod
    def after(cls, tape: Tape, values: list[Array]) -> "Recorder":
        """One that goes on from a tape, given any `values` of the right shapes and types."""
        recorder = cls(values[0])
        recorder.steps, recorder.constants = list(tape.steps), list(tape.constants)
        recorder.values = list(values)
        return recorder

    def tape(self, place: int) -> Tape:
        return Tape(self.steps, self.constants).until(place)

    def refuse(self, reason: str) -> NoReturn:
        self.obstacle = self.obstacle or reason
        raise Unrecordable(reason)

    def check_pandas(self, given: Any) -> None:
        """Refuse data that pandas would reorder or skip, since a tape goes by position."""
        if not is_pandas(given):
            return
        if np.any(np.asarray(given.isna())):
            self.refuse("its pandas data have missing values")
        for axis in given.axes:
            if not any(map(axis.equals, self.axes)):
                if any(len(seen) == len(axis) and seen.isin(axis).any() for seen in self.axes):
                    self.refuse("its pandas data have their labels in different orders")
                self.axes.append(axis)

    def constant(self, given: Any, ndim: int = 0) -> int:
        """The place of a copy of some data, with leading axes of length 1 up to `ndim`."""
        if np.size(given) > _MOST_ENTRIES:
            self.refuse("its data are too large to copy")
        value = np.asarray(given)
        if value.dtype.kind not in "biufc" or isinstance(given, np.matrix | np.ma.MaskedArray):
            self.refuse(f"it uses data of the type {type(given).__name__}")
        self.check_pandas(given)
        key = id(given), ndim
        if value.ndim and (place := self._known.get(key)) and (self.values[place] == value).all():
            return place
        value = np.array(value, complex if value.dtype.kind == "c" else float, ndmin=ndim)
        self._given.append(given)
        if is_pandas(given):
            self.labelled.add(len(self.steps))
        self.constants.append(value)
        step = Step(
            "constant", (), (), value.shape, value.dtype.kind == "c", len(self.constants) - 1
        )
        return self._append(key, step, value)

    def apply(
        self, name: str, operands: tuple[int, ...], parameter: Any = None, shape: tuple = ()
    ) -> int:
        """The place of an operation's result. Only a reshape needs to be told its `shape`."""
        key = name, operands, hashable(parameter), shape
        if key in self._known:
            return self._known[key]
        values = [self.values[i] for i in operands]
        shapes = tuple([value.shape for value in values])
        value = OPERATIONS[name].value(
            Step(name, operands, shapes, shape, False, parameter), *values
        )
        if not value.size:
            self.refuse("it makes an empty array")
        if not self.labelled.isdisjoint(operands) and name not in _DROP_LABELS:
            self.labelled.add(len(self.steps))
        step = Step(name, operands, shapes, value.shape, value.dtype.kind == "c", parameter)
        return self._append(key, step, value)

    def _append(self, key: Hashable, step: Step, value: Array) -> int:
        if len(self.steps) > self.limit[0]:
            self.refuse(self.limit[1])
        self.steps.append(step)
        self.values.append(value)
        self._known[key] = len(self.steps) - 1
        return len(self.steps) - 1
