"""NumPy's elementwise functions, reductions and rearrangements, in the operations of a tape."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from ratioopt._tape.symbol import BRANCHES, FUNCTIONS, Symbol, implements, joined, lifted, paired

Axis = int | tuple[int, ...] | None


@implements(np.multiply)
def _multiply(a: Any, b: Any) -> Symbol:
    if isinstance(a, sparse.spmatrix) or isinstance(b, sparse.spmatrix):
        return FUNCTIONS[np.matmul](a, b)
    product = paired("multiply", a, b)
    (left, right), steps = product.step.operands, product.recorder.steps
    if left == right and not product.step.is_complex:
        return product.operand().then("square")
    for one, other in (left, right), (right, left):
        if steps[one][:2] == ("conj", (other,)):
            return Symbol(product.recorder, other).then("square") + 0j
    return product


@implements(np.power, np.float_power)
def _power(a: Any, exponent: Any) -> Any:
    a, exponent = lifted(a), lifted(exponent)
    if isinstance(exponent, Symbol):
        if isinstance(a, Symbol) or not np.all(np.asarray(a) > 0):
            exponent.recorder.refuse("it has x in the exponent of a base that may not be positive")
        return (exponent * np.log(np.asarray(a, float))).then("exp")
    if np.ndim(exponent):
        return _powers(a, np.asarray(exponent))
    if np.iscomplexobj(exponent):
        a.recorder.refuse("it has a complex exponent")
    p = float(exponent)
    if p in (0, 1):
        return +a if p else np.ones(a.shape)
    if p == 2 and not a.step.is_complex:
        return _square(a)
    if p == 0.5 and (norm := _as_norm(a)) is not None:
        return norm
    return a.then("power", p)


def _powers(a: Symbol, exponents: Any) -> Symbol:
    positions, exponents = np.broadcast_arrays(a.positions(), exponents)
    parts = [a.taken(positions[exponents == p]) ** p for p in np.unique(exponents)]
    order = np.argsort(exponents, axis=None, kind="stable")
    return joined(parts).taken(np.argsort(order).reshape(positions.shape))


def _square(a: Symbol) -> Symbol:
    """The square of a magnitude or a norm has no kink."""
    inner = a.unshaped()
    if inner.step.operation == "abs":
        return inner.operand().then("square").shaped(a.shape)
    if inner.step.operation == "norm":
        return inner.operand().then("square").then("sum", inner.step.parameter).shaped(a.shape)
    return a.then("square")


def _as_norm(a: Symbol) -> Symbol | None:
    """The root of a sum of squares, in the form that has a subgradient at 0."""
    total = a.unshaped()
    if total.step.operation != "sum" or total.operand().step.operation != "square":
        return None
    return total.operand().operand().then("norm", total.step.parameter).shaped(a.shape)


@implements(special.xlogy)
def _xlogy(a: Any, b: Any) -> Symbol:
    """a log b, which is 0 wherever a is."""
    a, b = lifted(a), lifted(b)
    if not isinstance(a, Symbol):
        return a * np.log(np.where(np.equal(a, 0), 1.0, b))
    if isinstance(b, Symbol) and a.place == b.place:
        return _real_only(a).then("xlogx")
    if isinstance(b, Symbol) or not np.all(b > 0):
        a.recorder.refuse("it uses xlogy where it may take 0 log 0 of two different arguments")
    return a * np.log(b)


def _ordered(name: str, a: Any, b: Any) -> Symbol:
    return _real_only(paired(name, a, b))


def _real_only(a: Symbol) -> Symbol:
    return a.recorder.refuse("it orders complex numbers") if a.step.is_complex else a


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> Symbol:
    no_min, no_max = (
        limit is None or (np.isscalar(limit) and limit == none)
        for limit, none in ((a_min, -np.inf), (a_max, np.inf))
    )
    a = a if no_min else np.maximum(a, a_min)
    return +a if no_max else np.minimum(a, a_max)


def axes_of(a: Symbol, axis: Axis) -> tuple[int, ...]:
    """Counted from the end."""
    given = range(a.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    return tuple(sorted(range(-a.ndim, 0)[k] for k in given))


def reduced(name: str, a: Symbol, axis: Axis = None, *, keepdims: bool = False) -> Symbol:
    axes = axes_of(a, axis)
    result = a.then(name, axes)
    kept = tuple(n for k, n in enumerate(a.shape, -a.ndim) if k not in axes)
    return result if keepdims else result.shaped(kept)


def _count(a: Symbol, axis: Axis) -> int:
    return math.prod(a.shape[k] for k in axes_of(a, axis))


@implements(np.max, np.amax)
def _max(a: Symbol, axis: Axis = None, *, keepdims: bool = False) -> Symbol:
    return reduced("max", _real_only(a), axis, keepdims=keepdims)


@implements(np.min, np.amin)
def _min(a: Symbol, axis: Axis = None, *, keepdims: bool = False) -> Symbol:
    return -_max(-a, axis, keepdims=keepdims)


@implements(np.mean)
def _mean(a: Symbol, axis: Axis = None, *, keepdims: bool = False) -> Symbol:
    return reduced("sum", a, axis, keepdims=keepdims) / _count(a, axis)


@implements(np.average)
def _average(a: Any, axis: Axis = None, weights: Any = None) -> Symbol:
    if weights is None:
        return _mean(a, axis)
    if np.shape(weights) != np.shape(a):
        weights = np.expand_dims(
            weights, [k for k in range(a.ndim) if k - a.ndim not in axes_of(a, axis)]
        )
    return np.sum(a * weights, axis) / np.sum(weights, axis)


@implements(np.var)
def _var(a: Symbol, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Symbol:
    squares = (a - _mean(a, axis, keepdims=True)).then("square")
    return reduced("sum", squares, axis, keepdims=keepdims) / (_count(a, axis) - ddof)


@implements(np.std)
def _std(a: Symbol, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Symbol:
    norm = reduced("norm", a - _mean(a, axis, keepdims=True), axis, keepdims=keepdims)
    return norm / math.sqrt(_count(a, axis) - ddof)


def _along(name: str, a: Symbol, axis: int | None) -> Symbol:
    if axis is None:
        return a.shaped((a.size,)).then(name)
    return +_swapaxes(_swapaxes(+a, axis, -1).then(name), axis, -1)


@implements(np.quantile)
def _quantile(a: Symbol, q: Any, axis: int | None = None) -> Symbol:
    """Interpolated between two sorted entries, as NumPy does by default."""
    if not isinstance(a, Symbol) or np.ndim(q) or not 0 <= q <= 1:
        raise TypeError
    ordered, axis = np.sort(a, axis), axis or 0
    below, share = divmod(float(q) * (ordered.shape[axis] - 1), 1)
    low = np.take(ordered, int(below), axis)
    return (1 - share) * low + share * np.take(ordered, int(below) + 1, axis) if share else +low


def _running(choose: np.ufunc, a: Symbol, axis: int = 0) -> Symbol:
    """A running maximum or minimum, over windows that double in length."""
    places = np.arange(a.shape[axis])
    for k in range((len(places) - 1).bit_length()):
        a = choose(a, np.take(a, (places - 2**k).clip(0), axis))
    return +a


@implements(np.diff)
def _diff(a: Symbol, n: int = 1, axis: int = -1) -> Symbol:
    for _ in range(n):
        a = np.delete(a, 0, axis) - np.delete(a, -1, axis)
    return a


@implements(np.reshape)
def _reshape(a: Symbol, shape: Any, order: str = "C") -> Symbol:
    if order == "C":
        return a.viewed(a.shaped(a.recorder.values[a.place].reshape(shape).shape))
    if order != "F":
        a.recorder.refuse("it depends on the layout of memory")
    return a.viewed(a.taken(a.positions().reshape(shape, order="F")))


@implements(np.transpose)
def _transpose(a: Symbol, axes: Any = None) -> Symbol:
    natural = tuple(range(-a.ndim, 0))
    order = natural[::-1] if axes is None else tuple(natural[k] for k in axes)
    if (long := [k for k in order if a.shape[k] > 1]) == sorted(long):
        return a.viewed(a.shaped(tuple(a.shape[k] for k in order)))
    return a.viewed(a.then("transpose", order))


@implements(np.swapaxes)
def _swapaxes(a: Symbol, axis1: int, axis2: int) -> Symbol:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(a, order)


def _rearranged(function: Callable[..., Any], a: Symbol, *args: Any, **options: Any) -> Any:
    """Apply the function to the positions 1, 2, ... of the entries. A 0 is a zero that it added."""

    def taken(positions: Any) -> Symbol:
        source = a if positions.all() else joined([a, 0.0])
        return a.viewed(source.taken((positions - 1) % source.size))

    if not isinstance(a, Symbol):
        raise TypeError
    moved = function(a.positions() + 1, *args, **options)
    return [taken(part) for part in moved] if isinstance(moved, list) else taken(moved)


def _assembled(function: Callable[..., Any], parts: Any, *args: Any, **options: Any) -> Symbol:
    """Likewise for a function of several arrays."""
    parts = [lifted(part) for part in parts]
    starts = np.cumsum([0] + [np.size(part) for part in parts])
    positions = [np.arange(*starts[i : i + 2]).reshape(np.shape(p)) for i, p in enumerate(parts)]
    return joined(parts).taken(function(positions, *args, **options))


@implements(np.where)
def _where(condition: Any, a: Any, b: Any) -> Symbol:
    if isinstance(condition := lifted(condition), Symbol):
        condition.recorder.refuse(BRANCHES)
    return _assembled(lambda pair: np.where(condition, *pair), [a, b])


def _of_sample(function: Callable[..., Any], a: Symbol, *args: Any, **options: Any) -> Any:
    """For a function that reads only the shape and the type."""
    return function(a.recorder.values[a.place], *args, **options)


for _name in "negative", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "arctan", "abs":
    FUNCTIONS[getattr(np, _name)] = partial(Symbol.then, name=_name)
for _name in "erf", "erfc":
    FUNCTIONS[getattr(special, _name)] = partial(Symbol.then, name=_name)
for _name in "add", "subtract", "divide":
    FUNCTIONS[getattr(np, _name)] = partial(paired, _name)
for _name in "maximum", "minimum", "logaddexp":
    FUNCTIONS[getattr(np, _name)] = partial(_ordered, _name)
for _name in "sum", "prod":
    FUNCTIONS[getattr(np, _name)] = partial(reduced, _name)
for _name in (
    *("atleast_1d", "atleast_2d", "broadcast_to", "delete", "diag", "diagonal", "expand_dims"),
    *("flip", "fliplr", "flipud", "moveaxis", "repeat", "roll", "split", "array_split", "squeeze"),
    *("take", "tile", "tril", "triu"),
):
    FUNCTIONS[getattr(np, _name)] = partial(_rearranged, getattr(np, _name))
for _name in "concatenate", "stack", "hstack", "vstack", "column_stack":
    FUNCTIONS[getattr(np, _name)] = partial(_assembled, getattr(np, _name))
for _name in "shape", "ndim", "size", "iscomplexobj", "isrealobj", "zeros_like", "ones_like":
    FUNCTIONS[getattr(np, _name)] = partial(_of_sample, getattr(np, _name))

FUNCTIONS |= {
    np.positive: Symbol.__pos__,
    np.copy: Symbol.__pos__,
    np.fabs: Symbol.__abs__,
    np.sqrt: lambda a: _power(a, 0.5),
    np.square: lambda a: _power(a, 2),
    np.reciprocal: lambda a: 1.0 / a,
    np.log2: lambda a: a.then("log") / math.log(2),
    np.log10: lambda a: a.then("log") / math.log(10),
    np.exp2: lambda a: _power(2.0, a),
    np.tan: lambda a: a.then("sin") / a.then("cos"),
    np.sinh: lambda a: (a.then("expm1") - (-a).then("expm1")) / 2,
    np.cosh: lambda a: (a.then("exp") + (-a).then("exp")) / 2,
    special.expit: lambda a: (-np.logaddexp(0.0, -a)).then("exp"),
    special.log_expit: lambda a: -np.logaddexp(0.0, -a),
    special.logit: lambda a: a.then("log") - (-a).then("log1p"),
    special.entr: lambda a: -_xlogy(a, a),
    special.rel_entr: lambda a, b: special.xlogy(a, a) - _xlogy(a, b),
    special.ndtr: lambda a: (a / -math.sqrt(2)).then("erfc") / 2,
    np.hypot: lambda a, b: reduced("norm", lifted([a + 0 * b, b + 0 * a]), 0),
    np.conj: lambda a: a.then("conj") if a.step.is_complex else a.viewed(a),
    np.real: lambda a: a.viewed(a.then("real") if a.step.is_complex else a),
    np.imag: lambda a: a.viewed(a.then("imag")) if a.step.is_complex else np.zeros(a.shape),
    np.ptp: lambda a, axis=None: _max(a, axis) - _min(a, axis),
    np.cumsum: lambda a, axis=None: _along("cumsum", a, axis),
    np.sort: lambda a, axis=-1: _along("sort", _real_only(a), axis),
    np.median: lambda a, axis=None: _quantile(a, 0.5, axis),
    np.percentile: lambda a, q, axis=None: _quantile(a, np.divide(q, 100), axis),
    np.maximum.accumulate: partial(_running, np.maximum),
    np.minimum.accumulate: partial(_running, np.minimum),
    np.ravel: lambda a, order="C": _reshape(a, -1, order),
    np.append: lambda a, b, axis=None: _assembled(lambda p: np.append(p[0], p[1], axis), [a, b]),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
}
