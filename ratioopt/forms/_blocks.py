"""The parts of a derived splitting: a block for each penalty, and the terms that need none."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ratioopt._core.arrays import TINY, Array, as_columns, norm, squared_row_norms
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.linalg import eigh
from ratioopt.admm._splitting import Arrays
from ratioopt.domains._constraints import Constraints
from ratioopt.forms._majoriser import Majoriser, derive_majoriser
from ratioopt.terms import L1, L21, Hinge, Penalty, Sum

Weight = float | Array

_SHARP = 1e-6  # a smoothing of this share of a term's size only picks a subgradient
_DIFFERENCE = 1e-5  # in units: the step of a difference of gradients
_LANCZOS_STEPS = 15  # enough for the lowest eigenvalue's order of magnitude
_SPREAD = 2**15  # entries of a block, up to which its rows' weights are copied to each entry
_EXHAUSTED = 1e-9  # a Lanczos vector that shrinks to this share is rounding


@dataclass(eq=False)
class Piece:
    """The term ``factor * penalty(z)``, with the constraint ``z = map(x)`` at `weight`."""

    name: str
    factor: float
    penalty: Penalty
    weight: Weight = 1.0
    spread: Weight = 1.0
    _last: tuple[Array, Array, Array] | None = None

    def weigh(self, weight: Weight, x: Arrays) -> Weight:
        """Take the weight, and return it in the form that is quickest to multiply the block by."""
        self.weight = self.spread = weight
        # NumPy broadcasts along short rows several times as slowly as it multiplies.
        if isinstance(weight, np.ndarray) and weight.size < (z := self.image(x)).size <= _SPREAD:
            self.spread = weight.repeat(z.shape[1], axis=1)
        return self.spread

    def image(self, x: Arrays) -> Array:
        # Cached, since a sweep needs the image of one x several times, and so does the next.
        W, H = x["x"], x.get("copy", x["x"])
        if self._last is None or self._last[0] is not W or self._last[1] is not H:
            self._last = W, H, self._image(W, H)
        return self._last[2]

    def _image(self, W: Array, H: Array) -> Array:
        return self.penalty.of(W)

    def update(self, x: Arrays, u: Arrays, mu: float) -> Array:
        v, step = self.image(x) - u[self.name], self.factor / mu / self.spread
        if not np.isscalar(step):  # only for a sum of magnitudes, where this identity holds
            return step * self.penalty.prox(v / step, 1.0)
        return self.penalty.prox(v, step)

    def multiplier(self, x: Arrays) -> Array:
        width = _SHARP * self.penalty._unit(x["x"])
        return -self.factor * self.penalty._slope(self.image(x).astype(float, copy=False), width)

    def pull(self, x: Arrays, u: Arrays) -> Array:
        """Minus the gradient in x of its constraint's penalty, for mu = 1."""
        gap = x[self.name] + u[self.name] - self.image(x)
        return self.penalty.of.pullback(x["x"], self.spread * gap)

    def grams(self) -> Array:
        """The Hessians of that penalty: one for all columns of x, or one for each."""
        rows = self.penalty.of.rows
        assert rows
        if isinstance(self.weight, int | float):
            return self.weight * rows.scatter[None]
        weights = as_columns(self.weight)
        return np.array([rows.gram(weights[:, j], dtype=float) for j in range(weights.shape[1])])

    def magnitudes(self, z: Array) -> Array | None:
        """The sizes of z's entries or rows, if the penalty adds those up."""
        if type(self.penalty) is L21 and z.ndim == 2:
            return np.sqrt(squared_row_norms(z))[:, None]
        return np.abs(z) if type(self.penalty) in (L1, L21, Hinge) else None


