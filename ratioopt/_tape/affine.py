"""The steps of a tape that are affine in x, as matrices."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ratioopt._conic import Expression
from ratioopt._core.arrays import Array
from ratioopt._tape.operations import OPERATIONS, Step
from ratioopt._tape.tape import Tape

Matrix = Any  # an ndarray or a CSR array

_DENSE = 200_000  # up to so many entries, a dense matrix costs less than SciPy's overhead

REARRANGING = "reshape", "transpose", "take"
_ADDING = "add", "subtract", "negative", "concatenate", "sum", "cumsum"
LINEAR = *REARRANGING, *_ADDING, "sparse", "conj", "real", "imag"


class Affine(NamedTuple):
    matrix: Matrix
    offset: Array


def is_linear(tape: Tape, step: Step) -> bool:
    """Whether a step is affine in those of its operands that vary."""
    if step.operation in LINEAR:
        return True
    fixed = [tape.steps[i].operation == "constant" for i in step.operands]
    if step.operation in ("multiply", "matmul"):
        return any(fixed)
    return step.operation in ("divide", "solve") and fixed[step.operation == "divide"]


class AffineForms:
    """Each form is worked out when it is first asked for."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.size = tape, math.prod(tape.steps[0].shape)
        self.is_affine = [True]
        for step in tape.steps[1:]:
            inside = all(self.is_affine[i] for i in step.operands)
            self.is_affine.append(not step.operands or (inside and is_linear(tape, step)))
        self._matrices: dict[int, Matrix] = {}

    def __getitem__(self, place: int) -> Affine | None:
        place = range(len(self.is_affine))[place]
        if not self.is_affine[place]:
            return None
        needed = {place}
        for i in range(place, 0, -1):
            if i in needed and i not in self._matrices:
                needed.update(self.tape.steps[i].operands)
        for i in sorted(needed - self._matrices.keys()):
            if i == place or self.tape.constant(i) is None:
                self._matrices[i] = self._matrix(self.tape.steps[i])
        return Affine(self._matrices[place], np.ravel(self.offsets[place]))

    @cached_property
    def offsets(self) -> list[Array]:
        """The value of each step, with x and every step that is not linear set to 0."""
        values = [np.zeros(self.tape.steps[0].shape)]
        for step in self.tape.steps[1:]:
            if not step.operands:
                values.append(self.tape.constants[step.parameter])
            elif is_linear(self.tape, step):
                operands = [values[i] for i in step.operands]
                values.append(OPERATIONS[step.operation].value(step, *operands))
            else:
                values.append(np.zeros(step.shape, complex if step.is_complex else float))
        return values

    def summands(self, place: int) -> tuple[float, dict[int, Array]]:
        """A step of one entry as a constant, and weights on x and on steps that are not linear.

        A complex step z with weights w adds the real part of ``vdot(w, z)``.
        """
        tape, values = self.tape, self.offsets
        weights = tape.pulled(values, place, 1.0, lambda step: is_linear(tape, step))
        return values[place].real.item(), {i: w for i, w in weights.items() if w.any()}

    def _matrix(self, step: Step) -> Matrix:
        size = math.prod(step.shape)
        small = size * self.size <= _DENSE
        if step.operation == "input":
            return np.eye(size) if small else sparse.eye_array(size, format="csr")
        if step.operation == "constant":
            return np.zeros((size, self.size)) if small else sparse.csr_array((size, self.size))
        parts = [
            None if self.tape.constant(i) is not None else self._matrices[i] for i in step.operands
        ]
        return linear_image(self.tape, step, parts)


def linear_image(tape: Tape, step: Step, parts: list[Matrix | None]) -> Matrix:
    """The matrix of a linear step, from those of its operands. A constant operand has None."""
    given = [part for part in parts if part is not None]
    width, size = given[0].shape[1], math.prod(step.shape)
    if all(isinstance(part, np.ndarray) for part in given) and (
        size * width <= _DENSE or all(part.size >= size * width for part in given)
    ):
        return _replayed(tape, step, parts, width)
    if step.operation in ("conj", "real", "imag"):
        return OPERATIONS[step.operation].value(step, given[0])
    terms = [_derivative(tape, step, i) @ p for i, p in enumerate(parts) if p is not None]
    total = sum(terms[1:], terms[0])
    return sparse.csr_array(total) if sparse.issparse(total) else total


def _replayed(tape: Tape, step: Step, parts: list[Matrix | None], width: int) -> Array:
    """The step on all columns at once. A constant that is only added has no part in the matrix."""
    added = step.operation in ("add", "subtract", "concatenate")
    operands = [
        (np.zeros(shape) if added else tape.constant(i))
        if p is None
        else p.T.reshape(width, *shape)
        for i, p, shape in zip(step.operands, parts, step.shapes, strict=True)
    ]
    return OPERATIONS[step.operation].value(step, *operands).reshape(width, -1).T


def positions(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _derivative(tape: Tape, step: Step, i: int) -> Matrix:
    name, shape = step.operation, step.shapes[i]
    if name == "matmul" and len(shape) == 2 and shape[i] == 1:  # a dense matrix stays dense
        other: Any = tape.constant(step.operands[1 - i])
        return other if i else other.T
    return slopes(tape, step, i).matrix(math.prod(shape))


def slopes(tape: Tape, step: Step, i: int) -> Expression:
    """The derivative of a linear step by its operand i. The step must not conjugate."""
    name, shape = step.operation, step.shapes[i]
    rows, columns = positions(step.shape), positions(shape)
    entries: Array | float = 1.0
    other: Any = tape.constant(step.operands[1 - i]) if len(step.operands) == 2 else None
    if name in REARRANGING:
        columns = OPERATIONS[name].value(step, columns)
    elif name == "concatenate":
        rows = columns + sum(length for (length,) in step.shapes[:i])
    elif name == "negative" or (name == "subtract" and i):
        entries = -1.0
    elif name in ("multiply", "divide"):
        entries = other if name == "multiply" else 1 / other
    elif name == "sparse":
        return Expression.of(sparse.kron(step.parameter, sparse.eye_array(shape[1])))
    elif name == "cumsum":
        rows, columns, entries = rows[..., None], columns[..., None, :], np.tri(shape[-1])
    elif name in ("matmul", "solve"):
        other = np.linalg.inv(other) if name == "solve" else other
        left, right = (other, columns) if i else (columns, other)
        rows, left, right = rows[..., None, :], left[..., None], right[..., None, :, :]
        entries, columns = (left, right) if i else (right, left)
    rows, columns, values = (each.ravel() for each in np.broadcast_arrays(rows, columns, entries))
    return Expression(rows, columns, values, np.zeros(math.prod(step.shape)))
