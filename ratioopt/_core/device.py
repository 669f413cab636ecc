"""Arrays that NumPy cannot view, such as those on a GPU, behind NumPy's own protocols.

The first axis of a `DeviceArray` runs over rows or links, and is long. Whatever keeps that axis
stays on the device, and whatever sums it away comes back as NumPy. So the penalties, a user's too,
are written once. A step with no counterpart here is refused, and never done on a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_cupy_array,
    is_numpy_array,
    is_torch_array,
    to_device,
)
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError

Native = Any  # an array of some other library: the standard has no type for them
Operand = Any  # a DeviceArray, an ndarray or a number

_HOST_MEMORY = (1, 3)  # DLPack's codes for ordinary and pinned memory
_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_STANDARD_NAMES = {
    "absolute": "abs",
    "power": "pow",
    "invert": "bitwise_invert",
    "rint": "round",
    "arctan": "atan",
    "arcsinh": "asinh",
}


def wrapped(data: Any, name: str) -> Any:
    """Another library's array as a NumPy view if there is one, or else as a `DeviceArray`."""
    if not hasattr(data, "__dlpack_device__") or is_numpy_array(data) or not is_array_api_obj(data):
        return data
    if is_torch_array(data):
        if data.layout != array_namespace(data).strided:
            raise InputError(f"{name} is a sparse tensor. Pass a dense one, or a SciPy matrix.")
        data = data.detach().resolve_conj().resolve_neg()  # NumPy can view none of the three
    xp = array_namespace(data)
    is_complex = xp.isdtype(data.dtype, "complex floating")
    # bfloat16, and the integers that PyTorch hardly supports
    if not is_complex and _numpy_dtype(xp, data.dtype) is None:
        exact = xp.float32 if xp.isdtype(data.dtype, "real floating") else xp.float64
        data = xp.astype(data, exact)
    if data.__dlpack_device__()[0] in _HOST_MEMORY:
        with suppress(RuntimeError, TypeError, ValueError):
            return np.asarray(data)
    if is_complex:
        raise InputError(f"{name} is complex. Pass its real part or its magnitude.")
    return DeviceArray(data, xp)


def to_host(data: Any) -> Any:
    """The one way to copy from a device. Anything else passes through."""
    if not isinstance(data, DeviceArray):
        return data
    native = data.native
    if is_torch_array(native) or is_cupy_array(native):  # only their latest DLPack can copy
        native = to_device(native, "cpu")
    in_place = native.__dlpack_device__()[0] in _HOST_MEMORY
    return np.array(np.from_dlpack(native) if in_place else np.from_dlpack(native, device="cpu"))


@cache
def _numpy_dtype(xp: ModuleType, dtype: object) -> np.dtype | None:
    # CuPy's and JAX's dtypes equal their namespace's names for them, but hash differently.
    names = (name for name in _DTYPES if hasattr(xp, name) and dtype == getattr(xp, name))
    return next(map(np.dtype, names), None)


def _refuse(step: str) -> NoReturn:
    raise InputError(
        f"These data are on a device, where {step} cannot be done, and they are never copied from "
        "it in silence. Copy them to NumPy yourself, as with X.cpu() or X.get()."
    )