class BilinearPiece(Piece):
    """``z = B - B W H'``. With one factor of W W' from each copy, both steps are closed-form."""

    @cached_property
    def B(self) -> Array:
        assert self.penalty.of.rows
        return self.penalty.of.rows.dense()

    def _image(self, W: Array, H: Array) -> Array:
        return self.B - (self.B @ as_columns(W)) @ as_columns(H).T

    def pull(self, x: Arrays, u: Arrays) -> Array:
        W, H = as_columns(x["x"]), as_columns(x.get("copy", x["x"]))
        target, image = self.B - x[self.name] - u[self.name], self.B @ W
        pull = self.B.T @ (self.weight * (target @ H - image))
        if "copy" not in x:  # x is both factors
            pull += target.T @ (self.weight * image)
        return pull.reshape(x["x"].shape)

    def pull_on_copy(self, x: Arrays, u: Arrays) -> Array:
        target = self.B - x[self.name] - u[self.name]
        return self.weight * (target.T @ (self.B @ x["x"]))


@dataclass(eq=False)
class LinearRows:
    """A domain's linear constraints: the block is ``matrix @ x``, clipped to their limits."""

    data: Constraints
    weight: Weight = 1.0
    name: str = "rows"

    def weigh(self, weight: Weight, x: Arrays) -> Weight:
        self.weight = weight
        return weight

    def image(self, x: Arrays) -> Array:
        return self.data.matrix @ x["x"].ravel()

    def update(self, x: Arrays, u: Arrays, mu: float) -> Array:
        return np.clip(self.image(x) - u[self.name], self.data.row_lower, self.data.row_upper)

    def pull(self, x: Arrays, u: Arrays) -> Array:
        gap = x[self.name] + u[self.name] - self.image(x)
        return ((self.weight * gap) @ self.data.matrix).reshape(x["x"].shape)

    def gram(self) -> Array:
        return (self.data.matrix.T.multiply(self.weight).tocsr() @ self.data.matrix).toarray()


class SmoothPart:
    """The terms that need no block: a quadratic with a `hessian`, and other `functions`."""

    def __init__(self, terms: Sum, x: Array) -> None:
        quadratic = Sum(pair for pair in terms if pair[1].majoriser_at(x, pair[0], 0.0))
        self.functions = Sum(pair for pair in terms if pair not in quadratic.terms)
        model = derive_majoriser(quadratic, x)
        assert isinstance(model, Majoriser)
        self.hessian = None if model.quadratic is None else 2 * model.quadratic.toarray(float)
        self._x, self._slope = x, quadratic.gradient_at(x)

    def slope(self, x: Array) -> Array:
        """The gradient of the quadratic."""
        return self._slope if self.hessian is None else self._slope + self.hessian @ (x - self._x)

    def concavity(self, units: Array) -> float:
        """Minus the lowest curvature, with each variable measured in its unit; or else 0."""
        rows, found = as_columns(units).max(axis=1), 0.0
        if self.hessian is not None:
            found -= eigh(rows[:, None] * self.hessian * rows)[0][0]
        if self.functions.curvature not in ("affine", "convex"):
            found += _lanczos_concavity(
                lambda v: units * self.functions.gradient_at(self._x + units * v), units.shape
            )
        return max(found, 0.0)


def _lanczos_concavity(gradient: Callable[[Array], Array], shape: tuple[int, ...]) -> float:
    slope = gradient(np.zeros(shape)).ravel()
    v = np.cos(np.arange(slope.size)) + slope / (norm(slope) + TINY)
    basis, images = np.empty((0, v.size)), np.empty((0, v.size))
    for _ in range(min(v.size, _LANCZOS_STEPS)):
        v = v / norm(v)
        try:
            image = (gradient(_DIFFERENCE * v.reshape(shape)).ravel() - slope) / _DIFFERENCE
        except ProblemError:  # the step left the domain
            break
        if not np.isfinite(image).all():
            break
        basis, images = np.vstack([basis, v]), np.vstack([images, image])
        v = image - basis @ image @ basis
        v -= basis @ v @ basis
        if norm(v) <= _EXHAUSTED * norm(image):
            break
    hessian = basis @ images.T
    return -eigh(hessian + hessian.T)[0][0] / 2 if len(basis) else 0.0
