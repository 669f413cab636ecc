"""A copy of a method whose global names refer to functions that accept symbols.

NumPy hands a call to a symbol only if the symbol is a direct argument. That leaves out `math`,
Python's `max`, SciPy's Python functions, assignment into `numpy.zeros` and ``frame @ x``. The copy
reaches those through the substitutes below. No module and no object of the user's is patched.
"""

import builtins
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from scipy import linalg, special

from ratioopt._tape.recorder import MOST_BY_ENTRIES, is_pandas
from ratioopt._tape.state import is_users
from ratioopt._tape.symbol import FUNCTIONS, Symbol, lifted


def substituted(thing: Any) -> Any:
    """What the copy sees in place of a module, a function or a frame. Other things stay."""
    if isinstance(thing, ModuleType):
        known = thing.__name__.partition(".")[0] in ("math", "numpy", "scipy")
        return _Proxy(thing) if known else thing
    if is_pandas(thing):
        return _with_dot(thing.__class__)(thing)
    if isinstance(thing, MethodType) and _is_own(thing.__func__):
        return partial(_call_copy, thing.__func__, _Proxy(thing.__self__))
    if _is_own(thing):
        return partial(_call_copy, thing)
    if not (callable(thing) and isinstance(thing, Hashable)):
        return thing
    if thing in _SUBSTITUTES:
        return partial(_SUBSTITUTES[thing], thing)
    return _Proxy(thing) if thing in FUNCTIONS or thing in _EQUIVALENTS else thing


def _is_own(thing: Any) -> bool:
    return isinstance(thing, FunctionType) and is_users(thing)


def _call_copy(function: Any, /, *args: Any, **options: Any) -> Any:
    scope = vars(builtins) | function.__globals__
    scope |= {name: substituted(scope[name]) for name in _names(function.__code__) if name in scope}
    cells = tuple(map(_cell, function.__closure__ or ()))
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy(*args, **options)


def _names(code: CodeType) -> Iterator[str]:
    """Also those in its comprehensions and inner functions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _cell(cell: CellType) -> CellType:
    with suppress(ValueError):  # it is empty
        if (new := substituted(cell.cell_contents)) is not cell.cell_contents:
            return CellType(new)
    return cell


class _Proxy:
    """A module or `self` with substituted attributes, or a function that finds nested symbols."""

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> Any:
        return substituted(getattr(object.__getattribute__(self, "target"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "target"), name, value)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        function, given = object.__getattribute__(self, "target"), list(map(_whole, args))
        if function in _EQUIVALENTS and any(isinstance(each, Symbol) for each in given):
            function = _EQUIVALENTS[function]
        return _unaliased(function(*given, **options), args, given)


def _unaliased(result: Any, args: Sequence[Any], copies: Sequence[Any]) -> Any:
    """A view of an argument's copy would miss later writes, so both become read-only."""
    for array, copy in zip(args, copies, strict=True):
        if isinstance(array, np.ndarray) and copy is not array and _is_view(result, copy):
            for each in array, array.base, result:
                if isinstance(each, np.ndarray):
                    each.flags.writeable = False
    return result


def _is_view(result: Any, of: Any) -> bool:
    if isinstance(of, Symbol):
        return of.shared
    parts = result if isinstance(result, list) else [result]
    return any(isinstance(each, np.ndarray) and np.may_share_memory(each, of) for each in parts)


def _whole(given: Any) -> Any:
    """An array of objects, or a list that holds symbols, as one array or symbol."""
    with suppress(ValueError):  # its parts differ in shape
        whole = lifted(given)
        if isinstance(whole, Symbol) or isinstance(given, np.ndarray):
            return whole
    return given


@cache
def _with_dot(kind: Any) -> type:
    """A frame or a Series whose product with a symbol is one step, not one for each entry."""

    def dot(self: Any, other: Any) -> Any:
        if isinstance(other, Symbol):
            return FUNCTIONS[np.matmul](self, other)
        return kind.dot(self, other)

    return type(kind.__name__, (kind,), {"dot": dot, "_constructor": property(type)})


def _extreme(pair: np.ufunc, many: Any, original: Any, /, *args: Any, **options: Any) -> Any:
    if len(args) == 1 and not isinstance(args[0], Symbol):
        args = (list(args[0]),)  # a generator can be read only once
    items = args[0] if len(args) == 1 else args
    if options or not isinstance(whole := _whole(items), Symbol) or whole.ndim != 1:
        return original(*args, **options)
    return pair(*items) if len(items) == 2 else many(whole)


def _array(original: Any, given: Any, /, *args: Any, **options: Any) -> Any:
    if not isinstance(whole := _whole(given), Symbol):
        return _unaliased(original(whole, *args, **options), [given], [whole])
    new = +whole if original is np.array else whole.viewed(whole)  # `asarray` does not copy
    typed = new.astype(*args, **options | {"copy": False}) if args or options else new
    return _unaliased(typed, [given], [whole])


def _buffer(original: Any, /, *args: Any, **options: Any) -> Any:
    """A new array of objects, so that symbols can be assigned to its entries."""
    original = {np.empty: np.zeros, np.empty_like: np.zeros_like}.get(original, original)
    new = original(*map(_whole, args), **options)
    fits = new.dtype in (float, complex) and new.size <= MOST_BY_ENTRIES
    return new.astype(object) if fits else new


def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """By halves, since `logaddexp` cannot overflow and has a known curvature."""
    rows = np.ravel(a) if axis is None else np.moveaxis(a, axis, 0)
    while (half := len(rows) // 2) > 0:
        rows = np.concatenate([np.logaddexp(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return +rows.reshape(np.sum(np.zeros(a.shape), axis, keepdims=keepdims).shape)


def _log_softmax(x: Symbol, axis: Any = None) -> Symbol:
    return x - _logsumexp(x, axis, keepdims=True)


_BUFFERS = "zeros", "ones", "empty", "full", "eye", "zeros_like", "ones_like", "empty_like"
_SAME_NAME = (
    *("exp", "expm1", "log2", "log10", "log1p", "sqrt", "fabs"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
)

# Each is given the original function first.
_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    max: partial(_extreme, np.maximum, np.max),
    min: partial(_extreme, np.minimum, np.min),
    np.array: _array,
    np.asarray: _array,
    **{getattr(np, name): _buffer for name in _BUFFERS},
}
# What is called in place of a function that is given a symbol.
_EQUIVALENTS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): getattr(np, name) for name in _SAME_NAME},
    math.log: lambda a, base=None: np.log(a) if base is None else np.log(a) / np.log(base),
    math.pow: np.power,
    math.atan: np.arctan,
    math.hypot: lambda *sides: np.linalg.norm(lifted(sides)),
    math.erf: special.erf,
    math.erfc: special.erfc,
    special.logsumexp: _logsumexp,
    special.log_softmax: _log_softmax,
    special.softmax: lambda x, axis=None: np.exp(_log_softmax(x, axis)),
    linalg.solve: np.linalg.solve,
    linalg.inv: np.linalg.inv,
    linalg.det: np.linalg.det,
    linalg.norm: np.linalg.norm,
    linalg.eigvalsh: lambda a: np.linalg.eigvalsh(a),
}