class DeviceArray(NDArrayOperatorsMixin):
    """A vector or matrix `native` of the array API namespace `xp`."""

    def __init__(self, native: Native, xp: ModuleType | None = None) -> None:
        self.native, self.xp = native, xp or array_namespace(native)
        self.shape: tuple[int, ...] = tuple(native.shape)
        self.dtype, self.ndim = np.dtype(_numpy_dtype(self.xp, native.dtype)), len(self.shape)

    def __reduce__(self) -> tuple[type, tuple[Native]]:
        return DeviceArray, (self.native,)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def T(self) -> DeviceArray | _Transposed:
        return self if self.ndim == 1 else _Transposed(self)

    @property
    def has_float64(self) -> bool:
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=device(self.native))

    def wrap(self, native: Native) -> DeviceArray:
        return DeviceArray(native, self.xp)

    def beside(self, value: Operand, dtype: DTypeLike) -> Native:
        """`value` as a native array of `dtype` on this array's device."""
        xp, dtype, where = self.xp, np.dtype(dtype), device(self.native)
        if isinstance(value, DeviceArray):
            same = value.dtype == dtype
            return value.native if same else xp.astype(value.native, getattr(xp, dtype.name))
        if not np.ndim(value):
            return xp.full(
                (), dtype.type(value).item(), dtype=getattr(xp, dtype.name), device=where
            )
        return xp.asarray(np.require(value, dtype, ["C", "W"]), device=where)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> DeviceArray:
        return self.wrap(self.beside(self, dtype))  # nothing writes to `native`, so no copy

    def copy(self) -> DeviceArray:
        return self.wrap(self.native)

    def reshape(self, *shape: Any) -> DeviceArray:
        return self.wrap(self.xp.reshape(self.native, tuple(np.ravel(shape).tolist())))

    def __getitem__(self, key: Any) -> Any:
        if _is_cells(key):  # cells that are indexed from the host are returned to the host
            return to_host(self.reshape(-1)[np.ravel_multi_index(key, self.shape)])
        if isinstance(key, tuple):
            return self.wrap(self.native[key])
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            return self.wrap(self.native[start:stop:step, ...])
        key = key if isinstance(key, DeviceArray) else np.asarray(key)
        if key.ndim != 1:
            _refuse("reading single rows")
        positions = self.beside(key, bool if key.dtype == bool else np.int64)
        positions = self.xp.nonzero(positions)[0] if key.dtype == bool else positions
        return self.wrap(self.xp.take(self.native, positions, axis=0))

    def __setitem__(self, key: Any, value: Operand) -> None:
        if _is_cells(key):  # the array API has no scatter, so gather for each entry
            places = np.ravel_multi_index(key, self.shape)
            order, xp = np.argsort(places), self.xp
            cells = self.beside(np.r_[places[order], self.size], np.int64)
            values = self.beside(np.r_[np.broadcast_to(value, places.shape)[order], 0], self.dtype)
            every = xp.arange(self.size, dtype=xp.int64, device=device(self.native))
            found = xp.searchsorted(cells, every)
            key = self.wrap(xp.take(cells, found) == every).reshape(self.shape)
            value = self.wrap(xp.take(values, found)).reshape(self.shape)
        elif np.ndim(value) or np.shape(key) != self.shape or key.dtype != bool:
            _refuse("assignment")
        self.native = self.beside(_where(key, value, self), self.dtype)

    def _reduce(self, name: str, axis: int | None = None, dtype: DTypeLike | None = None) -> Any:
        result = self.wrap(
            getattr(self.xp, name)(self.beside(self, dtype or self.dtype), axis=axis)
        )
        return result if axis is not None and axis % self.ndim else to_host(result)[()]

    def sum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Any:
        return self._reduce("sum", axis, dtype or (int if self.dtype == bool else None))

    def mean(self, axis: int | None = None) -> Any:
        return self._reduce("mean", axis, float)

    def min(self, axis: int | None = None) -> Any:
        return self._reduce("min", axis)

    def max(self, axis: int | None = None) -> Any:
        return self._reduce("max", axis)

    def any(self, axis: int | None = None) -> Any:
        return self._reduce("any", axis, bool)

    def all(self, axis: int | None = None) -> Any:
        return self._reduce("all", axis, bool)

    def argmin(self, axis: int | None = None) -> Any:
        return to_host(self._reduce("argmin", axis))

    def clip(self, low: Operand = None, high: Operand = None) -> DeviceArray:
        raised: Any = self if low is None else np.maximum(self, low)
        return raised if high is None else np.minimum(raised, high)

    def __pow__(self, exponent: Operand) -> Any:
        return self * self if np.isscalar(exponent) and exponent == 2 else np.power(self, exponent)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        _refuse("a conversion to NumPy")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, **options: Any
    ) -> Any:
        name, (out,) = (
            _STANDARD_NAMES.get(ufunc.__name__, ufunc.__name__),
            options.pop("out", [None]),
        )
        if (
            method != "__call__"
            or options
            or isinstance(out, np.ndarray)
            or not hasattr(self.xp, name)
        ):
            _refuse(f"numpy.{ufunc.__name__} with these arguments")
        kinds = [type(x) if type(x) in (int, float) else _dtype(x) for x in inputs]
        dtypes = ufunc.resolve_dtypes((*kinds, None))
        result = self.wrap(getattr(self.xp, name)(*map(self.beside, inputs, dtypes)))
        if out is not None:
            out.native = self.beside(result, out.dtype)
            return out
        summed = name == "matmul" and not (inputs[0] is self and self.ndim == 2)
        return to_host(result)[()] if summed else result

    def __array_function__(
        self, function: Callable, types: object, arguments: Sequence, options: dict[str, Any]
    ) -> Any:
        if function not in _FUNCTIONS:
            _refuse(f"numpy.{function.__name__}")
        return _FUNCTIONS[function](*arguments, **options)


