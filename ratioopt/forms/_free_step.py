"""The x step of a derived splitting, where a copy of x is what keeps to the domain."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from ratioopt._core.arrays import EPS, Array, as_columns, inner
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.lbfgs import lbfgs, new_pairs
from ratioopt._numerics.linalg import orthogonal_part
from ratioopt._numerics.line_search import Face, Space
from ratioopt.admm._splitting import Arrays
from ratioopt.forms._blocks import LinearRows, Piece, SmoothPart, Weight

_DAMPING = 1e3 * EPS  # added to a unit diagonal against rounding; it moves no fixed point
_LEAST_CURVATURE = 1e-2  # of a unit diagonal, where too small a mu leaves the step indefinite
_PAIRS, _MOST_STEPS = 30, 20  # of L-BFGS
_SLOWED = 1e-2  # its steps end when one gains this share of the largest gain


def times(stack: Array, v: Array) -> Array:
    """Multiply all columns of v by one matrix, or each by its own, or ``v.ravel()`` by one."""
    if len(stack) == 1:
        return (stack[0] @ v.reshape(stack.shape[2], -1)).reshape(v.shape)
    return (stack @ v.T[:, :, None])[:, :, 0].T


class Hessian:
    """A quadratic's Hessian: a diagonal, plus any stack of matrices as `times` takes it."""

    def __init__(self, diagonal: Array, parts: Sequence[Array], coupling: Array | None = None):
        self._diagonal, self._stack, self._roots = diagonal, None, None
        if parts or coupling is not None:
            stack = sum(parts, as_columns(diagonal).T[:, None, :] * np.eye(len(diagonal)))
            if coupling is not None:  # it mixes the columns
                columns = np.eye(len(coupling) // len(diagonal))
                stack = np.broadcast_to(stack, (len(columns), *stack.shape[1:]))
                stack = np.einsum("jab,jk->ajbk", stack, columns).reshape(coupling.shape)
                stack = (stack + coupling)[None]
            self._stack, self._roots = stack, _inverse_roots(stack)

    def __matmul__(self, v: Array) -> Array:
        return self._diagonal * v if self._stack is None else times(self._stack, v)

    def whiten(self, v: Array, *, transposed: bool = False) -> Array:
        """Apply R, or R', where R'R is the inverse."""
        if self._roots is None:
            return (as_columns(v) / np.sqrt(as_columns(self._diagonal))).reshape(v.shape)
        return times(self._roots.swapaxes(1, 2) if transposed else self._roots, v)

    def whiten_by_each(self, W: Array) -> Array:
        """All of W times the R of each column in turn, shape (r, p, r)."""
        return W / np.sqrt(self._diagonal).T[:, :, None] if self._roots is None else self._roots @ W


def _inverse_roots(stack: Array) -> Array:
    scales = np.abs(stack.diagonal(axis1=1, axis2=2))[:, None, :] ** -0.5
    unit = scales.swapaxes(1, 2) * stack * scales + _DAMPING * np.eye(stack.shape[1])
    try:
        return np.linalg.inv(np.linalg.cholesky(unit)) * scales
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(unit)
        values = np.maximum(np.abs(values), _LEAST_CURVATURE)
        return vectors.swapaxes(1, 2) / np.sqrt(values)[:, :, None] * scales


def penalty_hessian(pieces: Sequence[Piece], mu: float) -> tuple[Weight, list[Array]]:
    """The diagonal and the matrices that the pieces' constraints add to the x step."""
    diagonal = sum(mu * piece.weight for piece in pieces if not piece.penalty.of.rows)
    return diagonal, [mu * piece.grams() for piece in pieces if piece.penalty.of.rows]


class _Newton(Space):
    """The steps orthogonal to `normals`, in the metric of a Hessian."""

    preconditioned = guarded = True

    def __init__(self, hessian: Hessian, normals: Array | None, units: Array) -> None:
        super().__init__(units)
        self.hessian, self._normals = hessian, normals
        if normals is not None:
            whitened = hessian.whiten(normals)
            order = np.argsort(-np.abs(whitened).max(axis=1))  # keeps the small rows accurate
            self._normals = np.linalg.qr(whitened[order])[0][np.argsort(order)]

    def solve(self, v: Array) -> Array:
        v = self.hessian.whiten(v)
        if self._normals is not None:  # twice, since the normal part may be far the larger
            v = orthogonal_part(orthogonal_part(v, self._normals), self._normals)
        return self.hessian.whiten(v, transposed=True)

    def face(self, x: Array, gradient: Array) -> Face:
        return Face(gradient, self.solve)


class FreeStep:
    """Minimise the smooth part plus every constraint's penalty, by steps orthogonal to `normals`.

    `units` and `scale` give the curvature that is assumed of functions until it has been seen.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        rows: LinearRows | None,
        smooth: SmoothPart,
        beta: Weight,
        normals: Array | None,
        units: Array,
        scale: float,
    ) -> None:
        self._pieces, self._rows, self._smooth, self._beta = pieces, rows, smooth, beta
        self._normals, self._units, self._scale = normals, units, scale
        self._assumed = scale / units**2 if smooth.functions.terms else 0.0
        self._mu, self._pairs = math.nan, new_pairs(_PAIRS)

    def __call__(self, x: Arrays, u: Arrays, mu: float) -> Array:
        if mu != self._mu:
            self._mu, self._newton = mu, self._factorised(mu)
        pull = self._beta * (x["copy"] - u["copy"] - x["x"])
        for block in filter(None, [*self._pieces, self._rows]):
            pull = pull + block.pull(x, u)
        slope = self._smooth.slope(x["x"]) - mu * pull
        if self._smooth.functions.terms:
            return self._descend(x, slope)
        return x["x"] - self._newton.solve(slope)

    def _factorised(self, mu: float) -> _Newton:
        ridge, parts = penalty_hessian(self._pieces, mu)
        parts += [] if self._smooth.hessian is None else [self._smooth.hessian[None]]
        one_column = np.zeros(self._units.shape[:1] + (1,) * (self._units.ndim - 1))
        diagonal = one_column + ridge + mu * self._beta + self._assumed
        coupling = mu * self._rows.gram() if self._rows else None
        return _Newton(Hessian(diagonal, parts, coupling), self._normals, self._units)

    def _descend(self, x: Arrays, slope: Array) -> Array:
        """With a plain method there is no closed form, so take L-BFGS steps while they pay."""
        functions, origin, newton = self._smooth.functions, x["x"], self._newton

        def change(point: Array) -> Array:
            return newton.hessian @ (point - origin) - self._assumed * (point - origin)

        def value(point: Array) -> float:
            try:
                return functions.value_at(point) + inner(point - origin, slope + change(point) / 2)
            except ProblemError:  # off the domain, a plain method may be undefined
                return math.inf

        def gradient(point: Array) -> Array:
            try:
                own = np.nan_to_num(functions.gradient_at(point), posinf=0, neginf=0)
            except ProblemError:
                return np.zeros(point.shape)
            return own + slope + change(point)

        point = origin if value(origin) < math.inf else x["copy"]
        steps = lbfgs(value, gradient, point, newton, enough=EPS * self._scale, pairs=self._pairs)
        level, largest = next(steps).value, 0.0
        for here in islice(steps, _MOST_STEPS):
            point, gain, level = here.x, level - here.value, here.value
            largest = max(largest, gain)
            if gain < _SLOWED * largest:
                break
        return point
