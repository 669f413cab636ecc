"""An objective as a linear function of x, of quotients and of logarithms, however it was written.

An array of such functions has a first axis of coefficients: for 1, for each entry of x, and then
for each quotient and logarithm in the order in which they were met.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._model import Model
from ratioopt._search.base import Declined
from ratioopt._tape import Step, Tape, record
from ratioopt._tape.affine import LINEAR, is_linear
from ratioopt._tape.operations import OPERATIONS
from ratioopt.terms import Map

LOGARITHMS = {"log", "log1p"}
_READ = {*LINEAR, *LOGARITHMS, "input", "constant", "multiply", "matmul", "divide"}
_MOST_COEFFICIENTS = 1e7  # in one step: 80 MB
NO_RATES = "it is no sum of rates"


class Quotient(NamedTuple):
    above: Array
    below: Array


class Logarithm(NamedTuple):
    """Of an affine function, or with `noise` of 1 + that / noise."""

    of: Array
    noise: Array | None = None


class Reading:
    """
    Attributes
    ----------
    objective : ndarray
        Its coefficients.
    parts : list
        The function that each coefficient after the first `affine` stands for.
    """

    def __init__(self, model: Model) -> None:
        tapes = [model.tape(name) for name in model.recordings]
        steps = [step for tape in tapes if tape for step in tape.steps]
        used = {step.operation for step in steps}
        if not (all(tapes) and used <= _READ) or model.kind == "worst":
            raise Declined(NO_RATES)
        self._model, self.affine = model, 1 + math.prod(model.domain.shape)
        largest = max([self.affine, *(math.prod(step.shape) for step in steps)])
        if any(step.is_complex for step in steps) or self.affine * largest > _MOST_COEFFICIENTS:
            raise Declined(NO_RATES)
        self.parts: list[Quotient | Logarithm] = []
        ratios = self._divided(self._side("numerator"), self._side("denominator"))
        if model.kind == "sum":
            combine = model.tape("combine") or record(model.problem.combine, ratios.shape[1:])
            if not isinstance(combine, Tape) or any(step.is_complex for step in combine.steps):
                raise Declined(NO_RATES)
            ratios = self._replayed(combine, ratios)
        self.objective = self.padded(ratios).ravel()

    def padded(self, a: Array) -> Array:
        """With a coefficient for every part so far."""
        missing = self.affine + len(self.parts) - len(a)
        return np.concatenate([a, np.zeros((missing, *a.shape[1:]))]) if missing else a

    def as_affine(self, a: Array) -> Array:
        if a[self.affine :].any():
            raise Declined(NO_RATES)
        return a[: self.affine]

    def _side(self, name: str) -> Array:
        side, zero = getattr(self._model, name), np.zeros(shape := self._model.domain.shape)
        if tape := self._model.tape(name):
            x = np.eye(self.affine)[:, 1:].reshape(-1, *shape)
            return (read := self._replayed(tape, x)).reshape(len(read), -1)
        if not all(rows.points.local for rows in side._rows()):
            raise Declined(NO_RATES)
        if isinstance(side, Map) and side.affine:
            slopes = sparse.csr_array(side.jacobian(zero)).toarray()
            return np.vstack([side(zero).ravel(), slopes.T])
        if isinstance(side, Map) or side.curvature != "affine":
            raise Declined(NO_RATES)
        return np.append(side.value_at(zero), side.gradient_at(zero))[:, None]

    def _replayed(self, tape: Tape, x: Array) -> Array:
        values = [x]
        for place, step in enumerate(tape.steps[1:], 1):
            if (constant := tape.constant(place)) is not None:
                values.append(constant[None])
            elif step.operation in LINEAR:
                operands = [self.padded(values[i]) for i in step.operands]
                values.append(OPERATIONS[step.operation].value(step, *operands))
            else:
                values.append(self._step(tape, step, [values[i] for i in step.operands]))
        return self.padded(values[-1])

    def _step(self, tape: Tape, step: Step, operands: list[Array]) -> Array:
        if is_linear(tape, step):
            pairs = zip(step.operands, operands, strict=True)
            operands = [a if tape.constant(i) is None else a[0] for i, a in pairs]
            return OPERATIONS[step.operation].value(step, *operands)
        if step.operation == "divide":
            return self._divided(*operands)
        if step.operation not in LOGARITHMS:
            raise Declined(NO_RATES)
        inside = operands[0].reshape(len(operands[0]), -1).copy()
        inside[0] += step.operation == "log1p"
        logs = [self._logarithm(each) for each in inside.T]
        return np.transpose([self.padded(each) for each in logs]).reshape(-1, *step.shape)

    def _divided(self, above: Array, below: Array) -> Array:
        above, below = self.padded(above), self.as_affine(self.padded(below))
        if not below[1:].any():
            return above / below[0]
        shape = np.broadcast_shapes(above.shape[1:], below.shape[1:])
        columns = (
            np.broadcast_to(a, (len(a), *shape)).reshape(len(a), -1).T for a in (above, below)
        )
        self.parts += (new := list(map(Quotient, *columns)))
        return np.eye(len(above) + len(new), len(new), -len(above)).reshape(-1, *shape)

    def _logarithm(self, inside: Array) -> Array:
        """Of an affine function, or of a constant and a multiple of one quotient."""
        (places,) = np.nonzero(inside[self.affine :])
        if not len(places):
            return self._added(0.0, (1.0, Logarithm(inside[: self.affine])))
        part, constant = self.parts[places[0]], inside[0]
        if len(places) > 1 or inside[1 : self.affine].any() or not isinstance(part, Quotient):
            raise Declined(NO_RATES)
        above = inside[self.affine + places[0]] * self.as_affine(part.above)
        if constant > 0:
            return self._added(math.log(constant), (1.0, Logarithm(above / constant, part.below)))
        total = Logarithm(above + constant * part.below)
        return self._added(0.0, (1.0, total), (-1.0, Logarithm(part.below)))

    def _added(self, constant: float, *terms: tuple[float, Logarithm]) -> Array:
        before = self.padded(np.array([constant]))
        self.parts += [part for _, part in terms]
        return np.append(before, [weight for weight, _ in terms])
