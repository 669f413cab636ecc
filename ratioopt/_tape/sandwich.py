"""Steps of a matrix W that are ``left @ core @ right + offset``, for a core of W, W' or WW'."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._tape.affine import AffineForms, Matrix
from ratioopt._tape.tape import Step


class Sandwich(NamedTuple):
    """``factor * left @ core @ right``, where None stands for the identity."""

    core: Literal["W", "W'", "WW'"]
    left: Matrix | None = None
    right: Matrix | None = None
    factor: float = 1.0

    @property
    def T(self) -> "Sandwich":
        left, right = (None if side is None else side.T for side in (self.right, self.left))
        return Sandwich({"W": "W'", "W'": "W"}.get(self.core, "WW'"), left, right, self.factor)  # type: ignore[arg-type]

    def after(self, matrix: Matrix) -> "Sandwich":
        return self._replace(left=matrix if self.left is None else matrix @ self.left)

    def times(self, factor: float) -> "Sandwich":
        return self._replace(factor=self.factor * factor)

    @property
    def is_linear(self) -> bool:
        """Whether it is a matrix times W."""
        return self.core == "W" and self.right is None

    def matrix(self, rows: int) -> Matrix:
        """``factor * left``, where the core has so many rows."""
        left = sparse.eye_array(rows, format="csr") if self.left is None else self.left
        return left if self.factor == 1 else self.factor * left


def sandwiches(forms: AffineForms) -> dict[int, Sandwich]:
    """The steps that have this form, by their place. Their offsets are in `forms.offsets`."""
    found = {0: Sandwich("W")}
    for place, step in enumerate(forms.tape.steps):
        parts = [found.get(i, forms.tape.constant(i)) for i in step.operands]
        known = parts and all(part is not None for part in parts)
        if known and len(step.shape) == 2 and not step.is_complex:
            offsets = (forms.offsets[i].any() for i in step.operands)
            if isinstance(parts[0], Sandwich) and isinstance(parts[-1], Sandwich) and parts[1:]:
                own = _of_two(step, parts[0], parts[-1], forms.tape.steps[0].shape[0], any(offsets))
            else:
                own = _of_one(step, parts)
            found |= {place: own} if own else {}
    return found


def _of_two(step: Step, a: Sandwich, b: Sandwich, rows: int, offset: bool) -> Sandwich | None:
    if step.operation == "matmul" and a.is_linear and b.T.is_linear and not offset:
        return Sandwich("WW'", a.left, b.right, a.factor * b.factor)
    if step.operation not in ("add", "subtract") or step.shapes[0] != step.shapes[1]:
        return None
    if a.T.is_linear and b.T.is_linear:
        return _of_two(step, a.T, b.T, rows, offset).T  # type: ignore[union-attr]
    if not (a.is_linear and b.is_linear):
        return None
    b = b.times(-1.0 if step.operation == "subtract" else 1.0)
    return Sandwich("W", a.matrix(rows) + b.matrix(rows))


def _of_one(step: Step, parts: list) -> Sandwich | None:
    name, i = step.operation, 0 if isinstance(parts[0], Sandwich) else 1
    own, other = parts[i], parts[i - 1]
    if name == "matmul":
        return own.after(other) if i else own.T.after(other.T).T
    if name == "sparse":
        return own.after(step.parameter)
    if name == "transpose" or (
        name == "reshape" and step.shape == step.shapes[0][::-1] and 1 in step.shape
    ):
        return own.T
    if name == "take":
        return _of_rows(own, step.parameter, step.shapes[0])
    if step.shapes[i] != step.shape:
        return None
    if name in ("add", "subtract", "negative"):
        return own.times(-1.0 if name == "negative" or (name == "subtract" and i) else 1.0)
    if name != "multiply" and (name != "divide" or i):
        return None
    other = other if name == "multiply" else 1 / other
    if other.size == 1:
        return own.times(other.item())
    if other.shape[1] == 1:
        return own.after(sparse.diags_array(other[:, 0], format="csr"))
    return own.T.after(sparse.diags_array(other[0], format="csr")).T if len(other) == 1 else None


def _of_rows(own: Sandwich, index: Array, shape: tuple[int, ...]) -> Sandwich | None:
    rows = index[:, :1] // shape[1]
    if not np.array_equal(index, rows * shape[1] + np.arange(shape[1])):
        return None
    return own.after(sparse.eye_array(shape[0], format="csr")[rows[:, 0]])
