"""Products of affine steps as one quadratic form, and that as a sum of squares."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt._numerics.definiteness import convex_root, is_semidefinite
from ratioopt._numerics.linalg import dense
from ratioopt._tape.affine import AffineForms, Matrix, positions

_CANCELLED = 1e3 * EPS  # a smaller remainder, after completing a square, is rounding


class Form(NamedTuple):
    """``x @ matrix @ x + slope @ x + constant``, with a symmetric matrix."""

    matrix: Matrix
    slope: Array
    constant: float


class Squares(NamedTuple):
    """``sign * |root @ x + offset|^2 + slope @ x + constant``."""

    sign: float
    root: Matrix
    offset: Array
    slope: Array
    constant: float


def is_product(forms: AffineForms, place: int) -> bool:
    """Whether a step multiplies two affine ones."""
    step = forms.tape.steps[place]
    multiplies = step.operation in ("multiply", "matmul", "square") and not forms.is_affine[place]
    return multiplies and all(forms.is_affine[i] for i in step.operands)


def quadratic_form(forms: AffineForms, weights: dict[int, Array]) -> Form | None:
    """The form of a weighted sum of product steps, or None if it is too large."""
    parts = []
    for place, weight in weights.items():
        step = forms.tape.steps[place]
        out, i, j = positions(step.shape), positions(step.shapes[0]), positions(step.shapes[-1])
        if step.operation == "matmul":
            out, i, j = out[..., None, :], i[..., None], j[..., None, :, :]
        out, i, j = (each.ravel() for each in np.broadcast_arrays(out, i, j))
        used = (w := np.conj(weight).ravel()[out]) != 0
        (A, a), (B, b) = forms[step.operands[0]], forms[step.operands[-1]]  # type: ignore[misc]
        if forms.size > DENSE_LIMIT and not (sparse.issparse(A) and sparse.issparse(B)):
            return None
        A, a = (A.conj(), a.conj()) if step.operation == "square" else (A, a)
        w, i, j = w[used], i[used], j[used]
        A, a, B, b = A[i], a[i], B[j], b[j]
        scaled = sparse.diags_array(w) @ B if sparse.issparse(B) else w[:, None] * B
        parts.append((A.T @ scaled, (w * b) @ A + (w * a) @ B, np.sum(w * a * b)))
    matrix, slope, constant = (sum(each[1:], each[0]).real for each in zip(*parts, strict=True))
    matrix = (matrix + matrix.T) / 2
    return Form(sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix, slope, constant)


def as_squares(form: Form) -> Squares | None:
    """With the square completed, if the matrix is semidefinite."""
    sign = next((s for s in (1.0, -1.0) if is_semidefinite(s * form.matrix, 0.0)), None)
    if sign is None or (root := convex_root(sign * form.matrix, 0.0)) is None:
        return None
    if not (form.slope.any() and 0 < root.shape[0] <= DENSE_LIMIT):
        return Squares(sign, root, np.zeros(root.shape[0]), form.slope, form.constant)
    R = dense(root)
    units = np.linalg.norm(R, axis=0) + ~R.any(axis=0)
    offset = np.linalg.lstsq((R / units).T, sign * form.slope / units / 2, rcond=None)[0]
    slope, constant = form.slope - 2 * sign * offset @ R, form.constant - sign * offset @ offset
    slope[np.abs(slope) <= _CANCELLED * np.linalg.norm(offset) * units * R.any(axis=0)] = 0.0
    return Squares(
        sign, root, offset, slope, constant * (abs(constant) > _CANCELLED * offset @ offset)
    )
