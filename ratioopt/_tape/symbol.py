"""What a method is given in place of x: an array that records what is done to it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._tape.operations import Step
from ratioopt._tape.recorder import BY_ENTRIES, MOST_BY_ENTRIES, Recorder

# NumPy's functions on symbols, by the function itself. `functions.py` and `algebra.py` fill it.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

_METHODS = (
    "clip conj conjugate copy cumsum diagonal dot max mean min prod ravel repeat squeeze std sum "
    "swapaxes take trace var "
    # NumPy calls these on the entries of an array of objects.
    "arctan cos exp expm1 log log10 log1p log2 sin sqrt tanh"
)
BRANCHES = "it compares x, or branches on it"


def _operator(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    def in_place(self: Symbol, other: Any) -> Symbol:
        result = FUNCTIONS[function](self, other)
        return self.overwritten(result) if self.ndim else result

    return (
        lambda self, other: FUNCTIONS[function](self, other),
        lambda self, other: FUNCTIONS[function](other, self),
        in_place,
    )


class Symbol:
    """A step of a recorder. It is `shared` if the real array might be a view, or have one."""

    __pandas_priority__ = 5000  # above a DataFrame's, which then leaves arithmetic to us

    def __init__(self, recorder: Recorder, place: int, *, shared: bool = False) -> None:
        self.recorder, self.place, self.shared = recorder, place, shared

    @property
    def step(self) -> Step:
        return self.recorder.steps[self.place]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.recorder.steps[self.place].shape

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: np.dtype(complex if self.step.is_complex else float))
    T = property(lambda self: FUNCTIONS[np.transpose](self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    real = property(lambda self: FUNCTIONS[np.real](self))
    imag = property(lambda self: FUNCTIONS[np.imag](self))

    def then(self, name: str, parameter: Any = None) -> Symbol:
        return Symbol(self.recorder, self.recorder.apply(name, (self.place,), parameter))

    def operand(self) -> Symbol:
        return Symbol(self.recorder, self.step.operands[0])

    def unshaped(self) -> Symbol:
        """The step before a reshape, if this is one."""
        return self.operand() if self.step.operation == "reshape" else self

    def viewed(self, view: Symbol) -> Symbol:
        self.shared = True
        return Symbol(self.recorder, view.place, shared=True)

    def overwritten(self, new: Symbol) -> Symbol:
        if self.shared or new.shape != self.shape or new.dtype != self.dtype:
            self.recorder.refuse("it writes into an array that may share its memory")
        self.place = new.place
        return self

    def shaped(self, shape: tuple[int, ...]) -> Symbol:
        """The same entries in another shape, with no two reshapes in a row."""
        place = self.unshaped().place
        if self.recorder.steps[place].shape != shape:
            place = self.recorder.apply("reshape", (place,), shape=shape)
        return Symbol(self.recorder, place)

    def positions(self) -> Array:
        return np.arange(self.size).reshape(self.shape)

    def taken(self, positions: Any) -> Symbol:
        """The entries at these flat positions."""
        positions = np.array(positions, order="C")
        if positions.size == self.size and (positions.ravel() == np.arange(self.size)).all():
            return self.shaped(positions.shape)
        return self.then("take", positions)

    def reshape(self, *shape: Any, order: str = "C") -> Symbol:
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Symbol:
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Symbol:
        return Symbol(self.recorder, self.reshape(-1, order=order).place)

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        if np.dtype(dtype) not in (self.dtype, np.dtype(complex)):
            self.recorder.refuse(f"it converts x to {np.dtype(dtype)}")
        same = Symbol(self.recorder, self.place) if copy else self
        return same if np.dtype(dtype) == self.dtype else self + 0j

    def view(self, kind: Any = np.ndarray) -> Symbol:
        return self if kind is np.ndarray else self.recorder.refuse("it uses view")

    def __getattr__(self, name: str) -> Any:
        if self.place in self.recorder.labelled and (found := _of_pandas(self, name)) is not None:
            return found
        if name in _METHODS.split():
            return partial(getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.recorder.refuse(f"it uses .{name}")
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self.recorder.values[self.place])

    def __iter__(self) -> Iterator[Symbol]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        positions = self.positions()[index]
        if not positions.size:
            return np.zeros(positions.shape)
        return self.viewed(self.taken(positions)) if positions.ndim else self.taken(positions)

    def __setitem__(self, index: Any, new: Any) -> None:
        positions, new = self.positions(), lifted(new)
        positions[index] = self.size + np.arange(np.size(new)).reshape(np.shape(new))
        self.overwritten(joined([self, new]).taken(positions))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" and getattr(ufunc, method) in FUNCTIONS:
            return self.__array_function__(getattr(ufunc, method), (), args, options)
        if method == "__call__" and list(options) == ["out"] and options["out"][0].dtype == object:
            (out,) = options["out"]  # as in ``K[:2, :2] += ...`` on an array of objects
            out[...] = np.asarray(ufunc(*args))
            return out
        if method != "__call__" or options:
            self.recorder.refuse(f"it uses {ufunc.__name__} with {next(iter(options), method)}")
        return self.__array_function__(ufunc, (), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if function not in FUNCTIONS:
            compares = name.startswith(("less", "greater")) or name.endswith("equal")
            self.recorder.refuse(BRANCHES if compares else f"it uses {name}")
        try:
            return FUNCTIONS[function](*args, **options)
        except TypeError:
            self.recorder.refuse(f"it uses {name} with {', '.join(options) or 'these arguments'}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Its entries as objects, which is what ``numpy.array`` makes of a list of symbols."""
        # A sparse matrix defers to our `__rmatmul__` only if this returns a 0-d object array.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse"):
            return np.array(None)
        if dtype not in (None, object):
            self.recorder.refuse("it converts x to a plain array")
        if self.size > MOST_BY_ENTRIES:
            self.recorder.refuse(BY_ENTRIES)
        if self.ndim:
            limit = len(self.recorder.steps) + MOST_BY_ENTRIES, BY_ENTRIES
            self.recorder.limit = min(self.recorder.limit, limit)
        entries = np.empty(self.size, object)
        for i in range(self.size):
            entries[i] = self.taken(i)
        self.shared, entries.flags.writeable = True, bool(copy)
        return entries.reshape(self.shape)

    def _branch(self, *other: object) -> NoReturn:
        self.recorder.refuse(BRANCHES)

    def _convert(self, *other: object) -> NoReturn:
        self.recorder.refuse("it converts x to a plain number, as `float` does")

    def _print(self, *other: object) -> NoReturn:
        self.recorder.refuse("it prints x")

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __hash__ = _branch
    __float__ = __int__ = __complex__ = __index__ = __round__ = __reduce_ex__ = _convert
    __str__ = __format__ = _print
    __add__, __radd__, __iadd__ = _operator(np.add)
    __sub__, __rsub__, __isub__ = _operator(np.subtract)
    __mul__, __rmul__, __imul__ = _operator(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operator(np.divide)
    __pow__, __rpow__, __ipow__ = _operator(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operator(np.matmul)

    def __neg__(self) -> Symbol:
        return self.then("negative")

    def __pos__(self) -> Symbol:
        return Symbol(self.recorder, self.place)

    def __abs__(self) -> Symbol:
        return self.then("abs")


def _of_pandas(a: Symbol, name: str) -> Any:
    """The attribute of a frame or a Series, where NumPy's arrays lack it or have other defaults."""
    match name if a.ndim else None:
        case "cumsum" | "max" | "mean" | "median" | "min" | "prod" | "sum":
            return lambda axis=0: getattr(np, name)(a, axis)
        case "std" | "var":
            return lambda axis=0, ddof=1: getattr(np, name)(a, axis, ddof=ddof)
        case "quantile":
            return lambda q=0.5, axis=0: np.quantile(a, q, axis)
        case "clip":
            return lambda lower=None, upper=None: np.clip(a, lower, upper)
        case "abs":
            return a.__abs__
        case "values" | "to_numpy":
            plain = a.viewed(a * 1.0)  # a step of its own, since a step carries the mark
            a.recorder.labelled.discard(plain.place)
            return plain if name == "values" else lambda: plain
    return None


def lifted(given: Any) -> Any:
    """A symbol if there is one inside a list or an array of objects, and otherwise the data."""
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    if not isinstance(given, list | tuple):
        return given
    parts = [lifted(part) for part in given]
    if not any(isinstance(part, Symbol) for part in parts):
        return np.array(parts)
    (shape,) = {np.shape(part) for part in parts}
    return joined(parts).shaped((len(parts), *shape))


def joined(parts: list[Any]) -> Symbol:
    """All entries of some symbols and data, in one vector."""
    recorder = recorder_of(*parts)
    places = [
        p.shaped((p.size,)).place if isinstance(p, Symbol) else recorder.constant(np.ravel(p))
        for p in parts
        if np.size(p)
    ]
    return Symbol(
        recorder, recorder.apply("concatenate", tuple(places)) if places[1:] else places[0]
    )


def recorder_of(*operands: Any) -> Recorder:
    first, *others = (each.recorder for each in operands if isinstance(each, Symbol))
    if any(other is not first for other in others):
        first.refuse("it keeps state between calls")
    return first


def paired(name: str, a: Any, b: Any) -> Symbol:
    """An operation on two operands, which are given equally many axes."""
    a, b = lifted(a), lifted(b)
    recorder, ndim = recorder_of(a, b), max(ndim_of(a), ndim_of(b))
    places = [
        (each if each.ndim == ndim else each.shaped((1,) * (ndim - each.ndim) + each.shape)).place
        if isinstance(each, Symbol)
        else recorder.constant(each, ndim)
        for each in (a, b)
    ]
    return Symbol(recorder, recorder.apply(name, tuple(places)))


def ndim_of(a: Any) -> int:
    return a.ndim if isinstance(a, Symbol) else np.ndim(a)


def implements(*functions: Callable[..., Any]) -> Callable[[Any], Any]:
    def register(rule: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(functions, rule))
        return rule

    return register
