"""The operations of a tape, each with its value and its pull-back, under any leading axes.

The gradient in a complex entry z is ∂f/∂Re z + i ∂f/∂Im z. Where a step has a `parameter`, it is:

    input, constant            nothing, and the place among the tape's constants
    power                      the exponent
    sum, prod, max, norm       the axes, which are kept with length 1
    transpose                  the order of the axes, counted from the end
    take                       the flat positions in the operand, in the shape of the result
    sparse                     a CSR array that multiplies a matrix from the left

``square`` is the squared magnitude. ``concatenate`` joins vectors, ``sort`` and ``cumsum`` act on
the last axis, and ``logdet`` is the logarithm of the determinant's magnitude.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ratioopt._core.arrays import Array

Shape = tuple[int, ...]


class Step(NamedTuple):
    """One operation on earlier steps, whose places are `operands` and whose shapes are `shapes`."""

    operation: str
    operands: tuple[int, ...]
    shapes: tuple[Shape, ...]
    shape: Shape
    is_complex: bool
    parameter: Any = None


class Operation(NamedTuple):
    """``value(step, *operands)``, and for operand i ``pull(step, i, weights, y, *operands)``."""

    value: Callable[..., Array]
    pull: Callable[..., Array]


def _conj(a: Array) -> Array:
    return a.conj() if a.dtype.kind == "c" else a


def _adjoint(a: Array) -> Array:
    return _conj(a).swapaxes(-1, -2)


def _reshaped(a: Array, old: Shape, new: Shape) -> Array:
    return a.reshape(a.shape[: a.ndim - len(old)] + new)


def _spread(g: Array, like: Array) -> Array:
    spread = np.empty(like.shape, g.dtype)
    spread[...] = g
    return spread


def _holomorphic(function: Callable[[Array], Array], slope: Callable[..., Array]) -> Operation:
    return Operation(lambda s, a: function(a), lambda s, i, g, y, a: g * _conj(slope(a, y)))


def _square(a: Array) -> Array:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _direction(a: Array, size: Array) -> Array:
    """a / size, and 0 where the size is: the least subgradient of a norm."""
    return a / np.where(size == 0, 1.0, size)


def _pull_choice(s: Step, i: int, g: Array, y: Array, *pair: Array) -> Array:
    return g * ((pair[i] == y) / (1.0 + (pair[0] == pair[1])))


def _pull_max(s: Step, i: int, g: Array, y: Array, a: Array) -> Array:
    ties = a == y
    return ties * (g / ties.sum(s.parameter, keepdims=True))


def _pull_prod(s: Step, i: int, g: Array, y: Array, a: Array) -> Array:
    zero = a == 0
    safe, zeros = np.where(zero, 1.0, a), zero.sum(s.parameter, keepdims=True)
    return g * _conj((zeros == zero) * safe.prod(s.parameter, keepdims=True) / safe)


def _transposed(a: Array, order: tuple[int, ...]) -> Array:
    return a.transpose(*range(a.ndim - len(order)), *order)


def _pull_transpose(s: Step, i: int, g: Array, y: Array, a: Array) -> Array:
    order = s.parameter
    return _transposed(g, tuple(order.index(k) - len(order) for k in range(-len(order), 0)))


def _pull_take(s: Step, i: int, g: Array, y: Array, a: Array) -> Array:
    size, index = math.prod(s.shapes[0]), s.parameter.ravel()
    places = (np.arange(0, a.size, size)[:, None] + index).ravel() if a.size > size else index
    total = np.bincount(places, g.real.ravel(), a.size)
    if g.dtype.kind == "c":
        return (total + 1j * np.bincount(places, g.imag.ravel(), a.size)).reshape(a.shape)
    return total.reshape(a.shape)


def _concatenate(s: Step, *parts: Array) -> Array:
    if lead := max((part.shape[:-1] for part in parts), key=lambda s: (len(s), math.prod(s))):
        parts = tuple(np.broadcast_to(part, lead + part.shape[-1:]) for part in parts)
    return np.concatenate(parts, axis=-1)


def _pull_concatenate(s: Step, i: int, g: Array, y: Array, *parts: Array) -> Array:
    start = sum(length for (length,) in s.shapes[:i])
    return g[..., start : start + s.shapes[i][0]]


def _matmul(a: Array, b: Array) -> Array:
    if a.shape[-1] == 1:  # NumPy's outer products are slow
        return a * b
    if a.ndim == 2 < b.ndim and b.shape[-1] == 1:  # one product in place of many
        return (b[..., 0] @ a.T)[..., None]
    return a @ b


def _sparse(matrix: Any, a: Array) -> Array:
    rows = np.moveaxis(a, -2, 0)
    product = matrix @ rows.reshape(len(rows), -1)
    return np.moveaxis(product.reshape(-1, *rows.shape[1:]), 0, -2)


def _solve(a: Array, b: Array) -> Array:
    """NaN for a singular matrix, which must not spoil the others of a batch."""
    lead = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    b = np.broadcast_to(b, lead + b.shape[-2:])
    with suppress(np.linalg.LinAlgError):
        return np.linalg.solve(a, b)
    singular = (np.linalg.slogdet(a)[0] == 0)[..., None, None]
    safe = np.where(singular, np.eye(a.shape[-1]), a)
    return np.where(singular, np.nan, np.linalg.solve(safe, b))


def _inverse(a: Array) -> Array:
    return _solve(a, np.eye(a.shape[-1]))


def _pull_solve(s: Step, i: int, g: Array, y: Array, a: Array, b: Array) -> Array:
    back = _solve(_adjoint(a), g)
    return back if i else -back @ _adjoint(y)


def _pull_sort(s: Step, i: int, g: Array, y: Array, a: Array) -> Array:
    return np.take_along_axis(g, a.argsort(-1).argsort(-1), -1)


def _finite(a: Array) -> tuple[Array, Array]:
    """Matrices that LAPACK takes, and NaN to add to the results of those that it would not."""
    good = np.expand_dims(np.isfinite(a).all(axis=(-2, -1)), -1)
    return np.where(good[..., None], a, 0.0), np.where(good, 0.0, np.nan)


def _spectrum(function: Callable[[Array], Array], a: Array) -> Array:
    a, spoilt = _finite(a)
    return function(a) + spoilt


def _pull_singular_values(s: Step, i: int, g: Array, y: Array, a: Array) -> Array:
    left, _, right = np.linalg.svd(_finite(a)[0], full_matrices=False)
    return (left * g[..., None, :]) @ right


def _pull_eigenvalues(s: Step, i: int, g: Array, y: Array, a: Array) -> Array:
    vectors = np.linalg.eigh(_finite(a)[0])[1]
    whole = (vectors * g[..., None, :]) @ _adjoint(vectors)
    return np.tril(whole) + np.tril(whole, -1)  # only the lower triangle is read


OPERATIONS: dict[str, Operation] = {
    "add": Operation(lambda s, a, b: a + b, lambda s, i, g, y, a, b: g),
    "subtract": Operation(lambda s, a, b: a - b, lambda s, i, g, y, a, b: -g if i else g),
    "negative": Operation(lambda s, a: -a, lambda s, i, g, y, a: -g),
    "multiply": Operation(lambda s, a, b: a * b, lambda s, i, g, y, a, b: g * _conj(a if i else b)),
    "divide": Operation(
        lambda s, a, b: a / b, lambda s, i, g, y, a, b: -g * _conj(y / b) if i else g / _conj(b)
    ),
    "power": Operation(
        lambda s, a: a**s.parameter,
        lambda s, i, g, y, a: g * _conj(s.parameter * a ** (s.parameter - 1)),
    ),
    "square": Operation(lambda s, a: _square(a), lambda s, i, g, y, a: 2 * g * a),
    "exp": _holomorphic(np.exp, lambda a, y: y),
    "expm1": _holomorphic(np.expm1, lambda a, y: y + 1),
    "log": _holomorphic(np.log, lambda a, y: 1 / a),
    "log1p": _holomorphic(np.log1p, lambda a, y: 1 / (1 + a)),
    "sin": _holomorphic(np.sin, lambda a, y: np.cos(a)),
    "cos": _holomorphic(np.cos, lambda a, y: -np.sin(a)),
    "tanh": _holomorphic(np.tanh, lambda a, y: 1 - y * y),
    "arctan": _holomorphic(np.arctan, lambda a, y: 1 / (1 + a * a)),
    "erf": _holomorphic(special.erf, lambda a, y: 2 / math.sqrt(math.pi) * np.exp(-a * a)),
    "erfc": _holomorphic(special.erfc, lambda a, y: -2 / math.sqrt(math.pi) * np.exp(-a * a)),
    "xlogx": Operation(lambda s, a: special.xlogy(a, a), lambda s, i, g, y, a: g * (np.log(a) + 1)),
    "logaddexp": Operation(
        lambda s, a, b: np.logaddexp(a, b), lambda s, i, g, y, *pair: g * np.exp(pair[i] - y)
    ),
    "abs": Operation(lambda s, a: np.abs(a), lambda s, i, g, y, a: g * _direction(a, y)),
    "conj": Operation(lambda s, a: a.conj(), lambda s, i, g, y, a: g.conj()),
    "real": Operation(lambda s, a: a.real, lambda s, i, g, y, a: g),
    "imag": Operation(lambda s, a: a.imag, lambda s, i, g, y, a: 1j * g),
    "maximum": Operation(lambda s, a, b: np.maximum(a, b), _pull_choice),
    "minimum": Operation(lambda s, a, b: np.minimum(a, b), _pull_choice),
    "sum": Operation(
        lambda s, a: np.add.reduce(a, s.parameter, keepdims=True),
        lambda s, i, g, y, a: _spread(g, a),
    ),
    "prod": Operation(lambda s, a: a.prod(s.parameter, keepdims=True), _pull_prod),
    "max": Operation(lambda s, a: a.max(s.parameter, keepdims=True), _pull_max),
    "norm": Operation(
        lambda s, a: np.sqrt(np.add.reduce(_square(a), s.parameter, keepdims=True)),
        lambda s, i, g, y, a: g * _direction(a, y),
    ),
    "cumsum": Operation(
        lambda s, a: a.cumsum(-1), lambda s, i, g, y, a: g[..., ::-1].cumsum(-1)[..., ::-1]
    ),
    "sort": Operation(lambda s, a: np.sort(a), _pull_sort),
    "reshape": Operation(
        lambda s, a: _reshaped(a, s.shapes[0], s.shape), lambda s, i, g, y, a: g.reshape(a.shape)
    ),
    "transpose": Operation(lambda s, a: _transposed(a, s.parameter), _pull_transpose),
    "take": Operation(
        lambda s, a: _reshaped(a, s.shapes[0], (-1,)).take(s.parameter, axis=-1), _pull_take
    ),
    "concatenate": Operation(_concatenate, _pull_concatenate),
    "matmul": Operation(
        lambda s, a, b: _matmul(a, b),
        lambda s, i, g, y, a, b: _matmul(_adjoint(a), g) if i else _matmul(g, _adjoint(b)),
    ),
    "sparse": Operation(
        lambda s, a: _sparse(s.parameter, a),
        lambda s, i, g, y, a: _sparse(_conj(s.parameter).T, g),
    ),
    "solve": Operation(lambda s, a, b: _solve(a, b), _pull_solve),
    "inv": Operation(
        lambda s, a: _inverse(a), lambda s, i, g, y, a: -_adjoint(y) @ g @ _adjoint(y)
    ),
    "logdet": Operation(
        lambda s, a: np.linalg.slogdet(a)[1],
        lambda s, i, g, y, a: g[..., None, None] * _adjoint(_inverse(a)),
    ),
    "det": Operation(
        lambda s, a: np.linalg.det(a),
        lambda s, i, g, y, a: (g * _conj(y))[..., None, None] * _adjoint(_inverse(a)),
    ),
    "singular_values": Operation(
        lambda s, a: _spectrum(lambda m: np.linalg.svd(m, compute_uv=False), a),
        _pull_singular_values,
    ),
    "eigenvalues": Operation(lambda s, a: _spectrum(np.linalg.eigvalsh, a), _pull_eigenvalues),
}