class _Transposed:
    """The left factor of a product that sums over the long axis."""

    def __init__(self, matrix: DeviceArray) -> None:
        self._matrix = matrix

    def __matmul__(self, other: Operand) -> Array:
        matrix, dtype = self._matrix, np.result_type(self._matrix.dtype, other.dtype)
        return to_host(matrix.wrap(matrix.beside(matrix, dtype).T @ matrix.beside(other, dtype)))

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        _refuse("a conversion to NumPy")


def _is_cells(key: object) -> bool:
    return isinstance(key, tuple) and all(isinstance(part, np.ndarray) for part in key)


def _dtype(x: Operand) -> np.dtype:
    return x.dtype if isinstance(x, DeviceArray) else np.asarray(x).dtype


def _together(*operands: Operand) -> tuple[DeviceArray, np.dtype]:
    """One of the operands that are on the device, and the dtype that holds them all."""
    first = next(x for x in operands if isinstance(x, DeviceArray))
    return first, np.result_type(*(x.dtype if isinstance(x, DeviceArray) else x for x in operands))


def _where(mask: Operand, yes: Operand, no: Operand) -> DeviceArray:
    a, dtype = _together(mask, yes, no)
    return a.wrap(a.xp.where(a.beside(mask, bool), a.beside(yes, dtype), a.beside(no, dtype)))


def _concatenate(parts: Sequence[Operand], axis: int = 0) -> DeviceArray:
    a, dtype = _together(*parts)
    return a.wrap(a.xp.concat([a.beside(part, dtype) for part in parts], axis=axis))


def _einsum(subscripts: str, a: Operand, b: Operand) -> DeviceArray:
    if subscripts != "ij,ij->i":
        _refuse(f"numpy.einsum({subscripts!r})")
    return (a * b).sum(axis=1)


def _diff(a: DeviceArray, prepend: Operand = None) -> DeviceArray:
    a = a if prepend is None else _concatenate([np.atleast_1d(prepend), a])
    return a[1:] - a[:-1]


def _norm(a: DeviceArray, *, axis: int | None = None, keepdims: bool = False) -> Operand:
    lengths = np.sqrt((a * a).sum(axis))
    return lengths[:, None] if keepdims and isinstance(lengths, DeviceArray) else lengths


def _method(name: str, a: DeviceArray, *arguments: Operand, **options: Any) -> Any:
    return getattr(a, name)(*arguments, **options)


_FUNCTIONS: dict[Callable, Callable[..., Any]] = {
    **{
        getattr(np, name): partial(_method, name)
        for name in ("sum", "mean", "min", "max", "any", "all", "clip")
    },
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.ravel: lambda a: a.reshape(-1),
    np.where: _where,
    np.concatenate: _concatenate,
    np.einsum: _einsum,
    np.diff: _diff,
    np.linalg.norm: _norm,
    np.dot: np.matmul,
    np.vdot: lambda a, b: a.reshape(-1) @ b.reshape(-1),
    np.count_nonzero: lambda a: (a != 0).sum(),
    np.zeros_like: lambda a: a.wrap(a.xp.zeros_like(a.native)),
    np.ones_like: lambda a: a.wrap(a.xp.ones_like(a.native)),
    np.cumsum: lambda a: a.wrap(a.xp.cumulative_sum(a.native)),
    np.argsort: lambda a, kind=None: a.wrap(a.xp.argsort(a.native, stable=True)),
    np.argpartition: lambda a, kth, axis=-1: a.wrap(a.xp.argsort(a.native, axis=axis)),
    # Indices are copied to the host, since the links that they select are held there.
    np.nonzero: lambda a: tuple(to_host(a.wrap(axis)) for axis in a.xp.nonzero(a.native)),
    np.flatnonzero: lambda a: np.nonzero(a.reshape(-1))[0],
}
