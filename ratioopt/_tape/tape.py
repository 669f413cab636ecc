"""A recorded function, and its replay."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._tape.operations import OPERATIONS, Step

# Two orders of the same arithmetic agree to this share, unless the terms cancel.
_AGREES = 1e-9
_BESIDE_ZERO = 1e-300  # where a root is taken, for its slope at 0 as a limit
_STEEP = 1e100  # a slope beyond this is vertical
# Operations on single entries, whose slope may be undefined at one that has no weight.
_ENTRYWISE = "power", "log", "log1p", "xlogx", "divide", "multiply", "square", "exp", "expm1", "abs"


class Tape:
    """
    Attributes
    ----------
    steps : tuple of Step
    constants : tuple of ndarray
        Private copies of the data, in double precision.
    """

    def __init__(self, steps: Sequence[Step], constants: Sequence[Array]) -> None:
        self.steps, self.constants = tuple(steps), tuple(constants)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.steps[-1].shape

    @cached_property
    def key(self) -> Hashable:
        """Equal for tapes that differ only in the values of their constants."""
        return tuple((*step[:-1], hashable(step.parameter)) for step in self.steps)

    def same_as(self, other: object) -> bool:
        return (
            isinstance(other, Tape)
            and self.key == other.key
            and all(map(partial(np.array_equal, equal_nan=True), self.constants, other.constants))
        )

    def constant(self, place: int) -> Array | None:
        """The value of a step, if it is a constant."""
        step = self.steps[place]
        return self.constants[step.parameter] if step.operation == "constant" else None

    def until(self, place: int) -> "Tape":
        """The tape of one step, without the steps that it does not need."""
        needed = {0, place}
        for i in range(place, 0, -1):
            if i in needed:
                needed.update(self.steps[i].operands)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        steps: list[Step] = []
        constants: list[Array] = []
        for old in moved:
            name, operands, shapes, shape, is_complex, parameter = self.steps[old]
            if name == "constant":
                constants.append(self.constants[parameter])
                parameter = len(constants) - 1
            operands = tuple([moved[i] for i in operands])
            steps.append(Step(name, operands, shapes, shape, is_complex, parameter))
        return Tape(steps, constants)

    def values(self, x: Array, constants: Sequence[Array] | None = None) -> list[Array]:
        """The value of every step."""
        constants, values = self.constants if constants is None else constants, [x]
        for step in self.steps[1:]:
            if step.operands:
                operands = [values[i] for i in step.operands]
                values.append(OPERATIONS[step.operation].value(step, *operands))
            else:
                values.append(constants[step.parameter])
        return values

    def __call__(self, x: Array, constants: Sequence[Array] | None = None) -> Array:
        return self._result(self.values(x, constants))

    def vjp(
        self, x: Array, constants: Sequence[Array] | None = None
    ) -> tuple[Array, Callable[[ArrayLike], Array]]:
        """The value, and a map from weights on it to the gradient of the weighted sum."""
        values = self.values(x, constants)
        return self._result(values), lambda weights: self.pull_back(values, weights)

    def pull_back(self, values: Sequence[Array], weights: ArrayLike) -> Array:
        """The gradient of the weighted result, given the `values` of all steps."""
        found = self.pulled(values, len(values) - 1, weights).get(0)
        if found is None:
            return np.zeros(values[0].shape)
        if (undefined := np.isnan(found)).any() and np.isfinite(values[-1]).all():
            return np.where(undefined, self._limit(values, weights), found)
        return found

    def _limit(self, values: Sequence[Array], weights: ArrayLike) -> Array:
        """The gradient where a vertical slope meets a factor of 0, as that of a root does at 0."""
        values = list(values)
        with np.errstate(all="ignore"):
            for place, step, _, _ in reversed(self._backward):
                operands = _beside_zero(step, [values[i] for i in step.operands])
                values[place] = OPERATIONS[step.operation].value(step, *operands)
            found = self.pulled(values, len(values) - 1, weights, as_limit=True)[0]
        return np.where(np.abs(found) > _STEEP, np.copysign(np.inf, found), found)

    def pulled(
        self,
        values: Sequence[Array],
        start: int,
        weights: ArrayLike,
        through: Callable[[Step], bool] | None = None,
        *,
        as_limit: bool = False,
    ) -> dict[int, Array]:
        """Pull weights back from step `start`, to x and to the steps that `through` rejects."""
        pulled = {start: np.zeros(values[start].shape) + np.asarray(weights)}
        for place, step, pull, targets in self._backward:
            if place not in pulled or (through and not through(step)):
                continue
            g, operands = pulled.pop(place), [values[i] for i in step.operands]
            operands = _beside_zero(step, operands) if as_limit else operands
            for i, target, axes, is_real in targets:
                part = pull(step, i, g, values[place], *operands)
                if as_limit and step.operation in _ENTRYWISE:
                    part = np.where(g == 0, 0.0, part)
                part = part.sum(axes, keepdims=True) if axes else part
                part = part.real if is_real else part
                pulled[target] = pulled[target] + part if target in pulled else part
        return pulled

    def jacobian(self, x: Array) -> Array:
        """The derivative of the flat result by the flat x."""
        size = int(np.prod(self.shape))
        if size == 1 or self.steps[-1].operation == "constant":
            return self.vjp(x)[1](1.0).reshape(1, -1).repeat(size, axis=0)
        values = [
            value if step.operation == "constant" else np.broadcast_to(value, (size, *step.shape))
            for step, value in zip(self.steps, self.values(x), strict=True)
        ]
        return self.pull_back(values, np.eye(size).reshape(size, *self.shape)).reshape(size, -1)

    def agrees(self, x: Array, given: ArrayLike) -> bool:
        """Whether `given`, the function's own value at x, is the tape's up to rounding."""
        values, theirs = self.values(x), np.asarray(given).real
        ours = values[-1]
        if theirs.shape != ours.shape:
            return False
        # Outside its domain a function may give infinity in place of NaN, as `entr` does.
        same = (theirs == ours) | (~np.isfinite(theirs) & np.isnan(ours))
        error = np.where(same, 0.0, np.abs(theirs - ours))
        if (error <= _AGREES * np.abs(ours)).all() or not error.any():
            return True
        return bool(error.max() <= _AGREES * self._size_of_terms(values))

    def _size_of_terms(self, values: Sequence[Array]) -> float:
        """How far the result can move if every entry of x changes by its own size."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], self.shape)
        return float(np.nansum(np.abs(self.pull_back(values, signs) * values[0])))

    def _result(self, values: Sequence[Array]) -> Array:
        if self.steps[-1].operation != "constant":
            return values[-1]
        lead = values[0].shape[: values[0].ndim - len(self.steps[0].shape)]
        return np.broadcast_to(values[-1], lead + self.shape)

    @cached_property
    def _backward(self) -> list[tuple[int, Step, Callable[..., Array], list[tuple]]]:
        """For each step from the last: which operands vary, and along which axes they broadcast."""
        return [
            (place, step, OPERATIONS[step.operation].pull, self._targets(step))
            for place, step in reversed(list(enumerate(self.steps)))
            if step.operands
        ]

    def _targets(self, step: Step) -> list[tuple]:
        paired = len(step.operands) == 2 and step.operation != "concatenate"
        axes = range(-len(step.shape), -2 if step.operation in ("matmul", "solve") else 0)
        return [
            (
                i,
                place,
                tuple(k for k in axes if paired and operand.shape[k] != step.shape[k]),
                not operand.is_complex,
            )
            for i, place in enumerate(step.operands)
            if (operand := self.steps[place]).operation != "constant"
        ]

    def __reduce__(self) -> tuple:
        return Tape, (self.steps, self.constants)


def _beside_zero(step: Step, operands: list[Array]) -> list[Array]:
    is_root = step.operation == "power" and 0 < step.parameter < 1
    return [np.where(a == 0, _BESIDE_ZERO, a) for a in operands] if is_root else operands


def hashable(parameter: object) -> Hashable:
    if isinstance(parameter, np.ndarray):
        return parameter.shape, parameter.tobytes()
    if isinstance(parameter, sparse.csr_array):
        parts = parameter.data, parameter.indices, parameter.indptr
        return parameter.shape, *(part.tobytes() for part in parts)
    return parameter


def stacked_constants(tapes: Sequence[Tape]) -> list[Array]:
    """The constants of tapes with one key, each with a first axis over the tapes."""
    return [np.array(each) for each in zip(*(tape.constants for tape in tapes), strict=True)]
